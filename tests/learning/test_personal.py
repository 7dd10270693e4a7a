"""Made-up people with plain habits, replayed through the real core."""

import random

import pytest
from msgspec.structs import replace

from keepwarm.core.records import Signal
from keepwarm.learning import training_round
from keepwarm.learning.clock import DAY, HOUR, no_offset
from keepwarm.learning.examples import known_at
from keepwarm.learning.forecaster import ReturnForecaster
from keepwarm.learning.params import load_prior
from keepwarm.learning.personal import Learner
from tests.support.histories import MONDAY, ROLES, bridged, call, long_pauses, person, pings_each, replayed

tiers = pytest.mark.parametrize("ttl", ["5m", "1h"])
roles = pytest.mark.parametrize("role", ROLES)


def never(draw):
    return []


def after_70_minutes(draw):
    return [draw.gauss(4200, 60) for _ in range(3)]


def taught(records, now):
    learner = Learner(load_prior(), no_offset)
    for record in sorted(records, key=known_at):
        learner.add(record)
    return ReturnForecaster(learner.fit(now), no_offset)


@tiers
@roles
def test_someone_who_never_resumes_gets_no_pings(ttl, role):
    pauses = replayed(person(never, days=range(21), **ROLES[role]), ttl)
    assert pings_each(long_pauses(pauses, 14)) == 0


@tiers
@roles
def test_someone_who_returns_after_70_minutes_is_held_that_long(ttl, role):
    pauses = replayed(person(after_70_minutes, days=range(14), **ROLES[role]), ttl)
    assert bridged(long_pauses(pauses, 7)) == 1


def test_a_busy_newcomer_is_learned_on_the_first_day():
    calls = person(after_70_minutes, days=[0], hours=[6 + step / 4 for step in range(48)])
    pauses = replayed(calls, "5m")
    evening = [
        (each, pings) for each, pings in long_pauses(pauses, 0) if each.call.start > MONDAY + 16 * HOUR
    ]
    assert bridged([(each, pings) for each, pings in evening if each.call.start < MONDAY + 20 * HOUR]) > 0.9


def test_training_is_every_four_hours_for_two_weeks_and_then_daily():
    rounds = {training_round(MONDAY + hour * HOUR, MONDAY) - MONDAY for hour in range(20 * 24)}
    assert rounds == {*range(0, 14 * DAY, 4 * HOUR), *range(14 * DAY, 20 * DAY, DAY)}


def test_a_daily_lunch_is_bridged_and_the_evening_is_not():
    pauses = long_pauses(replayed(person(lambda draw: [4200], hours=[11]), "5m"), 23)
    assert bridged(pauses) == 1
    assert pings_each([(each, pings) for each, pings in pauses if not each.saving]) == 0


def test_a_night_is_bridged_on_the_long_tier():
    pauses = replayed(person(lambda draw: [16 * HOUR], days=range(14), hours=[17]), "1h")
    assert bridged(long_pauses(pauses, 9)) == 1


@tiers
def test_rare_returns_get_no_pings(ttl):
    calls = person(lambda draw: [draw.uniform(400, 6000)] * (draw.random() < 0.02), hours=range(9, 16))
    assert pings_each(long_pauses(replayed(calls, ttl), 7)) < 0.05


@tiers
def test_pings_stop_when_returns_do_and_start_again_when_they_come_back(ttl):
    habits = [(after_70_minutes, range(20)), (never, range(20, 40)), (after_70_minutes, range(40, 52))]
    pauses = replayed([each for gaps, days in habits for each in person(gaps, days)], ttl)
    assert bridged(long_pauses(pauses, 14, 20)) == 1
    assert pings_each(long_pauses(pauses, 34, 40)) < 0.2
    assert bridged(long_pauses(pauses, 47)) == 1


def test_each_role_has_its_own_pattern():
    scripts = [
        replace(each, session=f"x{each.session}") for each in person(never, range(14), entrypoint="sdk")
    ]
    pauses = long_pauses(replayed(person(after_70_minutes, range(14)) + scripts, "5m"), 9)
    assert bridged(pauses) == 1
    assert pings_each([(each, pings) for each, pings in pauses if each.call.entrypoint == "sdk"]) == 0


@pytest.mark.parametrize("change", [{"model": "claude-opus-4-8"}, {"compacted": True}])
def test_returns_that_cannot_reuse_the_prefix_are_not_worth_pings(change):
    calls = person(lambda draw: [4200])
    calls = [replace(each, **change) if index % 6 == 3 else each for index, each in enumerate(calls)]
    assert pings_each(long_pauses(replayed(calls, "5m"), 21)) == 0


def test_an_open_pause_is_not_counted_as_lost():
    calls = [call(MONDAY + index, str(index), client="sdk") for index in range(50)]
    probe, edges = call(MONDAY + DAY, client="sdk"), [MONDAY + DAY + HOUR, MONDAY + DAY + 2 * HOUR]
    untaught = ReturnForecaster(load_prior(), no_offset).outlook(probe, edges).usable[0]
    assert taught(calls, MONDAY + 300).outlook(probe, edges).usable[0] == pytest.approx(untaught)
    assert taught(calls, MONDAY + DAY).outlook(probe, edges).usable[0] < untaught / 4


def test_active_hours_are_the_persons_own():
    hours = taught(person(never, hours=(1, 2, 3)), MONDAY + 30 * DAY).params.hours
    assert hours[2 * 2] > 5 * hours[2 * 14]


@pytest.mark.parametrize(
    ("kind", "words"),
    [("typing", "typing"), ("focus", "focus"), ("background", "background"), ("waiting", "permission")],
)
def test_a_signal_that_foretells_returns_is_learned(kind, words):
    draw, records = random.Random(0), []
    for index in range(80):
        start, session = MONDAY + index * 6 * HOUR, str(index)
        records.append(call(start, session))
        if draw.random() < 0.5:
            back = start + draw.uniform(300, 850)
            records += [Signal(start + 270, session, kind, 1), Signal(back, session, kind, 0)][
                : 1 + (kind == "background")
            ]
            records.append(call(back, session))
    now = MONDAY + 21 * DAY
    forecaster, last = taught(records, now), call(now, "new")
    without = forecaster.outlook(last, [now + 280, now + 900]).usable[0]
    forecaster.signal(Signal(now + 270, "new", kind, 1))
    assert forecaster.outlook(last, [now + 280, now + 900]).usable[0] > 3 * without
    assert any(words in reason for reason in forecaster.explain(last, now + 280, now + 900)[:2])
