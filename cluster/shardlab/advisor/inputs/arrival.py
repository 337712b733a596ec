"""In which order documents arrived, and which fields rise with it. Pure; only values tell, never names."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from shardlab.common.connections import Document
from shardlab.keys.fields import field_names, field_value
from shardlab.keys.order import sort_key
from shardlab.keys.times import is_identifier, is_period, moment
from shardlab.workload.field_paths import masked_path

_NEARLY_ALL = 0.9  # Of documents, or as a rank correlation. It forgives a few that are late or odd.
SHORTEST_HISTORY = timedelta(days=1)  # Work has a daily rhythm, so less is one load or one moment.


class Arrival(NamedTuple):
    field: str | None  # None when no field tells.
    as_stored: bool  # Whether the documents are in that order already.
    note: str
    rising: tuple[str, ...] = ()  # Fields that are taken to rise in production, whatever the order shows.
    in_doubt: bool = False  # No field tells, and the stored order may be a sort's.
    is_loaders: bool = False  # The order says nothing of future writes.


class LoggedUse(NamedTuple):
    """What a logged workload shows of a collection."""

    fields: Collection[str] = ()  # Those of which it uses many values.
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
        and ("." not in field or masked_path(field) == field)  # A map's key is data, however common.
        and len(values) - values.count(None) >= least
        and not any(isinstance(value, list | dict) for value in values)
    }


def values_of(documents: Sequence[Document], field: str) -> list[Any]:
    if "." in field:
        return [field_value(document, field) for document in documents]
    return [document.get(field) for document in documents]  # Ten times as fast.


def find_arrival(
    overview: Sequence[Document], total: int, *, own_ids: bool, stored: str | None, use: LoggedUse = NO_USE
) -> Arrival:
    """`overview` is in the order of `stored`, such as "the file". None says that its order means nothing."""
    columns = {field: values for field, values in columns_of(overview).items() if own_ids or field != "_id"}
    times = {field: found for field, values in columns.items() if (found := _times_in(values))}
    ranks = {field: ranks_of(times.get(field, values)) for field, values in columns.items()}
    counters = [field for field in ranks if field not in times and _is_counter(columns[field], total)]

    def along(order: Any) -> list[str]:
        return [field for field in ranks if correlation(ranks[field], order) > _NEARLY_ALL]

    places = np.arange(len(overview))
    in_order = along(ranks["_id"]) if "_id" in times else along(places) if stored else []
    history = [field for field, found in times.items() if spans_a_history(found)]

    def is_confirmed(clock: str) -> bool:
        """An import makes all its ObjectIds within moments, in whatever order its file had."""
        if clock == "_id":
            return clock in history or not history or bool(set(history) & set(in_order))
        return clock in in_order or bool({*times, *counters} & set(along(ranks[clock])) - {clock})

    def trust(field: str) -> tuple[bool, bool, bool, int]:
        # Of two dates, the one that repeats belongs to something else, such as the account.
        is_id = field == "_id"
        return is_confirmed(field), is_id == is_confirmed(field), field in in_order, len(set(ranks[field]))

    clock = max(sorted(times), key=trust, default=None)
    order = np.argsort(ranks[clock], kind="stable") if clock else places
    if clock and is_confirmed(clock):
        # The order is known, so the data itself shows what rises. A time that is never before the
        # document's own, such as that of its last change, will rise too, although later updates hide that.
        agreeing = along(ranks[clock])
        rising = tuple(
            field for field in times if field in agreeing or _not_before(times[field], times[clock])
        )
    else:
        rising = (*times, *counters, *(in_order if clock else ()))
    groups = [field for field in ranks if field not in times and _comes_in_runs(ranks[field][order])]
    loaded = [field for field in groups if field in use.fields and not _made_during(columns[field], use)]
    if (clock or stored) and clock not in history and loaded:
        note = (
            f"The data was loaded one {loaded[0]} after another, while the workload uses many at once. "
            "So new documents were taken to arrive for all of them alike."
        )
        serial = (field for field in along(order.argsort()) if field not in groups)
        return Arrival(clock, False, note, (*rising, *serial), is_loaders=True)
    if clock and stored and clock != "_id" and clock in along(places):
        return Arrival(clock, True, f"Arrival order is that of {stored}, with which {clock} agrees.", rising)
    # Stored in groups, such as by customer, it was sorted. One value after another may be how it arrived.
    is_sorted = not stored or (bool(in_order) and not set(counters) & set(in_order))
    in_groups = not stored or any(field in groups and not is_period(columns[field][0]) for field in in_order)
    if field := clock or (counters[0] if counters and is_sorted and in_groups else None):
        note = f"Arrival order was taken to be the order of {field}."
        return Arrival(field, False, note, rising)
    note = f"Arrival order was taken to be that of {stored}" if stored else "Arrival order is not known"
    note += f", which is sorted by {in_order[0]}." if in_order else "."
    if hidden := [field for field in counters if field not in in_order]:
        note += f" {hidden[0]} looks like a counter, and was taken to rise."
    return Arrival(None, True, note, rising, is_sorted)


def _not_before(times: Sequence[datetime], clock: Sequence[datetime]) -> bool:
    """A day's leeway allows for time zones, and for a date that leaves out the hour."""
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
    known = [each for each in found if each]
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
    runs = 1 + sum(one != other for one, other in pairwise(numbers))
    return runs - len(set(numbers)) > 10 * by_chance + 2


def _comes_in_runs(ranks: Any) -> bool:
    """Whether its value changes from one document to the next under half as often as chance would have it."""
    shares = np.bincount(ranks) / len(ranks)
    return bool(np.count_nonzero(np.diff(ranks)) < (1 - shares @ shares) * len(ranks) / 2)


def is_numbered(values: Sequence[object]) -> bool:
    """Whether new values come after the present ones: whole numbers, as in store-042, or ids with a time."""
    known = [value for value in values if value is not None]
    return bool(_numbers_in(known)) or all(map(is_identifier, known))


def _is_counter(values: Sequence[object], total: int) -> bool:
    """Whole numbers with no repeats, and more of them used than not."""
    numbers = _numbers_in(values)
    return len(numbers) == len(values) and max(numbers) - min(numbers) <= 2 * total


def _numbers_in(values: Sequence[object]) -> set[int]:
    """Empty unless every value is a whole number, perhaps after one fixed text, as in INV-0042."""
    parts = [part for value in values if (part := re.fullmatch(r"(\D*)(\d{1,19})", str(value)))]
    is_uniform = len(parts) == len(values) and len({part[1] for part in parts}) == 1
    return {int(part[2]) for part in parts} if is_uniform else set()


def ranks_of(values: Sequence[object]) -> Any:
    """Each value's number of smaller values. Times keep their microseconds."""
    keys = [sort_key(each) + ((each,) if isinstance(each, datetime) else ()) for each in values]
    below = {key: place for place, key in reversed(list(enumerate(sorted(keys))))}
    return np.array([below[key] for key in keys])


def correlation(one: Any, other: Any) -> float:
    return float(np.corrcoef(one, other)[0, 1]) if np.ptp(one) and np.ptp(other) else 0.0
