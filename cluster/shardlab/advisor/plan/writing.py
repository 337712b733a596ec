"""A design as a plan file, and back. Pure."""

from collections.abc import Mapping

import numpy as np

from shardlab.advisor.inputs.trust import trust_in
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
from shardlab.sharding.plan_file import Fields, PlanFile, PlannedCollection, Together, as_bson


def file_of(
    measure: Measure,
    design: Design,
    shards: int,
    *,
    with_values: bool = False,
    present: Design | None = None,
    why_left: Mapping[str, str] | None = None,
) -> PlanFile:
    """For so many shards. It holds no value from the data, unless `with_values` asks for split points.

    A collection that `present` has sharded already gets no split points. `why_left` is by collection.
    """
    planned, places = {}, places_of(measure, design, shards)
    for name, collection in measure.sampled.items():
        key, zones, _ = design.get(name, UNSHARDED)
        indexes = [_spelled(index) for index in collection.added_indexes]
        if key is None:
            why, place = (why_left or {}).get(name, "no key"), places.get(name)
            # `apply` creates a missing collection for its index or its place.
            create = _options_to_create(collection.schema) if indexes or place else {}
            planned[name] = PlannedCollection(leave=why, place=place, indexes=indexes, create=create)
            continue
        is_new, split_at = not (present or {}).get(name, UNSHARDED).key, []
        if with_values and is_new and not zones and name in measure.advice:
            split_at = _split_points(measure.advice[name].model.order(key), shards)
        planned[name] = PlannedCollection(
            key=key.spelled(),
            # In an empty test database, the key's index would take the name of the application's unique one.
            unique=is_new and Index(key.parts, unique=True) in collection.schema.binding_indexes,
            indexes=indexes,
            unique_indexes=[*map(_spelled, dict.fromkeys(collection.schema.reorderings(key).values()))],
            split_at=split_at,
            create=_options_to_create(collection.schema),
        )
    groups = []
    for zones in dict.fromkeys(choice.zones for choice in design.values() if choice.zones):
        members = [name for name in planned if design.get(name, UNSHARDED).zones == zones]
        starts = measure.database.zone_starts(zones, shards) if with_values and not zones.hashed else []
        groups.append(Together(collections=members, split_at=starts))
    return PlanFile(input=trust_in(measure.workload), collections=planned, together=groups)


def places_of(measure: Measure, design: Design, shards: int) -> dict[str, int]:
    """The unsharded collections' shards, numbered from 1. Empty if they all stay together where they are."""
    choices = {name: design.get(name, UNSHARDED) for name in measure.sampled}
    places = {name: 1 + choice.place % shards for name, choice in choices.items() if not choice.key}
    is_gathered = any(place != 1 + measure.sampled[name].place % shards for name, place in places.items())
    return places if is_gathered or len(set(places.values())) > 1 else {}


def _spelled(index: Index) -> Fields:
    """A field's name may hold a comma or a colon, and then only a mapping can tell where it ends."""
    is_plain = all(field.replace(".", "_").isidentifier() for field in index.fields)
    return str(index) if is_plain else dict(index.parts)


def design_of(keys: Mapping[str, ShardKey], groups: list[Together]) -> dict[str, KeyChoice]:
    design = {name: KeyChoice(key) for name, key in keys.items()}
    for group in groups:
        link = Link(tuple(sorted((name, keys[name].fields[0]) for name in group.collections)))
        starts = tuple(sorted(as_bson(group.split_at), key=sort_key))
        zones = Zones(link, keys[group.collections[0]].starts_hashed, starts)
        design |= {name: KeyChoice(keys[name], zones) for name in group.collections}
    return design


def _options_to_create(schema: CollectionSchema) -> Document:
    """What a missing collection must be created with, to behave as it did in the replay."""
    options: Document = {
        name: schema.options[name] for name in ("capped", "size", "max") if name in schema.options
    }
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
