"""OpenAI's Responses API."""

from collections.abc import Iterable

from msgspec import Struct

from keepwarm.core.records import Stop
from keepwarm.providers import openai, rawjson
from keepwarm.providers.base import Headers, Reply, Request
from keepwarm.providers.openai import Json, error

__all__ = ["error", "handles", "parse", "ping", "read_reply"]

_LEAST_OUTPUT = 16
# Fields with which a replay might do something besides reading the cache.
_STATEFUL = {
    "conversation": "belongs to a stored conversation, to which a replay would add its items again",
    "previous_response_id": "continues a stored response, and holds only the new part of the conversation",
    "background": "runs in the background, where a replay would have to be stored",
    "context_management": "enables server-side compaction, which a replay could start",
    "prompt": "uses a stored prompt, whose tools keepwarm cannot see",
}
_CLIENT_TOOLS = {"function", "custom", "namespace", "local_shell", "apply_patch", "tool_search", "computer"}
# These act only once the model calls them, which it cannot do in a prewarm.
_CALLED_TOOLS = {"web_search", "web_search_preview", "file_search", "image_generation", "clock"}
_CLIENT_CALLS = ("function_call", "custom_tool_call", "local_shell_call", "shell_call", "apply_patch_call")


def handles(path: str) -> bool:
    return path.endswith("/responses")


def parse(path: str, headers: Headers, body: bytes) -> Request:
    fields = rawjson.decode(body, Json)
    given = fields.get("input") or []
    items: list[Json] = [{"role": "user", "content": given}] if isinstance(given, str) else given
    if fields.get("instructions"):
        items.insert(0, {"role": "developer", "content": fields["instructions"]})
    prewarms = openai.has_breakpoints(fields["model"])
    unfit = _unfit(fields, items, prewarms)
    return openai.request(headers, fields, items, ping_output=0 if prewarms else _LEAST_OUTPUT, unfit=unfit)


def _unfit(fields: Json, items: list[Json], prewarms: bool) -> str:
    for name, problem in _STATEFUL.items():
        if fields.get(name):
            return f"never replayed: the request {problem}"
    if any(item.get("type") == "compaction_trigger" for item in items):
        return "never replayed: the request asks for a compaction, which a replay would pay for again"
    # Codex lists its tools in an input item.
    for tool in (tool for holder in (fields, *items) for tool in holder.get("tools") or ()):
        kind = tool.get("type")
        local = kind == "shell" and (tool.get("environment") or {}).get("type", "local") == "local"
        if not (local or kind in _CLIENT_TOOLS or (prewarms and kind in _CALLED_TOOLS)):
            return "never replayed: the request has a tool that OpenAI runs, which a replay might set off"
    return ""


class _Options(Struct):
    model: str
    prompt_cache_options: Json | None = None


def ping(body: bytes) -> bytes:
    fields = rawjson.decode(body, _Options)
    # The cap stays beside `prewarm`, in case a gateway drops the option that it does not know.
    put: Json = {"store": False, "max_output_tokens": _LEAST_OUTPUT}
    if openai.has_breakpoints(fields.model):
        put["prompt_cache_options"] = (fields.prompt_cache_options or {}) | {"prewarm": True}
    return rawjson.edit(body, put, remove=["stream", "stream_options"])


class _Usage(Struct):
    input_tokens: int
    output_tokens: int = 0
    input_tokens_details: Json | None = None


class _Response(Struct):
    """A whole reply, or one event of a stream."""

    type: str = ""
    id: str = ""
    model: str = ""
    status: str | None = None
    usage: _Usage | None = None
    output: list[Json] | None = None
    response: "_Response | None" = None
    item: Json | None = None


def read_reply(documents: Iterable[bytes]) -> Reply | None:
    final, items = _Response(), []
    for event in rawjson.decode_each(documents, _Response):
        if event.type == "response.output_item.done" and event.item:
            items.append(event.item)
        elif (event.response or event).usage:
            final = event.response or event
    if (counts := final.usage) is None:
        return None
    tool, text = "", ""
    for item in final.output or items:
        if item.get("type") in _CLIENT_CALLS:
            tool = item.get("name") or item["type"].removesuffix("_call")
        elif item.get("type") == "message":
            text = "".join(part.get("text", "") for part in item.get("content") or ())
    stop: Stop = "other" if final.status not in (None, "completed") else "tool_use" if tool else "end_turn"
    usage = openai.usage(counts.input_tokens, counts.output_tokens, counts.input_tokens_details)
    return Reply(
        id=final.id, model=final.model, usage=usage, stop=stop, tool=tool, asks=text.rstrip().endswith("?")
    )
