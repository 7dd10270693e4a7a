"""The person's wall clock."""

import time
from collections.abc import Callable

HOUR = 3600
DAY = 86_400

UtcOffset = Callable[[float], float]


def local_offset(at: float) -> float:
    """Seconds that this machine's time zone is ahead of UTC at that moment."""
    return time.localtime(at).tm_gmtoff


def no_offset(at: float) -> float:
    """For traces, whose times already read as local."""
    return 0.0
