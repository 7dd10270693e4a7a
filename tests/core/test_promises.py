"""Random event sequences, checked against a provider's view that the engine never sees."""

import random
from collections import Counter
from itertools import count

import pytest

from keepwarm.core import commands, events
from keepwarm.core.engine import Engine
from keepwarm.core.offer import Offer
from keepwarm.core.records import Call, Usage
from keepwarm.core.rules import Rules
from tests.support.core import RATES, Habit, failing

CAP = 12.0
HOUR = 3600


class World:
    def __init__(self, seed):
        self.rng, self.now, self.ids = random.Random(seed), 0.0, count()
        policy = self.rng.choice(["learned", "break-even", "fixed:3", "fixed:500"])
        self.rules = Rules(policy=policy, daily_cap=CAP)
        self.ledger, self.standings = {}, {}  # all that survives a crash
        self.misses, self.suspended, self.proven = Counter(), {}, set()
        self.bad_luck, self.seen = self.rng.choice([0, 0.05, 0.4]), Counter()
        self.restart()

    def restart(self):
        self.engine = Engine(self.rules, Habit({900: 0.4, 5000: 0.5}), f"{next(self.ids)}-")
        self.engine.accounts.restore(self.ledger.values(), [], self.standings)
        self.expiry, self.ttl, self.sent, self.stopped, self.flying, self.out = (
            {},
            {},
            Counter(),
            set(),
            {},
            [],
        )
        self.started = {}

    def tell(self, event):
        for command in self.engine.handle(event):
            if isinstance(command, commands.SendPing):
                self.check(command)
            if isinstance(command, commands.SendPing | commands.BookPing):
                self.ledger[command.record.id] = command.record
            if isinstance(command, commands.SaveStanding):
                self.standings[command.kind] = command.standing

    def check(self, order):
        thread, kind = order.thread, order.record.kind
        assert self.now <= order.deadline < self.expiry[thread]
        assert thread not in self.flying
        assert thread not in self.stopped
        self.sent[thread] += 1
        assert self.sent[thread] <= (24 if self.ttl[thread] == 300 else 39)
        today = sum(ping.usd for ping in self.ledger.values() if ping.at > self.now - 24 * HOUR)
        assert today + order.record.usd <= CAP + 1e-6
        assert self.now >= self.suspended.get(kind, 0)
        if kind not in self.proven:
            assert order.record.usd >= order.expected.read * RATES.write_5m
            assert all(other.record.kind != kind for other, _ in self.out)
        self.out.append((order, self.started[thread]))
        self.seen["ping"] += 1

    def answer(self):
        order, pause = self.out.pop(self.rng.randrange(len(self.out)))
        thread, kind, usage = order.thread, order.record.kind, order.expected
        if self.rng.random() >= self.bad_luck:
            self.expiry[thread] = max(self.expiry[thread], order.record.at + self.ttl[thread])
            self.proven.add(kind)
            self.misses[kind] = 0
        elif self.rng.random() < 0.5:
            failure = self.rng.choice(["busy", "lost", "credential", "refused"])
            return self.tell(failing(failure, self.rng.choice([0, 5, 500]))(order))
        else:
            usage = self.rng.choice([None, Usage(read=usage.read // 2, write_5m=usage.read // 2)])
            self.stopped |= {thread} if pause == self.started[thread] else set()
            self.misses[kind] += 1
            if self.misses[kind] >= 2 and self.now >= self.suspended.get(kind, 0):
                self.misses[kind], self.suspended[kind] = 0, self.now + HOUR
                self.proven.discard(kind)
                self.seen["suspension"] += 1
        return self.tell(events.PingAnswered(self.now, order.record.id, usage))

    def request(self, thread):
        if thread not in self.flying:
            self.flying[thread] = f"request-{next(self.ids)}", self.now
            return self.tell(events.RequestStarted(self.now, thread, self.flying[thread][0]))
        request, start = self.flying.pop(thread)
        if self.rng.random() < 0.1:
            return self.tell(events.RequestAbandoned(self.now, thread, request))
        size, long = self.rng.choice([2000, 90_000, 600_000]), thread == "long"
        usage = Usage(read=size - 100, write_5m=100 * (not long), write_1h=100 * long)
        self.ttl[thread], self.sent[thread], self.started[thread] = HOUR if long else 300, 0, request
        self.expiry[thread] = start + self.ttl[thread]
        self.stopped.discard(thread)
        call = Call(id=request, session=thread, start=start, end=self.now, model="opus", usage=usage)
        offer = Offer(
            ping=Usage(read=size, output=1), rates=RATES, kind=self.rng.choice("xy"), credential=thread
        )
        return self.tell(events.RequestFinished(self.now, request, call, offer))

    def step(self):
        thread, roll = self.rng.choice(["a", "b", "c", "long"]), self.rng.random()
        if self.out and self.rng.random() < 0.7:
            self.answer()
        elif roll < (0.6 if thread in self.flying else 0.08):
            self.request(thread)
        elif roll < 0.1:
            self.tell(events.Held(self.now, thread, self.now + self.rng.uniform(0, 50 * HOUR)))
        elif roll < 0.105:
            self.stopped.add(thread)
            self.tell(events.Released(self.now, thread))
        elif roll < 0.108:
            self.restart()
        else:
            late = self.rng.choices([0, 15, 23, 2 * HOUR], [200, 5, 5, 1])[0]
            self.now = max(self.now, min(self.engine.next_due(), self.now + 200)) + late
            self.tell(events.Ticked(self.now))


@pytest.mark.parametrize("first_seed", [0, 20, 40])
def test_no_sequence_of_events_breaks_a_promise(first_seed):
    seen = Counter()
    for seed in range(first_seed, first_seed + 20):
        world = World(seed)
        for _ in range(1500):
            world.step()
        seen += world.seen
    assert seen["ping"] > 1000
    assert seen["suspension"] > 3
