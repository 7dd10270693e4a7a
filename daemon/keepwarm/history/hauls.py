"""Reads logs in hauls, each worth one write to the store. It never touches the store itself."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct, field

from keepwarm.core.records import Call
from keepwarm.history.log import Batch

STEP_BYTES = 16 * 2**20  # of logs, between writes to the store
_UNFINISHED = 0  # the stamp of a log that has more to read


class Job(NamedTuple):
    """A log to read, in a form that can be sent to another process."""

    read: Callable[[str, bytes | None], Iterator[Batch]]
    path: str
    key: bytes
    size: int
    stamp: int
    progress: bytes | None


class Haul(Struct):
    """Small logs are saved together, since a transaction costs more than reading one of them."""

    calls: list[Call] = field(default_factory=list)
    copies: list[Call] = field(default_factory=list)
    marks: list[tuple[bytes, int, bytes]] = field(default_factory=list)
    size: int = 0
    skipped: int = 0
    unreadable: list[str] = field(default_factory=list)


def hauls(jobs: Iterable[Job]) -> Iterator[Haul]:
    haul = Haul()
    for job in jobs:
        try:
            for batch in job.read(job.path, job.progress):
                haul.calls += batch.calls
                haul.copies += batch.copies
                haul.marks.append((job.key, job.stamp if batch.last else _UNFINISHED, batch.progress))
                haul.size += batch.size
                haul.skipped += batch.skipped
                if haul.size >= STEP_BYTES:
                    yield haul
                    haul = Haul()
        except FileNotFoundError:
            continue
        except OSError as error:
            haul.unreadable.append(f"{job.path}: {error.strerror or error}".encode(errors="replace").decode())
    yield haul
