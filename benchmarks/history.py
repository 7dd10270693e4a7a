"""Times `audit`, importing and following on generated logs: python -m benchmarks.history --kvleak PATH

Every command is a whole process with an empty environment. Processor time includes its children's.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from keepwarm.history.follower import SWEEP_SECONDS

KEEPWARM = [sys.executable, "-m", "keepwarm"]
POLL_SECONDS = 2
# Polls for three sweeps' worth of time, and prints the share of a core that they would take in real time.
FOLLOW = f"""
import time
from keepwarm.history.follower import LogFollower
from keepwarm.store import Store
follower = LogFollower(Store.open(), lambda: now)
begun = time.process_time()
for now in range(0, {3 * SWEEP_SECONDS:.0f}, {POLL_SECONDS}):
    follower.poll()
print((time.process_time() - begun) / {3 * SWEEP_SECONDS})
"""


class Run(NamedTuple):
    wall: float
    cpu: float
    mib: float
    output: str


def run(command: list[str], home: Path) -> Run:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        begun = time.perf_counter()
        child = subprocess.Popen(command, env={"HOME": str(home)}, stdout=output, stderr=errors)
        _, status, used = os.wait4(child.pid, 0)
        wall = time.perf_counter() - begun
        output.seek(0), errors.seek(0)
        if status:
            sys.exit(f"{command} failed: {errors.read()}")
        mib = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return Run(wall, used.ru_utime + used.ru_stime, mib, output.read())


def generate(home: Path, *options: object) -> int:
    """In a child, since a process inherits its parent's peak memory."""
    command = [sys.executable, "-m", "benchmarks.logs", str(home), *map(str, options)]
    return int(subprocess.check_output(command, text=True).split()[0].replace(",", ""))


def show(name: str, runs: list[Run]) -> None:
    wall, cpu, mib = (statistics.median(each[part] for each in runs) for part in range(3))
    print(f"{name:<36}{wall:7.2f} s{cpu:7.2f} s of processor{mib:6.0f} MiB", flush=True)


def audit(home: Path, megabytes: int, kvleak: str | None, repeats: int) -> None:
    calls = generate(home, "--mb", megabytes)
    rows: dict[str, list[Run]] = {"audit, first run": [], "audit, later run": []}
    for _ in range(repeats):
        shutil.rmtree(home / ".local", ignore_errors=True)
        for name in ("audit, first run", "audit, later run"):
            rows[name].append(run([*KEEPWARM, "audit"], home))
        if kvleak:
            rows.setdefault("kvleak", []).append(run([kvleak], home))
    for name, runs in rows.items():
        show(f"{name}, {megabytes:,} MB", runs)
    counted = json.loads(run([*KEEPWARM, "audit", "--json"], home).output)["calls"]
    if counted != calls:
        sys.exit(f"audit counted {counted:,} calls, and the logs hold {calls:,}")


def importing(home: Path, megabytes: int) -> None:
    generate(home, "--mb", megabytes)
    show(f"import, {megabytes:,} MB", [run([sys.executable, "-m", "keepwarm.history"], home)])


def following(home: Path) -> None:
    generate(home, "--mb", 75, "--files", 5000)
    run([sys.executable, "-m", "keepwarm.history"], home)
    result = run([sys.executable, "-c", FOLLOW], home)
    print(f"{'following 5,000 idle logs':<36}{float(result.output):9.3%} of a core")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kvleak", help="the peer's executable, installed apart")
    parser.add_argument("--audit-mb", type=int, nargs="*", default=[150, 1500])
    parser.add_argument("--import-mb", type=int, nargs="*", default=[200, 2000])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    jobs = [(audit, size, options.kvleak, options.repeats) for size in options.audit_mb]
    for job, *arguments in [*jobs, *((importing, size) for size in options.import_mb), (following,)]:
        with tempfile.TemporaryDirectory() as home:
            job(Path(home), *arguments)


if __name__ == "__main__":
    main()
