"""`connect` and `disconnect`, judged by where the real clients' requests arrive."""

import json

import pytest

from tests.support import clients
from tests.support.daemon import Daemon
from tests.support.shell import fails, keepwarm, save, succeeds
from tests.support.simulator import KEY, MARKER, Simulator

RUN = {
    "codex": ("exec", "--skip-git-repo-check", MARKER),
    "opencode": ("run", "-m", "anthropic/claude-sonnet-5-5", MARKER),
}
FILES = {"codex": ".codex/config.toml", "opencode": ".config/opencode/opencode.jsonc"}
SCHEMA = '"$schema": "https://opencode.ai/config.json"'  # OpenCode adds it to a file without one


def settings(name, base_url):
    if name == "codex":
        return "# mine\n" + (f'openai_base_url = "{base_url}"\n' if base_url else "")
    provider = {"anthropic": {"options": {"baseURL": base_url}}} if base_url else {}
    return f'{{\n  // mine\n  {SCHEMA},\n  "provider": {json.dumps(provider)},\n}}\n'


@pytest.mark.parametrize("chained", [False, True], ids=["direct", "through a gateway"])
@pytest.mark.parametrize("name", RUN)
def test_a_real_client_is_connected_and_disconnected(name, chained):
    with Simulator() as provider, Simulator() as gateway, Daemon(provider) as daemon:
        text = settings(name, chained and f"{gateway.url}/v1")
        path = save(daemon.home / FILES[name], text)
        assert daemon.cli("connect", name).returncode == 0
        result = clients.run(name, *RUN[name], home=daemon.home)
        assert result.returncode == 0, result.stderr

        meant, other = (gateway, provider) if chained else (provider, gateway)
        assert KEY in str(meant.calls[-1].headers)
        assert not other.requests
        daemon.wait_for(lambda: name in [session["client"] for session in daemon.sessions()])
        assert f"ok    {name}" in daemon.cli("doctor").stdout

        daemon.kill()
        assert f"FAIL  {name}" in daemon.cli("doctor").stdout
        assert daemon.cli("disconnect", name).returncode == 0
        assert path.read_text().startswith(text)  # Codex may add tables of its own


def test_codex_with_a_key_login_is_accepted_and_with_chatgpt_refused(home):
    login = save(home / ".codex/auth.json", '{"auth_mode": "chatgpt", "tokens": {"access_token": "dummy"}}')
    assert "never keeps or replays a subscription token" in fails("connect", "codex")
    login.write_text(json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": KEY}))
    result = keepwarm("connect", "codex")
    assert result.returncode == 0
    assert "The daemon is not running, and codex cannot reach its provider" in result.stderr


def test_claude_codes_options_reach_it_and_no_other_client(home):
    assert "for claude-code alone" in keepwarm("connect", "aider", "--subscription").stderr
    said = succeeds("connect", "claude-code", "--subscription", "--keep-context", env={"PATH": home})
    assert "Pings on a subscription are on" in said
    assert json.loads((home / ".claude/settings.json").read_text()) == {"idleCompaction": False}
    assert "is disconnected" in succeeds("disconnect", "claude-code")
    assert "not connected" in succeeds("disconnect", "claude-code")
