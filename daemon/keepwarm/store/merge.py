"""One row per call, however many logs, proxies and plugins saw it."""

import json
import sqlite3
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from keepwarm.core.records import Call
from keepwarm.store.rows import CALLS

LOGGED, LIVE = 1, 2
# Readers start an id with this where the log does not hold the provider's.
LOCAL_ID = "local:"
# Such a call is the one that the proxy saw if its prompt is the same size and their times are this close.
TWIN_SECONDS = 60.0
LONGEST_CALL_SECONDS = 1800.0

_SELECT = f"SELECT {CALLS.columns}, seen, alias FROM calls"


class Stored(NamedTuple):
    call: Call
    seen: int
    alias: str | None


def merged(database: sqlite3.Connection, calls: Sequence[Call], source: int) -> list[Stored]:
    """The rows that `calls` add or change."""
    ids = json.dumps([call.id for call in calls])
    among = "IN (SELECT value FROM json_each(?1))"
    rows = database.execute(f"{_SELECT} WHERE id {among} UNION ALL {_SELECT} WHERE alias {among}", [ids])
    known = {name: each for each in map(_stored, rows) for name in (each.call.id, each.alias)}
    changed: dict[str, Stored] = {}
    for call in calls:
        old = known.get(call.id) or _twin(database, call, source, changed)
        if old is None:
            new = Stored(call, source, None)
        else:
            alias = old.alias if call.id == old.call.id else call.id
            new = Stored(_combine(old, call, source), old.seen | source, alias)
        if new != old:
            known[call.id] = changed[new.call.id] = new
    return list(changed.values())


def _stored(row: tuple[Any, ...]) -> Stored:
    return Stored(CALLS.record(row), *row[-2:])


def _twin(database: sqlite3.Connection, call: Call, source: int, taken: dict[str, Stored]) -> Stored | None:
    """The same call as the other source saw it, where the log's id is not the provider's."""
    if source == LOGGED and not call.id.startswith(LOCAL_ID):
        return None
    rows = database.execute(
        f"""{_SELECT} WHERE start BETWEEN ? AND ? AND "end" >= ? AND seen = ? AND id LIKE ? AND read = ?
        AND input + read + write_5m + write_1h = ? ORDER BY abs(start - ?)""",
        (
            call.start - LONGEST_CALL_SECONDS,
            call.end + TWIN_SECONDS,
            call.start - TWIN_SECONDS,
            LIVE if source == LOGGED else LOGGED,
            "%" if source == LOGGED else f"{LOCAL_ID}%",
            call.usage.read,
            call.usage.prompt,
            call.start,
        ),
    )
    return next((each for each in map(_stored, rows) if each.call.id not in taken), None)


def _combine(old: Stored, call: Call, source: int) -> Call:
    first = old.call
    if source == LOGGED and old.seen & LOGGED and call.thread != first.thread:
        return first  # a fork's copy of it
    # A log knows best what the call was for, and the wire when it left, where it went and what it cost.
    story = call if source == LOGGED or not old.seen & LOGGED else first
    wire = call if source == LIVE or not old.seen & LIVE else first
    other = first if story is call else call
    usage = max(wire.usage, first.usage, call.usage, key=lambda each: each.prompt)
    return replace(
        story,
        id=first.id,
        start=wire.start if (old.seen | source) & LIVE else first.start,
        end=max(first.end, call.end) if old.seen == source else wire.end,
        usage=replace(usage, output=max(first.usage.output, call.usage.output)),
        route=wire.route if first.route == "anthropic" else first.route,
        project=story.project or other.project,
        entrypoint=other.entrypoint if story.entrypoint == "unknown" else story.entrypoint,
        tool=story.tool or other.tool,
        compacted=first.compacted or call.compacted,
        effort=story.effort or other.effort,
        # Logs and the proxy digest a shape differently, so a thread's digests must come from one of them.
        shape=story.shape if (old.seen | source) == LOGGED | LIVE else story.shape or other.shape,
        miss_reason=story.miss_reason or other.miss_reason,
    )
