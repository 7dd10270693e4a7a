"""What keepwarm needs of a service manager."""

import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from keepwarm.errors import KeepwarmError
from keepwarm.service.spec import STOP_SECONDS, Spec

POLL_SECONDS = 0.2


class Manager(Protocol):
    name: str
    logs: str  # the command that shows the daemon's log

    def paths(self) -> list[Path]:
        """The service's files, whether or not they exist."""
        ...

    def render(self, spec: Spec) -> list[str]:
        """Their texts, in the same order."""
        ...

    def variables(self) -> list[str]:
        """The names in the installed service's environment."""
        ...

    def require(self) -> None:
        """Raise, with the remedy, unless the manager answers."""
        ...

    def held_port(self) -> int | None:
        """The port that the manager is holding for keepwarm, if any."""
        ...

    def start(self, changed: list[Path]) -> None:
        """Start or restart the service from its files, and have it start at login."""
        ...

    def stop(self) -> None:
        """Stop it and forget it. Its files are still there."""
        ...

    def forget(self) -> None:
        """Tidy up once its files are gone. This works without the manager."""
        ...

    def last_words(self) -> str:
        """The daemon's last complaint, if it can be found."""
        ...

    def warnings(self) -> list[tuple[str, str]]:
        """What may stop the service later, each with its fix."""
        ...


def call(*command: str, timeout: float = STOP_SECONDS + 120) -> subprocess.CompletedProcess[str]:
    """Run a program. One that is missing or hangs comes back as one that failed."""
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
        )
    except FileNotFoundError:
        return subprocess.CompletedProcess(command, 127, "", f"{command[0]} is not installed")
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 124, "", f"{command[0]} did not answer in {timeout:g} s")


def complaint(result: subprocess.CompletedProcess[str]) -> str:
    lines = (result.stderr or result.stdout).strip().splitlines()
    return lines[0].rstrip(".") if lines else f"exit status {result.returncode}"


def must(*command: str) -> None:
    if (result := call(*command)).returncode:
        raise KeepwarmError(f"`{' '.join(command)}` failed ({complaint(result)})")


def within(seconds: float, done: Callable[[], object]) -> bool:
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True


def last_error(log: str) -> str:
    """`keepwarm run` ends with `keepwarm: CAUSE`, and Python with `SomeError: CAUSE`."""
    lines = [line for line in log.splitlines() if line.startswith("keepwarm: ") or "Error: " in line]
    return lines[-1].removeprefix("keepwarm: ") if lines else ""
