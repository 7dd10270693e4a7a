import argparse
from importlib import import_module

PARTS = ["proxy", "daemon", "commands", "history", "plugin"]

parser = argparse.ArgumentParser(description="Time every interface, beside its peer where one is given.")
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
parser.add_argument("--litellm", help="the `litellm` program, from PyPI's litellm[proxy]")
parser.add_argument("--kvleak", help="the `kvleak` program, from PyPI")
options = parser.parse_args()

print("| What | Measured | Target |\n|---|---|---|")
for part in options.parts or PARTS:
    for row in import_module(f"benchmarks.speed.{part}").measure(options):
        print(f"| {' | '.join(row)} |", flush=True)
