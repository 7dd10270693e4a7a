"""Every decision, as a function from events to commands: no I/O, clock, request body or key.

A driver feeds `Engine.handle` the past-tense facts in `events` and carries out the imperatives in
`commands`. The daemon, its dry-run and the backtest are three such drivers, and the engine cannot tell
them apart. `engine` owns every change to a thread; the other modules are the rules that it consults.
"""
