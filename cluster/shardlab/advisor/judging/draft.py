"""A design with its running sums, so that a change is scored by only the terms that it touches. Pure."""

import math
from collections import ChainMap, defaultdict
from copy import copy
from typing import NamedTuple

import numpy as np

from shardlab.advisor.judging.measure import Measure
from shardlab.advisor.judging.ranking import Score, lasting_gain, lifetime
from shardlab.advisor.model.database import UNSHARDED, Design, KeyChoice, Zones
from shardlab.advisor.model.survey import Shares
from shardlab.advisor.model.work import Load


class _Sums(NamedTuple):
    loads: dict[int, Load]  # By the number of shards.
    stored: Shares  # Bytes on each of the planned shards.
    refusals: int
    limits: int


class Draft:
    """Its methods take `changes`: other choices for some collections, which only `change` makes for good."""

    def __init__(self, measure: Measure, design: Design) -> None:
        self._measure, self._database = measure, measure.database
        self.design: dict[str, KeyChoice] = {}
        self._members: dict[Zones, frozenset[str]] = defaultdict(frozenset)
        loads = {shards: self._database.load({}, shards) for shards in lifetime(measure.shards)}
        self._sums = _Sums(loads, np.eye(measure.shards)[0] * measure.sizes.total, 0, 0)
        self.change(design)

    def choice(self, name: str) -> KeyChoice:
        return self.design.get(name, UNSHARDED)

    def copy(self) -> "Draft":
        twin = copy(self)
        twin.design, twin._members = dict(self.design), copy(self._members)
        return twin

    def change(self, changes: Design) -> None:
        changes = self._as_written(changes)
        self._sums = self._sums_with(changes)
        self._members.update(self._members_with(changes))
        self.design.update(changes)

    def score(self, changes: Design | None = None) -> Score:
        sums = self._sums_with(self._as_written(changes or {}))
        speedups = {shards: self._database.speedup(load.unordered()) for shards, load in sums.loads.items()}
        # In steps, so that a search is led towards less of it.
        overflow = math.ceil(max(0, round(sums.stored.max() / self._measure.most_stored, 9) - 1))
        return Score(lasting_gain(speedups, self._measure.shards), sums.refusals, overflow, sums.limits)

    def load(self, changes: Design | None = None) -> Load:
        """On the planned number of shards, as are the next two."""
        return self._sums_with(self._as_written(changes or {})).loads[self._measure.shards]

    def speedup(self, changes: Design | None = None) -> float:
        return self._database.speedup(self.load(changes))

    def fullest(self) -> float:
        """The most bytes on one shard."""
        return float(self._sums.stored.max())

    def _as_written(self, changes: Design) -> Design:
        """A plan has no zones for one collection alone, so a collection that would be so loses its zones."""
        written = {name: choice for name, choice in changes.items() if choice != self.choice(name)}
        for members in self._members_with(written).values():
            if len(members) == 1:
                (name,) = members
                written[name] = KeyChoice(written.get(name, self.choice(name)).key)
        return written

    def _members_with(self, changes: Design) -> dict[Zones, frozenset[str]]:
        """The new members of the zones that the changes touch."""
        members: dict[Zones, frozenset[str]] = {}
        for name, choice in changes.items():
            if old := self.choice(name).zones:
                members[old] = members.get(old, self._members[old]) - {name}
            if new := choice.zones:
                members[new] = members.get(new, self._members[new]) | {name}
        return members

    def _sums_with(self, changes: Design) -> _Sums:
        database, changed = self._database, ChainMap(dict(changes), self.design)
        loads, stored, refusals, limits = dict(self._sums.loads), *self._sums[1:]
        for term in dict.fromkeys(term for name in changes for term in database.terms_of[name]):
            old, new = term.choices(self.design), term.choices(changed)
            for shards in loads:
                loads[shards] += database.term_load(term, new, shards) - database.term_load(term, old, shards)
        for name in changes.keys() & self._measure.advice.keys():
            size = self._measure.sizes.projected[name]
            for sign, choice in ((-1, self.choice(name)), (1, changes[name])):
                stored = stored + sign * size * database.storage(name, choice, self._measure.shards)
                if choice.key:
                    own = self._measure.advice[name].of(choice.key).score
                    refusals, limits = refusals + sign * own.refusals, limits + sign * own.limits
        return _Sums(loads, stored, refusals, limits)
