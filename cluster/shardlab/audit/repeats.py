"""Telling cheaply that an operation repeats an earlier one in all that bears on its verdict. Pure.

Plain values bear on it only by their type, and by which of them are equal. All else must be the very same.
"""

from collections.abc import Hashable
from datetime import datetime
from typing import Any

from bson import Binary, Int64, ObjectId

from shardlab.keys.fields import field_value
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.operation import Operation

_PLAIN_OPERATORS = frozenset(
    {"$and", "$eq", "$ne", "$in", "$nin", "$gt", "$gte", "$lt", "$lte", "$match"}
    | {"$set", "$setOnInsert", "$inc", "$push", "$addToSet", "$each", "$pull", "$min", "$max"}
)
_PLAIN_TYPES = frozenset({str, bool, int, Int64, float, ObjectId, datetime, bytes, Binary})
# A range that ends at one of these may hold a whole type.
_ENDS = frozenset({"", b"", ObjectId(bytes(12)), ObjectId(b"\xff" * 12), float("inf"), float("-inf")})


def likeness(operation: Operation, key: ShardKey | None) -> Hashable:
    """`key` is that of its collection."""
    if operation.kind == "insert":
        values = (field_value(operation.document or {}, field) for field in key.fields) if key else ()
        return operation.collection, *[type(value) is list for value in values]
    seen: dict[object, int] = {}
    is_computed = type(operation.update) is list
    return (
        operation.collection,
        operation.kind,
        _without_values(operation.filter, seen),
        repr(operation.update) if is_computed else _without_values(operation.update, seen),
        *[_without_values(stage, seen) if "$match" in stage else repr(stage) for stage in operation.pipeline],
        repr((operation.sort, operation.options, operation.collation)),
        operation.limit,
        operation.via,
        operation.upsert,
        operation.multi,
        operation.retryable,
        operation.batched,
        operation.transaction is None,
    )


def _without_values(value: Any, seen: dict[object, int]) -> Hashable:
    kind = type(value)
    if kind is dict:
        parts: list[Hashable] = []
        for name, inner in value.items():
            is_plain = name[:1] != "$" or name in _PLAIN_OPERATORS
            parts += name, _without_values(inner, seen) if is_plain else repr(inner)
        return tuple(parts)
    if kind is list:
        return (list, *[_without_values(member, seen) for member in value])
    if kind not in _PLAIN_TYPES:
        return repr(value)
    return repr(value) if kind is bool or value in _ENDS else kind.__name__, seen.setdefault(value, len(seen))
