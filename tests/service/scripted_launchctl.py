"""Stands in for launchctl: it runs the agent's real command, and is as slow to unload as launchd."""

import json
import os
import plistlib
import signal
import subprocess
import sys
from pathlib import Path

import psutil

FILE = Path.home() / "launchd.json"


def spawn(state):
    agent = plistlib.loads(Path(state["plist"]).read_bytes())
    with open(agent["StandardErrorPath"], "a") as log:
        environment = agent["EnvironmentVariables"] | {"HOME": str(Path.home())}
        state["pid"] = subprocess.Popen(
            agent["ProgramArguments"], env=environment, stdout=log, stderr=log
        ).pid


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def answer(state, verb, *arguments):
    if verb == "print" and arguments[0].count("/") == 1:
        return 0 if state.get("session", True) else 125
    if verb == "print" and "pid" in state:
        if "leaving" in state:
            state["leaving"] -= 1
            if state["leaving"] < 0 and not alive(state["pid"]):
                del state["pid"], state["leaving"]
                return 113
        elif not alive(state["pid"]):
            spawn(state)
        print(f"\tpid = {state['pid']}")
        return 0
    if verb in ("bootout", "kill") and "pid" in state:
        if alive(state["pid"]):
            os.kill(state["pid"], signal.SIGTERM)
        state.update({"leaving": 2} if verb == "bootout" else {})
        return 0
    if verb == "bootstrap":
        state["refusals"] = state.get("refusals", 0) - 1
        if "pid" in state or state["refusals"] >= 0:
            print("Bootstrap failed: 5: Input/output error", file=sys.stderr)
            return 5
        state["plist"] = arguments[1]
        spawn(state)
        return 0
    return 0 if verb == "enable" else 113


if __name__ == "__main__":
    state = json.loads(FILE.read_text())
    status = answer(state, *sys.argv[1:])
    state.setdefault("calls", []).append([sys.argv[1], status])
    FILE.write_text(json.dumps(state))
    sys.exit(status)
