"""The simulator over loopback: real clients accept it, and each fault is what it claims to be."""

import ssl
from math import inf

import anthropic
import httpx
import pytest
import trustme

from tests.support import clients
from tests.support.daemon import wait_for
from tests.support.simulator import HEADERS, KEY, Conversation, Fault, Reply, Simulator, is_ping


@pytest.fixture
def simulator():
    with Simulator(speed=600) as simulator:
        yield simulator


def test_the_sdk_streams_a_tool_call_and_counts_tokens(simulator):
    client = anthropic.Anthropic(base_url=simulator.url, api_key=KEY)
    body = Conversation(simulator.url, 1_000).body("four")
    simulator.script(Reply("Looking.", tool="look", tool_input={"path": "é"}))
    with client.messages.stream(**body) as stream:
        message = stream.get_final_message()
    assert (message.stop_reason, message.content[1].input) == ("tool_use", {"path": "é"})
    assert message.usage.cache_creation.ephemeral_5m_input_tokens == 1_001
    assert message.id == simulator.calls[0].id
    del body["max_tokens"]
    assert client.messages.count_tokens(**body).input_tokens == 1_001


def test_claude_code_runs_a_tool_compacts_and_reads_the_cache(home):
    with Simulator() as simulator, clients.ClaudeSession(simulator.url, home) as claude:
        simulator.script(Reply(tool="Bash", tool_input={"command": "echo hello"}))
        assert claude.say("hi")["result"] == "Done."
        claude.say("/compact")
        claude.say("carry on")
    first, second, compaction, last = simulator.calls
    assert second.usage.read == first.usage.written > 0
    assert compaction.prompt.compaction
    assert b"The work so far" in last.body


def test_a_fault_hits_only_the_requests_that_it_names(simulator):
    chat = Conversation(simulator.url, 1_000)
    simulator.inject(Fault(status=429, headers={"retry-after": "7"}), when=is_ping, times=1)
    replies = [chat.say(), chat.say(max_tokens=1), chat.say(max_tokens=1)]
    assert [reply.status_code for reply in replies] == [200, 429, 200]
    assert (replies[1].headers["retry-after"], replies[1].json()["error"]["type"]) == (
        "7",
        "rate_limit_error",
    )


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("encoding", ["gzip", "br", "zstd"])
def test_compressed_bodies(simulator, encoding, stream):
    simulator.inject(Fault(encoding=encoding))
    reply = Conversation(simulator.url, 1_000).say(stream=stream)
    assert "end_turn" in reply.text
    assert reply.content != simulator.requests[0].response


@pytest.mark.parametrize(("reset", "billed"), [("before", False), ("midstream", True)])
def test_resets(simulator, reset, billed):
    simulator.inject(Fault(reset=reset))
    with pytest.raises(httpx.TransportError):
        Conversation(simulator.url, 1_000).say(stream=True)
    assert (simulator.bill() > 0) == billed


def test_a_stall_lasts_until_the_client_leaves(simulator):
    simulator.inject(Fault(stall=inf))
    with pytest.raises(httpx.ReadTimeout):
        body = Conversation(simulator.url, 1_000).body()
        httpx.post(f"{simulator.url}/v1/messages", json=body, headers=HEADERS, timeout=0.2)
    wait_for(lambda: simulator.requests and simulator.requests[0].aborted)
    assert simulator.bill() == 0


def test_a_quiet_stream_carries_pings(simulator):
    simulator.script(Reply(duration=120))
    assert "event: ping" in Conversation(simulator.url, 1_000).say(stream=True).text
    assert simulator.calls[0].end - simulator.calls[0].start >= 119


def test_a_reply_without_usage_is_still_billed(simulator):
    simulator.inject(Fault(no_usage=True))
    assert "usage" not in Conversation(simulator.url, 1_000).say().json()
    assert simulator.bill() > 0


def test_tls_and_dropped_bodies(tmp_path):
    authority, trusting, pem = trustme.CA(), ssl.create_default_context(), str(tmp_path / "server.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.configure_trust(trusting)
    with Simulator(tls=(pem, pem), keep_bodies=False) as simulator:
        body = Conversation(simulator.url, 1_000).body("four")
        httpx.post(f"{simulator.url}/v1/messages", json=body, headers=HEADERS, verify=trusting)
    assert (simulator.calls[0].body, simulator.calls[0].usage.written) == (b"", 1_001)
