"""Where the unsharded collections should lie. Pure.

Collections that a join or a transaction ties together move as one, so that neither starts to cross shards.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardlab.advisor.inputs.goal import MOST_SHARDS
from shardlab.advisor.judging.measure import Measure
from shardlab.advisor.judging.ranking import ABOUT_EQUAL, SCALE
from shardlab.advisor.model.database import UNSHARDED, Design, KeyChoice
from shardlab.common.versions import OLDEST


class Unit(NamedTuple):
    """Collections that stay together."""

    names: list[str]
    work: float  # Their part of one server's.
    stored: float  # Bytes.
    cached: float  # Bytes.
    home: int  # Today's place of the largest of them.


def units_of(measure: Measure, design: Design) -> list[Unit]:
    """The unsharded collections, the busiest first."""
    size = measure.sizes.projected
    units = [
        Unit(
            names,
            sum(map(measure.work_share, names)),
            sum(size[name] for name in names),
            sum(map(measure.least_memory, names)),
            measure.sampled[max(names, key=size.__getitem__)].place,
        )
        for names in _tied(measure, design)
    ]
    return sorted(units, key=lambda unit: (-unit.work, -unit.stored))


def spread(measure: Measure, design: Design) -> Design:
    """Places that even out the unsharded collections' work, and move few of them.

    First every unit stays where it is, as long as that shard has room. The others then go to the idlest
    shard, the busiest unit first. Sharded collections are taken to load all shards alike.
    """
    units, shards = units_of(measure, design), measure.shards
    if not units:
        return {}
    pinned = [unit for unit in units if not all(_can_move(measure, name) for name in unit.names)]
    fair_work = ABOUT_EQUAL * max(units[0].work, sum(unit.work for unit in units) / shards)
    sharded = [name for name in measure.sampled if design.get(name, UNSHARDED).key]
    memory = measure.goal.memory or 0
    can_fit = measure.least_memory_in_all < memory * shards
    room = np.array([fair_work, measure.most_stored, memory if can_fit else np.inf])
    used = np.zeros((shards, 3))  # By shard: work, stored bytes and cached bytes.
    used[:, 1] = sum(measure.sizes.projected[name] for name in sharded) / shards
    used[:, 2] = sum(map(measure.least_memory, sharded)) / shards
    growth = _Growth(shards)
    places: dict[str, KeyChoice] = {}

    def put(unit: Unit, shard: int) -> None:
        used[shard] += unit.work, unit.stored, unit.cached
        if unit not in pinned:
            places.update(dict.fromkeys(unit.names, KeyChoice(place=growth.place_on(shard, unit.work))))

    def is_too_full(unit: Unit, shard: int) -> list[bool]:
        """By work, by stored bytes and by cached bytes."""
        return list(used[shard] + (unit.work, unit.stored, unit.cached) > room)

    homeless = []
    for turn, unit in enumerate(sorted(units, key=lambda unit: unit not in pinned)):
        home = unit.home % shards
        if turn == 0 or unit in pinned or not any(is_too_full(unit, home)):
            put(unit, home)
        else:
            homeless.append(unit)
    for unit in homeless:
        put(unit, min(range(shards), key=lambda shard: (is_too_full(unit, shard)[1:], *used[shard])))
    return places


class _Growth:
    """Where each unit would go on other numbers of shards. A move is not for ever, as a key is."""

    def __init__(self, shards: int) -> None:
        self._shards = shards
        self._work = {count: np.zeros(count) for count in SCALE}

    def place_on(self, shard: int, work: float) -> int:
        """Of the places that mean this shard today, the one that is idlest on other numbers of shards."""
        place = min(
            range(shard, MOST_SHARDS, self._shards),
            key=lambda place: sum(count * by_shard[place % count] for count, by_shard in self._work.items()),
        )
        for count, by_shard in self._work.items():
            by_shard[place % count] += work
        return place


def _tied(measure: Measure, design: Design) -> Iterator[list[str]]:
    unsharded = [name for name in measure.sampled if not design.get(name, UNSHARDED).key]
    ties: list[list[str]] = [list(term.collections) for term in measure.database.terms]
    if not moves_collections(measure):
        by_database = defaultdict(list)
        for name in unsharded:
            by_database[name.partition(".")[0]].append(name)
        ties += by_database.values()
    group_of = {name: {name} for name in unsharded}
    for tie in ties:
        merged = {member for name in tie for member in group_of.get(name, ())}
        group_of.update(dict.fromkeys(merged, merged))
    yield from (sorted(group) for name, group in group_of.items() if name == min(group))


def moves_collections(measure: Measure) -> bool:
    """Before MongoDB 8.0, only a whole database can move. moveCollection came with unshardCollection."""
    return measure.goal.version >= OLDEST["unshard"]


def _can_move(measure: Measure, name: str) -> bool:
    """moveCollection does not take every kind of collection, and $out writes its own where it likes."""
    schema = measure.schemas[name]
    is_special = schema.time_field or schema.obstacles(None, name=name) or "encryptedFields" in schema.options
    is_output = any(demand.example.via == "out" for demand in measure.database.demands.get(name, ()))
    return not (moves_collections(measure) and (is_special or is_output))
