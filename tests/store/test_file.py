import gzip
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from alembic.script import ScriptDirectory

from keepwarm import paths
from keepwarm.core.records import Signal, Usage
from keepwarm.store import Store, StoreError, file, schema
from tests.support.logs import T0, call

FOLDER = Path(file.__file__).parent


@pytest.fixture
def path():
    return Path(paths.state_file("keepwarm.db"))


def sql(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def layout(path):
    with closing(sqlite3.connect(path)) as database:
        rows = database.execute("SELECT sql FROM sqlite_master WHERE tbl_name != 'alembic_version'")
        return {" ".join(text.split()) for (text,) in rows if text}


def unmigrated(path):
    sql(path, "PRAGMA journal_mode = WAL; CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY)")


def python(code):
    return subprocess.Popen([sys.executable, "-c", f"from keepwarm.store import Store\n{code}"])


def test_a_new_store_is_private_and_in_wal_mode(path):
    with Store.open() as store:
        store.add_calls([call()])
        assert Path(f"{path}-wal").stat().st_size
        assert {each.stat().st_mode & 0o777 for each in path.parent.iterdir()} == {0o600}


def test_the_tables_the_sql_and_the_migrations_agree(path, tmp_path):
    assert (FOLDER / "schema.sql").read_text().strip() == schema.as_sql()
    assert ScriptDirectory(str(FOLDER / "migrations")).get_current_head() == file.VERSION
    unmigrated(path)
    Store.open().close()
    Store(str(tmp_path / "new.db")).close()
    assert layout(path) == layout(tmp_path / "new.db")


@pytest.mark.parametrize(
    "kept", sorted(Path(__file__).parent.glob("formats/*.sql")), ids=lambda each: each.stem
)
def test_a_store_of_every_released_format_opens_with_all_its_data(path, kept):
    sql(path, kept.read_text(encoding="utf-8"))
    with Store.open() as store:
        assert [(each.project, each.usage) for each in store.calls()] == [
            ("/café", Usage(3, 0, 20_000, 0, 40))
        ]
        assert [(each.outcome, each.usd) for each in store.pings()] == [("read", 0.004)]
        assert [each.usd for each in store.rescues()] == [0.096]
        assert store.signals() == [Signal(T0 + 700, "s", "exit")]
        assert (store.get("mode", str, ""), store.set_aside) == ("paused", None)


def test_a_kill_in_mid_migration_leaves_the_old_format_whole(path):
    unmigrated(path)
    dying = "import os, alembic.op\nalembic.op.create_index = lambda *_, **__: os.kill(os.getpid(), 9)\n"
    assert python(dying + "Store.open()").wait() == -9
    assert layout(path) == set()
    with Store.open() as store:
        assert (store.pings(), store.set_aside) == ([], None)


def test_a_kill_in_mid_creation_leaves_nothing_in_the_way(path):
    assert python("import os\nos.replace = lambda *_: os.kill(os.getpid(), 9)\nStore.open()").wait() == -9
    with Store.open() as store:
        assert (store.pings(), store.set_aside) == ([], None)


@pytest.mark.parametrize(
    "prepare", [lambda path: None, unmigrated, lambda path: path.write_text("junk" * 999)]
)
def test_processes_may_open_at_once(path, prepare):
    prepare(path)
    children = [python(f"Store.open().put('{name}', 1)") for name in "abc"]
    assert [each.wait() for each in children] == [0, 0, 0]
    with Store.open() as store:
        assert [store.get(name, int, 0) for name in "abc"] == [1, 1, 1]


def test_the_commands_that_must_start_fast_import_no_sqlalchemy():
    code = "import sys\nstore = Store.open()\nlist(store.calls()), store.get('a', int, 0)\n"
    assert python(code + "sys.exit('sqlalchemy' in sys.modules)").wait() == 0


def damaged(path, damage):
    with Store.open() as store:
        store.add_calls(call(at) for at in range(2000))
    path.write_bytes(data := damage(path.read_bytes()))
    return data


def scribble(data):
    return data[:-30_000] + b"\xff" * 30_000


@pytest.mark.parametrize(
    "damage", [gzip.compress, lambda data: b"", lambda data: data[: len(data) // 2], scribble]
)
def test_a_corrupt_store_is_set_aside_whole(path, damage):
    data = damaged(path, damage)
    with Store.open() as store:
        assert Path(store.set_aside).read_bytes() == data
        assert list(store.calls()) == []
    with Store.open() as later:
        assert (later.set_aside, later.get("set_aside", str, "")) == (None, store.set_aside)


def test_a_large_store_is_set_aside_once_a_query_meets_its_damage(path, monkeypatch):
    monkeypatch.setattr(file, "ALWAYS_CHECK_BYTES", 0)
    damaged(path, scribble)
    with Store.open() as store, pytest.raises(StoreError, match="corrupt"):
        list(store.calls())
    with Store.open() as store:
        assert os.path.exists(store.set_aside)


@pytest.mark.parametrize("lock", ["", "PRAGMA locking_mode = EXCLUSIVE;"])
def test_a_locked_store_is_not_corrupt(path, monkeypatch, lock):
    monkeypatch.setattr(file, "BUSY_SECONDS", 0.05)
    Store.open().close()
    with closing(sqlite3.connect(path)) as other:
        other.executescript(f"{lock} BEGIN EXCLUSIVE")
        with pytest.raises(StoreError, match="locked by another program"), Store.open() as store:
            store.put("mode", "live")
    assert not list(path.parent.glob("*corrupt*"))


def test_a_full_disk_is_an_error_that_passes(path):
    with Store.open() as store:
        store._database.execute("PRAGMA max_page_count = 1")
        for write in (lambda: store.put("big", "x" * 10**5), lambda: store.add_calls(map(call, range(400)))):
            with pytest.raises(StoreError, match="full"):
                write()
        store._database.execute("PRAGMA max_page_count = 10000")
        store.put("mode", "live")
        assert (store.get("mode", str, ""), list(store.calls())) == ("live", [])


def test_a_newer_format_is_refused_and_left_alone(path):
    Store.open().close()
    sql(path, "UPDATE alembic_version SET version_num = '9999'")
    before = path.read_bytes()
    with pytest.raises(StoreError, match="newer keepwarm"):
        Store.open()
    assert path.read_bytes() == before
