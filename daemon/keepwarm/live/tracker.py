"""Turns what the proxy relayed into events.

The proxy only queues its exchanges here. They are read when it has had a quiet moment, or when the keeper
is about to decide, so reading a request neither delays it nor can fail it.
"""

import asyncio
import logging
import secrets
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from urllib.parse import urlsplit

from msgspec.structs import replace

from keepwarm.core import events
from keepwarm.core.durations import parse_duration
from keepwarm.core.overlap import Entries
from keepwarm.core.records import Call, Signal, Usage, thread_id
from keepwarm.errors import KeepwarmError
from keepwarm.live.conversations import Conversations, Tip
from keepwarm.live.exchange import MAX_BODY, Exchange
from keepwarm.live.findings import Findings
from keepwarm.live.keeper import Keeper, Seat
from keepwarm.live.knowledge import Knowledge
from keepwarm.live.offers import replay_offer
from keepwarm.live.replay import HeldRequest, ReplayCarrier
from keepwarm.live.upstream import read_reply
from keepwarm.providers.base import Reply, Request
from keepwarm.providers.prices import PriceBook
from keepwarm.providers.routes import is_loopback
from keepwarm.providers.senders import fingerprint, unreplayable

log = logging.getLogger(__name__)

QUIET_SECONDS = 0.005
CROWDED_OUT = "the requests held in memory passed their limit (held_mib), and this one was worth least"
SPED_UP = "the clock is sped up (KEEPWARM_CLOCK_SPEED), so pings go to loopback upstreams only"


@dataclass(slots=True, repr=False)
class _Flight:
    id: str
    request: Request
    headers: dict[str, str]
    body: bytes
    session: str
    chain: list[int]  # for each block, a digest of all up to it
    tip: Tip
    announced: bool = False

    @property
    def thread(self) -> str:
        return thread_id(self.session, self.request.sender.agent)


