"""What OpenAI's two APIs share: lifetimes by model generation, the prompt's blocks, usage and errors."""

import json
import re
from typing import Any

import msgspec

from keepwarm.core.records import Trigger, Usage
from keepwarm.providers import rawjson
from keepwarm.providers.base import Headers, Request, Sender
from keepwarm.providers.model_names import family
from keepwarm.providers.senders import sender

Json = dict[str, Any]

_KEYED = (
    *("parallel_tool_calls", "text", "reasoning", "context_management", "prompt_cache_key"),
    *("response_format", "reasoning_effort", "verbosity"),
)
_TIER_PRICES = {"flex": 0.5, "priority": 2.0, "fast": 2.0}


def _generation(model: str) -> tuple[int, int] | None:
    """None for another maker's model behind a compatible gateway."""
    name = family(model)
    if version := re.match(r"gpt-(\d)(?:-(\d)(?!\d))?", name):
        return int(version[1]), int(version[2] or 0)
    return (4, 0) if re.match(r"o\d|chatgpt-|codex-", name) else None


def has_breakpoints(model: str) -> bool:
    """From GPT-5.6 on there are breakpoints, priced writes, a promised lifetime and `prewarm`."""
    return (_generation(model) or (0, 0)) >= (5, 6)


def _lifetimes(model: str, retention: str | None) -> tuple[float, float]:
    if has_breakpoints(model):
        return 1800.0, 43_200.0
    # "24h" is a maximum: such entries usually last half an hour. With no word on it, an older model may be
    # on either policy, since zero data retention changes the default.
    if retention == "24h" or _generation(model) == (5, 5):
        return 1800.0, 1800.0
    return 300.0, 300.0


def _may_last(model: str, retention: str | None) -> float:
    if has_breakpoints(model):
        return 2400.0  # the promise is a minimum, and published measurements find it cold at 40 minutes
    return 3600.0 if retention == "in_memory" else 86_400.0


def _is_side(who: Sender, headers: Headers, fields: Json) -> bool:
    if who.client == "opencode":
        return not fields.get("tools")
    if who.client == "codex":
        return bool(
            json.loads(headers.get("x-codex-turn-metadata", "{}")).get("request_kind", "turn") != "turn"
        )
    return bool((fields.get("prompt_cache_options") or {}).get("prewarm"))


def _trigger(item: Json) -> Trigger:
    if item.get("role") in ("tool", "function") or item.get("type", "").endswith("_output"):
        return "tool"
    return "human" if item.get("role") == "user" else "other"


def _pieces(item: Json) -> list[tuple[Any, Json | None]]:
    """An item's blocks, each with its breakpoint. A string is the same block as one text part."""
    name = "output" if "output" in item else "content"
    content = item.get(name)
    rest = {key: value for key, value in item.items() if key not in (name, "id", "type", "status")}
    if not isinstance(content, list) or not content:
        return [((rest, content), None)]
    marks = [part.pop("prompt_cache_breakpoint", None) for part in content]
    return [((rest, part.get("text", part)), mark) for part, mark in zip(content, marks, strict=True)]


def request(headers: Headers, fields: Json, items: list[Json], *, ping_output: int, unfit: str) -> Request:
    """`items` are the messages in order, instructions first."""
    model, who = msgspec.convert(fields["model"], str), sender(headers)
    options, retention = fields.get("prompt_cache_options") or {}, fields.get("prompt_cache_retention")
    pieces: list[tuple[Any, Json | None]] = [(tool, None) for tool in fields.get("tools") or ()]
    system = messages = len(pieces)
    for item in items:
        in_system = messages == len(pieces) and item.get("role") in ("system", "developer")
        pieces += _pieces(item)
        messages = len(pieces) if in_system else messages
    ttls = {index: mark.get("ttl", options.get("ttl")) for index, (_, mark) in enumerate(pieces) if mark}
    if options.get("mode") != "explicit":
        ttls.setdefault(len(pieces) - 1, options.get("ttl"))
    effort = (fields.get("reasoning") or {}).get("effort") or fields.get("reasoning_effort") or ""
    return Request(
        sender=who,
        model=model,
        blocks=[rawjson.digest(msgspec.json.encode(piece)) for piece, _ in pieces],
        sections=[("tools", 0), ("system", system), ("messages", messages)],
        marks={index: ttl == "12h" for index, ttl in ttls.items()},
        options=rawjson.digest(msgspec.json.encode([fields.get(name) for name in _KEYED])),
        side=_is_side(who, headers, fields),
        trigger=_trigger(items[-1]) if items else "other",
        effort=str(effort)[:20],
        price_factor=_TIER_PRICES.get(fields.get("service_tier", ""), 1.0),
        lifetimes=_lifetimes(model, retention),
        may_last=_may_last(model, retention),
        exact_lifetime=False,
        reports_writes=has_breakpoints(model),
        ping_output=ping_output,
        unfit=unfit or _unfit(model, list(ttls.values())),
    )


def _unfit(model: str, ttls: list[str | None]) -> str:
    if _generation(model) is None:
        return "observed only: nothing shows that a read keeps this model's cache alive through this API"
    if not ttls:
        return "the request is in explicit mode and has no prompt_cache_breakpoint, so nothing is cached"
    if ttls[-1] == "12h":
        return "the entry lasts 12 hours, and a read does not restart them"
    return ""


def usage(prompt: int, output: int, details: Json | None) -> Usage:
    """Reads and writes are reported inside the prompt's total."""
    details = details or {}
    read = min(prompt, int(details.get("cached_tokens") or 0))
    written = min(prompt - read, int(details.get("cache_write_tokens") or 0))
    long = min(written, int((details.get("cache_write_tokens_details") or {}).get("ttl_12h_tokens") or 0))
    return Usage(
        input=prompt - read - written, read=read, write_5m=written - long, write_1h=long, output=output
    )


def error(status: int, message: str) -> bytes:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return msgspec.json.encode({"error": {"message": message, "type": kind, "param": None, "code": None}})
