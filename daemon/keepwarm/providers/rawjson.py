"""Reading and editing JSON while every untouched value keeps its bytes."""

import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec import Raw
from xxhash import xxh3_64_intdigest as digest

__all__ = ["decode", "decode_each", "digest", "documents", "edit"]

T = TypeVar("T")

# JavaScript clients cut strings inside a surrogate pair, which providers accept and msgspec does not.
# Such escapes are swapped for a random stand-in, which is valid JSON even after an escaped backslash.
_STAND_INS = {escape: b"\\u0000" + secrets.token_hex(8).encode() for escape in (b"\\ud", b"\\uD")}
# Reading replaces lone halves alone, so that the earlier messages keep the digests that they had.
_ESCAPES = re.compile(rb"\\(?:(\\|ud[89ab]..\\ud[c-f]..)|ud[89a-f]..)", re.IGNORECASE)


def _mask(body: bytes) -> bytes:
    for escape, stand_in in _STAND_INS.items():
        body = body.replace(escape, stand_in)
    return body


def decode(body: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        mended = _ESCAPES.sub(lambda escape: escape[0] if escape[1] else b"\\ufffd", body)
        return msgspec.json.decode(mended, type=shape)


def decode_each(bodies: Iterable[bytes], shape: type[T]) -> Iterator[T]:
    """Skips what is cut short, or of another shape."""
    for body in bodies:
        with suppress(msgspec.DecodeError):
            yield decode(body, shape)


def edit(body: bytes, put: Mapping[str, object], remove: Iterable[str] = ()) -> bytes:
    """Set and remove top-level fields."""
    fields: dict[str, object] = {**msgspec.json.decode(_mask(body), type=dict[str, Raw]), **put}
    for name in remove:
        fields.pop(name, None)
    edited = msgspec.json.encode(fields)
    for escape, stand_in in _STAND_INS.items():
        edited = edited.replace(stand_in, escape)
    return edited


def documents(content_type: str, body: bytes) -> list[bytes]:
    """A reply's JSON: each event of a stream, or the whole body."""
    if "event-stream" not in content_type:
        return [body]
    return [line[5:] for line in body.splitlines() if line.startswith(b"data:")]
