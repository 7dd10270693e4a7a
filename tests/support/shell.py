"""Running keepwarm as a user's shell would, in the test's own environment."""

import os
import subprocess
import sys
from pathlib import Path


def keepwarm(*args, env=(), typed="", cwd=None):
    return subprocess.run(
        [sys.executable, "-m", "keepwarm", *args],
        env=os.environ | {name: str(value) for name, value in dict(env).items()},
        cwd=cwd or os.environ["HOME"],
        input=typed,
        capture_output=True,
        encoding="utf-8",
        timeout=120,
    )


def succeeds(*args, **options):
    result = keepwarm(*args, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def fails(*args, **options):
    """The one line of the error."""
    result = keepwarm(*args, **options)
    assert result.returncode, result.stdout
    assert len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def program(folder, name, script):
    save(Path(folder, name), f"#!/bin/sh\n{script}\n").chmod(0o755)


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}
