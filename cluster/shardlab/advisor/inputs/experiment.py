"""One experiment, whether a scenario file or `compare`'s flags described it."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from shardlab.advisor.inputs.expectations import Expectation
from shardlab.advisor.inputs.goal import FRESH_SHARE, Goal
from shardlab.advisor.inputs.spellings import ScenarioZone
from shardlab.common.connections import Namespace
from shardlab.common.wording import counted, did_you_mean
from shardlab.errors import ShardlabError
from shardlab.keys.indexes import Index
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.joins import Schemas, on_collections
from shardlab.workload.operation import Shape, Workload
from shardlab.workload.refusals import Version

MAX_KEYS = 12
MAX_OPERATIONS = 100
_MOST_LOGGED_SHAPES = 200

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
    collection: str  # As the workload names it.
    keys: dict[str, ShardKey]  # By the name of the collection that tries each. Empty to have some proposed.
    searches: bool = False  # Whether to look for other keys too.
    workload: Workload = field(default_factory=Workload)
    views: Schemas = field(default_factory=dict)  # Through which the workload may reach the collection.
    version: Version | None = None  # Of the source's server. Without one, the lab's counts.
    keeps_copies: bool = True  # Whether the trials' collections stay, to be explored.
    destination: RealCollection
    lesson: str = ""
    indexes: list[Index] = field(default_factory=list)  # Beside the destination's own.
    zones: list[ScenarioZone] = field(default_factory=list)
    fresh_share: float = FRESH_SHARE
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
        real = self.destination.schema
        present = {(("_id", 1),), *(index.parts for index in real.all_indexes)}
        more = {index.parts: index.spec() for index in self.indexes if index.parts not in present}
        return replace(real, indexes=[*real.indexes, *more.values()])

    def goal(self, asked: Goal, lab_version: Version) -> Goal:
        """`asked` gives the number of shards and the size."""
        return dataclasses.replace(
            asked,
            version=self.version or lab_version,
            only=self.collection,
            keys={self.collection: list(self.keys.values())},
            search=self.searches,
            fresh_share=self.fresh_share,
        )

    def indexes_to_build(self, key: ShardKey) -> list[Index]:
        """The secondary indexes that the trials had, and that the destination still lacks."""
        present = {key.parts, (("_id", 1),), *(index.parts for index in self.destination.schema.all_indexes)}
        return [index for index in self.indexes if index.parts not in present]

    def is_unique(self, key: ShardKey) -> bool:
        return Index(key.parts, unique=True) in self.indexes

    def can_zone(self, key: ShardKey) -> bool:
        return all(zone.fits(key) for zone in self.zones)


def workload_of_one(
    origin: Namespace | Path,
    namespace: Namespace,
    written: Sequence[Shape],
    logged: Workload | None,
    views: Schemas,
) -> tuple[str, Workload, list[str]]:
    """The name under which a workload knows the collection, the operations that reach it, and notes on them.

    Beside a log, a written-down query's weight counts as so many operations.
    """
    if logged is None:
        return str(namespace), Workload(shapes=[_on(str(namespace), shape) for shape in written]), []
    reached = [
        [part.collection for part in on_collections(shape.examples[0], views)] for shape in logged.shapes
    ]
    name = _logged_name(list(dict.fromkeys(chain.from_iterable(reached))), origin)
    shapes = [shape for shape, collections in zip(logged.shapes, reached, strict=True) if name in collections]
    count = sum(shape.count for shape in shapes)
    notes = [
        f"The workload holds {counted(round(count), 'operation')} on {name}, in "
        f"{counted(len(shapes), 'shape')}."
    ]
    if rare := shapes[_MOST_LOGGED_SHAPES:]:
        share = sum(shape.count for shape in rare) / count
        notes.append(f"The {len(rare):,} rarest shapes, {share:.1%} of it, were left out.")
    # A transaction that uses other collections too can be judged only together with them, by `plan`.
    transactions = [
        kind
        for kind in logged.transactions
        if all(operation.collection == name for example in kind.examples for operation in example)
    ]
    shapes = [*(_on(name, shape) for shape in written), *shapes[:_MOST_LOGGED_SHAPES]]
    return name, replace(logged, shapes=shapes, transactions=transactions), [*notes, *logged.warnings]


def _on(name: str, shape: Shape) -> Shape:
    return replace(
        shape, collection=name, examples=[replace(example, collection=name) for example in shape.examples]
    )


def _logged_name(logged: list[str], source: Namespace | Path) -> str:
    """A file stands for the collection that it is named after, or else for the only one in the workload."""
    listing = f"It has operations on {', '.join(logged[:10])}." if logged else "It has none at all."
    if isinstance(source, Namespace):
        if str(source) in logged:
            return str(source)
        raise ShardlabError(
            f"--workload has no operation on {source}.{did_you_mean(str(source), logged)} {listing}"
        )
    # The file may be shop/orders.bson or shop.orders.json. Failing that, it may be just orders.json.
    with_folder = f"{source.parent.name}.{source.name}"
    whole = [
        name for name in logged if with_folder.startswith(f"{name}.") or source.name.startswith(f"{name}.")
    ]
    by_collection = [name for name in logged if source.name.startswith(f"{name.partition('.')[2]}.")]
    if len(matches := whole or by_collection or logged) == 1:
        return matches[0]
    raise ShardlabError(
        f"--workload does not tell which collection {source.name} holds. {listing} "
        "Name the file after it, as in DATABASE.COLLECTION.json."
    )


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
