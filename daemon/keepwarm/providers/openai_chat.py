"""OpenAI's Chat Completions API."""

from collections.abc import Iterable

from msgspec import Struct

from keepwarm.core.records import Stop, Usage
from keepwarm.providers import openai, rawjson
from keepwarm.providers.base import Headers, Reply, Request
from keepwarm.providers.openai import Json, error

__all__ = ["error", "handles", "parse", "ping", "read_reply"]

_UNFIT = {
    "web_search_options": "never replayed: the request searches the web, which a replay would pay for again",
    "prediction": "a predicted output rules out a one-token ping",
    "audio": "audio output rules out a one-token ping",
}
_STOPS: dict[str, Stop] = {"stop": "end_turn", "tool_calls": "tool_use", "function_call": "tool_use"}


def handles(path: str) -> bool:
    return path.endswith("/chat/completions")


def parse(path: str, headers: Headers, body: bytes) -> Request:
    fields = rawjson.decode(body, Json)
    unfit = next((reason for name, reason in _UNFIT.items() if fields.get(name) is not None), "")
    if "-search" in fields["model"]:
        unfit = _UNFIT["web_search_options"]
    return openai.request(headers, fields, fields["messages"], ping_output=1, unfit=unfit)


class _Cap(Struct):
    max_tokens: int | None = None


def ping(body: bytes) -> bytes:
    # Newer models refuse `max_tokens`, and some gateways know nothing else: follow the client.
    caps = ["max_completion_tokens", "max_tokens"]
    cap = caps.pop(rawjson.decode(body, _Cap).max_tokens is not None)
    # `n` multiplies the output, and `metadata` is refused without `store`.
    remove = [*caps, "stream", "stream_options", "n", "metadata"]
    return rawjson.edit(body, {cap: 1, "store": False}, remove)


class _Usage(Struct):
    prompt_tokens: int
    completion_tokens: int | None = None
    prompt_tokens_details: Json | None = None


class _Message(Struct):
    content: str | list[Json] | None = None
    tool_calls: list[Json] | None = None


class _Choice(Struct):
    message: _Message | None = None
    delta: _Message | None = None
    finish_reason: str | None = None


class _Completion(Struct):
    """A whole reply, or one chunk of a stream."""

    id: str = ""
    model: str = ""
    choices: list[_Choice] | None = None
    usage: _Usage | None = None


def read_reply(documents: Iterable[bytes]) -> Reply | None:
    reply, counts = Reply(id="", model="", usage=Usage()), None
    for chunk in rawjson.decode_each(documents, _Completion):
        reply.id, reply.model = chunk.id or reply.id, chunk.model or reply.model
        counts = chunk.usage or counts
        for choice in chunk.choices or ():
            message = choice.message or choice.delta or _Message()
            if isinstance(message.content, str) and (text := message.content.strip()):
                reply.asks = text.endswith("?")
            for call in message.tool_calls or ():
                reply.tool = (call.get("function") or call.get("custom") or {}).get("name") or reply.tool
            if choice.finish_reason:
                reply.stop = _STOPS.get(choice.finish_reason, "other")
    if counts is None:
        return None
    reply.usage = openai.usage(
        counts.prompt_tokens, counts.completion_tokens or 0, counts.prompt_tokens_details
    )
    return reply
