"""The ledger, signals and state, through SQLAlchemy Core. `Store` imports this on first use."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, StaticPool, create_engine, literal_column, select
from sqlalchemy.exc import StatementError

from keepwarm.store import schema
from keepwarm.store.rows import storable

KEEP_DRY_RUN_DAYS = 90
KEEP_SIGNALS_DAYS = 180


class Books:
    """Works on the store's own connection, inside its lock and its transactions."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._engine = create_engine("sqlite://", creator=lambda: database, poolclass=StaticPool)

    def put(self, name: str, rows: Sequence[Sequence[Any]]) -> None:
        table = schema.metadata.tables[name]
        values = [dict(zip(table.columns.keys(), storable(row), strict=True)) for row in rows]
        with self._transaction() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            connection.execute(table.insert().prefix_with("OR REPLACE"), values)

    def since(self, name: str, at: float, **equal: object) -> list[tuple[Any, ...]]:
        table = schema.metadata.tables[name]
        query = select(table).where(table.c.at >= at).filter_by(**equal)
        with self._transaction() as connection:
            return [*map(tuple, connection.execute(query.order_by(table.c.at, literal_column("rowid"))))]

    def prune(self, now: float, vanished_logs: Sequence[bytes]) -> None:
        signals, logs = schema.signals, schema.log_files
        with self._transaction() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            for table in (schema.pings, schema.rescues):
                connection.execute(
                    table.delete().where(table.c.dry, table.c.at < now - KEEP_DRY_RUN_DAYS * 86400)
                )
            connection.execute(signals.delete().where(signals.c.at < now - KEEP_SIGNALS_DAYS * 86400))
            for path in vanished_logs:
                connection.execute(logs.delete().where(logs.c.path == path))

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except StatementError as error:
            # Its own message would quote the statement and every value in it.
            raise (
                error.orig if isinstance(error.orig, sqlite3.Error) else sqlite3.DataError(error.orig)
            ) from None
