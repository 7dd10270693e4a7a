"""Seeded fault schedules against the real daemon: `python -m benchmarks.faults --seeds 40`."""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.faults.promises import breaches
from tests.faults.schedule import run


def play(seed: int) -> tuple[Counter[str], str]:
    outcome = run(seed)
    found = breaches(outcome)
    totals = Counter(outcome.troubles) + Counter(f"ping met {name}" for _, name in outcome.ping_faults)
    totals.update(
        {
            "requests": len(outcome.turns),
            "pings": len(outcome.provider.pings),
            "rescues": len(outcome.rescues),
            "importers killed": outcome.output.count("importing history failed"),
            "trainers killed": outcome.output.count("training failed"),
            "breaches": len(found),
        }
    )
    return totals, "\n".join([f"seed {seed}: {outcome.troubles}", *found, outcome.output]) if found else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=40, help="how many; each takes about 45 s")
    parser.add_argument("--jobs", type=int, default=4, help="how many run at once")
    options, totals = parser.parse_args(), Counter[str]()
    with ProcessPoolExecutor(options.jobs) as pool:
        for counts, failure in pool.map(play, range(options.first, options.first + options.seeds)):
            totals.update(counts)
            if failure:
                print(failure, flush=True)
    for name, count in sorted(totals.items()):
        print(f"{name:24}{count:6}")
    sys.exit(1 if totals["breaches"] else 0)


if __name__ == "__main__":
    main()
