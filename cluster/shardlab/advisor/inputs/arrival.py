"""In which order documents arrived, and which fields rise with it. Pure; only values tell, never names."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from shardlab.common.connections import Document
from shardlab.keys.fields import field_names, field_value
from shardlab.keys.order import sort_key
from shardlab.keys.times import is_identifier, is_period, moment
from shardlab.workload.field_paths import masked_path
from shardlab.workload.operation import Workload
from shardlab.workload.values import known_values

_NEARLY_ALL = 0.9  # Of documents, or as a rank correlation. It forgives a few that are late or odd.
SHORTEST_HISTORY = timedelta(days=1)  # Work has a daily rhythm, so less is one load or one moment.


class Arrival(NamedTuple):
    field: str | None  # None when no field tells.
    as_stored: bool  # Whether the documents are in that order already.
    note: str
    rising: tuple[str, ...] = ()  # Fields that are taken to rise in production, whatever the order shows.
    in_doubt: bool = False  # No field tells, and the stored order may be a sort's.
    is_loaders: bool = False  # The order is that of a loading script, and says nothing of future writes.


class LoggedUse(NamedTuple):
    """What a logged workload shows of a collection."""

    fields: Collection[str] = ()  # The fields of which the workload uses many different values.
    began: datetime | None = None  # In UTC, where the log tells.


NO_USE = LoggedUse()


def columns_of(overview: Sequence[Document]) -> dict[str, list[Any]]:
    """The fields that nearly every document has, and that hold neither arrays nor documents."""
    least = _NEARLY_ALL * len(overview)
    counts = Counter(field for document in overview for field in field_names(document))
    common = (field for field, count in counts.items() if count >= least)
    columns = {field: values_of(overview, field) for field in common}
    return {
        field: values
        for field, values in columns.items()
        if all(step[:1] not in ("", "$") for step in field.split("."))
        # A path with data in it, such as scores.user42, is no field, however common it is.
        and ("." not in field or masked_path(field) == field)
        and len(values) - values.count(None) >= least
        and not any(isinstance(value, list | dict) for value in values)
    }


def values_of(documents: Sequence[Document], field: str) -> list[Any]:
    if "." in field:
        return [field_value(document, field) for document in documents]
    return [document.get(field) for document in documents]  # Ten times as fast.


class _Clues:
    """What an overview's fields show of the order in which its documents arrived."""

    def __init__(self, overview: Sequence[Document], total: int, *, own_ids: bool, is_stored: bool) -> None:
        columns = {
            field: values for field, values in columns_of(overview).items() if own_ids or field != "_id"
        }
        self.columns = columns
        self.times = {field: times for field, values in columns.items() if (times := _times_in(values))}
        self.ranks = {field: ranks_of(self.times.get(field, values)) for field, values in columns.items()}
        self.counters = [
            field for field in columns if field not in self.times and _is_counter(columns[field], total)
        ]
        self.histories = [field for field, times in self.times.items() if spans_a_history(times)]
        self.places = np.arange(len(overview))
        # The fields that rise in the order of writing. An _id with a time shows that order best.
        self.in_order: list[str] = []
        if "_id" in self.times:
            self.in_order = self.rising_with(self.ranks["_id"])
        elif is_stored:
            self.in_order = self.rising_with(self.places)

    def rising_with(self, other_ranks: Any) -> list[str]:
        return [field for field, ranks in self.ranks.items() if correlation(ranks, other_ranks) > _NEARLY_ALL]

    def best_clock(self) -> str | None:
        """The field whose times most likely tell when a document arrived."""
        return max(sorted(self.times), key=self._trust, default=None)

    def rising_fields(self, clock: str | None) -> tuple[str, ...]:
        """The fields that are taken to rise in production."""
        if not clock:
            return (*self.times, *self.counters)
        if not self._is_confirmed(clock):
            return (*self.times, *self.counters, *self.in_order)
        # The order is known, so the data itself shows what rises. A time that is never before the
        # document's own, such as that of its last change, will rise too, although later updates hide that.
        agreeing = self.rising_with(self.ranks[clock])
        return tuple(
            field
            for field, times in self.times.items()
            if field in agreeing or _not_before(times, self.times[clock])
        )

    def _is_confirmed(self, clock: str) -> bool:
        """Whether something else in the data bears out this field's order."""
        if clock == "_id":
            # An import makes all its ObjectIds within moments, in whatever order its file had. So if only
            # other fields span a history, one of those must agree with _id.
            if clock in self.histories or not self.histories:
                return True
            return any(field in self.in_order for field in self.histories)
        if clock in self.in_order:
            return True
        witnesses = {*self.times, *self.counters} - {clock}
        return any(field in witnesses for field in self.rising_with(self.ranks[clock]))

    def _trust(self, field: str) -> tuple[bool, bool, bool, int]:
        """A sort key that is largest for the best clock."""
        is_confirmed = self._is_confirmed(field)
        # Among confirmed clocks _id is the best. Among the others it is the worst, as it may be an import's.
        is_preferred = field == "_id" if is_confirmed else field != "_id"
        # Of two dates, the one that repeats belongs to something else, such as the account.
        distinct = len(set(self.ranks[field]))
        return is_confirmed, is_preferred, field in self.in_order, distinct


