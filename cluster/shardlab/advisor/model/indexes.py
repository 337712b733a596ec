"""The indexes that might serve an operation. Pure; a server's planner decides which of them do."""

from collections.abc import Iterator
from itertools import dropwhile

from msgspec.structs import replace

from shardlab.advisor.inputs.collections import Sampled
from shardlab.common.connections import Document
from shardlab.keys.fields import field_value
from shardlab.keys.indexes import Index
from shardlab.keys.ranges import named_fields
from shardlab.workload.operation import Operation
from shardlab.workload.pipelines import all_of
from shardlab.workload.routing import routed_filter
from shardlab.workload.updates import has_equality

_MOST_FIELDS = 4  # Further fields rarely leave fewer documents, and make every entry larger.


def index_for(query: Operation) -> Index | None:
    """By the usual rule: the fields with one value first, then those of the sort, then those with a range."""
    conditions = routed_filter(query)
    named = list(named_fields(conditions))
    equal = [field for field in named if has_equality(conditions, field)]
    directions = {**dict.fromkeys(equal, 1), **_sort_of(query)}
    parts = tuple((field, directions.get(field, 1)) for field in dict.fromkeys([*directions, *named]))
    is_plain = all(direction in (1, -1) for _, direction in parts)
    return Index(parts) if parts and is_plain and parts[0][0] != "_id" else None


def new_indexes_for(query: Operation, sampled: Sampled) -> Iterator[Index]:
    """Those that the collection lacks: with the sort and without it, and for each branch of an $or."""
    conditions, present = routed_filter(query), sampled.schema.all_indexes
    rest = {name: condition for name, condition in conditions.items() if name != "$or"}
    for branch in conditions.get("$or") or [{}]:
        find = replace(query, filter=all_of(filter(None, [rest, branch])), pipeline=[])
        for sort in (_sort_of(query), {}):
            if index := index_for(replace(find, sort=sort)):
                parts = _with_one_array_at_most(index, sampled)[:_MOST_FIELDS]
                is_there = any(own.is_plain and own.parts[: len(parts)] == parts for own in present)
                if not is_there and (new := sampled.schema.index_to_add(Index(parts))):
                    yield new


def _sort_of(query: Operation) -> Document:
    """A pipeline can take its order from an index if it sorts right after it matches."""
    after_matching = dropwhile(lambda stage: "$match" in stage, query.pipeline)
    sort: Document = query.sort or next(after_matching, {}).get("$sort", {})
    return sort


def _with_one_array_at_most(index: Index, sampled: Sampled) -> tuple[tuple[str, int | str], ...]:
    """MongoDB refuses to store a document that has arrays in two fields of one index."""
    documents = sampled.sample.overview() if sampled.sample and len(index.parts) > 1 else []
    arrays = [
        field
        for field in index.fields
        if any(isinstance(field_value(document, field), list) for document in documents)
    ]
    return tuple(part for part in index.parts if part[0] not in arrays[1:])
