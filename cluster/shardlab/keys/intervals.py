"""Sets of one field's values, as sorted intervals that do not overlap."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from bson import Code, MaxKey, MinKey, ObjectId, Regex, Timestamp
from bson.datetime_ms import DatetimeMS

from shardlab.keys import order
from shardlab.keys.order import sort_key


class Interval(NamedTuple):
    low: Any
    high: Any
    low_included: bool = True
    high_included: bool = True

    @property
    def start(self) -> tuple[Any, int]:
        return sort_key(self.low), 0 if self.low_included else 1

    @property
    def end(self) -> tuple[Any, int]:
        return sort_key(self.high), 1 if self.high_included else 0

    @property
    def is_point(self) -> bool:
        return self.low is self.high or sort_key(self.low) == sort_key(self.high)


Intervals = tuple[Interval, ...]

EVERYTHING: Intervals = (Interval(MinKey(), MaxKey()),)
# All of one type. A comparison such as $gt stays inside its constant's bracket.
BRACKETS = {
    order.NULL: Interval(None, None),
    order.NUMBER: Interval(-math.inf, math.inf),
    order.STRING: Interval("", {}, high_included=False),
    order.OBJECT: Interval({}, [], high_included=False),
    order.BINARY: Interval(b"", ObjectId(bytes(12)), high_included=False),
    order.OBJECT_ID: Interval(ObjectId(bytes(12)), ObjectId(b"\xff" * 12)),
    order.BOOLEAN: Interval(False, True),
    order.DATE: Interval(DatetimeMS(-(2**63)), DatetimeMS(2**63 - 1)),
    order.TIMESTAMP: Interval(Timestamp(0, 0), Timestamp(2**32 - 1, 2**32 - 1)),
    order.REGEX: Interval(Regex(""), Code(""), high_included=False),
}
_EDGES = {sort_key(end) for interval in (*EVERYTHING, *BRACKETS.values()) for end in interval[:2]}
_EDGES.add(sort_key(math.nan))


def points(values: Iterable[object]) -> Intervals:
    return union(Interval(value, value) for value in values)


def union(intervals: Iterable[Interval]) -> Intervals:
    merged: list[Interval] = []
    reach = None
    for start, end, interval in sorted(
        ((interval.start, interval.end, interval) for interval in intervals), key=lambda row: row[0]
    ):
        if start >= end:
            continue
        if reach is None or start > reach:
            merged.append(interval)
            reach = end
        elif end > reach:
            merged[-1] = merged[-1]._replace(high=interval.high, high_included=interval.high_included)
            reach = end
    return tuple(merged)


def complement(intervals: Intervals) -> Intervals:
    lows = [(MinKey(), True), *((interval.high, not interval.high_included) for interval in intervals)]
    highs = [*((interval.low, not interval.low_included) for interval in intervals), (MaxKey(), True)]
    return union(Interval(low[0], high[0], low[1], high[1]) for low, high in zip(lows, highs, strict=True))


def intersection(sets: Sequence[Intervals]) -> Intervals:
    if len(sets) == 1:
        return sets[0]
    return complement(union(gap for intervals in sets for gap in complement(intervals)))


def holds_a_whole_type(intervals: Intervals) -> bool:
    """Values left out one by one, as by $ne, do not count: their chunks hold other values too."""
    return any(
        not interval.is_point and sort_key(interval.low) in _EDGES and sort_key(interval.high) in _EDGES
        for interval in union(Interval(interval.low, interval.high) for interval in intervals)
    )
