"""The one place where a thread's state changes."""

from collections import defaultdict
from itertools import count

from msgspec.structs import replace

from keepwarm.core import events
from keepwarm.core.accounts import Accounts, rescue
from keepwarm.core.agenda import Agenda
from keepwarm.core.commands import (
    BookPing,
    BookRescue,
    Command,
    DropRequest,
    Explain,
    Forget,
    SaveStanding,
    SendPing,
)
from keepwarm.core.forecast import Forecaster
from keepwarm.core.offer import served_long, stakes
from keepwarm.core.pause import Pause
from keepwarm.core.records import PingRecord, Signal
from keepwarm.core.rules import Rules
from keepwarm.core.stopping import Plan, plan
from keepwarm.core.trust import Standing
from keepwarm.core.wording import dollars, span

NEARLY_ALL = 0.9
MAX_FAILURES = 3
REMEMBER_SECONDS = 3600.0  # how long an expired thread stays in `status`
REMEMBER_THREADS = 2000
IN_FLIGHT = "a request is in flight"
CLOCK_STEPPED = "the clock stepped back, so the expiry is unknown"


class Engine:
    def __init__(self, rules: Rules, forecaster: Forecaster, run: str = "") -> None:
        """`run` keeps ping ids apart from those of other engines that write to the same ledger."""
        self.rules, self.forecaster = rules, forecaster
        self.accounts = Accounts(rules)
        self.pauses: dict[str, Pause] = {}
        self._agenda = Agenda()
        self._ids = (f"{run}{number}" for number in count(1))
        self._requests: dict[str, set[str]] = {}  # in flight, by thread
        self._doubted: set[str] = set()  # requests that began before the clock stepped back
        self._pings: dict[str, tuple[Pause, PingRecord]] = {}  # unanswered
        self._entries: defaultdict[str, dict[Pause, None]] = defaultdict(dict)
        self._over: dict[str, None] = {}  # stopped threads, oldest first
        self._wakeups: dict[str, float] = {}
        self._commands: list[Command] = []

    def handle(self, event: events.Event) -> list[Command]:
        match event:
            case events.Ticked():
                while (thread := self._agenda.pop(event.at)) is not None:
                    self._attend(self.pauses[thread], event.at)
            case events.RequestStarted():
                self._requests.setdefault(event.thread, set()).add(event.request)
            case events.RequestAbandoned():
                self._land(event.thread, event.request)
            case events.RequestFinished():
                self._finish(event)
            case events.PingAnswered():
                self._judge(event)
            case events.PingFailed():
                self._fail(event)
            case events.Signalled():
                self._signal(event.signal)
            case events.ClockSteppedBack():
                self._doubted.update(*self._requests.values())
                for pause in list(self.pauses.values()):
                    self._stop(pause, CLOCK_STEPPED)
            case (
                events.Refreshed()
                | events.Resumed()
                | events.Stopped()
                | events.Barred()
                | events.Held()
                | events.Released()
            ):
                if event.thread in self.pauses:
                    self._amend(self.pauses[event.thread], event)
        while len(self._over) > REMEMBER_THREADS:
            self._forget(self.pauses[next(iter(self._over))], event.at)
        commands, self._commands = self._commands, []
        return commands

    def next_due(self) -> float:
        return self._agenda.next_due()

    def in_flight(self, pause: Pause) -> bool:
        return any(twin.call.thread in self._requests for twin in self._twins(pause))

    def plan(self, pause: Pause, now: float) -> Plan:
        first = min(max(now, pause.due), pause.deadline)
        return plan(pause, first, self.forecaster, self._wakeups.get(pause.call.thread, 0.0))

    # Requests

    def _land(self, thread: str, request: str) -> None:
        self._doubted.discard(request)
        if thread in self._requests:
            self._requests[thread].discard(request)
            if not self._requests[thread]:
                del self._requests[thread]

    def _finish(self, event: events.RequestFinished) -> None:
        call, offer = event.call, event.offer
        doubted = event.request in self._doubted
        self._land(call.thread, event.request)
        last = self.pauses.get(call.thread)
        if last and call.model == last.call.model and not doubted:
            self._credit(last, event)
            if call.side:
                self._side(last, event)
        if call.side:
            return
        if last and call.start < last.call.start and last.stopped != CLOCK_STEPPED:
            return  # overtaken by a later request

        long = served_long(call.usage, offer.asked_long, last.long if last else None)
        pause = Pause(
            call, offer, self.rules, long, stakes(offer, long), call.start, call.start, offer.barred
        )
        if last:
            self._close(last, event.at)
            # What the user said lasts through the agent's own work, until their next prompt.
            if call.trigger != "human" or call.start < last.told_at:
                pause.held_until, pause.released, pause.told_at = last.held_until, last.released, last.told_at
        self.pauses[call.thread] = pause
        if reason := CLOCK_STEPPED if doubted else _unfit(pause):
            self._stop(pause, reason)
            return
        if offer.entry:
            self._entries[offer.entry][pause] = None
        self._touch(pause, call.start, real=True)

    def _credit(self, pause: Pause, event: events.RequestFinished) -> None:
        call, kind = event.call, pause.offer.kind
        lost_after = pause.warmed + max(pause.lifetime, pause.offer.outlives)
        if not (pause.pings and lost_after < call.start <= pause.expires):
            return
        reused = call.usage.read if event.reused is None else event.reused
        if saving := rescue(pause, event, reused):
            self._commands.append(BookRescue(saving))
            self._explain(pause, f"back after {span(saving.gap)}: {dollars(saving.usd)} saved")
            self.accounts.losses.settle(event.at, saved=saving.usd)
        if reused >= pause.offer.ping.read / 2:
            self._rate(kind, self.accounts.standing(kind).after_rescue())
        elif (
            event.continues
            and not (call.compacted or call.side)
            and call.usage.prompt >= pause.offer.ping.read
        ):
            self._explain(pause, "came back cold, though pings had read the prefix")
            self._rate(kind, self.accounts.standing(kind).after_cold_return(event.at))

    def _side(self, pause: Pause, event: events.RequestFinished) -> None:
        call = event.call
        if not event.continues or call.usage.read < NEARLY_ALL * pause.offer.ping.read:
            return
        if pause.long and not event.offer.asked_long:
            # Nobody knows whether a short-tier read extends a long entry: count on neither answer.
            pause.warmed = max(pause.warmed, call.start)
        else:
            self._touch(pause, call.start, real=True)

    def _amend(self, pause: Pause, event: events.Event) -> None:
        match event:
            case events.Refreshed():
                self._touch(pause, event.start, real=True)
            case events.Resumed():
                for record in event.pings:
                    pause.attempts += record.outcome != "dropped"
                    if record.outcome == "read":
                        self._touch(pause, record.at, real=False)
                    elif record.outcome in ("rewrote", "unconfirmed"):
                        self._stop(pause, "a ping from before the daemon restarted did not read the prefix")
            case events.Stopped():
                self._stop(pause, event.reason)
            case events.Barred():
                pause.barred = event.reason
            case events.Held():
                pause.held_until, pause.released, pause.told_at = event.until, False, event.at
                self._schedule(pause)
            case events.Released():
                pause.held_until, pause.released, pause.told_at = 0.0, True, event.at
                self._stop(pause, _unfit(pause))

    def _signal(self, signal: Signal) -> None:
        if signal.kind == "wakeup":
            self._wakeups = {thread: time for thread, time in self._wakeups.items() if time > signal.at}
            self._wakeups[signal.session] = signal.value
        elif signal.kind in ("exit", "clear"):
            self._wakeups.pop(signal.session, None)
            for pause in list(self.pauses.values()):
                if pause.call.session == signal.session and pause.call.start <= signal.at:
                    self._stop(pause, "the client exited" if signal.kind == "exit" else "cleared with /clear")

    # Pings

    def _attend(self, pause: Pause, now: float) -> None:
        if pause.stopped:
            self._forget(pause, now)
        elif now > pause.deadline:
            late = "the ping came due while the daemon was asleep or stalled, and the entry may have expired"
            self._stop(pause, pause.barred or pause.waiting or late)
        elif waiting := self._wait(pause, now):
            pause.waiting = waiting
            self._agenda.put(pause.call.thread, now + 1)
        else:
            chosen = self.plan(pause, now)
            if reason := self.accounts.refusal(pause, now) if chosen.pings else chosen.reason:
                self._stop(pause, reason)
            else:
                self._send(pause, chosen, now)

    def _wait(self, pause: Pause, now: float) -> str:
        if self.in_flight(pause):
            return "a request was still in flight when its ping was due"
        if any(twin.pinging for twin in self._twins(pause)):
            return "its last ping was not answered in time"
        return pause.barred or self.accounts.delay(pause, now)

    def _send(self, pause: Pause, chosen: Plan, now: float) -> None:
        call = pause.call
        record = PingRecord(
            id=next(self._ids),
            at=now,
            session=call.session,
            agent=call.agent,
            project=call.project,
            model=call.model,
            kind=pause.offer.kind,
            outcome="sent",
            usd=self.accounts.reserve(pause),
            forecast_usd=chosen.steps[0].chance * pause.stakes.saving,
        )
        pause.pinging = True
        for twin in self._twins(pause):
            twin.attempts += 1
        self._pings[record.id] = pause, record
        self.accounts.out[record.kind] += 1
        self.accounts.spend.book(record.id, now, record.usd)
        self._agenda.put(call.thread, pause.expires)
        self._explain(
            pause,
            f"ping {pause.pings + 1} of {pause.pings + chosen.pings} planned (max {pause.stakes.max_pings}), "
            f"{pause.offer.ping.read:,} tokens, {dollars(pause.next_cost)}: {chosen.reason}",
        )
        self._commands.append(SendPing(call.thread, record, pause.deadline, pause.next_ping))

    def _book(self, pause: Pause, record: PingRecord) -> None:
        pause.pinging = False
        self.accounts.out[record.kind] -= 1
        self.accounts.spend.book(record.id, record.at, record.usd)
        if self._current(pause):
            pause.spent += record.usd
        else:
            self.accounts.losses.settle(record.at, spent=record.usd)
        self._commands.append(BookPing(record))

    def _judge(self, event: events.PingAnswered) -> None:
        pause, record = self._pings.pop(event.ping)
        usage, prefix, rates = event.usage, pause.offer.ping.read, pause.offer.rates
        standing = self.accounts.standing(record.kind)
        if usage is None or not usage.prompt or rates is None:
            self._book(pause, replace(record, outcome="unconfirmed"))
            self._stop(pause, "unconfirmed: the ping's reply held no usage, so the expiry has not moved")
            self._rate(record.kind, standing.after_miss(event.at))
        elif usage.read < NEARLY_ALL * prefix:
            self._book(pause, replace(record, outcome="rewrote", usd=rates.cost(usage), usage=usage))
            for twin in self._twins(pause):
                self._stop(
                    twin,
                    f"a ping read only {usage.read:,} of {prefix:,} tokens and wrote {usage.written:,}; "
                    "pings resume after its next request",
                )
            self._rate(record.kind, standing.after_miss(event.at))
        else:
            self._book(pause, replace(record, outcome="read", usd=rates.cost(usage), usage=usage))
            self._rate(record.kind, standing.after_read())
            self._touch(pause, record.at, real=False)

    def _fail(self, event: events.PingFailed) -> None:
        pause, record = self._pings.pop(event.ping)
        if event.failure == "lost":
            self._book(pause, replace(record, outcome="unconfirmed"))
        elif event.failure == "dropped":
            self._book(pause, replace(record, outcome="dropped", usd=0.0, forecast_usd=0.0))
            pause.attempts -= 1
        else:
            self._book(pause, replace(record, outcome="failed", usd=0.0, forecast_usd=0.0))
        credential, problem = pause.offer.credential, f"the ping failed: {event.detail}"
        pause.failures += 1
        if event.retry_after:
            self.accounts.quiet_until[credential] = event.at + event.retry_after
        if event.failure == "credential":
            sharing = [
                each for each in self.pauses.values() if credential and each.offer.credential == credential
            ]
            for each in [pause, *sharing]:
                self._stop(
                    each, f"the credential was refused ({event.detail}); waiting for a request that works"
                )
        elif event.failure == "refused" or pause.failures >= MAX_FAILURES:
            self._stop(pause, problem)
        elif self._current(pause) and not pause.stopped:
            pause.waiting = problem
            self._explain(pause, problem)
            self._agenda.put(pause.call.thread, min(event.at + max(2.0, event.retry_after), pause.expires))

    # Bookkeeping

    def _current(self, pause: Pause) -> bool:
        return self.pauses.get(pause.call.thread) is pause

    def _twins(self, pause: Pause) -> list[Pause]:
        """The pauses that share this one's cache entry, itself included."""
        return list({pause: None, **self._entries.get(pause.offer.entry, {})})

    def _touch(self, pause: Pause, start: float, real: bool) -> None:
        for twin in self._twins(pause):
            if real:
                twin.warmed = max(twin.warmed, start)
            else:
                twin.pings += 1
            twin.touched, twin.failures, twin.waiting = max(twin.touched, start), 0, ""
            self._schedule(twin)

    def _schedule(self, pause: Pause) -> None:
        if not self._current(pause):
            return
        if pause.stopped:
            self._agenda.put(pause.call.thread, pause.expires + REMEMBER_SECONDS)
        else:
            # A hold was promised on full intervals, so it is not moved for the sake of others.
            slack = 0.0 if pause.held_until > pause.expires else min(self.rules.spread, pause.interval / 4)
            pause.due = self._agenda.put(pause.call.thread, pause.touched + pause.interval, slack)

    def _stop(self, pause: Pause, reason: str) -> None:
        if pause.stopped or not self._current(pause):
            return
        pause.stopped = reason
        self._over[pause.call.thread] = None
        self._schedule(pause)
        self._commands.append(DropRequest(pause.call.thread))
        if reason != pause.barred:
            self._explain(pause, f"no ping: {reason}")

    def _close(self, pause: Pause, now: float) -> None:
        self._over.pop(pause.call.thread, None)
        if pause.spent:
            self.accounts.losses.settle(now, spent=pause.spent)
        if twins := self._entries.get(pause.offer.entry):
            twins.pop(pause, None)
            if not twins:
                del self._entries[pause.offer.entry]

    def _forget(self, pause: Pause, now: float) -> None:
        self._close(pause, now)
        self._agenda.remove(pause.call.thread)
        del self.pauses[pause.call.thread]
        self._commands.append(Forget(pause.call.thread))

    def _rate(self, kind: str, standing: Standing) -> None:
        if standing != self.accounts.standing(kind):
            self.accounts.standings[kind] = standing
            self._commands.append(SaveStanding(kind, standing))

    def _explain(self, pause: Pause, text: str) -> None:
        self._commands.append(Explain(pause.call.thread, text))


def _unfit(pause: Pause) -> str:
    offer = pause.offer
    if pause.released:
        return "released at your request"
    if offer.unfit or offer.rates is None:
        return offer.unfit or "the model has no known price"
    if offer.ping.read < max(1, offer.rates.min_tokens):
        return (
            f"nothing was cached: the prefix needs a breakpoint and {max(1, offer.rates.min_tokens):,} tokens"
        )
    if pause.next_cost >= pause.stakes.saving or not pause.stakes.max_pings:
        return f"a ping ({dollars(pause.next_cost)}) costs as much as it could save"
    return ""
