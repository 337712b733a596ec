"""Measure only some applications: python -m benchmarks.applications chat ledger --keep results"""

import sys
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console

from benchmarks.applications.speedups import Effort, measure
from benchmarks.applications.subjects import SUBJECTS
from benchmarks.figures import tables_view
from shardlab.progress import Progress


class _ToStderr(Progress):
    def say(self, message: str) -> None:
        print(message, file=sys.stderr)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"all if not given: {', '.join(SUBJECTS)}")
    parser.add_argument("--runs", type=int, default=3, choices=range(1, 10))
    parser.add_argument(
        "--plans", type=int, choices=range(10), help="how often to ask for advice; default: --runs"
    )
    parser.add_argument(
        "--inputs", action="store_true", help="also plan from a capture, and from poorer inputs"
    )
    parser.add_argument("--keep", type=Path, help="keep inputs and plans here, and use its inputs again")
    flags = parser.parse_args()
    if unknown := set(flags.names) - set(SUBJECTS):
        parser.error(f"there is no application {min(unknown)!r}")
    if flags.inputs and flags.plans == 0:
        parser.error("--inputs needs advice to compare with, so --plans cannot be 0")
    chosen = [SUBJECTS[name] for name in flags.names or SUBJECTS]
    effort = Effort(flags.runs, flags.runs if flags.plans is None else flags.plans, flags.inputs)
    with TemporaryDirectory() as scratch:
        for figures in measure(chosen, flags.keep or Path(scratch), effort, _ToStderr()):
            Console(width=190).print(tables_view([figures]))


if __name__ == "__main__":
    main()
