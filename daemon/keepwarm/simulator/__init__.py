"""A provider with a real cache model, for the demo, tests and benchmarks."""
