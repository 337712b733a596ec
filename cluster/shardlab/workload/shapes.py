"""An operation without its values, so that repeats of it fall together and no data reaches a report."""

import re
from collections.abc import Mapping
from typing import Any

from bson import Regex

from shardlab.workload.joins import joins_of
from shardlab.workload.operation import Operation, Shape
from shardlab.workload.stand_ins import is_stand_in
from shardlab.workload.updates import replaces, written_fields

_CLAUSE_LISTS = ("$and", "$or", "$nor")
_NESTING_OPERATORS = ("$elemMatch", "$not")
# A step of a path that is itself data, as in `items.3` or `seen.65f1c0ffee`.
_DATA_STEP = re.compile(r"(?<=\.)(?:[\da-fA-F_-]*\d[\da-fA-F_-]*|[^.]*@.*)(?=\.|$)")


def shape_of(query: Mapping[str, Any]) -> str:
    """As in `{age: {$gt: ?}, name: ?}`. The order of fields and of clauses makes no difference."""
    return (
        "{"
        + ", ".join(f"{name}: {_part(name, query[name])}" for name in sorted(query.keys() - {"$comment"}))
        + "}"
    )


def shape_for(operation: Operation, count: float = 1) -> Shape:
    """With this operation as its one example."""
    return Shape(
        collection=operation.collection,
        kind=operation.kind,
        shape=shape_of(operation.filter),
        detail=detail_of(operation),
        count=count,
        examples=[operation],
        applications=[operation.application] if operation.application else [],
        comments=[operation.comment] if operation.comment else [],
    )


def detail_of(operation: Operation) -> str:
    """What sets apart operations with one filter, as in `upsert; sets paid, status`."""
    parts = ["upsert"] * operation.upsert + ["multi"] * operation.multi
    if replaces(operation):
        parts.append("replaces")
    elif fields := sorted({_DATA_STEP.sub("?", field) for field in written_fields(operation)}):
        parts.append(f"sets {', '.join(fields)}")
    elif operation.kind == "findAndModify" and operation.update is None:
        parts.append("removes")
    if operation.field:
        parts.append(f"of {operation.field}")
    if operation.sort:
        parts.append(f"sorted by {', '.join(operation.sort)}")
    if operation.collation:
        parts.append(f"collation {operation.collation.get('locale')}")
    if operation.via == "mapReduce":
        parts.append("mapReduce")
    stages = [(name, body) for stage in operation.pipeline for name, body in stage.items()]
    while stages and stages[0][0] == "$match":
        del stages[0]
    if stages:
        parts.append(
            " ".join(f"$match {shape_of(body)}" if name == "$match" else name for name, body in stages)
        )
    parts += [
        f"joins {join.collection.partition('.')[2]} {shape_of(join.filter)}" for join in joins_of(operation)
    ]
    return "; ".join(parts)


def _part(name: str, value: Any) -> str:
    if name in _CLAUSE_LISTS:
        return "[" + ", ".join(sorted({shape_of(clause) for clause in value})) + "]"
    if isinstance(value, Regex | re.Pattern):
        return "?" if name == "$regex" else "{$regex: ?}"
    if not isinstance(value, Mapping) or is_stand_in(value):
        return "?"
    if name in _NESTING_OPERATORS:
        return shape_of(value)
    is_condition = not name.startswith("$") and any(inner.startswith("$") for inner in value)
    return shape_of(value) if is_condition and value.keys() != {"$eq"} else "?"
