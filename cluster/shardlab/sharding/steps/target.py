"""A collection as it is on the target, read once for both the planning of steps and their rehearsal."""

from dataclasses import dataclass

from shardlab.common.connections import Client, Document, Namespace
from shardlab.keys.schema import CollectionSchema
from shardlab.sharding.catalog import ShardedCollection, find_sharded
from shardlab.sharding.key_checks.index import finished_schema
from shardlab.sharding.sampling import with_any_date
from shardlab.sharding.zones import stored_ranges


@dataclass(frozen=True)
class TargetCollection:
    namespace: Namespace
    schema: CollectionSchema | None  # None if it does not exist.
    sharded: ShardedCollection | None
    has_data: bool
    zone_ranges: list[Document]  # As config.tags has them.
    is_in_cluster: bool = True  # False on a replica set or a standalone server.

    @classmethod
    def read(cls, client: Client, namespace: Namespace, *, is_in_cluster: bool = True) -> "TargetCollection":
        documents = with_any_date(namespace.on(client))
        schema = finished_schema(documents)
        is_stored = schema is not None and not ("viewOn" in schema.options and not schema.time_field)
        return cls(
            namespace,
            schema,
            find_sharded(client, namespace) if is_in_cluster else None,
            is_stored and documents.find_one({}, {"_id": 1}) is not None,
            stored_ranges(client, namespace) if is_in_cluster else [],
            is_in_cluster,
        )
