"""The tables. A change here needs a migration, and this module's output saved as `schema.sql`."""

from typing import Any

from sqlalchemy import (
    Boolean,
    Column,
    Float,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
    text,
)
from sqlalchemy.dialects import sqlite
from sqlalchemy.schema import CreateIndex, CreateTable

metadata = MetaData()
_USAGE = "input read write_5m write_1h output"


def _columns(kind: Any, names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names.split()]


calls = Table(
    "calls",
    metadata,
    *_columns(Text, "id session agent project client entrypoint"),
    *_columns(Float, "start end"),
    *_columns(Text, "model"),
    *_columns(Integer, _USAGE),
    *_columns(Text, "stop tool trigger"),
    *_columns(Boolean, "asks compacted side"),
    *_columns(Text, "route effort shape miss_reason"),
    *_columns(Integer, "seen"),  # the flags in `merge`
    Column("alias", Text),  # the call's other id, where its log and the proxy name it differently
    PrimaryKeyConstraint("id"),
    Index("calls_by_start", "start"),
    Index("calls_by_alias", "alias", sqlite_where=text("alias IS NOT NULL")),
)

signals = Table(
    "signals",
    metadata,
    *_columns(Float, "at"),
    *_columns(Text, "session kind"),
    *_columns(Float, "value"),
    PrimaryKeyConstraint("at", "session", "kind"),
)

# How far each client log has been read. `stamp` tells whether the file has changed since.
log_files = Table(
    "log_files",
    metadata,
    *_columns(LargeBinary, "path"),
    *_columns(Integer, "stamp"),
    *_columns(LargeBinary, "progress"),
    PrimaryKeyConstraint("path"),
)

# In both ledger tables, `dry` marks a dry-run's estimate, which is never real money.
pings = Table(
    "pings",
    metadata,
    *_columns(Text, "id"),
    *_columns(Float, "at"),
    *_columns(Text, "session agent project model kind outcome"),
    *_columns(Float, "usd"),
    *_columns(Integer, _USAGE),
    *_columns(Float, "forecast_usd"),
    *_columns(Boolean, "dry"),
    PrimaryKeyConstraint("id", "dry"),
    Index("pings_by_time", "at"),
)

rescues = Table(
    "rescues",
    metadata,
    *_columns(Text, "id"),
    *_columns(Float, "at"),
    *_columns(Text, "session agent project model"),
    *_columns(Float, "gap"),
    *_columns(Integer, "pings tokens"),
    *_columns(Float, "usd"),
    *_columns(Boolean, "dry"),
    PrimaryKeyConstraint("id", "dry"),
    Index("rescues_by_time", "at"),
)

# Small durable values as JSON: the mode, each kind of ping's standing, and the like.
state = Table(
    "state", metadata, *_columns(Text, "key"), *_columns(LargeBinary, "value"), PrimaryKeyConstraint("key")
)


def as_sql() -> str:
    """A new store is made from this text, which spares its first command the import of Alembic."""
    lines = ["-- Generated from schema.py: python -m keepwarm.store.schema"]
    for table in metadata.sorted_tables:
        statements: list[Any] = [CreateTable(table), *map(CreateIndex, sorted(table.indexes, key=str))]
        for each in statements:
            lines.append(" ".join(str(each.compile(dialect=sqlite.dialect())).split()) + ";")
    return "\n".join(lines)


if __name__ == "__main__":
    print(as_sql())
