"""History replayed through the core."""
