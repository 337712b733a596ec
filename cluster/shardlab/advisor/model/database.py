"""A whole database's work on each shard under a design. Pure.

The work is a sum of terms: one for each collection, each join and each kind of transaction. A term depends
on the keys of only a few collections.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np

from shardlab.advisor.inputs.goal import MOST_SHARDS
from shardlab.advisor.model import costs
from shardlab.advisor.model.collection import CollectionModel, unsharded_work
from shardlab.advisor.model.demands import Demand
from shardlab.advisor.model.layout import Layout
from shardlab.advisor.model.links import Link
from shardlab.advisor.model.survey import ENOUGH, Shares
from shardlab.advisor.model.transactions import Commits, Participants
from shardlab.advisor.model.work import Load, Work
from shardlab.keys.cuts import even_cuts, hash_cuts
from shardlab.keys.order import sort_key
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.operation import Shape


class Zones(NamedTuple):
    """A zone for each shard, with the same range of a link's field in each collection."""

    link: Link
    hashed: bool
    # The bounds that the user gave. Without them, the zones are cut anew for each number of shards.
    split_at: tuple[Any, ...] = ()

    def start(self, collection: str) -> tuple[str | None, int | str]:
        """The part with which the collection's key must start."""
        return self.link.field(collection), "hashed" if self.hashed else 1

    def __hash__(self) -> int:
        return hash((self.link, self.hashed, len(self.split_at)))


class KeyChoice(NamedTuple):
    key: ShardKey | None = None  # None leaves the collection unsharded.
    zones: Zones | None = None
    # Where it lies while it is unsharded: on N shards, on the one numbered `place % N`. So one number tells
    # where it goes now and after the cluster has grown. Shard 0 has the data of a converted replica set.
    place: int = 0


UNSHARDED = KeyChoice()
Design = Mapping[str, KeyChoice]  # By collection. One that is not named is left on shard 0.
Choices = tuple[KeyChoice, ...]  # For the collections of one term.
# What a row of work is spent on: a demand, or the commits of the kind of transaction with this number.
Item = Demand | int


@dataclass(frozen=True, eq=False)
class Term:
    collections: tuple[str, ...]
    items: Sequence[Item]  # One for each row of its work.
    work: Callable[[Choices, int], Work]  # Takes the number of shards too.

    def choices(self, design: Design) -> Choices:
        return tuple(design.get(name, UNSHARDED) for name in self.collections)


@dataclass(frozen=True)
class Corrections:
    """What real shards showed, as factors on the modelled work. An item with no entry has the factor 1."""

    alone: Mapping[Item, float] = field(default_factory=dict)  # Applies under any design, sharded or not.
    # Applies on top of `alone`, under the very keys that were measured.
    spread: Mapping[tuple[Item, Choices], float] = field(default_factory=dict)
    usual_spread: float = 1  # Takes the place of `spread` under keys that were not measured.
    rest: float = 1  # Applies to the busiest shard's work, for what the other factors leave unexplained.

    def factor(self, item: Item, choices: Choices) -> float:
        is_sharded = any(choice.key for choice in choices)
        spread = self.spread.get((item, choices), self.usual_spread) if is_sharded else 1
        return self.alone.get(item, 1) * spread


