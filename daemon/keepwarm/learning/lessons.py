"""One role's examples as arrays. They are kept between fits, since a backtest fits hundreds of times."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from keepwarm.learning import ages
from keepwarm.learning.examples import Example, importance
from keepwarm.learning.hazard import Hazard
from keepwarm.learning.params import Params


class Lessons:
    """Each array has a row for each example, which runs from its landmark to the next."""

    def __init__(self, prior: Params, knots: Sequence[float]) -> None:
        self._prior, self._knots = prior, knots
        self.examples: list[Example] = []
        # The level, the knots, each cue, and each cue again as a tilt from short pauses to long ones.
        self.design = np.empty((0, 1 + len(knots) + 2 * len(prior.crowd.cues)))
        self.rates = np.empty((0, ages.BINS))  # the crowd's returns per second, in the bins that it covers
        self.facts = np.empty(
            0, [("start", float), ("importance", float), ("late", bool), ("length", float), ("usable", bool)]
        )

    def update(self, new: Sequence[Example], since: float) -> None:
        """Add examples, forget the pauses that began by `since`, and close those that have ended."""
        if new:
            self.examples += new
            self.design = np.vstack([self.design, *map(self._design, new)])
            self.rates = np.vstack([self.rates, *map(self._rates, new)])
            facts = [
                (
                    each.gap.call.start,
                    importance(each.gap.call),
                    each.situation.age >= ages.LONG,
                    np.inf,
                    False,
                )
                for each in new
            ]
            self.facts = np.concatenate([self.facts, np.array(facts, self.facts.dtype)])
        if not (kept := self.facts["start"] > since).all():
            self.examples = list(compress(self.examples, kept))
            self.design, self.rates, self.facts = self.design[kept], self.rates[kept], self.facts[kept]
        for row in np.flatnonzero(np.isinf(self.facts["length"])).tolist():
            if (gap := self.examples[row].gap).after:
                self.facts["length"][row], self.facts["usable"][row] = gap.length, gap.usable

    def _design(self, example: Example) -> list[float]:
        middle = (ages.LANDMARKS[example.landmark] * ages.LANDMARK_ENDS[example.landmark]) ** 0.5
        cues = [example.situation.cues.get(name, 0.0) for name in self._prior.crowd.cues]
        tilt = ages.lateness(middle) - 0.5
        return [1.0, *ages.blend(middle, self._knots), *cues, *(cue * tilt for cue in cues)]

    def _rates(self, example: Example) -> list[float]:
        hazard, rates = Hazard(self._prior, example.situation), [0.0] * ages.BINS
        for window in ages.windows(ages.LANDMARKS[example.landmark], ages.LANDMARK_ENDS[example.landmark]):
            rates[window[0]] = hazard.rate(*window)
        return rates
