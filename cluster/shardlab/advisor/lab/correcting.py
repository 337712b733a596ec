"""Holding the model to a measurement, and correcting its costs where the two differ.

The lab has only a sample, and runs only some requests. So the model is first asked about just that: the
requests that were sent, and the documents that they examined. What the lab could not show, such as the rest
of a long scan, keeps the cost that the log gave it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from shardlab.advisor.inputs.examples import subject_of
from shardlab.advisor.judging.causes import NOTABLE
from shardlab.advisor.judging.ranking import NOISE
from shardlab.advisor.lab.copy import LabCopy
from shardlab.advisor.lab.measuring import Race, Timed
from shardlab.advisor.lab.requests import Kind
from shardlab.advisor.model.database import Choices, Corrections, Database, Design, Item, Term
from shardlab.advisor.model.demands import Demand
from shardlab.advisor.model.work import Load
from shardlab.advisor.results import Measurement
from shardlab.harness.work_meter import MEASURED_SHARDS, MeasuredSpeedup
from shardlab.progress import Progress

_MOST_APART = 6  # Kinds of request that are timed on their own. The others are timed together.
_APART_MICROSECONDS = 80_000  # Of one server's work for each of those.
# Requests of each kind that an index helps, which take milliseconds without it, and of all others together.
_TIMED_SCANS, _TIMED_OTHERS = 20, 400


class SampleModel:
    """The model of what the lab ran."""

    def __init__(self, database: Database, design: Design, seen: Mapping[Item, float]) -> None:
        """`seen` is the part of an item's documents that it examined in the lab, where that is not all."""
        self._database, self._design, self._seen = database, design, seen

    def loads(self, counts: Mapping[Kind, float]) -> tuple[Load, Load]:
        """For so many requests of each kind: unsharded, and under the design."""
        shares: dict[Item, float] = defaultdict(float)
        for kind, count in counts.items():
            for item, part in kind.items.items():
                shares[item] += part * count / kind.count
        return self._load(shares, {}), self._load(shares, self._design)

    def speedup(self, counts: Mapping[Kind, float]) -> float:
        unsharded, planned = self.loads(counts)
        return unsharded.total / planned.busiest()

    def visible(self, term: Term, design: Design) -> dict[Item, float]:
        """The part of each item's work that the lab can show."""
        reading = self._database.term_work(term, term.choices(design), MEASURED_SHARDS).reading
        return {
            item: 1 - part * (1 - self._seen.get(item, 1))
            for item, part in zip(term.items, reading, strict=True)
        }

    def _load(self, shares: Mapping[Item, float], design: Design) -> Load:
        total = Load.none(MEASURED_SHARDS)
        for term in self._database.terms:
            if any(item in shares for item in term.items):
                visible = self.visible(term, design)
                work = self._database.term_work(term, term.choices(design), MEASURED_SHARDS)
                total += work.times([shares.get(item, 0) * visible[item] for item in term.items]).load()
        return total


def measure_and_correct(race: Race, database: Database, design: Design, progress: Progress) -> Measurement:
    """Leaves the database's model corrected, so that it gives what was measured."""
    database.correct(Corrections())
    measured, (sent, _, _) = race.mixed(progress)
    seen = dict(_seen_parts(race, list(sent), race.unsharded))
    model = SampleModel(database, design, seen)
    modelled = model.speedup(sent)
    if differs := not 1 / NOISE < modelled / measured.factor < NOISE:
        progress.say("Timing each kind of request, to correct the model")
        timings = [timed for group in _groups(model, list(sent)) if (timed := race.apart(*group))]
        database.correct(_corrections(database, design, model, timings))
    # The remaining error applies to as much of the busiest shard's work as the lab showed.
    as_logged = {kind: kind.count for kind in sent}
    shown = min(1, model.loads(as_logged)[1].busiest() / database.load(design, MEASURED_SHARDS).busiest())
    rest = 1 + shown * (model.speedup(sent) / measured.factor - 1)
    database.correct(replace(database.corrections, rest=rest))
    scaled = [
        item for item, part in seen.items() if isinstance(item, Demand) and item.origin and part < 1 / 2
    ]
    return Measurement(
        **{name: getattr(measured, name) for name in measured.__struct_fields__},
        modelled=round(modelled, 2),
        requests=sent.total(),
        replayed_work=round(min(1, model.loads(as_logged)[0].total / database.one_server), 2),
        scaled=list(dict.fromkeys(subject_of(demand.origin) for demand in scaled if demand.origin)),
        corrected=differs,
    )


