"""OpenAI's Responses and Chat Completions APIs, and Fireworks, which speaks both."""

import json
import re
from typing import Any

from keepwarm.simulator.cache import Block, Prefix, Tier, Tokens
from keepwarm.simulator.exchange import Answer, Json, Prompt, Record, Refusal, WireFormat, credential

TIERS = {"30m": Tier(1800), "12h": Tier(43_200, long=True, renewal=1800, reads_short=False)}
RETENTIONS = {"in_memory": Tier(300), "24h": Tier(1800)}  # what they last in practice
FIREWORKS = Tier(600, renewal=0)
MIN_OUTPUT_TOKENS = 16
MAX_MARKS = 4
KEYED = (
    *("parallel_tool_calls", "text", "reasoning", "context_management", "prompt_cache_key"),
    *("response_format", "reasoning_effort", "verbosity", "previous_response_id", "conversation"),
)


def _has_breakpoints(model: str) -> bool:
    version = re.match(r"gpt-(\d+)(?:\.(\d+))?", model)
    return version is not None and (int(version[1]), int(version[2] or 0)) >= (5, 6)


def _blocks(record: Record, body: Json, items: list[Json], tier: Tier) -> list[Block]:
    prefix = Prefix(credential(record), body["model"], [body.get(name) for name in KEYED])
    if body["model"].startswith("accounts/"):
        prefix.depend_on(record.headers.get("x-session-affinity"), body.get("user"))
    for tool in body.get("tools") or []:
        prefix.add("tool", tool)
    for item in items:
        content = item.get("content")
        if not content or item.get("tool_calls"):
            prefix.add("item", item)
            continue
        parts: list[Json] = [{"text": content}] if isinstance(content, str) else content
        for part in parts:
            mark = part.get("prompt_cache_breakpoint")
            asked = TIERS[mark["ttl"]] if mark and "ttl" in mark else tier
            prefix.add(item.get("role", "item"), part.get("text", part), asked if mark else None)
    return prefix.blocks


def _prompt(record: Record, body: Json, items: list[Json], **limits: Any) -> Prompt:
    model, options = body["model"], body.get("prompt_cache_options") or {}
    if body.get("stream_options") and not body.get("stream"):
        raise Refusal("The 'stream_options' parameter is only allowed when 'stream' is enabled.")
    if options and not _has_breakpoints(model):
        raise Refusal(f"Unsupported parameter: 'prompt_cache_options' is not supported with {model}.")
    provider = "fireworks" if model.startswith("accounts/") else "openai"
    tier = TIERS[options.get("ttl", "30m")]
    blocks = _blocks(record, body, items, tier)
    if _has_breakpoints(model):
        if options.get("mode") != "explicit":
            blocks[-1].mark = blocks[-1].mark or tier
        for block in [block for block in blocks if block.mark][:-MAX_MARKS]:
            block.mark = None
    else:
        retention = RETENTIONS[body.get("prompt_cache_retention") or "24h"]
        for block in blocks:
            block.mark = FIREWORKS if provider == "fireworks" else retention
    stream = bool(body.get("stream"))
    return Prompt(provider, model, blocks, stream, reports_writes=_has_breakpoints(model), **limits)


def parse_responses(record: Record, body: Json) -> Prompt:
    items = body.get("input", [])
    items = [{"role": "user", "content": items}] if isinstance(items, str) else items
    if body.get("instructions"):
        items = [{"role": "developer", "content": body["instructions"]}, *items]
    limit = body.get("max_output_tokens")
    if limit is not None and limit < MIN_OUTPUT_TOKENS:
        raise Refusal(f"Invalid 'max_output_tokens': expected a value >= {MIN_OUTPUT_TOKENS}.")
    if body.get("background") and body.get("store") is False:
        raise Refusal("Background mode requires 'store' to be true.")
    if (body.get("prompt_cache_options") or {}).get("prewarm"):
        return _prompt(record, body, items, max_output=0, is_ping=True)
    if limit is None:
        return _prompt(record, body, items)
    return _prompt(record, body, items, max_output=limit, is_ping=limit == MIN_OUTPUT_TOKENS)


