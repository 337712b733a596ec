"""Made-up documents for a replay: new ones to insert, and those that logged operations look for. Pure.

A logged filter keeps its values, so that it is routed as it really would be. It is the sample that gives way.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import count, cycle
from random import Random
from typing import Any

from bson import Binary, Decimal128, ObjectId

from shardlab.advisor.inputs.collections import Sampled
from shardlab.advisor.inputs.goal import FRESH_SHARE
from shardlab.advisor.inputs.sample import OVERVIEW
from shardlab.advisor.lab.mixing import evenly_mixed, position
from shardlab.advisor.model.collection import CollectionModel
from shardlab.advisor.model.survey import Column
from shardlab.common.connections import Document
from shardlab.keys.fields import field_value
from shardlab.keys.order import sort_key
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.values import overlaid


class DocumentMaker:
    """For one collection."""

    def __init__(
        self,
        sampled: Sampled,
        model: CollectionModel | None = None,
        loaded: Sequence[int] = (),
        key: ShardKey | None = None,
    ) -> None:
        """`model` tells which fields rise. `loaded` are the places of the documents that the copy holds."""
        self._sampled, self._loaded, self._numbers, self._random = sampled, loaded, count(1), Random(0)
        schema, sample = sampled.schema, sampled.sample
        self._unique = (
            [] if schema.time_field else [("_id",), *(index.fields for index in schema.binding_indexes)]
        )
        self._moving = [column for column in model.columns.values() if column.direction] if model else []
        count_of_all = len(sample or ())
        self._newest = range(int((1 - FRESH_SHARE) * count_of_all), count_of_all)
        self._starts = self._batch_starts(key)
        self._held: dict[tuple[str, ...], set[object]] = {}

    def like(self, values: Document) -> Document:
        """The sampled document that comes nearest to these values, changed so that it has them all."""

        def agreement(document: Document) -> float:
            held = [(field_value(document, field), value) for field, value in values.items()]
            return sum(2 if own == value else own is not None for own, value in held) + self._random.random()

        return overlaid(self._touched(values) or max(self._sampled.picks or [{}], key=agreement), values)

    def inserted(self, values: Document, documents: int = 1) -> list[Document]:
        """What the application might insert next: like the newest documents, but later, and with `values`.

        Those of one command were neighbours in the sample too, since their order decides what a batch costs.
        """
        start, made = next(self._starts), []
        for number in range(start, start + documents):
            later = {column.name: self._beyond(column) for column in self._moving}
            made.append(self._made_unique(overlaid(self._recent(number), values | later), ()))
        return made

    def matching(self, values: Document) -> Document:
        """One that the copy can hold beside those that it has."""
        document = self._touched(values) or self._random.choice(self._sampled.picks or [{}])
        return self._made_unique(overlaid(document, values), values)

    def is_missing(self, values: Document) -> bool:
        """Whether no loaded document has these values. It is taken that the caller will then add one."""
        fields, sample = tuple(values), self._sampled.sample
        if fields not in self._held:
            documents = map(sample.document, self._loaded) if sample else ()
            self._held[fields] = {
                sort_key([field_value(one, field) for field in fields]) for one in documents
            }
        wanted, held = sort_key(list(values.values())), self._held[fields]
        is_missing = wanted not in held
        held.add(wanted)
        return is_missing

    def _recent(self, number: int) -> Document:
        """One of the newest documents. After the last comes the first again."""
        sample = self._sampled.sample
        return sample.document(self._newest[number % len(self._newest)]) if sample else {}

    def _batch_starts(self, key: ShardKey | None) -> Iterator[int]:
        numbers = self._random.sample(range(len(self._newest)), min(len(self._newest), OVERVIEW)) or [0]
        yield from cycle(
            evenly_mixed(numbers, lambda number: position(self._recent(number), key) if key else [])
        )

    def _touched(self, values: Document) -> Document | None:
        """The real document with these values, if a capture holds it."""
        for document in self._sampled.touched if values else ():
            if all(field_value(document, field) == value for field, value in values.items()):
                return document
        return None

    def _made_unique(self, document: Document, fixed: Collection[str]) -> Document:
        """The last free field of each unique index gets a value just beside its own, so its shard stays."""
        new = {}
        for fields in self._unique:
            if free := [field for field in fields if field not in fixed]:
                new[free[-1]] = self._beside(field_value(document, free[-1]))
        return overlaid(document, new)

    def _beside(self, value: Any) -> object:
        number = next(self._numbers)
        if isinstance(value, str):
            return f"{value}~{number}"
        if isinstance(value, int) and not isinstance(value, bool):
            return Decimal128(f"{value}.{number}1")  # The next whole number may be taken.
        if isinstance(value, datetime):
            return value + timedelta(milliseconds=number)
        if isinstance(value, Binary):
            return Binary(self._random.randbytes(len(value)), value.subtype)
        if isinstance(value, Mapping):
            return {**value, "shardlab": number}
        return value + number * 1e-9 * (abs(value) or 1) if isinstance(value, float) else ObjectId()

    def _beyond(self, column: Column) -> object:
        """The next value of a field that rises or falls. One that many documents share, as a day, stays."""
        end = column.values[-1 if column.direction > 0 else 0]
        step = next(self._numbers) * column.direction
        if 2 * len(column.values) < len(column.ranks):
            return end
        if isinstance(end, ObjectId):
            return ObjectId(((int.from_bytes(end.binary) + step) % 2**96).to_bytes(12))
        if isinstance(end, datetime):
            return end + timedelta(milliseconds=step)
        return end + step if isinstance(end, int | float) and abs(end) < 2**62 else self._beside(end)
