"""Clients' logs, read into text-free call records."""
