"""Bringing an unsharded collection to another shard, from MongoDB 8.0 on."""

from collections.abc import Mapping

from pymongo.errors import OperationFailure

from shardlab.common.changes.making import temporary
from shardlab.common.changes.records import RunCommand
from shardlab.common.connections import Client, Namespace, ShardConnector
from shardlab.errors import ShardlabError
from shardlab.progress import Progress
from shardlab.sharding.catalog import find_sharded, find_tracked, primary_shard
from shardlab.sharding.rekeying.collection_copy import CollectionCopy
from shardlab.sharding.rekeying.unsharding import unshard
from shardlab.sharding.sampling import with_any_date

_ANOTHER_COPY = 338  # ReshardCollectionInProgress.


def on_primary(client: Client, database: str) -> list[Namespace]:
    """The collections that go wherever the database's primary shard does: neither sharded nor moved."""
    names = client[database].list_collection_names(filter={"type": {"$ne": "view"}})
    own = (Namespace(database, name) for name in sorted(names) if not name.startswith("system."))
    return [namespace for namespace in own if not find_tracked(client, namespace)]


def primary_has_data(client: Client, database: str) -> bool:
    return any(
        with_any_date(namespace.on(client)).find_one({}, {"_id": 1}) is not None
        for namespace in on_primary(client, database)
    )


def settle_empty(client: Client, wanted: Mapping[Namespace, str]) -> None:
    """Puts empty collections of one database on their shards, in a fraction of a second each.

    moveCollection takes five minutes even for an empty collection, and a cluster does one at a time. But a
    move to the shard where the collection already is takes no time, and ties it to that shard. So the
    database's primary visits each shard, leaves that shard's collections there, and comes home.
    """
    database = next(iter(wanted)).database
    home = primary_shard(client, database)
    away = {name: to for name, to in wanted.items() if to != home and not find_tracked(client, name)}
    if not away:
        return
    come_home = {"movePrimary": database, "to": home}
    with temporary(client, f"the move of the database {database}", RunCommand("admin", come_home)) as change:
        for shard in dict.fromkeys(away.values()):
            client.admin.command("movePrimary", database, to=shard)
            for namespace in (name for name, to in away.items() if to == shard):
                _tie(client, namespace, shard)
        client.admin.command(come_home)
        change.forget()


def _tie(client: Client, namespace: Namespace, shard: str) -> None:
    """While it moves another collection, the server refuses this move, but only after tying this one."""
    try:
        client.admin.command("moveCollection", str(namespace), toShard=shard)
    except OperationFailure as error:
        if error.code != _ANOTHER_COPY or not find_tracked(client, namespace):
            raise


def move_collection(
    namespace: Namespace, to: str, connect: ShardConnector | None, client: Client, progress: Progress
) -> None:
    """It stays in use meanwhile. The move of a run that was killed is followed to its end."""
    if find_sharded(client, namespace):  # Earlier steps may have taken days.
        raise ShardlabError(f"{namespace} has been sharded meanwhile, and `apply` never unshards.")
    unshard(client, namespace, to, connect=connect, progress=progress)


def try_move(lab: Client, namespace: Namespace, to: str) -> None:
    """In a rehearsal's lab, whose copies do not wait."""
    CollectionCopy(lab, "moveCollection", namespace, "", 0, None, is_hurried=True).run(toShard=to)
