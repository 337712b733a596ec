"""Chunk and zone bounds, from a user's own values. A bound names every field of the key, in order."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from bson import MaxKey, MinKey

from shardlab.common.connections import Document
from shardlab.common.extended_json import spell
from shardlab.errors import ShardlabError
from shardlab.keys.cuts import hash_cuts
from shardlab.keys.order import hashed, sort_key
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey


def refusal(reason: str) -> ShardlabError:
    return ShardlabError(f"{reason} Nothing was changed.")


def full_bound(key: ShardKey, prefix: Document, rest: object = None) -> Document:
    """A bound in the key's order, in which fields not given are MinKey, or `rest`."""
    return {field: prefix.get(field, MinKey() if rest is None else rest) for field in key.fields}


def hash_bounds(key: ShardKey, parts: int) -> list[Document]:
    """For a key that starts hashed."""
    return [full_bound(key, {key.fields[0]: cut}) for cut in hash_cuts(parts)]


def place_of(key: ShardKey, values: Document) -> Document:
    """The bound at which documents with these values start."""
    check_prefix(key, values)
    bound, field = full_bound(key, values), key.hashed_field
    if field and not isinstance(bound[field], MinKey | MaxKey):
        bound[field] = hashed(bound[field])
    return bound


def split_bounds(key: ShardKey, values: Sequence[object]) -> list[Document]:
    """A `split_at` list, in key order. Each is a value of the first field, or maps the first fields."""
    # `plan` writes mappings for a hashed key, where a few large values make equal ranges uneven.
    if key.starts_hashed and not (
        isinstance(values, list) and all(isinstance(value, Mapping) for value in values)
    ):
        raise ShardlabError(f"{key} is hashed, so it is spread evenly as it is. Leave out split_at.")
    if isinstance(values, str | bytes) or not isinstance(values, Sequence) or not values:
        raise ShardlabError(
            f"split_at takes a list of values of {key.fields[0]}, as in [100], not {values!r}."
        )
    bounds = {}
    for value in values:
        given = dict(value) if isinstance(value, Mapping) else {key.fields[0]: value}
        if not given or set(given) != set(key.fields[: len(given)]):
            raise ShardlabError(f"split_at has {value!r}, whose fields are not the first of the key {key}.")
        bound = place_of(key, given)
        if bound in (full_bound(key, {}), full_bound(key, {}, MaxKey())):
            raise ShardlabError(f"split_at has {spell(value)}, which is an end of the key's range.")
        bounds[sort_key(bound)] = bound
    return [bounds[place] for place in sorted(bounds)]


def likely_bounds(key: ShardKey, parts: int, schema: CollectionSchema | None) -> list[Document]:
    """Where to split for tests, with no data: 1, 2, 3... each fall apart, and words by their first letter."""
    if key.starts_hashed or parts == 1:
        return hash_bounds(key, parts)
    if schema and key.fields[0] == schema.time_field:  # Its bounds must be dates.
        return split_bounds(key, [datetime(2020 + part, 1, 1) for part in range(1, parts)])
    letters = {chr(ord("a") + 26 * part // parts) for part in range(1, parts)}
    return split_bounds(key, [*range(2, parts + 1), *letters])


def check_prefix(key: ShardKey, values: Document) -> None:
    """Values must be given for the key's first fields, in any order, and be ones a key can have."""
    if not values or set(values) != set(key.fields[: len(values)]):
        raise refusal(
            f"{spell(values)} is not a value of the shard key {key}. Give its fields from the first on, "
            f"as in {spell(dict.fromkeys(key.fields[:1], 7))}."
        )
    for field, value in values.items():
        is_operator = isinstance(value, Mapping) and any(name.startswith("$") for name in value)
        if is_operator or isinstance(value, list):
            raise refusal(f"{field} needs one plain value here, not {spell(value)}.")


def range_between(key: ShardKey, lower: Document | None, upper: Document | None) -> tuple[Document, Document]:
    """From `lower` up to, but not including, `upper`. An end not given is open."""
    for values in (lower, upper):
        if values is not None:
            _check_pinnable(key, values)
    end = full_bound(key, upper) if upper else full_bound(key, {}, MaxKey())
    return full_bound(key, lower or {}), end


def range_of_value(key: ShardKey, values: Document) -> tuple[Document, Document]:
    """The range that holds just the documents with these values of the key's first fields."""
    _check_pinnable(key, values)
    if len(values) < len(key.fields):
        return full_bound(key, values), full_bound(key, values, MaxKey())
    last = values[key.fields[-1]]
    if isinstance(last, bool) or not isinstance(last, str | int):
        raise refusal(f"No value comes straight after {spell(last)}, so give the range with --min and --max.")
    following = last + "\0" if isinstance(last, str) else last + 1
    return full_bound(key, values), full_bound(key, values | {key.fields[-1]: following})


def _check_pinnable(key: ShardKey, values: Document) -> None:
    check_prefix(key, values)
    if key.hashed_field and not isinstance(values.get(key.hashed_field, MinKey()), MinKey | MaxKey):
        raise refusal(
            f"{key.hashed_field} is hashed, so its values form no range to pin. "
            "A zone needs a key that starts with a ranged field, such as region:1,user_id:hashed."
        )
