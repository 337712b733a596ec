"""The routing rule: the ranges of a shard key that a filter can match, as mongos computes them.

mongos plans the filter against an index on the key, joins the plan's bounds field by field, and asks every
shard that owns a chunk in them.

Known differences: 7.0 also looks for `undefined` where a filter asks for null; 8.0 asks every shard if it
sees that nothing can match, as with `$in: []`; and from 8.0 a $nor may be simplified, and reach fewer.
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from shardlab.keys import order
from shardlab.keys.conditions import Clause, read_filter
from shardlab.keys.fields import field_value
from shardlab.keys.intervals import EVERYTHING, Intervals, holds_a_whole_type, intersection, points, union
from shardlab.keys.order import hashed, sort_key, type_rank
from shardlab.keys.shard_key import ShardKey

_Bounds = dict[str, Intervals]


class KeyRange(NamedTuple):
    """Both ends are included, and are written as a chunk's bounds are: a hashed field's part is a hash."""

    low: tuple[Any, ...]
    high: tuple[Any, ...]


@dataclass(frozen=True)
class KeyRanges:
    key: ShardKey
    intervals: tuple[Intervals, ...]  # For each field of the key. A hashed field's values are not yet hashed.
    narrows: bool  # Whether the filter limits the key's first field to some values or ranges.
    exact: bool  # Whether it gives the whole key by equality, as an upsert may have to.
    cause: str  # Completes "The query ...".

    @property
    def reason(self) -> str:
        return f"The query {self.cause}"

    @cached_property
    def ranges(self) -> list[KeyRange]:
        """In key order. Empty if nothing can match: mongos then asks any one shard."""
        fields = [
            points(hashed(interval.low) for interval in values)
            if kind == "hashed" and values is not EVERYTHING
            else values
            for values, (_, kind) in zip(self.intervals, self.key.parts, strict=True)
        ]
        if not all(fields):
            return []
        ranges, one_value = [KeyRange((), ())], True
        for values in fields:
            # After the first field with several values, mongos keeps only each field's two ends.
            spans = [interval[:2] for interval in values] if one_value else [(values[0].low, values[-1].high)]
            ranges = [KeyRange((*low, start), (*high, end)) for low, high in ranges for start, end in spans]
            one_value = one_value and len(values) == 1 and values[0].is_point
        return ranges

    def chunks(self, starts: Sequence[Sequence[Any]]) -> set[int]:
        """The places of the chunks reached, given every chunk's lower bound in order."""

        def holding(bound: Sequence[Any]) -> int:
            return bisect_right(starts, _place(bound), key=_place) - 1

        return {place for low, high in self.ranges for place in range(holding(low), holding(high) + 1)}


def is_targeted(narrows: bool, reached: int | None, holders: int) -> bool:
    """The one rule. `reached` is how many of the shards that hold chunks a run was seen to ask.

    An $in that meets both of two shards is targeted: with more shards it would still meet two.
    A filter that only rules out some ranges is targeted if a server was seen to leave out a shard.
    """
    return narrows or (reached is not None and reached < holders)


def key_ranges(
    key: ShardKey,
    query: Mapping[str, Any],
    collation: Mapping[str, Any] | None = None,
    variables: Mapping[str, Any] | None = None,
) -> KeyRanges:
    """`collation` is the operation's own or else the collection's. `variables` are those of a `let`."""
    clause = read_filter(query, variables or {})
    collated = collation is not None and collation.get("locale", "simple") != "simple"
    bounds = _whole_key(key, clause, collated=collated)
    exact = bounds is not None
    if collated and key.hashed_field:  # mongos then leaves its short cut, whatever the value's type.
        bounds = None
    # mongos has no text index to plan with.
    searches = any(condition.path == "$text" for condition in clause.walk())
    bounds = bounds or (None if searches else _planned(key, clause, {}, collated=collated)) or {}
    intervals = tuple(bounds.get(field, EVERYTHING) for field in key.fields)
    narrows = not holds_a_whole_type(intervals[0])
    cause = _cause(key, clause, intervals[0] if narrows else None, collated=collated, searches=searches)
    return KeyRanges(key, intervals, narrows, exact, cause)


