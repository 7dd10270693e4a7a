"""Drives the daemon's core and model through a history, never showing them the future."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from keepwarm.backtest.pricing import Conditions, History, Priced
from keepwarm.core import events
from keepwarm.core.commands import SendPing
from keepwarm.core.engine import Engine
from keepwarm.core.records import Signal
from keepwarm.learning import training_round
from keepwarm.learning.examples import known_at
from keepwarm.learning.forecaster import ReturnForecaster
from keepwarm.learning.personal import Learner

_STARTED, _FINISHED, _SIGNALLED = range(3)


class Ping(NamedTuple):
    at: float
    chance: float  # as forecast, of a usable return in the time that it adds


Pings = dict[str, list[Ping]]  # by the id of the call before them


class _Run:
    """One engine, whose pings are pretended and always read."""

    def __init__(
        self, conditions: Conditions, priced: Sequence[Priced], forecaster: ReturnForecaster
    ) -> None:
        self.engine, self.priced, self.until = Engine(conditions.rules, forecaster), priced, conditions.until
        self._rules = conditions.rules
        self.pings: Pings = defaultdict(list)

    def covers(self, conditions: Conditions, priced: Sequence[Priced]) -> bool:
        return (self._rules, self.until, self.priced) == (conditions.rules, conditions.until, priced)

    def next_due(self) -> float:
        due = self.engine.next_due()
        return due if due <= self.until else math.inf

    def tick(self, now: float) -> None:
        for command in self.engine.handle(events.Ticked(now)):
            if isinstance(command, SendPing):
                pause = self.engine.pauses[command.thread]
                self.pings[pause.call.id].append(Ping(now, command.record.forecast_usd / pause.stakes.saving))
                self.engine.handle(events.PingAnswered(now, command.record.id, command.expected))

    def finish(self, index: int, now: float) -> None:
        each = self.priced[index]
        call, usable = each.call, bool(each.reused)
        self.engine.handle(
            events.RequestFinished(now, call.id, call, each.offer, each.warm_anyway, usable, each.reused)
        )


def replay(
    history: History,
    signals: Sequence[Signal],
    scenarios: dict[Conditions, list[Priced]],
    forecaster: ReturnForecaster,
    learner: Learner | None,
) -> dict[Conditions, Pings]:
    """Pings change no return, so one model serves every scenario. With no learner it keeps its parameters."""
    runs: list[_Run] = []
    sent: dict[Conditions, Pings] = {}
    for conditions, priced in scenarios.items():
        # Most histories are on one lifetime, so repricing them to it changes nothing, and one run does.
        run = next((each for each in runs if each.covers(conditions, priced)), None)
        if run is None:
            run = _Run(conditions, priced, forecaster)
            runs.append(run)
        sent[conditions] = run.pings
    first_call = history.calls[0].start if history.calls else math.inf
    trained = -math.inf

    def retrain(now: float) -> None:
        nonlocal trained
        if learner and (due := training_round(now, first_call)) > trained:
            trained, forecaster.params = due, learner.fit(due)

    def run_between(start: float, end: float) -> None:
        # A reply that outlasts the ping interval leaves a due time in the past, where no ping can go.
        while (now := max(start, min(run.next_due() for run in runs))) < end:
            retrain(now)
            for run in runs:
                run.tick(now)

    clock = -math.inf
    for now, kind, index in _timeline(history, signals):
        run_between(clock, now)
        clock = now
        retrain(now)
        if kind == _STARTED:
            started = events.RequestStarted(now, history.calls[index].thread, history.calls[index].id)
            for run in runs:
                run.engine.handle(started)
        elif kind == _FINISHED:
            forecaster.observe(history.calls[index])
            if learner:
                learner.add(history.calls[index])
            for run in runs:
                run.finish(index, now)
        else:
            forecaster.signal(signals[index])
            if learner:
                learner.add(signals[index])
            for run in runs:
                run.engine.handle(events.Signalled(now, signals[index]))
    run_between(clock, math.inf)
    return {conditions: dict(pings) for conditions, pings in sent.items()}


def _timeline(history: History, signals: Sequence[Signal]) -> list[tuple[float, int, int]]:
    timeline = [(signal.at, _SIGNALLED, index) for index, signal in enumerate(signals)]
    for index, call in enumerate(history.calls):
        if not call.side:
            timeline += (call.start, _STARTED, index), (known_at(call), _FINISHED, index)
    return sorted(timeline)
