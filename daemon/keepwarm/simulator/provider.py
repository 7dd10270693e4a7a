"""The simulated provider without sockets or a clock: a request and a time go in, a response comes out."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf
from typing import Generic, TypeVar
from uuid import uuid4

import zstandard

from keepwarm.simulator import anthropic, gemini, openai, tariffs
from keepwarm.simulator.cache import CHARACTERS_PER_TOKEN, Cache, Tokens, count_tokens
from keepwarm.simulator.exchange import Answer, Fault, Json, Prompt, Record, Refusal, Reply, WireFormat

FORMATS = [anthropic.MESSAGES, openai.RESPONSES, openai.CHAT, gemini.GENERATE]
SUMMARY = Reply("<summary>The work so far, in brief.</summary>")

When = Callable[[Record], object]
T = TypeVar("T")


@dataclass
class Rule(Generic[T]):
    """A reply or fault for the next `times` requests that `when` accepts. Set `times` to 0 to end it."""

    action: T
    when: When
    times: float


def _take(rules: list[Rule[T]], record: Record) -> T | None:
    for rule in rules:
        if rule.times > 0 and rule.when(record):
            rule.times -= 1
            return rule.action
    return None


@dataclass(frozen=True)
class Response:
    status: int
    chunks: list[bytes]
    content_type: str = "application/json"
    delay: float = 0.0
    duration: float = 0.0
    keep_alive: bytes = b""  # empty unless this is a stream


def _plain(status: int, value: Json) -> Response:
    return Response(status, [json.dumps(value).encode()])


def _event(data: Json | str) -> bytes:
    if isinstance(data, str):
        return f"data: {data}\n\n".encode()
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def _format(record: Record) -> WireFormat | None:
    matches = (each for each in FORMATS if re.search(f"{each.path}$", record.path))
    return next(matches, None) if record.method == "POST" else None


class Provider:
    """`lifetimes` maps a provider's name to how long its entries really last, whatever was asked for."""

    def __init__(self, lifetimes: dict[str, float] | None = None) -> None:
        self.lifetimes = lifetimes or {}
        self.cache = Cache()
        self.requests: list[Record] = []
        self._replies: list[Rule[Reply]] = []
        self._faults: list[Rule[Fault]] = []

    def script(self, reply: Reply, when: When = lambda r: not r.is_ping, times: float = 1) -> Rule[Reply]:
        self._replies.append(rule := Rule(reply, when, times))
        return rule

    def inject(self, fault: Fault, when: When = lambda r: True, times: float = inf) -> Rule[Fault]:
        self._faults.append(rule := Rule(fault, when, times))
        return rule

    @property
    def pings(self) -> list[Record]:
        return [record for record in self.requests if record.is_ping]

    @property
    def calls(self) -> list[Record]:
        """The valid model requests that are not pings."""
        return [record for record in self.requests if record.prompt and not record.is_ping]

    def bill(self) -> float:
        return sum(record.cost for record in self.requests)

    def without_pings(self) -> list[Record]:
        """The billed calls as they would have gone, at the same times, had no ping been sent."""
        cache, replayed = Cache(), []
        for record in self.calls:
            if record.prompt and record.usage.prompt:
                usage = self._use(cache, record.prompt, record.start, Fault())
                usage = replace(usage, output=record.usage.output)
                replayed.append(replace(record, usage=usage, cost=tariffs.cost(record.model, usage)))
        return replayed

    def post(self, path: str, body: Json, headers: dict[str, str], now: float) -> Record:
        """A whole exchange at one instant."""
        record = Record("POST", path, headers, json.dumps(body).encode(), now)
        response = self.respond(record, *self.receive(record), now)
        record.response, record.end = b"".join(response.chunks), now + response.delay + response.duration
        return record

    def receive(self, record: Record) -> tuple[Fault, Response | None]:
        """Write a request down. Gives its fault, and its response if that does not depend on the cache."""
        wire, early = _format(record), None
        error = (wire or anthropic.MESSAGES).error
        try:
            if wire:
                record.prompt = wire.parse(record, self._decode(record))
            else:
                early = self._other(record)
        except Refusal as refusal:
            early = _plain(refusal.status, error(refusal.status, str(refusal)))
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            RecursionError,
            zstandard.ZstdError,
        ) as problem:
            early = _plain(400, error(400, f"The request body is not valid: {problem!r}"))
        fault = _take(self._faults, record) or Fault()
        if fault.status and fault.body is not None:
            early = Response(fault.status, [fault.body])
        elif fault.status:
            early = _plain(fault.status, error(fault.status, fault.message))
        self.requests.append(record)
        return fault, early

    def respond(self, record: Record, fault: Fault, early: Response | None, now: float) -> Response:
        response = early or self._generate(record, fault, now)
        record.status = response.status
        return response

    def _decode(self, record: Record) -> Json:
        body = record.body
        if record.headers.get("content-encoding") == "zstd":
            body = zstandard.ZstdDecompressor().decompressobj().decompress(body)
        return dict(json.loads(body).items())

    def _other(self, record: Record) -> Response:
        if record.method == "POST" and record.path.endswith("/v1/messages/count_tokens"):
            return _plain(200, {"input_tokens": anthropic.blocks(record, self._decode(record))[-1].tokens})
        if record.method == "GET" and record.path.endswith("/models"):
            return _plain(200, {"object": "list", "data": [], "models": [], "has_more": False})
        if record.path.endswith("/api/hello"):
            return _plain(200, {"message": "hello"})
        raise Refusal("Not found", 404)

    def _use(self, cache: Cache, prompt: Prompt, now: float, fault: Fault, delay: float = 0.0) -> Tokens:
        blocks = prompt.blocks
        if (seconds := self.lifetimes.get(prompt.provider)) is not None:
            blocks = [replace(b, mark=replace(b.mark, seconds=seconds)) if b.mark else b for b in blocks]
        usage = cache.use(
            blocks,
            now,
            minimum=tariffs.tariff(prompt.model).minimum,
            lookback=prompt.lookback,
            delay=delay,
            refresh=not fault.no_refresh,
            miss=fault.rewrite,
        )
        return usage if prompt.reports_writes else Tokens(input=usage.input + usage.written, read=usage.read)

    def _generate(self, record: Record, fault: Fault, now: float) -> Response:
        wire, prompt = _format(record), record.prompt
        assert wire and prompt
        reply = _take(self._replies, record) or (SUMMARY if prompt.compaction else Reply())
        arguments = dict(reply.tool_input)
        wanted = max(1, count_tokens(reply.text + (json.dumps(arguments) if reply.tool else "")))
        # A ping's reply always runs into its limit, as a real model's would.
        truncated = prompt.is_ping or wanted > prompt.max_output
        output = int(prompt.max_output) if truncated else wanted
        record.usage = replace(self._use(self.cache, prompt, now, fault, reply.delay), output=output)
        record.cost = tariffs.cost(prompt.model, record.usage)
        answer = Answer(
            serial=uuid4().hex[:24],
            text=reply.text[: output * CHARACTERS_PER_TOKEN],
            tool="" if truncated else reply.tool,
            tool_input=arguments,
            truncated=truncated,
            usage=record.usage if prompt.reports_usage and not fault.no_usage else None,
        )
        record.id = wire.id_prefix + answer.serial
        if not prompt.stream:
            return replace(_plain(200, wire.whole(prompt, answer)), delay=reply.delay + reply.duration)
        chunks = [_event(data) for data in wire.events(prompt, answer)]
        return Response(200, chunks, "text/event-stream", reply.delay, reply.duration, wire.keep_alive)
