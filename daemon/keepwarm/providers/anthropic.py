"""The Anthropic Messages API."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Raw, Struct

from keepwarm.core.records import Stop, Usage
from keepwarm.providers import rawjson
from keepwarm.providers.anthropic_prompt import Part, is_long, part
from keepwarm.providers.base import Headers, Reply, Request, Sender
from keepwarm.providers.senders import sender

# Fields with which a replay might do something besides reading the cache.
_STATEFUL = {
    "thread": "uses a server-side thread, and a replay could consume or fork it",
    "compaction": "asks for a compaction, which a replay would pay for again",
    "mcp_servers": "names MCP servers, which a replay might contact",
    "container": "uses a container, in which a replay might run code",
    "fallback_credit_token": "carries a fallback credit token, which is tied to one body",
    "fallbacks": "allows fallback models, so a replay might reach another model's cache",
}
_STOPS: dict[str, Stop] = {"end_turn": "end_turn", "tool_use": "tool_use"}
_ERRORS = {403: "permission_error", 404: "not_found_error", 426: "invalid_request_error"}


class _Body(Struct):
    model: str
    messages: list[Raw]
    max_tokens: int | None = None
    system: Raw = Raw(b"null")
    tools: Raw = Raw(b"null")
    cache_control: dict[str, Any] | None = None
    thinking: dict[str, Any] | None = None
    output_config: dict[str, Any] | None = None
    context_management: dict[str, Any] | None = None
    tool_choice: Any = None
    speed: Any = None
    inference_geo: Any = None
    thread: Any = None
    compaction: Any = None
    mcp_servers: Any = None
    container: Any = None
    fallback_credit_token: Any = None
    fallbacks: Any = None


def handles(path: str) -> bool:
    return path.endswith("/v1/messages")


def parse(path: str, headers: Headers, body: bytes) -> Request:
    fields, who = rawjson.decode(body, _Body), sender(headers)
    tools, system = part(fields.tools, "tools"), part(fields.system, "system")
    messages = [each for raw in fields.messages if (each := part(raw, "messages")).blocks]
    blocks: list[int] = []
    marks, marked_role = {}, ""
    for each in (tools, system, *messages):
        for index, long in each.marks:
            marks[len(blocks) + index], marked_role = long, each.role
        blocks += each.blocks
    if fields.cache_control:
        marks[len(blocks) - 1], marked_role = is_long(fields.cache_control), messages[-1].role
    last = next(each for each in reversed(messages) if each.role != "system")
    options = (fields.thinking, fields.output_config, fields.tool_choice, fields.speed, fields.inference_geo)
    return Request(
        sender=who,
        model=fields.model,
        blocks=blocks,
        sections=[
            ("tools", 0),
            ("system", len(tools.blocks)),
            ("messages", len(tools.blocks + system.blocks)),
        ],
        marks=marks,
        options=rawjson.digest(msgspec.json.encode((options, headers.get("anthropic-beta")))),
        side=_is_side(who, headers, tools, last, marked_role),
        own_ping=who.client == "claude-code" and fields.max_tokens == 1,
        trigger="tool" if last.has_tool_result else "human" if last.role == "user" else "other",
        effort=str((fields.output_config or {}).get("effort", ""))[:20],
        price_factor=(2.0 if fields.speed == "fast" else 1.0)
        * (1.1 if fields.inference_geo == "us" else 1.0),
        unfit=_unfit(fields, messages)
        or ("" if marks else "the request has no cache breakpoint (cache_control)"),
    )


def _is_side(who: Sender, headers: Headers, tools: Part, last: Part, marked_role: str) -> bool:
    if who.client == "opencode":
        return not tools.blocks
    if who.client != "claude-code":
        return False
    if hint := headers.get("x-claude-code-request-class"):
        return hint not in ("main", "subagent")
    # A tool loop can be marked where a recap is, but a recap always adds text of its own.
    if who.agent or (last.has_tool_result and not last.has_text):
        return False
    # With caching turned off no request is marked, but only a title also comes without tools.
    return marked_role == "assistant" if marked_role else not tools.blocks


def _unfit(fields: _Body, messages: list[Part]) -> str:
    for name, problem in _STATEFUL.items():
        if getattr(fields, name) not in (None, []):
            return f"never replayed: the request {problem}"
    edits = (fields.context_management or {}).get("edits") or ()
    if any(str(each.get("type")).startswith("compact") for each in edits):
        return "never replayed: the request enables server-side compaction, which a replay could start"
    replies = [each for each in messages if each.role == "assistant"]
    if replies and replies[-1].open_server_tool:
        return "never replayed: the request resumes a server tool, which a replay might run again"
    if (fields.thinking or {}).get("type") == "enabled":
        return "a manual thinking budget rules out a one-token ping; use adaptive thinking or the 1h lifetime"
    return ""


def ping(body: bytes) -> bytes:
    return rawjson.edit(body, {"max_tokens": 1}, remove=["stream"])


class _Block(Struct):
    type: str = ""
    name: str = ""
    text: str = ""
    stop_reason: str | None = None


class _Message(Struct):
    """A whole reply, or one event of a stream."""

    id: str = ""
    model: str = ""
    usage: dict[str, Any] | None = None
    stop_reason: str | None = None
    content: list[_Block] = []
    diagnostics: dict[str, Any] | None = None
    message: "_Message | None" = None
    content_block: _Block | None = None
    delta: _Block | None = None


def read_reply(documents: Iterable[bytes]) -> Reply | None:
    reply = Reply(id="", model="", usage=Usage())
    counts: dict[str, Any] = {}
    for event in rawjson.decode_each(documents, _Message):
        message = event.message or event
        reply.id, reply.model = message.id or reply.id, message.model or reply.model
        # A stream's later counts are running totals, and may be null.
        counts |= {name: value for name, value in (message.usage or {}).items() if value is not None}
        if stop := message.stop_reason or (event.delta and event.delta.stop_reason):
            reply.stop = _STOPS.get(stop, "other")
        if miss := (message.diagnostics or {}).get("cache_miss_reason"):
            reply.miss_reason = str(miss.get("type", "") if isinstance(miss, dict) else miss)[:60]
        for block in filter(None, (*message.content, event.content_block, event.delta)):
            if block.type == "tool_use":
                reply.tool = block.name
            elif text := block.text.strip():
                reply.asks = text.endswith("?")
    if "input_tokens" not in counts:
        return None
    reply.usage = _usage(counts)
    steps = [each for each in counts.get("iterations", ()) if each.get("type") == "message"]
    if len(steps) > 1:
        reply.context = _usage(steps[0])
    return reply


def _usage(counts: dict[str, Any]) -> Usage:
    def count(source: dict[str, Any], name: str) -> int:
        return int(source.get(name) or 0)

    written = count(counts, "cache_creation_input_tokens")
    long = min(written, count(counts.get("cache_creation") or {}, "ephemeral_1h_input_tokens"))
    return Usage(
        input=count(counts, "input_tokens"),
        read=count(counts, "cache_read_input_tokens"),
        write_5m=written - long,
        write_1h=long,
        output=count(counts, "output_tokens"),
    )


def error(status: int, message: str) -> bytes:
    kind = _ERRORS.get(status, "api_error")
    return msgspec.json.encode({"type": "error", "error": {"type": kind, "message": message}})
