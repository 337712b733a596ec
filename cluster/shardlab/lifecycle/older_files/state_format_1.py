"""A state file of format 1. It held counts in place of nodes, and did not name the Docker engine."""

import msgspec
from msgspec import Struct

from shardlab.lifecycle.state_file import Fields, InEveryFormat
from shardlab.topology.nodes import LOOPBACK, new_topology


class _Counts(Struct):
    shards: list[str]
    members: int
    config_members: int
    routers: int
    in_containers: bool
    ports: dict[str, int]


class _Format1(InEveryFormat):
    topology: _Counts


def decode(content: bytes) -> Fields:
    file = msgspec.json.decode(content, type=_Format1)
    counts = file.topology
    topology = new_topology(counts.shards, counts.members, counts.config_members, counts.routers)
    nodes = msgspec.to_builtins(topology.nodes)
    for node in nodes:
        node["published"] = counts.ports.get(node["name"], 0)
        if not counts.in_containers:
            node |= {"host": LOOPBACK, "port": node["published"]}
    runtime = "docker" if counts.in_containers else "native"
    return msgspec.structs.asdict(file) | {"topology": {"nodes": nodes}, "runtime": runtime}
