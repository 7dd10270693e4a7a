"""The two limits on spending."""

DAY = 86_400.0
HALF_LIFE = 3 * DAY


class DailySpend:
    """Ping spend in the last 24 hours: a sliding window, which no time zone or midnight resets."""

    def __init__(self) -> None:
        self._pings: dict[str, tuple[float, float]] = {}
        self._total = 0.0

    def book(self, ping: str, at: float, usd: float) -> None:
        """Booking a ping again replaces what was reserved for it."""
        self._total += usd - self._pings.get(ping, (at, 0.0))[1]
        self._pings[ping] = at, usd

    def rewind(self, now: float) -> None:
        self._pings = {ping: (min(at, now), usd) for ping, (at, usd) in self._pings.items()}

    def total(self, now: float) -> float:
        while self._pings:
            oldest = next(iter(self._pings))
            if self._pings[oldest][0] > now - DAY:
                return self._total
            self._total -= self._pings.pop(oldest)[1]
        self._total = 0.0
        return 0.0


class LossLimit:
    """Trips when finished pauses keep losing money, and recovers as those losses fade."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._spent = self._saved = self._at = 0.0
        self._tripped = False

    def settle(self, at: float, spent: float = 0.0, saved: float = 0.0) -> None:
        fade = 0.5 ** (max(0.0, at - self._at) / HALF_LIFE)
        self._spent, self._saved = self._spent * fade + spent, self._saved * fade + saved
        self._at = max(at, self._at)
        # A heavy user's unlucky day is a large loss too, but it does not leave savings this far behind.
        losing = self._saved < self._spent / 2
        self._tripped = losing and self.loss > (self._limit / 2 if self._tripped else self._limit)

    def rewind(self, now: float) -> None:
        self._at = min(self._at, now)

    @property
    def loss(self) -> float:
        return self._spent - self._saved

    def tripped(self, now: float) -> bool:
        self.settle(now)
        return self._tripped
