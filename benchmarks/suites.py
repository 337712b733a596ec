"""What a team's test suite costs on a sharded cluster, beside the same suite on a plain replica set."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.figures import Figures
from benchmarks.machine import SHARDLAB, run, scratch_folder, seconds_for
from shardlab.progress import Progress

_SHARDED, _PLANNED, _PLAIN = "markers", "a plan", "replica set"
_TESTS = """
import pytest

NAMES = [f"things{{number}}" for number in range({collections})]
{setup}

@pytest.mark.parametrize("number", range({tests}))
def test_it(database, number):
    for name in NAMES:
        database[name].insert_one({{"_id": 1, "owner": number}})
    assert database.things0.find_one({{"owner": number}})
"""
_WITH_PLAN = """
@pytest.fixture
def database(sharded_db):
    return sharded_db
"""
_WITH_MARKERS = _WITH_PLAN + 'pytestmark = [pytest.mark.sharded(name, "owner:hashed") for name in NAMES]'
_WITH_DROPS = """
@pytest.fixture(scope="session")
def client(sharded_cluster):
    with sharded_cluster.client() as client:
        yield client

@pytest.fixture
def database(client, number):
    yield client[f"test{number}"]
    client.drop_database(f"test{number}")
"""
# Each contender's part of the test file, and its options.
_CONTENDERS = {
    _SHARDED: (_WITH_MARKERS, []),
    _PLANNED: (_WITH_PLAN, ["--shardlab-plan=plan.yaml"]),
    _PLAIN: (_WITH_DROPS, ["--shardlab-topology=replica-set"]),
}
_ONE_WRITE = "import os, pymongo; pymongo.MongoClient(os.environ['MONGODB_URI']).app.things0.insert_one({})"


class _Suite(NamedTuple):
    tests: int
    collections: int = 2
    workers: int = 0

    def __str__(self) -> str:
        workers = f", {self.workers} workers" if self.workers else ""
        return f"{self.tests:,} tests, {self.collections} collections{workers}"


def suites(runs: int, progress: Progress) -> Figures:
    shapes = [_Suite(100), _Suite(100, collections=10), _Suite(100, workers=2)]
    return _compare(shapes, runs, progress)


def long_suite(runs: int, progress: Progress) -> Figures:
    return _compare([_Suite(1000), _Suite(1000, workers=2)], runs, progress)


def kept_plan(runs: int, progress: Progress) -> Figures:
    figures = Figures("`run --keep` with one write; native ci profile")
    with _project(collections=10) as (folder, variables):
        for name, flags in {"no plan": [], "a plan of 10 collections": ["--plan", "plan.yaml"]}.items():
            progress.say(name)
            words = (SHARDLAB, "run", "--keep", *flags, "--", sys.executable, "-c", _ONE_WRITE)
            run(*words, env=variables, cwd=folder)
            for _ in range(runs):
                figures.record(name, {"seconds": seconds_for(*words, env=variables, cwd=folder)})
    figures.compare("a plan of 10 collections", "seconds", ["no plan"], at_most=1.25)
    return figures


def _compare(shapes: list[_Suite], runs: int, progress: Progress) -> Figures:
    figures = Figures("Seconds for a whole pytest run, with the start of its cluster; native ci profile")
    for contender in (_SHARDED, _PLAIN):
        _seconds(contender, _Suite(1))  # Fills the cache of initial data.
    for suite in shapes:
        for _ in range(runs):
            for contender in _CONTENDERS:
                progress.say(f"{suite}: {contender}")
                figures.record(contender, {str(suite): _seconds(contender, suite)})
        for contender in (_SHARDED, _PLANNED):
            figures.compare(contender, str(suite), [_PLAIN], at_most=0.5)
    return figures


def _seconds(contender: str, suite: _Suite) -> float:
    setup, options = _CONTENDERS[contender]
    with _project(suite.collections) as (folder, variables):
        (folder / "test_suite.py").write_text(_TESTS.format(setup=setup, **suite._asdict()))
        pytest = (sys.executable, "-m", "pytest", "-q", "-n", suite.workers)
        return seconds_for(*pytest, *options, env=variables, cwd=folder)


@contextmanager
def _project(collections: int) -> Iterator[tuple[Path, dict[str, str]]]:
    """A folder with a plan, and the variables that give it clusters of its own."""
    with scratch_folder() as folder:
        lines = [f'  app.things{number}: {{key: "owner:hashed"}}\n' for number in range(collections)]
        (folder / "plan.yaml").write_text("".join(["collections:\n", *lines]))
        variables = {"SHARDLAB_RUNTIME": "native", "SHARDLAB_HOME": str(folder / "home")}
        try:
            yield folder, variables
        finally:
            for cluster in (folder / "home/clusters").glob("*/"):
                run(SHARDLAB, "destroy", "--name", cluster.name, env=variables)
