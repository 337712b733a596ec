"""What a draining shard still holds."""

from dataclasses import dataclass

from shardlab.common.connections import Client, Namespace
from shardlab.diagnosis.reading.catalog import ClusterCatalog, collections_of
from shardlab.sharding.catalog import ShardedCollection, find_tracked
from shardlab.sharding.chunks import chunk_counts, collections_on
from shardlab.sharding.zones import list_zones

# The name under which the config servers are a shard too.
CONFIG_SHARD = "config"


@dataclass(frozen=True)
class ShardHoldings:
    sharded: list[ShardedCollection]
    chunks: int  # Of the sharded collections.
    with_jumbo: list[ShardedCollection]
    moved_here: list[ShardedCollection]  # Unsharded ones, which moveCollection put there.
    databases: list[str]  # Those whose primary shard it is.
    sole_zones: list[str]  # Zones in use that have no other shard to take their data.

    @classmethod
    def read(cls, client: Client, catalog: ClusterCatalog, shard: str) -> "ShardHoldings":
        tracked = collections_on(client, shard)
        sharded = [collection for collection in tracked if not collection.unsplittable]
        counts = {uuid: count for (uuid, on), count in chunk_counts(client, sharded).items() if on == shard}
        sharded = [collection for collection in sharded if collection.uuid in counts]
        return cls(
            sharded=sharded,
            chunks=sum(count.chunks for count in counts.values()),
            with_jumbo=[collection for collection in sharded if counts[collection.uuid].jumbo],
            moved_here=[collection for collection in tracked if collection.unsplittable],
            databases=client.config.databases.distinct("_id", {"primary": shard}),
            sole_zones=[
                zone.name
                for zone in list_zones(client)
                if zone.ranges and shard in zone.shards and not catalog.shards_in(zone.name)
            ],
        )


def moved_with_primary(client: Client, database: str) -> list[Namespace]:
    """The collections that movePrimary copies. Writes to them fail until it ends."""
    return [name for name in collections_of(client, database) if find_tracked(client, name) is None]