class Tracker:
    def __init__(
        self,
        keeper: Keeper,
        knowledge: Knowledge,
        prices: PriceBook,
        carrier: ReplayCarrier,
        findings: Findings,
    ) -> None:
        self.carrier, self.findings = carrier, findings
        self.inside: Callable[[str], bool] = lambda session: False  # whether the plugin speaks for it
        self.unreadable = 0
        self._keeper, self._knowledge, self._prices = keeper, knowledge, prices
        self._queue: deque[tuple[Callable[[Exchange], None], Exchange]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._flights: dict[Exchange, _Flight] = {}
        self._tips: dict[str, Tip] = {}
        self._conversations, self._entries = Conversations(), Entries()
        keeper.before_deciding.append(self.drain)

    def uploaded(self, exchange: Exchange) -> None:
        self._later(self._begin, exchange)

    def ended(self, exchange: Exchange) -> None:
        self._later(self._end, exchange)

    def carries(self, thread: str) -> bool:
        return thread in self._tips or any(flight.thread == thread for flight in self._flights.values())

    def _later(self, step: Callable[[Exchange], None], exchange: Exchange) -> None:
        self._queue.append((step, exchange))
        self._timer = self._timer or asyncio.get_running_loop().call_later(QUIET_SECONDS, self.drain)

    def drain(self) -> None:
        self._timer = None
        while self._queue:
            step, exchange = self._queue.popleft()
            try:
                step(exchange)
            except Exception as error:
                # Only the type is logged, since a parser's message can quote the prompt.
                self.unreadable += 1
                log.warning("a request was forwarded but not tracked (%s)", type(error).__name__)

    def _begin(self, exchange: Exchange) -> None:
        body = b"".join(exchange.body)
        exchange.body.clear()
        if exchange.size > MAX_BODY:
            raise OverflowError
        headers = {
            name.decode("latin-1"): value.decode("utf-8", "replace") for name, value in exchange.headers
        }
        request = exchange.wire.parse(exchange.path, headers, body)
        if request.own_ping:
            return
        chain = list(accumulate(request.blocks, lambda link, block: hash((link, block))))
        last = max(request.marks, default=len(chain) - 1)
        tip = Tip(exchange.route + fingerprint(headers), chain[last], hash((request.model, request.options)))
        session = request.sender.session or self._conversations.recognise(
            chain[: last + 1], request.sections[-1][1], tip
        )
        flight = self._flights[exchange] = _Flight(
            secrets.token_hex(12), request, headers, body, session, chain, tip
        )
        if not self.inside(session) and (not request.side or self._continues(flight)):
            flight.announced = True
            self._keeper.tell(events.RequestStarted(exchange.start, flight.thread, flight.id))

    def _continues(self, flight: _Flight) -> bool:
        last = self._tips.get(flight.thread)
        return last is not None and last.link in flight.chain

    def _end(self, exchange: Exchange) -> None:
        if not (flight := self._flights.pop(exchange, None)):
            return
        try:
            headers = exchange.reply_headers
            reply = None if headers is None else read_reply(exchange.wire, headers, exchange.reply)
            if reply and reply.usage.prompt:
                self._finish(exchange, flight, reply)
        finally:
            if flight.announced:
                self._keeper.tell(events.RequestAbandoned(exchange.end, flight.thread, flight.id))

    def _finish(self, exchange: Exchange, flight: _Flight, reply: Reply) -> None:
        keeper, request = self._keeper, flight.request
        call = self._knowledge.with_project(_call(exchange, flight, reply))
        prompt = reply.context or reply.usage
        warm_anyway = self._warm_anyway(flight, call)
        self._note_entries(flight, prompt, call.start)
        keeper.writer.remember(call)
        self._knowledge.observe(call)
        who = (
            call.thread
            if request.sender.session
            else f"{request.sender.version or call.client} on {call.model}"
        )
        if not call.side and self.findings.check(who, request, prompt.prompt):
            keeper.writer.put("findings", dict(self.findings.known))
        if not flight.announced or self.inside(call.session):
            return

        offer = replay_offer(request, call, prompt, len(flight.body), self._prices, self._knowledge.lifetimes)
        absent = unreplayable(flight.headers)
        if keeper.clock.speed > 1 and not is_loopback(urlsplit(exchange.url).hostname):
            absent = absent or SPED_UP
        offer = replace(offer, credential=flight.tip.credential, entry=str(hash(flight.tip)))
        keeper.finish(
            events.RequestFinished(
                exchange.end, flight.id, call, offer, warm_anyway, self._continues(flight)
            ),
            Seat(self.carrier, absent),
        )
        pause = keeper.live.pauses.get(call.thread)
        if pause is None or pause.call is not call:
            return
        self._tips.pop(call.thread, None)
        self._tips[call.thread] = flight.tip
        if len(self._tips) > 2 * len(keeper.seats) + 1000:
            self._tips = {thread: tip for thread, tip in self._tips.items() if thread in keeper.seats}
        if not request.sender.session:
            self._conversations.answered(call.session, flight.tip)
        if not pause.stopped:
            held = HeldRequest(
                exchange.wire, exchange.url, exchange.headers, flight.body, pause.stakes.saving
            )
            for thread in self.carrier.hold(call.thread, held):
                reason = CROWDED_OUT
                keeper.tell(events.Stopped(exchange.end, thread, reason))
        self._take_hints(flight.headers, call)

    def _warm_anyway(self, flight: _Flight, call: Call) -> int:
        engines = self._keeper.live, self._keeper.dry
        if not any(pause.pings for engine in engines if (pause := engine.pauses.get(call.thread))):
            return 0
        links = [hash((flight.request.model, link)) for link in flight.chain]
        sizes = [self._entries.warm(links, call.start), self._knowledge.neighbours.warm(call, self._tips)]
        for exchange, other in self._flights.items():
            if exchange.start < call.start:
                marked = {hash((other.request.model, other.chain[index])) for index in other.request.marks}
                sizes += (self._entries.size(link, call.usage.read) for link in marked.intersection(links))
        return max(sizes)

    def _note_entries(self, flight: _Flight, prompt: Usage, start: float) -> None:
        request = flight.request
        links = [hash((request.model, link)) for link in flight.chain]
        marks = {}
        for index, long in request.marks.items():
            # A long marker that was billed as a short write got the short lifetime.
            long = long and bool(prompt.write_1h or not prompt.write_5m or index != max(request.marks))
            tokens = prompt.read + prompt.write_1h if long else prompt.prefix
            marks[links[index]] = tokens if request.reports_writes else prompt.prompt, request.lifetimes[long]
        self._entries.touch(links, marks, start)

    def _take_hints(self, headers: dict[str, str], call: Call) -> None:
        if headers.get("x-keepwarm-done", "").lower() not in ("", "0", "false", "no"):
            self._keeper.tell(events.Released(call.end, call.thread))
        elif wait := headers.get("x-keepwarm-return-in"):
            try:
                seconds = parse_duration(wait if wait[-1].isalpha() else f"{wait}s")
            except KeepwarmError as error:
                log.warning("x-keepwarm-return-in was ignored: %s", error)
                return
            signal = Signal(call.end, call.session, "wakeup", call.end + seconds)
            self._keeper.writer.remember(signal)
            self._keeper.tell(events.Signalled(call.end, signal))


def _call(exchange: Exchange, flight: _Flight, reply: Reply) -> Call:
    request, head = flight.request, flight.request.sections[-1][1]
    return Call(
        id=reply.id or flight.id,
        session=flight.session,
        agent=request.sender.agent,
        project=flight.headers.get("x-keepwarm-project", "")[:200],
        client=request.sender.client,
        entrypoint=request.sender.entrypoint,
        start=exchange.start,
        end=exchange.end,
        model=reply.model or request.model,
        usage=reply.usage,
        stop=reply.stop,
        tool=reply.tool,
        trigger=request.trigger,
        asks=reply.asks,
        compacted="x-claude-code-context-compacted" in flight.headers,
        side=request.side,
        route=exchange.route,
        effort=request.effort,
        shape=f"{flight.chain[head - 1] & 0xFFFF_FFFF_FFFF:x}" if head else "",
        miss_reason=reply.miss_reason,
    )
