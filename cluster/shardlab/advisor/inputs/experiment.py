"""One experiment, whether a scenario file or `compare`'s flags described it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from shardlab.advisor.inputs.expectations import Expectation
from shardlab.advisor.inputs.goal import Goal
from shardlab.advisor.inputs.spellings import ScenarioZone
from shardlab.common.connections import Namespace
from shardlab.errors import ShardlabError
from shardlab.keys.indexes import Index
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey

MAX_KEYS = 12
MAX_OPERATIONS = 100

Placement = Literal["by-hand", "balancer"]


class Fleet(Struct, forbid_unknown_fields=True, kw_only=True):
    """Production, to project onto: `count` values of `field`, each writing once in `every` seconds."""

    field: str
    count: Annotated[int, Meta(ge=1, le=10**12)]
    every: Annotated[float, Meta(ge=0.001, le=1e9)]


@dataclass(frozen=True)
class RealCollection:
    """The real collection, for the commands that apply the winning key."""

    namespace: Namespace
    file: Path | None = None  # The data is still in this file.
    file_flags: tuple[str, ...] = ()  # Those with which it was read.
    elsewhere: bool = False  # It is on a cluster that shardlab did not start.
    current_key: ShardKey | None = None
    schema: CollectionSchema = field(default_factory=CollectionSchema)
    to_create: bool = False  # With the schema's options, before it can be sharded.
    cluster: str | None = None  # The lab's name.


@dataclass(frozen=True, kw_only=True)
class Experiment:
    title: str
    owner: str  # Marks the collections it makes; a later run with the same owner replaces them.
    database: str
    keys: dict[
        str, ShardKey
    ]  # By the name of the collection that tries the key. Empty to have some proposed.
    goal: Goal = field(default_factory=Goal)
    destination: RealCollection
    lesson: str = ""
    indexes: list[Index] = field(default_factory=list)  # Beside the destination's own.
    zones: list[ScenarioZone] = field(default_factory=list)
    fresh_share: float = 0.2
    chunk_size_mb: int | None = None
    placement: Placement = "by-hand"
    populated: bool = False
    rebalance: bool = False
    fleet: Fleet | None = None
    expectations: list[Expectation] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seed: int = 1

    @property
    def schema(self) -> CollectionSchema:
        """Of the trials' collections."""
        own = self.destination.schema
        present = {(("_id", 1),), *(index.parts for index in own.all_indexes)}
        more = {index.parts: index.spec() for index in self.indexes if index.parts not in present}
        return replace(own, indexes=[*own.indexes, *more.values()])

    def indexes_to_build(self, key: ShardKey) -> list[Index]:
        """The secondary indexes that the trials had, and that the destination still lacks."""
        present = {key.parts, (("_id", 1),), *(index.parts for index in self.destination.schema.all_indexes)}
        return [index for index in self.indexes if index.parts not in present]

    def is_unique(self, key: ShardKey) -> bool:
        return Index(key.parts, unique=True) in self.indexes

    def can_zone(self, key: ShardKey) -> bool:
        return all(zone.fits(key) for zone in self.zones)


def check_keys(keys: list[ShardKey]) -> None:
    if len(keys) > MAX_KEYS:
        raise ShardlabError(f"{len(keys)} keys are too many: one run compares at most {MAX_KEYS}.")
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise ShardlabError(f"The key {repeated[0]} is given twice. Give each key once.")


def named_keys(keys: Iterable[ShardKey]) -> dict[str, ShardKey]:
    """Name a collection after each key, as in by_deviceId_hashed."""
    named: dict[str, ShardKey] = {}
    for key in keys:
        words = (f"{name}_hashed" if kind == "hashed" else name for name, kind in key.parts)
        name = stem = safe_name("_".join(["by", *words]))
        while name in named:
            name = f"{stem}_{len(named) + 1}" if name == stem else f"{name}_"
        named[name] = key
    return named


def safe_name(text: str) -> str:
    """Text cut down to what can name a database or a collection, and needs no quoting."""
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:60] or "data"
