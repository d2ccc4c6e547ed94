"""Prints each part's figures as Markdown, beside their baselines from the same run."""

import argparse
from importlib import import_module

PARTS = (
    "sweeps",
    "stages",
    "reference",
    "startup",
    "memory",
    "scale",
    "pages",
    "classroom",
    "walk",
    "gpu",
    "faults",
    "integers",
    "networks",
    "survey",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: all")
parser.add_argument("--quick", action="store_true", help="leave out the largest inputs")
arguments = parser.parse_args()
if unknown := set(arguments.parts) - set(PARTS):
    parser.error(f"there is no part {min(unknown)}")
for part in arguments.parts or PARTS:
    print(f"\n## {part}\n")
    for line in import_module(f"benchmarks.{part}").measure(arguments.quick):
        print(line, flush=True)
