"""The index that a shard key needs."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from msgspec.structs import replace
from pymongo.errors import OperationFailure

from shardlab.common.connections import Documents, Namespace
from shardlab.keys.bounds import refusal
from shardlab.keys.indexes import Index
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import Progress
from shardlab.sharding.schemas import read_schema
from shardlab.sharding.steps import changes


@contextmanager
def key_index(
    documents: Documents, key: ShardKey, *, unique: bool, is_new: bool = False, progress: Progress
) -> Iterator[bool]:
    """Build the index if none serves, and yield whether it was built. If the server then refuses, drop it."""
    schema = finished_schema(documents) or CollectionSchema()
    multikey = multikey_indexes(documents, schema, key)
    if (index := index_for_key(schema, key, multikey, unique=unique, is_new=is_new)) is None:
        yield False
        return
    namespace = Namespace(documents.database.name, documents.name)
    changes.build_index(namespace, index).take(documents.database.client, progress)
    try:
        yield True
    except OperationFailure:
        documents.drop_index(index.name)
        raise


def finished_schema(documents: Documents) -> CollectionSchema | None:
    """Without the indexes still being built, as after a killed run. The server lists them like the others."""
    schema = read_schema(documents.database.client, Namespace(documents.database.name, documents.name))
    if schema is None or not schema.indexes:
        return schema
    listed = documents.database.cursor_command("listIndexes", documents.name, includeBuildUUIDs=True)
    unfinished = {entry["spec"]["name"] for entry in listed if "buildUUID" in entry}
    return replace(schema, indexes=[spec for spec in schema.indexes if spec["name"] not in unfinished])


def multikey_indexes(documents: Documents, schema: CollectionSchema, key: ShardKey) -> set[str]:
    """Those that could serve the key, had they never held an array. Only a query plan tells."""

    def is_multikey(index: Index) -> bool:
        find = {"find": documents.name, "hint": index.name}
        return _says_multikey(documents.database.command("explain", find, verbosity="queryPlanner"))

    return {
        index.name
        for index in schema.all_indexes
        if index.supports(key) and _is_ordinary(index) and not index.is_id and is_multikey(index)
    }


def index_for_key(
    schema: CollectionSchema, key: ShardKey, multikey: Collection[str], *, unique: bool, is_new: bool
) -> Index | None:
    """The index to build before sharding, if there is one. `is_new` means empty and not yet sharded."""
    unfit = [index for index in schema.all_indexes if index.name in multikey or not _is_ordinary(index)]
    if stale := next((index for index in unfit if index.parts == key.parts), None):
        raise refusal(
            f"The index {stale.name} once held an array, so MongoDB marks it as multikey, and it cannot "
            f"serve the shard key {key}. Drop it, and it is built anew."
        )
    # The server indexes an empty collection itself, unless another index is like the key's, or has its name.
    alike = (index for index in schema.all_indexes if index.parts[: len(key.parts)] == key.parts)
    if (
        is_new
        and not any(alike)
        and Index(key.parts).name not in (index.name for index in schema.all_indexes)
    ):
        return None
    fit = [spec for spec in schema.indexes if Index.from_spec(spec) not in unfit]
    return replace(schema, indexes=fit).index_to_build(key, unique=unique)


def _is_ordinary(index: Index) -> bool:
    """Not a text, geospatial or wildcard index."""
    return all(kind in (1, -1, "hashed") and not field.endswith("$**") for field, kind in index.parts)


def _says_multikey(plan: object) -> bool:
    if isinstance(plan, dict):
        return plan.get("isMultiKey") is True or any(map(_says_multikey, plan.values()))
    return isinstance(plan, list) and any(map(_says_multikey, plan))
