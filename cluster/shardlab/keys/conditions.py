"""A filter as the query planner sees it: conditions on single fields, joined by `and` and `or`."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bson import Regex

from shardlab.keys import order
from shardlab.keys.intervals import (
    BRACKETS,
    EVERYTHING,
    Interval,
    Intervals,
    complement,
    points,
    union,
)
from shardlab.keys.order import type_rank

_COMPARISONS = ("$gt", "$gte", "$lt", "$lte")
_MIRRORED = {"$eq": "$eq", "$gt": "$lt", "$gte": "$lte", "$lt": "$gt", "$lte": "$gte"}
_COLLATED = (order.STRING, order.OBJECT, order.ARRAY)
_TYPES = {
    name: rank
    for rank, names in {
        order.NUMBER: ("number", "double", "int", "long", "decimal", 1, 16, 18, 19),
        order.STRING: ("string", "symbol", 2, 14),
        order.OBJECT: ("object", 3),
        order.BINARY: ("binData", 5),
        order.OBJECT_ID: ("objectId", 7),
        order.BOOLEAN: ("bool", 8),
        order.DATE: ("date", 9),
        order.NULL: ("null", 10),
        order.REGEX: ("regex", 11),
        order.TIMESTAMP: ("timestamp", 17),
    }.items()
    for name in names
}
_FLAGS = {"i": re.I, "m": re.M, "u": re.U, "x": re.X}
_PATTERN_PIECE = re.compile(
    r"\\Q(?P<quoted>.*?)(?:\\E|$)|\\(?P<escaped>[^A-Za-z0-9])|(?P<plain>.)", re.DOTALL
)


class Condition(NamedTuple):
    path: str
    values: Intervals | None  # None if no index can use it.
    hashable: bool = False  # A hashed index can use it too.
    collatable: bool = False  # It compares strings, or what may hold some.
    equals: tuple[Any, ...] = ()  # The one value of a plain equality.
    negatable: bool = False


@dataclass
class Clause:
    """All of its conditions hold, and one clause of each of its choices."""

    conditions: list[Condition] = field(default_factory=list)
    choices: list[list["Clause"]] = field(default_factory=list)

    def add(self, other: "Clause") -> None:
        self.conditions += other.conditions
        self.choices += other.choices

    def add_choice(self, branches: list["Clause"]) -> None:
        only = [
            branch.conditions[0] for branch in branches if len(branch.conditions) == 1 and not branch.choices
        ]
        if len(branches) == 1:
            self.add(branches[0])
        elif len(only) == len(branches) and all(
            condition.equals and condition.path == only[0].path for condition in only
        ):
            self.conditions += [
                _one_of(condition.path, [one.equals[0] for one in only]) for condition in only[:1]
            ]
        else:
            self.choices.append(branches)

    def walk(self) -> Iterator[Condition]:
        yield from self.conditions
        for branches in self.choices:
            for branch in branches:
                yield from branch.walk()


def read_filter(query: Mapping[str, Any], variables: Mapping[str, Any], prefix: str = "") -> Clause:
    """What the server would refuse, or is not known here, limits nothing."""
    clause = Clause()
    for name, operand in query.items():
        if name in ("$and", "$or", "$nor"):
            parts = [
                read_filter(branch, variables, prefix)
                for branch in _listed(operand)
                if isinstance(branch, Mapping)
            ]
            if name == "$or":
                clause.add_choice(parts)
            for part in parts if name != "$or" else ():
                # The planner turns only a $nor of one clause into a negation.
                clause.add(part if name == "$and" else _negated(part, usable=len(parts) == 1))
        elif name == "$expr":
            clause.add(_expression(operand, variables))
        else:
            clause.add(_on_field(prefix + name, operand))
    return clause


def with_lists_spelled_out(part: Any, *, is_expression: bool = False) -> Any:
    """A filter with each `$in` of an `$expr` as an `$or` of `$eq`. A list that holds null stays."""
    if isinstance(part, list):
        return [with_lists_spelled_out(item, is_expression=is_expression) for item in part]
    if not isinstance(part, Mapping):
        return part
    if is_expression and len(sides := _listed(part.get("$in"))) == 2:
        is_literal = isinstance(sides[1], Mapping)
        values = _listed(sides[1].get("$literal") if is_literal else sides[1])
        if values and None not in values:
            return {
                "$or": [{"$eq": [sides[0], {"$literal": value} if is_literal else value]} for value in values]
            }
    return {
        name: with_lists_spelled_out(inner, is_expression=is_expression or name == "$expr")
        if name in ("$and", "$or", "$expr")
        else inner
        for name, inner in part.items()
    }


def _listed(operand: object) -> list[Any]:
    return list(operand) if isinstance(operand, list | tuple) else []


def _has_operators(operand: object) -> bool:
    first = next(iter(operand), "") if isinstance(operand, Mapping) else ""
    return first.startswith("$") and first not in ("$ref", "$id", "$db")


def _on_field(path: str, operand: Any) -> Clause:
    if path.startswith("$"):
        return Clause([] if path == "$comment" else [Condition(path, None)])
    if not _has_operators(operand):
        return Clause([_one_of(path, [operand])])
    clause = Clause()
    for operator, value in operand.items():
        if operator == "$all" and _listed(value):
            for item in value:
                clause.add(_on_field(path, item))
        elif operator == "$elemMatch" and isinstance(value, Mapping):
            on_values = _has_operators(value) and not value.keys() & {"$and", "$or", "$nor"}
            inner = _on_field(path, value) if on_values else read_filter(value, {}, f"{path}.")
            inner.conditions = [
                condition._replace(equals=(), negatable=False) for condition in inner.conditions
            ]
            clause.add(inner)
        elif operator == "$not":
            clause.add(_negated(_on_field(path, value)))
        elif operator in ("$ne", "$nin"):
            clause.add(_negated(_on_field(path, {"$eq" if operator == "$ne" else "$in": value})))
        elif operator == "$regex":
            clause.conditions.append(Condition(path, _matching(value, operand.get("$options", ""))))
        elif operator != "$options":
            clause.conditions.append(_condition(path, operator, value))
    return clause


def _condition(path: str, operator: str, value: Any) -> Condition:
    if operator == "$eq" and type_rank(value) == order.REGEX:
        return Condition(path, points([value]), hashable=True)
    if operator == "$eq":
        return _one_of(path, [value])
    if operator == "$in" and isinstance(value, list | tuple):
        return _one_of(path, list(value))
    if operator in _COMPARISONS:
        rank = type_rank(value)
        values = _compared(operator, value)
        return Condition(path, values, collatable=rank in _COLLATED, negatable=rank != order.ARRAY)
    if operator == "$exists":
        return Condition(path, EVERYTHING if value else points([None]), hashable=True)
    if operator in ("$type", "$mod"):
        names = ["number"] if operator == "$mod" else _listed(value) or [value]
        if all(isinstance(name, str | int | float) and name in _TYPES for name in names):
            brackets = (BRACKETS[_TYPES[name]] for name in names)
            return Condition(
                path,
                union(
                    bracket._replace(low=math.nan) if bracket.low == -math.inf else bracket
                    for bracket in brackets
                ),
            )
    return Condition(path, None)


def _one_of(path: str, values: list[Any]) -> Condition:
    ranks = [type_rank(value) for value in values]
    found: list[Interval] = []
    for value, rank in zip(values, ranks, strict=True):
        found += _matching(value) if rank == order.REGEX else [Interval(value, value)]
        if rank == order.ARRAY and value:  # An index holds an array under its first element.
            found.append(Interval(value[0], value[0]))
    plain = order.REGEX not in ranks and order.ARRAY not in ranks
    return Condition(
        path,
        union(found),
        hashable=plain,
        collatable=any(rank in _COLLATED for rank in ranks),
        equals=(values[0],) if plain and len(found) == 1 else (),
        negatable=plain,
    )


def _compared(operator: str, value: Any, within: Interval | None = None) -> Intervals:
    rank, included = type_rank(value), operator.endswith("e")
    if rank == order.ARRAY:
        return EVERYTHING
    if within is None and order.sort_key(value) == order.sort_key(math.nan):
        return points([value] if included else [])
    within = within or BRACKETS.get(rank, EVERYTHING[0])
    if operator.startswith("$g"):
        return union([within._replace(low=value, low_included=included)])
    return union([within._replace(high=value, high_included=included)])


def _negated(clause: Clause, *, usable: bool = True) -> Clause:
    if usable and len(clause.conditions) == 1 and not clause.choices:
        (only,) = clause.conditions
        if only.negatable and only.values is not None:
            return Clause([Condition(only.path, complement(only.values), collatable=only.collatable)])
        if only.hashable and only.values is EVERYTHING:
            return Clause([_condition(only.path, "$exists", False)])
    return Clause([Condition(condition.path, None) for condition in clause.walk()])


def _matching(pattern: Any, options: str = "") -> Intervals:
    """The strings that start with the pattern's fixed prefix, and the pattern itself as a stored value."""
    itself = points(
        [pattern if isinstance(pattern, Regex | re.Pattern) else Regex(str(pattern), str(options))]
    )
    flags = sum(flag for letter, flag in _FLAGS.items() if letter in str(options))
    if isinstance(pattern, Regex | re.Pattern):
        pattern, flags = pattern.pattern, flags | pattern.flags
    prefix = _fixed_prefix(pattern, flags).rstrip("\U0010ffff") if isinstance(pattern, str) else ""
    if not prefix:
        return (BRACKETS[order.STRING], *itself)
    following = "\ue000" if prefix[-1] == "\ud7ff" else chr(ord(prefix[-1]) + 1)
    return (Interval(prefix, prefix[:-1] + following, high_included=False), *itself)


