"""The state file's format. These types change only with FORMAT, whatever becomes of `State`."""

from typing import Any

import msgspec
from msgspec import Struct

FORMAT = 2
# A `State` as plain data.
Fields = dict[str, Any]


class Versioned(Struct):
    format: int


class _Node(Struct, omit_defaults=True):
    name: str
    role: str
    host: str
    port: int
    published: int
    software: dict[str, str | None] | None = None
    parameters: dict[str, str] = {}
    arguments: list[str] = []
    member: dict[str, Any] = {}


class InEveryFormat(Versioned):
    name: str
    id: str
    mongo_version: str
    image: str | None
    bin_dir: str | None
    chunk_size: int | None
    auth: bool
    tls: bool
    bind: str
    host: str
    phase: str
    generation: int
    joining: list[str]
    leaving: list[str]
    owner: dict[str, int | float | str] | None


class _Format2(InEveryFormat):
    runtime: str
    endpoint: str | None
    replica_sets: dict[str, list[_Node]]
    routers: list[_Node]
    config_shard: bool = False
    converting: bool = False
    options: dict[str, Any] = {}


def encode(fields: Fields) -> bytes:
    sets: dict[str | None, list[Fields]] = {}
    for node in fields["topology"]["nodes"]:
        sets.setdefault(node["replica_set"], []).append(node)
    layout = {"format": FORMAT, "routers": sets.pop(None, []), "replica_sets": sets}
    layout["config_shard"] = fields["topology"].get("config_shard", False)
    return msgspec.json.format(msgspec.json.encode(msgspec.convert(fields | layout, _Format2))) + b"\n"


def decode(content: bytes) -> Fields:
    fields: Fields = msgspec.to_builtins(msgspec.json.decode(content, type=_Format2))
    sets = fields["replica_sets"] | {None: fields["routers"]}
    nodes = [node | {"replica_set": name} for name, members in sets.items() for node in members]
    return fields | {"topology": {"nodes": nodes, "config_shard": fields["config_shard"]}}
