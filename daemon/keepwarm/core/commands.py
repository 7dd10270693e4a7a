"""What the driver must do."""

from msgspec import Struct

from keepwarm.core.records import PingRecord, Rescue, Usage
from keepwarm.core.trust import Standing


class Command(Struct, frozen=True):
    pass


class SendPing(Command, frozen=True):
    """Book `record` first, send only until `deadline`, and always answer with an event."""

    thread: str
    record: PingRecord
    deadline: float
    expected: Usage


class BookPing(Command, frozen=True):
    record: PingRecord


class BookRescue(Command, frozen=True):
    rescue: Rescue


class SaveStanding(Command, frozen=True):
    kind: str
    standing: Standing


class DropRequest(Command, frozen=True):
    """The thread gets no more pings in this pause, so its body and key must go."""

    thread: str


class Forget(Command, frozen=True):
    thread: str


class Explain(Command, frozen=True):
    thread: str
    text: str
