"""From a sample and a workload to advice on one collection, with a replay where a log gives no costs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from statistics import fmean

from bson.errors import BSONError
from msgspec.structs import replace
from pymongo.errors import OperationFailure

from shardlab.advisor.inputs.examples import examples_for
from shardlab.advisor.inputs.goal import Goal
from shardlab.advisor.inputs.sample import Sample
from shardlab.advisor.judging.advice import Advice
from shardlab.advisor.model.collection import FRESH_SHARE, CollectionModel
from shardlab.advisor.model.costs import WRITES
from shardlab.advisor.model.demands import assumed_inserts, demands_of, work_to_assume
from shardlab.advisor.model.survey import Sorter
from shardlab.common.connections import Documents
from shardlab.keys.schema import CollectionSchema
from shardlab.sharding.explain import explain_command
from shardlab.workload.commands import command_of
from shardlab.workload.operation import Effort, Operation, Shape
from shardlab.workload.refusals import Version
from shardlab.workload.values import known_values

_FIRST_BATCH = 101  # MongoDB's own. A query that is only written down is taken to ask for no more.
_RUNS = 3


def advise(
    sample: Sample,
    goal: Goal,
    sorter: Sorter,
    replayed: Callable[[Shape], Effort],
    version: Version = (8, 0),
    schema: CollectionSchema | None = None,
    fresh_share: float = FRESH_SHARE,
) -> Advice:
    """`schema` replaces the sample's own."""
    schema, name = schema or sample.schema, goal.collection
    shapes = [each if each.collection else _on(name, each) for each in goal.shapes]
    schemas, documents = {**goal.schemas, name: schema}, {name: sample.source_documents}
    demands = demands_of(
        shapes, schemas, documents, lambda each: (replayed if each.collection == name else least_effort)(each)
    )[name]
    if not any(each.shape.kind == "insert" for each in demands):
        demands.append(assumed_inserts(name, len(schema.indexes), work_to_assume({name: demands})))
    return Advice(CollectionModel(sample, demands, schema, fresh_share), goal, sorter, version)


def _on(name: str, shape: Shape) -> Shape:
    return replace(
        shape, collection=name, examples=[replace(each, collection=name) for each in shape.examples]
    )


def used_fields(shapes: Sequence[Shape]) -> set[str]:
    """Those of which logged operations ask for several values."""
    first: dict[str, object] = {}
    logged = (
        known_values(each) for shape in shapes if not shape.name for each in shape.examples[:_FIRST_BATCH]
    )
    return {
        field
        for values in logged
        for field, value in values.items()
        if first.setdefault(field, value) != value
    }


def least_effort(shape: Shape) -> Effort:
    """Of an operation on one document, or of an insert."""
    writes = shape.kind in WRITES
    found = shape.kind != "insert"
    written = round(max(1, shape.documents / shape.count)) * writes
    return Effort(operations=1, examined=found, keys_examined=found, returned=not writes, written=written)


class Replayed:
    """What shapes examine on a small copy of the sample, scaled up to the source."""

    def __init__(self, sample: Sample, scratch: Callable[[str], Documents]) -> None:
        """`scratch` gives an empty collection for a name, when one is first needed."""
        self._sample, self._scratch = sample, scratch
        self._copy: Documents | None = None

    def __call__(self, shape: Shape) -> Effort:
        least = least_effort(shape)
        # One written-down value tells nothing of how many documents such a query finds.
        if shape.kind == "insert" or (shape.name and shape.has_values and shape.kind != "aggregate"):
            return least
        with suppress(OperationFailure, BSONError, OverflowError):
            runs = [self._run(each, shape) for each in examples_for(shape, self._sample, _RUNS)]
            examined, matched = (max(1, round(fmean(each))) for each in zip(*runs, strict=True))
            returned, written = matched * least.returned * (shape.kind == "find"), matched * least.written
            return Effort(
                operations=1, examined=examined, keys_examined=matched, returned=returned, written=written
            )
        return least

    def _run(self, operation: Operation, shape: Shape) -> tuple[float, float]:
        copy, is_one = self._loaded(shape.collection), operation.kind in WRITES and not operation.multi
        limit = (
            1
            if is_one
            else operation.limit
            or next((each["$limit"] for each in operation.pipeline if "$limit" in each), None)
        )
        find = Operation(
            collection=copy.full_name, kind="find", filter=operation.filter, collation=operation.collation
        )
        run = explain_command(copy.database.client, copy.database.name, command_of(find))
        # The first document is the one that the example was made from.
        examined, matched = (
            each + max(0, each - 1) * (self._scale - 1) for each in (run.docs_examined, run.returned)
        )
        is_page = shape.name and operation.kind == "find"
        wanted = min(matched, limit or (_FIRST_BATCH if is_page else matched))
        # A written-down query is taken to have an index, since the data may have come without its own.
        return (
            wanted if shape.name or examined <= matched else examined * (wanted + 1) / (matched + 1)
        ), wanted

    def _loaded(self, name: str) -> Documents:
        if self._copy is None:
            self._copy, overview = self._scratch(name), self._sample.overview()
            self._scale = self._sample.source_documents / len(overview)
            self._copy.insert_many(overview)
            for index in self._sample.schema.all_indexes:
                with suppress(OperationFailure):
                    self._copy.create_index(list(index.parts))
        return self._copy
