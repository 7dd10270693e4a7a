"""One row per call, however many logs, proxies and plugins saw it."""

import json
import sqlite3
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from keepwarm.core.records import Call
from keepwarm.store.rows import CALL_COLUMNS, storable, to_call, to_row

# Who has seen a call. ORIGINAL is a log that is not known to have copied it from another.
LOGGED, LIVE, ORIGINAL = 1, 2, 4
# Readers start an id with this where the log does not hold the provider's.
LOCAL_ID = "local:"
# Such a call is the one that the proxy saw if its prompt is the same size and their times are this close.
TWIN_SECONDS = 60.0
LONGEST_CALL_SECONDS = 1800.0

_SELECT = f"SELECT {CALL_COLUMNS}, seen, alias FROM calls"
_UPSERT = f"INSERT OR REPLACE INTO calls VALUES ({', '.join('?' * len(_SELECT.split(',')))})"


class Stored(NamedTuple):
    call: Call
    seen: int
    alias: str | None


def save(database: sqlite3.Connection, calls: Sequence[Call], source: int) -> list[Call]:
    """Write what `calls` add or change, and return those calls as they are now stored."""
    changed = _merged(database, calls, source)
    rows = [to_row(*each) for each in changed]
    try:
        database.executemany(_UPSERT, rows)
    except UnicodeEncodeError:
        database.executemany(_UPSERT, map(storable, rows))
    return [each.call for each in changed]


def _merged(database: sqlite3.Connection, calls: Sequence[Call], source: int) -> list[Stored]:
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
    return Stored(to_call(row), *row[-2:])


def _twin(database: sqlite3.Connection, call: Call, source: int, taken: dict[str, Stored]) -> Stored | None:
    """The same call as the other source saw it, where the log's id is not the provider's."""
    if source != LIVE and not call.id.startswith(LOCAL_ID):
        return None
    rows = database.execute(
        f"""{_SELECT} WHERE start BETWEEN ? AND ? AND "end" >= ? AND seen & 3 = ? AND id LIKE ? AND read = ?
        AND input + read + write_5m + write_1h = ? ORDER BY abs(start - ?)""",
        (
            call.start - LONGEST_CALL_SECONDS,
            call.end + TWIN_SECONDS,
            call.start - TWIN_SECONDS,
            LOGGED if source == LIVE else LIVE,
            f"{LOCAL_ID}%" if source == LIVE else "%",
            call.usage.read,
            call.usage.prompt,
            call.start,
        ),
    )
    return next((each for each in map(_stored, rows) if each.call.id not in taken), None)


def _combine(old: Stored, call: Call, source: int) -> Call:
    first, seen = old.call, old.seen | source
    if source & old.seen & LOGGED and call.thread != first.thread:
        if old.seen & ORIGINAL or not source & ORIGINAL:
            return first  # `call` is a fork's copy
        if not old.seen & LIVE:
            return call
    # A log knows best what the call was for, and the wire when it left, where it went and what it cost.
    if source == LIVE:
        story, wire = first if old.seen & LOGGED else call, call
    else:
        story, wire = call if source & ORIGINAL or not old.seen & LIVE else first, first
    other = first if story is call else call
    both = seen & (LOGGED | LIVE) == LOGGED | LIVE
    usage = max(wire.usage, first.usage, call.usage, key=lambda each: each.prompt)
    return replace(
        story,
        id=first.id,
        start=wire.start,
        end=wire.end if both else max(first.end, call.end),
        usage=replace(usage, output=max(first.usage.output, call.usage.output)),
        route=wire.route if both or first.route == "anthropic" else first.route,
        project=story.project or other.project,
        entrypoint=other.entrypoint if story.entrypoint == "unknown" else story.entrypoint,
        tool=story.tool or other.tool,
        trigger=other.trigger if story.trigger == "other" and not both else story.trigger,
        compacted=first.compacted or call.compacted,
        effort=story.effort or other.effort,
        # Logs and the proxy digest a shape differently, so a thread's digests must come from one of them.
        shape=story.shape if both else story.shape or other.shape,
        miss_reason=story.miss_reason or other.miss_reason,
    )
