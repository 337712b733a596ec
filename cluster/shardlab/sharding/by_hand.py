"""The mongosh commands that do what `shard` and `zone` do, for those who are learning them."""

from collections.abc import Iterator

from shardlab.common.connections import Client, Document, Namespace
from shardlab.common.mongosh import call
from shardlab.keys.indexes import SIMPLE_COLLATION
from shardlab.keys.schema import CollectionSchema
from shardlab.sharding.catalog import require_sharded
from shardlab.sharding.chunks import list_chunks
from shardlab.sharding.collections import ShardResult
from shardlab.sharding.schemas import read_schema
from shardlab.sharding.zones import Zone, has_zones, range_as_stored


def shard_commands(
    client: Client, result: ShardResult, *, presplit: bool, timeseries: Document | None
) -> Iterator[str]:
    """Read from the outcome, so they are the same when there was nothing left to do."""
    namespace = Namespace.parse(result.collection)
    sharded, schema = require_sharded(client, namespace), read_schema(client, namespace) or CollectionSchema()
    database, is_empty = call("db.getSiblingDB", namespace.database), not result.distribution.documents
    is_zoned = has_zones(client, namespace)
    if timeseries:
        yield call(f"{database}.createCollection", namespace.collection, {"timeseries": timeseries})
    yield call("sh.enableSharding", namespace.database)
    for index in schema.all_indexes if result.index_built or not is_empty else ():
        if index.parts == sharded.key.parts and index.supports(sharded.key) and not index.is_id:
            options = {name: value for name, value in index.spec().items() if name != "key"}
            options |= {"collation": SIMPLE_COLLATION} if schema.collation else {}
            collection = call(f"{database}.getCollection", namespace.collection)
            yield call(f"{collection}.createIndex", result.key, options)
    options = {"collation": SIMPLE_COLLATION} if schema.collation else {}
    if presplit and is_empty and is_zoned and sharded.key.hashed_field:
        options["presplitHashedZones"] = True
    rest = [result.unique, options] if options else [True] * result.unique
    yield call("sh.shardCollection", result.collection, result.key, *rest)
    if presplit and not (is_empty or is_zoned):
        first, *others = list_chunks(client, namespace)
        name = str(sharded.stored_as)
        yield from (call("sh.splitAt", name, sharded.stored(chunk.min)) for chunk in others)
        for chunk in others:
            if chunk.shard != first.shard:
                yield call("sh.moveRange", name, chunk.shard, sharded.stored(chunk.min))


def zone_addition_commands(client: Client, added: Zone) -> Iterator[str]:
    yield from (call("sh.addShardToZone", shard, added.name) for shard in added.shards)
    for each in added.ranges:
        stored = range_as_stored(client, Namespace.parse(each.collection), each.min, each.max)
        yield call("sh.updateZoneKeyRange", *stored, added.name)


def zone_removal_commands(client: Client, removed: Zone) -> Iterator[str]:
    for each in removed.ranges:
        stored = range_as_stored(client, Namespace(*each.collection.split(".", 1)), each.min, each.max)
        yield call("sh.removeRangeFromZone", *stored)
    yield from (call("sh.removeShardFromZone", shard, removed.name) for shard in removed.shards)
