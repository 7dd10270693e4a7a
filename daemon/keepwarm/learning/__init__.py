"""When this person comes back.

`activity` remembers what they did lately, `features` turns that into numbers, and `forecaster` turns those
into chances. These run in the daemon and import neither numpy nor scikit-learn. `examples` replays history
through the same features; `crowd` fits the shipped prior on it, and `personal` the layer on top.
"""

RETRAIN_SECONDS = 86_400
