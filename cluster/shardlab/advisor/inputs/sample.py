"""The data of an experiment, read once into a temporary file and replayed under each key."""

import tempfile
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import pairwise
from random import Random
from typing import IO, Any, NamedTuple

import bson
from bson.binary import UuidRepresentation
from bson.codec_options import CodecOptions, DatetimeConversion
from bson.errors import BSONError
from bson.raw_bson import RawBSONDocument

from shardlab.advisor.inputs.arrival import Arrival, find_arrival
from shardlab.common.connections import Document
from shardlab.common.reservoir import Reservoir
from shardlab.common.wording import counted, did_you_mean
from shardlab.data.generators import ObjectIds
from shardlab.errors import ShardlabError
from shardlab.keys.fields import field_names, field_value
from shardlab.keys.order import sort_key
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.keys.times import is_identifier, moment
from shardlab.progress import SILENT, Progress

MIN_DOCUMENTS = 20
MAX_DOCUMENTS = 1_000_000
DEFAULT_SAMPLE = 50_000
MAX_BYTES = 2 * 1024**3
MAX_DOCUMENT_BYTES = 16 * 1024**2
_ID_BYTES = slice(9, 21)  # Where a document that starts with an ObjectId _id holds it.
_ID_TYPE, _OBJECT_ID = 4, 7
_BATCH_DOCUMENTS = 2_000
_BATCH_BYTES = 4 * 1024**2
_OVERVIEW_DOCUMENTS = 1000
_OVERVIEW_BYTES = 20 * 1024**2

CODEC: CodecOptions[Document] = CodecOptions(datetime_conversion=DatetimeConversion.DATETIME_AUTO)
_ENCODING = CODEC.with_options(uuid_representation=UuidRepresentation.STANDARD)


@dataclass(frozen=True)
class DocumentStream:
    name: str
    documents: Iterable[Document]
    sample: int | None  # Keep at most this many.
    total: int | None = None  # The source's size, where known beforehand.
    backlog: int = 0  # The first documents, which are never counted as fresh.
    notes: list[str] = field(default_factory=list)
    schema: CollectionSchema = field(default_factory=CollectionSchema)
    current_key: ShardKey | None = None
    repeats_ids: bool = False  # On different shards, which only the present key allows.
    order_by: str | None = None
    find_order: bool = True  # False where they come in arrival order, or the caller will find that.
    stored: str | None = "the data"  # Whose order they come in; None for no order at all.


class _Stored(NamedTuple):
    offset: int
    size: int
    own_id: bool  # False where shardlab gave the document its _id.