def measure_indexes(
    race: Race, indexed: Database, helped: Mapping[Kind, float], progress: Progress
) -> tuple[MeasuredSpeedup, float]:
    """What new indexes gain on the sample, and what they will gain in production, where scans are longer.

    The race is between copies without and with them. `helped` tells how many fewer documents a request of
    each kind will examine in production. The lab gives the time that a document takes.
    """
    measured, (sent, _, with_them) = race.mixed(progress)
    all_kinds, saved, others = sum(kind.count for kind in race.kinds), 0.0, []
    for kind in list(race.kinds):
        if kind in helped and (seconds := race.time_per_document(kind, _TIMED_SCANS)):
            saved += kind.count * helped[kind] * seconds
        else:
            others.append(kind)
    # The others pay for the indexes' upkeep, and one of them may have got a worse query plan.
    if others and (timed := race.apart(others, _TIMED_OTHERS)):
        saved += sum(kind.count for kind in others) * (timed.unsharded - timed.planned) / timed.counts.total()
    # With the indexes too, the lab may show only a part of the work.
    model = SampleModel(indexed, {}, dict(_seen_parts(race, race.kinds, race.planned)))
    shown = min(1, model.loads({kind: kind.count for kind in race.kinds})[0].total / indexed.one_server)
    return measured, 1 + shown * saved / (all_kinds * with_them / sent.total())


def _seen_parts(race: Race, kinds: Sequence[Kind], copy: LabCopy) -> Iterator[tuple[Item, float]]:
    """For requests whose cost lies much in their documents: the part of those that the lab's copy has."""
    for kind in kinds:
        demands = [item for item in kind.items if isinstance(item, Demand)]
        reading = sum(demand.shape.count * demand.cost.reading for demand in demands)
        if kind.shape is None or reading < NOTABLE * sum(demand.work for demand in demands):
            continue
        in_production = (
            sum(demand.shape.count * demand.cost.examined for demand in demands) / kind.shape.count
        )
        if (in_lab := race.examined(kind, copy)) is not None and in_lab < in_production:
            yield from ((demand, in_lab / in_production) for demand in demands)


def _groups(model: SampleModel, kinds: Sequence[Kind]) -> Iterator[tuple[list[Kind], int]]:
    """Kinds to time together, and how many requests that takes.

    Transactions share their statements' costs.
    """

    def work(group: Sequence[Kind]) -> list[float]:
        return [load.total for load in model.loads({kind: kind.count for kind in group})]

    single = sorted((kind for kind in kinds if kind.shape), key=lambda kind: -max(work([kind])))
    transactions = [kind for kind in kinds if not kind.shape]
    for group in filter(
        None, [*([kind] for kind in single[:_MOST_APART]), single[_MOST_APART:], transactions]
    ):
        per_request = work(group)[0] / sum(kind.count for kind in group)
        yield group, int(np.clip(_APART_MICROSECONDS / per_request, 5, 200))


def _corrections(
    database: Database, design: Design, model: SampleModel, timings: Sequence[Timed]
) -> Corrections:
    """Each group's measured cost over its modelled one: on one server, and then for being sharded."""
    usable = [timed for timed in timings if min(timed.unsharded, timed.planned) > 0]
    modelled = [[load.total for load in model.loads(timed.counts)] for timed in usable]
    if not usable:
        return Corrections()
    # The lab's machine may be faster or slower than the log's, and that is no error.
    pace = sum(timed.unsharded for timed in usable) / sum(unsharded for unsharded, _ in modelled)
    error_alone: dict[Item, float] = {}
    error_sharded: dict[Item, float] = {}
    for timed, (unsharded, planned) in zip(usable, modelled, strict=True):
        for item in (item for kind in timed.counts for item in kind.items):
            error_alone[item] = timed.unsharded / unsharded / pace
            error_sharded[item] = (timed.planned / timed.unsharded) / (planned / unsharded)
    alone: dict[Item, float] = {}
    spread: dict[tuple[Item, Choices], float] = {}
    for term in database.terms:
        on_one, on_shards = model.visible(term, {}), model.visible(term, design)
        for item in error_alone.keys() & set(term.items):
            alone.setdefault(item, 1 + on_one[item] * (error_alone[item] - 1))
            if any(choice.key for choice in term.choices(design)):
                spread[item, term.choices(design)] = 1 + on_shards[item] * (error_sharded[item] - 1)
    return Corrections(alone, spread, median(spread.values()) if spread else 1)
