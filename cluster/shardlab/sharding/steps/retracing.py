"""The steps that lead to a sharded collection as it now is, for `shard --show-commands`.

They are read from the outcome, so a learner sees the same ones when there was nothing left to do.
"""

from dataclasses import replace

from shardlab.common.connections import Client, Document, Namespace
from shardlab.keys.indexes import SIMPLE_COLLATION
from shardlab.keys.schema import CollectionSchema
from shardlab.sharding.catalog import require_sharded
from shardlab.sharding.chunks import chunks_of
from shardlab.sharding.collections import ShardResult
from shardlab.sharding.schemas import read_schema
from shardlab.sharding.steps import changes
from shardlab.sharding.steps.step import PlanStep
from shardlab.sharding.zones import has_zones


def retrace(
    client: Client, result: ShardResult, *, presplit: bool, timeseries: Document | None
) -> list[PlanStep]:
    namespace = Namespace.parse(result.collection)
    sharded, schema = require_sharded(client, namespace), read_schema(client, namespace) or CollectionSchema()
    key, has_data, is_zoned = sharded.key, result.distribution.documents > 0, has_zones(client, namespace)
    steps = [changes.create(namespace, {"timeseries": timeseries})] if timeseries else []
    steps.append(changes.enable_sharding(namespace))
    for index in schema.all_indexes if result.index_built or has_data else ():
        if index.parts == key.parts and index.supports(key) and not index.is_id:
            # It is listed with no collation, but would inherit the collection's.
            by_bytes = {"collation": SIMPLE_COLLATION} if schema.collation else {}
            steps.append(changes.build_index(namespace, replace(index, options=index.options | by_bytes)))
    over_zones = presplit and is_zoned and not has_data and key.hashed_field is not None
    steps.append(changes.shard(namespace, key, schema, unique=result.unique, over_zones=over_zones))
    if presplit and has_data and not is_zoned:
        first, *others = chunks_of(client, sharded)
        steps += [changes.split(sharded.stored_as, sharded.stored(chunk.min)) for chunk in others]
        steps += [
            changes.move(sharded.stored_as, sharded.stored(chunk.min), chunk.shard)
            for chunk in others
            if chunk.shard != first.shard
        ]
    return steps
