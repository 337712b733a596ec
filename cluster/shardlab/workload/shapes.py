"""An operation without its values, so that repeats of it fall together and no data reaches a report.

Field paths go through a mask. `Workload.mask` gives one that also knows which maps' keys vary.
"""

import re
from collections.abc import Mapping
from typing import Any

from bson import Regex

from shardlab.workload.field_paths import Mask, masked_path, masked_words
from shardlab.workload.joins import joins_of
from shardlab.workload.operation import Operation, Shape
from shardlab.workload.stand_ins import is_stand_in
from shardlab.workload.updates import replaces, written_fields

_CLAUSE_LISTS = ("$and", "$or", "$nor")


def shape_of(query: Mapping[str, Any], mask: Mask = masked_path) -> str:
    """As in `{age: {$gt: ?}, name: ?}`. The order of fields and of clauses makes no difference."""
    return _filter(query, mask, "")


def shape_for(operation: Operation, count: float = 1, mask: Mask = masked_path) -> Shape:
    """With this operation as its one example."""
    return Shape(
        collection=operation.collection,
        kind=operation.kind,
        shape=shape_of(operation.filter, mask),
        detail=detail_of(operation, mask),
        count=count,
        examples=[operation],
        applications=[masked_words(operation.application)] if operation.application else [],
        comments=[masked_words(operation.comment)] if operation.comment else [],
    )


def step_of(operation: Operation, mask: Mask = masked_path) -> str:
    """As in `update shop.stock {sku: ?}`."""
    return f"{operation.kind} {operation.collection} {shape_of(operation.filter, mask)}"


def detail_of(operation: Operation, mask: Mask = masked_path) -> str:
    """What sets apart operations with one filter, as in `upsert; sets paid, status`."""
    parts = ["upsert"] * operation.upsert + ["multi"] * operation.multi
    if replaces(operation):
        parts.append("replaces")
    elif fields := sorted(set(map(mask, written_fields(operation)))):
        parts.append(f"sets {', '.join(fields)}")
    elif operation.kind == "findAndModify" and operation.update is None:
        parts.append("removes")
    if operation.field:
        parts.append(f"of {mask(operation.field)}")
    if operation.sort:
        parts.append(f"sorted by {', '.join(dict.fromkeys(map(mask, operation.sort)))}")
    if operation.collation:
        parts.append(f"collation {operation.collation.get('locale')}")
    if operation.via == "mapReduce":
        parts.append("mapReduce")
    if "filemd5" in operation.options:
        parts.append("filemd5")
    stages = [(name, body) for stage in operation.pipeline for name, body in stage.items()]
    while stages and stages[0][0] == "$match":
        del stages[0]
    if stages:
        parts.append(
            " ".join(f"$match {shape_of(body, mask)}" if name == "$match" else name for name, body in stages)
        )
    for join in joins_of(operation):
        parts.append(f"joins {join.collection.partition('.')[2]} {shape_of(join.filter, mask)}")
    return "; ".join(parts)


def expression_shape(expression: Any, mask: Mask = masked_path) -> str:
    """As in `{$eq: [$tenant, ?]}`. Whatever names no field or variable is a value."""
    if isinstance(expression, str) and expression.startswith("$"):
        signs = "$$" if expression.startswith("$$") else "$"
        return signs + mask(expression.removeprefix(signs))
    if isinstance(expression, list):
        items = [expression_shape(item, mask) for item in expression]
        return "?" if set(items) <= {"?"} else f"[{', '.join(items)}]"
    if not isinstance(expression, Mapping) or is_stand_in(expression) or "$literal" in expression:
        return "?"
    parts = {}
    for name, operand in expression.items():
        if name in _CLAUSE_LISTS and isinstance(operand, list):
            terms = sorted({expression_shape(term, mask) for term in operand})
            parts[name] = "?" if set(terms) <= {"?"} else f"[{', '.join(terms)}]"
        else:
            parts[name] = expression_shape(operand, mask)
    if set(parts.values()) <= {"?"}:
        return "?"
    return _listed({(name if name[:1] == "$" else mask(name), part) for name, part in parts.items()})


def _filter(query: Mapping[str, Any], mask: Mask, field: str) -> str:
    """`field` is the path that an enclosing condition is on."""
    parts = set()
    for name, value in query.items():
        if not name.startswith("$"):
            path = f"{field}.{name}" if field else name
            shown = mask(path).removeprefix(f"{mask(field)}." if field else "")
            parts.add((shown, _part(name, value, mask, path)))
        elif name != "$comment":
            parts.add((name, _part(name, value, mask, field)))
    return _listed(parts)


def _listed(parts: set[tuple[str, str]]) -> str:
    return "{" + ", ".join(f"{name}: {part}" for name, part in sorted(parts)) + "}"


def _part(name: str, value: Any, mask: Mask, field: str) -> str:
    if name in _CLAUSE_LISTS:
        return "[" + ", ".join(sorted({_filter(clause, mask, field) for clause in value})) + "]"
    if name == "$expr":
        return expression_shape(value, mask)
    if isinstance(value, Regex | re.Pattern):
        return "?" if name == "$regex" else "{$regex: ?}"
    if not isinstance(value, Mapping) or is_stand_in(value):
        return "?"
    is_condition = not name.startswith("$") and any(inner.startswith("$") for inner in value)
    is_nested = name in ("$elemMatch", "$not") or (is_condition and value.keys() != {"$eq"})
    return _filter(value, mask, field) if is_nested else "?"
