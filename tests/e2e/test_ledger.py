"""`savings` and `report` for traffic through the running daemon."""

import pytest

from tests.support.daemon import Daemon
from tests.support.simulator import Conversation, Simulator

DONE = {"x-keepwarm-done": "1"}


def test_savings_equal_the_bill_difference_with_the_daemon_and_after_it_is_killed():
    with Simulator(speed=60) as sim, Daemon(sim, policy="fixed:1") as daemon:
        back, switched, gone = (
            Conversation(daemon.url, topic=name, session=name, headers={"x-keepwarm-project": f"/src/{name}"})
            for name in ("back", "switched", "gone")
        )
        for conversation in (back, switched, gone):
            conversation.say()
        daemon.wait_for(lambda: len(sim.pings) == 3)
        sim.sleep(sim.calls[-1].start + 340 - sim.now())
        back.headers |= DONE
        switched.headers |= DONE
        back.say()
        switched.say(model="claude-sonnet-5-5")

        savings = daemon.json("savings")
        difference = sum(call.cost for call in sim.without_pings()) - sim.bill()
        assert difference > 0.2
        assert savings["net_usd"] == pytest.approx(difference, abs=1e-6)
        assert savings["ping_usd"] == pytest.approx(sum(ping.cost for ping in sim.pings))
        gains = {row["project"]: row["net_usd"] > 0 for row in savings["by_project"]}
        assert gains == {"/src/back": True, "/src/switched": False, "/src/gone": False}

        daemon.kill()
        assert daemon.json("savings")["net_usd"] == savings["net_usd"]
        page = daemon.state / "report.html"
        assert daemon.cli("report", "--out", str(page)).returncode == 0
        assert f"Pings saved ${difference:.2f}" in page.read_text(encoding="utf-8")
