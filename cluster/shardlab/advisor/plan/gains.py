"""What keeps the busiest shard busy, and what the plan would carry if that were cured. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from shardlab.advisor.inputs.examples import quoted_title, subject_of
from shardlab.advisor.inputs.trust import tells_the_gain
from shardlab.advisor.judging.causes import DETOUR, IN_ORDER, UNORDERED
from shardlab.advisor.judging.decisions import MEMORY, Decisions
from shardlab.advisor.judging.ranking import ABOUT_EQUAL
from shardlab.advisor.model import costs
from shardlab.advisor.model.chance import RARE
from shardlab.advisor.model.database import UNSHARDED, Item
from shardlab.advisor.model.demands import Demand
from shardlab.advisor.model.work import Load
from shardlab.advisor.plan.results import Problem, ProblemKind
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.operation import Shape

_NEW_FIELD = "Give new documents a field with many evenly used values, for the key."
_NO_VIEW = "Send a view's pipeline to the collection itself. Read a time series in fewer, larger queries."


class Gains:
    def __init__(self, decisions: Decisions) -> None:
        self._decisions, self._measure = decisions, decisions.measure
        self._database = database = decisions.measure.database
        self._demands_of = {id(shape): demands for shape, demands in database.by_shape()}

    def demands_of(self, shapes: Iterable[Shape]) -> list[Demand]:
        return [demand for shape in shapes for demand in self._demands_of.get(id(shape), ())]

    def origins(self, names: Iterable[str]) -> list[Shape]:
        """The workload's shapes that reach these collections."""
        demands = (demand for name in names for demand in self._database.demands.get(name, ()))
        return list({id(demand.origin): demand.origin for demand in demands if demand.origin}.values())

    def share(self, items: Iterable[Item]) -> float:
        """Their part of one server's work."""
        return min(1, self._load(items, alone=True).total / (self._database.one_server or 1))

    def problem(
        self,
        kind: ProblemKind,
        subject: str,
        shapes: Sequence[Shape],
        effect: str,
        remedy: str,
        gain: float | None = None,
    ) -> Problem:
        """A problem that the model found in these shapes. Without a remedy, no gain is promised."""
        return Problem(
            kind=kind,
            subject=subject,
            count=round(sum(shape.count for shape in shapes)),
            share=self.share(self.demands_of(shapes)),
            evidence="modelled",
            effect=effect,
            remedy=remedy,
            speedup_if_cured=gain if remedy and tells_the_gain(self._measure.workload) else None,
            applications=list(dict.fromkeys(name for shape in shapes for name in shape.applications)),
            comments=list(dict.fromkeys(comment for shape in shapes for comment in shape.comments)),
        )

    def if_spread(self, items: Sequence[Item]) -> float | None:
        """The speed-up if these cost what they do on one server, evenly shared. None if that is no gain."""
        shards = self._measure.shards
        even = np.full(shards, costs.SHARDED * self._load(items, alone=True).total / shards)
        spread = Load(seen=even, expected=even, variance=0, skew=0, roaming=0, ordering=0)
        return self._gain(self._decisions.draft.load() - self._load(items) + spread)

    def if_cached(self, items: Sequence[Item]) -> float | None:
        """The speed-up if these no longer reached the database."""
        return self._gain(self._decisions.draft.load() - self._load(items))

    def problems(self) -> Iterator[Problem]:
        """Broken limits, and work that lies on few shards. No replay shows these as faults."""
        decisions = self._decisions
        for name, text in decisions.broken_limits(decisions.design):
            shapes = self.origins([name])
            yield self.problem("broken-limit", name, shapes, text, self._way_around(name))
        yield from map(self._blocked, decisions.blocked)
        if decisions.uses_shards:
            yield from self._of_unsharded()
        for name, key in decisions.keys.items():
            yield from self._of_reordering(name, key)
            if name in self._measure.advice:
                for demand in self._database.demands[name]:
                    yield from self._of_sharded(name, demand)

    def obstacle(self, shards: int) -> str:
        """What adds most to the busiest of so many shards, as a clause."""
        design, database = self._decisions.design, self._database
        busiest = database.load(design, shards).by_shard().argmax()

        def excess(item: Item) -> float:
            load = self._load([item], shards)
            return float(load.seen[busiest] + load.roaming - self._load([item], alone=True).total / shards)

        excesses: dict[str, dict[Item, float]] = defaultdict(dict)  # By collection, and "" for the commits.
        for item in database.rows_of:
            excesses[item.shape.collection if isinstance(item, Demand) else ""][item] = excess(item)
        name = max(excesses, key=lambda name: sum(excesses[name].values()))
        worst = max(excesses[name], key=lambda item: excesses[name][item])
        key, zones, _ = design.get(name, UNSHARDED)
        if not isinstance(worst, Demand):
            crosses = database.crossing(worst, design, shards) > 1 / 2
            return "transactions cross shards" if crosses else "transactions fall on few shards"
        if key is None:
            return f"{name} stays on one shard"
        visits = database.work(name, design[name], shards).visits[database.demands[name].index(worst)]
        if database.models[name].detour(worst):
            return f"{subject_of(worst.shape)} first asks the primary shard"
        if visits.sum() > 2 * worst.shape.count:
            asked = "every shard" if len(set(visits)) == 1 else "many shards"
            return f"{subject_of(worst.shape)} asks {asked}"
        if zones:
            return f"zones keep each {key.fields[0]} on one shard"
        return f"{subject_of(worst.shape)} falls on few shards"

    def _load(self, items: Iterable[Item], shards: int | None = None, *, alone: bool = False) -> Load:
        """Under the plan, or `alone` on one unsharded server."""
        design, shards = ({}, 1) if alone else (self._decisions.design, shards or self._measure.shards)
        return self._database.load_of(items, design, shards)

    def _gain(self, load: Load) -> float | None:
        is_nothing_left = load.total < RARE * self._database.one_server
        if is_nothing_left or not tells_the_gain(self._measure.workload):
            return None
        speedup = self._database.speedup(load)
        return round(speedup, 2) if speedup > self._decisions.speedup * ABOUT_EQUAL else None

    def _way_around(self, name: str) -> str:
        """A limit is broken only where every key that was allowed breaks one."""
        if name == MEMORY:
            return "Give each shard more memory, or plan for more shards."
        if name in self._decisions.allowed:
            return "Pin another key, or leave out --key to have one chosen."
        if name in self._decisions.blocked:
            return self._blocked(name).remedy
        if name in self._measure.advice:
            return f"Every key that {name} can have breaks a limit. {_NEW_FIELD}"
        return ""

    def _blocked(self, name: str) -> Problem:
        schema, (forbidden, alternative) = self._measure.schemas[name], self._decisions.blocked[name]
        in_the_way = {obstacle.index for obstacle in schema.obstacles(forbidden.key)}
        remedies = [
            f"To allow {forbidden.key}, keep {', '.join(index.fields)} unique in a collection of its own. "
            f"Store each value as an _id there, in the same transaction, and make {index.name} a plain "
            "index. Any simpler change to it loses that guarantee: MongoDB would accept the same value twice."
            for index in schema.binding_indexes
            if index.name in in_the_way
        ]
        refused = self._measure.advice[name].limits.refused(forbidden.key)
        titles = " and ".join(quoted_title(demand.shape) for demand in refused)
        change = f"To allow {forbidden.key}, rewrite {titles}. Then plan again."
        effect, remedy = why_blocked(self._decisions, name), " ".join(remedies) or change
        gain = round(alternative.speedup, 2)
        return self.problem("limit", f"the key of {name}", self.origins([name]), effect, remedy, gain)

    def _of_reordering(self, name: str, key: ShardKey) -> Iterator[Problem]:
        for old, new in self._measure.schemas[name].reorderings(key).items():
            effect = (
                f"It forbids the key {key}. The plan builds a unique index on {new}, which keeps the same "
                "documents out, and then makes this one plain."
            )
            remedy = f"Declare the unique index as {new} in the application. Creating the old one would fail."
            yield self.problem("unique-order", f"{name} index {old}", [], effect, remedy)

    def _of_unsharded(self) -> Iterator[Problem]:
        """Work that stays on one shard.

        Caching is advised only for what is never written, since it cannot go stale.
        """
        measure, demands = self._measure, self._database.demands
        left = [name for name in measure.sampled if not self._decisions.choice(name).key and demands[name]]
        left.sort(key=measure.work_share, reverse=True)
        tables = [name for name in left if measure.is_small_table(name)]
        for name in tables:
            effect = "It is small and never written, so it stays on one shard."
            remedy, gain = "Keep it in the application's memory.", self.if_cached(demands[name])
            yield self.problem(
                "primary-shard", f"reads of {name}", self.origins([name]), effect, remedy, gain
            )
        others = [name for name in left if name not in tables]
        if self.if_spread([demand for name in others for demand in demands[name]]):
            share = sum(map(measure.work_share, others))
            effect = f"Each lies whole on one shard. Together they take {share:.0%} of all work."
            yield self.problem(
                "primary-shard", f"operations on {', '.join(others)}", self.origins(others), effect, ""
            )

    def _of_sharded(self, name: str, demand: Demand) -> Iterator[Problem]:
        if (shape := demand.origin) is None:
            return
        subject, shards, load = subject_of(shape), self._measure.shards, self._load([demand])
        if load.ordering > demand.work and (gain := self._gain(self._decisions.draft.load().unordered())):
            yield self.problem("wide", subject, [shape], IN_ORDER, UNORDERED, gain)
        share = load.busiest() / (load.total or 1)
        detour = costs.SHARDED * self._database.models[name].detour(demand)
        is_hot = share >= min(2 / shards, 3 / 4)  # Twice an even share, or on two shards three quarters.
        if detour > load.busiest() / 2 and (gain := self.if_spread([demand])):
            yield self.problem("primary-shard", subject, [shape], DETOUR, _NO_VIEW, gain)
        elif is_hot and (gain := self.if_spread([demand])):
            if shape.kind == "insert":
                remedy = _NEW_FIELD
            elif shape.kind in costs.WRITES:
                remedy = (
                    "Divide each of its busiest documents into several, and write to one of them at random."
                )
            else:
                remedy = "" if self._measure.is_written(name) else "Cache its busiest documents."
            effect = f"One of {shards} shards takes {share:.0%} of its work."
            yield self.problem("hot", subject, [shape], effect, remedy, gain)


def why_blocked(decisions: Decisions, name: str) -> str:
    forbidden, _ = decisions.blocked[name]
    indexes = [obstacle.index for obstacle in decisions.measure.schemas[name].obstacles(forbidden.key)]
    why = f"the unique index {indexes[0]} forbids it." if indexes else forbidden.broken[0].text
    return f"{forbidden.key} would be a better key, but {why}"
