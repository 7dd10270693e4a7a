"""What the plugin adds to a one-shot `claude -p`, with the daemon up, frozen and dead.

Run from the checkout, after `make test` has installed the client: python -m benchmarks.plugin_overhead
"""

import contextlib
import io
import signal
import statistics
import tempfile
import time

from tests.support import clients
from tests.support.plugin import connected

RUNS = 15


def one_shot(sim, home) -> tuple[float, float]:
    """Milliseconds from launch to exit, and from the end of the reply to exit."""
    start = time.monotonic()
    clients.run("claude", "-p", "hi", home=home, env={"ANTHROPIC_BASE_URL": sim.url}).check_returncode()
    return (time.monotonic() - start) * 1000, (sim.now() - sim.calls[-1].end) * 1000


def main() -> None:
    rows = []
    with (
        contextlib.redirect_stdout(io.StringIO()),  # the daemon's log
        connected(1) as (sim, daemon),
        tempfile.TemporaryDirectory() as bare,
    ):
        states = {"up": lambda: None, "frozen": lambda: daemon.signal(signal.SIGSTOP), "dead": daemon.kill}
        for state, enter in states.items():
            enter()
            # Runs alternate, so that a change in the machine's load falls on both.
            pairs = [(one_shot(sim, bare), one_shot(sim, daemon.home)) for _ in range(RUNS)]
            added = [
                statistics.median(after[part] - before[part] for before, after in pairs) for part in (0, 1)
            ]
            rows.append(f"daemon {state}: {added[0]:+.0f} ms in all, {added[1]:+.0f} ms after the reply")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
