"""Which shards each transaction reaches, and what its commit costs them. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple
from zlib import crc32

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from shardlab.advisor.model import costs
from shardlab.advisor.model.collection import CollectionModel, Work
from shardlab.advisor.model.filters import Filters
from shardlab.advisor.model.layout import Layout
from shardlab.advisor.model.links import Statement
from shardlab.advisor.model.survey import Shares
from shardlab.keys.fields import field_value
from shardlab.keys.indexes import SIMPLE_COLLATION
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.joins import Schemas, on_collections
from shardlab.workload.operation import Operation
from shardlab.workload.values import overlaid, with_values


class Participants(NamedTuple):
    """A row for each example of a transaction, and a column for each shard."""

    reached: NDArray[np.bool_]
    written: NDArray[np.bool_]
    first: NDArray[np.bool_]  # One of these coordinates the commit.


class _Steps(NamedTuple):
    """One collection's part in all the examples."""

    examples: list[int]
    writes: list[bool]
    opens: list[bool]
    statements: list[Statement]


class Commits:
    def __init__(
        self, counts: Sequence[int], examples: Sequence[Sequence[Sequence[Statement]]], schemas: Schemas
    ) -> None:
        """Both hold an entry for each kind of transaction."""
        self.counts = np.array(counts, float)
        self._kinds = np.repeat(np.arange(len(counts)), np.array([len(each) for each in examples], int))
        self._mean = (
            np.eye(len(counts))[self._kinds].T / np.bincount(self._kinds, minlength=len(counts))[:, None]
        )
        self.steps: dict[str, _Steps] = defaultdict(lambda: _Steps([], [], [], []))
        self._filters: dict[str, tuple[Filters, Filters]] = {}
        for number, example in enumerate(each for kind in examples for each in kind):
            for step, (operation, values) in enumerate(example):
                for place, part in enumerate(on_collections(operation, schemas)):
                    on = part.options.get("on", {}) if part.kind != "insert" else {}
                    joined = {inner: values[outer] for inner, outer in on.items() if outer in values}
                    steps = self.steps[part.collection]
                    steps.examples.append(number)
                    steps.writes.append(part.kind in costs.WRITES)
                    steps.opens.append(not step and not place)
                    steps.statements.append(Statement(part, joined if place else values))

    @property
    def one_server(self) -> float:
        return float(self.counts.sum() * costs.COMMIT)

    def unsharded(self, name: str, shards: int) -> Participants:
        primary = np.tile(np.arange(shards) == 0, (len(self.steps[name].examples), 1))
        return self._by_example(name, primary, primary)

    def sharded(
        self, name: str, model: CollectionModel, key: ShardKey, shards: int, zones: Layout | None
    ) -> Participants:
        order = model.order(key)
        layout = zones or order.layout(shards)
        asked, located = (each.spans(order) for each in self._filters_of(name, model))
        reached = asked.reached(layout)
        written = np.where(asked.narrows[:, None], reached, located.reached(layout))
        found = self._by_example(name, reached, written)
        if zones:
            return found
        # MongoDB places each collection's chunks on their own, so two share a shard only by luck.
        turns = np.random.default_rng(crc32(name.encode())).integers(0, shards, (len(self._kinds), 1))
        moved = (np.arange(shards) + turns) % shards
        return Participants(*(np.take_along_axis(each, moved, axis=1) for each in found))

    def work(self, parts: Iterable[Participants], shards: int, factor: float) -> tuple[Work, Shares]:
        """A row for each kind of transaction, and the share of each kind that crosses shards."""
        reached, written, first = reduce(
            np.logical_or, map(np.array, parts), np.zeros((3, len(self._kinds), shards), bool)
        )
        two_phase = written * costs.PREPARE + first * costs.COORDINATE / first.sum(
            axis=1, keepdims=True
        ).clip(1)
        cost = reached * costs.COMMIT + (written.sum(axis=1, keepdims=True) > 1) * two_phase
        mean, counts = self._mean @ cost, self.counts[:, None]
        spread = (self._mean @ (cost - mean[self._kinds]) ** 2).mean(axis=1).round(6)
        variances = self.counts**2 * spread * self._mean.max(axis=1, initial=0)
        even = np.array(reached.any(axis=0) / max(1, reached.any(axis=0).sum()))
        work = Work(factor * counts * mean, counts * (self._mean @ reached), 0 * self.counts, variances, even)
        return work, self._mean @ (reached.sum(axis=1) > 1)

    def _by_example(self, name: str, reached: NDArray[np.bool_], written: NDArray[np.bool_]) -> Participants:
        steps = self.steps[name]
        found = np.zeros((3, len(self._kinds), reached.shape[1]), bool)
        np.logical_or.at(found[0], steps.examples, reached)
        np.logical_or.at(found[1], steps.examples, written & np.array(steps.writes)[:, None])
        np.logical_or.at(found[2], steps.examples, reached & np.array(steps.opens)[:, None])
        return Participants(*found)

    def _filters_of(self, name: str, model: CollectionModel) -> tuple[Filters, Filters]:
        """What each step asks for, and a filter for just the document that it writes."""
        if name not in self._filters:
            asked, located, sample = [], [], model.sample
            for number, (operation, values) in enumerate(self.steps[name].statements):
                drawn = sample.document(crc32(number.to_bytes(4)) % len(sample))
                document = operation.document or overlaid(drawn, values)
                located.append(_finding(operation, document, model.columns))
                asked.append(located[-1] if operation.kind == "insert" else with_values(operation, document))
            self._filters[name] = Filters(asked, model.schema), Filters(located, model.schema)
        return self._filters[name]


def _finding(operation: Operation, document: Mapping[str, object], fields: Iterable[str]) -> Operation:
    query = {field: {"$eq": field_value(document, field)} for field in fields}
    return replace(operation, kind="find", filter=query, pipeline=[], collation=SIMPLE_COLLATION)
