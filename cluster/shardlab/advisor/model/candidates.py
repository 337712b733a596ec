"""The fields worth a place in a key, and the keys that they make. Pure; the measure decides."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, permutations
from typing import Any

from bson import ObjectId

from shardlab.advisor.inputs.arrival import columns_of
from shardlab.advisor.model.collection import CollectionModel
from shardlab.common.connections import Document
from shardlab.keys.fields import field_value
from shardlab.keys.indexes import Index
from shardlab.keys.profile import TOO_FEW_VALUES
from shardlab.keys.ranges import named_fields
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import KeyKind, ShardKey
from shardlab.keys.times import moment
from shardlab.workload.operation import Operation
from shardlab.workload.routing import routed_filter
from shardlab.workload.updates import has_equality

BASELINE = ShardKey((("_id", "hashed"),))  # It spreads any data, so the others have to beat it.
# Each field takes a sort by the server. Those that nothing names only fill up to the first number.
_MOST_FIELDS, _MOST_NAMED = 6, 8
_LONGEST_VALUE = 200  # Longer text is content, and would bloat every chunk's bounds.


def wanted_fields(model: CollectionModel, schema: CollectionSchema, linked: Sequence[str]) -> list[str]:
    """Those that a unique index, a link or the workload names, the most worked first, and _id."""
    weights: Counter[str] = Counter()
    for demand, filters in model.filters.items():
        fields, mask = [*filters.fields, *demand.example.sort], (demand.origin or demand.shape).mask
        weights.update({field: demand.work for field in fields if mask(field) == field})  # No map's keys.
    unique = [field for index in schema.binding_indexes for field in index.fields]
    return list(dict.fromkeys([*unique, *linked, *(field for field, _ in weights.most_common()), "_id"]))


def fields_to_search(overview: Sequence[Document], named: list[str], schema: CollectionSchema) -> list[str]:
    if required := [field for index in schema.binding_indexes for field in index.fields]:
        return list(dict.fromkeys(required))
    columns = {
        field: values for field, values in columns_of(overview).items() if _fits(field, values, schema)
    }
    # Where most documents lack a field, a later one can still spread those.
    sparse = [field for field in named if field not in columns and _is_sparse(field, overview, schema)]
    first = [field for field in named if field in (*columns, *sparse) and field != "_id"][:_MOST_NAMED]
    others = sorted(
        (field for field in columns if field not in (*first, "_id") and _identifies(columns[field])),
        key=lambda field: (-len(set(map(repr, columns[field]))), field),
    )
    return [*first, *["_id"] * (not schema.time_field), *others[: max(0, _MOST_FIELDS - len(first) - 1)]]


def keys_to_judge(
    fields: Sequence[str],
    schema: CollectionSchema,
    most: int,
    linked: Sequence[str],
    present: ShardKey | None,
) -> list[ShardKey]:
    """The `most` likeliest keys, the baseline, and those that start with a link's field or the present
    key."""
    if not most:
        return []
    starts = [*((field,) for field in linked), *([present.fields] if present else [])]
    longer = [(*start, "_id") for start in starts if "_id" not in start]
    wanted = [key for order in (*starts, *longer) for key in _variants(order) if not schema.obstacles(key)]
    return [*islice(_likeliest_keys(fields, schema), most), BASELINE, *wanted]


def _likeliest_keys(fields: Sequence[str], schema: CollectionSchema) -> Iterator[ShardKey]:
    """Ranged and hashed, of up to three fields, the likeliest first. Only keys that the schema allows."""
    if unique := schema.binding_indexes:
        orders = [unique[0].fields[:length] for length in range(1, len(unique[0].fields) + 1)]
    else:
        # Nothing after _id can split a chunk further.
        orders = [
            each for length in (1, 2, 3) for each in permutations(fields, length) if "_id" not in each[:-1]
        ]
        orders.sort(key=lambda order: _priority(order, fields))
    return (key for order in orders for key in _variants(order) if not schema.obstacles(key))


def _variants(order: Sequence[str]) -> Iterator[ShardKey]:
    for hashed in (None, *order):
        kinds: Mapping[bool, KeyKind] = {True: "hashed", False: 1}
        yield ShardKey(tuple((field, kinds[field == hashed]) for field in order))


def index_for(query: Operation) -> Index | None:
    """By the usual rule: the fields with one value first, then those of the sort, then those with a range."""
    named = list(named_fields(routed_filter(query)))
    equal = [field for field in named if has_equality(query.filter, field)]
    directions = {**dict.fromkeys(equal, 1), **query.sort}
    parts = tuple((field, directions.get(field, 1)) for field in dict.fromkeys([*directions, *named]))
    is_plain = all(direction in (1, -1) for _, direction in parts)
    return Index(parts) if parts and is_plain and parts[0][0] != "_id" else None


def with_arrays(model: CollectionModel, overview: Sequence[Document], named: Sequence[str]) -> Iterator[str]:
    """Notes on fields that look fit for a key, and are not."""
    for field in dict.fromkeys([*named, *model.columns]):
        column = model.columns.get(field)
        if column and column.first_array is not None:
            yield (
                f"{field} holds an array, first in document {column.first_array + 1:,}, so no key can use it."
            )
        elif not column and any(isinstance(field_value(each, field), list) for each in overview):
            yield f"{field} holds an array in some documents, so no key can use it."


def unfit_for_hashing(overview: Sequence[Document]) -> Iterator[str]:
    if colliding := [field for field, values in columns_of(overview).items() if _collides(values)]:
        listed = ", ".join(colliding[:_MOST_NAMED]) + " and others" * (len(colliding) > _MOST_NAMED)
        yield (
            f"Unfit for hashing: {listed}. Hashing truncates a float to a whole number, which leaves each of "
            f"these under {TOO_FEW_VALUES} values."
        )


def _priority(order: Sequence[str], fields: Sequence[str]) -> tuple[int, int]:
    """The first field counts most. _id, which can split any value, is the likeliest last."""
    places = [0 if field == "_id" else fields.index(field) for field in order]
    return (0, 0) if len(order) == 1 else (2 * places[0] + sum(places[1:]) + 2 * len(order), len(order))


def _fits(field: str, values: list[Any], schema: CollectionSchema) -> bool:
    if schema.time_field and field != schema.time_field and field.partition(".")[0] != schema.meta_field:
        return False
    if all(value == values[0] for value in values) or any(isinstance(each, list | dict) for each in values):
        return False
    return not any(isinstance(value, str | bytes) and len(value) > _LONGEST_VALUE for value in values)


def _is_sparse(field: str, overview: Sequence[Document], schema: CollectionSchema) -> bool:
    is_plain = all(step[:1] not in ("", "$", "?") for step in field.split("."))
    return is_plain and _fits(field, [field_value(each, field) for each in overview], schema)


def _identifies(values: list[Any]) -> bool:
    kind_fits = all(isinstance(value, str | int | bytes | ObjectId) for value in values) or moment(values[0])
    return bool(kind_fits) and not isinstance(values[0], bool)


def _collides(values: list[Any]) -> bool:
    if not all(isinstance(value, int | float) and math.isfinite(value) for value in values):
        return False
    return len(set(map(int, values))) < TOO_FEW_VALUES <= len(set(values))
