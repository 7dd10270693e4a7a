from keepwarm.history.importer import import_logs
from keepwarm.store import Store
from tests.support.logs import T0, OpenCodeLog, imported


def test_messages_become_calls_and_the_database_is_left_as_it_was(home):
    log = OpenCodeLog(home).session("s").session("child", 3, parent="s")
    log.user("s", 0).reply("s", 1, 2, tool="task").user("child", 3).reply("child", 4, 5)
    log.reply("s", 6, 7, text="Next?", read=7000, write=9)
    before = log.path.read_bytes()
    assert [
        (c.thread, c.start - T0, c.stop, c.tool, c.trigger, c.asks, c.usage.read) for c in imported()
    ] == [
        ("s", 1, "tool_use", "task", "human", False, 0),
        ("s/child", 4, "end_turn", "", "other", False, 0),
        ("s", 6, "end_turn", "", "tool", True, 7000),
    ]
    assert log.path.read_bytes() == before


def test_a_reply_counts_once_it_is_complete(home):
    log = OpenCodeLog(home).session("s").reply("s", 1, None)
    assert imported() == []
    log.reply("s", 1, 600)
    assert [each.end - T0 for each in imported()] == [600]


def test_a_summary_is_a_side_call_and_marks_the_next(home):
    log = OpenCodeLog(home).session("s").reply("s", 1, 2, summary=True)
    log.user("s", 3).reply("s", 4, 5).reply("s", 6, 7)
    assert [(c.side, c.compacted) for c in imported()] == [(True, False), (False, True), (False, False)]


def test_a_fork_adds_only_its_own_calls(home):
    log = OpenCodeLog(home).session("parent").session("fork", 100)
    log.reply("fork", 1, 2).reply("parent", 1, 2).reply("fork", 101, 102)
    assert [(c.session, c.start - T0) for c in imported()] == [("parent", 1), ("fork", 101)]


def test_a_broken_row_is_counted_and_a_broken_database_is_named(home):
    log = (
        OpenCodeLog(home)
        .session("s")
        .reply("s", 1, 2)
        .run("INSERT INTO message VALUES ('x', 's', 1, 1, '{')")
    )
    with Store.open() as store:
        result = import_logs(store)
        assert (result.calls, result.skipped) == (1, 1)
        log.run("DROP TABLE message")
        assert import_logs(store).unreadable == [f"{log.path}: no such table: message"]
