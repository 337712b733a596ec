"""The measure: a whole database's work on each shard under a design, and the speed-up that follows. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from shardlab.advisor.model import costs
from shardlab.advisor.model.chance import without_chance
from shardlab.advisor.model.collection import CollectionModel, Work
from shardlab.advisor.model.demands import Demand
from shardlab.advisor.model.layout import Layout
from shardlab.advisor.model.links import Link
from shardlab.advisor.model.survey import Shares
from shardlab.advisor.model.transactions import Commits, Participants
from shardlab.keys.cuts import even_cuts, hash_cuts
from shardlab.keys.order import sort_key
from shardlab.keys.shard_key import ShardKey

COMMITS = "commits"  # Stands beside the collections' names, which all hold a dot.
_CUT_BY = 2000  # Documents of each collection, which give 64 zones some 30 each.


class Zones(NamedTuple):
    """A zone for each shard, with the same range of a link's field in each collection."""

    link: Link
    hashed: bool
    split_at: tuple[Any, ...] = ()  # The user's own. Otherwise they are cut anew for each number of shards.

    def start(self, collection: str) -> tuple[str | None, int | str]:
        """The part with which the collection's key must start."""
        return self.link.field(collection), "hashed" if self.hashed else 1

    def __hash__(self) -> int:
        return hash((self.link, self.hashed, sort_key(self.split_at)))


class KeyChoice(NamedTuple):
    key: ShardKey | None = None  # None leaves the collection unsharded.
    zones: Zones | None = None


Design = Mapping[str, KeyChoice]  # By collection. One that is not named is left.


@dataclass(frozen=True)
class ClusterWork:
    """A design's work, at one number of shards."""

    parts: dict[str, Work]  # By collection, and for the commits.
    one_server: float
    crossing: Shares  # For each kind of transaction, the share that reaches several shards.

    @cached_property
    def by_shard(self) -> Shares:
        """At the moment when what moves from shard to shard is on the busiest."""
        parts = self.parts.values()
        seen, expected = sum(each.rows.sum(axis=0) for each in parts), sum(each.expected() for each in parts)
        found = without_chance(seen, expected, sum(each.variances.sum() for each in parts))  # type: ignore[arg-type]
        found[found.argmax()] += sum(each.roaming.sum() for each in parts)
        return found

    @property
    def speedup(self) -> float:
        return self.one_server / float(self.by_shard.max()) if self.one_server else 1.0

    def by_collection(self) -> dict[str, Shares]:
        """Each shard's work, as shares of one server's. They add up to `by_shard`."""
        seen = {name: each.rows.sum(axis=0) for name, each in self.parts.items()}
        for name, each in self.parts.items():
            seen[name][self.by_shard.argmax()] += each.roaming.sum()
        scale = self.by_shard / np.maximum(sum(seen.values()), 1e-300) / (self.one_server or 1)
        return {name: each * scale for name, each in seen.items()}


class Database:
    def __init__(
        self,
        demands: Mapping[str, Sequence[Demand]],
        models: Mapping[str, CollectionModel],
        commits: Commits,
        sizes: Mapping[str, int],
    ) -> None:
        """A collection with no model, such as one that the data lacks, counts as left."""
        self.demands, self.models, self.commits, self.sizes = demands, models, commits, sizes
        self.one_server = commits.one_server + sum(each.work for own in demands.values() for each in own)
        self._joins = [
            (each, each.outer) for own in demands.values() for each in own if each.outer is not None
        ]
        self._work, self._participants = cache(self._work_of), cache(self._participants_of)
        self.zone_starts = cache(self._zone_starts)

    def load(self, design: Design, shards: int) -> ClusterWork:
        chosen = {
            name: design.get(name, KeyChoice()) if name in self.models else KeyChoice()
            for name in self.demands
        }
        parts = {name: self._work(name, choice, shards) for name, choice in chosen.items()}
        for join, outer in self._joins:
            self._place_join(join, outer, chosen, parts)
        reached = (
            self._participants(name, chosen.get(name, KeyChoice()), shards) for name in self.commits.steps
        )
        parts[COMMITS], crossing = self.commits.work(
            reached,
            shards,
            costs.SHARDED if any(chosen.get(name, KeyChoice()).key for name in self.commits.steps) else 1,
        )
        return ClusterWork(parts, self.one_server, crossing)

    def fullest(self, load: ClusterWork) -> float:
        """The most bytes on one shard, at the planned size."""
        return float(np.max(sum(load.parts[name].storage * size for name, size in self.sizes.items())))

    def zone_layout(self, name: str, choice: KeyChoice, shards: int) -> Layout | None:
        if choice.key is None or choice.zones is None:
            return None
        starts = [{choice.key.fields[0]: each} for each in self.zone_starts(choice.zones, shards)]
        return Layout.in_turn(self.models[name].order(choice.key).ranks_of(starts), shards)

    def _work_of(self, name: str, choice: KeyChoice, shards: int) -> Work:
        if choice.key is None:
            return Work.unsharded(self.demands[name], shards)
        return self.models[name].work(choice.key, shards, self.zone_layout(name, choice, shards))

    def _participants_of(self, name: str, choice: KeyChoice, shards: int) -> Participants:
        if choice.key is None:
            return self.commits.unsharded(name, shards)
        return self.commits.sharded(
            name, self.models[name], choice.key, shards, self.zone_layout(name, choice, shards)
        )

    def _place_join(self, join: Demand, outer: Demand, chosen: Design, parts: dict[str, Work]) -> None:
        """A sharded collection's own work has each join come from another shard. That one pays too."""
        names = join.shape.collection, outer.shape.collection
        own, other = (chosen[name] for name in names)
        row, outer_row = self.demands[names[0]].index(join), self.demands[names[1]].index(outer)
        visits, senders = parts[names[0]].visits[row], parts[names[1]].visits[outer_row]
        on, zones = join.example.options["on"], own.zones if own.zones == other.zones else None
        is_local = zones is not None and on.get(zones.link.field(names[0])) == zones.link.field(names[1])
        rows = parts[names[0]].rows.copy()
        queries = visits * join.cost.as_queries
        if is_local:
            rows[row] += costs.SHARDED * (queries - costs.REMOTE_JOIN * visits)
        elif own.key:
            rows[row] += costs.SHARDED * costs.REMOTE_JOIN * visits.sum() * senders / senders.sum()
        elif other.key:  # The other shards send their documents to the one that holds the joined collection.
            rows[row, 0] += queries[0] + costs.PIPELINE * senders[1:].sum()
        parts[names[0]] = replace(parts[names[0]], rows=rows)

    def _zone_starts(self, zones: Zones, shards: int) -> list[Any]:
        if zones.hashed or zones.split_at:
            return list(zones.split_at or hash_cuts(shards))
        weights: dict[Any, float] = {}
        values = {}
        for name, field in zones.link.members:
            if name in self.models and (column := self.models[name].columns.get(field)):
                drawn = np.random.default_rng(0).permutation(column.ranks)[:_CUT_BY]
                for rank, count in zip(*np.unique(drawn, return_counts=True), strict=True):
                    place = sort_key(column.values[rank // 2])
                    values[place] = column.values[rank // 2]
                    weights[place] = weights.get(place, 0) + count / len(drawn) * self.sizes[name]
        order = sorted(weights)
        cuts = even_cuts([0, *accumulate(weights[each] for each in order)], shards)
        return [values[order[cut]] for cut in cuts if not isinstance(values[order[cut]], Mapping)]
