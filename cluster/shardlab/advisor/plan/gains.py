"""What keeps the busiest shard busy, and what the plan would carry if that were cured. Pure."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from shardlab.advisor.inputs.examples import subject_of
from shardlab.advisor.judging.causes import DETOUR, IN_ORDER, UNORDERED
from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.judging.ranking import ABOUT_EQUAL
from shardlab.advisor.model import costs
from shardlab.advisor.model.database import COMMITS, ClusterWork
from shardlab.advisor.plan.results import Problem
from shardlab.workload.operation import Shape

_CACHE = "Cache what seldom changes. From 8.0, moveCollection can give each of them another shard."
_NEW_FIELD = "Give new documents a field with many evenly used values, for the key."
_DIVIDE = "Cache its busiest documents, or divide each of them into several."
_NO_VIEW = "Send a view's pipeline to the collection itself. Read a time series in fewer, larger queries."


class Gains:
    def __init__(self, decisions: Decisions) -> None:
        self._decisions, self._measure, database = decisions, decisions.measure, decisions.measure.database
        # By a part's name and a row in it.
        self._demands = {
            (name, row): each for name, own in database.demands.items() for row, each in enumerate(own)
        }
        self._alone = {place: each.work for place, each in self._demands.items()}
        self._alone |= {
            (COMMITS, row): each * costs.COMMIT for row, each in enumerate(database.commits.counts)
        }

    def of_shape(self, shape: Shape) -> float | None:
        return self._cured([place for place, each in self._demands.items() if each.origin is shape])

    def of_transaction(self, kind: int) -> float | None:
        return self._cured([(COMMITS, kind)])

    def problems(self) -> Iterator[Problem]:
        """Work that lies on few shards, which no replay shows as a fault."""
        measure = self._measure
        left = [place for place in self._demands if not self._decisions.choice(place[0]).key]
        if len(left) < len(self._demands) and (gain := self._cured(left)):
            names = sorted(dict(left), key=measure.work_share, reverse=True)
            effect = (
                f"They lie on the primary shard, with {sum(map(measure.work_share, names)):.0%} of all work."
            )
            subject, shapes = f"operations on {', '.join(names)}", measure.origins(names)
            yield measure.problem("primary-shard", subject, shapes, effect, _CACHE, gain)
        for (name, row), each in self._demands.items():
            if each.origin and self._decisions.choice(name).key and name in measure.advice:
                yield from self._of_sharded(name, row, each.origin)

    def as_ordered(self) -> float | None:
        """The speed-up while the application's batches stay ordered, if that is less."""
        load = self._decisions.load
        more = sum(map(self._cost_of_order, self._demands)) / self._measure.shards
        speedup = load.one_server / (float(load.by_shard.max()) + more) if more else load.speedup
        return speedup if speedup * ABOUT_EQUAL < load.speedup else None

    def _cost_of_order(self, place: tuple[str, int]) -> float:
        inserts = self._decisions.load.parts[place[0]].inserts
        return self._demands[place].cost_of_order(inserts) if inserts else 0

    def _of_sharded(self, name: str, row: int, origin: Shape) -> Iterator[Problem]:
        measure, demand, work = self._measure, self._demands[name, row], self._decisions.load.parts[name]
        problem = partial(measure.problem, subject=subject_of(origin), shapes=[origin])
        if self._cost_of_order((name, row)) > demand.work and self.as_ordered():
            yield problem("wide", effect=IN_ORDER, remedy=UNORDERED)
        share = work.busiest([row]) / (work.total([row]) or 1)
        is_detour = 2 * costs.SHARDED * measure.advice[name].model.detour(demand) > work.busiest([row])
        if is_detour and (gain := self._cured([(name, row)])):
            yield problem("primary-shard", effect=DETOUR, remedy=_NO_VIEW, gain=gain)
        elif share >= min(2 / measure.shards, 3 / 4) and (gain := self._cured([(name, row)])):
            effect = f"One of {measure.shards} shards takes {share:.0%} of its work."
            yield problem(
                "hot", effect=effect, remedy=_NEW_FIELD if origin.kind == "insert" else _DIVIDE, gain=gain
            )

    def obstacle(self, shards: int) -> str:
        """What adds most to the busiest of so many shards, as a clause."""
        load = self._measure.load(self._decisions.design, shards)
        over = {
            name: each.rows[:, load.by_shard.argmax()] + each.roaming for name, each in load.parts.items()
        }
        for (name, row), work in self._alone.items():
            over[name][row] -= work / shards
        name = max(over, key=lambda name: over[name].sum())
        key, zones = self._decisions.choice(name)
        if name == COMMITS:
            return "transactions " + ("cross shards" if load.crossing.max() > 1 / 2 else "fall on few shards")
        if key is None:
            return f"{name} stays on one shard"
        row = int(over[name].argmax())
        shape, visits = self._demands[name, row].shape, load.parts[name].visits[row]
        if name in self._measure.advice and self._measure.advice[name].model.detour(self._demands[name, row]):
            return f"{subject_of(shape)} first asks the primary shard"
        if visits.sum() > 2 * shape.count:
            return f"{subject_of(shape)} asks {'every shard' if len(set(visits)) == 1 else 'many shards'}"
        return (
            f"zones keep each {key.fields[0]} on one shard"
            if zones
            else f"{subject_of(shape)} falls on few shards"
        )

    def _cured(self, places: list[tuple[str, int]]) -> float | None:
        """The speed-up if these cost what they do on one server, evenly shared. None for no gain."""
        load = self._decisions.load
        parts = dict(load.parts)
        for name, row in places:
            own = {each: getattr(parts[name], each).copy() for each in ("rows", "roaming", "variances")}
            own["rows"][row] = costs.SHARDED * self._alone[name, row] / self._measure.shards
            own["roaming"][row] = own["variances"][row] = 0
            parts[name] = replace(parts[name], **own)
        speedup = ClusterWork(parts, load.one_server, load.crossing).speedup
        return round(speedup, 2) if speedup > load.speedup * ABOUT_EQUAL else None
