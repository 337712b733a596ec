"""The one path from samples and a workload to advice. `compare`, `scenario` and `plan` all take it.

The model proposes a design, and real shards have the last word on what it gains.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property

from shardlab.advisor.inputs.collections import Sampled
from shardlab.advisor.inputs.goal import Goal
from shardlab.advisor.inputs.trust import as_evidence, tells_the_gain
from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.judging.measure import Measure
from shardlab.advisor.judging.ranking import ABOUT_EQUAL, NOISE
from shardlab.advisor.judging.search import best_design
from shardlab.advisor.judging.wording import measurement_notes
from shardlab.advisor.lab.cluster import LabLostError, RunningLab, measuring_lab
from shardlab.advisor.lab.copy import LabCopy
from shardlab.advisor.lab.correcting import measure_and_correct
from shardlab.advisor.lab.efforts import Efforts
from shardlab.advisor.lab.measuring import Race
from shardlab.advisor.lab.requests import Requests
from shardlab.advisor.model.database import Design
from shardlab.advisor.model.indexes import index_for
from shardlab.advisor.model.survey import server_sorter
from shardlab.advisor.plan.writing import file_of
from shardlab.advisor.results import Measurement
from shardlab.common.waiting import brief
from shardlab.errors import ShardlabError
from shardlab.harness.work_meter import MEASURED_SHARDS, WorkMeter
from shardlab.progress import Progress
from shardlab.workload.operation import Workload

MEASURED_DOCUMENTS = 24_000  # In each copy, shared by the collections that the workload uses.


def model_of(lab: RunningLab, sampled: Mapping[str, Sampled], workload: Workload, goal: Goal) -> Measure:
    """The lab's server sorts and hashes the values, and counts what operations examine."""
    evidence = as_evidence(workload, sampled)
    return Measure(sampled, evidence, goal, server_sorter(lab.desk), Efforts(lab, sampled))


class CopyPair:
    """The user's collections in one lab: unsharded, and under a design. Each is built when it is needed."""

    def __init__(
        self, lab: RunningLab, measure: Measure, design: Design, progress: Progress, documents: int
    ) -> None:
        """Each copy holds about so many `documents`."""
        self.lab, self._measure, self._design, self._progress = lab, measure, design, progress
        used = [name for name in measure.sampled if measure.database.demands.get(name)]
        self._counts = {
            name: max(len(collection.picks), documents // len(used) if name in used else 0)
            for name, collection in measure.sampled.items()
        }

    @cached_property
    def unsharded(self) -> LabCopy:
        return self._built({})

    @cached_property
    def planned(self) -> LabCopy:
        self._progress.say("Building the plan in the lab")
        return self._built(self._design)

    def _built(self, design: Design) -> LabCopy:
        measure = self._measure
        sampled = {name: Sampled(schema) for name, schema in measure.schemas.items()}
        sampled |= {name: _with_query_indexes(name, measure) for name in measure.sampled}
        copy = LabCopy(self.lab, sampled)
        copy.create_all(sampled)
        copy.apply(file_of(measure, design, MEASURED_SHARDS, with_values=True))
        copy.load_samples(self._counts)
        return copy


def _with_query_indexes(name: str, measure: Measure) -> Sampled:
    """A written-down query is taken to have an index, so that an index's gain is not credited to a key."""
    sampled = measure.sampled[name]
    written = (demand.example for demand in measure.database.demands.get(name, ()) if demand.shape.name)
    present = {index.parts for index in sampled.schema.all_indexes}
    wanted = {index.parts: index for index in map(index_for, written) if index and index.parts not in present}
    return sampled.with_indexes(list(wanted.values()))


class Verdict:
    """The decisions, after real shards have measured them and perhaps changed them."""

    def __init__(
        self, decisions: Decisions, lab: RunningLab, stack: ExitStack, progress: Progress, *, skip: bool
    ) -> None:
        """Measures, and may change `decisions`. A cluster that it starts lasts until `stack` closes."""
        self._decisions, self._progress = decisions, progress
        self.measured: Measurement | None = None
        self.copies: CopyPair | None = None  # Those that were measured.
        self.notes: list[str] = []
        if skip:
            self.notes.append(
                "Nothing was measured, as --skip-measurement asked. Speed-ups are only modelled."
            )
        elif _is_worth_measuring(decisions):
            with modelled_if_it_fails("Speed-ups", progress, self.notes):
                self._measure_on(
                    stack.enter_context(measuring_lab(lab, decisions.measure.goal.version, progress))
                )
        self.notes += measurement_notes(self.measured) if self.measured else ()

    def _measure_on(self, lab: RunningLab) -> None:
        assert lab.cluster
        meter = WorkMeter(lab.cluster, lab.stack)
        self.copies, self.measured = self._measured(lab, meter)
        if self.measured.corrected:
            with modelled_if_it_fails("Rival keys", self._progress, self.notes):
                self._measure_rival(lab, meter)

    def _measure_rival(self, lab: RunningLab, meter: WorkMeter) -> None:
        """With the corrected costs, a close rival may now be ahead. It must prove that on the shards too."""
        decisions, measure = self._decisions, self._decisions.measure
        rival = best_design(measure, decisions.options, decisions.present)
        if decisions.score.is_near(rival.score(), NOISE):
            return
        self._progress.say("The corrected model prefers other keys, so those are measured too")
        first, corrections, score = decisions.design, measure.database.corrections, decisions.score
        rival_won = False
        try:
            decisions.adopt(rival.design | decisions.unjudged)
            second = self._measured(lab, meter) if decisions.uses_shards else (None, None)
            rival_won = not score.is_near(decisions.score, ABOUT_EQUAL)
        finally:
            if not rival_won:  # Also if it could not be measured: `measured` is still the first design's.
                measure.database.correct(corrections)
                decisions.adopt(first)
        if rival_won:
            self.copies, self.measured = second
            # What was learnt of the first keys still holds, and keeps them from looking better again.
            latest = measure.database.corrections
            measure.database.correct(replace(latest, spread={**corrections.spread, **latest.spread}))
            decisions.adopt(decisions.design)
            self.notes.append("The model's first choice of keys measured worse than this one.")

    def _measured(self, lab: RunningLab, meter: WorkMeter) -> tuple[CopyPair, Measurement]:
        decisions, measure = self._decisions, self._decisions.measure
        copies = CopyPair(lab, measure, decisions.design, self._progress, MEASURED_DOCUMENTS)
        planned = copies.planned
        requests = Requests(measure, planned, decisions.keys)
        race = Race(requests, copies.unsharded, planned, meter)
        measured = measure_and_correct(race, measure.database, decisions.design, self._progress)
        decisions.adopt(decisions.design)
        return copies, measured


@contextmanager
def modelled_if_it_fails(what: str, progress: Progress, notes: list[str] | None = None) -> Iterator[None]:
    """Advice goes on without a measurement, as on a system whose servers do not tell their CPU time."""
    try:
        yield
    except LabLostError:
        raise
    except ShardlabError as error:
        warning = f"{what} are only modelled, since they could not be measured: {brief(error)}"
        progress.warn(warning)
        if notes is not None:
            notes.append(warning)


def _is_worth_measuring(decisions: Decisions) -> bool:
    """Not without a workload, a key or a move, and not for a key that `compare` will not recommend."""
    measure = decisions.measure
    if measure.goal.only and (key := decisions.choice(measure.goal.only).key):
        return bool(measure.workload.shapes) and measure.advice[measure.goal.only].rating(key) != "poor"
    return tells_the_gain(measure.workload) and bool(decisions.keys or decisions.moved)
