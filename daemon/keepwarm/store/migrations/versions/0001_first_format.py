"""The first format."""

from typing import Any

from alembic import op
from sqlalchemy import Boolean, Column, Float, Integer, LargeBinary, PrimaryKeyConstraint, Text, text

revision = "0001"
down_revision = None


def _columns(kind: Any, names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names.split()]


def upgrade() -> None:
    usage = "input read write_5m write_1h output"
    op.create_table(
        "calls",
        *_columns(Text, "id session agent project client entrypoint"),
        *_columns(Float, "start end"),
        *_columns(Text, "model"),
        *_columns(Integer, usage),
        *_columns(Text, "stop tool trigger"),
        *_columns(Boolean, "asks compacted side"),
        *_columns(Text, "route effort shape miss_reason"),
        *_columns(Integer, "seen"),
        Column("alias", Text),
        PrimaryKeyConstraint("id"),
    )
    op.create_index("calls_by_start", "calls", ["start"])
    op.create_index("calls_by_alias", "calls", ["alias"], sqlite_where=text("alias IS NOT NULL"))
    op.create_table(
        "signals",
        *_columns(Float, "at"),
        *_columns(Text, "session kind"),
        *_columns(Float, "value"),
        PrimaryKeyConstraint("at", "session", "kind"),
    )
    op.create_table(
        "log_files",
        *_columns(LargeBinary, "path"),
        *_columns(Integer, "stamp"),
        *_columns(LargeBinary, "progress"),
        PrimaryKeyConstraint("path"),
    )
    op.create_table(
        "pings",
        *_columns(Text, "id"),
        *_columns(Float, "at"),
        *_columns(Text, "session agent project model kind outcome"),
        *_columns(Float, "usd"),
        *_columns(Integer, usage),
        *_columns(Float, "forecast_usd"),
        *_columns(Boolean, "dry"),
        PrimaryKeyConstraint("id", "dry"),
    )
    op.create_index("pings_by_time", "pings", ["at"])
    op.create_table(
        "rescues",
        *_columns(Text, "id"),
        *_columns(Float, "at"),
        *_columns(Text, "session agent project model"),
        *_columns(Float, "gap"),
        *_columns(Integer, "pings tokens"),
        *_columns(Float, "usd"),
        *_columns(Boolean, "dry"),
        PrimaryKeyConstraint("id", "dry"),
    )
    op.create_index("rescues_by_time", "rescues", ["at"])
    op.create_table(
        "state", *_columns(Text, "key"), *_columns(LargeBinary, "value"), PrimaryKeyConstraint("key")
    )
