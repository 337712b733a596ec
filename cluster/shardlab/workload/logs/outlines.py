"""A quick stand-in for an entry's shape, from its plain JSON: entries with one outline have one shape.

Working out the shape itself would take longer than all the rest of reading a line.
"""

from collections.abc import Hashable
from typing import Any

from shardlab.common.connections import Document
from shardlab.workload.logs.entries import Entry
from shardlab.workload.shapes import expression_shape

_CLAUSE_LISTS = ("$and", "$or", "$nor")
# Their values are names of collections and fields, which are part of a shape.
_NAMING_STAGES = ("$lookup", "$graphLookup", "$unionWith", "$facet", "$geoNear", "$out", "$merge")


def outline_of(entry: Entry) -> Hashable:
    name, get = entry.name, entry.command.get
    rest: Hashable
    if name == "find":
        query, rest = get("filter"), None
    elif name == "insert":
        return entry.collection, name
    elif name == "update":
        query, rest = get("q"), (_of_update(get("u")), get("multi"), get("upsert"))
    elif name == "delete":
        query, rest = get("q"), get("limit") in (0, "0") or get("multi")
    elif name == "aggregate":
        query, rest = None, tuple(map(_of_stage, entry.command["pipeline"]))
    else:
        query, rest = get("query"), (_of_update(get("update")), get("upsert"), get("key"))
    if "sort" in entry.command or "collation" in entry.command:
        rest = rest, *(get("sort") or ()), (get("collation") or {}).get("locale")
    return entry.collection, name, _of_filter(query) if query else None, rest


def _of_filter(query: Document) -> Hashable:
    parts: list[Hashable] = []
    for name, value in query.items():
        if name == "$comment":
            continue
        if name == "$expr":
            parts.append((name, expression_shape(value)))
        elif type(value) is dict and name != "$date":
            parts.append((name, _of_filter(value)))
        elif name in _CLAUSE_LISTS:
            parts.append((name, frozenset(map(_of_filter, value))))
        else:
            parts.append(name)
    return tuple(parts)


def _of_update(update: Any) -> Hashable:
    if type(update) is not dict:
        return None if update is None else ("stages", *map(_of_update, update))
    parts: list[Hashable] = []
    for operator, body in update.items():
        if operator[:1] != "$":
            return "replaces"
        parts += operator, *(body.items() if operator == "$rename" else [body] if type(body) is str else body)
    return tuple(parts)


def _of_stage(stage: Document) -> Hashable:
    for name, body in stage.items():
        return (
            (name, _of_filter(body)) if name == "$match" else repr(stage) if name in _NAMING_STAGES else name
        )
    return None
