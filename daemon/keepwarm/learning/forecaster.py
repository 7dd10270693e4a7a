"""Chances of return, from the model's parameters and recent activity."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import exp

from keepwarm.core.forecast import Outlook
from keepwarm.core.records import Call, Signal
from keepwarm.learning.activity import MEMORY, Activity
from keepwarm.learning.params import Params

WARM_UP = MEMORY


class ReturnForecaster:
    def __init__(self, params: Params, utc_offset: Callable[[float], float]) -> None:
        self.params = params
        self._activity = Activity()

    def observe(self, call: Call) -> None:
        self._activity.observe(call)

    def signal(self, signal: Signal) -> None:
        self._activity.signal(signal)

    def outlook(self, call: Call, edges: Sequence[float]) -> Outlook:
        bins = list(zip(pairwise(self.params.ages), self.params.hazard, strict=True))
        ages = [edge - call.start for edge in edges]
        away = [exp(-sum(h * max(0, min(b, age) - max(a, ages[0])) for (a, b), h in bins)) for age in ages]
        return Outlook([a - b for a, b in pairwise(away)], away[1:])

    def explain(self, call: Call, now: float, until: float) -> list[str]:
        return []
