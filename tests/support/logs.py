"""Builders of clients' logs. Times are seconds after `T0`."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from uuid import NAMESPACE_OID, uuid5

from keepwarm.core.records import Call, Usage
from keepwarm.history.importer import import_logs
from keepwarm.store import Store

T0 = 1_796_000_000.0
MODEL = "claude-opus-5-6"
PROJECT = "/home/zoë/café"
SECRET = "a prompt that must never be stored"


def iso(at):
    return datetime.fromtimestamp(T0 + at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def call(at=0.0, *, read=0, write=0, write_1h=0, input=0, output=0, **fields):
    defaults = {"id": f"msg_{at}", "session": "s", "model": MODEL, "start": T0 + at, "end": T0 + at + 2}
    return Call(usage=Usage(input, read, write, write_1h, output), **defaults | fields)


def imported():
    """Every call in the store, after an import."""
    with Store.open() as store:
        import_logs(store)
        return list(store.calls())


class JsonLog:
    def __init__(self, path):
        self.path, self.lines = Path(path), []

    def add(self, line):
        self.lines.append(line)
        return self

    def text(self):
        return "".join(
            json.dumps(each, ensure_ascii=False, separators=(",", ":")) + "\n" for each in self.lines
        )

    def save(self):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(self.text(), encoding="utf-8")
        return self


class ClaudeLog(JsonLog):
    """With `old`, in the format that has no `api-request` lines."""

    def __init__(self, home, session="s", agent=None, *, old=False, project=PROJECT, name=None):
        name = name or (f"{session}/subagents/agent-{agent}.jsonl" if agent else f"{session}.jsonl")
        super().__init__(Path(home, ".claude/projects", project.replace("/", "-"), name))
        self.session, self.agent, self.old, self.project = session, agent, old, project

    def line(self, type, at, **fields):
        common = {
            "isSidechain": bool(self.agent),
            "type": type,
            "uuid": str(uuid5(NAMESPACE_OID, f"{self.path.name}{self.session}{len(self.lines)}")),
            "timestamp": iso(at),
            "cwd": self.project,
            "sessionId": self.session,
        }
        return self.add(common | ({"agentId": self.agent} if self.agent else {}) | fields)

    def user(self, at, content=SECRET, **fields):
        return self.line("user", at, message={"role": "user", "content": content}, **fields)

    def result(self, at, text=SECRET, **fields):
        return self.user(at, [{"type": "tool_result", "tool_use_id": "t", "content": text}], **fields)

    def request(self, at, id, shape="shape"):
        if not self.old:
            self.line("api-request", at, id=f"ref-{id}", shapeHash=shape)
        return self

    def reply(
        self, at, id, *, text="Done.", tool=None, stop=None, model=MODEL, message=None, line=None, **usage
    ):
        block = {"type": "tool_use", "name": tool, "input": {"command": text}} if tool else None
        body = {
            "id": id,
            "role": "assistant",
            "model": model,
            "content": [block or {"type": "text", "text": text}],
            "stop_reason": stop,
            "usage": claude_usage(**usage),
        }
        extra = {} if self.old else {"requestRef": f"ref-{id}", "entrypoint": "cli", "effort": "medium"}
        return self.line("assistant", at, message=body | (message or {}), **extra | (line or {}))

    def turn(self, at, id=None, **reply):
        """A typed prompt at `at`, and its reply two seconds later."""
        id = id or f"msg_{self.session}_{self.agent or ''}{at}"
        return self.user(at).request(at, id).reply(at + 2, id, **reply)

    def copy(self, parent):
        """Take on a parent's messages, as a fork does."""
        for each in parent.lines:
            if each["type"] in ("user", "assistant"):
                self.add(each | {"sessionId": self.session})
        return self


def claude_usage(input=3, read=0, write=20_000, write_1h=0, output=40):
    return {
        "input_tokens": input,
        "cache_creation_input_tokens": write + write_1h,
        "cache_read_input_tokens": read,
        "output_tokens": output,
        "cache_creation": {"ephemeral_5m_input_tokens": write, "ephemeral_1h_input_tokens": write_1h},
    }


