"""Timing a command on a running lab, by today's code and by the last release's."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.figures import Figures
from benchmarks.machine import SHARDLAB, cost_of, run
from shardlab.progress import Progress
from tests.last_release import check_out

_RELEASE = "523a0c3"


def beside_the_release(
    words: Sequence[object], runs: int, figures: Figures, progress: Progress, *, at_most: float
) -> None:
    """Time a command by the last release, and by today's code with and without its measurement."""
    with released_program() as program, running_lab(program) as released:
        for _ in range(runs):
            time_it(figures, "released", [*released, *words], progress)
    with running_lab([SHARDLAB]) as today:
        for _ in range(runs):
            time_it(figures, "today", [*today, *words], progress)
            time_it(figures, "today, not measured", [*today, *words, "--skip-measurement"], progress)
    figures.compare("today", "seconds", ["released"], at_most=at_most)
    # The other rows' memory includes the six servers that the measurement starts.
    figures.hold("today, not measured", "peak MB", at_most=400)


@contextmanager
def released_program() -> Iterator[list[object]]:
    with TemporaryDirectory() as folder:
        old = check_out(Path(folder), "cluster", "scenarios", "tasks.py", commit=_RELEASE)
        yield [f"PYTHONPATH={old / 'cluster'}", sys.executable, old / "tasks.py"]


@contextmanager
def running_lab(program: Sequence[object]) -> Iterator[list[object]]:
    """Yields the start of a command line that uses this lab."""
    with TemporaryDirectory() as home:
        command = ["env", f"SHARDLAB_HOME={home}", *program]
        try:
            run(*command, "up", "--runtime", "native")
            yield command
        finally:
            run(*command, "destroy")


def time_it(figures: Figures, row: str, command: Sequence[object], progress: Progress) -> None:
    progress.say(row)
    seconds, peak = cost_of(*command)
    figures.record(row, {"seconds": seconds, "peak MB": peak})
