"""A daemon and a simulator on a clock fast enough for half-hour lifetimes."""

from contextlib import contextmanager

from tests.support.daemon import Daemon
from tests.support.simulator import Simulator

HALF_HOUR = 1800
SPEED = 600  # half an hour takes three seconds


@contextmanager
def running(speed=SPEED, lifetimes=None, policy="break-even", **settings):
    with (
        Simulator(speed, lifetimes=lifetimes) as simulator,
        Daemon(simulator, policy=policy, **settings) as daemon,
    ):
        yield simulator, daemon


def sessions(daemon, count):
    return daemon.wait_for(lambda: len(found := daemon.sessions()) >= count and found)


def wait_until_cold(simulator, call, lifetime):
    """Until an entry that had no pings would be gone."""
    simulator.sleep(call.start + lifetime * 1.3 - simulator.now())
