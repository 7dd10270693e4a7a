"""Gemini's generateContent. It is observed and never pinged."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from keepwarm.core.records import Usage
from keepwarm.providers import rawjson
from keepwarm.providers.base import Headers, Reply, Request
from keepwarm.providers.senders import sender

NOT_PINGED = "observed only: Gemini promises no lifetime, and nothing shows that a read extends it"

_PATH = re.compile(r"/models/([^/:]+)(?::|%3[Aa])(?:generateContent|streamGenerateContent)$")
_STATUSES = {400: "INVALID_ARGUMENT", 403: "PERMISSION_DENIED", 404: "NOT_FOUND"}

Json = dict[str, Any]


def _listed(value: Any) -> list[Json]:
    """The API takes one object wherever it takes a list of them."""
    return value if isinstance(value, list) else [value] if value else []


def _blocks(contents: Any) -> list[tuple[str, Json]]:
    return [
        (each.get("role", "user"), part) for each in _listed(contents) for part in _listed(each.get("parts"))
    ]


def handles(path: str) -> bool:
    return _PATH.search(path) is not None


def parse(path: str, headers: Headers, body: bytes) -> Request:
    fields, who = rawjson.decode(body, Json), sender(headers)
    system = _blocks(fields.get("systemInstruction") or fields.get("system_instruction"))
    tools, messages = _listed(fields.get("tools")), _blocks(fields["contents"])
    blocks = [rawjson.digest(msgspec.json.encode(each)) for each in (*tools, *system, *messages)]
    role, last = messages[-1]
    answers_tool = "functionResponse" in last or "function_response" in last
    return Request(
        sender=who,
        model=_PATH.findall(path)[0],
        blocks=blocks,
        sections=[("tools", 0), ("system", len(tools)), ("messages", len(tools) + len(system))],
        marks={len(blocks) - 1: False},
        side=who.client == "gemini-cli" and not tools,  # its router, which picks a model before each turn
        trigger="tool" if answers_tool else "human" if role == "user" else "other",
        lifetimes=(300.0, 300.0),
        exact_lifetime=False,
        reports_writes=False,
        unfit=NOT_PINGED,
    )


def ping(body: bytes) -> bytes:
    raise ValueError(NOT_PINGED)


class _Usage(Struct, rename="camel"):
    prompt_token_count: int = 0
    cached_content_token_count: int = 0  # inside the prompt's count
    tool_use_prompt_token_count: int = 0
    candidates_token_count: int = 0
    thoughts_token_count: int = 0


class _Candidate(Struct, rename="camel"):
    content: Json = {}
    finish_reason: str = ""


class _Chunk(Struct, rename="camel"):
    response_id: str = ""
    model_version: str = ""
    candidates: list[_Candidate] = []
    usage_metadata: _Usage | None = None


def read_reply(documents: Iterable[bytes]) -> Reply | None:
    reply, counts, finish = Reply(id="", model="", usage=Usage()), _Usage(), ""
    # Without `alt=sse`, a stream is one JSON array.
    arrays = (each if each.lstrip().startswith(b"[") else b"[%b]" % each for each in documents)
    for chunk in (chunk for array in rawjson.decode_each(arrays, list[_Chunk]) for chunk in array):
        reply.id, reply.model = chunk.response_id or reply.id, chunk.model_version or reply.model
        if chunk.usage_metadata and chunk.usage_metadata.prompt_token_count:
            counts = chunk.usage_metadata
        for candidate in chunk.candidates:
            finish = candidate.finish_reason or finish
            for part in candidate.content.get("parts", ()):
                if call := part.get("functionCall"):
                    reply.tool = call.get("name", "")
                elif not part.get("thought") and (text := part.get("text", "").strip()):
                    reply.asks = text.endswith("?")
    if not counts.prompt_token_count:
        return None
    read = min(counts.cached_content_token_count, counts.prompt_token_count)
    reply.usage = Usage(
        input=counts.prompt_token_count - read + counts.tool_use_prompt_token_count,
        read=read,
        output=counts.candidates_token_count + counts.thoughts_token_count,
    )
    reply.stop = "other" if finish != "STOP" else "tool_use" if reply.tool else "end_turn"
    return reply


def error(status: int, message: str) -> bytes:
    kind = _STATUSES.get(status, "UNAVAILABLE")
    return msgspec.json.encode({"error": {"code": status, "message": message, "status": kind}})
