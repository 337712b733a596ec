"""What planning needs to know of shards, and a way to reach them when none is given."""

from typing import Any

from pymongo.errors import OperationFailure

from shardlab.common.connections import Client, ShardConnector, connect
from shardlab.keys.shard_key import ShardKey
from shardlab.partitioning.planning.indexes import Unusable
from shardlab.partitioning.planning.survey import Survey
from shardlab.sharding.catalog import find_sharded
from shardlab.sharding.schemas import NOT_ALLOWED

_CONNECT_MS = 5_000
# These describe the way to the routers. Any other option, such as a credential, holds for shards too.
_ROUTER_OPTIONS = ("replicaset", "directconnection", "loadbalanced", "srv", "serverselectiontimeoutms")


def shard_key(survey: Survey) -> ShardKey | None:
    if not survey.through_router:
        return None
    try:
        found = find_sharded(survey.client, survey.namespace)
    except OperationFailure as error:
        if error.code not in NOT_ALLOWED:
            raise
        raise Unusable("This user may not read the config database, which lists the chunks.") from error
    return found.key if found else None


def shard_hosts(client: Client) -> dict[str, tuple[str, ...]]:
    """Each shard's members, under the names that the cluster uses for them."""
    return {
        shard["_id"]: tuple(shard["host"].rpartition("/")[2].split(","))
        for shard in client.config.shards.find()
    }


def shard_connector_for(client: Client, uri: str = "mongodb://", **options: Any) -> ShardConnector:
    """Reach the cluster's shards at their listed hosts, given the arguments with which `client` was made.

    PyMongo has no public way to read a login or TLS settings back from a client.
    """

    def on_shard(shard: str) -> Client:
        arguments = arguments_for(shard_hosts(client)[shard], {"host": uri, **options})
        return connect(arguments.pop("host"), **arguments)

    return on_shard


def arguments_for(hosts: tuple[str, ...], arguments: dict[str, Any]) -> dict[str, Any]:
    """MongoClient's `arguments`, aimed at other hosts."""
    given = arguments.get("host") or []
    uri = next(
        (text for text in ([given] if isinstance(given, str) else given) if "://" in text), "mongodb://"
    )
    scheme, _, rest = uri.partition("://")
    address, _, options = rest.partition("?")
    seeds, _, database = address.partition("/")
    user, at, _ = seeds.rpartition("@")
    kept = [pair for pair in options.split("&") if pair and not pair.lower().startswith(_ROUTER_OPTIONS)]
    keywords = {
        name: value for name, value in arguments.items() if not name.lower().startswith(_ROUTER_OPTIONS)
    }
    named = {name.lower() for name in (*keywords, *(pair.partition("=")[0] for pair in kept))}
    if scheme == "mongodb+srv" and not named & {"tls", "ssl"}:
        kept.append("tls=true")
    host = f"mongodb://{user}{at}{','.join(hosts)}/{database}?{'&'.join(kept)}".removesuffix("?")
    return keywords | {"host": host, "serverSelectionTimeoutMS": _CONNECT_MS}
