import json

import pytest
from freezegun import freeze_time

from keepwarm.backtest.advice import expectation, tier_advice
from keepwarm.backtest.policies import named, outcome
from keepwarm.backtest.pricing import History
from keepwarm.backtest.summary import backtest_local, backtest_trace
from keepwarm.core.records import Usage
from keepwarm.learning.clock import DAY
from keepwarm.learning.params import load_prior
from keepwarm.settings import Settings
from keepwarm.store import Store
from tests.support.histories import MODEL, MONDAY, call, person, replayed

# Dollars for 100,000 tokens of the test model.
READ, WRITE_5M, WRITE_1H = 0.02, 0.5, 0.8
MONTHS_LATER = "2026-12-01"


def traced(calls, ttl="5m", unknown=(), **settings):
    return backtest_trace(History.of(calls, unknown), Settings(**settings), ttl, None, load_prior())


def local(calls, now=MONTHS_LATER, **settings):
    with Store.open() as store, freeze_time(now):
        store.add_calls(calls)
        return backtest_local(store, Settings(**settings))


def nets(result):
    return {score.policy: (round(score.net_usd, 6), score.pings) for score in result.policies}


def test_every_policy_on_one_bridged_pause_and_one_abandoned():
    result = traced([call(MONDAY), call(MONDAY + 1000)], policy="fixed:3")
    saving = WRITE_5M - READ
    assert nets(result) == {
        "no pings": (0, 0),
        "two pings": (pytest.approx(-4 * READ), 4),
        "break-even": (pytest.approx(saving - 27 * READ), 27),
        "best fixed count": (pytest.approx(-4 * READ), 4),
        "keepwarm": (pytest.approx(saving - 6 * READ), 6),
        "hindsight": (pytest.approx(saving - 3 * READ), 3),
    }
    assert named(result.policies).share_of_bill == pytest.approx((saving - 6 * READ) / (2 * WRITE_5M))


@pytest.mark.parametrize(
    "back", [{"model": "claude-opus-4-8"}, {"compacted": True}, {"tokens": 89_000}, {"start": MONDAY + 299}]
)
def test_a_return_that_needed_no_ping_or_cannot_use_one_saves_nothing(back):
    result = traced([call(MONDAY), call(**{"start": MONDAY + 500} | back)], policy="fixed:1")
    assert [score.saved_usd for score in result.policies] == [0] * 6
    assert named(result.policies).pings == 2


def test_a_ping_pays_for_the_uncached_tail_and_a_late_one_for_a_write():
    [(pause, _)] = replayed([call(MONDAY, usage=Usage(input=1000, write_5m=100_000))], "5m")
    assert outcome(pause, [280]).spent == pytest.approx(READ + 0.004)
    assert outcome(pause, [281]).spent == pytest.approx(WRITE_5M + 0.004)


def test_a_pause_whose_end_is_lost_is_not_scored():
    last = call(MONDAY)
    assert set(nets(traced([last], unknown={last.id}, policy="fixed:2")).values()) == {(0, 0)}


def test_the_best_fixed_count_comes_from_earlier_days_alone():
    calls = person(lambda draw: [1000], days=range(3), hours=[9])
    score = named(traced(calls).policies, "best fixed count")
    assert (score.pings, score.rescues) == (2 * 2 + 2 * 2 * 3, 2)


def test_the_lifetimes_are_compared_on_the_same_calls():
    result = traced([call(MONDAY + 2000 * index) for index in range(10)], policy="fixed:0")
    assert [(tier.ttl, tier.without_pings_usd) for tier in result.tiers] == [
        ("5m", pytest.approx(10 * WRITE_5M)),
        ("1h", pytest.approx(WRITE_1H + 9 * READ)),
    ]
    assert "1h lifetime without pings" in tier_advice(result)
    assert '"promptCacheTtl": "1h"' in tier_advice(result)


