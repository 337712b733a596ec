"""How a sharded collection's documents, bytes and chunks lie over the shards."""

import msgspec

from shardlab.common.connections import Client, Document, Namespace
from shardlab.keys.shard_key import KeyDocument
from shardlab.sharding.catalog import ShardedCollection, require_sharded, shard_names, users_sharded
from shardlab.sharding.chunks import ChunkCount, chunk_counts


class ShardShare(msgspec.Struct, frozen=True):
    """Documents and bytes are those the shard owns. Orphans are copies left behind by migrations."""

    shard: str
    documents: int
    bytes: int
    chunks: int
    jumbo_chunks: int
    orphans: int


class Distribution(msgspec.Struct, frozen=True):
    """Has a share for every shard of the cluster, those that hold nothing included."""

    collection: str
    key: KeyDocument
    shards: list[ShardShare]
    time_series: bool = False  # If so, its documents are buckets of measurements.

    @property
    def documents(self) -> int:
        return sum(share.documents for share in self.shards)

    @property
    def bytes(self) -> int:
        return sum(share.bytes for share in self.shards)

    @property
    def chunks(self) -> int:
        return sum(share.chunks for share in self.shards)

    @property
    def jumbo_chunks(self) -> int:
        return sum(share.jumbo_chunks for share in self.shards)

    @property
    def orphans(self) -> int:
        return sum(share.orphans for share in self.shards)

    @property
    def documents_by_shard(self) -> dict[str, int]:
        return {share.shard: share.documents for share in self.shards}


def distribution(client: Client, namespace: Namespace) -> Distribution:
    return _measure(client, [require_sharded(client, namespace)])[0]


def all_distributions(client: Client) -> list[Distribution]:
    """One for each of the users' sharded collections, by name."""
    collections = users_sharded(client)
    return _measure(client, collections) if collections else []


def _measure(client: Client, collections: list[ShardedCollection]) -> list[Distribution]:
    shards = shard_names(client)
    data, chunks = _data_by_shard(client, collections), chunk_counts(client, collections)
    return [
        Distribution(
            collection=str(sharded.namespace),
            key=sharded.key.document(),
            shards=[
                _share(
                    shard,
                    data.get((str(sharded.stored_as), shard), {}),
                    chunks.get((sharded.uuid, shard), ChunkCount()),
                )
                for shard in shards
            ],
            time_series=sharded.time_series,
        )
        for sharded in collections
    ]


def _share(shard: str, data: Document, count: ChunkCount) -> ShardShare:
    # The server subtracts one counter from another, which can dip below zero while orphans are deleted.
    return ShardShare(
        shard=shard,
        documents=max(0, int(data.get("numOwnedDocuments") or 0)),
        bytes=max(0, int(data.get("ownedSizeBytes") or 0)),
        chunks=count.chunks,
        jumbo_chunks=count.jumbo,
        orphans=int(data.get("numOrphanedDocs") or 0),
    )


def _data_by_shard(client: Client, collections: list[ShardedCollection]) -> dict[tuple[str, str], Document]:
    names = [str(sharded.stored_as) for sharded in collections]
    rows = client.admin.aggregate([{"$shardedDataDistribution": {}}, {"$match": {"ns": {"$in": names}}}])
    return {(row["ns"], shard["shardName"]): shard for row in rows for shard in row["shards"]}
