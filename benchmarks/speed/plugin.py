"""What the plugin adds to the real Claude Code, with the daemon up, frozen and dead."""

import signal
import statistics
import time

from keepwarm.simulator.process import DaemonProcess
from keepwarm.simulator.server import Simulator
from tests.support import clients


def _one_shot(provider, home):
    start = time.perf_counter()
    clients.run("claude", "-p", "hi", home=home, env={"ANTHROPIC_BASE_URL": provider.url}).check_returncode()
    return time.perf_counter() - start


def _turn(session):
    start = time.perf_counter()
    session.say("hi")
    return time.perf_counter() - start


def _compare(provider, homes):
    """Runs alternate between the two homes, so that both see the same machine."""
    runs = [[_one_shot(provider, home) for home in homes] for _ in range(11)]
    with (
        clients.ClaudeSession(provider.url, homes[0]) as first,
        clients.ClaudeSession(provider.url, homes[1]) as second,
    ):
        turns = [[_turn(first), _turn(second)] for _ in range(31)]
    for name, pairs in (("`claude -p`", runs), ("A turn in an open session", turns)):
        connected, plain = (1000 * statistics.median(column) for column in zip(*pairs, strict=True))
        yield name, f"{connected:.0f} ms, and {plain:.0f} ms without the plugin"


def measure(options):
    with Simulator() as provider, DaemonProcess(provider.url) as daemon:
        daemon.cli("connect", "claude-code").check_returncode()
        homes = daemon.home, daemon.home.with_name("plain")
        for state, number in (("up", signal.SIGCONT), ("frozen", signal.SIGSTOP), ("dead", signal.SIGKILL)):
            daemon.signal(number)
            for name, result in _compare(provider, homes):
                yield f"{name}, daemon {state}", result, ""
