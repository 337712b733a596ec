"""What `compare` costs, and how near its model is to real clusters of many shards."""

import json
import math
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from benchmarks.advisor.ingredients import Document, Workload, at, by, skewed, token
from benchmarks.advisor.verdicts import as_file
from benchmarks.beside_release import beside_the_release, running_lab, time_it
from benchmarks.figures import Figures
from benchmarks.machine import SHARDLAB
from shardlab import Cluster
from shardlab.advisor.comparing import compare
from shardlab.progress import Progress

_DOCUMENTS = 50_000
_CHECKED_KEYS = ("tenant:1,created:1", "tenant:1,number:hashed", "customer:hashed")


def _orders(random: Random) -> Iterator[Document]:
    tenant = skewed(random, 400, 0.25)
    for place in count():
        yield {
            "tenant": tenant(),
            "number": place,
            "customer": f"c{random.randrange(20_000)}",
            "product": random.randrange(3000),
            "coupon": token(random),
            "status": random.choice(["open", "paid"]),
            "created": at(place),
        }


ORDERS = Workload(
    name="orders",
    why="Eight fields, and a tenant with a quarter of the data.",
    make=_orders,
    queries=[
        by("tenant", sort={"created": -1}, limit=20),
        by("tenant", "number", weight=2),
        by("customer", weight=0.3),
    ],
    sound=[],
    harmful=[],
    proposed=[],
)


def search(runs: int, progress: Progress) -> Figures:
    figures = Figures(f"compare of 120 keys on {_DOCUMENTS:,} documents, on a running native cluster")
    queries = [word for query in ORDERS.queries for word in ("--query", json.dumps(query))]
    with TemporaryDirectory() as folder:

        def words(documents: int) -> list[object]:
            path = as_file(ORDERS, Path(folder), documents)["file"]
            return ["compare", "--file", path, "--sample", documents, *queries]

        beside_the_release(words(_DOCUMENTS), runs, figures, progress, at_most=0.5)
        with running_lab([SHARDLAB]) as today:
            large = [*today, *words(10 * _DOCUMENTS)]
            time_it(figures, "ten times", large, progress)
            time_it(figures, "ten times, not measured", [*large, "--skip-measurement"], progress)
    figures.hold("ten times, not measured", "peak MB", at_most=400)
    n_log_n = round(10 * math.log(10 * _DOCUMENTS, _DOCUMENTS), 1)
    figures.compare("ten times", "seconds", ["today"], at_most=n_log_n)
    return figures


def model(runs: int, progress: Progress, sizes: tuple[int, ...] = (4, 8, 16)) -> Figures:
    """Shares are in points. Reach is the mean part of the cluster that the same runs of the queries ask."""
    figures = Figures("The model against real one-member shards")
    with TemporaryDirectory() as folder:
        source = as_file(ORDERS, Path(folder), 5000)
        for shards in sizes:
            began = time.perf_counter()
            with Cluster.start(runtime="native", profile="ci", shards=shards) as cluster:
                result = compare(
                    **source,
                    keys=_CHECKED_KEYS,
                    queries=ORDERS.queries,
                    name=cluster.name,
                    skip_measurement=True,
                )
            progress.say(f"{shards} shards took {time.perf_counter() - began:.0f} s")
            for candidate in result.candidates:
                if (check := candidate.model_check) is None:
                    raise AssertionError(f"{candidate.label} was not tried: {candidate.findings}")
                row = f"{shards} shards, {candidate.label}"
                pairs = {
                    "writes": (check.modelled_writes, check.measured_writes),
                    "reach": (check.modelled_reach or 0, check.measured_reach or 0),
                }
                for name, (modelled, measured) in pairs.items():
                    figures.record(
                        row, {name: 100 * measured, f"{name} error": 100 * abs(modelled - measured)}
                    )
                    figures.hold(row, f"{name} error", at_most=3)
    return figures
