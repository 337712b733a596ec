"""Each field as a column of ranks. The server sorts and hashes the values; the rest is arithmetic."""

import uuid
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import bson
import numpy as np
from bson import MaxKey, MinKey, ObjectId
from numpy.typing import NDArray
from pymongo import WriteConcern

from shardlab.advisor.inputs.arrival import values_of
from shardlab.advisor.inputs.sample import BATCH_BYTES, BATCH_DOCUMENTS, CODEC, DEFAULT_SAMPLE, Sample
from shardlab.common.connections import Document, Documents
from shardlab.common.waiting import side_by_side
from shardlab.keys.fields import field_value
from shardlab.keys.order import hashed, sort_key
from shardlab.keys.profile import Trend, trend
from shardlab.keys.times import is_period, moment

Integers: TypeAlias = NDArray[np.signedinteger[Any]]
Shares: TypeAlias = NDArray[np.float64]
# Takes values, and gives each in BSON order: its place in the list, and its hash.
Sorter: TypeAlias = Callable[[Sequence[Any]], Iterable[tuple[int, int]]]

LOWEST, HIGHEST = -1, 2**31 - 2  # Ranks beyond all others. 32 bits keep a large sample small in memory.
# Values of these types can be a dict's keys as they are, since they equal no value of another type here.
_OWN_KEYS = {str, int, ObjectId, datetime, type(None)}
# These are paired with their type first, because Python holds True, 1 and 1.0 to be equal.
_HASHABLE = (float, bool, bson.Int64, bson.Binary, bytes)
ENOUGH = 20  # Documents or pairs of them. With fewer, a count is uncertain by over a fifth.


class SampledValues(Sequence[Any]):
    """A field's distinct values, in order. They stay in the sample's file, since there may be a million."""

    def __init__(self, sample: Sample, name: str, places: Integers) -> None:
        """`places` has, for each value, the place in the sample of a document that holds it."""
        self._sample, self._name, self._places = sample, name, places
        # Every binary search starts with the same few values.
        self._read = lru_cache(BATCH_DOCUMENTS)(self._value_in)

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        places = self._places[index].tolist()
        return [*map(self._read, places)] if isinstance(index, slice) else self._read(places)

    def _value_in(self, place: int) -> Any:
        value = field_value(self._sample.document(place), self._name)
        return None if isinstance(value, list) else value


