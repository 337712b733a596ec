"""Which nodes a cluster has, and where each is found. Needs only the standard library."""

import string
from dataclasses import dataclass, field
from typing import Literal

from shardlab.errors import ShardlabError

Role = Literal["config", "shard", "router"]

CONFIG_SET = "configRS"
LOOPBACK = "127.0.0.1"
ANY_ADDRESS = "0.0.0.0"
CONTAINER_PORTS: dict[Role, int] = {"router": 27017, "shard": 27018, "config": 27019}


@dataclass(frozen=True)
class Node:
    name: str
    role: Role
    replica_set: str | None
    host: str
    port: int

    @property
    def address(self) -> str:
        """How the other nodes reach this one."""
        return f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Topology:
    shards: tuple[str, ...]
    members: int
    config_members: int
    routers: int
    in_containers: bool
    # By node name: a native node's own port, or the one that its container publishes.
    ports: dict[str, int] = field(default_factory=dict)

    @property
    def replica_sets(self) -> tuple[str, ...]:
        return (CONFIG_SET, *self.shards)

    @property
    def nodes(self) -> list[Node]:
        """In dependency order: config servers, shards, routers."""
        return self.data_nodes + self.router_nodes

    @property
    def data_nodes(self) -> list[Node]:
        return [node for name in self.replica_sets for node in self.members_of(name)]

    @property
    def router_nodes(self) -> list[Node]:
        return [self._node(f"mongos{number}", "router", None) for number in range(1, self.routers + 1)]

    def members_of(self, replica_set: str) -> list[Node]:
        if replica_set not in self.replica_sets:
            known = ", ".join(self.replica_sets)
            raise ShardlabError(f"There is no replica set {replica_set!r}. This cluster has {known}.")
        if replica_set == CONFIG_SET:
            letters = string.ascii_lowercase[: self.config_members]
            return [self._node(f"config-{letter}", "config", replica_set) for letter in letters]
        letters = string.ascii_lowercase[: self.members]
        return [self._node(f"{replica_set}-{letter}", "shard", replica_set) for letter in letters]

    def node(self, name: str) -> Node:
        by_name = {node.name: node for node in self.nodes}
        if name not in by_name:
            raise ShardlabError(f"There is no node {name!r}. This cluster has {', '.join(by_name)}.")
        return by_name[name]

    def seed_list(self, replica_set: str) -> str:
        return f"{replica_set}/" + ",".join(node.address for node in self.members_of(replica_set))

    def _node(self, name: str, role: Role, replica_set: str | None) -> Node:
        if self.in_containers:
            return Node(name, role, replica_set, name, CONTAINER_PORTS[role])
        return Node(name, role, replica_set, LOOPBACK, self.ports.get(name, 0))


def shard_names(count: int) -> tuple[str, ...]:
    return tuple(f"shard{number}" for number in range(1, count + 1))
