"""A collection's working set: the bytes that WiredTiger's cache must hold for its workload. Pure.

The span of time is an hour at the log's rate. A cache is enough if, once it is warm, no more than one in 20
of the collection's operations reads from disk. With less than `low` more would, and `high` is surely enough.

Take 10 GB of orders, of which the newest tenth is read by _id. The logged ids all lie in the last tenth of
the sample's ids, and _id rises, so `high` is a tenth of the documents and of that index. Each id also tells
on about which page its order lies, and the repeats among those pages give `low`. A random token tells no
page: then `low` takes the orders to lie side by side, and `high` takes them to be on every page.

`./lab bench --part working_set` holds the range against a server whose cache is too small.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

from bson import Binary, Int64, ObjectId

from shardlab.advisor.inputs.collections import Sampled
from shardlab.advisor.inputs.sample import LAB_BYTES, PICKS
from shardlab.advisor.model.demands import Demand
from shardlab.advisor.model.index_sizes import Entries, entries_of, key_bytes
from shardlab.advisor.model.repeats import fewest_to_keep, unseen_share
from shardlab.advisor.model.survey import ENOUGH
from shardlab.common.connections import Document
from shardlab.keys.fields import field_value, overlap
from shardlab.keys.indexes import Index
from shardlab.keys.profile import trend
from shardlab.keys.ranges import named_fields
from shardlab.keys.times import moment
from shardlab.workload.operation import Operation
from shardlab.workload.updates import replaces, written_fields

MISSED = 0.05  # The share of operations that may read from disk.
_SPAN = 3600  # Seconds.
_EXAMPLES = 1000  # The shapes share so many by their counts, since each example takes time.
_INDEX_PAGE = 14_000
_LEAST_PAGE, _LARGEST_PAGE = 28_000, 131_072  # Of documents. The better they compress, the larger it is.
_STORED_ENTRY = 8  # Bytes beside an entry's values: its document's number, and some lengths.
_SLOT = 8  # Bytes that the cache adds to each entry and each document.
_SLACK = 1.3  # For `high`: inner pages, the allocator's waste, and the sample's luck.
_KINDS: dict[type, type] = {str: str, bytes: bytes, Binary: bytes, int: int, Int64: int}
_KINDS |= {ObjectId: ObjectId, datetime: datetime}
_RANDOM_TEXT = re.compile(r"[0-9a-fA-F-]{16,}")


class Bytes(NamedTuple):
    low: float
    high: float


class WorkingSet(NamedTuple):
    indexes: Bytes
    documents: Bytes


def index_bytes(sampled: Sampled, index: Index) -> int:
    """Its size on disk today, if it were newly built."""
    entries = entries_of(sampled, index)
    return round(entries.total * (entries.own_bytes + _STORED_ENTRY))


def working_set(sampled: Sampled, demands: Sequence[Demand]) -> WorkingSet:
    """At the collection's size today. With no demands nothing is known, and the range is from none to all."""
    collection = _Collection(sampled, demands)
    touched = [collection.touched_by(demand) for demand in collection.demands]
    touched = touched or [{part: Bytes(0, part.size.high) for part in collection.parts}]

    def of_all_shapes(part: _Part) -> Bytes:
        """Shapes may touch the same pages or different ones."""
        lows, highs = zip(*(by_part.get(part, Bytes(0, 0)) for by_part in touched), strict=True)
        high = min(sum(highs), part.size.high)
        return Bytes(min(max(lows), (1 - MISSED) * part.size.low, high), high)

    indexes = [of_all_shapes(index) for index in collection.indexes.values()]
    summed = Bytes(sum(index.low for index in indexes), sum(index.high for index in indexes))
    return WorkingSet(summed, of_all_shapes(collection.documents))


class _Part:
    """The documents, or one index."""

    def __init__(self, size: Bytes, items: float, page: int) -> None:
        self.size, self.page = size, page
        self.item = size.low / max(1, items)  # The least bytes of one document or entry.


class _Field:
    """Tells where a value lies among a field's values, from 0 to 1."""

    def __init__(self, name: str, documents: Sequence[Document]) -> None:
        """`documents` are in the order of arrival."""
        self.values = [field_value(document, name) for document in documents]
        kinds = {_kind(value) for value in self.values}
        self.kind = kinds.pop() if len(kinds) == 1 and len(documents) >= ENOUGH else None
        numbers = [_number(value) for value in self.values] if self.kind else []
        self.follows_arrival = bool(numbers and trend(numbers))
        self._sorted = sorted(numbers)

    def place(self, value: Any) -> float | None:
        if not self.kind or _kind(value) != self.kind:
            return None
        known, number = self._sorted, _number(value)
        after = bisect_left(known, number)
        if after in (0, len(known)):
            return after / len(known)
        return (after + (number - known[after - 1]) / (known[after] - known[after - 1])) / (len(known) + 1)

    @cached_property
    def is_random(self) -> bool:
        """As a UUID or a digest is. Other values without a trend may still rise within each tenant."""
        if self.follows_arrival or self.kind not in (str, bytes) or moment(self.values[0]):
            return False
        is_token = self.kind is bytes or all(map(_RANDOM_TEXT.fullmatch, self.values))
        return is_token and len({value[:1] for value in self.values}) >= 12