def _fixed_prefix(pattern: str, flags: int) -> str:
    anchor = "\\A" if pattern.startswith("\\A") or flags & re.M else "^"
    if flags & (re.I | re.U) or not pattern.startswith(anchor) or "|" in re.sub(r"\\.", "", pattern):
        return ""
    prefix = ""
    for piece in _PATTERN_PIECE.finditer(pattern, len(anchor)):
        plain = piece["plain"]
        if plain is None:
            prefix += piece["quoted"] or piece["escaped"] or ""
        elif plain in "*?":
            return prefix[:-1]
        elif plain in "^$.[()+{\\" or (plain == "#" and flags & re.X):
            break
        elif not (plain.isspace() and flags & re.X):
            prefix += plain
    return prefix


def _expression(expression: object, variables: Mapping[str, Any]) -> Clause:
    """The comparisons of a field with a constant. Unlike a filter's, they know no type brackets."""
    clause = Clause()
    for operator, operand in expression.items() if isinstance(expression, Mapping) else ():
        parts = _listed(operand)
        if operator == "$and":
            for part in parts:
                clause.add(_expression(part, variables))
        elif operator == "$or":
            clause.add_choice([_expression(part, variables) for part in parts])
        elif operator in _MIRRORED and len(parts) == 2:
            for (path, other), way in ((parts, operator), (parts[::-1], _MIRRORED[operator])):
                if isinstance(path, str) and re.match(r"\$[^$]", path):
                    clause.conditions.append(_against(path[1:], way, _constant(other, variables)))
    return clause


def _against(path: str, operator: str, constant: tuple[Any, ...]) -> Condition:
    if not constant or (rank := type_rank(constant[0])) in (order.ARRAY, order.REGEX):
        return Condition(path, None)
    values = points(constant) if operator == "$eq" else _compared(operator, constant[0], EVERYTHING[0])
    return Condition(path, values, operator == "$eq", rank in _COLLATED)


def _constant(expression: Any, variables: Mapping[str, Any]) -> tuple[Any, ...]:
    """Its value alone in a tuple, or nothing if it takes computing."""
    if isinstance(expression, str) and expression.startswith("$"):
        name, *steps = expression.split(".")
        value: Any = {f"$${variable}": given for variable, given in variables.items()}
        for step in (name, *steps):
            if not isinstance(value, Mapping) or step not in value:
                return ()
            value = value[step]
        return (value,)
    if _has_operators(expression):
        return tuple(expression[name] for name in ("$literal", "$const") if name in expression)
    if isinstance(expression, Mapping):
        members = {name: _constant(inner, variables) for name, inner in expression.items()}
        return ({name: inner[0] for name, inner in members.items()},) if all(members.values()) else ()
    return (expression,)
