"""The proxy: time added to a request, and throughput."""

import time
from contextlib import ExitStack

import psutil

from benchmarks.speed.load import conversation, first_bytes, milliseconds
from benchmarks.speed.peer import litellm
from benchmarks.speed.upstream import instant_upstream
from keepwarm.simulator.process import DaemonProcess


def measure(options):
    with ExitStack() as stack:
        upstream = stack.enter_context(instant_upstream())
        proxies = {"keepwarm": stack.enter_context(DaemonProcess(upstream)).url}
        if options.litellm:
            proxies["LiteLLM"], pid = stack.enter_context(litellm(options.litellm, upstream))
            yield "LiteLLM's memory, idle", f"{psutil.Process(pid).memory_info().rss / 2**20:.0f} MiB", ""
        for label, size, pause, target in (
            ("100 kB", 100_000, 0.05, ""),
            ("1 MB", 1_000_000, 0.05, "3 ms"),
            ("1 MB back to back", 1_000_000, 0, ""),
            ("10 MB", 10_000_000, 0.2, ""),
        ):
            request = [conversation(size, seed=size)]
            direct = milliseconds(first_bytes(upstream, request, 2, pause), 0.5)
            added = {
                name: milliseconds(first_bytes(url, request, 5, pause), 0.5) - direct
                for name, url in proxies.items()
            }
            yield f"Added to first byte, {label}, median", _each(added, "{:.1f} ms"), target
        for streams, target in ((50, "400/s"), (500, "")):
            requests = [conversation(20_000, seed) for seed in range(streams)]
            rates = {}
            for name, url in proxies.items():
                start = time.monotonic()
                times = first_bytes(url, requests, 6)
                rates[name] = len(times) / (time.monotonic() - start)
            yield f"{streams} concurrent streams of 20 kB", _each(rates, "{:.0f}/s"), target


def _each(figures, form):
    return ", ".join(f"{name} {form.format(figure)}" for name, figure in figures.items())