def named_fields(query: Mapping[str, Any]) -> list[str]:
    """The fields on which a filter has a condition, at any depth of $and, $or and $expr."""
    paths = (condition.path for condition in read_filter(query, {}).walk())
    return list(dict.fromkeys(path for path in paths if not path.startswith("$")))


def _place(bound: Sequence[Any]) -> list[tuple[Any, ...]]:
    return [sort_key(value) for value in bound]


def _whole_key(key: ShardKey, clause: Clause, *, collated: bool) -> _Bounds | None:
    """mongos's short cut. It alone looks inside a document that a field's parent must equal."""
    bounds = {}
    for field in key.fields:
        given = [
            condition
            for condition in clause.conditions
            if condition.equals and f"{field}.".startswith(f"{condition.path}.")
        ]
        if len(given) != 1:
            return None
        value, rest = given[0].equals[0], field[len(given[0].path) + 1 :]
        if rest and (value := field_value({"parent": value}, f"parent.{rest}")) is None:
            return None
        unusable = (order.ARRAY, order.REGEX, *((order.STRING, order.OBJECT) if collated else ()))
        if type_rank(value) in unusable:
            return None
        bounds[field] = points([value])
    return bounds


def _planned(key: ShardKey, clause: Clause, outer: _Bounds, *, collated: bool) -> _Bounds | None:
    """The bounds of the planner's first plan, which prefers an $or. None if it cannot use the index."""
    own: dict[str, list[Intervals]] = {}
    for condition in clause.conditions:
        fits = condition.path in key.fields and (condition.hashable or condition.path != key.hashed_field)
        if fits and condition.values is not None and not (collated and condition.collatable):
            own.setdefault(condition.path, [outer[condition.path]] if condition.path in outer else []).append(
                condition.values
            )
    bounds = outer | {field: _unless_all(intersection(sets)) for field, sets in own.items()}
    for branches in clause.choices:
        plans = [plan for branch in branches if (plan := _planned(key, branch, bounds, collated=collated))]
        if plans and len(plans) == len(branches):
            return {
                field: _unless_all(
                    union(interval for plan in plans for interval in plan.get(field, EVERYTHING))
                )
                for field in key.fields
            }
    return bounds if own and key.fields[0] in bounds else None


def _unless_all(values: Intervals) -> Intervals:
    return EVERYTHING if values == EVERYTHING else values


def _cause(key: ShardKey, clause: Clause, held: Intervals | None, *, collated: bool, searches: bool) -> str:
    first = key.fields[0]
    role = "the shard key" if len(key.fields) == 1 else "the shard key's first field"
    if held is not None and not held:
        return f"allows no value of {first}, {role}"
    if held:
        return f"gives {'' if all(interval.is_point for interval in held) else 'a range of '}{first}, {role}"
    conditions = list(clause.walk())
    on_first = [condition for condition in conditions if condition.path == first]
    limiting = [
        condition
        for condition in on_first
        if condition.values is not None and not holds_a_whole_type(condition.values)
    ]
    if limiting and searches:
        return f"has $text, with which mongos uses {first} only if the whole key is given by equality"
    if collated and any(condition.collatable for condition in limiting):
        return f"compares {first} under a collation, and chunks are in the order of plain bytes"
    if key.starts_hashed and any(not condition.hashable for condition in limiting):
        return f"gives a range of {first}, and hashing scatters neighbouring values"
    if limiting:
        return f"gives {first} in only some branches of its $or"
    if on_first:
        return f"names {first}, {role}, but holds it to no value or range"
    if later := [condition.path for condition in conditions if condition.path in key.fields]:
        return f"gives {later[0]} but not {first}, which comes first in the shard key"
    return f"does not give {first}, {role}"
