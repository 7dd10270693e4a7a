from itertools import pairwise

import pytest

from keepwarm.core import commands, events
from keepwarm.core.records import Usage
from tests.support.core import PREFIX, Script, failing, read, rewrote

WARM = Usage(read=PREFIX, write_5m=50)


def test_a_bridged_return_saves_the_write_less_the_read():
    script = Script()
    script.call()
    script.until(600)
    script.call(usage=WARM, event={"warm_anyway": 10_000})
    assert script.saved() == pytest.approx(90_000 * 4.8e-6)
    assert script.spent() == pytest.approx(2 * 0.02002)


@pytest.mark.parametrize(
    ("gap", "usage", "model"),
    [(400, WARM, "other"), (400, Usage(write_5m=PREFIX), "opus"), (290, WARM, "opus")],
)
def test_a_return_that_pings_did_not_rescue_saves_nothing(gap, usage, model):
    script = Script()
    script.call()
    script.until(gap)
    script.call(usage=usage, model=model)
    assert (script.saved(), script.spent()) == (0, pytest.approx(0.02002))


def test_a_tick_after_a_suspend_sends_nothing():
    script = Script()
    script.call()
    script.now = 7200
    script.tell(events.Ticked(7200))
    assert script.pings() == []
    assert any("asleep" in each.text for each in script.of(commands.Explain))


def test_after_the_clock_steps_back_only_a_new_request_is_trusted():
    script = Script(policy="fixed:1")
    script.until(5000)
    script.call("idle")
    script.tell(events.RequestStarted(5000, "busy", "call-1"))
    script.now = 1400
    script.tell(events.ClockSteppedBack(1400))
    script.call("busy", start=5000)
    script.until(1500)
    script.call("idle")
    script.until(9000)
    assert script.pings() == [1775]


def test_a_side_request_refreshes_the_clock_only_if_it_read_the_prefix():
    script = Script(policy="fixed:1")
    for thread, usage in (("recap", Usage(read=PREFIX)), ("title", Usage(input=300))):
        script.call(thread, start=0)
        script.until(100)
        script.call(thread, usage, side=True)
    script.until(2000)
    assert (script.pings("recap"), script.pings("title")) == ([375], [275])


def test_a_short_tier_side_request_is_not_trusted_to_extend_a_long_entry():
    script = Script(policy="fixed:1")
    script.call(usage=Usage(write_1h=PREFIX))
    script.until(180)
    script.call(usage=Usage(read=PREFIX), side=True, offer={"asked_long": False})
    script.until(9000)
    assert script.pings() == [3540]


def test_threads_on_one_entry_share_their_pings_and_their_cap():
    script = Script()
    for thread in "abc":
        script.call(thread, offer={"entry": "same"})
    script.until(20_000)
    assert len(script.pings()) == 24
    assert all(later - earlier > 200 for earlier, later in pairwise(script.pings()))


def test_pings_that_are_due_together_are_spread_out():
    script = Script(policy="fixed:1")
    for thread in range(10):
        script.call(str(thread))
    script.until(300)
    assert script.pings() == list(range(257, 276, 2))


def test_a_new_kind_goes_one_at_a_time_and_is_budgeted_as_a_write():
    script = Script(policy="fixed:1", spread=0)
    script.answer = lambda order: None
    for thread in "abc":
        script.call(thread)
    script.until(280)
    (first,) = script.of(commands.SendPing)
    assert first.record.usd == pytest.approx(0.50002)
    script.tell(read(first))
    script.until(282)
    assert [order.record.usd for order in script.of(commands.SendPing)[1:]] == [pytest.approx(0.02002)] * 2


def test_one_rewrite_stops_its_own_thread_alone():
    script = Script(policy="fixed:3")
    script.answer = lambda order: rewrote(order) if order.thread == "a" else read(order)
    script.call("a")
    script.call("b")
    script.until(1000)
    assert (len(script.pings("a")), len(script.pings("b"))) == (1, 3)
    assert "resume after its next request" in script.view("a").reason


def test_two_rewrites_suspend_the_kind_for_longer_each_time():
    script = Script()
    script.answer = rewrote
    for hour in range(12):
        for thread in "abc":
            script.call(thread)
        script.until((hour + 1) * 4000)
    assert [int(time // 4000) for time in script.pings()] == [0, 0, 1, 1, 5, 5]


def test_returns_that_stay_cold_suspend_a_kind_whose_pings_read():
    script = Script()
    for _ in range(4):
        script.call()
        script.until(script.now + 400)
    assert len(script.pings()) == 2
    assert "came back cold" in script.view().reason


def test_a_reply_without_usage_is_unconfirmed_and_moves_no_expiry():
    script = Script()
    script.answer = lambda order: events.PingAnswered(order.record.at, order.record.id, None)
    script.call()
    script.until(280)
    assert (script.view().expires_in, script.view().pings_sent) == (20, 0)
    assert script.view().reason.startswith("unconfirmed")


@pytest.mark.parametrize(("retry_after", "times"), [(0, [275, 277, 279]), (15, [275, 290]), (60, [275])])
def test_retries_honour_retry_after_and_never_pass_the_deadline(retry_after, times):
    script = Script()
    script.answer = failing("busy", retry_after)
    script.call()
    script.until(2000)
    assert (script.pings(), script.spent()) == (times, 0)


def test_a_refused_credential_stops_its_threads_and_no_others():
    script = Script(policy="fixed:2")
    script.answer = lambda order: failing("credential")(order) if order.thread != "c" else read(order)
    for thread, credential in (("a", "old"), ("b", "old"), ("c", "good")):
        script.call(thread, offer={"credential": credential})
        script.until(script.now + 30)
    script.until(2000)
    assert [len(script.pings(thread)) for thread in "abc"] == [1, 0, 2]


def test_the_loss_limit_stops_pings_that_keep_losing_and_recovers_by_itself():
    script = Script(loss_limit=2)
    for number in range(10):
        script.call(str(number))
        script.until(script.now + 11_000)
    assert 2 < script.spent() < 2.5
    script.call("late")
    assert script.view("late").reason.startswith("loss limit")
    script.until(script.now + 4 * 86_400)
    script.call("next week")
    assert script.view("next week").state == "warming"


def test_finished_threads_are_forgotten():
    script = Script(policy="fixed:0")
    for number in range(3000):
        script.call(str(number), offer={"unfit": "no", "entry": str(number)})
    assert len(script.engine.pauses) == 2000
    script.until(4000)
    assert not script.engine.pauses
