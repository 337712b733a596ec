"""A collection's working set: the bytes that WiredTiger's cache must hold for its workload. Pure.

The span of time is an hour at the log's rate. A cache is enough if, once it is warm, the server reads no more
than one page from disk for 20 operations. With less than `low` it would read more. `high` is surely enough.

Take 10 GB of orders, of which the newest tenth is read by _id. The logged ids all lie in the last tenth of
the sample's ids, and _id rises, so `high` is a tenth of the documents and of that index. Each id also tells
on about which page its order lies, and the repeats among those pages give `low`. A random token tells no
page: then `low` takes the orders to lie side by side, and `high` takes them to be on every page.

Pages that are written need more room than their size, so with many writes `high` can exceed all the data.

`./lab bench --part working_set` holds the range against a server whose cache is too small.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import takewhile
from math import inf
from typing import NamedTuple

from shardlab.advisor.inputs.collections import Sampled
from shardlab.advisor.inputs.sample import LAB_BYTES, PICKS
from shardlab.advisor.model.costs import WRITES
from shardlab.advisor.model.demands import Demand
from shardlab.advisor.model.index_sizes import Entries, entries_of, key_bytes
from shardlab.advisor.model.positions import Positions, kind_of, share_within
from shardlab.advisor.model.repeats import fewest_to_keep, unseen_share
from shardlab.advisor.model.survey import ENOUGH
from shardlab.keys.fields import overlap
from shardlab.keys.indexes import Index
from shardlab.keys.profile import trend
from shardlab.keys.ranges import named_fields
from shardlab.workload.joins import joins_of
from shardlab.workload.operation import Operation
from shardlab.workload.updates import replaces, written_fields

MISSED = 0.05  # Pages that may be read from disk for each operation.
_SPAN = 3600  # Seconds.
_EXAMPLES = 1000  # The shapes share so many by their counts, since each example takes time.
_STORED_ENTRY = 8  # Bytes beside an entry's values: its document's number, and some lengths.
_SLOT = 8  # Bytes that the cache adds to each entry and each document.
_STAMPS = 16  # Bytes that tell when an entry or a document was written, and may stay with it.
# WiredTiger fills 80% of its cache, but starts to evict changed pages once they fill 5%. So each needs the
# room of 16, until a checkpoint writes it, which comes every minute.
_ROOM_FOR_CHANGED, _CHECKPOINT_SECONDS = 16, 60
_SLACK = 1.5  # For `high`: inner pages, the allocator's waste, and the sample's luck.


class Bytes(NamedTuple):
    low: float
    high: float


class WorkingSet(NamedTuple):
    indexes: Bytes
    documents: Bytes


# The better documents compress, the more of them a page holds.
_INDEX_PAGE, _DOCUMENT_PAGE = Bytes(14_000, 32_768), Bytes(28_000, 131_072)
_NONE = Bytes(0, 0)


def index_bytes(sampled: Sampled, index: Index) -> int:
    """Its size on disk today, if it were newly built."""
    entries = entries_of(sampled, index)
    return round(entries.total * (entries.own_bytes + _STORED_ENTRY))


def working_set(sampled: Sampled, demands: Sequence[Demand], growth: float = 1) -> WorkingSet:
    """At `growth` times today's size, with the same part of the data in use and as many writes a second.

    With no demands nothing is known, and the range is from none to all.
    """
    collection = _Collection(sampled, demands)
    read = [collection.read_by(demand) for demand in collection.demands]
    written = [collection.written_by(*pair) for pair in zip(collection.demands, read, strict=True)]

    def of_all_shapes(part: _Table) -> Bytes:
        """Shapes may touch the same pages or different ones."""
        if not collection.demands:
            return Bytes(0, growth * part.size.high)
        pairs = [
            (reads.get(part, _NONE), writes.get(part, _NONE))
            for reads, writes in zip(read, written, strict=True)
        ]
        lows = [touched.low for pair in pairs for touched in pair]
        high = min(sum(max(touched.high for touched in pair) for pair in pairs), part.size.high)
        changed = sum(
            min(by_part[part].high, collection.most_writes(demand) * part.page.high)
            for demand, by_part in zip(collection.demands, written, strict=True)
            if part in by_part
        )
        low = min(max(lows), (1 - MISSED) * part.size.low, high)
        return Bytes(growth * low, growth * high + (_ROOM_FOR_CHANGED - 1) * min(changed, high))

    indexes = [of_all_shapes(index) for index in collection.indexes.values()]
    summed = Bytes(sum(index.low for index in indexes), sum(index.high for index in indexes))
    return WorkingSet(summed, of_all_shapes(collection.documents))


class _Table:
    """The documents, or one index."""

    def __init__(self, size: Bytes, items: float, page: Bytes) -> None:
        self.size, self.items, self.page = size, items, page
        self.item = size.low / max(1, items)  # The least bytes of one document or entry.


class _Collection:
    def __init__(self, sampled: Sampled, demands: Sequence[Demand]) -> None:
        self.demands = [demand for demand in demands if demand.origin and demand.shape.count]
        self._sampled, self._fields = sampled, dict[str, Positions]()
        schema, sample = sampled.schema, sampled.sample
        self._in_order = [*map(sample.document, sample.some(PICKS, LAB_BYTES))] if sample else []
        self._operations = sum(demand.shape.count for demand in self.demands)
        times = [one.time.timestamp() for demand in self.demands for one in _ends(demand) if one.time]
        self._seconds = max(times, default=0) - min(times, default=0)

        held = sampled.bytes + _SLOT * sampled.index_entries
        # A time series is kept in compressed buckets, of whose size and order the sample tells too little.
        size = Bytes(0 if schema.time_field else held, _SLACK * (held + _STAMPS * sampled.index_entries))
        self.documents = _Table(size, sampled.documents, _DOCUMENT_PAGE)
        indexes = [index for index in schema.all_indexes if not index.options.get("clustered")]
        needs_id = not (schema.time_field or schema.options.get("clusteredIndex"))
        if needs_id and not any(index.is_id for index in indexes):  # A scenario does not list it.
            indexes.append(Index((("_id", 1),), unique=True))
        self.indexes = {index: _index_part(index, entries_of(sampled, index)) for index in indexes}

    def most_writes(self, demand: Demand) -> float:
        """How many documents it writes between two checkpoints."""
        if not self._seconds:
            return inf
        return demand.shape.count * max(1, demand.cost.needed) * _CHECKPOINT_SECONDS / self._seconds

    def written_by(self, demand: Demand, read: Mapping[_Table, Bytes]) -> dict[_Table, Bytes]:
        operation = demand.example
        if operation.kind not in WRITES:
            return {}
        adds = operation.kind == "insert" or operation.upsert
        written = {self.documents: read.get(self.documents, _NONE)}
        if adds:  # New documents go to the last page, unless they are kept in the order of some field.
            is_at_end = any(index.is_id for index in self.indexes)
            added = _DOCUMENT_PAGE.high if is_at_end else inf
            written[self.documents] = Bytes(0, written[self.documents].high + added)
        for index, part in self.indexes.items():
            if operation.kind == "insert" and self._scatters_inserts(index):
                # So many random writes reach at least half as many pages, or most of those that there are.
                reached = self._in_span(demand) * max(1, demand.cost.needed) * part.page.low / 2
                written[part] = Bytes((1 - self._missed(demand)) * min(part.size.low, reached), inf)
            elif _changes(operation, index) or (adds and not self._adds_at_edge(index)):
                written[part] = Bytes(0, inf)
            elif adds:
                written[part] = Bytes(0, part.page.high)
        return written

    def read_by(self, demand: Demand) -> dict[_Table, Bytes]:
        operation, effort, documents = demand.example, demand.shape.effort, self.documents
        if operation.kind == "insert":
            return {}
        filtered = {*named_fields(operation.filter), operation.field}
        usable = [index for index in self.indexes if index.fields[0] in {*filtered, *operation.sort}]
        is_scan = effort.examined and not effort.keys_examined
        if is_scan or not usable:  # With no usable index it may still take one, as a text search does.
            others = {} if is_scan else dict.fromkeys(self.indexes.values(), Bytes(0, inf))
            scanned = (1 - self._missed(demand)) * _fetched(demand) * documents.item
            return others | {documents: Bytes(scanned, inf)}
        # The server takes one of these indexes, and we do not know which.
        plans = {index: self._through(index, demand) for index in usable}
        likely = [index for index in usable if index.fields[0] in filtered] or usable
        read = {
            self.indexes[index]: Bytes(plan.indexes.low if likely == [index] else 0, plan.indexes.high)
            for index, plan in plans.items()
        }
        low = min(plans[index].documents.low for index in likely)
        return read | {documents: Bytes(low, max(plan.documents.high for plan in plans.values()))}

    def _through(self, index: Index, demand: Demand) -> WorkingSet:
        """What the reads touch if they take this index."""
        shape, field, in_index = demand.shape, self._field(index), self.indexes[index]
        in_span, missed = self._in_span(demand), self._missed(demand)
        wanted = max(ENOUGH, _EXAMPLES * shape.count / self._operations)
        examples = shape.examples[:: max(1, round(len(shape.examples) / wanted))] if shape.has_values else []
        values = [_asked(example, index) for example in examples]
        ranges = [field.range_of(example.filter.get(index.fields[0])) for example in examples]

        # Values that never come back may be new, as a queue's jobs are, and so be in the cache already.
        is_repeated = all(values) and len(set(values)) < len(values)
        fewest = min(in_span, fewest_to_keep(values, missed)) if is_repeated else 0
        # One large tenant may account for nearly all that is examined. If the commonest value has a fifth of
        # the operations, then all values together surely hold five times what the mean operation reads.
        means = min(in_span, len(values) / max(Counter(values).values())) if is_repeated else 1
        starts = [start for start, end in ranges if 0 < start <= end < 1]
        if len(starts) < len(ranges) * (1 - MISSED) or trend(starts):  # A walk never comes back to a page.
            starts = []
        requests = [repr((one.filter, one.pipeline, one.options)) for one in examples] if is_repeated else []
        kinds_of_request = len(set(requests)) if unseen_share(requests) < MISSED else inf

        def touched(part: _Table, items: float, *, is_in_order: bool, copies: float = 1) -> Bytes:
            """One operation reads so many `items` of the part. Each may be found by `copies` values."""
            side_by_side = max(fewest * min(1, items), (1 - missed) * means * items) * part.item
            low, high = side_by_side / copies, part.size.high
            if is_in_order:
                pages = [int(start * part.size.low / part.page.low) for start in starts]
                kept = min(in_span, fewest_to_keep(pages, missed) * field.sureness(starts))
                low = max(low, kept * min(1, items) * part.page.low)
                high *= share_within(ranges, MISSED)
            return Bytes(low, min(high, kinds_of_request * (1 + items) * part.page.high))

        is_sorted = index.parts[0][1] in (1, -1) and not index.collated
        entries = touched(in_index, demand.cost.examined, is_in_order=is_sorted)
        if demand.cost.fetches:  # The index alone answers it.
            return WorkingSet(entries, _NONE)
        copies = max(1, in_index.items / max(1, self.documents.items))  # An array gives several entries.
        fetched = touched(self.documents, _fetched(demand), is_in_order=field.follows_arrival, copies=copies)
        return WorkingSet(entries, fetched)

    def _missed(self, demand: Demand) -> float:
        """How often it may read from disk: half of the time, if it has a tenth of the operations.

        With 1 it adds nothing to `low`. That is so for a rare one, and for both sides of a join, since the
        log counts their documents together.
        """
        if demand.shape.count < ENOUGH or demand.example.via or joins_of(demand.example):
            return 1
        return min(1, MISSED * self._operations / demand.shape.count)

    def _in_span(self, demand: Demand) -> float:
        """How often it runs in an hour. A log without times is taken to be of an hour."""
        return demand.shape.count * _SPAN / (self._seconds or _SPAN)

    def _adds_at_edge(self, index: Index) -> bool:
        return index.parts[0][1] != "hashed" and self._field(index).follows_arrival

    def _field(self, index: Index) -> Positions:
        if (name := index.fields[0]) not in self._fields:
            self._fields[name] = Positions(name, self._in_order)
        return self._fields[name]

    def _scatters_inserts(self, index: Index) -> bool:
        """Whether each new document surely goes to a random page. A session's many events would share one."""
        name, kind = index.parts[0]
        is_unique = any(other.unique and other.fields == (name,) for other in self.indexes)
        return is_unique and (kind == "hashed" or self._field(index).is_random)


