"""Everything that keepwarm asks of its store.

What `audit` and the importer need runs on the sqlite3 module alone, because importing SQLAlchemy would take
longer than the rest of an audit. All else goes through `books`.
"""

import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, Self, TypeVar

import msgspec

from keepwarm import paths
from keepwarm.core.records import Call, PingRecord, Rescue, Signal
from keepwarm.store import file, merge
from keepwarm.store.rows import CALL_COLUMNS, Record, to_call, to_record, to_row

if TYPE_CHECKING:
    from keepwarm.store.books import Books

T = TypeVar("T")

BATCH = 500  # calls per transaction or page, so that a ping's ledger write never waits long


class Store:
    """Safe to share between threads. Every failure is a `StoreError`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._database, self.set_aside = file.connect(path)
        self._lock = threading.Lock()
        if self.set_aside:
            # The daemon must learn that its mode and budget are gone, even if another command found out.
            self.put("set_aside", self.set_aside.encode(errors="replace").decode())

    @classmethod
    def open(cls) -> Self:
        try:
            return cls(paths.state_file("keepwarm.db"))
        except OSError as error:
            raise file.failure(paths.state_dir(), error) from error

    def close(self) -> None:
        with self._using() as database:
            database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def add_calls(self, calls: Iterable[Call]) -> list[Call]:
        """Store calls that were seen live. Returns the new and changed ones, as now stored."""
        return self._merge(calls, merge.LIVE)

    def add_logged(self, calls: Iterable[Call], *, copies: bool = False) -> list[Call]:
        """The same for calls from a log. A copy counts only until its original turns up."""
        return self._merge(calls, merge.LOGGED if copies else merge.LOGGED | merge.ORIGINAL)

    def calls(self, since: float = 0.0) -> Iterator[Call]:
        """In order of their start, a page at a time."""
        query = f"""SELECT {CALL_COLUMNS}, start, rowid FROM calls
            WHERE (start, rowid) > (?, ?) ORDER BY start, rowid LIMIT {BATCH}"""
        after: Sequence[Any] = (since, -1)
        while rows := self._read(query, *after):
            yield from map(to_call, rows)
            after = rows[-1][-2:]

    def add_signals(self, signals: Iterable[Signal]) -> None:
        self._put("signals", [to_row(each) for each in signals])

    def signals(self, since: float = 0.0) -> list[Signal]:
        return self._since("signals", Signal, since)

    def put_pings(self, records: Iterable[PingRecord], dry: bool) -> None:
        self._put("pings", [to_row(each, dry) for each in records])

    def pings(self, since: float = 0.0, dry: bool = False) -> list[PingRecord]:
        return self._since("pings", PingRecord, since, dry=dry)

    def add_rescues(self, records: Iterable[Rescue], dry: bool) -> None:
        self._put("rescues", [to_row(each, dry) for each in records])

    def rescues(self, since: float = 0.0, dry: bool = False) -> list[Rescue]:
        return self._since("rescues", Rescue, since, dry=dry)

    def get(self, key: str, type: Any, default: T) -> T:
        rows = self._read('SELECT value FROM state WHERE "key" = ?', key)
        try:
            return msgspec.json.decode(rows[0][0], type=type) if rows else default
        except ValueError as error:
            raise file.StoreError(f"{self.path}: the stored {key!r} is unreadable: {error}") from error

    def put(self, key: str, value: object) -> None:
        try:
            encoded = msgspec.json.encode(value)
        except UnicodeEncodeError as error:
            raise file.StoreError(f"cannot store {key!r}: {error}") from error
        self._put("state", [(key, encoded)])

    def log_stamps(self) -> dict[bytes, int]:
        """Each log's stamp from when it was last read to its end."""
        return dict(self._read("SELECT path, stamp FROM log_files"))

    def log_progress(self, path: bytes) -> bytes | None:
        rows = self._read("SELECT progress FROM log_files WHERE path = ?", path)
        return rows[0][0] if rows else None

    def put_log_progress(self, rows: Sequence[tuple[bytes, int, bytes]]) -> None:
        """Each row is a path, a stamp and the reader's progress."""
        if rows:
            with self._writing() as database:
                database.executemany("INSERT OR REPLACE INTO log_files VALUES (?, ?, ?)", rows)

    def prune(self, now: float) -> None:
        """Drop old dry-run rows, old signals and vanished logs. Calls and the real ledger stay for good."""
        vanished = [path for path in self.log_stamps() if not os.path.exists(path)]
        with self._using():
            self._books.prune(now, vanished)

    @cached_property
    def _books(self) -> "Books":
        from keepwarm.store.books import Books

        return Books(self._database)

    def _put(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        if rows:
            with self._using():
                self._books.put(table, rows)

    def _since(self, table: str, kind: type[Record], since: float, **equal: object) -> list[Record]:
        with self._using():
            rows = self._books.since(table, since, **equal)
        return [to_record(kind, row) for row in rows]

    def _merge(self, calls: Iterable[Call], source: int) -> list[Call]:
        changed: list[Call] = []
        pending = iter(calls)
        while batch := list(islice(pending, BATCH)):
            with self._writing() as database:
                changed += merge.save(database, batch, source)
        return changed

    def _read(self, query: str, *values: object) -> list[Any]:
        with self._using() as database:
            return database.execute(query, values).fetchall()

    @contextmanager
    def _using(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                yield self._database
        except (sqlite3.Error, OverflowError) as error:
            raise file.failure(self.path, error) from error

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._using() as database, database:
            database.execute("BEGIN IMMEDIATE")
            yield database
