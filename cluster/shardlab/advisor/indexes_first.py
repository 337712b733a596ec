"""Indexes are the cheapest cure, so they are chosen first.

Keys are then judged against a server that has them, and the shards get no credit for an index's gain.
"""

from collections import defaultdict
from contextlib import ExitStack
from typing import NamedTuple

from msgspec.structs import replace

from shardlab.advisor.advising import MEASURED_DOCUMENTS, CopyPair, modelled_if_it_fails
from shardlab.advisor.judging.measure import Measure
from shardlab.advisor.judging.ranking import NOISE
from shardlab.advisor.lab.cluster import RunningLab, measuring_lab
from shardlab.advisor.lab.copy import LabCopy
from shardlab.advisor.lab.correcting import measure_indexes
from shardlab.advisor.lab.efforts import Efforts
from shardlab.advisor.lab.indexing import IndexTrial, TriedIndex, suspects_in
from shardlab.advisor.lab.measuring import Race
from shardlab.advisor.lab.requests import Kind, Requests
from shardlab.advisor.model.demands import Demand, examined_by
from shardlab.harness.work_meter import MeasuredSpeedup, WorkMeter
from shardlab.progress import Progress


class Indexed(NamedTuple):
    measure: Measure  # With the indexes, and their gain as its `gain_without_shards`.
    lab: RunningLab  # The one to go on measuring in.
    indexes: tuple[TriedIndex, ...] = ()
    measured: MeasuredSpeedup | None = None  # What they gained on the sample.


def with_useful_indexes(
    today: Measure, lab: RunningLab, stack: ExitStack, progress: Progress, *, skip_measurement: bool
) -> Indexed:
    """It has none if together they gain less than a measurement can tell."""
    if not (suspects := suspects_in(today)):
        return Indexed(today, lab)
    shards = None
    if not skip_measurement:
        with modelled_if_it_fails("Indexes' gains", progress):
            shards = stack.enter_context(measuring_lab(lab, today.goal.version, progress))
    can_race, shards = shards is not None, shards or lab
    progress.say("Trying indexes in the lab")
    copy = CopyPair(shards, today, {}, progress, MEASURED_DOCUMENTS).unsharded
    trial = IndexTrial(today, suspects, copy)
    if not trial.kept:
        return Indexed(today, shards)
    sampled = dict(today.with_views)
    for tried in trial.kept:
        sampled[tried.collection] = sampled[tried.collection].with_indexes([tried.built])
    workload = replace(today.workload, shapes=trial.shapes())
    indexed = Measure(sampled, workload, today.goal, today.sorter, Efforts(lab, sampled), like=today)
    gain = today.database.one_server / indexed.database.one_server
    measured = None
    if can_race and gain >= NOISE:
        with modelled_if_it_fails("Indexes' gains", progress):
            measured, gain = _raced(today, indexed, copy, progress)
    if gain < NOISE:
        return Indexed(today, shards)
    indexed.database.gain_without_shards = gain
    return Indexed(indexed, shards, tuple(trial.kept), measured)


def _raced(
    today: Measure, indexed: Measure, copy: LabCopy, progress: Progress
) -> tuple[MeasuredSpeedup, float]:
    """`copy` has the indexes."""
    lab = copy.lab
    assert lab.cluster
    without = CopyPair(lab, today, {}, progress, MEASURED_DOCUMENTS).unsharded
    requests = Requests(indexed, copy, {})
    race = Race(requests, without, copy, WorkMeter(lab.cluster, lab.stack))
    fewer = _fewer_examined(today, indexed)
    helped: dict[Kind, float] = defaultdict(float)
    for kind in requests.kinds:
        for item, part in kind.items.items():
            if isinstance(item, Demand) and (documents := fewer.get(item, 0)) > 0:
                helped[kind] += part * documents / kind.count
    return measure_indexes(race, indexed.database, helped, progress)


def _fewer_examined(today: Measure, indexed: Measure) -> dict[Demand, float]:
    """For the first demand of each shape, how many fewer documents all its operations will examine."""
    before, after = (
        {id(shape): demands for shape, demands in measure.database.by_shape()} for measure in (today, indexed)
    )
    fewer = {}
    for old, new in zip(today.workload.shapes, indexed.workload.shapes, strict=True):
        if id(old) in before:
            saved = examined_by(old, before[id(old)]) - examined_by(new, after[id(new)])
            fewer[after[id(new)][0]] = old.count * saved
    return fewer