def logged_use(workload: Workload, collection: str, linked: Sequence[str]) -> LoggedUse:
    """The fields that the log gives more than one value, with the `linked` ones, and when the log began."""
    logged = [shape for shape in workload.shapes if shape.collection == collection and not shape.name]
    examples = [example for shape in logged for example in shape.examples[:100]]
    first: dict[str, object] = {}
    varying = {
        field
        for example in examples
        for field, value in known_values(example).items()
        if first.setdefault(field, value) != value
    }
    times = [example.time for example in examples if example.time]
    began = min(
        (time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time for time in times),
        default=None,
    )
    return LoggedUse({*varying, *linked}, began)


def find_arrival(
    overview: Sequence[Document], total: int, *, own_ids: bool, stored: str | None, use: LoggedUse = NO_USE
) -> Arrival:
    """`overview` is in the order of `stored`, such as "the file". None says that its order means nothing."""
    clues = _Clues(overview, total, own_ids=own_ids, is_stored=bool(stored))
    clock = clues.best_clock()
    rising = clues.rising_fields(clock)
    order = np.argsort(clues.ranks[clock], kind="stable") if clock else clues.places
    # These fields come one value after another, such as all of one tenant and then all of the next.
    groups = [
        field
        for field, ranks in clues.ranks.items()
        if field not in clues.times and _comes_in_runs(ranks[order])
    ]
    loaded = [
        field for field in groups if field in use.fields and not _made_during(clues.columns[field], use)
    ]
    if (clock or stored) and clock not in clues.histories and loaded:
        note = (
            f"The data was loaded one {loaded[0]} after another, while the workload uses many at once. "
            "So new documents were taken to arrive for all of them alike."
        )
        serial = (field for field in clues.rising_with(order.argsort()) if field not in groups)
        return Arrival(clock, as_stored=False, note=note, rising=(*rising, *serial), is_loaders=True)
    if not clock:
        return _without_clock(clues, stored, groups, rising)
    if stored and clock != "_id" and clock in clues.rising_with(clues.places):
        note = f"Arrival order is that of {stored}, with which {clock} agrees."
        return Arrival(clock, as_stored=True, note=note, rising=rising)
    return _in_order_of(clock, rising)


def _without_clock(clues: _Clues, stored: str | None, groups: list[str], rising: tuple[str, ...]) -> Arrival:
    """The stored order is taken, unless it is clearly that of a sort and a counter offers a better one."""
    counters, in_order = clues.counters, clues.in_order
    # If a field rises in the stored order and no counter does, the data may have been sorted by that field.
    in_doubt = not stored or (bool(in_order) and not set(counters) & set(in_order))
    # One customer after another is the work of a sort. But one day after another may be how it arrived.
    in_groups = not stored or any(
        field in groups and not is_period(clues.columns[field][0]) for field in in_order
    )
    if counters and in_doubt and in_groups:
        return _in_order_of(counters[0], rising)
    note = f"Arrival order was taken to be that of {stored}" if stored else "Arrival order is not known"
    note += f", which is sorted by {in_order[0]}." if in_order else "."
    if hidden := [field for field in counters if field not in in_order]:
        note += f" {hidden[0]} looks like a counter, and was taken to rise."
    return Arrival(None, as_stored=True, note=note, rising=rising, in_doubt=in_doubt)


def _in_order_of(field: str, rising: tuple[str, ...]) -> Arrival:
    note = f"Arrival order was taken to be the order of {field}."
    return Arrival(field, as_stored=False, note=note, rising=rising)


