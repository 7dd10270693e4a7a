"""The user service and clients' set-up."""
