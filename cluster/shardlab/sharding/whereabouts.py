"""Where a source's collections lie today, and how much memory its servers have for them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct
from pymongo.errors import OperationFailure, PyMongoError

from shardlab.common.connections import Client, ShardConnector
from shardlab.errors import ShardlabError
from shardlab.sharding.catalog import moved_collections, primary_shards, shard_names
from shardlab.sharding.schemas import NOT_ALLOWED


class Whereabouts(Struct, frozen=True):
    """What the user may not read is left empty."""

    shards: list[str] = []  # In their usual order. Empty if the source is not a sharded cluster.
    # By collection: its shard, or for a sharded one its database's primary shard.
    places: dict[str, str] = {}
    cache_bytes: int | None = None  # WiredTiger's cache on the server, or on the shard that has the least.


def read_whereabouts(
    client: Client, names: Iterable[str], on_shard: ShardConnector | None = None
) -> Whereabouts:
    """`names` are DATABASE.COLLECTION. mongos does not know the shards' caches, so they need `on_shard`."""
    if not client.is_mongos:
        return Whereabouts(cache_bytes=_cache_bytes(client))
    shards: list[str] = []
    places: dict[str, str] = {}
    with _if_allowed():
        shards = shard_names(client)
    with _if_allowed():
        places = _places(client, list(names))
    return Whereabouts(shards, places, _least_cache_bytes(shards, on_shard) if on_shard else None)


def _places(client: Client, names: list[str]) -> dict[str, str]:
    databases = {name: name.partition(".")[0] for name in names}
    primaries, moved = primary_shards(client, set(databases.values())), moved_collections(client)
    return {
        name: shard
        for name, database in databases.items()
        if (shard := moved.get(name) or primaries.get(database))
    }


def _least_cache_bytes(shards: list[str], on_shard: ShardConnector) -> int | None:
    """None unless every shard tells, since a silent one may have the least."""
    sizes = []
    for shard in shards:
        size = None
        with suppress(ShardlabError, PyMongoError), on_shard(shard) as server:
            size = _cache_bytes(server)
        if size is None:
            return None
        sizes.append(size)
    return min(sizes, default=None)


def _cache_bytes(server: Client) -> int | None:
    with _if_allowed():
        # Atlas's shared tiers and other storage engines leave the section out.
        if engine := server.admin.command("serverStatus").get("wiredTiger"):
            return int(engine["cache"]["maximum bytes configured"])
    return None


@contextmanager
def _if_allowed() -> Iterator[None]:
    try:
        yield
    except OperationFailure as error:
        if error.code not in NOT_ALLOWED:
            raise