class Database:
    def __init__(self, demands: Mapping[str, Sequence[Demand]], commits: Commits) -> None:
        self.demands, self.commits = demands, commits
        # Added as keys are judged. A collection with none, as when the data lacks it, counts as unsharded.
        self.models: dict[str, CollectionModel] = {}
        # Today's server's work over `one_server`, where new indexes or code have made the demands cheaper.
        self.gain_without_shards = 1.0
        self._modelled = cache(self._work_of)
        self._participants = cache(self._participants_of)
        self.zone_starts = cache(self._zone_starts)
        self._collection_terms = {
            name: Term((name,), demands[name], partial(self._collection_work, name)) for name in demands
        }
        self.terms = [*self._collection_terms.values(), *self._join_terms(), *self._commit_terms()]
        self.terms_of: dict[str, list[Term]] = defaultdict(list)
        self.rows_of: dict[Item, list[tuple[Term, int]]] = defaultdict(list)
        for term in self.terms:
            for name in dict.fromkeys(term.collections):
                self.terms_of[name].append(term)
            for row, item in enumerate(term.items):
                self.rows_of[item].append((term, row))
        self.correct(Corrections())

    def correct(self, corrections: Corrections) -> None:
        self.corrections = corrections
        self.term_load = cache(lambda term, choices, shards: self.term_work(term, choices, shards).load())
        self._kept_work = cache(self.term_work)
        self.one_server = self.load({}, 1).total

    def by_shape(self) -> Iterable[tuple[Shape, list[Demand]]]:
        """Each shape that the application sends, or is assumed to send, with its demands."""
        found: dict[int, tuple[Shape, list[Demand]]] = {}
        for demand in chain.from_iterable(self.demands.values()):
            shape = demand.origin or demand.shape
            found.setdefault(id(shape), (shape, []))[1].append(demand)
        return found.values()

    def term_work(self, term: Term, choices: Choices, shards: int) -> Work:
        return term.work(choices, shards).times(
            [self.corrections.factor(item, choices) for item in term.items]
        )

    def work(self, name: str, choice: KeyChoice, shards: int) -> Work:
        """Of one collection's own operations."""
        return self.term_work(self._collection_terms[name], (choice,), shards)

    def storage(self, name: str, choice: KeyChoice, shards: int) -> Shares:
        """Each shard's share of the collection's bytes."""
        return self._modelled(name, choice, shards).storage

    def load(self, design: Design, shards: int) -> Load:
        loads = (self.term_load(term, term.choices(design), shards) for term in self.terms)
        return sum(loads, Load.none(shards))

    def load_of(self, items: Iterable[Item], design: Design, shards: int) -> Load:
        """The part of `load` that these items cause."""
        rows = (row for item in items for row in self.rows_of[item])
        loads = (self._kept_work(term, term.choices(design), shards).load([row]) for term, row in rows)
        return sum(loads, Load.none(shards))

    def speedup(self, load: Load) -> float:
        """Today's work on one unsharded server, divided by the busiest shard's."""
        if not self.one_server:
            return 1.0
        today = self.one_server * self.gain_without_shards
        if not (load.seen[1:].any() or load.roaming):  # All the work is on the primary shard.
            return today / load.total
        # `rest` was measured on four shards, and is 1 on one. Two shards lie half way between.
        rest: float = self.corrections.rest ** min(1, math.log(len(load.seen), 4))
        return today / load.busiest() / rest

    def crossing(self, kind: int, design: Design, shards: int) -> float:
        """The share of a kind of transaction that reaches several shards."""
        choices = tuple(design.get(name, UNSHARDED) for name in self.commits.collections[kind])
        reached = self._participants_in(kind, choices, shards).reached
        return float((reached.sum(axis=1) > 1).mean())

    def zone_layout(self, name: str, choice: KeyChoice, shards: int) -> Layout | None:
        if choice.key is None or choice.zones is None:
            return None
        starts = [{choice.key.fields[0]: start} for start in self.zone_starts(choice.zones, shards)]
        return Layout.in_turn(self.models[name].order(choice.key).ranks_of(starts), shards)

    def _collection_work(self, name: str, choices: Choices, shards: int) -> Work:
        return self._modelled(name, choices[0], shards)

    def _work_of(self, name: str, choice: KeyChoice, shards: int) -> Work:
        if choice.key is None or name not in self.models:
            return unsharded_work(self.demands[name], shards, choice.place)
        return self.models[name].work(choice.key, shards, self.zone_layout(name, choice, shards))

    def _join_terms(self) -> Iterable[Term]:
        for join in chain.from_iterable(self.demands.values()):
            if join.outer and join.outer.shape.collection in self.demands:
                names = join.shape.collection, join.outer.shape.collection
                yield Term(names, [join], partial(self._join_work, join, join.outer))

    def _join_work(self, join: Demand, outer: Demand, choices: Choices, shards: int) -> Work:
        """The part of a $lookup's work that depends on the keys of both its collections.

        The joined collection's term has counted every query as if it came from another shard. This corrects
        that, and so it can be negative.
        """
        joined, source = join.shape.collection, outer.shape.collection
        joined_choice, source_choice = choices
        visits = self._modelled(joined, joined_choice, shards).visits[self.demands[joined].index(join)]
        senders = self._modelled(source, source_choice, shards).visits[self.demands[source].index(outer)]
        zones = joined_choice.zones if joined_choice.zones == source_choice.zones else None
        row, queries, home = np.zeros(shards), visits * join.cost.as_queries, joined_choice.place % shards
        if zones and join.example.options["on"].get(zones.link.field(joined)) == zones.link.field(source):
            # Zones keep both sides on one shard, so no query crosses the network after all.
            row = costs.SHARDED * (queries - costs.REMOTE_JOIN * visits)
        elif joined_choice.key:  # The shards that send the queries pay too.
            row = costs.SHARDED * costs.REMOTE_JOIN * visits.sum() * senders / senders.sum()
        elif source_choice.key or senders[home] < senders.sum():
            # The other shards send their documents to the one that has the joined collection.
            row[home] = queries[home] + costs.PIPELINE * (senders.sum() - senders[home])
        work = Work.of_rows(row[None], np.zeros((1, shards)), np.zeros(shards))
        return replace(work, reading=np.array([float(join.grows_with_data)]))

    def _commit_terms(self) -> Iterable[Term]:
        for kind, names in enumerate(self.commits.collections):
            yield Term(names, [kind], partial(self._commit_work, kind))

    def _commit_work(self, kind: int, choices: Choices, shards: int) -> Work:
        work = self.commits.work(kind, self._participants_in(kind, choices, shards))
        return work.times([costs.SHARDED if any(choice.key for choice in choices) else 1])

    def _participants_in(self, kind: int, choices: Choices, shards: int) -> Participants:
        pairs = zip(self.commits.collections[kind], choices, strict=True)
        parts = [self._participants(name, choice, shards)[kind] for name, choice in pairs]
        return Participants(*np.any(parts, axis=0))

    def _participants_of(self, name: str, choice: KeyChoice, shards: int) -> dict[int, Participants]:
        if choice.key is None or name not in self.models:
            return self.commits.unsharded(name, shards, choice.place)
        zones = self.zone_layout(name, choice, shards)
        return self.commits.sharded(name, self.models[name], choice.key, shards, zones)

    def _zone_starts(self, zones: Zones, shards: int) -> list[Any]:
        """The values at which the second and later zones begin, so that all hold equally much."""
        if zones.split_at:
            return list(zones.split_at)
        if zones.hashed:
            return list(hash_cuts(shards))
        weights: dict[Any, float] = defaultdict(float)
        values = {}
        for name, linked in zones.link.members:
            if (model := self.models.get(name)) and (column := model.columns.get(linked)):
                drawn = np.random.default_rng(0).permutation(column.ranks)[: ENOUGH * MOST_SHARDS]
                for rank, count in zip(*np.unique(drawn, return_counts=True), strict=True):
                    value = column.value_at(rank, hashed=False)
                    values[sort_key(value)] = value
                    weights[sort_key(value)] += count / len(drawn) * model.projected_bytes
        places = sorted(weights)
        cuts = even_cuts([0, *accumulate(weights[place] for place in places)], shards)
        starts = (values[places[cut]] for cut in cuts)
        return [start for start in starts if not isinstance(start, Mapping)]
