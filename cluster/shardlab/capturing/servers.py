"""Reaching each server that sees the application's operations."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from pymongo.errors import OperationFailure, PyMongoError

from shardlab.common.connections import Client, connect
from shardlab.common.waiting import brief
from shardlab.diagnosis.reading.direct import CLIENT_OPTIONS, ShardAccess
from shardlab.errors import ShardlabError
from shardlab.partitioning.planning.shard_access import arguments_for
from shardlab.sharding.catalog import shard_names

# A running mongos writes its time to config.mongos every 30 s.
_ROUTER_SILENCE_MILLISECONDS = 65_000


class Server(NamedTuple):
    name: str
    client: Client  # On this server alone.
    is_shard: bool = False


def reach_servers(access: ShardAccess, stack: ExitStack, lacking: list[str]) -> list[Server]:
    """A replica set's members, or the routers that the connection string names and every shard's members."""
    servers = list(_named_servers(access, stack, lacking))
    if not access.router.is_mongos:
        return servers
    routers = len(servers)
    try:
        for shard in shard_names(access.router):
            try:
                servers += [Server(name, client, True) for name, client in access.members(shard).items()]
            except (ShardlabError, PyMongoError) as error:
                lacking.append(f"The updates and deletes on {shard} are lacking. {brief(error)}")
        since = {"$subtract": ["$$NOW", _ROUTER_SILENCE_MILLISECONDS]}
        running = access.router.config.mongos.count_documents({"$expr": {"$gt": ["$ping", since]}})
    except OperationFailure as error:
        lacking.append(
            f"Updates and deletes may be lacking, since this user may not list the shards and routers: "
            f"{brief(error)}. The role clusterMonitor allows it."
        )
        return servers
    if running > routers:
        lacking.append(
            f"The cluster has {running} routers, and the reads and inserts of only {routers} were seen. "
            "List every mongos in --uri."
        )
    return servers


def _named_servers(access: ShardAccess, stack: ExitStack, lacking: list[str]) -> Iterator[Server]:
    for host, port in sorted(access.router.topology_description.server_descriptions()):
        name = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        uri = arguments_for((name,), {"host": access.uri})["host"]
        client = stack.enter_context(connect(uri, directConnection=True, **CLIENT_OPTIONS))
        try:
            if not client.admin.command("hello").get("arbiterOnly"):
                yield Server(name, client)
        except PyMongoError as error:
            lacking.append(f"The operations on {name} are lacking: {brief(error)}")
