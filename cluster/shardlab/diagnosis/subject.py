"""What a check is given: the cluster, or one sharded collection of it, with what has been read so far."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from shardlab.common.connections import Client, Document, Documents, Namespace
from shardlab.common.wording import size
from shardlab.diagnosis.attempts import CannotCheck
from shardlab.diagnosis.reading.catalog import ChunkMap, ClusterCatalog
from shardlab.diagnosis.reading.counters import Counters, read_census
from shardlab.diagnosis.reading.direct import ShardAccess
from shardlab.diagnosis.reading.indexes import key_index_among, key_range
from shardlab.diagnosis.reading.records import Records
from shardlab.diagnosis.reading.sample import SampledKey
from shardlab.keys.indexes import Index
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.duplicate_ids import owned_documents
from shardlab.sharding.schemas import read_schema

# One shard has too much, of data or of work, when it has this many times another's.
LOPSIDED = 3
# Fewer documents than this can be lopsided by chance.
_ENOUGH_DOCUMENTS = 100


@dataclass
class ExaminedCollection:
    client: Client
    catalog: ClusterCatalog
    map: ChunkMap
    shards: ShardAccess
    thorough: bool
    # Of the shards that own chunks. Empty if they could not be read.
    counters: dict[str, Counters] = field(default_factory=dict)
    # Of every shard that has a part of it, owned or not. None if some shard could not be asked.
    census: dict[str, Counters] | None = None
    sample: list[SampledKey] = field(default_factory=list)
    lacks_key_index: bool = False

    @property
    def name(self) -> str:
        return str(self.map.sharded.namespace)

    @property
    def namespace(self) -> Namespace:
        return self.map.sharded.namespace

    @property
    def key(self) -> ShardKey:
        return self.map.sharded.key

    @property
    def stored(self) -> Documents:
        """Not for a time series, whose buckets only `records` reads on every version."""
        return owned_documents(self.client, self.namespace)

    @property
    def records(self) -> Records:
        return Records.of(self.client, self.map.sharded)

    @cached_property
    def schema(self) -> CollectionSchema:
        if (schema := read_schema(self.client, self.namespace)) is None:
            raise CannotCheck("The collection was dropped meanwhile.")
        return schema

    @cached_property
    def key_index(self) -> Index:
        if index := key_index_among(self.records.indexes(), self.map.sharded.stored_key):
            return index
        raise CannotCheck("The shard key has no index.")

    def in_key_order(self, lower: Document, upper: Document) -> Document:
        """The fields of a `find` of the keys between two chunk bounds, that reads only the key's index."""
        sharded = self.map.sharded
        nothing = {"projection": {"_id": 0, "found": {"$literal": 1}}}
        return key_range(self.key_index, sharded.stored(lower), sharded.stored(upper)) | nothing

    def census_now(self) -> dict[str, Counters]:
        name = self.map.sharded.stored_as
        return read_census(self.client, name).get(name, {})

    @property
    def documents(self) -> int:
        return sum(held.owned_documents for held in self.counters.values())

    @property
    def bytes(self) -> dict[str, int]:
        """For every shard that may be given data."""
        held = {shard: counters.owned_bytes for shard, counters in self.counters.items()}
        return {shard: held.get(shard, 0) for shard in self.catalog.receiving}

    @property
    def most_documents_in_a_move(self) -> int:
        """The server's limit is a count: twice the chunk size, in documents of the average size."""
        total = sum(held.owned_bytes for held in self.counters.values())
        return 2 * self.map.chunk_bytes * self.documents // max(1, total)

    @property
    def fullest(self) -> str:
        return max(self.bytes, key=self.bytes.__getitem__)

    @property
    def emptiest(self) -> str:
        return min(self.bytes, key=self.bytes.__getitem__)

    @property
    def gap(self) -> int:
        return self.bytes[self.fullest] - self.bytes[self.emptiest]

    @property
    def is_uneven(self) -> bool:
        by_chance = len(self.map.owners) > 1 and self.documents < _ENOUGH_DOCUMENTS * len(self.bytes)
        return not by_chance and self.bytes[self.fullest] > LOPSIDED * self.bytes[self.emptiest]

    @property
    def spread(self) -> str:
        """A sentence."""
        held, total = self.bytes, max(1, sum(self.bytes.values()))
        return (
            f"{self.fullest} holds {held[self.fullest] / total:.0%} of {size(total)}, "
            f"and {self.emptiest} {held[self.emptiest] / total:.0%}."
        )

    def zones_on(self, shard: str) -> Counter[str | None]:
        """How the shard's documents divide over zones, or without a sample, its chunks."""
        chunks = self.map.chunks
        places = [row.place for row in self.sample if chunks[row.chunk].shard == shard] or [
            start for start, chunk in zip(self.map.starts, chunks, strict=True) if chunk.shard == shard
        ]
        return Counter(map(self.map.zone_at, places))
