"""A thread's state since its last call."""

import math
from dataclasses import dataclass

from msgspec.structs import replace

from keepwarm.core.offer import Offer, Stakes
from keepwarm.core.records import Call, Usage
from keepwarm.core.rules import Rules

NEARLY_ALL = 0.9  # the share of its prefix that a read must reach to count


@dataclass(slots=True, eq=False)
class Pause:
    call: Call
    offer: Offer
    rules: Rules
    long: bool
    stakes: Stakes
    touched: float  # the start of the last request or ping known to have read the prefix
    warmed: float  # the same without pings
    barred: str = ""
    stopped: str = ""  # once set, this pause gets no more pings
    waiting: str = ""  # why the ping that is due has not left
    due: float = math.inf
    pings: int = 0  # that read the prefix
    attempts: int = 0  # that left, answered or not: the cap counts these
    failures: int = 0  # in a row
    spent: float = 0.0  # not yet counted toward the loss limit
    pinging: bool = False
    held_until: float = 0.0
    released: bool = False
    told_at: float = 0.0  # when the user last held or released it

    @property
    def lifetime(self) -> float:
        return self.offer.lifetimes[self.long]

    @property
    def expires(self) -> float:
        return self.touched + self.lifetime

    @property
    def interval(self) -> float:
        return max(self.lifetime / 2, self.lifetime - self.rules.lead(self.lifetime) - self.offer.upload)

    @property
    def deadline(self) -> float:
        return self.expires - self.rules.guard - self.offer.upload

    @property
    def next_ping(self) -> Usage:
        once = Usage() if self.pings else self.offer.once
        return replace(self.offer.ping, write_5m=once.write_5m, write_1h=once.write_1h)

    @property
    def next_cost(self) -> float:
        return self.stakes.ping + (0.0 if self.pings else self.stakes.once)

    @property
    def pings_left(self) -> int:
        return max(0, self.stakes.max_pings - self.attempts)

    @property
    def reach(self) -> float:
        """The latest return that the ping cap can bridge."""
        return self.expires + self.pings_left * self.interval

    def pings_to_cover(self, time: float) -> int:
        return max(0, math.ceil((time - self.expires) / self.interval - 1e-9))
