"""Invoke's entry point in a checkout: the product's tasks, and those for working on it."""

import os
import sys
from pathlib import Path
from typing import Annotated

from shardlab.cli.command import Exit, command, words_after_dashes
from shardlab.cli.options import Output
from shardlab.cli.process import guard_streams
from shardlab.cli.program import main, product_commands


@command
def test(
    *, all: Annotated[bool, "Add Docker, other versions, Spark, the wheel and long waits"] = False
) -> None:
    """Run the quick tests: unit, and native 8.0. Whatever follows -- goes to pytest."""
    os.chdir(Path(__file__).parent)
    tier = [] if all else ["-m", "not slow"]
    workers = ["--numprocesses", "2", "--dist", "loadgroup"]  # Most tests wait for servers.
    os.execv(sys.executable, [sys.executable, "-m", "pytest", *tier, *workers, *words_after_dashes()])


@command
def bench(
    *,
    part: Annotated[list[str], "A part to run, such as native or docker; all if not given"],
    runs: Annotated[int, "Runs of each contender"] = 5,
    output: Output,
) -> None:
    """Measure shardlab against its peers, in turn, on the same binaries. Keep the machine idle."""
    from benchmarks.figures import tables_view
    from benchmarks.suite import run_benchmarks

    output.show(run_benchmarks(part, runs, output.progress), tables_view)


@command
def soak(
    *,
    trial: Annotated[list[str], "A trial to run; all if not given"],
    cycles: Annotated[int, "Up-and-down cycles on each runtime"] = 100,
    kills: Annotated[int, "Times to kill the tool on each runtime"] = 50,
    seed: Annotated[int, "Chooses the moments to kill at"] = 1,
    output: Output,
) -> None:
    """Mistreat clusters at length, and check that nothing is lost, leaked or unexplained."""
    from benchmarks.soak.suite import outcomes_view, run_soak

    outcomes = run_soak(trial, cycles=cycles, kills=kills, seed=seed, progress=output.progress)
    output.show(outcomes, outcomes_view)
    if any(outcome.result == "failed" for outcome in outcomes):
        raise Exit(code=1)


if __name__ == "__main__":
    main(test, bench, soak)
else:
    from shardlab.cli.invoke_tasks import as_collection

    guard_streams()  # Plain `invoke` never calls main, and its own errors quote arguments.
    namespace = as_collection([*product_commands(), test, bench, soak])
