"""Missing indexes, tried on the unsharded copy. They are a far cheaper cure than shards."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from pymongo.errors import OperationFailure

from shardlab.advisor.judging.measure import Measure
from shardlab.advisor.judging.ranking import WORTH_A_COPY
from shardlab.advisor.lab.copy import LabCopy, without_output
from shardlab.advisor.model import costs
from shardlab.advisor.model.candidates import index_for
from shardlab.advisor.model.chance import RARE
from shardlab.advisor.model.demands import Demand
from shardlab.keys.indexes import Index
from shardlab.workload.operation import Operation

_FEWER = 10  # An index counts if the operation then examines so many times fewer documents.
_EXAMPLES = 5


class TriedIndex(NamedTuple):
    collection: str
    built: Index
    demands: list[Demand]  # Those that it helps.
    examined: tuple[int, int]  # By some of their examples in the lab: without the index, and with it.
    saved: float  # The part of one server's work, less what it adds to writes.


def useful_indexes(
    measure: Measure, unsharded: Callable[[], LabCopy], filled: Callable[[Operation], Operation]
) -> list[TriedIndex]:
    """The best first, or none if together they gain little.

    `filled` gives an operation the values it lacks.
    """
    wanted: dict[tuple[str, Index], list[Demand]] = defaultdict(list)
    for demand in _wasteful(measure):
        name = demand.shape.collection
        # A field whose name is a value from the data, as in votes.ann, is no field to index.
        index, mask = index_for(filled(demand.example)), measure.workload.mask(name)
        if index and all(mask(field) == field for field in index.fields):
            wanted[name, index].append(demand)
    trials = (_tried(measure, unsharded(), *named, demands, filled) for named, demands in wanted.items())
    useful = sorted(
        (tried for tried in trials if tried and tried.saved >= RARE), key=lambda tried: -tried.saved
    )
    return useful if speedup_from(useful) >= WORTH_A_COPY else []


def speedup_from(indexes: Sequence[TriedIndex]) -> float:
    """On one server."""
    return 1 / (1 - sum(tried.saved for tried in indexes))


def _wasteful(measure: Measure) -> Iterator[Demand]:
    """Plain operations that spend a noticeable part of all work on documents that they do not need."""
    for name, demands in measure.database.demands.items():
        schema = measure.schemas.get(name)
        if schema is None or schema.time_field:
            continue
        for demand in demands:
            cost, example = demand.cost, demand.example
            is_plain = demand.origin and not (example.via or example.collation)
            is_wasteful = cost.examined > _FEWER * max(1, cost.needed)
            if (
                is_plain
                and is_wasteful
                and demand.shape.count * cost.reading >= RARE * measure.database.one_server
            ):
                yield demand


def _tried(
    measure: Measure,
    copy: LabCopy,
    name: str,
    index: Index,
    demands: Sequence[Demand],
    filled: Callable[[Operation], Operation],
) -> TriedIndex | None:
    """None if the server refuses the index, or if its planner gains little from it."""

    def examined(demand: Demand) -> int:
        runs = (
            copy.explain(without_output(filled(example))) for example in demand.shape.examples[:_EXAMPLES]
        )
        return sum(max(run.docs_examined, run.keys_examined) for run in runs)

    if copy.why_not(demands[0].example):
        return None
    with suppress(OperationFailure):
        before = {demand: examined(demand) for demand in demands}
        built = copy.documents(name).create_index(list(index.parts), name="shardlab_tried")
        try:
            after = {demand: examined(demand) for demand in demands}
        finally:
            copy.documents(name).drop_index(built)
        helped = [demand for demand in demands if _FEWER * after[demand] < before[demand]]
        saved = sum(_saved(demand, after[demand] / before[demand]) for demand in helped) - _upkeep(
            measure, name
        )
        totals = sum(before[demand] for demand in helped), sum(after[demand] for demand in helped)
        return TriedIndex(name, index, helped, totals, saved / measure.database.one_server)
    return None


def _saved(demand: Demand, left_in_lab: float) -> float:
    """However little the lab examined, production still examines the documents that it needs."""
    cost = demand.cost
    return demand.shape.count * cost.reading * (1 - max(left_in_lab, cost.needed / cost.examined))


def _upkeep(measure: Measure, name: str) -> float:
    """At most: every written document changes an entry of the index."""
    writes = (demand for demand in measure.database.demands[name] if demand.shape.kind in costs.WRITES)
    return costs.INDEXED * sum(demand.shape.count * demand.cost.needed for demand in writes)
