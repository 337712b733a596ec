"""Answers that depend on the order in which documents are found. Pure.

A replica set finds documents in the same order every time. mongos takes them as its shards hand them over.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from shardlab.common.connections import Document
from shardlab.keys.conditions import Clause, read_filter
from shardlab.keys.fields import field_value
from shardlab.keys.intervals import EVERYTHING, intersection, points
from shardlab.keys.order import sort_key
from shardlab.workload.answers.difference import Difference
from shardlab.workload.operation import Operation
from shardlab.workload.refusals import names_one_id
from shardlab.workload.routing import routed_filter
from shardlab.workload.shapes import expression_shape, shape_of

_ORDERED_ACCUMULATORS = ("$first", "$last", "$firstN", "$lastN", "$push", "$mergeObjects")
# After these, the order is no longer the one in which the shards found the documents.
_REORDERING_STAGES = frozenset(
    {"$geoNear", "$search", "$vectorSearch", "$sample", "$setWindowFields"}
    | {"$sortByCount", "$count", "$bucket", "$bucketAuto"}
)
# A mapper that wants the only match asks for two, to see that there is no other.
_LOOKUP_LIMIT = 2
# The ranges that read_filter gives for these hold more values than match.
_INEXACT_OPERATORS = ("$regex", "$mod")


class Pick(NamedTuple):
    """The part of an operation that picks documents by their order."""

    what: str  # As in "limit" or "$first".
    sort: Document
    # It may be a search for the only match, as by an email address, to which order makes no difference.
    may_be_lookup: bool = False


def with_every_match(operation: Operation) -> Operation:
    """A pipeline's filter is its leading $match, but a mapper may put the one that counts after its joins."""
    return replace(operation, filter=routed_filter(operation)) if operation.pipeline else operation


def pick_of(operation: Operation, deciding_fields: Iterable[str]) -> Pick | None:
    """`deciding_fields` are those of the key that place a document."""
    operation = with_every_match(operation)
    if names_one_id(operation) or "$near" in shape_of(operation.filter):
        return None
    if operation.pipeline:
        return _pick_in(operation.pipeline, set(deciding_fields))
    if operation.kind == "find":
        if operation.options.get("skip"):
            return Pick("skip", operation.sort)
        return _limit(operation.limit, operation.sort) if operation.limit else None
    if operation.kind == "findAndModify":
        return Pick("findAndModify", operation.sort, may_be_lookup=True)
    if operation.kind in ("update", "delete") and not operation.multi:
        return Pick(f"{operation.kind}One", operation.sort, may_be_lookup=True)
    return None


def unordered(operation: Operation, pick: Pick) -> Difference:
    if pick.sort:
        reason = "Documents that tie in its sort may be on several shards, and then come in no fixed order."
        return Difference("unordered", operation, reason, "Add _id to the end of the sort.")
    reason = f"Its {pick.what} has no sort, so what it picks depends on which shard answers first."
    if pick.what.startswith("$"):
        fix = f"Put a $sort that ends in _id before the {pick.what}, as in {{$sort: {{_id: 1}}}}."
    elif operation.kind in ("update", "delete"):
        fix = "Use findAndModify with a sort that ends in _id, or give the whole shard key."
    else:
        fix = "Add a sort that ends in _id, as in {_id: 1}."
    return Difference("unordered", operation, reason, fix)


def have_a_tie(
    documents: Iterable[Document], operation: Operation, pick: Pick, fields: Iterable[str]
) -> bool:
    """Whether two of them match the filter, differ in the key's `fields`, and are equal in the sort."""
    if any(operator in shape_of(operation.filter) for operator in _INEXACT_OPERATORS):
        return False
    clause = read_filter(operation.filter, operation.options.get("let") or {})
    first_seen: dict[object, object] = {}
    for document in documents:
        rank = [field_value(document, name) for name in pick.sort]
        # A field that no document holds is computed by the pipeline, or is written later.
        if None not in rank and _matches(document, clause):
            place = sort_key([field_value(document, name) for name in fields])
            if first_seen.setdefault(sort_key(rank), place) != place:
                return True
    return False


def _limit(count: int, sort: Document, what: str = "limit") -> Pick:
    return Pick(what, sort, may_be_lookup=abs(count) <= _LOOKUP_LIMIT)


def _pick_in(pipeline: list[Document], deciding_fields: set[str]) -> Pick | None:
    sort: Document = {}
    for number, stage in enumerate(pipeline):
        name, body = next(iter(stage.items()))
        if name == "$sort":
            sort = body
        elif name in _REORDERING_STAGES:
            return None
        elif name == "$group":
            accumulator = _ordered_accumulator(body)
            is_one_place = "_id" in (grouped := _grouped_fields(body["_id"])) or deciding_fields <= grouped
            return Pick(accumulator, sort) if accumulator and not is_one_place else None
        elif name == "$facet":
            start = [{"$sort": sort}] if sort else []
            picks = (_pick_in([*start, *branch], deciding_fields) for branch in body.values())
            return next(filter(None, picks), None)
        elif name in ("$limit", "$skip") and body:
            if _only_counts(pipeline[number:]):
                return None
            return Pick(name, sort) if name == "$skip" else _limit(body, sort, name)
    return None


def _ordered_accumulator(group: Document) -> str | None:
    """One that takes what the group is by has the same value in every document of the group."""
    grouped = _grouped_fields(group["_id"])
    for name, accumulator in group.items():
        if name != "_id" and (operator := next(iter(accumulator))) in _ORDERED_ACCUMULATORS:
            operand = accumulator[operator]
            is_constant = not isinstance(operand, Mapping | list) and _grouped_fields(operand) <= grouped
            if not is_constant:
                return str(operator)
    return None


def _grouped_fields(identity: Any) -> set[str]:
    parts = identity.values() if isinstance(identity, Mapping) else [identity]
    return {part[1:] for part in parts if isinstance(part, str) and part.startswith("$")}


def _only_counts(stages: list[Document]) -> bool:
    """Drivers count documents by a $group that names no field, perhaps after $skip and $limit."""
    rest = [stage for stage in stages if not stage.keys() & {"$skip", "$limit"}]
    return bool(rest) and ("$count" in rest[0] or ("$group" in rest[0] and expression_shape(rest[0]) == "?"))


def _matches(document: Document, clause: Clause) -> bool:
    """False also where it cannot tell."""
    for condition in clause.conditions:
        value = field_value(document, condition.path)
        if condition.values is None or isinstance(value, list):
            return False
        if condition.values == EVERYTHING and value is None:  # It asks that the field exists.
            return False
        if not intersection([condition.values, points([value])]):
            return False
    return all(any(_matches(document, branch) for branch in branches) for branches in clause.choices)