class _Collection:
    def __init__(self, sampled: Sampled, demands: Sequence[Demand]) -> None:
        self.demands = [demand for demand in demands if demand.origin and demand.shape.count]
        self._sampled, self._fields = sampled, dict[str, _Field]()
        schema, sample = sampled.schema, sampled.sample
        self._in_order = [*map(sample.document, sample.some(PICKS, LAB_BYTES))] if sample else []
        self._operations = sum(demand.shape.count for demand in self.demands)
        times = [one.time.timestamp() for demand in self.demands for one in _ends(demand) if one.time]
        seconds = max(times, default=0) - min(times, default=0)
        self._logs_in_span = _SPAN / seconds if seconds else 1

        held = sampled.bytes + _SLOT * sampled.index_entries
        # A time series is kept in compressed buckets, of whose size and order the sample tells too little.
        size = Bytes(0 if schema.time_field else held, _SLACK * held)
        self.documents = _Part(size, sampled.documents, _LEAST_PAGE)
        indexes = [index for index in schema.all_indexes if not index.options.get("clustered")]
        if not (schema.time_field or schema.options.get("clusteredIndex")):
            indexes.append(Index((("_id", 1),), unique=True))
        self.indexes = {index: _index_part(index, entries_of(sampled, index)) for index in {*indexes}}
        self.parts = [self.documents, *self.indexes.values()]

    def touched_by(self, demand: Demand) -> dict[_Part, Bytes]:
        operation, count = demand.example, demand.shape.count
        # A shape with a tenth of the operations may miss half of the time, and a rare one always.
        missed = MISSED * self._operations / count if count >= ENOUGH else 1
        touched = {} if operation.kind == "insert" else self._read(demand, min(1, missed))
        adds = operation.kind == "insert" or operation.upsert
        removes = operation.kind == "delete" or (operation.kind == "findAndModify" and not operation.update)
        changed = written_fields(operation) if operation.update else []
        for index, part in self.indexes.items():
            low, high = touched.get(part, Bytes(0, 0))
            is_changed = any(overlap(path, name) for path in changed for name in _indexed(index, path))
            if removes or is_changed or (operation.update and replaces(operation) and not index.is_id):
                high = part.size.high
            elif adds and (index.parts[0][1] == "hashed" or not self._field(index).follows_arrival):
                high = part.size.high
                if operation.kind == "insert" and self._scatters_inserts(index):
                    pages = count * self._logs_in_span * max(1, demand.cost.needed)
                    low = max(0, 1 - missed) * min(part.size.low, pages * part.page / 2)
            elif adds:
                high += _LARGEST_PAGE
            touched[part] = Bytes(low, high)
        if adds:  # New documents go to the last page, unless they are kept in the order of some field.
            low, high = touched.get(self.documents, Bytes(0, 0))
            is_at_end = any(index.is_id for index in self.indexes)
            touched[self.documents] = Bytes(low, high + (_LARGEST_PAGE if is_at_end else float("inf")))
        return touched

    def _read(self, demand: Demand, missed: float) -> dict[_Part, Bytes]:
        operation, effort, documents = demand.example, demand.shape.effort, self.documents
        named = {*named_fields(operation.filter), *list(operation.sort)[:1], operation.field}
        usable = [index for index in self.indexes if index.fields[0] in named]
        if not usable or (effort.examined and not effort.keys_examined):  # A scan, or a plan that we miss.
            is_scan = effort.examined and not effort.keys_examined
            scanned = (1 - missed) * _fetched(demand) * documents.item
            others = {} if is_scan else {part: Bytes(0, part.size.high) for part in self.indexes.values()}
            return others | {documents: Bytes(scanned, documents.size.high)}
        # The server takes one of these indexes, and we do not know which.
        plans = [self._through(index, demand, missed) for index in usable]
        touched = {
            self.indexes[index]: Bytes(in_index.low if len(usable) == 1 else 0, in_index.high)
            for index, (in_index, _) in zip(usable, plans, strict=True)
        }
        lows, highs = zip(*(fetched for _, fetched in plans), strict=True)
        return touched | {documents: Bytes(min(lows), max(highs))}

    def _through(self, index: Index, demand: Demand, missed: float) -> tuple[Bytes, Bytes]:
        """What the reads touch of the index, and of the documents."""
        shape, field, fetched = demand.shape, self._field(index), _fetched(demand)
        wanted = max(ENOUGH, _EXAMPLES * shape.count / self._operations)
        examples = shape.examples[:: max(1, round(len(shape.examples) / wanted))] if shape.has_values else []
        values = [key for example in examples if (key := _asked(example, index))]
        values = values if len(values) == len(examples) else []
        ranges = [_range(field, example.filter.get(index.fields[0])) for example in examples]
        starts = [start for start, end in ranges if 0 < start <= end < 1]
        if len(starts) < len(ranges) * (1 - MISSED) or trend(starts):  # A walk never comes back to a page.
            starts = []
        # What is asked for only once may be new, as a job is, and so be in the cache already.
        fewest = fewest_to_keep(values, missed) if len(set(values)) < len(values) else 0
        commonest = max(Counter(values).values()) / len(values) if fewest else 1
        in_span = shape.count * self._logs_in_span

        def of(part: _Part, items: float, *, is_in_order: bool) -> Bytes:
            """`items` is how many of its documents or entries one operation reads."""
            # However unequal the values are, all together have at least the mean's over the commonest share.
            packed = max(
                min(fewest, in_span) * min(1, items), (1 - missed) * items * min(1 / commonest, in_span)
            )
            low, high = packed * part.item, part.size.high
            if is_in_order:
                pages = [int(start * part.size.low / part.page) for start in starts]
                low = max(low, min(fewest_to_keep(pages, missed), in_span) * min(1, items) * part.page)
                high *= _share_within(ranges)
            if unseen_share(values) < MISSED:
                high = min(high, len(set(values)) * (1 + items) * _LARGEST_PAGE)
            return Bytes(low, high)

        is_sorted = index.parts[0][1] in (1, -1) and not index.collated
        in_index = of(self.indexes[index], demand.cost.examined, is_in_order=is_sorted)
        if demand.cost.fetches:  # The index alone answers it.
            return in_index, Bytes(0, 0)
        return in_index, of(self.documents, fetched, is_in_order=field.follows_arrival)

    def _field(self, index: Index) -> _Field:
        if (name := index.fields[0]) not in self._fields:
            self._fields[name] = _Field(name, self._in_order)
        return self._fields[name]

    def _scatters_inserts(self, index: Index) -> bool:
        """Whether each new document surely goes to a random page. A session's many events would share one."""
        name, kind = index.parts[0]
        is_unique = any(other.unique and other.fields == (name,) for other in self.indexes)
        return is_unique and (kind == "hashed" or self._field(index).is_random)


