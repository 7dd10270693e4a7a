"""History, replayed.

`pricing` turns calls into priced pauses under some `Conditions`, `replay` runs the daemon's core and model
over them, `policies` scores those pings beside the baselines, and `summary` gathers the result.
"""
