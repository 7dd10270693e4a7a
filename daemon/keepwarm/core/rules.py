"""The engine's settings."""

import math
import sys

from msgspec import Struct


class Rules(Struct, frozen=True, kw_only=True):
    policy: str = "learned"
    daily_cap: float = math.inf
    loss_limit: float = math.inf
    short_lead: float = 25.0  # a ping is due this long before a lifetime of minutes ends
    long_lead: float = 60.0  # and this long before a longer one does
    guard: float = 6.0  # no ping leaves closer to expiry than this
    spread: float = 40.0  # how much earlier a ping may go, to avoid the others

    def lead(self, lifetime: float) -> float:
        return self.short_lead if lifetime <= 600 else self.long_lead

    @property
    def fixed_count(self) -> int | None:
        """The pings per pause under a policy that does not learn."""
        if self.policy == "learned":
            return None
        return sys.maxsize if self.policy == "break-even" else int(self.policy.partition(":")[2])