def test_someone_who_never_resumes_is_told_not_to_turn_it_on():
    result = local(person(lambda draw: [], days=range(20)))
    assert "do not turn this on" in expectation(result)
    assert result.recommended_ttl == "5m"
    assert not any(point.pays for point in result.curve)


def test_the_curve_shows_a_learned_habit():
    result = local(person(lambda draw: [1500] * 4, days=range(14)))
    assert "would have saved an estimated $" in expectation(result)
    peak = max(result.curve, key=lambda point: point.learned)
    assert peak.gap < 1500 < peak.until and peak.pays
    assert peak.observed == 0.8 and peak.learned == pytest.approx(0.8, abs=0.1) and peak.prior < 0.5


def test_a_local_saving_leaves_out_what_was_warm_anyway():
    calls = [call(MONDAY), call(MONDAY + 500, usage=Usage(read=20_000, write_5m=80_000))]
    assert named(local(calls, policy="fixed:1").policies).saved_usd == pytest.approx(0.8 * (WRITE_5M - READ))


def test_a_local_backtest_keeps_the_daily_cap_and_a_trace_does_not():
    calls, settings = [call(MONDAY), call(MONDAY + DAY * 2)], {"policy": "fixed:9", "daily_cap_usd": 0}
    assert named(local(calls, **settings).policies).pings == 0
    assert named(traced(calls, **settings).policies).pings == 18


def test_no_ping_is_counted_after_the_present():
    result = local([call(MONDAY)], now="2026-08-03 00:10", policy="break-even")
    assert {named(result.policies, name).pings for name in ("keepwarm", "break-even")} == {2}


@pytest.mark.parametrize("compacted", [False, True])
def test_idle_compaction_leaves_large_contexts_out_and_says_what_they_would_add(home, compacted):
    large = Usage(write_1h=300_000)
    back = call(MONDAY + 5000, usage=Usage(write_1h=30_000) if compacted else large, compacted=compacted)
    calls = [call(MONDAY, usage=large), back]
    default = local(calls, now="2026-08-03 01:30", policy="fixed:1")
    assert set(nets(default).values()) == {(0, 0)}
    assert default.idle_compaction.pauses == 1
    assert default.idle_compaction.would_add_usd == pytest.approx(3 * (WRITE_1H - 2 * READ), abs=0.001)
    assert "--keep-context" in expectation(default)

    (home / ".claude").mkdir()
    (home / ".claude/settings.json").write_text(json.dumps({"idleCompaction": False}))
    kept = local(calls, now="2026-08-03 01:30", policy="fixed:1")
    assert kept.idle_compaction is None
    assert named(kept.policies).net_usd == pytest.approx(default.idle_compaction.would_add_usd)


def test_an_openai_cache_that_was_warm_anyway_is_no_saving():
    def saved(back):
        fields = {"model": "gpt-5.5", "route": "openai", "client": "codex"}
        calls = [
            call(MONDAY, usage=Usage(input=100_000), **fields),
            call(MONDAY + 2500, usage=back, **fields),
        ]
        return named(traced(calls, ttl=None, policy="fixed:1").policies).saved_usd

    assert saved(Usage(read=100_000, input=500)) == 0
    assert saved(Usage(input=100_500)) > 0


def test_an_unknown_model_is_counted_and_never_pinged():
    result = traced([call(MONDAY, model="mystery"), call(MONDAY + 500, model="mystery")], policy="fixed:2")
    assert result.unpriced_calls == 2 and set(nets(result).values()) == {(0, 0)}
    assert "known price" in expectation(result)


def test_the_tail_is_no_part_of_the_prefix_for_another_makers_model_behind_the_messages_api():
    history = History.of([call(MONDAY, model="glm-4.7", usage=Usage(input=1000, read=100_000))])
    result = backtest_trace(history, Settings(policy="fixed:1"), "5m", MODEL, load_prior())
    assert named(result.policies).ping_usd == pytest.approx(READ + 0.004)
