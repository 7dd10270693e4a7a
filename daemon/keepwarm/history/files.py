"""Finding the clients' logs, and telling cheaply whether one has changed."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from keepwarm.history.formats import FORMATS
from keepwarm.history.log import Format


class Folder(NamedTuple):
    path: str
    format: Format
    depth: int  # how much further down logs can be


class Log(NamedTuple):
    path: str
    format: Format
    modified: float
    size: int
    stamp: int  # changes when the file does

    @property
    def key(self) -> bytes:
        return os.fsencode(self.path)


def roots() -> list[Folder]:
    return [
        Folder(os.path.abspath(os.path.expanduser(root)), each, each.depth)
        for each in FORMATS
        for root in each.roots()
    ]


def look(path: str, format: Format) -> Log | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    modified, facts = status.st_mtime, [status.st_ino, status.st_size, status.st_mtime_ns]
    if format.companion:
        with suppress(OSError):
            other = os.stat(path + format.companion)
            if other.st_size:  # merely reading a database can create an empty one
                modified, facts = max(modified, other.st_mtime), [*facts, other.st_size, other.st_mtime_ns]
    # Unlike that of a string, the hash of integers is the same in every process.
    return Log(path, format, modified, status.st_size, hash(tuple(facts)))


def children(folder: Folder) -> Iterator[Folder | Log]:
    with suppress(OSError), os.scandir(folder.path) as entries:
        for entry in entries:
            with suppress(OSError):
                if entry.is_dir():
                    if folder.depth:
                        yield Folder(entry.path, folder.format, folder.depth - 1)
                elif folder.format.wanted(entry.name) and entry.is_file():
                    yield from filter(None, [look(entry.path, folder.format)])


def logs_under(folders: list[Folder]) -> Iterator[Log]:
    for folder in folders:
        for child in children(folder):
            if isinstance(child, Log):
                yield child
            else:
                yield from logs_under([child])
