"""What happened. `at` is when the driver learned of it."""

from typing import Literal

from msgspec import Struct

from keepwarm.core.offer import Offer
from keepwarm.core.records import Call, PingRecord, Signal, Usage


class Event(Struct, frozen=True, gc=False):
    at: float


class Ticked(Event, frozen=True):
    """Only a tick sends pings. `Engine.next_due` says when one is needed."""


class RequestStarted(Event, frozen=True):
    thread: str
    request: str


class RequestAbandoned(Event, frozen=True):
    """It ended with no usage, so the pause before it goes on."""

    thread: str
    request: str


class RequestFinished(Event, frozen=True):
    request: str
    call: Call
    offer: Offer
    warm_anyway: int = 0  # at most this many of its tokens were kept by something other than pings
    continues: bool = True  # False when it is known not to extend the thread's last prefix
    reused: int | None = None  # what it would have read, from a driver whose pings are pretended
    forgone: int = 0  # at most this many of its tokens were written because of earlier pings


class Amendment(Event, frozen=True):
    """A change to one thread's present pause."""

    thread: str


class Refreshed(Amendment, frozen=True):
    """Something outside this engine read the thread's whole prefix at `start`."""

    start: float


class Resumed(Amendment, frozen=True):
    """An earlier run sent these pings in the thread's present pause."""

    pings: list[PingRecord]


class PingAnswered(Event, frozen=True):
    ping: str
    usage: Usage | None  # None when the reply did not say


Failure = Literal[
    "busy",  # not billed, and worth another try: 429, 5xx, no connection
    "lost",  # sent but never answered, so perhaps billed
    "credential",  # 401 or 403
    "refused",  # any other answer
    "dropped",  # the carrier did not send it, and may later
]


class PingFailed(Event, frozen=True):
    ping: str
    failure: Failure
    detail: str
    retry_after: float = 0.0


class Stopped(Amendment, frozen=True):
    """No more pings until the thread's next request: the prefix changed, or its carrier is gone."""

    reason: str


class Barred(Amendment, frozen=True):
    """No pings for now. An empty reason lifts the bar."""

    reason: str


class Held(Amendment, frozen=True):
    until: float


class Released(Amendment, frozen=True):
    """The user is done with it."""


class Signalled(Event, frozen=True):
    signal: Signal


class ClockSteppedBack(Event, frozen=True):
    """Every expiry is now in doubt."""
