"""Telling cheaply that an entry repeats an earlier one in all that bears on its verdict. Pure.

Plain values bear on it only by their type, and by which of them are equal. All else must be the very same.
"""

from collections.abc import Hashable
from typing import Any

from shardlab.workload.logs.entries import Entry

_WITH_VALUES = frozenset({"filter", "query", "q", "u", "update", "documents"})
_OF_THE_SESSION = frozenset({"lsid", "$clusterTime", "txnNumber", "readConcern", "maxTimeMS"})
_PLAIN_OPERATORS = frozenset(
    {"$and", "$eq", "$ne", "$in", "$nin", "$gt", "$gte", "$lt", "$lte", "$oid", "$date", "$uuid"}
    | {"$set", "$setOnInsert", "$inc", "$push", "$addToSet", "$each", "$pull", "$min", "$max"}
)
# A range that ends at one of these may hold a whole type.
_ENDS = frozenset({"", "0" * 24, "f" * 24})


def likeness(entry: Entry) -> Hashable:
    values: dict[object, int] = {}
    parts: list[Hashable] = [entry.name, entry.collection, entry.application]
    for name, value in entry.command.items():
        if name in _WITH_VALUES and not (type(value) is list and name != "documents"):
            parts += name, _without_values(value, values)
        elif name == "pipeline":
            parts += (
                _without_values(one["$match"], values) if "$match" in one else repr(one) for one in value
            )
        elif name not in _OF_THE_SESSION:
            parts += name, value if type(value) is str else repr(value)
    return tuple(parts)


def _without_values(value: Any, values: dict[object, int]) -> Hashable:
    kind = type(value)
    if kind is dict:
        parts: list[Hashable] = []
        for name, inner in value.items():
            is_plain = name[:1] != "$" or name in _PLAIN_OPERATORS
            parts += name, _without_values(inner, values) if is_plain else repr(inner)
        return tuple(parts)
    if kind is list:
        return (list, *[_without_values(each, values) for each in value])
    return repr(value) if kind is bool or value in _ENDS else kind.__name__, values.setdefault(
        value, len(values)
    )
