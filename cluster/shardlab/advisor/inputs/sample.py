"""The data of an experiment, read once into a temporary file and replayed under each key."""

import os
import struct
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import pairwise
from math import inf
from random import Random
from typing import IO, Any

import bson
import numpy as np
from bson.binary import UuidRepresentation
from bson.codec_options import CodecOptions, DatetimeConversion
from bson.errors import BSONError
from bson.raw_bson import RawBSONDocument
from numpy.typing import NDArray

from shardlab.advisor.inputs.arrival import NO_USE, Arrival, LoggedUse, find_arrival
from shardlab.common.batches import in_batches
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
MAX_BYTES = 2 * 1024**3  # Of generated documents, which are all kept.
SAMPLE_BYTES = 256 * 1024**2  # Of one collection's sample.
LAB_BYTES = 20 * 1024**2  # Of the part of a sample that is kept in memory, or loaded for a replay.
MAX_DOCUMENT_BYTES = 16 * 1024**2
# In BSON, a document that starts with an ObjectId _id has 4 bytes of length, these 5 bytes, and then the id.
_OBJECT_ID_FIRST, _ID_BYTES = b"\x07_id\x00", slice(9, 21)
BATCH_DOCUMENTS = 2_000
BATCH_BYTES = 4 * 1024**2
OVERVIEW = 1000  # Documents: enough to tell what the fields hold.
PICKS = 200  # Documents: enough to tell their order, or to make others like them.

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
    buckets: int | None = None  # How many hold the measurements of a time series.
    in_arrival_order: bool = False  # Known to be so, because they were generated.
    # What gives them their order, in words for a note, such as "the file". None if the order means nothing.
    stored: str | None = "the data"


# Where a document lies in the temporary file. `own_id` is false where shardlab gave it its _id.
_STORED = np.dtype([("offset", "i8"), ("size", "i8"), ("own_id", "?"), ("id_hash", "i8")])
_STORED_ROW = struct.Struct("=qq?q")