class CodexLog(JsonLog):
    """With `old`, in the format that has no `token_usage_record` lines."""

    def __init__(self, home, session="c", at=0, *, old=False, **meta):
        super().__init__(Path(home, f".codex/sessions/2026/11/30/rollout-{session}.jsonl"))
        self.session, self.old, self.total = session, old, 0
        self.line("session_meta", at, **{"id": session, "cwd": PROJECT, "source": "cli"} | meta)

    def line(self, kind, at, **payload):
        return self.add({"timestamp": iso(at), "type": kind, "payload": payload})

    def user(self, at):
        self.line("turn_context", at, model="gpt-6.1-sol", effort="high")
        return self.line("response_item", at, type="message", role="user", content=[{"text": SECRET}])

    def usage(self, at, id, input=9000, cached=8000, written=900):
        counts = {"cached_input_tokens": cached, "cache_write_input_tokens": written, "output_tokens": 40}
        self.total += input
        last, total = counts | {"input_tokens": input}, counts | {"input_tokens": self.total}
        if not self.old:
            self.line("token_usage_record", at, thread_id=self.session, response_id=id, usage=last)
        info = {"last_token_usage": last, "total_token_usage": total}
        return self.line("event_msg", at, type="token_count", info=info)

    def turn(self, at, id, text="Done.", **usage):
        self.user(at).line(
            "response_item", at + 2, type="message", role="assistant", content=[{"text": text}]
        )
        return self.usage(at + 2, id, **usage)

    def copy(self, parent, at):
        """Replay a parent's history under new timestamps, as a fork does."""
        self.total = parent.total
        self.lines += [each | {"timestamp": iso(at + 0.1)} for each in parent.lines]
        return self


class GeminiLog(JsonLog):
    def __init__(self, home, session="g"):
        super().__init__(Path(home, f".gemini/tmp/app/chats/session-{session}.jsonl"))
        self.add({"sessionId": session, "startTime": iso(0), "kind": "main"})

    def user(self, at):
        self.add({"id": f"u{at}", "timestamp": iso(at), "type": "user", "content": [{"text": SECRET}]})
        return self.add({"$set": {"lastUpdated": iso(at)}})

    def reply(self, at, id, **fields):
        tokens = {"input": 9000, "cached": 8000, "output": 40, "thoughts": 10, "tool": 0}
        line = {"id": id, "timestamp": iso(at), "type": "gemini", "content": "Done.", "tokens": tokens}
        return self.add(line | {"model": "gemini-3.8-flash"} | fields)


class OpenCodeLog:
    def __init__(self, home):
        self.path = Path(home, ".local/share/opencode/opencode.db")
        self.path.parent.mkdir(parents=True)
        self.run("PRAGMA journal_mode = WAL")
        self.run("CREATE TABLE session (id TEXT PRIMARY KEY, parent_id, time_created)")
        self.run("CREATE TABLE message (id TEXT PRIMARY KEY, session_id, time_created, time_updated, data)")
        self.run("CREATE TABLE part (id TEXT PRIMARY KEY, message_id, data)")

    def run(self, statement, *values):
        with closing(sqlite3.connect(self.path)) as database, database:
            database.execute(statement, values)
        return self

    def session(self, id, at=0, parent=None):
        return self.run("INSERT INTO session VALUES (?, ?, ?)", id, parent, _milliseconds(at))

    def message(self, session, at, end=None, **data):
        time = {"created": _milliseconds(at)} | ({"completed": _milliseconds(end)} if end else {})
        row = (
            f"{session}{at}",
            session,
            time["created"],
            max(time.values()),
            json.dumps(data | {"time": time}),
        )
        return self.run("INSERT OR REPLACE INTO message VALUES (?, ?, ?, ?, ?)", *row)

    def user(self, session, at):
        return self.message(session, at, role="user", summary={"diffs": []})

    def reply(self, session, at, end, *, tool=None, text="Done.", read=0, write=7000, **data):
        part = {"type": "tool", "tool": tool} if tool else {"type": "text", "text": text}
        self.run("INSERT OR REPLACE INTO part VALUES (?1, ?1, ?2)", f"{session}{at}", json.dumps(part))
        data |= {"role": "assistant", "modelID": MODEL, "providerID": "anthropic", "path": {"cwd": PROJECT}}
        tokens = {"input": 3, "output": 40, "cache": {"read": read, "write": write}}
        return self.message(session, at, end, tokens=tokens, finish="tool-calls" if tool else "stop", **data)


def _milliseconds(at):
    return int((T0 + at) * 1000)
