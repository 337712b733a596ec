"""Values for operations that lack them, and documents for operations to find. Pure.

A logged filter keeps its values, so it is routed as it really would be. It is the sample that gives way.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from shardlab.common.connections import Document
from shardlab.common.extended_json import spell
from shardlab.errors import ShardlabError
from shardlab.keys.fields import field_value
from shardlab.keys.order import sort_key
from shardlab.workload.operation import Operation
from shardlab.workload.pipelines import leading_filter
from shardlab.workload.stand_ins import is_stand_in
from shardlab.workload.updates import equal_value, has_equality

_BOUNDS = {"$gt": 1, "$gte": 0, "$lt": -1, "$lte": 0}


def with_values(operation: Operation, document: Document, others: Sequence[Document] = ()) -> Operation:
    """Each stand-in takes the document's value, and an insert that lacks one takes the document.

    A range between two stand-ins that are alike ends a tenth of the way further on among `others`.
    """

    def fill(value: Any) -> Any:
        if is_stand_in(value):
            own = field_value(document, value["$sample"])
            return _shifted(own[0] if isinstance(own, list) and own else own, value)
        if not isinstance(value, Mapping):
            return [fill(inner) for inner in value] if isinstance(value, list) else value
        found = {name: fill(inner) for name, inner in value.items()}
        for name in found.keys() & {"$lt", "$lte"}:
            if others and is_stand_in(value[name]) and value[name] in (value.get("$gt"), value.get("$gte")):
                row = sorted((field_value(other, value[name]["$sample"]) for other in others), key=sort_key)
                place = bisect_left(row, sort_key(found[name]), key=sort_key) + 1 + len(row) // 10
                found[name] = row[min(place, len(row) - 1)]
        return found

    parts = {name: fill(getattr(operation, name)) for name in ("filter", "pipeline", "update", "options")}
    is_bare = operation.kind == "insert" and operation.document is None
    return replace(operation, **parts, document=document if is_bare else fill(operation.document))


def with_condition(operation: Operation, values: Document) -> Operation:
    """Its filter gives these fields these values, in place of any that it gave them at its top level."""
    stages = operation.pipeline
    if not stages:
        return replace(operation, filter=operation.filter | values)
    if "$match" in stages[0]:
        stages = [{"$match": stages[0]["$match"] | values}, *stages[1:]]
    elif values:
        stages = [{"$match": values}, *stages]
    return replace(operation, filter=leading_filter(stages), pipeline=stages)


def _shifted(value: Any, stand_in: Document) -> Any:
    if value is None or not (plus := stand_in.get("plus")):
        return value
    try:
        return value + (timedelta(seconds=plus) if isinstance(value, datetime) else plus)
    except (TypeError, ValueError, OverflowError) as error:
        raise ShardlabError(
            f"Cannot add {plus} to {stand_in['$sample']}, which holds {spell(value)}. "
            "`plus` adds to a number, or adds seconds to a date."
        ) from error


def overlaid(document: Document, values: Mapping[str, Any]) -> Document:
    """A copy with these values at their dotted paths."""
    copy = deepcopy(document)
    for path, value in values.items():
        *parents, last = path.split(".")
        place = copy
        for parent in parents:
            if not isinstance(place.get(parent), dict):
                place[parent] = {}
            place = place[parent]
        place[last] = deepcopy(value)
    return copy


def matching_values(query: Mapping[str, Any]) -> Document:
    """Values with which a document meets the filter's equalities, lists and ranges."""
    values: Document = {}
    for name, condition in query.items():
        if name in ("$and", "$or"):
            for clause in condition if name == "$and" else condition[:1]:
                values |= matching_values(clause)
        elif name.startswith("$"):
            continue
        elif has_equality({name: condition}, name):
            values[name] = equal_value({name: condition}, name)
        elif isinstance(condition, Mapping) and (inside := list(_inside(condition))):
            values[name] = inside[0]
    return values


def known_values(operation: Operation) -> Document:
    """The single values that the workload itself gives for the operation's document."""
    query = operation.filter
    named = {
        field: equal_value(query, field) for field in matching_values(query) if has_equality(query, field)
    }
    return {
        field: value
        for field, value in ((operation.document or {}) | named).items()
        if value is not None and not isinstance(value, Mapping | list | bool)
    }


def _inside(condition: Mapping[str, Any]) -> Iterator[object]:
    yield from (member for member in condition.get("$in", ()) if not hasattr(member, "pattern"))
    for operator, step in _BOUNDS.items():
        bound = condition.get(operator)
        if isinstance(bound, datetime) and datetime.min.year < bound.year < datetime.max.year:
            yield bound + timedelta(milliseconds=step)
        elif isinstance(bound, int | float) and abs(bound) < 2**62:
            yield bound + step
        elif bound is not None and not step:
            yield bound
