"""The tables. A change here needs a migration beside it."""

from sqlalchemy import Boolean, Column, Float, Index, Integer, LargeBinary, MetaData, Table, Text

metadata = MetaData()


def _text(*names: str) -> list[Column[str]]:
    return [Column(name, Text, nullable=False) for name in names]


def _usage() -> list[Column[int]]:
    names = ("input", "read", "write_5m", "write_1h", "output")
    return [Column(name, Integer, nullable=False) for name in names]


calls = Table(
    "calls",
    metadata,
    Column("id", Text, primary_key=True),
    *_text("session", "agent", "project", "client", "entrypoint"),
    Column("start", Float, nullable=False),
    Column("end", Float, nullable=False),
    *_text("model"),
    *_usage(),
    *_text("stop", "tool", "trigger"),
    Column("asks", Boolean, nullable=False),
    Column("compacted", Boolean, nullable=False),
    Column("side", Boolean, nullable=False),
    *_text("route", "effort", "shape", "miss_reason"),
    Index("calls_by_start", "start"),
)

signals = Table(
    "signals",
    metadata,
    Column("at", Float, primary_key=True),
    Column("session", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("value", Float, nullable=False),
)

# How far each client log has been read, and the reader's text-free state at that point.
log_files = Table(
    "log_files",
    metadata,
    Column("path", Text, primary_key=True),
    Column("progress", LargeBinary, nullable=False),
)

# In both ledger tables, `dry` marks a dry-run's estimate, which is never real money.
pings = Table(
    "pings",
    metadata,
    Column("id", Text, primary_key=True),
    Column("at", Float, nullable=False),
    *_text("session", "agent", "project", "model", "kind", "outcome"),
    Column("usd", Float, nullable=False),
    *_usage(),
    Column("forecast_usd", Float, nullable=False),
    Column("dry", Boolean, nullable=False),
    Index("pings_by_time", "at"),
)

rescues = Table(
    "rescues",
    metadata,
    Column("id", Text, primary_key=True),
    Column("at", Float, nullable=False),
    *_text("session", "agent", "project", "model"),
    Column("gap", Float, nullable=False),
    Column("pings", Integer, nullable=False),
    Column("tokens", Integer, nullable=False),
    Column("usd", Float, nullable=False),
    Column("dry", Boolean, primary_key=True),
)

# Small durable values as JSON: the mode, each kind of ping's standing, and the like.
state = Table(
    "state",
    metadata,
    Column("key", Text, primary_key=True),
    Column("value", LargeBinary, nullable=False),
)
