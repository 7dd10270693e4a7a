from keepwarm.core.records import Usage
from tests.support.logs import PROJECT, T0, GeminiLog, imported, iso


def test_a_message_that_is_written_twice_is_one_call(home):
    log = GeminiLog(home).user(0).reply(2, "a", tokens=None)
    log.reply(2, "a", toolCalls=[{"name": "shell", "timestamp": iso(30)}]).add({"$patch": {"updates": []}})
    log.reply(33, "b", content="More?").save()
    (log.path.parents[1] / ".project_root").write_text(f"{PROJECT}\n", encoding="utf-8")
    calls = imported()
    assert [(c.start - T0, c.end - T0, c.tool, c.trigger, c.asks) for c in calls] == [
        (0, 2, "shell", "human", False),
        (30, 33, "", "tool", True),
    ]
    assert {(c.thread, c.project, c.route, c.usage) for c in calls} == {
        ("g", PROJECT, "gemini", Usage(input=1000, read=8000, output=50))
    }
