"""Every decision, as a function from events to commands: no I/O, clock, request body or key."""
