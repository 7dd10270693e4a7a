"""When this user comes back."""
