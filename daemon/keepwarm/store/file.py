"""Opening the store's file: creating it, migrating it, or setting it aside when it is corrupt."""

import fcntl
import os
import sqlite3
import time
from contextlib import closing, suppress

from keepwarm.errors import KeepwarmError

VERSION = "0001"  # the newest migration
BUSY_SECONDS = 5.0
# A larger store is checked in full only after a query has met damage, since the check reads every page.
ALWAYS_CHECK_BYTES = 16 * 2**20
_STAMP = f"""CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY);
INSERT INTO alembic_version VALUES ('{VERSION}');"""


class StoreError(KeepwarmError):
    """The store could not be read or written."""


class _Corrupt(Exception):
    pass


def connect(path: str) -> tuple[sqlite3.Connection, str | None]:
    """A connection to a store of the current format, and where a corrupt one was moved, if one was."""
    try:
        with suppress(_Corrupt):
            if _version(path) == VERSION:
                return _connect(path), None
        with open(os.open(f"{path}.lock", os.O_CREAT | os.O_RDWR, 0o600)) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            moved = _prepare(path)
            return _connect(path), moved
    except (sqlite3.Error, OSError) as error:
        raise failure(path, error) from error


def failure(path: str, error: Exception) -> StoreError:
    """The error to show. Damage is noted beside the store, so that the next open checks it in full."""
    if _is_corruption(error):
        with suppress(OSError):
            os.close(os.open(f"{path}.suspect", os.O_CREAT | os.O_WRONLY, 0o600))
        return StoreError(f"{path} is corrupt; run keepwarm again, and it will set the file aside")
    if _code(error) == sqlite3.SQLITE_BUSY:
        return StoreError(f"{path} is locked by another program; close that program and try again")
    return StoreError(f"cannot use {path}: {error}; check the folder's permissions and free space")


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_corruption(error: Exception) -> bool:
    return _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _connect(path: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA journal_size_limit = 8388608")
    return connection


def _version(path: str) -> str | None:
    """The store's format, or None if there is no store yet."""
    if not os.path.exists(path):
        return None
    if not os.path.getsize(path):  # SQLite would take it for a new one, and delete its write-ahead log
        raise _Corrupt
    suspect = os.path.exists(f"{path}.suspect")
    try:
        with closing(_connect(path)) as connection:
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
            if "alembic_version" not in tables:
                raise _Corrupt
            if suspect or os.path.getsize(path) <= ALWAYS_CHECK_BYTES:
                check = "integrity_check" if suspect else "quick_check"
                if connection.execute(f"PRAGMA {check}(1)").fetchone() != ("ok",):
                    raise _Corrupt
            (version,) = connection.execute("SELECT max(version_num) FROM alembic_version").fetchone()
    except UnicodeDecodeError:  # SQLite's complaint quoted the damaged bytes
        raise _Corrupt from None
    except sqlite3.DatabaseError as error:
        if _is_corruption(error):
            raise _Corrupt from error
        raise
    if suspect:
        with suppress(FileNotFoundError):
            os.unlink(f"{path}.suspect")
    return str(version or "")


def _prepare(path: str) -> str | None:
    moved = None
    try:
        version = _version(path)
    except _Corrupt:
        moved, version = _set_aside(path), None
    if version is None:
        _create(path)
    elif version > VERSION:
        raise StoreError(f"{path} was written by a newer keepwarm (format {version}); upgrade keepwarm")
    elif version < VERSION:
        _migrate(path)
    return moved


def _set_aside(path: str) -> str:
    target = f"{path}.corrupt-{time.time_ns()}"
    for suffix in ("-wal", "-shm", "", ".suspect"):
        with suppress(FileNotFoundError):
            os.rename(path + suffix, target + suffix)
    return target


def _create(path: str) -> None:
    """Build the store under another name, so that no process ever opens half of one."""
    with open(os.path.join(os.path.dirname(__file__), "schema.sql"), encoding="utf-8") as file:
        schema = file.read()
    draft = f"{path}.new"
    for leftover in (f"{draft}-journal", f"{path}-wal", f"{path}-shm"):
        with suppress(FileNotFoundError):
            os.unlink(leftover)
    os.close(os.open(draft, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600))
    with closing(_connect(draft)) as connection:
        connection.executescript(f"BEGIN; {schema} {_STAMP} COMMIT")
        connection.execute("PRAGMA journal_mode = WAL")
    os.replace(draft, path)


def _migrate(path: str) -> None:
    from sqlalchemy.exc import DBAPIError

    from keepwarm.store.migrations import upgrade

    try:
        upgrade(path)
    except DBAPIError as error:
        raise failure(path, error.orig if isinstance(error.orig, Exception) else error) from error