def _index_part(index: Index, entries: Entries) -> _Table:
    # Values that differ among a few documents may still repeat among all, and then take no room.
    least = _SLOT + _STORED_ENTRY / 2 + (entries.own_bytes / 2 if index.unique else 0)
    most = _SLACK * (_SLOT + _STORED_ENTRY + _STAMPS + entries.key_bytes)
    is_partial = "partialFilterExpression" in index.options
    size = Bytes(0 if is_partial else entries.total * least, entries.total * most)
    return _Table(size, entries.total, _INDEX_PAGE)


def _ends(demand: Demand) -> list[Operation]:
    return [demand.shape.examples[0], demand.shape.examples[-1]]


def _changes(operation: Operation, index: Index) -> bool:
    """Whether it may change or remove entries that are there."""
    if operation.kind == "insert":
        return False
    if operation.update is None:
        return True
    holds_any_field = any(name == "_fts" or name.endswith("$**") for name in index.fields)
    is_named = any(overlap(path, name) for path in written_fields(operation) for name in index.fields)
    return not index.is_id and (is_named or holds_any_field or replaces(operation))


def _fetched(demand: Demand) -> float:
    """How many documents one operation reads. `cost.examined` counts an index's entries, if they are more."""
    effort = demand.shape.effort
    return min(demand.cost.examined, effort.examined / effort.operations) if effort.operations else 1


def _asked(operation: Operation, index: Index) -> tuple[bytes, ...]:
    """The values that it gives the index's first fields. Different ones lead to different entries."""
    given = takewhile(kind_of, map(operation.filter.get, index.fields))
    return tuple(map(key_bytes, given))