def _not_before(times: Sequence[datetime], clock: Sequence[datetime]) -> bool:
    """Whether nearly every document's time is at or after its clock's.

    A day's leeway allows for time zones, and for a date that leaves out the hour.
    """
    in_time = sum(time > made - SHORTEST_HISTORY for time, made in zip(times, clock, strict=True))
    return in_time >= _NEARLY_ALL * len(times)


def _made_during(values: Sequence[Any], use: LoggedUse) -> bool:
    """Whether these are ids that the application went on making while it was logged.

    The chunks of uploaded files come one file after another, just as a script loads one tenant after
    another. Only the files' ids tell them apart: new ones keep coming.
    """
    made = {time for value in values if is_identifier(value) and (time := moment(value))}
    return bool(made) and (use.began is None or max(made) >= use.began.replace(microsecond=0))


def spans_a_history(times: Sequence[datetime]) -> bool:
    """Stray dates at either end do not count, such as those of a test run on old data."""
    ordered, stray = sorted(times), round(len(times) * (1 - _NEARLY_ALL))
    return bool(times) and ordered[-1 - stray] - ordered[stray] >= SHORTEST_HISTORY


def _times_in(values: list[Any]) -> list[datetime] | None:
    """Each document's time, if the field may tell when it was made."""
    found = [moment(value) for value in values]
    known = [time for time in found if time]
    if len(known) < _NEARLY_ALL * len(values) or len(set(map(repr, values))) == 1:
        return None
    first, distinct = values[found.index(known[0])], set(map(repr, values))
    if len(distinct) < len(known) and (is_identifier(first) or _repeats_like_an_id(values)):
        return None  # It names something else, such as the message's channel, and has that thing's time.
    # ObjectIds of one second still have an order.
    ties = ranks_of(values).tolist()
    return [(time or known[0]) + timedelta(microseconds=tie) for time, tie in zip(found, ties, strict=True)]


def _repeats_like_an_id(values: Sequence[Any]) -> bool:
    """Whether whole numbers repeat all through the data, though they are too fine to do so by chance.

    A 19-digit id reads as a time in nanoseconds. But a real clock gives the same value twice only to
    neighbours, or because its steps are coarse, as days are.
    """
    numbers = [value for value in values if isinstance(value, int)]
    if len(numbers) < _NEARLY_ALL * len(values):
        return False
    steps = (max(numbers) - min(numbers)) // (math.gcd(*(number - numbers[0] for number in numbers)) or 1)
    by_chance = len(numbers) ** 2 / (steps + 1)
    runs = 1 + sum(earlier != later for earlier, later in pairwise(numbers))
    returns = runs - len(set(numbers))  # How often a value comes back after another came between.
    return returns > 10 * by_chance + 2  # Far more often than chance explains, and more than twice.


def _comes_in_runs(ranks: Any) -> bool:
    """Whether its value changes from one document to the next under half as often as chance would have it."""
    shares = np.bincount(ranks) / len(ranks)
    changes_by_chance = (1 - shares @ shares) * len(ranks)
    return bool(np.count_nonzero(np.diff(ranks)) < changes_by_chance / 2)


def is_numbered(values: Sequence[object]) -> bool:
    """Whether new values come after the present ones: whole numbers, as in store-042, or ids with a time."""
    known = [value for value in values if value is not None]
    return bool(_numbers_in(known)) or all(map(is_identifier, known))


def _is_counter(values: Sequence[object], total: int) -> bool:
    """Whether they are whole numbers with no repeats, and `total` documents fill half their range or more."""
    numbers = _numbers_in(values)
    return len(numbers) == len(values) and max(numbers) - min(numbers) <= 2 * total


def _numbers_in(values: Sequence[object]) -> set[int]:
    """Empty unless every value is a whole number, perhaps after one fixed text, as in INV-0042."""
    parts = [part for value in values if (part := re.fullmatch(r"(\D*)(\d{1,19})", str(value)))]
    is_uniform = len(parts) == len(values) and len({part[1] for part in parts}) == 1
    return {int(part[2]) for part in parts} if is_uniform else set()


def ranks_of(values: Sequence[object]) -> Any:
    """Each value's number of smaller values. Times keep their microseconds."""
    keys = [(*sort_key(value), value) if isinstance(value, datetime) else sort_key(value) for value in values]
    first_place: dict[object, int] = {}
    for place, key in enumerate(sorted(keys)):
        first_place.setdefault(key, place)
    return np.array([first_place[key] for key in keys])


def correlation(left: Any, right: Any) -> float:
    return float(np.corrcoef(left, right)[0, 1]) if np.ptp(left) and np.ptp(right) else 0.0
