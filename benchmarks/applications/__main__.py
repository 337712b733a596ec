"""Measure only some applications: python -m benchmarks.applications chat ledger --keep results"""

import sys
from argparse import ArgumentParser
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console

from benchmarks.applications.speedups import measure
from benchmarks.applications.subjects import SUBJECTS, Subject
from benchmarks.figures import tables_view
from shardlab.progress import Progress


class _ToStderr(Progress):
    def say(self, message: str) -> None:
        print(message, file=sys.stderr)


def main(subjects: Mapping[str, Subject]) -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"all if not given: {', '.join(subjects)}")
    parser.add_argument("--runs", type=int, default=3, choices=range(1, 10))
    parser.add_argument("--keep", type=Path, help="keep dumps, logs and plans here, and use its dumps again")
    parser.add_argument("--reference-only", action="store_true", help="do not ask for advice")
    flags = parser.parse_args()
    if unknown := set(flags.names) - set(subjects):
        parser.error(f"there is no application {min(unknown)!r}")
    chosen = [subjects[name] for name in flags.names or subjects]
    with TemporaryDirectory() as scratch:
        folder = flags.keep or Path(scratch)
        figures = measure(chosen, folder, flags.runs, _ToStderr(), advise=not flags.reference_only)
    Console(width=170).print(tables_view([figures]))


if __name__ == "__main__":
    main(SUBJECTS)
