"""`{"$sample": FIELD}` stands for an unknown value: one that a log hides, or that a join supplies."""

from collections.abc import Callable, Mapping
from typing import Any

from shardlab.common.connections import Document

# Operators whose operand is no value of the field, with one that the server accepts.
_FIXED: Document = {
    "$exists": True,
    "$regex": "",
    "$size": 1,
    "$type": "string",
    "$mod": [2, 0],
    "$comment": "",
    "$where": "true",
    "$text": {"$search": ""},
}
_LISTS = ("$in", "$nin", "$all")


def stand_in(field: str) -> Document:
    return {"$sample": field}


def is_stand_in(value: object) -> bool:
    """The $sample stage holds a document, not a name."""
    return isinstance(value, Mapping) and not isinstance(value.get("$sample", {}), Mapping)


def replaced(value: Any, value_of: Callable[[Document], object]) -> Any:
    """A copy with each stand-in replaced by the value for it."""
    if is_stand_in(value):
        return value_of(value)
    if isinstance(value, Mapping):
        return {name: replaced(inner, value_of) for name, inner in value.items()}
    return [replaced(inner, value_of) for inner in value] if isinstance(value, list) else value


def without_values(query: Mapping[str, Any], field: str = "") -> Document:
    """A filter of the same shape, with a stand-in for every value."""
    hidden: Document = {}
    for name, value in query.items():
        path = field if name.startswith("$") else f"{field}.{name}".removeprefix(".")
        if name in ("$and", "$or", "$nor"):
            hidden[name] = [without_values(clause, field) for clause in value]
        elif name == "$expr":
            hidden[name] = _expression_without_values(value, "") if _field_in(value) else True
        elif name in _FIXED:
            hidden[name] = _FIXED[name]
        elif name == "$options":
            continue
        elif name in _LISTS:
            hidden[name] = [stand_in(path)]
        elif isinstance(value, Mapping) and (name in ("$not", "$elemMatch") or _has_operators(value)):
            hidden[name] = without_values(value, path)
        else:
            hidden[name] = stand_in(path)
    return hidden


def _expression_without_values(expression: Any, field: str) -> Any:
    """A value stands for one of the field that is named nearest to it."""
    if isinstance(expression, str) and expression.startswith("$"):
        return expression
    if not (named := _field_in(expression)):
        is_list = isinstance(expression, list) or str(expression).startswith("?array")
        return [stand_in(field)] if is_list else stand_in(field)
    if isinstance(expression, list):
        return [_expression_without_values(item, named) for item in expression]
    return {name: _expression_without_values(inner, named) for name, inner in expression.items()}


def _field_in(expression: Any) -> str:
    if isinstance(expression, str):
        return expression[1:] if expression[:1] == "$" != expression[1:2] else ""
    inner = expression.values() if isinstance(expression, Mapping) else expression
    return next(filter(None, map(_field_in, inner)), "") if isinstance(expression, Mapping | list) else ""


def _has_operators(value: Mapping[str, Any]) -> bool:
    return any(name.startswith("$") for name in value) and not is_stand_in(value)
