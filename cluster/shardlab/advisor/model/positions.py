"""Where among a field's values an operation's own lie, from 0 to 1, judged by a few documents. Pure."""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from bson import Binary, Int64, ObjectId

from shardlab.advisor.model.index_sizes import key_bytes
from shardlab.advisor.model.repeats import unseen_share
from shardlab.advisor.model.survey import ENOUGH
from shardlab.common.connections import Document
from shardlab.keys.fields import field_value
from shardlab.keys.profile import trend
from shardlab.keys.times import moment

_STEPS = 50
_KINDS: dict[type, type] = {str: str, bytes: bytes, Binary: bytes, int: int, Int64: int}
_KINDS |= {ObjectId: ObjectId, datetime: datetime}
_RANDOM_TEXT = re.compile(r"[0-9a-fA-F-]{16,}")


class Positions:
    def __init__(self, name: str, documents: Sequence[Document]) -> None:
        """`documents` are in the order of arrival."""
        self._values = [field_value(document, name) for document in documents]
        kinds = {kind_of(value) for value in self._values}
        self._kind = kinds.pop() if len(kinds) == 1 and len(documents) >= ENOUGH else None
        numbers = [_number(value) for value in self._values] if self._kind else []
        self.follows_arrival = bool(numbers and trend(numbers))
        self._sorted = sorted(numbers)

    def range_of(self, condition: Any) -> tuple[float, float]:
        """The places of the least and the greatest value that a condition allows."""
        if not isinstance(condition, Mapping):
            return self._range_of_value(condition)
        if isinstance(listed := condition.get("$in"), list) and listed:
            starts, ends = zip(*(self.range_of(value) for value in listed), strict=True)
            return min(starts), max(ends)
        low, high = (
            condition.get("$eq", condition.get(name, condition.get(name + "e"))) for name in ("$gt", "$lt")
        )
        return self.range_of(low)[0], self.range_of(high)[1]

    def sureness(self, places: Sequence[float]) -> float:
        """The least that the stretches around these places truly hold, as a share of what they seem to.

        A stretch with 16 of our documents may by luck have twice its due, and one with 100 a quarter more.
        """
        documents = len({int(place * len(self._sorted)) for place in places})
        return max(0, 1 - 2 / math.sqrt(max(1, documents)))

    def _range_of_value(self, value: Any) -> tuple[float, float]:
        if not self._kind or kind_of(value) != self._kind:
            return 0, 1
        known, number = self._sorted, _number(value)
        below, up_to = bisect_left(known, number), bisect_right(known, number)
        if below < up_to or below in (0, len(known)):  # A common value fills a whole stretch.
            return below / len(known), up_to / len(known)
        between = (number - known[below - 1]) / (known[below] - known[below - 1])
        place = (below + between) / (len(known) + 1)
        return place, place

    @cached_property
    def is_random(self) -> bool:
        """As a UUID or a digest is. Other values without a trend may still rise within each tenant."""
        if self.follows_arrival or self._kind not in (str, bytes) or moment(self._values[0]):
            return False
        is_token = self._kind is bytes or all(map(_RANDOM_TEXT.fullmatch, self._values))
        return is_token and len({value[:1] for value in self._values}) >= 12


def share_within(ranges: Sequence[tuple[float, float]], missed: float) -> float:
    """How much of a field's values the ranges reach, with a step to spare on each side.

    It is all of them, if more than the share `missed` of the operations may go where these did not.
    """
    steps = [(int(start * _STEPS), int(end * _STEPS)) for start, end in ranges]
    if unseen_share([start for start, _ in steps]) > missed:
        return 1
    reached = {step for start, end in set(steps) for step in range(max(0, start - 1), min(_STEPS, end + 2))}
    return len(reached) / _STEPS


def kind_of(value: Any) -> type | None:
    """Its type, if `_number` keeps the order of such values."""
    return _KINDS.get(type(value))


def _number(value: Any) -> int:
    return int.from_bytes(key_bytes(value)[:32].ljust(32, b"\0"))
