"""What keeps the busiest shard busy, and what the plan would carry if that were cured. Pure."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shardlab.advisor.inputs.examples import subject_of
from shardlab.advisor.judging.ranking import ABOUT_EQUAL
from shardlab.advisor.model import costs
from shardlab.advisor.model.database import COMMITS, Load
from shardlab.advisor.plan.decisions import Decisions
from shardlab.advisor.plan.results import Problem, ProblemKind
from shardlab.workload.operation import Shape

Rows = list[tuple[str, int]]  # Of a load: each is a part's name, and a row in it.


class Gains(NamedTuple):
    decisions: Decisions

    def of_shape(self, shape: Shape) -> float | None:
        demands = self.decisions.measure.database.demands
        return self._cured(
            [
                (name, row)
                for name in demands
                for row, each in enumerate(demands[name])
                if each.origin is shape
            ]
        )

    def of_transaction(self, kind: int) -> float | None:
        return self._cured([(COMMITS, kind)])

    def problems(self) -> Iterator[Problem]:
        """Work that lies on few shards, which no replay shows as a fault."""
        decisions, measure = self.decisions, self.decisions.measure
        demands, total = measure.database.demands, sum(each.count for each in measure.workload.shapes) or 1
        left = [name for name in demands if demands[name] and not decisions.choice(name).key]
        gain = self._cured([(name, row) for name in left for row in range(len(demands[name]))])
        if gain and any(each.key for each in decisions.design.values()):
            left.sort(key=measure.work_share, reverse=True)
            shapes = [each.origin for name in left for each in demands[name] if each.origin]
            effect = (
                "Unsharded collections lie on their database's primary shard, with "
                f"{sum(map(measure.work_share, left)):.0%} of all work."
            )
            remedy = (
                "Cache what seldom changes. From 8.0, moveCollection can give each of them another shard."
            )
            yield _problem(
                "primary-shard", f"operations on {', '.join(left)}", shapes, total, effect, remedy, gain
            )
        for name in (name for name in demands if name not in left):
            work = decisions.load.parts[name]
            for row, each in enumerate(demands[name]):
                share = work.busiest([row]) / (work.total([row]) or 1)
                if each.origin and share * measure.shards >= 2 and (gain := self._cured([(name, row)])):
                    effect = f"One of {measure.shards} shards takes {share:.0%} of its work."
                    remedy = (
                        "Give new documents a field with many evenly used values, for the key."
                        if each.shape.kind == "insert"
                        else "Cache its busiest documents, or divide each of them into several."
                    )
                    yield _problem("hot", subject_of(each.origin), [each.origin], total, effect, remedy, gain)

    def obstacle(self, shards: int) -> str:
        """What adds most to the busiest of so many shards, as a clause."""
        decisions, measure = self.decisions, self.decisions.measure
        load = measure.load(decisions.design, shards)
        busiest = load.by_shard.argmax()
        excess = {
            (name, row): part.rows[row, busiest] + part.roaming[row] - self._alone(name, row) / shards
            for name, part in load.parts.items()
            for row in range(len(part.rows))
        }
        name = max(load.parts, key=lambda name: sum(each for (own, _), each in excess.items() if own == name))
        if name == COMMITS:
            return (
                "transactions cross shards"
                if load.crossing.max() > 1 / 2
                else "transactions fall on few shards"
            )
        if not (key := decisions.choice(name).key):
            return f"{name} stays on one shard"
        row = max(range(len(load.parts[name].rows)), key=lambda row: excess[name, row])
        demand, visits = measure.database.demands[name][row], load.parts[name].visits[row]
        if visits.sum() > 2 * demand.shape.count:
            return f"{subject_of(demand.shape)} asks {'many shards' if np.ptp(visits) else 'every shard'}"
        if decisions.choice(name).zones:
            return f"zones keep each {key.fields[0]} on one shard"
        return f"{subject_of(demand.shape)} falls on few shards"

    def _alone(self, name: str, row: int) -> float:
        database = self.decisions.measure.database
        return (
            float(database.commits.counts[row] * costs.COMMIT)
            if name == COMMITS
            else database.demands[name][row].work
        )

    def _cured(self, rows: Rows) -> float | None:
        """The speed-up if these cost what they do on one server, evenly shared. None for no gain."""
        load = self.decisions.load
        parts = dict(load.parts)
        for name, row in rows:
            work, roaming, variances = (
                each.copy() for each in (parts[name].rows, parts[name].roaming, parts[name].variances)
            )
            work[row], roaming[row], variances[row] = (
                costs.SHARDED * self._alone(name, row) / work.shape[1],
                0,
                0,
            )
            parts[name] = replace(parts[name], rows=work, roaming=roaming, variances=variances)
        speedup = Load(parts, load.one_server, load.crossing).speedup
        return round(speedup, 2) if speedup > load.speedup * ABOUT_EQUAL else None


def _problem(
    kind: ProblemKind, subject: str, shapes: list[Shape], total: float, effect: str, remedy: str, gain: float
) -> Problem:
    count = sum(each.count for each in shapes)
    problem = Problem(
        kind=kind,
        subject=subject,
        count=round(count),
        share=min(1, count / total),
        evidence="modelled",
        effect=effect,
        remedy=remedy,
        speedup_if_cured=gain,
    )
    return problem.sent_by(shapes)
