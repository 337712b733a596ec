"""What becomes of one operation under a shard key: the rule of the advisor, the plan and the audit. Pure."""

import re
from collections.abc import Mapping
from typing import Any, Literal, cast

from bson import Regex
from msgspec import Struct
from msgspec.structs import replace

from shardlab.common.connections import Document
from shardlab.keys.conditions import with_lists_spelled_out
from shardlab.keys.fields import field_value
from shardlab.keys.pipelines import routing_filter
from shardlab.keys.ranges import KeyRanges, is_targeted, key_ranges, named_fields
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.operation import Operation
from shardlab.workload.pipelines import all_of, leading_filter
from shardlab.workload.refusals import WRITES_WITHOUT_KEY, Refusal, Version, refusal_of
from shardlab.workload.stand_ins import replaced
from shardlab.workload.updates import Change, changes, equal_value, has_equality, replaces

Outcome = Literal["targeted", "scatter", "unsharded", "refused", "not-judged"]

_LISTS_IN_EXPRESSIONS = (8, 3)


class Routing(Struct, frozen=True, kw_only=True):
    outcome: Outcome
    reason: str  # A phrase, as in "lacks user_id".
    narrowed: bool = False  # Whether its filter rules out shards, be it refused or not.
    changes_key: Change = "no"
    refusal: Refusal | None = None  # Also one that holds only for some data, and so is not the outcome.
    cause: str = ""  # Why it is narrowed or not.
    one_shard: bool = False  # A plain read of one value of the whole key.

    def observed(self, shards: int | None, holders: int) -> "Routing":
        """Corrected by a run under this very key, which reached `shards` of the chunks' `holders`."""
        if self.outcome == "unsharded":
            return self
        if self.outcome == "not-judged" and (shards is None or self.narrowed):
            return self
        if self.one_shard and (shards or 0) > 1:
            return replace(self, outcome="scatter", reason="gives the key in a way that mongos did not use")
        if not is_targeted(self.narrowed, shards or None, holders):
            return replace(self, outcome="scatter", reason=self.cause)
        reason = self.cause if self.narrowed else "rules out some ranges of the shard key"
        return replace(self, outcome="targeted", reason=reason)


def route(
    operation: Operation,
    key: ShardKey | None,
    schema: CollectionSchema | None = None,
    version: Version = (8, 0),
) -> Routing:
    """For an operation on a real collection: see `on_collections` for views and joins.

    A list of values is targeted even if it meets every shard, since with more shards it would not.
    """
    if key is None:
        return Routing(outcome="unsharded", reason="is on a collection that is not sharded")
    levels: tuple[Change, ...] = ("no", "maybe", "yes")
    change = max((changes(operation, field) for field in key.fields), key=levels.index)
    outcome: Outcome = "targeted"
    collated, one_shard = _is_collated(operation, schema), False
    if operation.kind == "insert":
        narrowed, cause = True, "puts each document on one shard"
    else:
        routed = _as_routed(operation, key, version)
        ranges = ranges_of(routed, key, schema)
        narrowed, cause = ranges.narrows, _cause(operation, ranges)
        one_shard = narrowed and operation.kind == "find" and _is_one_value(ranges)
        if goes_by_hash(operation, key, schema):
            outcome, narrowed, collated = "not-judged", True, False
            cause = f"goes by the hash of {key.hashed_field}, and misses the collation's other spellings"
        elif not narrowed:
            outcome = "scatter"
        elif collated and not ranges_of(routed, key, schema, unknown="").narrows:
            outcome, narrowed = "not-judged", False
            cause = f"compares {key.fields[0]} under a collation, which reaches every shard if it holds text"
    refusal = refusal_of(operation, key, version, narrowed=narrowed, changes_key=change, collated=collated)
    is_refused = refusal is not None and refusal.always
    return Routing(
        outcome="refused" if is_refused else outcome,
        reason=refusal.reason if refusal and is_refused else cause,
        narrowed=narrowed,
        changes_key=change,
        refusal=refusal,
        cause=cause,
        one_shard=one_shard and narrowed,
    )


