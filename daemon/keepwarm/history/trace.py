"""History as CSV with no text in it: what `export` writes and `backtest --trace` reads."""

import csv
import gzip
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, count
from typing import Annotated, Literal, NamedTuple, TextIO

import msgspec

from keepwarm.core.records import Call, Stop, Trigger, Usage
from keepwarm.errors import KeepwarmError
from keepwarm.history.log import LAST_TIME, Tokens

LONGEST_ROW = 65_536
_ROUTES = {"codex": "openai", "gemini-cli": "gemini"}
_FLAGS = ("agent", "asks", "compacted", "cut")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_Time = Annotated[float, msgspec.Meta(ge=0, lt=LAST_TIME)]
_Filled = Annotated[str, msgspec.Meta(min_length=1)]


class _Row(msgspec.Struct, gc=False):
    session: _Filled
    agent: str
    project: str
    client: _Filled
    entrypoint: Literal["cli", "sdk", "unknown"]
    start: _Time
    end: _Time
    model: _Filled
    input: Tokens
    read: Tokens
    write_5m: Tokens
    write_1h: Tokens
    output: Tokens
    stop: Stop
    tool: str
    trigger: Trigger
    asks: bool
    compacted: bool
    cut: bool = False


COLUMNS = _Row.__struct_fields__[:-1]  # `cut` is optional, and a store never loses the end of a log


class Trace(NamedTuple):
    calls: list[Call]  # in order of their start
    cut: set[str]  # the ids of calls after which the log is lost


def read_trace(path: str | os.PathLike[str]) -> Trace:
    opener = gzip.open if os.fspath(path).lower().endswith(".gz") else open
    calls: list[Call] = []
    cut = set()
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            for row in _rows(file):
                calls.append(_call(str(len(calls)), row))
                if row.cut:
                    cut.add(calls[-1].id)
    except UnicodeDecodeError:
        raise KeepwarmError(
            f"{path}: not UTF-8 text; save it as CSV in UTF-8 (if gzipped, name it .gz)"
        ) from None
    except OSError as error:
        raise KeepwarmError(f"{path}: {error.strerror or error}") from None
    except (ValueError, EOFError, zlib.error, csv.Error) as error:
        raise KeepwarmError(f"{path}: {error}") from None
    return Trace(sorted(calls, key=lambda call: call.start), cut)


def _lines(file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(partial(file.readline, LONGEST_ROW + 1), ""), 1):
        if len(line) > LONGEST_ROW:
            raise ValueError(f"line {number} is longer than {LONGEST_ROW:,} characters, so this is no trace")
        yield line


def _rows(file: TextIO) -> Iterator[_Row]:
    reader = csv.reader(_lines(file), skipinitialspace=True, strict=True)
    filled = (cells for row in reader if any(cells := [*map(str.strip, row)]))
    header = [name.lower() for name in next(filled, [])]
    if not header:
        raise ValueError("the file is empty; `keepwarm export --out FILE` writes a trace")
    if len(header) == 1 and (separator := re.search(r"[;\t|]", header[0])):
        raise ValueError(f"columns are separated by {separator[0]!r}; save it with commas and decimal points")
    if missing := [name for name in COLUMNS if name not in header]:
        raise ValueError(f"the header lacks {', '.join(missing)}; `keepwarm export` shows the format")
    if twice := [name for name in _Row.__struct_fields__ if header.count(name) > 1]:
        raise ValueError(f"the header names {twice[0]} twice")
    for cells in filled:
        where = f"line {reader.line_num}"
        values = dict(zip(header, cells, strict=False))
        if any(cells[len(header) :]) or (len(cells) < len(header) and values.keys() < {*COLUMNS}):
            raise ValueError(f"{where} has {len(cells)} columns, and the header has {len(header)}")
        if not values.get("cut"):
            values.pop("cut", None)
        # A data frame writes whole numbers as 1.0 in any column that has a gap.
        values |= {name: values[name].removesuffix(".0") for name in _FLAGS if name in values}
        try:
            row = msgspec.convert(values, _Row, strict=False)
        except msgspec.ValidationError as error:
            problem, _, column = str(error).rstrip("`").partition(" - at `$.")
            raise ValueError(f"{where}: bad {column} {values.get(column, '')[:40]!r} ({problem})") from None
        if "e" in (values["start"] + values["end"]).lower():
            raise ValueError(f"{where}: a spreadsheet has rounded the times; format them as plain numbers")
        if row.end < row.start:
            raise ValueError(f"{where}: the call ends before it starts")
        yield row


def _call(name: str, row: _Row) -> Call:
    return Call(
        id=name,
        session=row.session,
        agent="" if row.agent in ("0", "") else row.agent,
        project=row.project,
        client=row.client,
        entrypoint=row.entrypoint,
        start=row.start,
        end=row.end,
        model=_from_csv_text(row.model),
        usage=Usage(row.input, row.read, row.write_5m, row.write_1h, row.output),
        stop=row.stop,
        tool=_from_csv_text(row.tool),
        trigger=row.trigger,
        asks=row.asks,
        compacted=row.compacted,
        route=_ROUTES.get(row.client, "anthropic"),
    )


def write_trace(calls: Iterable[Call], out: TextIO, utc_offset: Callable[[float], float]) -> int:
    """Write the header and every call but the side ones. Returns the count of rows."""
    sessions: dict[str, int] = defaultdict(count(1).__next__)
    agents: dict[str, int] = defaultdict(count(1).__next__)
    projects: dict[str, int] = defaultdict(count(1).__next__)
    shifts: dict[str, float] = {}
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(COLUMNS)
    rows = 0
    for call in calls:
        if call.side:
            continue
        # One shift for a whole session, so that a change to summer time does not alter its gaps.
        shift = shifts.setdefault(call.session, utc_offset(call.start))
        who = sessions[call.session], agents[call.thread] if call.agent else 0, projects[call.project]
        when = f"{call.start + shift:.3f}", f"{max(call.start, call.end) + shift:.3f}"
        how = call.stop, csv_text(call.tool), call.trigger, int(call.asks), int(call.compacted)
        model, usage = csv_text(call.model or "unknown"), msgspec.structs.astuple(call.usage)
        writer.writerow(chain(who, (csv_text(call.client), call.entrypoint), when, [model], usage, how))
        rows += 1
    return rows


def csv_text(text: str) -> str:
    """Text that a spreadsheet will not run as a formula, nor a terminal as a command."""
    text = "".join(filter(str.isprintable, text)).strip()
    return f"'{text}" if _FORMULA.match(text) else text


def _from_csv_text(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
