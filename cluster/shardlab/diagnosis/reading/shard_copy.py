"""One shard's own copy of a collection, read directly, and the documents in it that mongos hides."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, islice
from typing import NamedTuple

from bson.raw_bson import RawBSONDocument

from shardlab.common.batches import in_batches
from shardlab.common.connections import Client, Document, Namespace
from shardlab.diagnosis.reading.catalog import ChunkMap, Moves, Place, place_of_values
from shardlab.diagnosis.reading.indexes import key_index_among, key_range
from shardlab.diagnosis.reading.records import BATCH_BYTES, BATCH_DOCUMENTS, Records
from shardlab.keys.indexes import SIMPLE_COLLATION
from shardlab.keys.order import sort_key
from shardlab.sharding.catalog import BUCKETS, ShardedCollection, find_tracked, primary_shard
from shardlab.sharding.chunks import chunks_of, holders


class Deletion(NamedTuple):
    """A range whose documents the shard will delete by itself, since a migration left them there."""

    min: Place
    max: Place
    orphans: int
    is_changing: bool  # The range is arriving, or is being deleted, so its count means little.

    def covers(self, place: Place) -> bool:
        # After a refine, the bounds of an earlier migration are shorter than the key.
        return self.min <= place[: len(self.min)] < self.max


class HiddenDocument(NamedTuple):
    """Its twin is a document with the same _id that mongos does find."""

    document: RawBSONDocument
    has_twin: bool
    deletion: Deletion | None


@dataclass
class HiddenTally:
    """The hidden documents of one copy, without the orphans that the shard knows of."""

    twinned: int = 0
    alone: int = 0
    # Ranges that are due for deletion and hold more than their orphans. In the `sure` ones, no more
    # documents are alone than that surplus, so those are the surplus, and they count as `alone`. In the
    # `unsure` ones the surplus cannot be told from the orphans of documents that were deleted since.
    sure: set[Deletion] = field(default_factory=set)
    unsure: Counter[Deletion] = field(default_factory=Counter)
    is_complete: bool = True

    @property
    def total(self) -> int:
        return self.twinned + self.alone + self.unsure.total()


@dataclass
class ShardCopy:
    router: Client
    shard: str
    namespace: Namespace  # The user's name for it.
    records: Records  # On the shard itself.
    entry: Document  # As the shard's listCollections has it.
    tracked: ShardedCollection | None

    @classmethod
    def all_on(cls, router: Client, direct: Client, shard: str, namespace: Namespace) -> list["ShardCopy"]:
        """There can be two: a plain collection, and the buckets of a time series of the same name."""
        names = {"name": {"$in": [namespace.collection, BUCKETS + namespace.collection]}}
        copies, tracked = [], find_tracked(router, namespace)
        for entry in direct[namespace.database].list_collections(filter=names):
            if "uuid" in entry["info"]:  # A view has none.
                stored = Namespace(namespace.database, entry["name"])
                records = Records(direct, stored, "timeseries" in entry["options"])
                copies.append(cls(router, shard, namespace, records, dict(entry), tracked))
        return copies

    @property
    def uuid(self) -> object:
        return self.entry["info"]["uuid"]

    @property
    def live(self) -> Records:
        """The same collection through mongos."""
        return Records(self.router, self.records.name, self.records.are_buckets)

    @property
    def is_genuine(self) -> bool:
        """Whether the cluster made it. If not, a client made it straight on the shard."""
        return self.tracked.uuid == self.uuid if self.tracked else self.is_served()

    @cached_property
    def shadows_series(self) -> bool:
        """Whether it has taken the place of a time series' view. Then mongos sends inserts here too."""
        is_namesake = (
            self.tracked is not None and self.tracked.stored_as != self.records.name == self.namespace
        )
        return is_namesake and self.shard == primary_shard(self.router, self.namespace.database)

    def is_served(self) -> bool:
        """Whether mongos now sends any operation to this copy."""
        tracked = find_tracked(self.router, self.namespace)
        is_namesake = tracked is not None and tracked.stored_as != self.records.name
        return not is_namesake and self.shard in holders(self.router, self.namespace)

    @cached_property
    def chunks(self) -> ChunkMap | None:
        """None if the key says nothing about this copy: mongos serves all of it, or nothing."""
        if not self.tracked or not self.is_genuine:
            return None
        return ChunkMap(self.tracked, chunks_of(self.router, self.tracked), [], 0, Moves())

    def tally(self, most: int | None = None) -> HiddenTally:
        """With `most`, it stops after that many documents."""
        deletions, tally = self.deletions(), HiddenTally()
        held, alone = Counter[Deletion](), Counter[Deletion]()
        found = (hidden for batch in self.hidden(deletions) for hidden in batch)
        for hidden in islice(found, most):
            if hidden.deletion:
                held[hidden.deletion] += 1
                alone[hidden.deletion] += not hidden.has_twin
            elif hidden.has_twin:
                tally.twinned += 1
            else:
                tally.alone += 1
        tally.is_complete = next(found, None) is None
        for deletion in set(deletions) & set(self.deletions()):
            surplus = held[deletion] - deletion.orphans
            if deletion.is_changing or surplus <= 0:
                continue
            if alone[deletion] <= surplus:
                tally.sure.add(deletion)
                tally.alone += alone[deletion]
            else:
                tally.unsure[deletion] = alone[deletion]
        return tally

    def deletions(self) -> list[Deletion]:
        tasks = Records(self.records.client, Namespace("config", "rangeDeletions"))
        return [
            Deletion(
                place_of_values(task["range"]["min"].values()),
                place_of_values(task["range"]["max"].values()),
                task.get("numOrphanDocs", 0),
                bool(task.get("pending") or task.get("processing")),
            )
            for task in tasks.find(filter={"collectionUuid": self.uuid})
        ]

    def hidden(self, deletions: Sequence[Deletion]) -> Iterator[list[HiddenDocument]]:
        for batch in in_batches(self._unowned(), lambda row: len(row[0].raw), BATCH_DOCUMENTS, BATCH_BYTES):
            twinned = self._twinned([document["_id"] for document, _ in batch])
            yield [
                HiddenDocument(
                    document, has_twin, next((task for task in deletions if task.covers(place)), None)
                )
                for (document, place), has_twin in zip(batch, twinned, strict=True)
            ]

    def _unowned(self) -> Iterator[tuple[RawBSONDocument, Place]]:
        """The index only narrows the search. Each document's own key decides."""
        if (chunks := self.chunks) is None:
            if not self.is_served():
                yield from ((document, ()) for document in self.records.find_exactly())
            return
        for query in self._searches(chunks):
            for document in self.records.find_exactly(**query):
                place = chunks.place_of(document)
                if chunks.chunks[chunks.chunk_at(place)].shard != self.shard:
                    yield document, place

    def _searches(self, chunks: ChunkMap) -> Iterator[Document]:
        sharded = chunks.sharded
        if self.shard not in chunks.owners:
            yield {}
        elif len(chunks.owners) == 1:
            return
        elif index := key_index_among(self.records.indexes(), sharded.stored_key):
            for is_owned, run in groupby(chunks.chunks, key=lambda chunk: chunk.shard == self.shard):
                if not is_owned:
                    stretch = list(run)
                    yield key_range(index, sharded.stored(stretch[0].min), sharded.stored(stretch[-1].max))
        else:
            yield {"collation": SIMPLE_COLLATION}

    def _twinned(self, ids: list[object]) -> list[bool]:
        if self.shadows_series:
            return [False] * len(ids)
        found = self.live.find(filter={"_id": {"$in": ids}}, projection={"_id": 1})
        live = {sort_key(twin["_id"]) for twin in found}
        # Under a collation, a twin's _id may be spelled otherwise. Then only the server can pair them.
        has_other_spelling = bool(live - set(map(sort_key, ids)))
        return [
            sort_key(value) in live
            or (has_other_spelling and self.live.count({"_id": {"$eq": value}}, 1) > 0)
            for value in ids
        ]
