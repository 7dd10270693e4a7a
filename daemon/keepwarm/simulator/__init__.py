"""Simulated providers with real cache rules, for `keepwarm demo`, tests and benchmarks.

This is the independent witness of what the daemon does, so it imports none of the daemon's parsing,
prices or cache logic. `provider.py` answers requests at given times; `server.py` puts that on loopback.
"""
