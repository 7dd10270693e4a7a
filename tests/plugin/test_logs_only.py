"""Claude Code with neither the plugin nor the proxy."""

import json
import os
import subprocess

from keepwarm.live.roster import Roster
from tests.support import clients
from tests.support.daemon import Daemon
from tests.support.plugin import HOUR_TIER, view, wait_for_reason
from tests.support.simulator import MARKER, Simulator, filler


def test_the_roster_tells_exit_kill_and_clear_apart_from_a_file_being_written(tmp_path):
    def write(name, pid, session):
        (tmp_path / "sessions" / f"{name}.json").write_text(json.dumps({"pid": pid, "sessionId": session}))

    roster = Roster(tmp_path)
    assert (roster.scan(), roster.gone("any")) == ({}, False)
    (tmp_path / "sessions").mkdir()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        write("killed", child.pid, "killed")
        for name in ("exited", "cleared", "torn"):
            write(name, os.getpid(), name)
        assert roster.scan() == {}
    (tmp_path / "sessions" / "exited.json").unlink()
    write("cleared", os.getpid(), "new")
    (tmp_path / "sessions" / "torn.json").write_text('{"pid"')
    assert roster.scan() == {"killed": "exit", "exited": "exit", "cleared": "clear"}
    assert roster.scan() == {}


def test_dry_run_shows_a_session_from_its_log_until_it_exits():
    with Simulator(speed=60) as sim, Daemon(sim, policy="fixed:24", args=["--dry-run"]) as daemon:
        with (
            clients.ClaudeSession(sim.url, daemon.home) as small,
            clients.ClaudeSession(sim.url, daemon.home, env=HOUR_TIER) as large,
        ):
            large.say(filler(210_000))
            wait_for_reason(daemon, large.session_id, "will compact")
            small.say(MARKER)
            wait_for_reason(daemon, small.session_id, "`keepwarm connect claude-code`")
            daemon.wait_for(lambda: f"dry-run {small.session_id}: ping 1" in daemon.output)
        wait_for_reason(daemon, small.session_id, "the client exited")
        assert view(daemon, small.session_id)["next_ping_in"] is None
        assert not sim.pings
