"""Reads a growing JSON Lines file in bounded stretches, each picking up where the last one stopped."""

import codecs
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO, ClassVar, Self

import msgspec

from keepwarm.core.records import Call
from keepwarm.history.log import Batch

LONGEST_LINE = 64 * 2**20  # twice the largest request that an API accepts
STRETCH = 4 * 2**20
_HALF_PAIR = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE)
_BROKEN = (ValueError, RecursionError, OverflowError)


class Found:
    """What a parser has found in the present stretch."""

    def __init__(self, path: str) -> None:
        self.path = path.encode(errors="replace").decode()  # parts of it get stored
        self.calls: dict[str, Call] = {}
        self.copies: set[str] = set()


class Parser(msgspec.Struct):
    """One file's state between lines. Its fields are stored, so they must hold no prompt text."""

    line: ClassVar[msgspec.json.Decoder[Any]]
    # A line of another type may have any shape without counting as broken.
    types: ClassVar[tuple[str, ...]]

    def feed(self, line: Any, found: Found) -> None:
        """Take one decoded line. ValueError marks it as broken."""
        raise NotImplementedError

    @classmethod
    def read(cls, path: str, progress: bytes | None) -> Iterator[Batch]:
        with open(path, "rb", buffering=2**18) as file:
            parser = cls._resume(file, progress)
            last = False
            while not last:
                found, begin = Found(path), file.tell()
                skipped, last = _read_stretch(file, parser, found)
                offset = file.tell()
                progress = msgspec.msgpack.encode((offset, _checksum(file, offset), parser))
                own = [call for name, call in found.calls.items() if name not in found.copies]
                copies = [call for name, call in found.calls.items() if name in found.copies]
                yield Batch(own, copies, skipped, offset - begin, progress, last)

    @classmethod
    def _resume(cls, file: BinaryIO, progress: bytes | None) -> Self:
        """Start again if the file was truncated or replaced. The store counts each call once anyway."""
        with suppress(ValueError):
            offset, checksum, state = msgspec.msgpack.decode(
                progress or b"", type=tuple[int, int, msgspec.Raw]
            )
            if _checksum(file, offset) == checksum:
                return msgspec.msgpack.decode(state, type=cls)
        file.seek(0)
        return cls()


def _checksum(file: BinaryIO, offset: int) -> int:
    """Of the bytes just before `offset`, where it leaves the file."""
    size = min(offset, 4096)
    file.seek(offset - size)
    return zlib.crc32(file.read(size))


def _read_stretch(file: BinaryIO, parser: Parser, found: Found) -> tuple[int, bool]:
    """The count of broken lines, and whether the file's end was reached."""
    readline, decode, feed = file.readline, parser.line.decode, parser.feed
    skipped = size = 0
    while size < STRETCH:
        if not (line := readline(LONGEST_LINE)):
            return skipped, True
        size += len(line)
        try:
            feed(decode(line), found)
        except _BROKEN:
            if len(line) == LONGEST_LINE and not line.endswith(b"\n"):
                while (line := readline(STRETCH)) and not line.endswith(b"\n"):
                    pass
                skipped += 1
            elif not _feed_mended(line, parser, found):
                if not line.endswith(b"\n"):  # still being written
                    file.seek(-len(line), 1)
                    return skipped, True
                skipped += 1
    return skipped, False


class _Typed(msgspec.Struct):
    type: Any = None


def _feed_mended(line: bytes, parser: Parser, found: Found) -> bool:
    """Whether a line that failed is sound after all: blank, of no interest, or readable once mended."""
    # JavaScript cuts strings in mid-character, and the JSON parser refuses the half that is left.
    line = _HALF_PAIR.sub(lambda match: match[1] or rb"\ufffd", line.removeprefix(codecs.BOM_UTF8))
    if not line.strip():
        return True
    with suppress(*_BROKEN):
        parser.feed(msgspec.json.decode(line, type=parser.line.type, strict=False), found)  # 3.0 is 3
        return True
    with suppress(*_BROKEN):
        return msgspec.json.decode(line, type=_Typed).type not in parser.types
    return False
