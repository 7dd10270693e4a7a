"""What a log format must provide, and the field types that the formats share."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Annotated, NamedTuple

from msgspec import Meta

from keepwarm.core.records import Call

MOST_TOKENS = 10**12
LAST_TIME = 4_102_444_800  # the year 2100

Tokens = Annotated[int, Meta(ge=0, le=MOST_TOKENS)]
Name = Annotated[str, Meta(max_length=4096)]


class Batch(NamedTuple):
    """The calls in one stretch of a log. A call that a later stretch adds to appears in both."""

    calls: list[Call]
    copies: list[Call]  # calls that this log may have copied from another, which then has the better claim
    skipped: int
    size: int  # bytes read
    progress: bytes  # where and how to carry on; free of text
    last: bool


class Format(NamedTuple):
    roots: Callable[[], list[str]]  # the folders that hold this client's logs
    depth: int  # how many folders below a root a log can be
    wanted: Callable[[str], bool]  # by file name
    read: Callable[[str, bytes | None], Iterator[Batch]]  # from a path and its last progress
    companion: str = ""  # the suffix of a second file that changes in the log's stead


def seconds(moment: datetime | None) -> float:
    """A log's timestamp as Unix time. A missing or absurd one makes its line a broken one."""
    if moment is None:
        raise ValueError("no timestamp")
    value = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    if not 0 < value < LAST_TIME:
        raise ValueError("timestamp out of range")
    return value


def asks(text: str) -> bool:
    return text.rstrip().endswith(("?", "\N{FULLWIDTH QUESTION MARK}"))
