"""Running each shape of operation on the lab's copy, and recording what MongoDB did."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import cycle, islice, zip_longest

from bson import ObjectId
from msgspec.structs import replace
from pymongo.errors import DuplicateKeyError, ExecutionTimeout, OperationFailure

from shardlab.advisor.lab.copy import FEW_DOCUMENTS, OPERATION_MILLISECONDS, LabCopy, error_name
from shardlab.advisor.lab.documents import DocumentMaker
from shardlab.common.connections import Document, Documents
from shardlab.keys.fields import field_value
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.chunks import holders
from shardlab.sharding.scratch import DUPLICATE_KEY
from shardlab.workload.joins import on_collections
from shardlab.workload.operation import Operation, Shape
from shardlab.workload.refusals import Version
from shardlab.workload.routing import Outcome, Routing, route, routed_filter
from shardlab.workload.updates import (
    UNKNOWN,
    Change,
    equal_value,
    has_equality,
    saves_whole,
    shape_changes,
    written_value,
)
from shardlab.workload.values import matching_values, with_values

WORST_FIRST: tuple[Outcome, ...] = ("refused", "scatter", "not-judged", "targeted", "unsharded")
_ATTEMPTS = 3


@dataclass
class ReplayedExample:
    """One example's replay. `parts` are its own operation on a real collection, then its joins."""

    parts: list[tuple[Operation, Routing]] = field(default_factory=list)
    unjudged: str = ""
    refusal: str = ""  # The error's name.
    error_code: int | None = None
    found: bool = False
    shards: int | None = None
    changes_key: bool = False

    @property
    def outcome(self) -> Outcome:
        if self.unjudged:
            return "not-judged"
        if self.refusal:
            return "refused"
        direct, *joins = (routing.outcome for _, routing in self.parts)
        # A targeted join does not make a read of an unsharded collection a targeted one.
        return min([direct, *(join for join in joins if join != "targeted")], key=WORST_FIRST.index)


