"""A design as a plan file, with split points that give the layout that was scored. Pure."""

from collections.abc import Mapping, Sequence

import numpy as np

from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.model.database import Design, KeyChoice, Zones
from shardlab.advisor.model.layout import KeyOrder, Layout
from shardlab.advisor.model.links import Link
from shardlab.advisor.model.survey import LOWEST, Column
from shardlab.advisor.plan.results import CollectionPlan
from shardlab.keys.bounds import hash_bounds
from shardlab.keys.indexes import Index
from shardlab.keys.order import sort_key
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.plan_file import PlanFile, PlannedCollection, Together, as_bson

# What a collection must be created with, if it is missing, to behave as it did in the replay.
_BEARING_ON_KEYS = ("collation", "timeseries")
_IMPLIED_BY_GRANULARITY = ("bucketMaxSpanSeconds", "bucketRoundingSeconds")


def file_of(decisions: Decisions, collections: Sequence[CollectionPlan]) -> PlanFile:
    measure, planned = decisions.measure, {}
    for each in collections:
        name, (key, zones) = each.collection, decisions.choice(each.collection)
        if key is None:
            planned[name] = PlannedCollection(leave=each.why)
            continue
        options = measure.schemas[name].options
        create = {option: options[option] for option in _BEARING_ON_KEYS if option in options}
        if "granularity" in (series := create.get("timeseries", {})):
            create["timeseries"] = {k: v for k, v in series.items() if k not in _IMPLIED_BY_GRANULARITY}
        if "collation" in create:  # Its version is that of the source's server.
            create["collation"] = {k: v for k, v in create["collation"].items() if k != "version"}
        is_cut = name in measure.advice and not zones and each.action == "shard"
        split_at = _split_points(measure.advice[name].model.order(key), measure.shards) if is_cut else []
        # In an empty test database, the key's own index would take the name of the application's unique one.
        unique = (
            each.action == "shard" and Index(key.parts, unique=True) in measure.schemas[name].binding_indexes
        )
        planned[name] = PlannedCollection(key=key.spelled(), unique=unique, split_at=split_at, create=create)
    starts = {each: measure.database.zone_starts(each, measure.shards) for each in decisions.zones}
    groups = [
        Together(collections=list(decisions.members(each)), split_at=[] if each.hashed else starts[each])
        for each in decisions.zones
    ]
    return PlanFile(collections=planned, together=groups)


def design_of(keys: Mapping[str, ShardKey], groups: list[Together]) -> Design:
    design = {name: KeyChoice(key) for name, key in keys.items()}
    for group in groups:
        link = Link(tuple(sorted((name, keys[name].fields[0]) for name in group.collections)))
        zones = Zones(
            link,
            keys[group.collections[0]].starts_hashed,
            tuple(sorted(as_bson(group.split_at), key=sort_key)),
        )
        design |= {name: KeyChoice(keys[name], zones) for name in group.collections}
    return design


def _split_points(order: KeyOrder, shards: int) -> list[object]:
    key = order.key
    if key.starts_hashed:
        by_hash = Layout.in_turn(order.ranks_of(hash_bounds(key, shards)), shards)
        if not np.ptp(order.storage(by_hash)):
            return []
    points: list[object] = []
    for ranks in order.layout(shards).starts:
        given = [(column, rank) for column, rank in zip(order.columns, ranks, strict=True) if rank != LOWEST]
        point = {
            column.name: _value(column, rank, key, is_last=column is given[-1][0]) for column, rank in given
        }
        first = point[key.fields[0]]
        is_bare = len(point) == 1 and not key.starts_hashed and not isinstance(first, Mapping)
        points.append(first if is_bare else point)
    return points


def _value(column: Column, rank: int, key: ShardKey, *, is_last: bool) -> object:
    if column.name == key.hashed_field:
        return column.values[column.ranks[np.argmax(column.hash_ranks == rank)] // 2]
    lower, value = column.values[max(0, rank // 2 - 1)], column.values[rank // 2]
    if is_last and isinstance(lower, str) and isinstance(value, str):
        # No more of a text than tells the two apart, since it may be somebody's name or address.
        return next((value[:end] for end in range(len(value)) if value[:end] > lower), value)
    return value
