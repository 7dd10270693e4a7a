"""genai-prices, boiled down to a small table.

Importing that package costs about 30 MiB and a third of a second. A child process therefore derives the
table once per installed version, and it is kept in the state folder.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import msgspec

from keepwarm import __version__, paths
from keepwarm.errors import KeepwarmError
from keepwarm.providers.model_names import spelled

if TYPE_CHECKING:
    from subprocess import Popen

PROVIDERS = ("anthropic", "openai", "google", "fireworks")  # the first to list a name prices it
OPENAI_12H_WRITE = 2.5  # times input; genai-prices lacks it
_FILE = "prices.json"
_started: "list[Popen[bytes]]" = []


class Price(msgspec.Struct, array_like=True, gc=False):
    """Dollars per million tokens, from a date on, for prompts above a length."""

    since: float
    above: int
    input: float
    output: float
    read: float
    write_5m: float
    write_1h: float


class Table(msgspec.Struct):
    source: str
    models: dict[str, list[Price]]  # each in order of date, then of length


@cache
def load() -> dict[str, list[Price]]:
    return _kept() or _keep(_started.pop() if _started else _start_deriving())


def prepare() -> None:
    """On a first run, have the child derive the table while the caller works on, until its `load`."""
    if not _kept():
        _started.append(_start_deriving())


def _kept() -> dict[str, list[Price]] | None:
    with suppress(OSError, ValueError), open(os.path.join(paths.state_dir(), _FILE), "rb") as file:
        table = msgspec.json.decode(file.read(), type=Table)
        if table.source == _source():
            return table.models
    return None


def _start_deriving() -> "Popen[bytes]":
    from subprocess import PIPE, Popen

    return Popen([sys.executable, "-P", "-m", __name__], stdout=PIPE, stderr=PIPE)


def _keep(child: "Popen[bytes]") -> dict[str, list[Price]]:
    table, errors = child.communicate()
    if child.returncode:
        cause = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise KeepwarmError(f"cannot read prices from genai-prices ({cause}); reinstall keepwarm")
    with suppress(OSError):  # on a full disk, the next run derives it again
        draft = paths.state_file(f"{_FILE}.{os.getpid()}")
        with open(os.open(draft, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600), "wb") as copy:
            copy.write(table)
        os.replace(draft, paths.state_file(_FILE))
    return msgspec.json.decode(table, type=Table).models


def _source() -> str:
    """Changes with either package. Asking for genai-prices' version number would cost 30 ms."""
    spec = find_spec("genai_prices")
    installed = os.stat(spec.origin).st_mtime_ns if spec and spec.origin else 0
    return f"{__version__} {os.stat(__file__).st_mtime_ns} {installed}"


def derive() -> Table:
    from genai_prices.data import providers

    models: dict[str, list[Price]] = {}
    for provider in sorted((p for p in providers if p.id in PROVIDERS), key=lambda p: PROVIDERS.index(p.id)):
        for model in provider.models:
            if not (prices := list(_prices(provider.id, model.prices))):
                continue
            for name in (model.id, *_literals(model.match)):
                if provider.find_model(name) is model:
                    models.setdefault(spelled(name), prices)
    return Table(_source(), models)


def _literals(clause: Any) -> Iterator[str]:
    """The names that a clause spells out. As prefixes, they would price models that do not exist yet."""
    for kind, value in vars(clause).items():
        if kind in ("or_", "and_"):
            for each in value:
                yield from _literals(each)
        elif kind != "regex":
            yield value


def _prices(provider: str, listed: Any) -> Iterator[Price]:
    from calendar import timegm

    periods = (
        [(each.constraint, each.prices) for each in listed] if isinstance(listed, list) else [(None, listed)]
    )
    for constraint, prices in periods:
        since = timegm(constraint.start_date.timetuple()) if constraint else 0
        names = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
        parts = [getattr(prices, f"{name}_mtok") for name in names]
        for above in sorted({0, *(tier.start for part in parts for tier in getattr(part, "tiers", ()))}):
            plain, output, read, write, long_write = (_at(part, above) for part in parts)
            if plain and output:
                if write and provider == "openai":
                    long_write = long_write or plain * OPENAI_12H_WRITE
                write = write or plain
                yield Price(since, above, plain, output, read or plain, write, long_write or write)


def _at(part: Any, above: int) -> float:
    reached = [tier.price for tier in getattr(part, "tiers", ()) if tier.start <= above]
    return float(reached[-1] if reached else getattr(part, "base", part) or 0)


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(derive()))
    sys.stdout.flush()
    os._exit(0)  # unloading genai-prices takes as long as deriving the table
