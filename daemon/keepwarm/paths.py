"""Where keepwarm keeps its files. `status` imports this, so it stays light."""

import os
import sys


def _folder(variable: str, fallback: str) -> str:
    if home := os.environ.get("KEEPWARM_HOME"):
        return os.path.abspath(os.path.expanduser(home))
    if sys.platform == "darwin":
        return os.path.expanduser("~/Library/Application Support/keepwarm")
    return os.path.join(os.environ.get(variable) or os.path.expanduser(fallback), "keepwarm")


def config_file() -> str:
    return os.path.join(_folder("XDG_CONFIG_HOME", "~/.config"), "config.toml")


def state_dir() -> str:
    return _folder("XDG_STATE_HOME", "~/.local/state")


def state_file(name: str) -> str:
    """A path in the state folder, which is created for its owner alone."""
    os.makedirs(state_dir(), mode=0o700, exist_ok=True)
    return os.path.join(state_dir(), name)


def control_socket() -> str:
    path = os.path.join(state_dir(), "control.sock")
    if len(os.fsencode(path)) <= 100:
        return path
    # A socket's address holds about 104 bytes, so a deep state folder gets a short stand-in.
    from hashlib import sha256

    return f"/tmp/keepwarm-{os.getuid()}/{sha256(os.fsencode(path)).hexdigest()[:16]}.sock"
