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
from shardlab.keys.shard_key import KeyKind, ShardKey
from shardlab.workload.operation import Operation
from shardlab.workload.routing import ranges_of, routed_filter

_UNNAMED = "\x01"  # Stands for any field on which the filter has no condition.
# The first array has a row for each range: its operation's number, the ranks of its low end, and the ranks of
# its high end. The second says for each operation whether its filter can rule out any shard.
Table = tuple[Integers, NDArray[np.bool_]]


class Spans(NamedTuple):
    """Each range of the key that an operation asks for. Every operation has one at least."""

    firsts: Integers  # For each operation, the place of its first range in `low` and `high`.
    low: Points
    high: Points
    narrows: NDArray[np.bool_]  # For each operation, whether its filter can rule out any shard.

    def reached(self, layout: Layout) -> NDArray[np.bool_]:
        """A row for each operation, and a column for each shard."""
        return np.logical_or.reduceat(layout.reached(self.low, self.high), self.firsts)

    def documents(self, order: KeyOrder) -> Integers:
        return np.add.reduceat(order.documents_within(self.low, self.high), self.firsts)


class Filters:
    def __init__(self, operations: Sequence[Operation], schema: CollectionSchema) -> None:
        self.operations, self._schema = operations, schema
        self._tables: dict[ShardKey, Table] = {}

    @cached_property
    def fields(self) -> list[str]:
        named = (field for operation in self.operations for field in named_fields(routed_filter(operation)))
        return list(dict.fromkeys(named))

    def spans(self, order: KeyOrder) -> Spans:
        """The ranges of the key that the operations ask for.

        Only the key's first fields, as far as the filters name them, are routed. So for a filter on tenant,
        the keys {tenant, day} and {tenant, _id} share one table.
        """
        parts = order.key.parts
        named = next((place for place, (field, _) in enumerate(parts) if not self._names(field)), len(parts))
        table, narrows = self._table(parts[:named], order.columns[:named], has_more=named < len(parts))
        low = np.full((len(table), len(parts)), LOWEST, np.int64)
        high = np.full((len(table), len(parts)), HIGHEST, np.int64)
        low[:, :named], high[:, :named] = table[:, 1 : named + 1], table[:, named + 1 :]
        numbers = table[:, 0]
        firsts = np.flatnonzero(np.concatenate([[1], numbers[1:] - numbers[:-1]]))
        return Spans(firsts, packed(low), packed(high), narrows)

    def _table(
        self, parts: Sequence[tuple[str, KeyKind]], columns: Sequence[Column], *, has_more: bool
    ) -> Table:
        key = ShardKey((*parts, (_UNNAMED, 1)) if has_more else tuple(parts))
        if key not in self._tables:
            by_name = {column.name: column for column in columns}
            self._tables[key] = self._joined(parts, columns) or self._routed(key, by_name)
        return self._tables[key]

    def _joined(self, parts: Sequence[tuple[str, KeyKind]], columns: Sequence[Column]) -> Table | None:
        """A short cut where every filter gives each field one value: the fields' own tables, side by side.

        Routing is slow, and a search tries the same few fields in many orders.
        """
        if len(parts) < 2:
            return None
        alone = [
            self._table([part], [column], has_more=True) for part, column in zip(parts, columns, strict=True)
        ]
        if any(
            len(table) != len(self.operations) or (table[:, 1] != table[:, 2]).any() for table, _ in alone
        ):
            return None
        values = [table[:, 1] for table, _ in alone]
        first_table, narrows = alone[0]
        # A range of one value has that value as both its ends.
        return np.column_stack([first_table[:, 0], *values, *values]), narrows

    def _names(self, field: str) -> bool:
        """Whether a filter names the field or a document around it, as `address` is around `address.city`."""
        return any(f"{field}.".startswith(f"{named}.") for named in self.fields)

    def _routed(self, key: ShardKey, columns: Mapping[str, Column]) -> Table:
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
        return np.array(rows, np.int64), np.array([ranges.narrows for ranges in found])
