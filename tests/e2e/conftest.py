import pytest

from tests.support.simulator import Simulator


@pytest.fixture
def provider():
    """A simulated provider whose five minutes take five seconds."""
    with Simulator(speed=60) as simulator:
        yield simulator
