"""The workload as requests that can be sent again and again, in the log's proportions. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import cycle
from random import Random

from msgspec.structs import replace

from shardlab.advisor.inputs.examples import examples_for
from shardlab.advisor.inputs.sample import OVERVIEW
from shardlab.advisor.judging.measure import Measure
from shardlab.advisor.lab.copy import FEW_DOCUMENTS, LabCopy, without_output
from shardlab.advisor.lab.documents import DocumentMaker
from shardlab.advisor.lab.mixing import Position, evenly_mixed, position
from shardlab.advisor.model.database import Item
from shardlab.advisor.model.links import Statement
from shardlab.advisor.model.transaction_items import in_transactions
from shardlab.common.connections import Document
from shardlab.keys.fields import field_value, overlap
from shardlab.keys.ranges import named_fields
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.joins import on_collections
from shardlab.workload.operation import Operation, Shape
from shardlab.workload.routing import routed_filter
from shardlab.workload.updates import changed_fields, has_equality
from shardlab.workload.values import matching_values, overlaid, with_values

# Making an example is slow, so each kind gets its part of what a whole measurement sends, and a few more.
_MOST_REQUESTS, _FEWEST_EXAMPLES = 4000, 32


@dataclass(frozen=True, eq=False)
class Kind:
    """One shape outside transactions, or one kind of transaction."""

    count: float  # In the whole workload.
    # What the model counts for it, and which part of each item's operations that is.
    items: Mapping[Item, float]
    shape: Shape | None = None
    transaction: int | None = None  # Its place among the workload's.


@dataclass
class Request:
    kind: Kind
    operations: list[Operation] = field(default_factory=list)
    batch: list[Document] | None = None  # The documents of an insert of several.


@dataclass
class Round:
    """Requests, and what a copy must hold before they are sent."""

    requests: list[Request] = field(default_factory=list)
    documents: dict[str, list[Document]] = field(default_factory=lambda: defaultdict(list))


class Requests:
    def __init__(self, measure: Measure, copy: LabCopy, keys: Mapping[str, ShardKey]) -> None:
        """They are those that `copy` can run, and fit the documents that it holds. `keys` are the copy's."""
        self._measure, self._keys, self._random = measure, keys, Random(0)
        self._maker = cache(
            lambda name: DocumentMaker(
                measure.sampled[name],
                measure.database.models.get(name),
                copy.loaded.get(name, ()),
                keys.get(name),
            )
        )
        self._examples = cache(self._examples_of)
        self._owed: dict[Kind, float] = defaultdict(self._random.random)
        self.kinds = [kind for kind in self._all_kinds() if not any(map(copy.why_not, self._to_check(kind)))]
        self._all_requests = sum(kind.count for kind in self.kinds)

    def counts(self, kinds: Sequence[Kind], size: int) -> Counter[Kind]:
        """How many of each go into the next round.

        A fraction is carried over, so that rare ones get a turn.
        """
        total, counts = sum(kind.count for kind in kinds), Counter[Kind]()
        for kind in kinds:
            whole, self._owed[kind] = divmod(self._owed[kind] + size * kind.count / total, 1)
            counts[kind] = int(whole)
        return +counts

    def round_of(self, counts: Mapping[Kind, int]) -> Round:
        made, kinds = Round(), list(Counter(counts).elements())
        self._random.shuffle(kinds)
        for kind in kinds:
            request = Request(kind)
            for operation, values in next(self._examples(kind)):
                request.operations.append(self._ready(operation, values, kind, made))
            if (
                kind.shape
                and kind.shape.kind == "insert"
                and (size := round(kind.shape.documents / kind.shape.count)) > 1
            ):
                request.batch = self._maker(kind.shape.collection).inserted({}, size)
            made.requests.append(request)
        return made

    def _all_kinds(self) -> Iterator[Kind]:
        measure = self._measure
        for shape, demands in measure.database.by_shape():
            if (outside := 1 - in_transactions(shape, measure.workload)) and not _empties(shape):
                yield Kind(shape.count * outside, dict.fromkeys(demands, outside), shape=shape)
        for number, transaction in enumerate(measure.workload.transactions):
            yield Kind(transaction.count, measure.transaction_items[number], transaction=number)

    def _to_check(self, kind: Kind) -> list[Operation]:
        """Enough of its operations to show every collection that it uses."""
        if kind.shape:
            return kind.shape.examples[:1]
        assert kind.transaction is not None
        return [
            operation
            for example in self._measure.workload.transactions[kind.transaction].examples
            for operation in example
        ]

    def _examples_of(self, kind: Kind) -> Iterator[Sequence[Statement]]:
        """Without end. Every example comes once before any comes twice."""
        if kind.shape is None:
            assert kind.transaction is not None
            examples = self._measure.linking.examples[kind.transaction]
        else:
            sample = self._measure.sampled[self._real(kind.shape.examples[0]).collection].sample
            count = min(OVERVIEW, _FEWEST_EXAMPLES + round(_MOST_REQUESTS * kind.count / self._all_requests))
            has_own = sample and kind.shape.kind != "insert"
            operations = (
                examples_for(kind.shape, sample, count) if sample and has_own else kind.shape.examples
            )
            examples = [[Statement(replace(operation, transaction=None), {})] for operation in operations]
        # Long and short transactions of one kind cost differently, so they are dealt out evenly too.
        return cycle(evenly_mixed(examples, lambda steps: [(len(steps),), *self._position(steps)]))

    def _position(self, statements: Sequence[Statement]) -> Position:
        """That of the first statement which gives the start of its collection's key."""
        for operation, values in statements:
            real = self._real(operation)
            if key := self._keys.get(real.collection):
                document = overlaid(real.document or {}, matching_values(routed_filter(real)) | values)
                if field_value(document, key.fields[0]) is not None:
                    return position(document, key)
        return []

    def _ready(self, operation: Operation, values: Document, kind: Kind, made: Round) -> Operation:
        """With all its values. A document that it needs is added to `made`."""
        real = self._real(operation)
        maker = self._maker(real.collection)
        if operation.kind == "insert":
            return replace(operation, document=maker.inserted({**(operation.document or {}), **values})[0])
        if kind.shape is None:
            operation = with_values(operation, maker.matching(values))
            real = self._real(operation)
        query = routed_filter(real)
        wanted = matching_values(query)
        equal = {name: value for name, value in wanted.items() if has_equality(query, name)}
        if equal and _finds_documents(kind.shape) and (_uses_up(real) or maker.is_missing(equal)):
            made.documents[real.collection].append(maker.matching(wanted))
        return without_output(operation)

    def _real(self, operation: Operation) -> Operation:
        """On the collection below, if it reads a view."""
        return on_collections(operation, self._measure.schemas)[0]


def _finds_documents(shape: Shape | None) -> bool:
    """Whether most of its operations found one, as far as the log tells."""
    if shape is None or not shape.effort.operations:
        return True
    effort = shape.effort
    return (
        2 * (max(effort.examined, effort.keys_examined, effort.written) - effort.upserted)
        >= effort.operations
    )


def _uses_up(operation: Operation) -> bool:
    """Whether its document no longer matches afterwards, as when a job is claimed or deleted."""
    if operation.kind == "delete" or (operation.kind == "findAndModify" and operation.update is None):
        return True
    asked = list(named_fields(operation.filter))
    return any(overlap(changed, name) for changed in changed_fields(operation) for name in asked)


def _empties(shape: Shape) -> bool:
    """A delete of many documents at a time would soon empty the sample."""
    is_few = shape.effort.operations > 0 and shape.effort.written <= FEW_DOCUMENTS * shape.effort.operations
    return shape.kind == "delete" and shape.examples[0].multi and not is_few
