"""What makes a shard key impossible, found by reading alone, before anything is changed."""

from collections.abc import Iterable, Sequence
from itertools import combinations

from shardlab.common.connections import Document, Documents, Namespace
from shardlab.common.extended_json import spell
from shardlab.keys.bounds import refusal
from shardlab.keys.fields import overlap
from shardlab.keys.indexes import Index
from shardlab.keys.schema import CollectionSchema, uniqueness_obstacles
from shardlab.keys.shard_key import ShardKey, key_expression

_SERVERS_DATABASES = ("admin", "config", "local")
_IS_ARRAY = {"$type": "array"}


def check_request(namespace: Namespace, key: ShardKey, *, unique: bool) -> None:
    """The checks that need no server."""
    if namespace.database in _SERVERS_DATABASES or namespace.collection.startswith("system."):
        raise refusal(f"{namespace} belongs to MongoDB itself. Name a collection in a database of your own.")
    for obstacle in uniqueness_obstacles(key, unique=unique):
        raise refusal(str(obstacle))


def check_key_fits(documents: Documents, schema: CollectionSchema, key: ShardKey, *, unique: bool) -> None:
    if obstacles := schema.obstacles(key, unique=unique, name=documents.full_name):
        raise refusal(" ".join(map(str, obstacles)))
    for field in key.fields:
        _check_no_arrays(documents, field)
    if unique and (index := schema.index_to_build(key, unique=True)):
        check_no_duplicates(documents, index, "Remove the duplicates, or leave out --unique.")


def check_index_fits(documents: Documents, schema: CollectionSchema, index: Index) -> None:
    """Refuse an index that the documents would make fail while it is built."""
    is_hashed = "hashed" in dict(index.parts).values()
    if not (is_hashed or index.unique or len(index.fields) > 1 or schema.time_field):
        return
    arrays = array_paths(documents, index.fields)
    forbidden: list[tuple[Sequence[str], str]] = [
        (pair, "an index takes only one array from a document")
        for pair in combinations(arrays, 2)
        if not overlap(*pair)
    ]
    for path in arrays:
        if is_hashed:
            forbidden.append(([path], "a hashed index takes no array"))
        elif schema.time_field and path.partition(".")[0] != schema.meta_field:
            forbidden.append(([path], "a time series indexes no array among its measurements"))
    for paths, rule in forbidden:
        if found := documents.find_one(dict.fromkeys(paths, _IS_ARRAY), {"_id": 1}):
            raise refusal(
                f"{documents.full_name} cannot have the index {index}: the document with _id "
                f"{spell(found.get('_id'))} has an array in {' and in '.join(paths)}, and {rule}."
            )
    if index.unique:
        check_no_duplicates(documents, index, "Remove the duplicates.", arrays)


def array_paths(documents: Documents, fields: Iterable[str]) -> list[str]:
    """Those of the fields, and of the fields around them, that hold an array somewhere. Outer ones first."""
    paths = sorted({path for field in fields for path in _paths_to(field)})
    # Usually none does, and then one scan is enough.
    if not paths or not documents.find_one({"$or": [{path: _IS_ARRAY} for path in paths]}):
        return []
    return [path for path in paths if documents.find_one({path: _IS_ARRAY})]


def _paths_to(field: str) -> list[str]:
    steps = field.split(".")
    paths = (".".join(steps[:length]) for length in range(1, len(steps) + 1))
    return [path for path in paths if path != "_id"]


def _check_no_arrays(documents: Documents, field: str) -> None:
    for path in _paths_to(field):
        if found := documents.find_one({path: _IS_ARRAY}, {"_id": 1}):
            raise refusal(
                f"{field} cannot be in a shard key: {path} is an array in the document with _id "
                f"{spell(found['_id'])}, and a document must belong to exactly one chunk. "
                "Choose a field that holds a single value."
            )


def check_no_duplicates(documents: Documents, index: Index, advice: str, arrays: Sequence[str] = ()) -> None:
    """Each element of `arrays` is a value of its own, which may repeat within one document."""
    values = key_expression(index.parts)
    elements: list[Document] = [
        *({"$unwind": {"path": f"${path}", "preserveNullAndEmptyArrays": True}} for path in arrays),
        {"$group": {"_id": {"document": "$_id", "values": values}}},
    ]
    pipeline: list[Document] = [
        *(elements if arrays else ()),
        {"$group": {"_id": "$_id.values" if arrays else values, "count": {"$sum": 1}}},
        {"$match": {"count": {"$gt": 1}}},
        {"$limit": 1},
    ]
    collation = index.options.get("collation")
    if found := next(documents.aggregate(pipeline, collation=collation, allowDiskUse=True), None):
        raise refusal(
            f"{index} is not unique in {documents.full_name}: {found['count']:,} documents have "
            f"{spell(dict(zip(index.fields, found['_id'], strict=True)))}. {advice}"
        )
