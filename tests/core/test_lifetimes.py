from keepwarm.core.lifetimes import Lifetimes
from keepwarm.core.overlap import Neighbours
from keepwarm.core.records import Call, Usage

MINUTE = 60


def call(start, usage, session="s"):
    return Call(
        id=f"{session}{start}", session=session, start=start, end=start, model="m", usage=usage, route="r"
    )


def measure(gaps, lasts, pinged=False):
    lifetimes, now = Lifetimes(), 0
    for gap in [0, *gaps]:
        now += gap * MINUTE
        if pinged:
            lifetimes.pinged("s")
        lifetimes.observe(call(now, Usage(read=50_000) if gap <= lasts else Usage(write_5m=50_000)))
    return lifetimes.estimate("r", "m", 30 * MINUTE)


def test_a_cache_that_dies_early_gets_a_shorter_lifetime():
    assert measure([3, 6, 8, 12, 20, 5], lasts=7) == (6 * MINUTE, 6 * MINUTE, "")


def test_a_cache_that_lasts_gets_a_longer_one_and_no_credit_for_gaps_it_survives():
    assert measure([20, 60, 80, 85, 90, 200], lasts=90) == (80 * MINUTE, 90 * MINUTE, "")


def test_a_cache_that_was_never_cold_is_not_pinged():
    assert "outlived all of your pauses" in measure([40, 50, 60], lasts=90).unfit


def test_one_odd_miss_changes_nothing():
    assert measure([3, 5, 10], lasts=7).safe == 30 * MINUTE


def test_pinged_gaps_measure_nothing_so_one_is_left_alone():
    assert measure([50] * 4, lasts=90, pinged=True) == (30 * MINUTE, 0, "")
    assert "to measure" in measure([50] * 5, lasts=90, pinged=True).unfit


def test_a_live_neighbour_may_hold_as_much_as_the_younger_threads_first_prompt():
    neighbours = Neighbours()
    for start, size, session in (
        (0, 20_000, "old"),
        (10, 90_000, "old"),
        (500, 25_000, "new"),
        (600, 70_000, "new"),
    ):
        neighbours.observe(call(start, Usage(write_5m=size), session))
    assert neighbours.warm(call(800, Usage(read=90_000), "old")) == 25_000
    assert neighbours.warm(call(1000, Usage(read=90_000), "old")) == 0
