"""What the config servers know of shards and collections.

This module, `chunks` and `zones` are the only readers of config.collections, config.chunks and config.tags.
They hide that a time series is stored under other names than the user's.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from pymongo.errors import OperationFailure

from shardlab.common.connections import Client, Document, Namespace
from shardlab.common.hints import DEFAULT_CLUSTER, hint
from shardlab.errors import ShardlabError
from shardlab.keys.shard_key import ShardKey

# The name by which a ShardConnector reaches a lab's config servers.
CONFIG_SET = "configRS"
BUCKETS = "system.buckets."
# A filter for config.reshardingOperations, which keeps ended operations for a while.
COPY_UNDER_WAY = {"state": {"$nin": ["done", "quiesced"]}}
# Since 8.0 the catalog also tracks unsharded collections that were moved, and marks them unsplittable.
_SHARDED = {"unsplittable": {"$ne": True}}
_COMMAND_NOT_FOUND = 59
# The first is the user's own switch. The server turns the second off while it copies or drops a collection.
_MIGRATION_FLAGS = ("permitMigrations", "allowMigrations")


@dataclass(frozen=True)
class ShardedCollection:
    """A time series is sharded as buckets, under other names. `namespace` and `key` are the user's."""

    namespace: Namespace
    key: ShardKey
    stored_as: Namespace
    stored_key: ShardKey
    unique: bool
    uuid: object
    balanced_by_balancer: bool
    chunk_size_bytes: int | None
    time_series: bool
    forbidding_flags: tuple[str, ...] = ()  # The flags of its catalog entry that forbid moves.
    unsplittable: bool = False  # It is tracked but not sharded, so it is one chunk on one shard.

    @property
    def may_migrate(self) -> bool:
        return "permitMigrations" not in self.forbidding_flags

    def stored(self, bound: Document) -> Document:
        return dict(zip(self.stored_key.fields, bound.values(), strict=True))

    def with_key(self, key: ShardKey, meta_field: str | None) -> "ShardedCollection":
        """As it will be under another key. A time series' key has only its meta field and its time field."""

        def stored_field(field: str) -> str:
            if not self.time_series:
                return field
            first, dot, rest = field.partition(".")
            return f"meta{dot}{rest}" if first == meta_field else f"control.min.{field}"

        stored_key = ShardKey(tuple((stored_field(field), kind) for field, kind in key.parts))
        return replace(self, key=key, stored_key=stored_key)

    def shown(self, bound: Document) -> Document:
        # While a key is being refined, a bound may still lack its last fields.
        return dict(zip(self.key.fields, bound.values(), strict=False))


def _shards(client: Client) -> list[Document]:
    """In the order shard1, shard2, ... shard10."""
    try:
        shards = client.admin.command("listShards")["shards"]
    except OperationFailure as error:
        if error.code != _COMMAND_NOT_FOUND:
            raise
        raise ShardlabError(
            "This server is not a mongos, so it has no shards. Connect to a sharded cluster's router, "
            f"or start one: {hint('up', DEFAULT_CLUSTER)}"
        ) from error
    return sorted(shards, key=lambda shard: (len(shard["_id"]), shard["_id"]))


def is_router(client: Client) -> bool:
    return bool(client.admin.command("hello").get("msg") == "isdbgrid")


def database_names(client: Client) -> list[str]:
    """A cluster's include those with no collection yet. Another server lists those that the user may see."""
    if is_router(client):
        return client.config.databases.distinct("_id")
    return client.list_database_names()


def shard_tags(client: Client) -> dict[str, list[str]]:
    """Every shard's zones."""
    return {shard["_id"]: shard.get("tags", []) for shard in _shards(client)}


def shard_names(client: Client) -> list[str]:
    return list(shard_tags(client))


def receiving_shards(client: Client) -> list[str]:
    """Those that may be given data: a draining shard would never finish."""
    return [shard["_id"] for shard in _shards(client) if not shard.get("draining")]


def require_shard(client: Client, shard: str) -> None:
    if shard not in (names := shard_names(client)):
        raise ShardlabError(f"There is no shard {shard!r}. The shards are {', '.join(names)}.")


def require_receiving(client: Client, shard: str) -> None:
    require_shard(client, shard)
    if shard not in (others := receiving_shards(client)):
        raise ShardlabError(f"{shard} is draining, so it takes no data. Choose one of {', '.join(others)}.")


def primary_shard(client: Client, database: str) -> str | None:
    """The shard on which a database's new collections start."""
    return primary_shards(client, [database]).get(database)


def primary_shards(client: Client, databases: Iterable[str]) -> dict[str, str]:
    entries = client.config.databases.find({"_id": {"$in": list(databases)}})
    return {entry["_id"]: entry["primary"] for entry in entries}


def moved_collections(client: Client) -> dict[str, str]:
    """The shard of each tracked, unsharded collection. One that is not tracked is on its primary shard."""
    chunks = {"from": "chunks", "localField": "uuid", "foreignField": "uuid", "as": "chunk"}
    pipeline: list[Document] = [
        {"$match": {"unsplittable": True}},
        {"$lookup": chunks},
        {"$unwind": "$chunk"},
    ]
    return {
        str(_described(entry).namespace): entry["chunk"]["shard"]
        for entry in client.config.collections.aggregate(pipeline)
    }


