"""plan.yaml: which collections to shard, and how. Run as a module, it prints docs/plan.schema.json."""

import json
from collections.abc import Sequence
from datetime import date, datetime
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

import bson
import msgspec
import yaml
from bson import MaxKey
from msgspec import Meta, Struct
from msgspec.structs import replace

from shardlab.common.connections import Document, Namespace
from shardlab.common.extended_json import parse_document, spell
from shardlab.common.output_files import PLAN
from shardlab.common.yaml_files import read_yaml
from shardlab.errors import ShardlabError
from shardlab.keys.bounds import full_bound, hash_bounds, split_bounds
from shardlab.keys.indexes import Index
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import SILENT, Progress

MAX_SPLITS = 1000
_HEADING = "# A sharding plan. Edit it freely, then run `shardlab apply` on it.\n"

Fields = str | dict[str, int | str]
SplitPoints = Annotated[
    list[Any],
    Meta(
        max_length=MAX_SPLITS,
        description=(
            "Where chunks start, in Extended JSON: values of a ranged first field, or mappings of the "
            "first fields. Without them, `apply` finds them in the data"
        ),
    ),
]


class PlannedCollection(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """Has either a key, or the reason to leave it unsharded."""

    key: Annotated[Fields, Meta(description="The shard key, as tenant:1,number:hashed")] | None = None
    leave: Annotated[str, Meta(description="Why it stays unsharded")] | None = None
    place: (
        Annotated[
            int,
            Meta(
                ge=1,
                description="For one that is left: those with the same number share a shard, and no others",
            ),
        ]
        | None
    ) = None
    unique: Annotated[bool, Meta(description="No two documents may have the same key")] = False
    indexes: Annotated[list[Fields], Meta(description="Indexes to build, besides the key's")] = []
    unique_indexes: Annotated[list[Fields], Meta(description="Unique indexes to build")] = []
    split_at: SplitPoints = []
    create: Annotated[
        Document, Meta(description="Options for a missing collection, such as timeseries or collation")
    ] = {}
    why: Annotated[str, Meta(description="A note for the reader")] = ""

    @property
    def shard_key(self) -> ShardKey | None:
        return None if self.key is None else ShardKey.parse(self.key)

    @property
    def wanted_indexes(self) -> list[Index]:
        return [
            *map(Index.parse, self.indexes),
            *(Index.parse(fields, unique=True) for fields in self.unique_indexes),
        ]


class Together(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """Collections whose documents share a shard when their keys start with the same value."""

    collections: Annotated[list[str], Meta(min_length=2)]
    split_at: SplitPoints = []


class PlanFile(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """A sharding plan, for `shardlab apply`."""

    format: Literal[1] = 1
    input: Annotated[
        str, Meta(description="What the plan was made from, and how far that can be trusted")
    ] = ""
    collections: Annotated[dict[str, PlannedCollection], Meta(description="By DATABASE.COLLECTION")]
    together: list[Together] = []

    def group_of(self, name: str) -> Together | None:
        return next((group for group in self.together if name in group.collections), None)

    @property
    def needs_shards(self) -> bool:
        """Whether it has a key, or collections that must lie apart."""
        planned = self.collections.values()
        return any(entry.key for entry in planned) or len({entry.place for entry in planned} - {None}) > 1

    def indexes_alone(self) -> "PlanFile":
        """Without `unique_indexes` too, which are there for the keys and restrict what may be written."""
        collections = {
            name: PlannedCollection(leave="only indexed", indexes=planned.indexes, create=planned.create)
            for name, planned in self.collections.items()
            if planned.indexes
        }
        if not collections:
            raise ShardlabError("The plan has no `indexes`, so --indexes-only has nothing to build.")
        return replace(self, collections=collections, together=[])

    def without_places(self) -> "PlanFile":
        collections = {name: replace(planned, place=None) for name, planned in self.collections.items()}
        return replace(self, collections=collections)

    def in_database(self, database: str) -> "PlanFile":
        """The same plan with every collection in one database, such as a test's own."""
        moved: dict[str, str] = {}
        for name in self.collections:
            new = str(Namespace.parse(f"{database}.{name.partition('.')[2]}"))
            if twin := next((old for old, taken in moved.items() if taken == new), None):
                raise ShardlabError(f"The plan has both {twin} and {name}, which cannot share one database.")
            moved[name] = new
        return replace(
            self,
            collections={moved[name]: planned for name, planned in self.collections.items()},
            together=[
                replace(group, collections=[moved[name] for name in group.collections])
                for group in self.together
            ],
        )


def together_ranges(
    key: ShardKey, shard_count: int, starts: Sequence[object] = ()
) -> list[tuple[Document, Document]]:
    """A group's ranges in one collection's key. The nth lies on the nth shard, and so on in turn.

    For a ranged key, `starts` are the values of the first field at which it is cut, in order.
    """
    if key.starts_hashed:
        cuts = hash_bounds(key, shard_count)
    else:
        cuts = [full_bound(key, {key.fields[0]: start}) for start in starts]
    return list(pairwise([full_bound(key, {}), *cuts, full_bound(key, {}, MaxKey())]))


def read_plan(path: Path) -> PlanFile:
    """Makes every check that needs no server."""
    plan = read_yaml(path, PlanFile)
    try:
        _check_commas(path)
        check_plan(plan)
    except ShardlabError as error:
        raise ShardlabError(f"{path}: {error}") from error
    return plan


def _check_commas(path: Path) -> None:
    """YAML reads `[a:1,b:1]` as two indexes, and the writer may well mean one."""

    def children(node: yaml.Node, *names: str) -> list[yaml.Node]:
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        return [value for name, value in pairs if not names or name.value in names]

    root = yaml.compose(path.read_bytes(), yaml.SafeLoader) if path.is_file() else None
    for collection in (
        (entry for listed in children(root, "collections") for entry in children(listed)) if root else ()
    ):
        for indexes in children(collection, "indexes", "unique_indexes"):
            bare = [node for node in indexes.value if isinstance(node, yaml.ScalarNode) and not node.style]
            if len(bare) > 1 and isinstance(indexes, yaml.SequenceNode) and indexes.flow_style:
                raise ShardlabError(
                    f"line {indexes.start_mark.line + 1}: between [ and ], a comma may part indexes or their "
                    'fields. Put each index in quotes, as in ["a:1,b:1"].'
                )


def plan_text(plan: PlanFile) -> str:
    content = {"format": 1} | msgspec.to_builtins(_with_extended_json(plan))
    return _HEADING + yaml.safe_dump(content, sort_keys=False, allow_unicode=True, width=100)


def write_plan(plan: PlanFile, path: Path, progress: Progress = SILENT) -> None:
    PLAN.write(path, plan_text(plan), progress)


def check_plan(plan: PlanFile) -> None:
    if not plan.collections:
        raise ShardlabError("The plan names no collection.")
    for name, planned in plan.collections.items():
        namespace = Namespace.parse(name)
        if planned.place and (
            namespace.database in ("admin", "config", "local") or namespace.collection.startswith("system.")
        ):
            raise ShardlabError(f"{name} belongs to MongoDB itself, so it can have no `place`.")
        try:
            _check_collection(planned, grouped=plan.group_of(name) is not None)
        except ShardlabError as error:
            raise ShardlabError(f"{name}: {error}") from error
    grouped = [name for group in plan.together for name in group.collections]
    for name in grouped:
        if grouped.count(name) > 1:
            raise ShardlabError(f"`together` names {name} twice. A collection can be in only one group.")
        if name not in plan.collections or plan.collections[name].key is None:
            raise ShardlabError(f"`together` names {name}, to which `collections` gives no key.")
    for group in plan.together:
        _check_group(group, [key for name in group.collections if (key := plan.collections[name].shard_key)])


def _check_collection(plan: PlannedCollection, *, grouped: bool) -> None:
    key = plan.shard_key
    if (key is None) == (plan.leave is None):
        raise ShardlabError("Give either `key`, or `leave` with the reason.")
    if key is None and (plan.unique or plan.split_at):
        raise ShardlabError("`unique` and `split_at` need a `key`.")
    if key and plan.place:
        raise ShardlabError("`place` is for a collection that stays unsharded. Leave out `key` or `place`.")
    if grouped and plan.split_at:
        raise ShardlabError("It is in `together`, so give `split_at` there.")
    if key and plan.split_at:
        split_bounds(key, as_bson(plan.split_at))
    if any(index.unique and "hashed" in dict(index.parts).values() for index in plan.wanted_indexes):
        raise ShardlabError("A unique index cannot have a hashed field.")
    as_bson(plan.create)


def _check_group(group: Together, keys: list[ShardKey]) -> None:
    names = " and ".join(group.collections)
    if len({key.starts_hashed for key in keys}) > 1:
        raise ShardlabError(f"{names} cannot stay together: hash the first field of every key, or of none.")
    if any(isinstance(value, dict) for value in as_bson(group.split_at)):
        raise ShardlabError(f"The `split_at` of {names} takes values of the first field alone.")
    if group.split_at:
        split_bounds(keys[0], as_bson(group.split_at))


def as_bson(value: object) -> Any:
    """What Extended JSON, such as {$oid: ...}, stands for. Values that are BSON already stay as they are."""
    document = parse_document(json.dumps({"value": _plain(value)}), "A value")
    try:
        bson.encode(document)
    except (OverflowError, ValueError, bson.errors.BSONError) as error:
        raise ShardlabError(f"A value cannot be sent to MongoDB: {error}.") from error
    return document["value"]


def _plain(value: object) -> Any:
    if isinstance(value, dict):
        return {str(name): _plain(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    if isinstance(value, date) and not isinstance(value, datetime):
        value = datetime(value.year, value.month, value.day)
    try:
        return json.loads(spell(value))
    except TypeError as error:
        raise ShardlabError(f"{value!r} is not a value that MongoDB can store.") from error


def _with_extended_json(plan: PlanFile) -> PlanFile:
    return replace(
        plan,
        collections={
            name: replace(planned, split_at=_plain(planned.split_at), create=_plain(planned.create))
            for name, planned in plan.collections.items()
        },
        together=[replace(group, split_at=_plain(group.split_at)) for group in plan.together],
    )


def schema() -> Document:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(PlanFile)}


if __name__ == "__main__":
    print(json.dumps(schema(), indent=2))