def _index_part(index: Index, entries: Entries) -> _Part:
    # Values that differ among a few documents may still repeat among all, and then take no room.
    least = _SLOT + _STORED_ENTRY / 2 + (entries.own_bytes / 2 if index.unique else 0)
    most = _SLACK * (_SLOT + _STORED_ENTRY + entries.key_bytes)
    is_partial = "partialFilterExpression" in index.options
    size = Bytes(0 if is_partial else entries.total * least, entries.total * most)
    return _Part(size, entries.total, _INDEX_PAGE)


def _ends(demand: Demand) -> list[Operation]:
    return [demand.shape.examples[0], demand.shape.examples[-1]]


def _indexed(index: Index, path: str) -> Sequence[str]:
    """Its fields. A text or wildcard index may hold any."""
    return [path] if any(name == "_fts" or name.endswith("$**") for name in index.fields) else index.fields


def _fetched(demand: Demand) -> float:
    """How many documents one operation reads. `cost.examined` counts an index's entries, if they are more."""
    effort = demand.shape.effort
    return min(demand.cost.examined, effort.examined / effort.operations) if effort.operations else 1


def _asked(operation: Operation, index: Index) -> tuple[bytes, ...]:
    """The values that it gives the index's first fields. Different ones lead to different entries."""
    given = takewhile(_kind, map(operation.filter.get, index.fields))
    return tuple(map(key_bytes, given))


def _range(field: _Field, condition: Any) -> tuple[float, float]:
    """The places of the least and the greatest value that a condition allows."""
    if not isinstance(condition, Mapping):
        place = field.place(condition)
        return (0, 1) if place is None else (place, place)
    if isinstance(listed := condition.get("$in"), list) and listed:
        starts, ends = zip(*(_range(field, value) for value in listed), strict=True)
        return min(starts), max(ends)
    low, high = (
        condition.get("$eq", condition.get(name, condition.get(name + "e"))) for name in ("$gt", "$lt")
    )
    return _range(field, low)[0], _range(field, high)[1]


def _share_within(ranges: Sequence[tuple[float, float]]) -> float:
    """How much of a field's values the ranges reach, in steps of a fiftieth, with a step to spare."""
    steps = [(int(start * 50), int(end * 50)) for start, end in ranges]
    if unseen_share([start for start, _ in steps]) > MISSED:
        return 1
    reached = {step for start, end in set(steps) for step in range(max(0, start - 1), min(50, end + 2))}
    return len(reached) / 50


def _kind(value: Any) -> type | None:
    """Its type, if `_number` keeps the order of such values."""
    return _KINDS.get(type(value))


def _number(value: Any) -> int:
    return int.from_bytes(key_bytes(value)[:32].ljust(32, b"\0"))
