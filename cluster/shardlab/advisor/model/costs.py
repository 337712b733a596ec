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
UNLOGGED = 115.0  # The part of those that cpuNanos leaves out: the network, and parsing.
SHARDED = 1.2  # Times as much, when the same operations are spread over several shards.
# For each document: examined, fetched through an index, written, and entered in one index.
SCANNED, FETCHED, WRITTEN, INDEXED = 0.55, 1.6, 8.0, 4.5
OWNED = 0.5  # For each document that an index finds: a shard checks by its key that it is no orphan.
# On every shard that is asked, if a write of one document has to look for it on several.
WITHOUT_KEY = 800.0
LONE_WRITE = 320.0  # To make a write outside a transaction durable.
# On each shard of a transaction; more on each that writes, if several do; and on the first.
COMMIT, PREPARE, COORDINATE = 700.0, 550.0, 3000.0
# For each document that a $lookup starts from. Only a plain one between unsharded collections is a part of
# the query's own plan. Any other runs a query for each, which may cost more on each side of the network.
PLAIN_JOIN, LOCAL_JOIN, REMOTE_JOIN = 9.0, 35.0, 190.0


class Cost(NamedTuple):
    """Of one operation on one unsharded server."""

    fixed: float  # Every shard that it reaches pays this,
    reading: float  # and these fall where its documents lie.
    writing: float
    examined: float  # Documents.
    needed: float  # Those that it returns or writes.
    commit: float = 0  # On each shard that it writes to, unless it is in a transaction.
    # As multiples of `reading`: to check for orphans, and to fetch for that what only an index was read for.
    checks: float = 0
    fetches: float = 0
    is_plain_join: bool = False

    @property
    def total(self) -> float:
        return self.fixed + self.reading + self.writing + self.commit

    @property
    def as_queries(self) -> float:
        """What a join adds once a side is sharded. If the log found it cheaper than counted, so is this."""
        return self.is_plain_join * min(self.fixed, PLAIN_JOIN) * (LOCAL_JOIN / PLAIN_JOIN - 1)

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
        each / max(1, effort.operations)
        for each in (effort.examined, effort.keys_examined, effort.returned, effort.written, effort.upserted)
    )
    new = written if shape.kind in ("insert", "delete") else upserted
    alone = fmean(not each.transaction for each in shape.examples)
    fixed = PIPELINE if shape.kind == "aggregate" else REQUEST
    reading = SCANNED * max(examined, keys) + FETCHED * min(examined, keys)
    return Cost(
        fixed,
        reading,
        WRITTEN * written + INDEXED * indexes * new,
        max(examined, keys),
        max(returned, written),
        LONE_WRITE * alone * min(1, written),
        OWNED * min(examined or keys, keys) / (reading or 1),
        FETCHED / SCANNED * (keys > 0 and not examined),
    )


def logged_factors(
    shapes: Sequence[Shape], counted: Sequence[tuple[float, float]]
) -> Iterator[tuple[float, float]]:
    """How much dearer each shape's two parts, fixed and for documents, were by cpuNanos than counted.

    The log's server may be faster or slower, so the usual shape counts as neither dearer nor cheaper.
    """
    ratios = [
        1e6 * shape.effort.cpu_seconds / max(1, shape.effort.operations) / (sum(parts) - UNLOGGED)
        for shape, parts in zip(shapes, counted, strict=True)
    ]
    # A rare shape is timed with its caches cold, so the commoner half tells the server's speed.
    timed = sorted((-shape.count, ratio) for shape, ratio in zip(shapes, ratios, strict=True) if ratio)
    usual = median(ratio for _, ratio in timed[: len(timed) // 2 + 1]) if timed else 1
    for (fixed, documents), ratio in zip(counted, ratios, strict=True):
        more = (fixed + documents - UNLOGGED) * (ratio / usual - 1) if ratio else 0
        # The larger part is the likelier to have been counted too low: this is least squares.
        up, down = more / (fixed**2 + documents**2), 1 + more / (fixed + documents)
        yield (1 + up * fixed, 1 + up * documents) if more > 0 else (down, down)