class Sample:
    """Documents by their place in arrival order. Safe to read from several threads."""

    def __init__(self, file: IO[bytes], stored: list[_Stored], source: DocumentStream, read: int) -> None:
        self._file, self._stored, self._lock = file, stored, threading.Lock()
        self.name, self.backlog, self._source = source.name, source.backlog, source
        self.schema, self.current_key = source.schema, source.current_key
        self.repeats_ids = source.repeats_ids
        self.clock: str | None = None  # The field that tells when a document arrived.
        self.rising: tuple[str, ...] = ()
        self.arrival_note = ""
        self.order_in_doubt = False
        self.notes = list(source.notes)
        self.source_documents = max(read, source.total or 0)
        self.bytes = sum(each.size for each in stored)

    def __len__(self) -> int:
        return len(self._stored)

    def raw(self, place: int) -> bytes:
        with self._lock:
            self._file.seek(self._stored[place].offset)
            return self._file.read(self._stored[place].size)

    def document(self, place: int) -> Document:
        return bson.decode(self.raw(place), CODEC)

    def size(self, place: int) -> int:
        return self._stored[place].size

    def arrived(self, place: int) -> datetime | None:
        return moment(field_value(self.document(place), self.clock)) if self.clock else None

    @cached_property
    def shuffled(self) -> list[int]:
        """Every place, in an order that is the same in every run."""
        return Random(0).sample(range(len(self)), len(self))

    def overview(self) -> list[Document]:
        """Random documents, in order: enough to tell what the fields hold, and few enough to keep."""
        count = max(MIN_DOCUMENTS, min(_OVERVIEW_DOCUMENTS, _OVERVIEW_BYTES * len(self) // self.bytes))
        return [
            self.document(place)
            for place in sorted(Random(0).sample(range(len(self)), min(count, len(self))))
        ]

    def put_in_order(self, used: Collection[str] = ()) -> None:
        source, overview = self._source, self.overview()
        if field := source.order_by:
            if all(field_value(self.document(place), field) is None for place in range(len(self))):
                close = did_you_mean(field, field_names(overview[0]))
                raise ShardlabError(
                    f"--order-by: no document of {source.name} has the field {field!r}.{close}"
                )
            arrival = Arrival(field, False, f"Arrival order was taken to be the order of {field}.", (field,))
        else:
            own_ids = all(each.own_id for each in self._stored)
            arrival = find_arrival(
                overview, self.source_documents, own_ids=own_ids, stored=source.stored, used=used
            )
        self.clock, self.rising, self.order_in_doubt = arrival.field, arrival.rising, arrival.in_doubt
        if arrival.is_loaders:
            self.rising += () if all(each.own_id for each in self._stored) else ("_id",)
            self._sort([0] * len(self))
        elif arrival.field and not arrival.as_stored:
            keys = self._sort_keys(arrival.field)
            if any(one > other for one, other in pairwise(keys)):
                self._sort(keys)
                arrival = arrival._replace(
                    note=arrival.note + " The documents were put in that order." * bool(source.stored)
                )
        self.arrival_note = arrival.note
        correction = " To name the field that tells when a document arrived, pass --order-by."
        self.notes.append(arrival.note + correction * (not source.order_by))

    def _sort_keys(self, field: str) -> list[Any]:
        places = range(len(self))
        keys: list[Any] = [self.raw(place)[_ID_TYPE : _ID_BYTES.stop] for place in places if field == "_id"]
        if {key[0] for key in keys} == {_OBJECT_ID}:  # ObjectIds sort as their bytes, with no decoding.
            return keys
        values = (field_value(self.document(place), field) for place in places)
        # A version 1 UUID does not sort by its time.
        return [(sort_key(moment(each) if is_identifier(each) else each), sort_key(each)) for each in values]

    def _sort(self, keys: list[Any]) -> None:
        given = [self.raw(place)[_ID_BYTES] for place, each in enumerate(self._stored) if not each.own_id]
        # Documents of one moment are shuffled: whatever else they were sorted by would look like bursts.
        self._stored = [self._stored[place] for place in sorted(self.shuffled, key=keys.__getitem__)]
        for each, identity in zip((each for each in self._stored if not each.own_id), given, strict=True):
            self._file.seek(each.offset + _ID_BYTES.start)
            self._file.write(identity)

    def batches(self, places: Iterable[int]) -> Iterator[list[RawBSONDocument]]:
        batch: list[RawBSONDocument] = []
        batch_bytes = 0
        for place in places:
            batch.append(RawBSONDocument(self.raw(place)))
            batch_bytes += self.size(place)
            if len(batch) == _BATCH_DOCUMENTS or batch_bytes >= _BATCH_BYTES:
                yield batch
                batch, batch_bytes = [], 0
        if batch:
            yield batch


def check_sample(sample: int) -> None:
    if not MIN_DOCUMENTS <= sample <= MAX_DOCUMENTS:
        raise ShardlabError(f"--sample must be from {MIN_DOCUMENTS} to {MAX_DOCUMENTS:,}, not {sample}.")


@contextmanager
def sample_of(
    source: DocumentStream,
    seed: int,
    progress: Progress = SILENT,
    used: Collection[str] = (),
    least: int = MIN_DOCUMENTS,
) -> Iterator[Sample]:
    """`used` are the fields of which a logged workload uses many values."""
    with tempfile.TemporaryFile(prefix="shardlab-") as file:
        stored, read = _store(source, file, Random(seed), progress)
        distinct = _without_repeated_ids(stored)
        if len(distinct) < least:
            repeats = " with an _id of their own" if len(distinct) < len(stored) else ""
            raise ShardlabError(
                f"{source.name} has {counted(len(distinct), 'document')}{repeats}, and a comparison needs "
                f"at least {MIN_DOCUMENTS}. A few hundred are enough."
            )
        sample = Sample(file, distinct, source, read)
        if sample.source_documents > len(stored):
            sample.notes.append(
                f"Sampled: {len(stored):,} of {sample.source_documents:,} documents, picked at random. "
                "Counts, distinct values included, are those of the sample."
            )
        if repeated := len(stored) - len(distinct):
            sample.source_documents -= repeated
            sample.notes.append(f"Left out: {counted(repeated, 'document')} with an earlier document's _id.")
        if source.find_order:
            sample.put_in_order(used)
        sample.notes += source.schema.unseen
        yield sample


def _store(
    source: DocumentStream, file: IO[bytes], random: Random, progress: Progress
) -> tuple[list[tuple[_Stored, int]], int]:
    """Each stored document comes with a hash of its _id."""
    new_ids = ObjectIds().stream(Random(random.random()), 2**32)
    kept = Reservoir[tuple[_Stored, int]](source.sample or MAX_DOCUMENTS, random)
    offset = kept_bytes = 0
    with progress.bar(f"Reading {source.name}" if source.sample else "Generating documents", None) as advance:
        for read, document in enumerate(source.documents, start=1):
            if read % 1000 == 0:
                advance(1000)
            if not kept.admits():
                continue
            encoded, identity = _encoded(document, new_ids, f"{source.name}, document {read:,}")
            evicted = kept.keep((_Stored(offset, len(encoded), "_id" in document), identity))
            kept_bytes += len(encoded) - (evicted[0].size if evicted else 0)
            if kept_bytes > MAX_BYTES:
                raise ShardlabError(
                    f"{source.name} comes to more than 2 GB after {len(kept.items()):,} documents, which is "
                    "the limit for one run. Use fewer, with --sample, --scale or `documents`."
                )
            offset += file.write(encoded)
    return kept.items(), kept.seen


def _encoded(document: Document, new_ids: Iterator[object], where: str) -> tuple[bytes, int]:
    document = {"_id": None if "_id" in document else next(new_ids), **document}
    try:
        encoded = bson.encode(document, codec_options=_ENCODING)
    except (BSONError, OverflowError, ValueError, RecursionError) as error:
        raise ShardlabError(f"{where} cannot be stored in MongoDB: {error}.") from error
    if len(encoded) > MAX_DOCUMENT_BYTES:
        raise ShardlabError(f"{where} is over MongoDB's limit of 16 MB for a document.")
    if isinstance(identity := document["_id"], list | bson.Regex):
        raise ShardlabError(
            f"{where} has an array or a regular expression as its _id, which MongoDB refuses."
        )
    # 1 and 1.0 are one _id to MongoDB.
    whole = isinstance(identity, float) and identity.is_integer()
    return encoded, hash(repr(int(identity) if whole or type(identity) is bson.Int64 else identity))


def _without_repeated_ids(stored: list[tuple[_Stored, int]]) -> list[_Stored]:
    """Only a shard refuses a repeated _id, so each key would otherwise end up with different data."""
    first: dict[int, _Stored] = {}
    for each, identity in stored:
        first.setdefault(identity, each)
    return list(first.values())
