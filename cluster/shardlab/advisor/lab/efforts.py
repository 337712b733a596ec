"""How many documents an operation examines, as a server counts them on a copy of the sample."""

from collections.abc import Mapping
from contextlib import suppress
from statistics import fmean

from bson.errors import BSONError
from pymongo.errors import OperationFailure

from shardlab.advisor.inputs.collections import Sampled
from shardlab.advisor.inputs.examples import examples_for
from shardlab.advisor.inputs.sample import OVERVIEW
from shardlab.advisor.lab.cluster import RunningLab
from shardlab.advisor.lab.copy import LabCopy
from shardlab.advisor.model.costs import WRITES
from shardlab.advisor.model.demands import least_effort, limit_of
from shardlab.workload.operation import Effort, Operation, Shape

_FIRST_BATCH = 101  # MongoDB's own. A query that is only written down is taken to ask for no more.


class Efforts:
    """For workloads that do not tell: written-down queries, $queryStats and recordings."""

    def __init__(self, lab: RunningLab, sampled: Mapping[str, Sampled]) -> None:
        self._copy = LabCopy(lab, sampled)
        # A search for changes of code asks again about every shape that it left alone. Each shape is kept
        # beside its effort, so that no other object gets its id.
        self._known: dict[int, tuple[Shape, Effort]] = {}

    def __call__(self, shape: Shape) -> Effort:
        if id(shape) not in self._known:
            self._known[id(shape)] = shape, self._effort(shape)
        return self._known[id(shape)][1]

    def _effort(self, shape: Shape) -> Effort:
        """Scaled up from the copy to the source."""
        least, sampled = least_effort(shape), self._copy.sampled.get(shape.collection)
        # One written-down value tells nothing of how many documents such a query finds.
        is_one_case = shape.name and shape.has_values and shape.kind != "aggregate"
        if sampled is None or sampled.sample is None or shape.kind == "insert" or is_one_case:
            return least
        if shape.collection not in self._copy.loaded.keys() | self._copy.unbuilt.keys():
            self._copy.create_all([shape.collection])
            self._copy.load_samples({shape.collection: OVERVIEW})
        with suppress(OperationFailure, BSONError, OverflowError, KeyError):
            scale = sampled.documents / len(self._copy.loaded[shape.collection])
            runs = [self._run(example, shape, scale) for example in examples_for(shape, sampled.sample)]
            examined, matched = (max(1, round(fmean(figures))) for figures in zip(*runs, strict=True))
            returned = matched if shape.kind == "find" else 0
            written = matched * least.written
            return Effort(
                operations=1, examined=examined, keys_examined=matched, returned=returned, written=written
            )
        return least

    def _run(self, operation: Operation, shape: Shape, scale: float) -> tuple[float, float]:
        """How many documents it examines, and how many it needs."""
        find = Operation(
            collection=shape.collection, kind="find", filter=operation.filter, collation=operation.collation
        )
        work = self._copy.work(find)
        counts = sum(part.docs_examined for part in work), sum(part.returned for part in work)
        # The first document is the one that the example was made from, and stands for no others.
        examined, matched = (count + max(0, count - 1) * (scale - 1) for count in counts)
        limit = 1 if operation.kind in WRITES and not operation.multi else limit_of(operation)
        is_page = shape.name and operation.kind == "find"
        wanted = min(matched, limit or (_FIRST_BATCH if is_page else matched))
        # A written-down query is taken to have an index, since the data may have come without its own.
        if shape.name or examined <= matched:
            return wanted, wanted
        return examined * (wanted + 1) / (matched + 1), wanted
