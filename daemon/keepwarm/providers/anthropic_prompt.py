"""An Anthropic prompt as the cache sees it: a run of blocks, some of them marked."""

from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from keepwarm.providers.rawjson import digest

_BILLING_BLOCK = "x-anthropic-billing-header:"
_MEMO_SIZE = 20_000


class Part(NamedTuple):
    """A message, the system prompt or the tools, with its text left out."""

    role: str
    blocks: tuple[int, ...]
    marks: tuple[tuple[int, bool], ...]
    has_text: bool
    has_tool_result: bool
    open_server_tool: bool


# Each turn resends the conversation, so only its new messages are worth decoding.
_memo: dict[tuple[str, int], Part] = {}


def part(raw: Raw, section: str) -> Part:
    key = section, digest(memoryview(raw))
    if (found := _memo.get(key)) is None:
        if len(_memo) >= _MEMO_SIZE:
            _memo.clear()
        value = msgspec.json.decode(raw)
        found = _memo[key] = (
            _read(value["role"], value["content"]) if section == "messages" else _read(section, value)
        )
    return found


def is_long(marker: dict[str, Any]) -> bool:
    return marker.get("ttl") == "1h"


def _read(role: str, content: Any) -> Part:
    blocks: list[Any] = [{"type": "text", "text": content}] if isinstance(content, str) else content or []
    if role == "system" and blocks and blocks[0].get("text", "").startswith(_BILLING_BLOCK):
        blocks = blocks[1:]  # the API drops it before caching
    marks, digests, unanswered = [], [], set()
    for index, block in enumerate(blocks):
        inner = block.get("content")
        for each in [*(inner if isinstance(inner, list) else ()), block]:
            if marker := each.pop("cache_control", None):
                marks.append((index, is_long(marker)))
        plain_text = block.keys() == {"type", "text"}
        digests.append(digest(msgspec.json.encode((role, block["text"] if plain_text else block))))
        if block.get("type") in ("server_tool_use", "mcp_tool_use"):
            unanswered.add(block.get("id"))
        unanswered.discard(block.get("tool_use_id"))
    types = {block.get("type") for block in blocks}
    return Part(role, tuple(digests), tuple(marks), "text" in types, "tool_result" in types, bool(unanswered))