@dataclass
class Column:
    """One field of the sample, as ranks.

    The values have odd ranks, which leaves the even numbers for a query's constants that no document has.
    If the values are "b" and "d", their ranks are 1 and 3, and a query's "c" gets 2.
    """

    name: str
    values: Sequence[Any]  # Distinct, in order.
    hashes: Integers  # Distinct, in order.
    ranks: Integers  # One for each document, in arrival order.
    hash_ranks: Integers
    first_array: int | None  # The place of the first document in which the field is an array.
    rises: bool = False  # Whether it is assumed to rise, even if the sample's order does not show that.
    _constants: dict[object, int] = field(default_factory=dict)

    @cached_property
    def missing(self) -> NDArray[np.bool_]:
        found: NDArray[np.bool_] = self.ranks == self.rank_of(None, hashed=False)
        return found

    @cached_property
    def constant_period(self) -> bool:
        return len(self.values) == 1 and is_period(self.values[0])

    @cached_property
    def trend(self) -> Trend | None:
        """As the sample's own order shows it."""
        return trend(self.ranks[~self.missing].data)

    @cached_property
    def direction(self) -> int:
        """1 for a clock or a counter, whose present values will not come back; -1 if it falls; else 0."""
        if self.trend:
            return 1 if self.trend == "rises" else -1
        return int(self.constant_period or self.rises)

    @cached_property
    def counts_periods(self) -> bool:
        """Whether it is a clock that stands still for a minute or more, as a day or an hour does."""
        if not self.direction or 2 * len(self.values) > len(self.ranks):
            return False
        last = self.values[-2:]
        if not all(map(is_period, last)):
            return False
        times = [time for value in last if (time := moment(value))]
        return len(times) < 2 or abs(times[1] - times[0]) >= timedelta(minutes=1)

    def of(self, kind: object) -> Integers:
        return self.hash_ranks if kind == "hashed" else self.ranks

    def rank_of(self, constant: Any, *, hashed: bool) -> int:
        """For a hashed field, the constant is a hash."""
        if isinstance(constant, MinKey | MaxKey):
            return LOWEST if isinstance(constant, MinKey) else HIGHEST
        if hashed:
            place = int(self.hashes.searchsorted(int(constant)))
            found = bool(place < len(self.hashes) and self.hashes[place] == int(constant))
            return 2 * place + 1 if found else 2 * place
        if (wanted := sort_key(constant)) not in self._constants:
            place = bisect_left(self.values, wanted, key=sort_key)
            found = place < len(self.values) and sort_key(self.values[place]) == wanted
            self._constants[wanted] = 2 * place + 1 if found else 2 * place
        return self._constants[wanted]

    def value_at(self, rank: int, *, hashed: bool) -> Any:
        return bson.Int64(self.hashes[rank // 2]) if hashed else self.values[rank // 2]


def survey(sample: Sample, fields: Sequence[str], sorter: Sorter) -> dict[str, Column]:
    columns: dict[str, Column] = {}

    def sort(reader: _FieldReader) -> None:
        columns[reader.name] = reader.column(sorter, sample)

    # A field's values are in memory until they are sorted, so a large sample is read for a few at a time.
    # That is ten fields of a sample of the default size.
    at_once = max(1, 10 * DEFAULT_SAMPLE // len(sample))
    for first in range(0, len(fields), at_once):
        readers = [_FieldReader(name) for name in fields[first : first + at_once]]
        for batch in sample.batches(range(len(sample))):
            documents = bson.decode_all(b"".join(document.raw for document in batch), CODEC)
            for reader in readers:
                reader.add(documents)
        # With two at a time, the server sorts one field while the other's answer is being read.
        side_by_side(sort, readers, at_once=2)
    return {name: columns[name] for name in fields}


def server_sorter(rows: Documents) -> Sorter:
    """`rows` is any scratch collection. It is left as it was, and threads may share it."""
    rows = rows.with_options(codec_options=CODEC, write_concern=WriteConcern(w=1))

    def sort(values: Sequence[Any]) -> Iterator[tuple[int, int]]:
        mine = {"survey": uuid.uuid4().hex}
        pipeline: list[Document] = [
            {"$match": mine},
            {"$unwind": {"path": "$values", "includeArrayIndex": "place"}},
            {"$replaceWith": {"value": "$values", "place": {"$add": ["$start", "$place"]}}},
            {"$sort": {"value": 1}},
            {"$replaceWith": {"p": "$place", "h": {"$toHashedIndexKey": "$value"}}},
        ]
        try:
            rows.insert_many(mine | row for row in _packed(values))
            with rows.aggregate(pipeline, allowDiskUse=True, batchSize=20_000) as found:
                yield from ((row["p"], row["h"]) for row in found)
        finally:
            rows.delete_many(mine)

    return sort


def local_sorter(values: Sequence[Any]) -> Iterator[tuple[int, int]]:
    """Slower, for a small sample where nothing may be written. Tests hold it to a server's."""
    for place in sorted(range(len(values)), key=lambda place: sort_key(values[place])):
        yield place, hashed(values[place])


def _packed(values: Sequence[Any], start: int = 0) -> Iterator[Document]:
    """Many values to a row, since an insert costs more than a sort."""
    row = {"start": start, "values": values}
    if len(values) == 1 or (len(values) <= BATCH_DOCUMENTS and len(bson.encode(row)) <= BATCH_BYTES):
        yield row
        return
    half = len(values) // 2
    yield from _packed(values[:half], start)
    yield from _packed(values[half:], start + half)


class _FieldReader:
    """Keeps each of a field's values once."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._numbers: dict[object, int] = {}
        self._values: list[Any] = []
        self._of_documents = array("q")
        self._first_array: int | None = None

    def add(self, documents: list[Document]) -> None:
        name, numbers, values, of_documents = self.name, self._numbers, self._values, self._of_documents
        for value in values_of(documents, name):
            known_as = value
            if (kind := type(value)) is list:
                if self._first_array is None:
                    self._first_array = len(of_documents)
                known_as = value = None
            elif kind not in _OWN_KEYS:
                known_as = (kind, value) if kind in _HASHABLE else sort_key(value)
            of_documents.append(number := numbers.setdefault(known_as, len(values)))
            if number == len(values):
                values.append(value)

    def column(self, sorter: Sorter, sample: Sample) -> Column:
        self._numbers.clear()
        numbers, hashes = np.fromiter(sorter(self._values), np.dtype((np.int64, 2))).T
        is_new = np.ones(len(numbers), bool)
        # Neighbours with the same hash may be one value to MongoDB, as 1 and 1.0 are.
        for place in np.flatnonzero(hashes[1:] == hashes[:-1]):
            earlier, later = (sort_key(self._values[number]) for number in numbers[place : place + 2])
            is_new[place + 1] = earlier != later
        rank_of_number = np.empty_like(numbers)
        rank_of_number[numbers] = np.cumsum(is_new) - 1
        ranks = rank_of_number[np.array(self._of_documents)]
        self._values.clear()
        values = SampledValues(sample, self.name, np.unique(ranks, return_index=True)[1].astype(np.int32))
        distinct, hash_of_rank = np.unique(hashes[is_new], return_inverse=True)
        return Column(
            self.name,
            values,
            distinct,
            (2 * ranks + 1).astype(np.int32),
            (2 * hash_of_rank[ranks] + 1).astype(np.int32),
            self._first_array,
            self.name in sample.rising,
        )
