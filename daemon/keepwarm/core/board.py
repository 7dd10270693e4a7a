"""Every thread's state, and the few ways in which it changes."""

from collections import defaultdict

from keepwarm.core.accounts import Accounts
from keepwarm.core.agenda import Agenda
from keepwarm.core.commands import (
    Command,
    DropRequest,
    Explain,
    Forget,
    SaveStanding,
)
from keepwarm.core.forecast import Forecaster
from keepwarm.core.pause import Pause
from keepwarm.core.rules import Rules
from keepwarm.core.stopping import Plan, plan
from keepwarm.core.trust import Standing

REMEMBER_SECONDS = 3600.0  # how long an expired thread stays in `status`
REMEMBER_THREADS = 2000


class Board:
    def __init__(self, rules: Rules, forecaster: Forecaster) -> None:
        self.rules, self.forecaster = rules, forecaster
        self.accounts, self.agenda = Accounts(rules), Agenda()
        self.pauses: dict[str, Pause] = {}
        self.requests: dict[str, set[str]] = {}  # in flight, by thread
        self.entries: defaultdict[str, dict[Pause, None]] = defaultdict(dict)
        self.wakeups: dict[str, float] = {}
        self.commands: list[Command] = []
        self._over: dict[str, None] = {}  # stopped threads, oldest first

    def in_flight(self, pause: Pause) -> bool:
        return any(twin.call.thread in self.requests for twin in self.twins(pause))

    def plan(self, pause: Pause, now: float) -> Plan:
        first = min(max(now, pause.due), pause.deadline)
        return plan(pause, first, self.forecaster, self.wakeups.get(pause.call.thread, 0.0))

    def take_commands(self, now: float) -> list[Command]:
        while len(self._over) > REMEMBER_THREADS:
            self.forget(self.pauses[next(iter(self._over))], now)
        commands, self.commands = self.commands, []
        return commands

    def current(self, pause: Pause) -> bool:
        return self.pauses.get(pause.call.thread) is pause

    def twins(self, pause: Pause) -> list[Pause]:
        """The pauses that share this one's cache entry, itself included."""
        return list({pause: None, **self.entries.get(pause.offer.entry, {})})

    def touch(self, pause: Pause, start: float, real: bool) -> None:
        for twin in self.twins(pause):
            if real:
                twin.warmed = max(twin.warmed, start)
            else:
                twin.pings += 1
            twin.touched, twin.failures, twin.waiting = max(twin.touched, start), 0, ""
            self.schedule(twin)

    def schedule(self, pause: Pause) -> None:
        if not self.current(pause):
            return
        if pause.stopped:
            self.agenda.put(pause.call.thread, pause.expires + REMEMBER_SECONDS)
        else:
            # A hold was promised on full intervals, so it is not moved for the sake of others.
            slack = 0.0 if pause.held_until > pause.expires else min(self.rules.spread, pause.interval / 4)
            pause.due = self.agenda.put(pause.call.thread, pause.touched + pause.interval, slack)

    def stop(self, pause: Pause, reason: str) -> None:
        if pause.stopped or not self.current(pause):
            return
        pause.stopped = reason
        self._over[pause.call.thread] = None
        self.schedule(pause)
        self.commands.append(DropRequest(pause.call.thread))
        if reason != pause.barred:
            self.explain(pause, f"no ping: {reason}")

    def close(self, pause: Pause, now: float) -> None:
        self._over.pop(pause.call.thread, None)
        if pause.spent:
            self.accounts.losses.settle(now, spent=pause.spent)
        if twins := self.entries.get(pause.offer.entry):
            twins.pop(pause, None)
            if not twins:
                del self.entries[pause.offer.entry]

    def forget(self, pause: Pause, now: float) -> None:
        self.close(pause, now)
        self.agenda.remove(pause.call.thread)
        del self.pauses[pause.call.thread]
        self.commands.append(Forget(pause.call.thread))

    def rate(self, kind: str, standing: Standing) -> None:
        if standing != self.accounts.standing(kind):
            self.accounts.standings[kind] = standing
            self.commands.append(SaveStanding(kind, standing))

    def explain(self, pause: Pause, text: str) -> None:
        self.commands.append(Explain(pause.call.thread, text))