class Replayer:
    def __init__(
        self, copy: LabCopy, unsharded: Callable[[], LabCopy], keys: Mapping[str, ShardKey], version: Version
    ) -> None:
        """What fails on the `unsharded` copy as well is not refused because of sharding."""
        self.copy, self.unsharded, self.keys, self.version = copy, unsharded, keys, version
        self.sampled, self.schemas = copy.sampled, copy.schemas
        self._maker = cache(lambda name: DocumentMaker(self.sampled[name]))
        self._holders = cache(
            lambda name: len(holders(copy.client, copy.namespace(name))) if name in keys else 1
        )

    def replay(self, shape: Shape, count: int) -> list[ReplayedExample]:
        """Some operations are refused only in a transaction, so both kinds of example take turns."""
        outside = [example for example in shape.examples if not example.transaction]
        inside = [example for example in shape.examples if example.transaction]
        examples = [example for pair in zip_longest(outside, inside) for example in pair if example]
        has_values = shape.has_values and (shape.kind != "insert" or examples[0].document)
        key, width = self.keys.get(shape.collection), self._width(shape.collection)
        changed = {shape_changes(shape, field, width) for field in key.fields} if key else set()
        # An example without values gets new ones from the sample each time, so it is worth repeating.
        chosen = islice(examples if has_values else cycle(examples), count)
        return [self._replay_example(example, changed) for example in chosen]

    def filled(self, operation: Operation, given: Document | None = None) -> Operation:
        """The operation with a sampled document's values where it lacks any. `given` are used first."""
        name = on_collections(operation, self.schemas)[0].collection
        return with_values(operation, self._maker(name).like(given or {}), self.sampled[name].picks)

    def prepare(self, copy: LabCopy, operation: Operation, given: Document | None = None) -> bool:
        """Give it a document to find, or room for the one it inserts. Returns whether that worked."""
        real = on_collections(operation, self.schemas)[0]
        documents = copy.documents(real.collection)
        with suppress(OperationFailure):  # The replay itself tells what is wrong with the operation.
            if real.kind != "insert":
                return self._provide(documents, real, (given or {}) | self._key_before(real))
            new = {"_id": ObjectId(), **(real.document or {})}
            # Inserting the document clears its unique values' way, and deleting it leaves that way clear.
            if not self.schemas[real.collection].time_field and _put(documents, new):
                documents.delete_many({"_id": {"$eq": new["_id"]}})
        return real.kind == "insert"

    def takes_an_id_twice(self, name: str) -> bool:
        """Whether the lab stores two documents with one _id."""
        documents, identity = self.copy.documents(name), ObjectId()
        for document in self.sampled[name].picks[:FEW_DOCUMENTS]:
            with suppress(OperationFailure):
                documents.delete_many({"_id": {"$eq": document.get("_id")}})
                documents.insert_one(document | {"_id": identity})
        return documents.count_documents({"_id": identity}) > 1

    def _provide(self, documents: Documents, operation: Operation, holding: Document) -> bool:
        """The document must match the filter, and have the values of `holding`."""
        query = routed_filter(operation)
        wanted = {"$and": [query, *({name: {"$eq": value}} for name, value in holding.items())]}

        def has_match() -> bool:
            options = {"collation": operation.collation, "max_time_ms": OPERATION_MILLISECONDS}
            return documents.find_one(wanted, {"_id": 1}, **options) is not None

        if has_match():
            return True
        _put(documents, self._maker(operation.collection).like(matching_values(query) | holding))
        return has_match()

    def failure(self, attempt: Callable[[LabCopy], object]) -> tuple[OperationFailure | None, bool]:
        """The error under the plan, if any, and whether it comes without the plan too."""
        if (error := _error_of(lambda: attempt(self.copy))) is None:
            return None, False
        return error, _error_of(lambda: attempt(self.unsharded())) is not None

    def _replay_example(self, example: Operation, changed: set[Change]) -> ReplayedExample:
        if why := self.copy.why_not(example):
            return ReplayedExample(unjudged=why)
        operation, run = self.filled(example), ReplayedExample()

        def attempt(copy: LabCopy) -> None:
            run.found |= self.prepare(copy, operation)
            with copy.transaction() if operation.transaction else nullcontext() as session:
                copy.run(cut_short(operation), session)

        real = on_collections(operation, self.schemas)[0]
        key = self.keys.get(real.collection)
        run.changes_key = "yes" in changed
        run.shards = self.copy.reached(operation) if key and real.kind != "insert" else None
        error, fails_unsharded = self.failure(attempt)
        if error and fails_unsharded:
            return ReplayedExample(unjudged=f"fails in the lab without sharding too: {error_name(error)}")
        if error:
            run.refusal, run.error_code = error_name(error), error.code
        for place, part in enumerate(on_collections(example, self.schemas)):
            is_join = place > 0 or part.via not in (None, "mapReduce")
            shards = self._join_reach(part) if is_join else run.shards
            run.parts.append((part, self._routing(part, shards, error)))
        return run

    def _routing(self, part: Operation, shards: int | None, error: OperationFailure | None) -> Routing:
        name = part.collection
        routing = route(part, self.keys.get(name), self.schemas.get(name), self.version)
        if error and routing.refusal:
            return replace(routing, outcome="refused", reason=routing.refusal.reason)
        return routing.observed(shards, self._holders(name))

    def _join_reach(self, join: Operation) -> int | None:
        """A shard routes a join's query as mongos would route the same query."""
        if join.collection not in self.keys or join.kind == "insert":
            return None
        query = {name: value for name, value in routed_filter(join).items() if name != "$expr"}
        alone = Operation(collection=join.collection, kind="find", filter=query, collation=join.collation)
        return self.copy.reached(self.filled(alone))

    def _width(self, name: str) -> int:
        """How many fields a document of the collection has."""
        return len(next(iter(self.sampled[name].picks), {})) if name in self.sampled else 0

    def _key_before(self, write: Operation) -> Document:
        """The key that the document had before an update. A dump made after the log has only the new one."""
        if (key := self.keys.get(write.collection)) is None:
            return {}
        before = {}
        for name in key.fields:
            value = written_value(write, name)
            if value is UNKNOWN or value is None or name == "_id":
                continue
            if has_equality(write.filter, name):
                before[name] = equal_value(write.filter, name)
            elif saves_whole(write, self._width(write.collection)):
                before[name] = value
            else:  # The update changes the key, so any other sampled value will do.
                sampled = (field_value(document, name) for document in self.sampled[write.collection].picks)
                before[name] = next((other for other in sampled if other != value), None)
        return before


def tally(runs: Iterable[ReplayedExample]) -> dict[int, int]:
    return dict(sorted(Counter(run.shards for run in runs if run.shards and not run.refusal).items()))


def worst(runs: Sequence[ReplayedExample]) -> ReplayedExample:
    """An example that could not be judged speaks for its shape only if none could."""
    return min(
        [run for run in runs if not run.unjudged] or runs, key=lambda run: WORST_FIRST.index(run.outcome)
    )


def _error_of(attempt: Callable[[], object]) -> OperationFailure | None:
    """The refusal, if there is one.

    A timeout is none, as the server had accepted the operation. Nor is a duplicate key, which the replay's
    own documents cause.
    """
    for left in reversed(range(_ATTEMPTS)):
        try:
            attempt()
        except ExecutionTimeout:
            break
        except OperationFailure as error:
            if left and error.has_error_label("TransientTransactionError"):
                continue
            return None if error.code == DUPLICATE_KEY else error
        break
    return None


def cut_short(operation: Operation) -> Operation:
    """Some stages cost a query or a write for each document, and a few documents show as much as all."""
    stages = operation.pipeline
    for place, stage in enumerate(stages):
        if stage.keys() & {"$lookup", "$graphLookup", "$facet", "$merge"}:
            return replace(operation, pipeline=[*stages[:place], {"$limit": FEW_DOCUMENTS}, *stages[place:]])
    return operation


def _put(documents: Documents, document: Document) -> bool:
    """Insert it, and delete the documents whose unique values stand in its way."""
    for _ in range(_ATTEMPTS + 1):
        try:
            return documents.insert_one(document).acknowledged
        except DuplicateKeyError as error:
            if not (taken := (error.details or {}).get("keyValue")):
                break
            documents.delete_many({name: {"$eq": value} for name, value in taken.items()})
    return False
