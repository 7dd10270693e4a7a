"""Every decision, as a function from events to commands: no I/O, clock, request body or key.

A driver feeds `Engine.handle` the past-tense facts in `events` and carries out the imperatives in
`commands`. The daemon, its dry-run and the backtest are three such drivers, and the engine cannot tell
them apart. `board` holds every thread's state, which only `listening` and `pinging` change; the other
modules are the rules that they consult.
"""
