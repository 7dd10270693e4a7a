"""Records as table rows and back. Columns follow the record's fields, with its usage spread over five."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from keepwarm.core.records import Call, PingRecord, Rescue, Signal, Usage

Record = TypeVar("Record", bound=Struct)


class Table(Generic[Record]):
    def __init__(self, name: str, record: type[Record], time: str, extra: Sequence[str] = ()) -> None:
        self.name, self.time, self._record = name, time, record
        self._fields = record.__struct_fields__
        self._flags = [field for field, kind in record.__annotations__.items() if kind is bool]
        self._usage = self._fields.index("usage") if "usage" in self._fields else None
        names = [each for field in self._fields for each in _spread(field)]
        self.columns = ", ".join(f'"{each}"' for each in names)
        marks = ", ".join("?" * (len(names) + len(extra)))
        self.upsert = f"INSERT OR REPLACE INTO {name} ({', '.join([self.columns, *extra])}) VALUES ({marks})"

    def row(self, record: Record, *extra: object) -> tuple[Any, ...]:
        values, at = astuple(record), self._usage
        if at is None:
            return values + extra
        return values[:at] + astuple(values[at]) + values[at + 1 :] + extra

    def record(self, row: tuple[Any, ...]) -> Record:
        """Values past the record's own columns are ignored."""
        if (at := self._usage) is not None:
            row = (*row[:at], Usage(*row[at : at + 5]), *row[at + 5 :])
        values = dict(zip(self._fields, row, strict=False))
        for flag in self._flags:
            values[flag] = values[flag] == 1
        return self._record(**values)


def _spread(field: str) -> tuple[str, ...]:
    return Usage.__struct_fields__ if field == "usage" else (field,)


def storable(row: Sequence[Any]) -> list[Any]:
    """SQLite takes no lone surrogate, which a folder's name or a JavaScript client's string can hold."""
    return [each.encode(errors="replace").decode() if isinstance(each, str) else each for each in row]


CALLS = Table("calls", Call, "start", ["seen", "alias"])
SIGNALS = Table("signals", Signal, "at")
PINGS = Table("pings", PingRecord, "at", ["dry"])
RESCUES = Table("rescues", Rescue, "at", ["dry"])
