"""What every wire format gives the proxy. Nothing that they return holds prompt text or a key."""

from collections.abc import Iterable, Mapping
from typing import Protocol

from msgspec import Struct

from keepwarm.core.records import Stop, Trigger, Usage

Headers = Mapping[str, str]  # names in lower case


class Sender(Struct, kw_only=True):
    """Who sent a request, by its headers."""

    client: str = "sdk"
    version: str = ""
    entrypoint: str = "unknown"
    session: str = ""  # empty when only the growing prefix can tell the conversation
    agent: str = ""


class Request(Struct, kw_only=True):
    sender: Sender
    model: str
    blocks: list[int]  # a digest of each block of the prompt, in cache order
    sections: list[tuple[str, int]]  # each part's name and first block, ending with the messages
    marks: dict[int, bool]  # the blocks that end a cache entry, and whether on the long tier
    options: int = 0  # a digest of everything else in the cache key
    side: bool = False  # a title, summary or compaction
    own_ping: bool = False  # sent by keepwarm's plugin
    trigger: Trigger = "human"
    effort: str = ""
    price_factor: float = 1.0  # fast mode, regional inference
    lifetimes: tuple[float, float] = (300.0, 3600.0)
    exact_lifetime: bool = True  # if not, `lifetimes` is a first guess and the rest is measured
    may_last: float = 0.0  # until then, how long an entry may survive unaided
    reports_writes: bool = True  # if not, the whole prompt counts as cached
    ping_output: int = 1
    unfit: str = ""  # why it must not be replayed


class Reply(Struct, kw_only=True):
    id: str
    model: str
    usage: Usage  # all that was billed
    context: Usage | None = None  # the prompt as sent, where `usage` spans several model calls
    stop: Stop = "other"
    tool: str = ""
    asks: bool = False
    miss_reason: str = ""


class Wire(Protocol):
    """One API. A module with these functions is one; `routes` lists them."""

    def handles(self, path: str) -> bool:
        """Whether a POST to this path, without its query, is a model call."""
        ...

    def parse(self, path: str, headers: Headers, body: bytes) -> Request:
        """Raises if the body is not a request."""
        ...

    def ping(self, body: bytes) -> bytes:
        """The cheapest request that reads the same prefix."""
        ...

    def read_reply(self, documents: Iterable[bytes]) -> Reply | None:
        """Read a reply's JSON, or its stream's events. None if they hold no usage."""
        ...

    def error(self, status: int, message: str) -> bytes:
        """An error body as this provider would write it."""
        ...
