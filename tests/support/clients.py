"""The real coding agents, which `make test` installs from npm into `.clients`."""

import json
import os
import platform
import queue
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from tests.support.simulator import KEY

# Read at collection, before the tests' environment is emptied.
IN_CI = bool(os.environ.get("CI"))
MODULES = Path(__file__).parents[2] / ".clients" / "node_modules"
SYSTEM = f"{sys.platform}-{'arm64' if platform.machine() in ('arm64', 'aarch64') else 'x64'}"
PROGRAMS = {
    "claude": f"@anthropic-ai/claude-code-{SYSTEM}/claude",
    "codex": ".bin/codex",
    "opencode": f"opencode-{SYSTEM}/bin/opencode",
}
# The least that each client needs to run with a dummy key and no network.
OFFLINE = {
    "claude": {"ANTHROPIC_API_KEY": KEY, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
    "codex": {"CODEX_API_KEY": KEY},
    "opencode": {
        "ANTHROPIC_API_KEY": KEY,
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "OPENCODE_DISABLE_AUTOUPDATE": "1",
        "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    },
}


def find(name):
    """The path of `claude`, `codex` or `opencode`. Without it the test is skipped, or fails in CI."""
    path = MODULES / PROGRAMS[name]
    if not path.exists():
        (pytest.fail if IN_CI else pytest.skip)(f"the real {name} is not in .clients; `make test` needs npm")
    return path


def environment(name, home, env=()):
    """A value of None in `env` removes that variable."""
    variables = {"PATH": os.environ["PATH"], "HOME": str(home)} | OFFLINE[name] | dict(env)
    return {variable: value for variable, value in variables.items() if value is not None}


def project(home):
    folder = Path(home, "project")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def run(name, *args, home, env=(), timeout=120):
    """Run a client to its end in `home/project`. The caller points it at a loopback base URL."""
    return subprocess.run(
        [find(name), *args],
        env=environment(name, home, env),
        cwd=project(home),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
    )


class ClaudeSession:
    """A real Claude Code session, held open over stream-json. A context manager."""

    def __init__(self, base_url, home, *args, env=()):
        formats = ["--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
        self._command = [find("claude"), "-p", *formats, *args]
        self._env = environment("claude", home, {"ANTHROPIC_BASE_URL": base_url} | dict(env))
        self._cwd = project(home)
        self._lines = queue.Queue()
        self.events = []

    def __enter__(self):
        self._errors = tempfile.TemporaryFile()
        self.process = subprocess.Popen(
            self._command,
            env=self._env,
            cwd=self._cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            encoding="utf-8",
        )
        threading.Thread(target=self._read, daemon=True).start()
        return self

    def __exit__(self, *error):
        self.close()
        self._errors.close()

    @property
    def session_id(self):
        return next(event["session_id"] for event in reversed(self.events) if "session_id" in event)

    def send(self, text):
        message = {"type": "user", "message": {"role": "user", "content": text}}
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def result(self, timeout=90):
        """Wait for the turn to end, and give its `result` event."""
        while line := self._lines.get(timeout=timeout):
            self.events.append(event := json.loads(line))
            if event["type"] == "result":
                return event
        self._errors.seek(0)
        raise AssertionError(f"Claude Code ended early: {self._errors.read().decode()}")

    def say(self, text, timeout=90):
        self.send(text)
        return self.result(timeout)

    def close(self):
        """End the session as a user would."""
        self.process.stdin.close()
        try:
            self.process.wait(15)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put("")