def stored_names(namespace: Namespace) -> list[str]:
    """The names under which the config servers may know a collection: a time series goes by its buckets'."""
    return [str(namespace), f"{namespace.database}.{BUCKETS}{namespace.collection}"]


def find_sharded(client: Client, namespace: Namespace) -> ShardedCollection | None:
    entry = client.config.collections.find_one({"_id": {"$in": stored_names(namespace)}, **_SHARDED})
    return _described(entry) if entry else None


def find_tracked(client: Client, namespace: Namespace) -> ShardedCollection | None:
    """Like `find_sharded`, but it also finds an unsharded collection that was moved."""
    entry = client.config.collections.find_one({"_id": {"$in": stored_names(namespace)}})
    return _described(entry) if entry else None


def tracked_with(client: Client, uuids: Iterable[object]) -> list[ShardedCollection]:
    """By stored name. These may be unsplittable, or the server's own."""
    entries = client.config.collections.find({"uuid": {"$in": list(uuids)}}).sort("_id")
    return [_described(entry) for entry in entries]


def require_sharded(client: Client, namespace: Namespace) -> ShardedCollection:
    if found := find_sharded(client, namespace):
        return found
    shard_names(client)
    others = [str(other.namespace) for other in users_sharded(client)]
    choose = f" Or name one that is, with --collection: {', '.join(others[:5])}" if others else ""
    advice = hint("shard", collection=namespace, key="KEY")
    raise ShardlabError(f"{namespace} is not a sharded collection. Shard it with `{advice}`.{choose}")


def users_sharded(client: Client) -> list[ShardedCollection]:
    """Every sharded collection but the server's own, by name."""
    servers_own = r"^config\.|^[^.]+\.system\.(buckets\.)?resharding\."
    entries = client.config.collections.find({"_id": {"$not": {"$regex": servers_own}}, **_SHARDED})
    return sorted(map(_described, entries), key=lambda sharded: str(sharded.namespace))


def placement_entries(client: Client, database: str) -> list[Document]:
    """All that decides where a database's documents go, in one request, to tell whether any of it changed.

    These are the raw entries of the shards, the primary shard, and the keys, chunks and zones.
    """
    inside = re.compile(f"^{re.escape(database)}\\.")
    zones = [
        {"$match": {"ns": inside}},
        {"$sort": {"ns": 1, "min": 1}},
        {"$lookup": {"from": "shards", "localField": "tag", "foreignField": "tags", "as": "shards"}},
        {"$set": {"shards": "$shards._id"}},
    ]
    chunks = {"from": "chunks", "localField": "uuid", "foreignField": "uuid", "as": "chunks"}
    pipeline: list[Document] = [
        {"$match": {"_id": inside}},
        {"$sort": {"_id": 1}},
        {"$lookup": chunks | {"pipeline": [{"$sort": {"min": 1}}]}},
        {"$unionWith": {"coll": "tags", "pipeline": zones}},
        {"$unionWith": {"coll": "databases", "pipeline": [{"$match": {"_id": database}}]}},
        {
            "$unionWith": {
                "coll": "shards",
                "pipeline": [{"$sort": {"_id": 1}}, {"$project": {"draining": 1}}],
            }
        },
    ]
    return list(client.config.collections.aggregate(pipeline))


def copy_under_way(client: Client, namespace: Namespace) -> Document | None:
    """The server's record of a reshard, move or unshard of the collection that has not ended."""
    return client.config.reshardingOperations.find_one(
        {"ns": {"$in": stored_names(namespace)}, **COPY_UNDER_WAY}
    )


def check_not_being_copied(client: Client, namespace: Namespace) -> None:
    """Its key is about to change, so whatever is said of the present one would soon be untrue."""
    if copy := copy_under_way(client, namespace):
        is_reshard = copy.get("provenance", "reshardCollection") == "reshardCollection"
        goal = f"resharded to {ShardKey.parse(copy['reshardingKey'])}" if is_reshard else "moved to one shard"
        raise ShardlabError(
            f"{namespace} is being {goal}, and a cluster does one at a time. Nothing was changed. "
            "To finish that, run the command that began it again."
        )


def server_version(client: Client) -> tuple[int, int]:
    major, minor, *_ = client.server_info()["versionArray"]
    return major, minor


def _described(entry: Document) -> ShardedCollection:
    database, _, collection = entry["_id"].partition(".")
    series, stored_key = entry.get("timeseriesFields"), ShardKey.parse(entry["key"])
    is_split = not entry.get("unsplittable")  # A time series that was only moved has the key _id.
    parts = [
        (_users_name(field, series) if series and is_split else field, kind)
        for field, kind in stored_key.parts
    ]
    return ShardedCollection(
        namespace=Namespace(database, collection.removeprefix(BUCKETS)),
        key=ShardKey(tuple(parts)),
        stored_as=Namespace(database, collection),
        stored_key=stored_key,
        time_series=series is not None,
        unique=entry.get("unique", False),
        uuid=entry["uuid"],
        balanced_by_balancer=not entry.get("noBalance", False),
        chunk_size_bytes=entry.get("maxChunkSizeBytes"),
        forbidding_flags=tuple(flag for flag in _MIGRATION_FLAGS if entry.get(flag) is False),
        unsplittable=entry.get("unsplittable", False),
    )


def _users_name(field: str, series: Document) -> str:
    name: str = (
        series["timeField"] if field.startswith("control.") else series["metaField"] + field[len("meta") :]
    )
    return name
