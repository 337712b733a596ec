"""The changes that are one command each, as steps. Both what is sent and what is printed come from here.

Chunks and zone ranges go by their stored names, which for a time series are those of its buckets.
"""

from shardlab.common.connections import Document, Namespace
from shardlab.keys.indexes import SIMPLE_COLLATION, Index
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.steps.calls import ServerCall
from shardlab.sharding.steps.step import PlanStep


def create(namespace: Namespace, options: Document) -> PlanStep:
    actions = ("createCollection", "convertToCapped") if options.get("capped") else ("createCollection",)
    send = ServerCall({"create": namespace.collection, **options}, namespace.database)
    what = f"create it with {', '.join(options)}" if options else "create it"
    return PlanStep(namespace, what, send, actions)


def build_index(namespace: Namespace, index: Index, *, is_long: bool = True) -> PlanStep:
    """If the server is building the same index already, the step waits for it."""
    command = {"createIndexes": namespace.collection, "indexes": [index.spec()]}
    send = ServerCall(command, namespace.database, f"Building the index {index.name} on {namespace}")
    what = f"build the unique index {index}" if index.unique else f"build the index {index}"
    return PlanStep(namespace, what, send, ("createIndex",), is_long=is_long)


def unhide_index(namespace: Namespace, index: Index) -> PlanStep:
    return _change_index(namespace, index, f"unhide the index {index.name}", {"hidden": False})


def make_index_plain(namespace: Namespace, index: Index) -> PlanStep:
    """It goes on serving queries, and nothing is rebuilt."""
    what = f"make the index {index.name} no longer unique"
    return _change_index(namespace, index, what, {"forceNonUnique": True})


def _change_index(namespace: Namespace, index: Index, what: str, change: Document) -> PlanStep:
    command = {"collMod": namespace.collection, "index": {"name": index.name, **change}}
    return PlanStep(namespace, what, ServerCall(command, namespace.database), ("collMod",))


def enable_sharding(namespace: Namespace) -> PlanStep:
    send = ServerCall({"enableSharding": namespace.database})
    return PlanStep(namespace, "enable sharding for its database", send, ("enableSharding",))


def shard(
    namespace: Namespace,
    key: ShardKey,
    schema: CollectionSchema,
    *,
    unique: bool = False,
    over_zones: bool = False,
) -> PlanStep:
    """With `over_zones`, an empty collection with a hashed field starts spread over its zones' shards."""
    command = {"shardCollection": str(namespace), "key": key.document(), "unique": unique} | _by_bytes(schema)
    if over_zones:
        command["presplitHashedZones"] = True
    send = ServerCall(command, announcement=f"Sharding {namespace} on {key}")
    return PlanStep(namespace, f"shard it on {key}", send, ("enableSharding",))


def refine(namespace: Namespace, key: ShardKey) -> PlanStep:
    command = {"refineCollectionShardKey": str(namespace), "key": key.document()}
    send = ServerCall(command, announcement=f"Refining the key of {namespace} to {key}")
    return PlanStep(namespace, f"refine its key to {key}", send, ("refineCollectionShardKey",))


def reshard(namespace: Namespace, key: ShardKey, schema: CollectionSchema) -> PlanStep:
    """The server picks the chunks. The `reshard` task does more: it checks first, and picks them itself."""
    send = ServerCall({"reshardCollection": str(namespace), "key": key.document()} | _by_bytes(schema))
    return PlanStep(namespace, f"reshard it to {key}", send, ("reshardCollection",), is_long=True)


def split(stored_as: Namespace, bound: Document) -> PlanStep:
    send = ServerCall({"split": str(stored_as), "middle": bound})
    return PlanStep(stored_as, "split a chunk", send, ("splitChunk",))


def move(stored_as: Namespace, lower: Document, to: str, **options: object) -> PlanStep:
    """`options` are further fields of moveRange."""
    send = ServerCall({"moveRange": str(stored_as), "toShard": to, "min": lower, **options})
    return PlanStep(
        stored_as, f"move a range to {to}", send, ("moveChunk",), is_long=True, blocks_writes=True
    )


def add_to_zone(shard: str, zone: str) -> PlanStep:
    send = ServerCall({"addShardToZone": shard, "zone": zone})
    return PlanStep(None, f"add {shard} to the zone {zone!r}", send, changes_zones=True)


def remove_from_zone(shard: str, zone: str) -> PlanStep:
    send = ServerCall({"removeShardFromZone": shard, "zone": zone})
    return PlanStep(None, f"take {shard} out of the zone {zone!r}", send, changes_zones=True)


def pin(stored_as: Namespace, lower: Document, upper: Document, zone: str | None) -> PlanStep:
    """With no zone, it unpins the range."""
    send = ServerCall({"updateZoneKeyRange": str(stored_as), "min": lower, "max": upper, "zone": zone})
    what = "unpin a range" if zone is None else f"pin a range to the zone {zone!r}"
    return PlanStep(stored_as, what, send, changes_zones=True)


def _by_bytes(schema: CollectionSchema) -> Document:
    """A shard key compares bytes. MongoDB wants that said if there is, or may be, a default collation."""
    return {"collation": SIMPLE_COLLATION} if schema.collation or schema.unseen else {}
