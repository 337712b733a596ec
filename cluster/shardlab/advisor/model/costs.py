"""What operations cost a shard, in microseconds of CPU time. Pure.

The constants come from `./lab bench --part probes`, which times single kinds of operation on real shards.
Only their ratios count, and only to propose a design. A measurement corrects them: see lab/correcting.py.
"""

from collections.abc import Iterator, Sequence
from statistics import fmean, median
from typing import NamedTuple

from shardlab.workload.operation import Effort, Shape

WRITES = ("insert", "update", "delete", "findAndModify")

# On each shard that an operation reaches.
REQUEST, PIPELINE = 220.0, 420.0
UNLOGGED = 115.0  # The part of REQUEST and PIPELINE that cpuNanos leaves out: the network, and parsing.
SHARDED = 1.2  # The same operations cost this many times as much once they are spread over several shards.
# For each document: examined, fetched through an index, written, and entered in one index.
SCANNED, FETCHED, WRITTEN, INDEXED = 0.55, 1.6, 8.0, 4.5
OWNED = 0.5  # For each document that an index finds: a shard checks by its key that it is no orphan.
# On every shard that is asked, if a write of one document has to look for it on several.
WITHOUT_KEY = 800.0
LONE_WRITE = 320.0  # To make a write outside a transaction durable.
# Every shard of a transaction pays COMMIT. If several write, each of those also pays PREPARE, and the
# transaction's first shard pays COORDINATE.
COMMIT, PREPARE, COORDINATE = 700.0, 550.0, 3000.0
# For each document that a $lookup starts from. A plain $lookup between unsharded collections is a part of the
# query's own plan, and costs PLAIN_JOIN. Any other runs a query for each document, and costs LOCAL_JOIN.
# If that query goes to another shard, both shards also pay REMOTE_JOIN.
PLAIN_JOIN, LOCAL_JOIN, REMOTE_JOIN = 9.0, 35.0, 190.0


class Cost(NamedTuple):
    """Of one operation on one unsharded server."""

    fixed: float  # Every shard that the operation reaches pays this in full.
    reading: float  # This and `writing` are shared among the shards that hold its documents.
    writing: float
    examined: float  # How many documents it examines.
    needed: float  # How many documents it returns or writes.
    commit: float = 0  # On each shard that it writes to, unless it is in a transaction.
    # The next two are multiples of `reading`, and are paid only once the collection is sharded.
    checks: float = 0  # To check that the documents are no orphans.
    fetches: float = 0  # To fetch documents for that check, where the query itself read only an index.
    is_plain_join: bool = False

    @property
    def total(self) -> float:
        return self.fixed + self.reading + self.writing + self.commit

    @property
    def as_queries(self) -> float:
        """What a plain join adds once a side is sharded, and it has to run a query for each document.

        If the log showed the join to cost half of PLAIN_JOIN, say, then this addition is halved too.
        """
        if not self.is_plain_join:
            return 0.0
        return min(self.fixed, PLAIN_JOIN) * (LOCAL_JOIN / PLAIN_JOIN - 1)

    def times(self, fixed: float, documents: float) -> "Cost":
        return self._replace(
            fixed=self.fixed * fixed,
            reading=self.reading * documents,
            writing=self.writing * documents,
            commit=self.commit * fixed,
        )


def counted_cost(shape: Shape, effort: Effort, indexes: int) -> Cost:
    """By the documents that it examines and writes. `indexes` is how many its collection has."""
    examined, keys, returned, written, upserted = (
        total / max(1, effort.operations)
        for total in (effort.examined, effort.keys_examined, effort.returned, effort.written, effort.upserted)
    )
    added_or_removed = written if shape.kind in ("insert", "delete") else upserted
    outside_transactions = fmean(not example.transaction for example in shape.examples)
    fixed = PIPELINE if shape.kind == "aggregate" else REQUEST
    reading = SCANNED * max(examined, keys) + FETCHED * min(examined, keys)
    reads_only_index = keys > 0 and not examined
    found_by_index = keys if reads_only_index else min(examined, keys)
    return Cost(
        fixed=fixed,
        reading=reading,
        writing=WRITTEN * written + INDEXED * indexes * added_or_removed,
        examined=max(examined, keys),
        needed=max(returned, written),
        commit=LONE_WRITE * outside_transactions * min(1, written),
        checks=OWNED * found_by_index / (reading or 1),
        fetches=FETCHED / SCANNED if reads_only_index else 0.0,
    )


def logged_factors(
    shapes: Sequence[Shape], counted: Sequence[tuple[float, float]]
) -> Iterator[tuple[float, float]]:
    """For each shape, two factors that bring its counted cost in line with the CPU time in the log.

    `counted` has each shape's fixed cost and its cost for documents, and the factors are for those two.
    The log's server may be faster or slower than ours, so a shape with the usual ratio gets factors of 1.
    """
    ratios = [
        1e6 * shape.effort.cpu_seconds / max(1, shape.effort.operations) / (sum(parts) - UNLOGGED)
        for shape, parts in zip(shapes, counted, strict=True)
    ]
    # A rare shape is timed with its caches cold, so the commoner half tells the server's speed.
    timed = sorted((-shape.count, ratio) for shape, ratio in zip(shapes, ratios, strict=True) if ratio)
    usual = median(ratio for _, ratio in timed[: len(timed) // 2 + 1]) if timed else 1
    for (fixed, documents), ratio in zip(counted, ratios, strict=True):
        excess = (fixed + documents - UNLOGGED) * (ratio / usual - 1) if ratio else 0
        if excess > 0:
            # The larger part is the likelier to have been counted too low. By least squares, each part
            # takes a share of the excess in proportion to its square.
            step = excess / (fixed**2 + documents**2)
            yield 1 + step * fixed, 1 + step * documents
        else:
            factor = 1 + excess / (fixed + documents)
            yield factor, factor
