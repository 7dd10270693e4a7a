"""Everything that keepwarm asks of its store."""

import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, Self, TypeVar

import msgspec

from keepwarm import paths
from keepwarm.core.records import Call, PingRecord, Rescue, Signal
from keepwarm.store import file, merge
from keepwarm.store.rows import CALLS, PINGS, RESCUES, SIGNALS, Record, Table, storable

T = TypeVar("T")

BATCH = 500  # rows per transaction or page, so that a ping's ledger write never waits long
KEEP_DRY_RUN_DAYS = 90
KEEP_SIGNALS_DAYS = 180


class Store:
    """Safe to share between threads. Every failure is a `StoreError`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._database, self.set_aside = file.connect(path)
        self._lock = threading.Lock()
        if self.set_aside:
            # The daemon must learn that its mode and budget are gone, even if another command found out.
            self.put("set_aside", self.set_aside)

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

    def _merge(self, calls: Iterable[Call], source: int) -> list[Call]:
        changed: list[Call] = []
        pending = iter(calls)
        while batch := list(islice(pending, BATCH)):
            with self._writing() as database:
                rows = merge.merged(database, batch, source)
                _write(database, CALLS.upsert, [CALLS.row(*row) for row in rows])
            changed += [row.call for row in rows]
        return changed

    def calls(self, since: float = 0.0) -> Iterator[Call]:
        """In order of their start, a page at a time."""
        return self._stream(CALLS, since)

    def add_signals(self, signals: Iterable[Signal]) -> None:
        self._change(SIGNALS.upsert, [SIGNALS.row(each) for each in signals])

    def signals(self, since: float = 0.0) -> list[Signal]:
        return list(self._stream(SIGNALS, since))

    def put_pings(self, records: Iterable[PingRecord], dry: bool) -> None:
        self._change(PINGS.upsert, [PINGS.row(each, dry) for each in records])

    def pings(self, since: float = 0.0, dry: bool = False) -> list[PingRecord]:
        return list(self._stream(PINGS, since, f"dry = {dry:d}"))

    def add_rescues(self, records: Iterable[Rescue], dry: bool) -> None:
        self._change(RESCUES.upsert, [RESCUES.row(each, dry) for each in records])

    def rescues(self, since: float = 0.0, dry: bool = False) -> list[Rescue]:
        return list(self._stream(RESCUES, since, f"dry = {dry:d}"))

    def get(self, key: str, type: Any, default: T) -> T:
        rows = self._read('SELECT value FROM state WHERE "key" = ?', key)
        try:
            return msgspec.json.decode(rows[0][0], type=type) if rows else default
        except msgspec.DecodeError as error:
            raise file.StoreError(f"{self.path}: the stored {key!r} is unreadable: {error}") from error

    def put(self, key: str, value: object) -> None:
        try:
            encoded = msgspec.json.encode(value)
        except UnicodeEncodeError as error:
            raise file.StoreError(f"cannot store {key!r}: {error}") from error
        self._change("INSERT OR REPLACE INTO state VALUES (?, ?)", [(key, encoded)])

    def log_stamps(self) -> dict[bytes, int]:
        """Each log's stamp from when it was last read to its end."""
        return dict(self._read("SELECT path, stamp FROM log_files"))

    def log_progress(self, path: bytes) -> bytes | None:
        rows = self._read("SELECT progress FROM log_files WHERE path = ?", path)
        return rows[0][0] if rows else None

    def put_log_progress(self, rows: Sequence[tuple[bytes, int, bytes]]) -> None:
        """Each row is a path, a stamp and the reader's progress."""
        self._change("INSERT OR REPLACE INTO log_files VALUES (?, ?, ?)", rows)

    def prune(self, now: float) -> None:
        """Drop what has no more use. Calls and the real ledger stay for good."""
        for table in (PINGS, RESCUES):
            self._change(
                f"DELETE FROM {table.name} WHERE dry AND at < ?", [(now - KEEP_DRY_RUN_DAYS * 86400,)]
            )
        self._change("DELETE FROM signals WHERE at < ?", [(now - KEEP_SIGNALS_DAYS * 86400,)])
        vanished = [(path,) for path in self.log_stamps() if not os.path.exists(path)]
        self._change("DELETE FROM log_files WHERE path = ?", vanished)

    def _stream(self, table: Table[Record], since: float, only: str = "1") -> Iterator[Record]:
        query = f"""SELECT {table.columns}, {table.time}, rowid FROM {table.name}
            WHERE {only} AND ({table.time}, rowid) > (?, ?) ORDER BY {table.time}, rowid LIMIT {BATCH}"""
        after: Sequence[Any] = (since, -1)
        while rows := self._read(query, *after):
            yield from map(table.record, rows)
            after = rows[-1][-2:]

    def _read(self, query: str, *values: object) -> list[Any]:
        with self._using() as database:
            return database.execute(query, values).fetchall()

    def _change(self, statement: str, rows: Sequence[Sequence[Any]]) -> None:
        if rows:
            with self._writing() as database:
                _write(database, statement, rows)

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


def _write(database: sqlite3.Connection, statement: str, rows: Sequence[Sequence[Any]]) -> None:
    try:
        database.executemany(statement, rows)
    except UnicodeEncodeError:
        database.executemany(statement, map(storable, rows))
