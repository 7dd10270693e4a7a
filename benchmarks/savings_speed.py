"""Time a backtest and a training run on 30,000 calls: python -m benchmarks.savings_speed"""

import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from itertools import chain, islice
from pathlib import Path

import click
from msgspec.structs import replace

from keepwarm.core.records import Call, Usage
from keepwarm.history.trace import read_trace
from keepwarm.store import Store

CALLS = 30_000
TARGET_SECONDS = 20


def recorded(shared: Path) -> list[Call]:
    """Recorded histories laid over each other, each ending three days ago."""

    def moved(path: Path) -> list[Call]:
        calls = read_trace(path).calls
        shift = time.time() - 3 * 86_400 - calls[-1].start
        return [
            replace(
                call,
                id=path.name + call.id,
                session=path.name + call.session,
                start=call.start + shift,
                end=call.end + shift,
            )
            for call in calls
        ]

    return list(islice(chain.from_iterable(map(moved, sorted(shared.glob("traces/*.csv.gz")))), CALLS))


def year() -> list[Call]:
    """Four sessions a day for a year, with one gap in six past five minutes: many pauses, and many fits."""
    draw, calls, first = random.Random(1), [], time.time() - 366 * 86_400
    common = {"entrypoint": "cli", "model": "claude-opus-5-5"}
    for session in range(4 * 365):
        at = first + session // 4 * 86_400 + session % 4 * 10_800
        for turn in range(21):
            at += draw.lognormvariate(4, 1.6)
            usage = Usage(read=20_000 + 2000 * turn, write_5m=2000)
            calls.append(Call(id=str(at), session=str(session), start=at, end=at + 5, usage=usage, **common))
    return calls[-CALLS:]


def one_shot() -> list[Call]:
    """The worst case: a program that opens a new conversation for every call, for a month."""
    starts = (time.time() - index * 86.4 for index in range(CALLS))
    common = {"client": "sdk", "model": "claude-opus-5-5", "usage": Usage(write_5m=20_000)}
    return [Call(id=str(at), session=str(at), start=at, end=at + 5, **common) for at in starts]


def measure(home: str, *arguments: str) -> tuple[float, float]:
    """Wall-clock and processor seconds."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    environment = {"HOME": home, "KEEPWARM_HOME": home}
    subprocess.run([sys.executable, "-m", *arguments], env=environment, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - started, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


@click.command()
@click.option("--shared", default="../shared", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(shared: Path) -> None:
    """Print the time that each takes."""
    for name, calls in (("recorded", recorded(shared)), ("a year", year()), ("one-shot", one_shot())):
        with tempfile.TemporaryDirectory() as home:
            os.environ["KEEPWARM_HOME"] = home
            with Store.open() as store:
                store.add_calls(calls)
            for job, arguments in (
                ("backtest", ["keepwarm", "backtest"]),
                ("training", ["keepwarm.learning.train"]),
            ):
                wall, processor = measure(home, *arguments)
                click.echo(f"{name}, {len(calls):,} calls, {job}: {wall:.1f} s ({processor:.1f} s of CPU)")
    click.echo(f"Target for a backtest: about {TARGET_SECONDS} s")


if __name__ == "__main__":
    main()
