"""Scoring: what a pause's pings cost and saved, for keepwarm and for the policies it is compared with."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush
from itertools import accumulate, pairwise, zip_longest
from typing import NamedTuple

from msgspec import Struct

from keepwarm.backtest.pricing import Priced
from keepwarm.backtest.replay import Pings
from keepwarm.learning.clock import DAY

KEEPWARM, HINDSIGHT = "keepwarm", "hindsight"
_FIRST_GUESS = 2  # the fixed count, until there is a past to learn it from


class Outcome(NamedTuple):
    saved: float
    spent: float
    pings: int

    @property
    def net(self) -> float:
        return self.saved - self.spent


class Score(Struct, frozen=True):
    policy: str
    net_usd: float
    saved_usd: float
    ping_usd: float
    pings: int
    rescues: int
    share_of_bill: float
    share_of_hindsight: float


def outcome(pause: Priced, offsets: Sequence[float]) -> Outcome:
    """For pings sent this many seconds into the pause. A late one is charged as a write."""
    touched = spent = 0.0
    for offset in offsets:
        spent += pause.ping if offset - touched <= pause.on_time else pause.miss
        touched = offset
    bridged = pause.lifetime < pause.gap <= touched + pause.lifetime
    return Outcome(pause.saving if bridged else 0.0, spent, len(offsets))


def _by_count(pause: Priced, until: float) -> list[Outcome]:
    """The outcome of 0, 1, 2... evenly spaced pings, up to as many as fit."""
    outcomes = [Outcome(0.0, 0.0, 0)]
    for count in range(1, pause.cap + 1):
        last = count * pause.interval
        if last >= pause.gap or pause.call.start + last > until:
            break
        bridged = pause.lifetime < pause.gap <= last + pause.lifetime
        outcomes.append(Outcome(pause.saving if bridged else 0.0, count * pause.ping, count))
    return outcomes


def _learned_counts(pauses: Sequence[Priced], options: Sequence[list[Outcome]]) -> Iterable[int]:
    """For each pause, the count that had done best on its tier in the pauses over by that morning."""
    pending: list[tuple[float, int]] = []
    totals: defaultdict[float, list[float]] = defaultdict(list)  # by lifetime: what each further ping added
    best: dict[float, int] = {}
    for index, pause in enumerate(pauses):
        while pending and pending[0][0] < pause.call.start // DAY * DAY:
            _, past = heappop(pending)
            lifetime = pauses[past].lifetime
            steps = (after.net - before.net for before, after in pairwise(options[past]))
            totals[lifetime] = [a + b for a, b in zip_longest(totals[lifetime], steps, fillvalue=0.0)]
            nets = [0.0, *accumulate(totals[lifetime])]
            best[lifetime] = nets.index(max(nets))
        yield best.get(pause.lifetime, _FIRST_GUESS)
        over = min(pause.gap, pause.cap * pause.interval + pause.lifetime)
        heappush(pending, (pause.call.start + over, index))


def compare(priced: Sequence[Priced], pings: Pings, until: float) -> list[Score]:
    """Every policy on the same pauses, in order of start. Only keepwarm is held to the spending limits."""
    pauses = [each for each in priced if each.scored and each.cap and each.gap > each.interval]
    options = [_by_count(pause, until) for pause in pauses]
    counts = _learned_counts(pauses, options)
    policies = {
        "no pings": [],
        "two pings": [each[:3][-1] for each in options],
        "break-even": [each[-1] for each in options],
        "best fixed count": [each[: count + 1][-1] for each, count in zip(options, counts, strict=True)],
        KEEPWARM: [
            outcome(each, [ping.at - each.call.start for ping in pings[each.call.id]])
            for each in priced
            if each.scored and each.call.id in pings
        ],
        HINDSIGHT: [max(each, key=lambda option: option.net) for each in options],
    }
    bill, best = input_bill(priced), sum(each.net for each in policies[HINDSIGHT])
    scores = []
    for name, outcomes in policies.items():
        saved, spent = (sum((each[part] for each in outcomes), 0.0) for part in (0, 1))
        net = saved - spent
        sent, rescues = sum(each.pings for each in outcomes), sum(each.saved > 0 for each in outcomes)
        scores.append(
            Score(name, net, saved, spent, sent, rescues, net / (bill or 1), net / best if best else 0.0)
        )
    return scores


def input_bill(priced: Iterable[Priced]) -> float:
    return sum((each.bill for each in priced), 0.0)


def named(scores: Iterable[Score], policy: str = KEEPWARM) -> Score:
    return next(score for score in scores if score.policy == policy)
