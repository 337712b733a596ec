"""Shapes as the first release spelled them, which its users' allow files hold. Pure.

It named map keys and array positions as they were, and wrote every $expr as `?`.
"""

import re
from collections.abc import Mapping
from typing import Any

from bson import Regex

from shardlab.workload.stand_ins import is_stand_in


def first_shape_of(query: Mapping[str, Any]) -> str:
    return "{" + ", ".join(f"{name}: {_part(name, query[name])}" for name in sorted(query)) + "}"


def _part(name: str, value: Any) -> str:
    if name in ("$and", "$or", "$nor"):
        return "[" + ", ".join(sorted({first_shape_of(clause) for clause in value})) + "]"
    if isinstance(value, Regex | re.Pattern):
        return "?" if name == "$regex" else "{$regex: ?}"
    if not isinstance(value, Mapping) or is_stand_in(value):
        return "?"
    is_condition = not name.startswith("$") and any(inner.startswith("$") for inner in value)
    is_nested = name in ("$elemMatch", "$not") or (is_condition and value.keys() != {"$eq"})
    return first_shape_of(value) if is_nested else "?"
