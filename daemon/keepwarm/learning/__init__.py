"""When this person comes back.

`activity` remembers what they did lately, `features` turns that into numbers, and `forecaster` turns those
into chances. These run in the daemon and import neither numpy nor scikit-learn. `examples` replays history
through the same features; `crowd` fits the shipped prior on it, and `personal` the layer on top.
"""

from keepwarm.learning.clock import DAY, HOUR

SHORTEST_ROUND = 4 * HOUR
_YOUNG = 14 * DAY


def training_round(now: float, first_call: float) -> float:
    """When the model in force at `now` fell due. A few more hours teach much only while history is short."""
    every = SHORTEST_ROUND if now - first_call < _YOUNG else DAY
    return now // every * every
