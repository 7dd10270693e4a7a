import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepwarm.core.records import Usage
from keepwarm.providers import anthropic, rawjson

MARK = {"cache_control": {"type": "ephemeral"}}
CLAUDE = {"x-claude-code-session-id": "s", "user-agent": "claude-cli/2.1.358 (external, cli)"}
TOOL_USE = {"type": "tool_use", "id": "t", "name": "Bash", "input": {}}
TOOL_RESULT = {"type": "tool_result", "tool_use_id": "t", "content": "ok"}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def turns(*contents):
    return [{"role": ("user", "assistant")[n % 2], "content": content} for n, content in enumerate(contents)]


def parse(messages, headers=(), **fields):
    body = json.dumps({"model": "m", "max_tokens": 99, "messages": messages} | fields).encode()
    return anthropic.parse("/v1/messages", dict(headers), body)


def test_a_ping_keeps_every_other_byte():
    kept = '"z":{"b":1.50,"a":"\\u00e9 é"},"cut":"\\ud83d \\\\ud83d \\uD83D\\uDE00","n":[ 1e3 ,2]'.encode()
    assert anthropic.ping(b'{"max_tokens":9,%s,"stream":true}' % kept) == b'{"max_tokens":1,%s}' % kept


@given(st.text(st.characters(categories=["Cs", "L", "P"]) | st.sampled_from("\\udD")), st.booleans())
def test_any_prompt_is_read_and_pinged_unchanged(words, system):
    body = {"model": "m", "max_tokens": 9, "messages": turns([text(words, **MARK)]), "system": words * system}
    raw = json.dumps(body).encode()
    assert len(anthropic.parse("", {}, raw).marks) == 1
    assert json.loads(anthropic.ping(raw)) == json.loads(raw) | {"max_tokens": 1}


def test_blocks_ignore_markers_string_content_and_the_billing_line():
    first = parse(
        turns([text("é", **MARK)]), system=[text("x-anthropic-billing-header: 1"), text("be brief")]
    )
    second = parse(turns("é", "yes", [text("more", **MARK)]), system="be brief")
    assert second.blocks[:2] == first.blocks
    assert (first.marks, second.marks) == ({1: False}, {3: False})


@pytest.mark.parametrize(
    ("messages", "headers", "side"),
    [
        (turns([text("q", **MARK)]), {}, False),
        (turns("title this"), {}, True),
        (turns("q", [text("a", **MARK)], "recap"), {}, True),
        (turns("q", [TOOL_USE | MARK], [TOOL_RESULT]), {}, False),
        (turns("q", [text("a", **MARK)], "more"), {"x-claude-code-request-class": "main"}, False),
        (turns([text("q", **MARK)]), {"x-claude-code-request-class": "compaction"}, True),
        (turns("q", [text("a", **MARK)], "fork"), {"x-claude-code-agent-id": "a1"}, False),
    ],
)
def test_side_requests_are_told_from_turns(messages, headers, side):
    assert parse(messages, CLAUDE | headers).side is side
    assert not parse(messages).side


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"thinking": {"type": "enabled", "budget_tokens": 2000}}, "thinking budget"),
        ({"thread": {"type": "continue", "previous_message_id": "m"}}, "server-side thread"),
        ({"compaction": {}}, "compaction"),
        ({"context_management": {"edits": [{"type": "compact_20260112"}]}}, "compaction"),
        ({"mcp_servers": [{"url": "https://example.com"}]}, "MCP"),
        ({"container": "c"}, "container"),
        ({"fallback_credit_token": "t"}, "credit token"),
        ({"fallbacks": [{"model": "n"}]}, "fallback models"),
    ],
)
def test_a_request_with_side_effects_is_never_replayed(fields, reason):
    assert reason in parse(turns([text("q", **MARK)]), **fields).unfit


def test_only_an_unanswered_server_tool_rules_out_a_replay():
    search, found = (
        {"type": "server_tool_use", "id": "s"},
        {"type": "web_search_tool_result", "tool_use_id": "s"},
    )
    assert "server tool" in parse(turns([text("q", **MARK)], [search])).unfit
    assert not parse(turns([text("q", **MARK)], [search, found], "thanks")).unfit


def test_a_streams_totals_overwrite_and_keep_the_tier():
    start = {
        "input_tokens": 5,
        "cache_read_input_tokens": 70,
        "cache_creation_input_tokens": 30,
        "output_tokens": 1,
    }
    start["cache_creation"] = {"ephemeral_1h_input_tokens": 30}
    events = [
        {"type": "message_start", "message": {"id": "msg", "model": "m", "usage": start}},
        {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "Shall I? \n"}},
        {"type": "content_block_start", "content_block": TOOL_USE},
        {"delta": {"stop_reason": "tool_use"}, "usage": {"input_tokens": None, "output_tokens": 40}},
    ]
    stream = "".join(f"event: x\r\ndata: {json.dumps(event)}\r\n\r\n" for event in events) + 'data: {"cut'
    reply = anthropic.read_reply(rawjson.documents("text/event-stream", stream.encode()))
    assert reply.usage == Usage(input=5, read=70, write_1h=30, output=40)
    assert (reply.id, reply.stop, reply.tool, reply.asks) == ("msg", "tool_use", "Bash", True)
