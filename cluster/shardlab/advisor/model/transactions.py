"""Which shards each transaction reaches, and what its commit costs them. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple
from zlib import crc32

import msgspec
import numpy as np
from numpy.typing import NDArray

from shardlab.advisor.model import costs
from shardlab.advisor.model.collection import CollectionModel
from shardlab.advisor.model.filters import Filters
from shardlab.advisor.model.layout import Layout
from shardlab.advisor.model.links import Statement
from shardlab.advisor.model.work import Work
from shardlab.keys.fields import field_value
from shardlab.keys.indexes import SIMPLE_COLLATION
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.joins import Schemas, on_collections
from shardlab.workload.operation import Operation
from shardlab.workload.values import overlaid, with_values

Flags = NDArray[np.bool_]


class Participants(NamedTuple):
    """A row for each example of one kind of transaction, and a column for each shard."""

    reached: Flags
    written: Flags
    first: Flags  # The shards that the first statement reaches. One of them coordinates the commit.


class _Step(NamedTuple):
    """What one example of a transaction does to one collection."""

    kind: int
    example: int
    is_first: bool
    statement: Statement


class Commits:
    def __init__(
        self, counts: Sequence[int], examples: Sequence[Sequence[Sequence[Statement]]], schemas: Schemas
    ) -> None:
        """`counts` and `examples` have an entry for each kind of transaction."""
        self.counts, self.examples = counts, examples
        self.steps: dict[str, list[_Step]] = defaultdict(list)  # By collection.
        self.collections: list[tuple[str, ...]] = []  # Those that each kind uses.
        self._filters: dict[str, tuple[Filters, Filters]] = {}
        for kind, examples_of_kind in enumerate(examples):
            names = {}
            for number, example in enumerate(examples_of_kind):
                statements = (part for statement in example for part in _parts(statement, schemas))
                for place, statement in enumerate(statements):
                    names[statement.operation.collection] = True
                    self.steps[statement.operation.collection].append(
                        _Step(kind, number, place == 0, statement)
                    )
            self.collections.append(tuple(names))

    def unsharded(self, name: str, shards: int, place: int) -> dict[int, Participants]:
        """The collection's part in each kind of transaction, while all of it lies in one place."""
        home = np.tile(np.arange(shards) == place % shards, (len(self.steps[name]), 1))
        return self._by_kind(name, home, home)

    def sharded(
        self, name: str, model: CollectionModel, key: ShardKey, shards: int, zones: Layout | None
    ) -> dict[int, Participants]:
        order = model.order(key)
        layout = zones or order.layout(shards)
        asked, located = (filters.spans(order) for filters in self._filters_of(name, model))
        reached = asked.reached(layout)
        # A write without the key asks every shard, but writes only where its document lies.
        written = np.where(asked.narrows[:, None], reached, located.reached(layout))
        found = self._by_kind(name, reached, written)
        if zones:
            return found
        # MongoDB places each collection's chunks on their own, so two collections share a shard only by luck.
        # To model that, each example's shards are rotated by a random number of places.
        random = np.random.default_rng(crc32(name.encode()))
        for kind, participants in found.items():
            rotated = (
                np.arange(shards) + random.integers(0, shards, (len(participants.reached), 1))
            ) % shards
            found[kind] = Participants(
                *(np.take_along_axis(flags, rotated, axis=1) for flags in participants)
            )
        return found

    def work(self, kind: int, participants: Participants) -> Work:
        """One row: what all the commits of this kind cost."""
        reached, written, first = participants
        coordinates = first / first.sum(axis=1, keepdims=True).clip(1)
        two_phase = written * costs.PREPARE + coordinates * costs.COORDINATE
        cost = reached * costs.COMMIT + np.where(written.sum(axis=1, keepdims=True) > 1, two_phase, 0)
        count, used = self.counts[kind], reached.any(axis=0)
        work = Work.of_rows(
            count * cost.mean(axis=0)[None], count * reached.mean(axis=0)[None], used / used.sum()
        )
        # Rounding makes the variance exactly 0 where all the examples cost the same.
        variance = count**2 * cost.var(axis=0).mean().round(6) / len(cost)
        return replace(work, variances=np.array([variance]))

    def _by_kind(self, name: str, reached: Flags, written: Flags) -> dict[int, Participants]:
        """Gathers `reached` and `written`, which have a row for each step, into a row for each example."""
        steps = self.steps[name]
        kinds, examples, is_first = np.array([(step.kind, step.example, step.is_first) for step in steps]).T
        writes = np.array([step.statement.operation.kind in costs.WRITES for step in steps])
        by_step = np.stack([reached, written & writes[:, None], reached & (is_first[:, None] > 0)], axis=1)
        found = {}
        for kind in np.unique(kinds).tolist():
            by_example = np.zeros((len(self.examples[kind]), *by_step.shape[1:]), bool)
            np.logical_or.at(by_example, examples[kinds == kind], by_step[kinds == kind])
            found[kind] = Participants(*by_example.swapaxes(0, 1))
        return found

    def _filters_of(self, name: str, model: CollectionModel) -> tuple[Filters, Filters]:
        """What each step asks for, and a filter for just the document that it writes."""
        if name not in self._filters:
            asked, located, sample = [], [], model.sample
            for number, step in enumerate(self.steps[name]):
                operation, values = step.statement
                # A document that is the same in every run supplies the fields that the step does not give.
                drawn = sample.document(crc32(number.to_bytes(4)) % len(sample))
                document = operation.document or overlaid(drawn, values)
                located.append(_finding(operation, document, model.columns))
                asked.append(located[-1] if operation.kind == "insert" else with_values(operation, document))
            self._filters[name] = Filters(asked, model.schema), Filters(located, model.schema)
        return self._filters[name]


def _parts(statement: Statement, schemas: Schemas) -> Iterable[Statement]:
    """The statement on its real collection, and then its joins with the values that they take from it."""
    for place, part in enumerate(on_collections(statement.operation, schemas)):
        on = part.options.get("on", {}) if part.kind != "insert" else {}
        joined = {inner: statement.values[outer] for inner, outer in on.items() if outer in statement.values}
        yield Statement(part, joined if place else statement.values)


def _finding(operation: Operation, document: Mapping[str, object], fields: Iterable[str]) -> Operation:
    query = {field: {"$eq": field_value(document, field)} for field in fields}
    return msgspec.structs.replace(
        operation, kind="find", filter=query, pipeline=[], collation=SIMPLE_COLLATION
    )
