"""The Anthropic Messages API: what is cached, what is refused, and what a reply looks like."""

import json
from typing import Any

from keepwarm.simulator.cache import Block, Prefix, Tier, Tokens
from keepwarm.simulator.exchange import Answer, Json, Prompt, Record, Refusal, WireFormat, credential

TIERS = {"5m": Tier(300), "1h": Tier(3600, long=True)}
LOOKBACK = 20
MAX_MARKS = 4
MAX_BODY = 32_000_000
# These betas concern the login or the bill, so they leave the prompt alone.
UNKEYED_BETAS = ("oauth-", "extended-cache-ttl-", "fallback-credit-", "cache-diagnosis-")
ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def _tier(control: Json | None) -> Tier | None:
    return TIERS[control.get("ttl", "5m")] if control else None


def _pieces(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _add(prefix: Prefix, role: str, piece: Json, same_position: bool = False) -> None:
    content = {name: value for name, value in piece.items() if name != "cache_control"}
    if content.get("type") == "text":
        content = {"type": "text", "text": content["text"]} | content
    elif content.get("type") == "tool_result":
        content["content"] = _pieces(content.get("content", []))
    prefix.add(role, content, _tier(piece.get("cache_control")), same_position)


def blocks(record: Record, body: Json) -> list[Block]:
    """Tools, system and messages in that order, each after the settings that invalidate it."""
    headers = record.headers
    prefix = Prefix(credential(record, "x-api-key"), headers.get("anthropic-workspace-id"), body["model"])
    for tool in body.get("tools") or []:
        if not tool.get("defer_loading"):
            _add(prefix, "tool", tool)

    prefix.depend_on(body.get("speed"), body.get("inference_geo"))
    system = _pieces(body.get("system") or [])
    if system and system[0]["text"].startswith("x-anthropic-billing-header:"):
        del system[0]
    for piece in system:
        _add(prefix, "system", piece)

    messages = [(message["role"], _pieces(message["content"])) for message in body["messages"]]
    thinking = body.get("thinking") or {}
    betas = {beta.strip() for beta in headers.get("anthropic-beta", "").split(",")} - {""}
    prefix.depend_on(
        [body.get(name) for name in ("tool_choice", "output_config", "context_management", "task_budget")],
        [thinking.get("type"), thinking.get("budget_tokens")],
        sorted(beta for beta in betas if not beta.startswith(UNKEYED_BETAS)),
        any(piece["type"] == "image" for _, pieces in messages for piece in pieces),
    )
    for role, pieces in messages:
        previous = ""
        for piece in pieces:
            in_a_run = piece["type"] == previous and previous in ("tool_use", "tool_result")
            _add(prefix, role, piece, in_a_run)
            previous = piece["type"]
    return prefix.blocks


def _check_marks(found: list[Block], automatic: Tier | None) -> None:
    if automatic and found:
        if found[-1].mark not in (None, automatic):
            raise Refusal("cache_control: the top-level ttl differs from the last block's")
        found[-1].mark = automatic
    lifetimes = [block.mark.seconds for block in found if block.mark]
    if len(lifetimes) > MAX_MARKS:
        raise Refusal(f"A maximum of {MAX_MARKS} blocks with cache_control may be provided")
    if lifetimes != sorted(lifetimes, reverse=True):
        raise Refusal("cache_control: a 1h block must not come after a 5m block")


def _check_limits(record: Record, body: Json) -> None:
    limit, thinking = body["max_tokens"], body.get("thinking") or {}
    if type(limit) is not int or limit < 0:
        raise Refusal("max_tokens: must be a whole number, 0 or more")
    if thinking.get("type") == "enabled" and thinking["budget_tokens"] >= limit:
        raise Refusal("max_tokens must be greater than thinking.budget_tokens")
    needs_output = {
        "stream": body.get("stream"),
        "output_config.format": (body.get("output_config") or {}).get("format"),
        "tool_choice": (body.get("tool_choice") or {}).get("type") in ("any", "tool"),
        "compaction": body.get("compaction"),
    }
    for name, present in needs_output.items():
        if present and limit == 0:
            raise Refusal(f"max_tokens: 0 cannot be used with {name}")
    sampling = body.keys() & {"temperature", "top_p", "top_k"}
    if sampling and record.headers.get("anthropic-version") == "2026-10-21":
        raise Refusal(f"{min(sampling)}: not supported in this API version")


def parse(record: Record, body: Json) -> Prompt:
    if len(record.body) > MAX_BODY:
        raise Refusal("Request exceeds the maximum size", 413)
    found = blocks(record, body)
    _check_limits(record, body)
    _check_marks(found, _tier(body.get("cache_control")))
    asked = json.dumps([message for message in body["messages"] if message["role"] == "user"][-1:])
    return Prompt(
        provider="anthropic",
        model=body["model"],
        blocks=found,
        stream=bool(body.get("stream")),
        max_output=body["max_tokens"],
        is_ping=body["max_tokens"] <= 1,
        lookback=LOOKBACK,
        compaction="<summary>" in asked,
    )


def _totals(tokens: Tokens) -> Json:
    return {
        "input_tokens": tokens.input,
        "cache_creation_input_tokens": tokens.written,
        "cache_read_input_tokens": tokens.read,
        "output_tokens": tokens.output,
    }


def whole(prompt: Prompt, answer: Answer) -> Json:
    content: list[Json] = [{"type": "text", "text": answer.text}] if answer.text else []
    if answer.tool:
        call = {"id": f"toolu_{answer.serial}", "name": answer.tool, "input": answer.tool_input}
        content.append({"type": "tool_use", **call})
    message: Json = {
        "id": f"msg_{answer.serial}",
        "type": "message",
        "role": "assistant",
        "model": prompt.model,
        "content": content,
        "stop_reason": "max_tokens" if answer.truncated else "tool_use" if answer.tool else "end_turn",
        "stop_sequence": None,
    }
    if tokens := answer.usage:
        split = {
            "ephemeral_5m_input_tokens": tokens.write_short,
            "ephemeral_1h_input_tokens": tokens.write_long,
        }
        message["usage"] = _totals(tokens) | {"cache_creation": split, "service_tier": "standard"}
    return message


def events(prompt: Prompt, answer: Answer) -> list[Json | str]:
    message = whole(prompt, answer)
    opening: Json = message | {"content": [], "stop_reason": None}
    closing: Json = {"delta": {"stop_reason": message["stop_reason"], "stop_sequence": None}}
    if answer.usage:
        opening["usage"] = message["usage"] | {"output_tokens": 1}
        closing["usage"] = _totals(answer.usage)
    found: list[Json | str] = [{"type": "message_start", "message": opening}]
    for index, piece in enumerate(message["content"]):
        if piece["type"] == "text":
            empty, delta = piece | {"text": ""}, {"type": "text_delta", "text": piece["text"]}
        else:
            empty = piece | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(piece["input"])}
        found += [
            {"type": "content_block_start", "index": index, "content_block": empty},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    return [*found, {"type": "message_delta", **closing}, {"type": "message_stop"}]


def error(status: int, message: str) -> Json:
    return {"type": "error", "error": {"type": ERRORS.get(status, "api_error"), "message": message}}


MESSAGES = WireFormat(
    r"/v1/messages", "msg_", parse, whole, events, error, b'event: ping\ndata: {"type": "ping"}\n\n'
)
