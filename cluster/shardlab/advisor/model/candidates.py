"""The fields worth a place in a key, and the keys that they make. Pure; the measure decides."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, permutations
from typing import Any

from bson import ObjectId

from shardlab.advisor.inputs.arrival import columns_of
from shardlab.advisor.model.collection import CollectionModel
from shardlab.common.connections import Document
from shardlab.keys.fields import field_value
from shardlab.keys.profile import TOO_FEW_VALUES
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.keys.times import moment

BASELINE = ShardKey((("_id", "hashed"),))  # It spreads any data, so the others have to beat it.
# Each field costs a sort on the server, so few are searched: up to 8 that an index, a link or the workload
# names, and others only while there are fewer than 6 in all.
_MOST_FIELDS, _MOST_NAMED = 6, 8
_LONGEST_VALUE = 200  # Longer text is content, and would bloat every chunk's bounds.


def wanted_fields(model: CollectionModel, schema: CollectionSchema, linked: Sequence[str]) -> list[str]:
    """The fields that a unique index or a link names, then the workload's by their work, and last _id."""
    weights: Counter[str] = Counter()
    for demand, filters in model.filters.items():
        fields = [*filters.fields, *demand.example.sort]
        mask = (demand.origin or demand.shape).mask
        # The mask changes a path with data in it, such as scores.user42. No key can use such a path.
        weights.update({field: demand.work for field in fields if mask(field) == field})
    unique = [field for index in schema.binding_indexes for field in index.fields]
    return list(dict.fromkeys([*unique, *linked, *(field for field, _ in weights.most_common()), "_id"]))


def fields_to_search(overview: Sequence[Document], named: list[str], schema: CollectionSchema) -> list[str]:
    if required := [field for index in schema.binding_indexes for field in index.fields]:
        return list(dict.fromkeys(required))
    columns = {
        field: values for field, values in columns_of(overview).items() if _fits(field, values, schema)
    }
    # A field that most documents lack is still of use, since the key's next field can spread those documents.
    sparse = [field for field in named if field not in columns and _is_sparse(field, overview, schema)]
    first = [field for field in named if field in (*columns, *sparse) and field != "_id"][:_MOST_NAMED]
    others = sorted(
        (field for field in columns if field not in (*first, "_id") and _identifies(columns[field])),
        key=lambda field: (-len(set(map(repr, columns[field]))), field),
    )
    room = max(0, _MOST_FIELDS - len(first) - 1)  # One place is kept for _id.
    if schema.time_field:  # The key of a time series cannot use _id.
        return [*first, *others[:room]]
    return [*first, "_id", *others[:room]]


def keys_to_judge(
    fields: Sequence[str],
    schema: CollectionSchema,
    most: int,
    linked: Sequence[str],
    present: ShardKey | None,
    is_allowed: Callable[[ShardKey], bool],
) -> list[ShardKey]:
    """The `most` likeliest keys, the baseline, and keys that start with a linked field or the present key."""
    if not most:
        return []
    starts: list[tuple[str, ...]] = [(field,) for field in linked]
    if present:
        starts.append(present.fields)
    longer = [(*start, "_id") for start in starts if "_id" not in start]
    wanted = [key for order in (*starts, *longer) for key in _variants(order) if is_allowed(key)]
    return [*islice(filter(is_allowed, _likeliest_keys(fields, schema)), most), BASELINE, *wanted]


def _likeliest_keys(fields: Sequence[str], schema: CollectionSchema) -> Iterator[ShardKey]:
    """Ranged and hashed, of up to three fields, the likeliest first."""
    if unique := schema.binding_indexes:
        # The index's own order comes first. Another takes a new index, where the schema may get one.
        own = unique[0].fields
        orders = [own[:length] for length in range(1, len(own) + 1)]
        others = [order for length in (1, 2, 3) for order in permutations(own, length) if order not in orders]
        orders += sorted(others, key=lambda order: _priority(order, fields))
    else:
        # Nothing after _id can split a chunk further.
        orders = [
            order for length in (1, 2, 3) for order in permutations(fields, length) if "_id" not in order[:-1]
        ]
        orders.sort(key=lambda order: _priority(order, fields))
    return (key for order in orders for key in _variants(order))


def _variants(order: Sequence[str]) -> Iterator[ShardKey]:
    """The ranged key on these fields, and then the keys that hash one of them."""
    for hashed in (None, *order):
        yield ShardKey(tuple((field, "hashed" if field == hashed else 1) for field in order))


def with_arrays(model: CollectionModel, overview: Sequence[Document], named: Sequence[str]) -> Iterator[str]:
    """Notes on fields that look fit for a key, and are not."""
    for field in dict.fromkeys([*named, *model.columns]):
        column = model.columns.get(field)
        if column and column.first_array is not None:
            yield (
                f"{field} holds an array, first in document {column.first_array + 1:,}, so no key can use it."
            )
        elif not column and any(isinstance(field_value(document, field), list) for document in overview):
            yield f"{field} holds an array in some documents, so no key can use it."


def unfit_for_hashing(overview: Sequence[Document]) -> Iterator[str]:
    if colliding := [field for field, values in columns_of(overview).items() if _collides(values)]:
        listed = ", ".join(colliding[:_MOST_NAMED])
        if len(colliding) > _MOST_NAMED:
            listed += " and others"
        yield (
            f"Unfit for hashing: {listed}. Hashing truncates a float to a whole number, which leaves each of "
            f"these under {TOO_FEW_VALUES} values."
        )


def _priority(order: Sequence[str], fields: Sequence[str]) -> tuple[int, int]:
    """A sort key that puts the likeliest orders first. `fields` has the likeliest fields first.

    Single fields lead. In a longer order the first field's place counts double, and every field adds a
    penalty for length. _id counts as the best place, because it can split any value.
    """
    if len(order) == 1:
        return 0, 0
    places = [0 if field == "_id" else fields.index(field) for field in order]
    length_penalty = 2 * len(order)
    return 2 * places[0] + sum(places[1:]) + length_penalty, len(order)


def _fits(field: str, values: list[Any], schema: CollectionSchema) -> bool:
    if schema.time_field and field != schema.time_field and field.partition(".")[0] != schema.meta_field:
        return False
    if all(value == values[0] for value in values) or any(isinstance(value, list | dict) for value in values):
        return False
    return not any(isinstance(value, str | bytes) and len(value) > _LONGEST_VALUE for value in values)


def _is_sparse(field: str, overview: Sequence[Document], schema: CollectionSchema) -> bool:
    is_plain = all(step[:1] not in ("", "$", "?") for step in field.split("."))
    return is_plain and _fits(field, [field_value(document, field) for document in overview], schema)


def _identifies(values: list[Any]) -> bool:
    """Whether the values could be names, ids or times. Flags and floats, such as prices, could not."""
    kind_fits = all(isinstance(value, str | int | bytes | ObjectId) for value in values) or moment(values[0])
    return bool(kind_fits) and not isinstance(values[0], bool)


def _collides(values: list[Any]) -> bool:
    """Whether many numbers get few hashes. Hashing cuts off fractions, so 0.1 and 0.7 have one hash."""
    if not all(isinstance(value, int | float) and math.isfinite(value) for value in values):
        return False
    return len(set(map(int, values))) < TOO_FEW_VALUES <= len(set(values))
