"""Running each shape of operation on the lab's copy, and recording what MongoDB did."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from itertools import cycle, islice, zip_longest

from msgspec.structs import replace
from pymongo.errors import ExecutionTimeout, OperationFailure

from shardlab.advisor.inputs.collections import Sampled
from shardlab.advisor.lab.copy import DUPLICATE_KEY, LabCopy
from shardlab.advisor.trials.probes import error_name
from shardlab.common.connections import Document
from shardlab.keys.fields import field_value
from shardlab.keys.shard_key import ShardKey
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
from shardlab.workload.values import with_values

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
        if self.unjudged or self.refusal:
            return "not-judged" if self.unjudged else "refused"
        outcomes = [
            routing.outcome
            for place, (_, routing) in enumerate(self.parts)
            if not place or routing.outcome != "targeted"
        ]
        return min(outcomes, key=WORST_FIRST.index)


class Replayer:
    def __init__(
        self,
        copy: LabCopy,
        stack: ExitStack,
        sampled: Mapping[str, Sampled],
        keys: Mapping[str, ShardKey],
        version: Version,
    ) -> None:
        self.copy, self.sampled, self.keys, self.version = copy, sampled, keys, version
        self.schemas = {name: each.schema for name, each in sampled.items()}
        self._stack = stack

    @cached_property
    def unsharded(self) -> LabCopy:
        """What fails here as well is not refused because of sharding."""
        twin = LabCopy(self.copy.client, self._stack, self.sampled)
        twin.create()
        return twin

    def replay(self, shape: Shape, count: int) -> list[ReplayedExample]:
        """Some operations are refused only in a transaction, so both kinds of example take turns."""
        sides = (
            [each for each in shape.examples if bool(each.transaction) == side] for side in (False, True)
        )
        examples = [each for pair in zip_longest(*sides) for each in pair if each]
        has_values = shape.has_values and (shape.kind != "insert" or examples[0].document)
        key, width = self.keys.get(shape.collection), self._width(shape.collection)
        changed = {shape_changes(shape, field, width) for field in key.fields} if key else set()
        return [
            self._one(each, changed) for each in islice(examples if has_values else cycle(examples), count)
        ]

    def why_not(self, operation: Operation) -> str:
        """Why the operation cannot be replayed, if it cannot."""
        parts = on_collections(operation, self.schemas)
        if not parts:
            return "reads no documents, so no key bears on it"
        for name in (
            operation.collection,
            *(part.collection for part in parts if part.via not in ("out", "merge")),
        ):
            if name not in self.sampled:
                return f"uses {name}, which is not in the data"
            if name in self.copy.unbuilt:
                return f"uses {name}, which the lab could not create: {self.copy.unbuilt[name]}"
        return ""

    def filled(self, operation: Operation, given: Document | None = None) -> Operation:
        name = on_collections(operation, self.schemas)[0].collection
        return with_values(operation, self.copy.document_with(name, given or {}), self.sampled[name].picks)

    def prepare(self, copy: LabCopy, operation: Operation, given: Document | None = None) -> bool:
        """Returns whether the operation has a document to find."""
        own = on_collections(operation, self.schemas)[0]
        if own.kind != "insert":
            return copy.provide(own, (given or {}) | self._key_before(own))
        copy.make_room(own)
        return True

    def failure(self, attempt: Callable[[LabCopy], object]) -> tuple[OperationFailure | None, bool]:
        """The error under the plan, if any, and whether it comes without the plan too."""
        if (error := _error_of(lambda: attempt(self.copy))) is None:
            return None, False
        return error, _error_of(lambda: attempt(self.unsharded)) is not None

    def _one(self, example: Operation, changed: set[Change]) -> ReplayedExample:
        if why := self.why_not(example):
            return ReplayedExample(unjudged=why)
        operation, run = self.filled(example), ReplayedExample()

        def attempt(copy: LabCopy) -> None:
            run.found |= self.prepare(copy, operation)
            with copy.transaction() if operation.transaction else nullcontext() as session:
                copy.run(operation, session)

        own = on_collections(operation, self.schemas)[0]
        key = self.keys.get(own.collection)
        run.changes_key = "yes" in changed
        if changed - {"no"} and not operation.multi and not operation.transaction:
            # Drivers send it as a retryable write, which may change a key just as a transaction may.
            operation = replace(operation, transaction="retryable")
        run.shards = self.copy.reached(operation) if key and own.kind != "insert" else None
        error, anyway = self.failure(attempt)
        if error and anyway:
            return ReplayedExample(unjudged=f"fails in the lab without sharding too: {error_name(error)}")
        if error:
            run.refusal, run.error_code = error_name(error), error.code
        for place, part in enumerate(on_collections(example, self.schemas)):
            is_own = not place and part.via in (None, "mapReduce")
            run.parts.append(
                (part, self._routing(part, run.shards if is_own else self._join_reach(part), error))
            )
        return run

    def _routing(self, part: Operation, shards: int | None, error: OperationFailure | None) -> Routing:
        name = part.collection
        routing = route(part, self.keys.get(name), self.schemas.get(name), self.version)
        if error and routing.refusal:
            return replace(routing, outcome="refused", reason=routing.refusal.reason)
        return routing.observed(shards, self.copy.holders.get(name, 1))

    def _join_reach(self, join: Operation) -> int | None:
        """A shard routes a join's query as mongos would route the same query."""
        if join.collection not in self.keys or join.kind == "insert":
            return None
        query = {name: value for name, value in routed_filter(join).items() if name != "$expr"}
        alone = Operation(collection=join.collection, kind="find", filter=query, collation=join.collation)
        return self.copy.reached(self.filled(alone))

    def _width(self, name: str) -> int:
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
            else:
                others = (field_value(each, name) for each in self.sampled[write.collection].picks)
                before[name] = next((each for each in others if each != value), None)
        return before


def tally(runs: Iterable[ReplayedExample]) -> dict[int, int]:
    return dict(sorted(Counter(run.shards for run in runs if run.shards and not run.refusal).items()))


def worst(runs: Sequence[ReplayedExample]) -> ReplayedExample:
    """An example that could not be judged speaks for its shape only if none could."""
    return min(
        [run for run in runs if not run.unjudged] or runs, key=lambda run: WORST_FIRST.index(run.outcome)
    )


def _error_of(attempt: Callable[[], object]) -> OperationFailure | None:
    """A slow operation was accepted, and a repeated unique value is the replay's own doing."""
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
