"""Today's start beside earlier releases' on one machine, to tell a change of code from one of machine."""

import resource
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.figures import Figures
from benchmarks.machine import run, scratch_folder, seconds_for
from benchmarks.startup import NATIVE, write_to_a_sharded_collection
from shardlab.progress import Progress
from tests.last_release import check_out
from tests.leftovers import servers_under

_FIRST, _LAST, _TODAY = "ddd5a09", "d8c3019", "today"
_PROGRAM = (sys.executable, "-c", "from shardlab.cli.program import main; main()")
_URI_REPEATS = 10


def releases(runs: int, progress: Progress) -> Figures:
    figures = Figures("The default cluster, as native processes, by release")
    with _sources() as sources:
        for name, source in _each_run(sources, runs, 2, progress):
            figures.record(name, _start(source, 2))
    for measure in ("Python CPU s", "uri s"):
        figures.compare(_TODAY, measure, [_LAST], at_most=0.5)
    return figures


def growth(runs: int, progress: Progress, fewer: int = 8, more: int = 20) -> Figures:
    """Every member watches every shard, so the servers' own work grows with the square of their number."""
    figures = Figures("Growth, as native processes, by release")
    with _sources() as sources:
        for shards in (fewer, more):
            for name, source in _each_run(sources, runs, shards, progress):
                figures.record(f"{name}, {shards} shards", _start(source, shards))
        for name in sources:
            figures.compare(f"{name}, {more} shards", "s per node", [f"{name}, {fewer} shards"], at_most=1.8)
    return figures


@contextmanager
def _sources() -> Iterator[dict[str, Path]]:
    with scratch_folder() as first, scratch_folder() as last:
        sources = {
            commit: check_out(folder, "cluster", commit=commit) / "cluster"
            for commit, folder in ((_FIRST, first), (_LAST, last))
        }
        sources[_TODAY] = Path(__file__).parents[1] / "cluster"
        run(sys.executable, "-m", "compileall", "-q", *sources.values())
        yield sources


def _each_run(
    sources: dict[str, Path], runs: int, shards: int, progress: Progress
) -> Iterator[tuple[str, Path]]:
    progress.say(f"Filling the cache of initial data for {shards} shards")
    # The first release may name its cache entries in another way.
    for name in (_FIRST, _TODAY):
        _start(sources[name], shards)
    for _ in range(runs):
        for name, source in sources.items():
            progress.say(f"{name}, {shards} shards")
            yield name, source


def _start(source: Path, shards: int) -> dict[str, float]:
    with scratch_folder() as home:
        env = {"SHARDLAB_HOME": str(home), "PYTHONPATH": str(source)}
        try:
            began, cpu = time.perf_counter(), _cpu_of_ended_commands()
            uri = run(*_PROGRAM, "up", *NATIVE, "--shards", shards, env=env).strip()
            cpu = _cpu_of_ended_commands() - cpu
            write_to_a_sharded_collection(uri)
            seconds, servers = time.perf_counter() - began, servers_under(home)
            return {
                "up s": seconds,
                "s per node": seconds / len(servers),
                "Python CPU s": cpu,
                "servers' CPU s per node": sum(sum(each.cpu_times()[:2]) for each in servers) / len(servers),
                "threads per node": sum(each.num_threads() for each in servers) / len(servers),
                "uri s": min(seconds_for(*_PROGRAM, "uri", env=env) for _ in range(_URI_REPEATS)),
            }
        finally:
            run(*_PROGRAM, "destroy", env=env)


def _cpu_of_ended_commands() -> float:
    """The servers outlive the command that starts them, so they are not counted."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
