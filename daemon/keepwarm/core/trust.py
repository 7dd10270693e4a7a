"""Whether a kind of ping has been shown to work."""

from msgspec import Struct
from msgspec.structs import replace

STRIKES = 2
FIRST_SUSPENSION = 3600.0
LONGEST_SUSPENSION = 7 * 86_400.0


class Standing(Struct, frozen=True):
    proven: bool = False  # until then, one ping at a time, budgeted as a write
    misses: int = 0  # pings in a row that did not read the prefix
    cold_returns: int = 0  # returns in a row that found nothing, though pings had read it
    suspensions: int = 0
    until: float = 0.0
    why: str = ""

    def after_read(self) -> "Standing":
        return replace(self, proven=True, misses=0)

    def after_miss(self, now: float) -> "Standing":
        if self.misses + 1 >= STRIKES:
            return self._suspended(now, f"{STRIKES} pings in a row did not read the prefix")
        return replace(self, proven=False, misses=self.misses + 1)

    def after_rescue(self) -> "Standing":
        return replace(self, cold_returns=0, suspensions=0)

    def after_cold_return(self, now: float) -> "Standing":
        if self.cold_returns + 1 >= STRIKES:
            return self._suspended(now, f"{STRIKES} pinged returns in a row came back cold")
        return replace(self, cold_returns=self.cold_returns + 1)

    def _suspended(self, now: float, why: str) -> "Standing":
        if now < self.until:  # pings that were already out must not lengthen the backoff
            return self
        length = min(FIRST_SUSPENSION * 4 ** min(self.suspensions, 8), LONGEST_SUSPENSION)
        return Standing(suspensions=self.suspensions + 1, until=now + length, why=why)
