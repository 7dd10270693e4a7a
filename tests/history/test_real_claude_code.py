"""The real client's logs, against the simulated provider's own record of what it billed."""

from pytest import approx

from tests.support import clients
from tests.support.daemon import Daemon
from tests.support.logs import imported
from tests.support.simulator import MARKER, Reply, Simulator, is_call


def converse(provider, url, home):
    provider.script(Reply(tool="Bash", tool_input={"command": "echo hi"}), when=is_call)
    with clients.ClaudeSession(url, home) as session:
        for prompt in (MARKER, MARKER, "/compact", MARKER):
            session.say(prompt)


def test_its_logs_alone_give_every_billed_call(home):
    with Simulator() as provider:
        converse(provider, provider.url, home)
    calls = imported()
    assert [(each.usage.read, each.usage.written, each.usage.input) for each in calls] == [
        (each.usage.read, each.usage.written, each.usage.input) for each in provider.calls
    ]
    assert [(each.trigger, each.tool, each.side, each.compacted) for each in calls] == [
        ("human", "Bash", False, False),
        ("tool", "", False, False),
        ("human", "", False, False),
        ("other", "", True, False),
        ("human", "", False, True),
    ]


def test_with_the_proxy_watching_too_the_audit_equals_the_bill():
    with Simulator() as provider, Daemon(provider) as daemon:
        converse(provider, daemon.url, daemon.home)
        daemon.stop()
        audit = daemon.json("audit")
    assert (audit["calls"], audit["usd"]) == (len(provider.calls), approx(provider.bill()))
