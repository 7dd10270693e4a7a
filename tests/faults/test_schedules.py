"""The quick part of `benchmarks/faults.py`: every trouble once."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults.promises import breaches
from tests.faults.schedule import TROUBLES, run


@pytest.mark.skipif(sys.platform != "linux", reason="filling a running daemon's disk needs prlimit")
def test_the_promises_hold_through_each_trouble():
    with ThreadPoolExecutor() as pool:
        outcomes = list(pool.map(lambda seed: run(seed, TROUBLES[seed::3]), range(3)))
    for outcome in outcomes:
        assert not breaches(outcome), f"{outcome.troubles}\n{outcome.output}"
    assert sum(len(outcome.provider.pings) for outcome in outcomes) >= 5
