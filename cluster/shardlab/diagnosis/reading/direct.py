"""Connections straight to a shard. None is handed out before mongos has confirmed where it leads."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from pymongo.errors import OperationFailure, PyMongoError

from shardlab.cluster import Cluster
from shardlab.common.connections import APPLICATION_NAME, Client, Document, connect
from shardlab.common.waiting import brief
from shardlab.errors import ShardlabError
from shardlab.partitioning.planning.shard_access import arguments_for, shard_hosts
from shardlab.sharding.schemas import NOT_ALLOWED

# These win over a connection string, which may be the application's own.
CLIENT_OPTIONS: dict[str, Any] = {
    "appname": APPLICATION_NAME,
    "readPreference": "primary",
    "readConcernLevel": "local",
    "serverSelectionTimeoutMS": 5000,
    "tz_aware": False,
    "uuidRepresentation": "unspecified",
}
_GIVE_URI = "Give the shard's own connection string, with a user of that shard, as --shard-uri."


@dataclass
class ShardAccess:
    """It tries `shard_uris` if there are any, and else a lab's own way or the address in config.shards."""

    router: Client
    uri: str
    lab: Cluster | None
    shard_uris: Sequence[str]
    closing: ExitStack
    _proven: dict[str, tuple[Client, str | None]] = field(default_factory=dict)
    _failures: dict[str, str] = field(default_factory=dict)

    def primary(self, shard: str) -> Client:
        """Raises ShardlabError if no address leads to the primary of that shard."""
        if shard not in self._proven and shard not in self._failures:
            try:
                self._reach(shard)
            except ShardlabError as error:
                self._failures[shard] = str(error)
        if shard in self._failures:
            raise ShardlabError(self._failures[shard])
        return self._proven[shard][0]

    def members(self, shard: str) -> dict[str, Client]:
        """Those that hold data, as the primary names them. The primary comes last."""
        hello = self.primary(shard).admin.command("hello")
        if self.lab:
            nodes = [node.name for node in self.lab.state.topology.members_of(shard) if not node.is_arbiter]
            clients = {node: self.closing.enter_context(self.lab.node_client(node)) for node in nodes}
        else:
            clients = {}
            for host in [*hello["hosts"], *hello.get("passives", ())]:
                uri = arguments_for((host,), {"host": self._proven[shard][1]})["host"]
                member = connect(uri, directConnection=True, **CLIENT_OPTIONS)
                clients[host] = self.closing.enter_context(member)
        replies = {name: member.admin.command("hello") for name, member in clients.items()}
        if strangers := [name for name, reply in replies.items() if reply.get("primary") != hello["me"]]:
            raise ShardlabError(f"{strangers[0]} does not follow the primary of {shard}.")
        return {
            name: clients[name]
            for name in sorted(clients, key=lambda name: replies[name]["me"] == hello["me"])
        }

    def _reach(self, shard: str) -> None:
        if self.shard_uris:
            reached = [self._prove(uri, shard) for uri in self.shard_uris]
        elif self.lab:
            reached = [self._prove(None, shard)]
        else:
            listed = arguments_for(shard_hosts(self.router)[shard], {"host": self.uri})["host"]
            reached = [self._prove(listed, shard)]
        if shard not in self._proven:
            source = "--shard-uri" if self.shard_uris else "Its address"
            raise ShardlabError(f"{source} leads to {' and '.join(reached)}, not to {shard}. {_GIVE_URI}")

    def _prove(self, uri: str | None, wanted: str) -> str:
        """Connects under a random name, and asks mongos on which shard's primary that name shows.

        A server's own word would not do: a restored copy of the cluster has the same names and ids.
        """
        options = CLIENT_OPTIONS | {"appname": f"{APPLICATION_NAME} {uuid.uuid4().hex}"}
        try:
            if uri is None:
                assert self.lab
                client = self.lab.shard_client(wanted, **options)
            else:
                client = connect(uri, "--shard-uri", **options)
            hello = self.closing.enter_context(client).admin.command("hello")
        except PyMongoError as error:
            raise ShardlabError(
                f"Cannot connect to {wanted}: {brief(error).rstrip('.')}. {_GIVE_URI}"
            ) from error
        if hello.get("msg") == "isdbgrid":
            return "a mongos"
        if not hello.get("isWritablePrimary"):
            return "a server that is not a primary"
        if (shard := self._shard_that_sees(options["appname"])) is None:
            return "a server that is no shard of this cluster"
        self._proven[shard] = (client, uri)
        return shard

    def _shard_that_sees(self, application: str) -> str | None:
        pipeline: list[Document] = [
            {"$currentOp": {"allUsers": True, "idleConnections": True}},
            {"$match": {"appName": application}},
            {"$project": {"shard": 1}},
        ]
        try:
            return next((row["shard"] for row in self.router.admin.aggregate(pipeline)), None)
        except OperationFailure as error:
            if error.code not in NOT_ALLOWED:
                raise
            raise ShardlabError(
                "This user lacks the privilege inprog on the cluster, to check which shard an address "
                "leads to. The role clusterMonitor has it."
            ) from error


@contextmanager
def shard_access(
    router: Client, uri: str, lab: str | None, shard_uris: Sequence[str] = ()
) -> Iterator[ShardAccess]:
    with ExitStack() as closing:
        yield ShardAccess(router, uri, Cluster.open(lab) if lab else None, shard_uris, closing)
