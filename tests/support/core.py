"""A scripted driver for the core."""

import math
from itertools import count, pairwise

from keepwarm.core import commands, events
from keepwarm.core.engine import Engine
from keepwarm.core.forecast import Outlook
from keepwarm.core.offer import Offer
from keepwarm.core.records import Call, Rates, Usage
from keepwarm.core.rules import Rules
from keepwarm.core.view import describe

RATES = Rates(input=4e-6, output=20e-6, read=0.2e-6, write_5m=5e-6, write_1h=8e-6, min_tokens=512)
PREFIX = 100_000


class Habit:
    """Someone who returns after each given number of seconds with the given chance, or else never."""

    def __init__(self, chances=()):
        self.chances = dict(chances)

    def outlook(self, call, edges):
        def back(start, end):
            return sum(p for gap, p in self.chances.items() if start < call.start + gap <= end)

        away_now = max(1e-9, 1 - back(-math.inf, edges[0]))
        usable = [back(start, end) / away_now for start, end in pairwise(edges)]
        return Outlook(usable, [1 - back(edges[0], end) / away_now for end in edges[1:]])

    def explain(self, call, now, until):
        return []


def read(order):
    return events.PingAnswered(order.record.at, order.record.id, order.expected)


def rewrote(order):
    return events.PingAnswered(order.record.at, order.record.id, Usage(write_5m=order.expected.read))


def failing(failure, retry_after=0.0):
    return lambda order: events.PingFailed(order.record.at, order.record.id, failure, "HTTP", retry_after)


class Script:
    def __init__(self, habit=(), policy="break-even", **rules):
        self.engine = Engine(Rules(policy="learned" if habit else policy, **rules), Habit(habit))
        self.now, self.commands, self.answer = 0.0, [], read
        self._ids = count()

    def tell(self, event):
        issued = self.engine.handle(event)
        self.commands += issued
        for order in issued:
            if isinstance(order, commands.SendPing) and (answer := self.answer(order)):
                self.tell(answer)

    def until(self, time):
        while (due := max(self.now, self.engine.next_due())) <= time:
            self.now = due
            self.tell(events.Ticked(due))
        self.now = time

    def call(self, thread="a", usage=None, *, offer=(), event=(), **fields):
        usage = usage or Usage(write_5m=PREFIX)
        fields = {"start": self.now, "end": self.now, "model": "opus"} | fields
        call = Call(id=f"call-{next(self._ids)}", session=thread, usage=usage, **fields)
        terms = {"ping": Usage(input=usage.input, read=usage.prefix, output=1), "rates": RATES} | dict(offer)
        self.tell(events.RequestFinished(self.now, call.id, call, Offer(**terms), **dict(event)))

    def of(self, kind):
        return [command for command in self.commands if isinstance(command, kind)]

    def pings(self, thread=None):
        return [order.record.at for order in self.of(commands.SendPing) if thread in (None, order.thread)]

    def saved(self):
        return sum(command.rescue.usd for command in self.of(commands.BookRescue))

    def spent(self):
        return sum(command.record.usd for command in self.of(commands.BookPing))

    def view(self, thread="a"):
        return describe(self.engine, self.engine.pauses[thread], self.now)[0]
