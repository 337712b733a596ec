"""A design as a plan file, and back. Pure."""

from collections.abc import Mapping

import numpy as np

from shardlab.advisor.judging.measure import Measure
from shardlab.advisor.model.database import UNSHARDED, Design, KeyChoice, Zones
from shardlab.advisor.model.layout import KeyOrder, Layout
from shardlab.advisor.model.links import Link
from shardlab.advisor.model.survey import LOWEST, Column
from shardlab.common.connections import Document
from shardlab.keys.bounds import hash_bounds
from shardlab.keys.indexes import Index
from shardlab.keys.order import sort_key
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.plan_file import PlanFile, PlannedCollection, Together, as_bson


def file_of(
    measure: Measure,
    design: Design,
    *,
    split_for: int | None = None,
    present: Design | None = None,
    why_left: Mapping[str, str] | None = None,
) -> PlanFile:
    """It holds no value from the data, unless `split_for` asks for split points for so many shards.

    A collection that `present` has sharded already gets no split points. `why_left` is by collection.
    """
    planned = {}
    for name, collection in measure.sampled.items():
        key, zones = design.get(name, UNSHARDED)
        if key is None:
            planned[name] = PlannedCollection(leave=(why_left or {}).get(name, "no key"))
            continue
        is_new, split_at = name not in (present or {}), []
        if split_for and is_new and not zones and name in measure.advice:
            split_at = _split_points(measure.advice[name].model.order(key), split_for)
        # In an empty test database, the key's own index would take the name of the application's unique one.
        unique = is_new and Index(key.parts, unique=True) in collection.schema.binding_indexes
        create = _options_that_bear_on_keys(collection.schema)
        planned[name] = PlannedCollection(key=key.spelled(), unique=unique, split_at=split_at, create=create)
    groups = []
    for zones in dict.fromkeys(choice.zones for choice in design.values() if choice.zones):
        members = [name for name in planned if design.get(name, UNSHARDED).zones == zones]
        starts = measure.database.zone_starts(zones, split_for) if split_for and not zones.hashed else []
        groups.append(Together(collections=members, split_at=starts))
    return PlanFile(collections=planned, together=groups)


def design_of(keys: Mapping[str, ShardKey], groups: list[Together]) -> Design:
    design = {name: KeyChoice(key) for name, key in keys.items()}
    for group in groups:
        link = Link(tuple(sorted((name, keys[name].fields[0]) for name in group.collections)))
        starts = tuple(sorted(as_bson(group.split_at), key=sort_key))
        zones = Zones(link, keys[group.collections[0]].starts_hashed, starts)
        design |= {name: KeyChoice(keys[name], zones) for name in group.collections}
    return design


def _options_that_bear_on_keys(schema: CollectionSchema) -> Document:
    """What a missing collection must be created with, to behave as it did in the replay."""
    options = {}
    if collation := schema.options.get("collation"):  # Its version is that of the source's server.
        options["collation"] = {name: value for name, value in collation.items() if name != "version"}
    if schema.time_field:
        options["timeseries"] = schema.series_to_create
    return options


def _split_points(order: KeyOrder, shards: int) -> list[object]:
    """The points that give the layout that was scored. Empty if equal ranges of a hash are as even."""
    key = order.key
    if key.starts_hashed:
        by_hash = Layout.in_turn(order.ranks_of(hash_bounds(key, shards)), shards)
        if np.ptp(order.storage(by_hash)) == 0:  # The fullest shard holds no more than the emptiest.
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
    """The value that stands for a rank in a split point. A rank is twice its value's place, plus one."""
    if column.name == key.hashed_field:  # A plan gives a value with that hash, and not the hash itself.
        document = np.argmax(column.hash_ranks == rank)
        return column.values[column.ranks[document] // 2]
    lower, value = column.values[max(0, rank // 2 - 1)], column.values[rank // 2]
    if is_last and isinstance(lower, str) and isinstance(value, str):
        # A text may be somebody's name, so it is cut short: "Smi" is enough to tell "Smith" from "Smart".
        return next((value[:end] for end in range(len(value)) if value[:end] > lower), value)
    return value