class KeptDocuments:
    """A fair sample of encoded documents in a file. Of large documents it keeps fewer than `most`."""

    def __init__(self, file: IO[bytes], most: int, random: Random, most_bytes: float = SAMPLE_BYTES) -> None:
        self._file, self._most_bytes = file, most_bytes
        self._kept = Reservoir[bytes](most, random)
        self.bytes = 0
        self.admits = self._kept.admits

    @property
    def seen(self) -> int:
        return self._kept.seen

    def keep(self, encoded: bytes, own_id: bool = True, id_hash: int = 0) -> None:
        """Call only for a document that `admits` has let in."""
        row = _STORED_ROW.pack(self._file.tell(), self._file.write(encoded), own_id, id_hash)
        evicted = self._kept.keep(row)
        self.bytes += len(encoded) - (_STORED_ROW.unpack(evicted)[1] if evicted else 0)
        if self.bytes > self._most_bytes and len(self._kept) > MIN_DOCUMENTS:
            # Dropping a tenth at once leaves room, so that the next document does not cause this again.
            self._kept.shrink(max(MIN_DOCUMENTS, len(self._kept) * 9 // 10))
            self.bytes = int(self.table()["size"].sum())

    def table(self) -> NDArray[Any]:
        """In the order in which they came."""
        return np.frombuffer(b"".join(self._kept.items()), _STORED)

    def __iter__(self) -> Iterator[bytes]:
        for offset, size, _, _ in self.table().tolist():
            self._file.seek(offset)
            yield self._file.read(size)


class Sample:
    """Documents by their place in arrival order. Safe to read from several threads."""

    def __init__(self, file: IO[bytes], stored: NDArray[Any], source: DocumentStream, read: int) -> None:
        file.flush()
        self._descriptor, self._source = file.fileno(), source
        self._arrange(stored)
        self.name, self.backlog = source.name, source.backlog
        self.schema, self.current_key = source.schema, source.current_key
        self.repeats_ids = source.repeats_ids
        self.clock: str | None = None  # The field that tells when a document arrived.
        self.rising: tuple[str, ...] = ()
        self.arrival_note = ""
        self.order_in_doubt = False
        self.notes = list(source.notes)
        self.source_documents = max(read, source.total or 0)
        self.bytes = int(self.sizes.sum())

    def _arrange(self, stored: NDArray[Any]) -> None:
        self._stored, self._offsets = stored, stored["offset"]
        self.sizes: NDArray[np.int64] = stored["size"].copy()

    def __len__(self) -> int:
        return len(self._stored)

    def raw(self, place: int) -> bytes:
        return os.pread(self._descriptor, self.sizes.item(place), self._offsets.item(place))

    def document(self, place: int) -> Document:
        return bson.decode(self.raw(place), CODEC)

    def arrived(self, place: int) -> datetime | None:
        return moment(field_value(self.document(place), self.clock)) if self.clock else None

    @cached_property
    def shuffled(self) -> NDArray[np.int64]:
        """Every place, in an order that is the same in every run."""
        return np.random.default_rng(0).permutation(len(self))

    def some(self, count: int, most_bytes: int) -> list[int]:
        """Random places, in order: `count` of them, or as many as come to `most_bytes`."""
        count = min(count, max(MIN_DOCUMENTS, most_bytes * len(self) // self.bytes))
        return sorted(self.shuffled[:count].tolist())

    def overview(self) -> list[Document]:
        """Random documents, in order: enough to tell what the fields hold, and few enough to keep."""
        return [self.document(place) for place in self.some(OVERVIEW, LAB_BYTES)]

    def put_in_order(self, use: LoggedUse = NO_USE) -> None:
        """Sort the documents by arrival, unless they were generated in that order."""
        if self._source.in_arrival_order:
            return
        source, overview, own_ids = self._source, self.overview(), bool(self._stored["own_id"].all())
        if field := source.order_by:
            if all(field_value(self.document(place), field) is None for place in range(len(self))):
                close = did_you_mean(field, field_names(overview[0]))
                raise ShardlabError(
                    f"--order-by: no document of {source.name} has the field {field!r}.{close}"
                )
            arrival = Arrival(field, False, f"Arrival order was taken to be the order of {field}.", (field,))
        else:
            arrival = find_arrival(
                overview, self.source_documents, own_ids=own_ids, stored=source.stored, use=use
            )
        self.clock, self.rising, self.order_in_doubt = arrival.field, arrival.rising, arrival.in_doubt
        if arrival.is_loaders:
            if not own_ids:
                self.rising += ("_id",)
            self._sort([0] * len(self))  # With equal sort keys, this shuffles them.
        elif arrival.field and not arrival.as_stored:
            keys = self._sort_keys(arrival.field)
            if any(earlier > later for earlier, later in pairwise(keys)):
                self._sort(keys)
                if source.stored:
                    arrival = arrival._replace(note=f"{arrival.note} The documents were put in that order.")
        self.arrival_note = arrival.note
        correction = " To name the field that tells when a document arrived, pass --order-by."
        self.notes.append(arrival.note if source.order_by else arrival.note + correction)

    def _sort_keys(self, field: str) -> list[Any]:
        places = range(len(self))
        if field == "_id":
            # ObjectIds sort as their bytes do, which saves decoding the documents.
            heads = [self.raw(place)[4 : _ID_BYTES.stop] for place in places]
            if all(head.startswith(_OBJECT_ID_FIRST) for head in heads):
                return heads
        values = (field_value(self.document(place), field) for place in places)
        # An id sorts first by the time in it, since a version 1 UUID's bytes are not in the order of time.
        return [
            (sort_key(moment(value) if is_identifier(value) else value), sort_key(value)) for value in values
        ]

    def _sort(self, keys: list[Any]) -> None:
        made_ids = [self.raw(place)[_ID_BYTES] for place in np.flatnonzero(~self._stored["own_id"]).tolist()]
        # Documents of one moment are shuffled: whatever else they were sorted by would look like bursts.
        self._arrange(self._stored[sorted(self.shuffled.tolist(), key=keys.__getitem__)])
        # The ids that shardlab made must rise in the new order, as a driver's would.
        for offset, identity in zip(self._offsets[~self._stored["own_id"]].tolist(), made_ids, strict=True):
            os.pwrite(self._descriptor, identity, offset + _ID_BYTES.start)

    def batches(self, places: Iterable[int]) -> Iterator[list[RawBSONDocument]]:
        documents = (RawBSONDocument(self.raw(place)) for place in places)
        return in_batches(documents, lambda document: len(document.raw), BATCH_DOCUMENTS, BATCH_BYTES)


def check_sample(sample: int) -> None:
    if not MIN_DOCUMENTS <= sample <= MAX_DOCUMENTS:
        raise ShardlabError(f"--sample must be from {MIN_DOCUMENTS} to {MAX_DOCUMENTS:,}, not {sample}.")


@contextmanager
def sample_of(
    source: DocumentStream, seed: int, progress: Progress = SILENT, least: int = MIN_DOCUMENTS
) -> Iterator[Sample]:
    """In the order in which the source gave them, until `put_in_order` is called."""
    with tempfile.TemporaryFile(prefix="shardlab-") as file:
        stored, read = _store(source, file, Random(seed), progress)
        # An _id is unique only within a shard, so each key would refuse other repeats and get different data.
        distinct = stored[np.sort(np.unique(stored["id_hash"], return_index=True)[1])]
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
        sample.notes += source.schema.unseen
        yield sample


def _store(
    source: DocumentStream, file: IO[bytes], random: Random, progress: Progress
) -> tuple[NDArray[Any], int]:
    """Returns the table of the documents that were kept, and how many were read."""
    new_ids = ObjectIds().stream(Random(random.random()), 2**32)
    kept = KeptDocuments(file, source.sample or MAX_DOCUMENTS, random, SAMPLE_BYTES if source.sample else inf)
    with progress.bar(f"Reading {source.name}" if source.sample else "Generating documents", None) as advance:
        for read, document in enumerate(source.documents, start=1):
            if read % 1000 == 0:
                advance(1000)
            if kept.admits():
                encoded, id_hash = _encoded(document, new_ids, f"{source.name}, document {read:,}")
                kept.keep(encoded, "_id" in document, id_hash)
            if kept.bytes > MAX_BYTES:
                raise ShardlabError(
                    f"{source.name} comes to more than 2 GB after {read:,} documents, which is the limit for "
                    "one run. Use fewer, with --scale or `documents`."
                )
    return kept.table(), kept.seen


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
    # 1, 1.0 and Int64(1) are one _id to MongoDB.
    if (isinstance(identity, float) and identity.is_integer()) or type(identity) is bson.Int64:
        identity = int(identity)
    return encoded, hash(repr(identity))
