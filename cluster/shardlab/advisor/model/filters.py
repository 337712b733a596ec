"""Which shards some operations reach under a layout. Pure; the routing rule is that of keys/ranges.py."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardlab.advisor.model.layout import KeyOrder, Layout, Points, packed
from shardlab.advisor.model.survey import HIGHEST, LOWEST, Column, Integers
from shardlab.keys.ranges import named_fields
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.operation import Operation
from shardlab.workload.routing import ranges_of, routed_filter

_UNNAMED = "\x01"  # Stands for any field on which the filter has no condition.


class Spans(NamedTuple):
    """Each range of the key that an operation asks for. Every operation has one at least."""

    firsts: Integers  # Where each operation's begin.
    low: Points
    high: Points
    narrows: NDArray[np.bool_]  # For each operation.

    def reached(self, layout: Layout) -> NDArray[np.bool_]:
        """A row for each operation, and a column for each shard."""
        return np.logical_or.reduceat(layout.reached(self.low, self.high), self.firsts)

    def documents(self, order: KeyOrder) -> Integers:
        return np.add.reduceat(order.documents_within(self.low, self.high), self.firsts)


class Filters:
    def __init__(self, operations: Sequence[Operation], schema: CollectionSchema) -> None:
        self.operations, self._schema = operations, schema
        self._ranks: dict[ShardKey, tuple[Integers, NDArray[np.bool_]]] = {}

    @cached_property
    def fields(self) -> list[str]:
        named = (field for each in self.operations for field in named_fields(routed_filter(each)))
        return list(dict.fromkeys(named))

    def spans(self, order: KeyOrder) -> Spans:
        """Keys that differ only after the fields that the filters name have the same ranges."""
        parts = order.key.parts
        named = next((place for place, (field, _) in enumerate(parts) if not self._names(field)), len(parts))
        pattern = ShardKey((*parts[:named], (_UNNAMED, 1))[: len(parts)])
        if pattern not in self._ranks:
            self._ranks[pattern] = self._routed(pattern, {each.name: each for each in order.columns[:named]})
        table, narrows = self._ranks[pattern]
        ends = np.empty((2, len(table), len(parts)), np.int64)
        ends[0], ends[1] = LOWEST, HIGHEST
        ends[0, :, :named], ends[1, :, :named] = table[:, 1 : named + 1], table[:, named + 1 :]
        firsts = np.flatnonzero(np.diff(table[:, 0], prepend=-1))
        return Spans(firsts, packed(ends[0]), packed(ends[1]), narrows)

    def _names(self, field: str) -> bool:
        """A condition on a document holds the fields inside it too."""
        return any(f"{field}.".startswith(f"{named}.") for named in self.fields)

    def _routed(self, key: ShardKey, columns: Mapping[str, Column]) -> tuple[Integers, NDArray[np.bool_]]:
        """A row for each range: its operation, and the ranks of both its ends."""
        if not columns:
            return np.arange(len(self.operations))[:, None], np.zeros(len(self.operations), bool)
        rows: list[list[int]] = []
        found = [ranges_of(operation, key, self._schema) for operation in self.operations]
        for number, ranges in enumerate(found):
            for ends in ranges.ranges:
                ranks = (
                    column.rank_of(value, hashed=column.name == key.hashed_field)
                    for end in ends
                    for column, value in zip(columns.values(), end, strict=False)
                )
                rows.append([number, *ranks])
            if not ranges.ranges:  # Nothing can match, and mongos asks the first shard.
                rows.append([number, *[LOWEST] * 2 * len(columns)])
        return np.array(rows, np.int64), np.array([each.narrows for each in found])
