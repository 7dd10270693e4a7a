"""Brings the store up to date with the clients' logs."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct, field

from keepwarm.core.records import Call
from keepwarm.history import files
from keepwarm.store import Store

STEP_BYTES = 16 * 2**20  # of logs, between writes to the store
_UNFINISHED = 0  # the stamp of a log that has more to read


class ImportResult(Struct):
    calls: int = 0  # new or updated
    earliest: float | None = None  # the first start among them
    skipped: int = 0  # broken lines
    unreadable: list[str] = field(default_factory=list)  # each a path and its cause


class Step(NamedTuple):
    """What one write to the store took in."""

    calls: list[Call]
    size: int
    skipped: int
    unreadable: list[str]


def import_logs(store: Store, progress: Callable[[int, int], None] | None = None) -> ImportResult:
    """Read what is new. `progress` is told the bytes read so far and the most that there can be."""
    stamps = store.log_stamps()
    logs = [log for log in files.logs_under(files.roots()) if stamps.get(log.key) != log.stamp]
    result, done, total = ImportResult(), 0, sum(log.size for log in logs)
    for step in read_logs(store, logs):
        result.calls += len(step.calls)
        result.skipped += step.skipped
        result.unreadable += step.unreadable
        if step.calls:
            result.earliest = min(result.earliest or float("inf"), *(call.start for call in step.calls))
        done += step.size
        if progress:
            progress(min(done, total), total)
    return result


def read_logs(store: Store, logs: Iterable[files.Log]) -> Iterator[Step]:
    """Progress is saved after the calls that it covers, so stopping at any point loses nothing."""
    pending = _Pending()
    # Oldest first: where nothing marks a fork's copies, they belong to the log that was read first.
    for log in sorted(logs, key=lambda each: (each.modified, each.path)):
        try:
            for batch in log.format.read(log.path, store.log_progress(log.key)):
                pending.calls += batch.calls
                pending.copies += batch.copies
                pending.marks.append((log.key, log.stamp if batch.last else _UNFINISHED, batch.progress))
                pending.size += batch.size
                pending.skipped += batch.skipped
                if pending.size >= STEP_BYTES:
                    yield pending.save(store)
                    pending = _Pending()
        except FileNotFoundError:
            continue
        except OSError as error:
            pending.unreadable.append(f"{log.path}: {error.strerror or error}")
    yield pending.save(store)


class _Pending(Struct):
    """Small logs are saved together, since a transaction costs more than reading one of them."""

    calls: list[Call] = field(default_factory=list)
    copies: list[Call] = field(default_factory=list)
    marks: list[tuple[bytes, int, bytes]] = field(default_factory=list)
    size: int = 0
    skipped: int = 0
    unreadable: list[str] = field(default_factory=list)

    def save(self, store: Store) -> Step:
        changed = store.add_logged(self.calls) + store.add_logged(self.copies, copies=True)
        store.put_log_progress(self.marks)
        return Step([*{call.id: call for call in changed}.values()], self.size, self.skipped, self.unreadable)