def ranges_of(
    operation: Operation, key: ShardKey, schema: CollectionSchema | None = None, unknown: object = 0
) -> KeyRanges:
    """The key ranges that a read, an update or a delete can reach. Stand-ins count as the value `unknown`."""
    collation = operation.collation or (schema.collation if schema else None)
    return key_ranges(
        key, _filled(routed_filter(operation, key), unknown), collation, operation.options.get("let")
    )


def routed_filter(operation: Operation, key: ShardKey | None = None) -> Document:
    """The filter by which mongos chooses shards under the key, or with no key, all that it could use."""
    if key is None and operation.pipeline:
        return all_of(leading_filter([stage]) for stage in operation.pipeline if leading_filter([stage]))
    return routing_filter(key, operation.pipeline) if key and operation.pipeline else operation.filter


def follows_replacement(operation: Operation, key: ShardKey, version: Version) -> bool:
    """Whether mongos sends it by the key of the new document, and so misses an old one with another key."""
    if version >= WRITES_WITHOUT_KEY or operation.kind != "update" or operation.upsert:
        return False
    return (
        isinstance(operation.update, Mapping)
        and replaces(operation)
        and not ranges_of(operation, key).narrows
    )


def _as_routed(operation: Operation, key: ShardKey, version: Version) -> Operation:
    """With what only some versions make of it put into its filter."""
    if follows_replacement(operation, key, version):
        new_key = {field: field_value(cast(Document, operation.update), field) for field in key.fields}
        if None not in new_key.values():
            return replace(operation, filter={field: {"$eq": value} for field, value in new_key.items()})
    if version >= _LISTS_IN_EXPRESSIONS and "$expr" in repr(query := routed_filter(operation, key)):
        return replace(operation, filter=with_lists_spelled_out(query), pipeline=[])
    return operation


def goes_by_hash(operation: Operation, key: ShardKey, schema: CollectionSchema | None) -> bool:
    """Whether mongos passes over its collation, as it does for a hashed text in a findAndModify alone."""
    if operation.kind != "findAndModify" or not _is_collated(operation, schema):
        return False
    if not all(has_equality(operation.filter, field) for field in key.fields):
        return False
    texts = [field for field in key.fields if isinstance(equal_value(operation.filter, field), str)]
    return texts == [key.hashed_field]


def _is_collated(operation: Operation, schema: CollectionSchema | None) -> bool:
    collation = operation.collation or (schema.collation if schema else None)
    return bool(collation and collation.get("locale") != "simple")


def _is_one_value(ranges: KeyRanges) -> bool:
    return all(len(values) == 1 and values[0].is_point for values in ranges.intervals)


def _cause(operation: Operation, ranges: KeyRanges) -> str:
    first = ranges.key.fields[0]
    if ranges.narrows:
        return ranges.cause
    query = routed_filter(operation, ranges.key)
    if isinstance(pattern := query.get(first), Regex | re.Pattern) and pattern.flags & (re.I | re.U) == re.U:
        return f"matches {first} with the flag u, as re.compile adds it, which hides a prefix; use bson.Regex"
    if first in named_fields(_filled(query, 0)):
        return ranges.cause
    if operation.pipeline and first in named_fields(_filled(routed_filter(operation), 0)):
        return f"gives {first} only after a stage that hides it from mongos"
    return f"lacks {first}"


def _filled(query: Any, unknown: object) -> Any:
    """Two unknown bounds of one field must not be taken for an empty range."""
    if isinstance(query, list):
        return [_filled(part, unknown) for part in query]
    if not isinstance(query, Mapping):
        return query
    if (whole := replaced(query, lambda _: unknown)) is unknown or whole == query:
        return whole
    upper = "z" if isinstance(unknown, str) else 1
    return {
        name: _filled(part, upper if name in ("$lt", "$lte") else unknown) for name, part in query.items()
    }
