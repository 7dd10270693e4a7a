import random

import pytest

from keepwarm.core.records import Signal
from keepwarm.learning.clock import DAY
from tests.support.histories import MONDAY, call, person, replayed


def times(pauses):
    return sorted(time for _, pings in pauses for time in pings)


@pytest.mark.parametrize("ttl", ["5m", "1h"])
def test_cutting_a_history_short_changes_no_earlier_ping(ttl):
    def gaps(draw):
        return [draw.lognormvariate(7.5, 1.5) for _ in range(draw.randrange(5))]

    calls = person(gaps, days=range(8), hours=(9, 10, 15))
    whole = times(replayed(calls, ttl))
    assert len(whole) > 30
    for cut in random.Random(0).sample([each.start for each in calls], 4):
        short = times(replayed([each for each in calls if each.start < cut], ttl))
        assert [time for time in short if time < cut] == [time for time in whole if time < cut]


@pytest.mark.parametrize(("ttl", "interval", "cap"), [("5m", 280, 24), ("1h", 3540, 39)])
def test_pings_go_on_the_interval_up_to_the_cap(ttl, interval, cap):
    pings = times(replayed([call(MONDAY)], ttl, policy="break-even"))
    assert pings == [MONDAY + interval * count for count in range(1, cap + 1)]


@pytest.mark.parametrize("lasts", [285, 400])
def test_a_reply_still_streaming_when_its_ping_is_due_gets_none(lasts):
    assert times(replayed([call(MONDAY, end=MONDAY + lasts)], "5m", policy="fixed:2")) == []


def test_no_ping_goes_while_the_return_is_in_flight():
    calls = [call(MONDAY), call(MONDAY + 270, end=MONDAY + 300)]
    assert times(replayed(calls, "5m", policy="fixed:1")) == [MONDAY + 550]


def test_an_exit_stops_the_pings():
    exited = [Signal(MONDAY + 600, "s", "exit")]
    assert times(replayed([call(MONDAY)], "5m", exited, policy="break-even")) == [MONDAY + 280, MONDAY + 560]


def test_the_loss_limit_stops_a_losing_policy_and_then_lets_it_try_again():
    calls = person(lambda draw: [], days=range(12), hours=range(9, 17))
    pauses = replayed(calls, "5m", policy="break-even", loss_limit_usd=5)
    days = {int((time - MONDAY) // DAY) for time in times(pauses)}
    assert 0 in days and 2 not in days and max(days) > 3


def test_signals_with_no_call_replay_to_no_pings():
    assert replayed([], "5m", [Signal(MONDAY, "s", "typing")]) == []