def parse_chat(record: Record, body: Json) -> Prompt:
    options = body.get("prompt_cache_options") or {}
    if "prewarm" in options or options.get("ttl") == "12h":
        raise Refusal("Chat Completions has neither 'prewarm' nor the 12h lifetime.")
    if body.get("max_tokens") is not None and re.match(r"gpt-[5-9]|o\d", body["model"]):
        raise Refusal("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    limits = [body[name] for name in ("max_completion_tokens", "max_tokens") if body.get(name) is not None]
    if len(limits) > 1 or min(limits, default=1) < 1:
        raise Refusal("Give one of 'max_tokens' and 'max_completion_tokens', of at least 1.")
    if body.get("metadata") and not body.get("store"):
        raise Refusal("The 'metadata' parameter is only allowed when 'store' is enabled.")
    hides_usage = bool(body.get("stream")) and not (body.get("stream_options") or {}).get("include_usage")
    extra = {"max_output": limits[0], "is_ping": limits[0] == 1} if limits else {}
    # Fireworks ends every stream with its usage, asked for or not.
    extra["reports_usage"] = not hides_usage or body["model"].startswith("accounts/")
    return _prompt(record, body, body["messages"], **extra)


def _details(prompt: Prompt, tokens: Tokens) -> Json:
    return {"cached_tokens": tokens.read} | (
        {"cache_write_tokens": tokens.written} if prompt.provider == "openai" else {}
    )


def whole_response(prompt: Prompt, answer: Answer) -> Json:
    output: list[Json] = []
    if answer.text:
        content = [{"type": "output_text", "text": answer.text, "annotations": []}]
        message = {"id": f"msg_{answer.serial}", "role": "assistant", "content": content}
        output.append({"type": "message", "status": "completed", **message})
    if answer.tool:
        ids = {"id": f"fc_{answer.serial}", "call_id": f"call_{answer.serial}"}
        call = {"name": answer.tool, "arguments": json.dumps(answer.tool_input)}
        output.append({"type": "function_call", "status": "completed", **ids, **call})
    cut_short = answer.truncated and prompt.max_output > 0
    response: Json = {
        "id": f"resp_{answer.serial}",
        "object": "response",
        "created_at": 0,
        "model": prompt.model,
        "status": "incomplete" if cut_short else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut_short else None,
        "output": output,
        "usage": None,
    }
    if tokens := answer.usage:
        split = {"ttl_30m_tokens": tokens.write_short, "ttl_12h_tokens": tokens.write_long}
        response["usage"] = {
            "input_tokens": tokens.prompt,
            "input_tokens_details": _details(prompt, tokens) | {"cache_write_tokens_details": split},
            "output_tokens": tokens.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": tokens.prompt + tokens.output,
        }
    return response


def response_events(prompt: Prompt, answer: Answer) -> list[Json | str]:
    response = whole_response(prompt, answer)
    opening: Json = response | {"status": "in_progress", "output": [], "usage": None}
    events: list[Json] = [{"type": "response.created", "response": opening}]
    for index, item in enumerate(response["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        blank: Json = {"content": []} if item["type"] == "message" else {"arguments": ""}
        events.append({"type": "response.output_item.added", "output_index": index, "item": item | blank})
        if item["type"] == "message":
            place["content_index"], part = 0, item["content"][0]
            events += [
                {"type": "response.content_part.added", **place, "part": part | {"text": ""}},
                {"type": "response.output_text.delta", **place, "delta": answer.text, "logprobs": []},
            ]
        else:
            events.append(
                {"type": "response.function_call_arguments.delta", **place, "delta": item["arguments"]}
            )
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": f"response.{response['status']}", "response": response})
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


def whole_chat(prompt: Prompt, answer: Answer) -> Json:
    message: Json = {"role": "assistant", "content": answer.text}
    if answer.tool:
        function = {"name": answer.tool, "arguments": json.dumps(answer.tool_input)}
        call = {"index": 0, "id": f"call_{answer.serial}", "type": "function", "function": function}
        message["tool_calls"] = [call]
    reason = "length" if answer.truncated else "tool_calls" if answer.tool else "stop"
    completion: Json = {
        "id": f"chatcmpl-{answer.serial}",
        "object": "chat.completion",
        "created": 0,
        "model": prompt.model,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
    }
    if tokens := answer.usage:
        completion["usage"] = {
            "prompt_tokens": tokens.prompt,
            "completion_tokens": tokens.output,
            "total_tokens": tokens.prompt + tokens.output,
            "prompt_tokens_details": _details(prompt, tokens),
        }
    return completion


def chat_events(prompt: Prompt, answer: Answer) -> list[Json | str]:
    completion = whole_chat(prompt, answer)
    choice, usage = completion["choices"][0], completion.pop("usage", None)
    chunk: Json = completion | {"object": "chat.completion.chunk"}
    return [
        chunk | {"choices": [{"index": 0, "delta": choice["message"], "finish_reason": None}]},
        chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
        *([chunk | {"choices": [], "usage": usage}] if usage else []),
        "[DONE]",
    ]


def error(status: int, message: str) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(status)
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


RESPONSES = WireFormat(r"/v1/responses", "resp_", parse_responses, whole_response, response_events, error)
CHAT = WireFormat(r"/v1/chat/completions", "chatcmpl-", parse_chat, whole_chat, chat_events, error)
