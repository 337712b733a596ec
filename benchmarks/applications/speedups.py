"""What the advised plan and an expert's plan really gain, and what `plan` reports."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.applications.deploying import AS_IT_IS, Deployments
from benchmarks.applications.recording import Recording
from benchmarks.applications.subjects import SUBJECTS, Serve, Subject
from benchmarks.figures import Figures, Target
from benchmarks.machine import SHARDLAB, run
from shardlab import Cluster
from shardlab.errors import ShardlabError
from shardlab.harness.work_meter import Spent, WorkMeter, speedup_of, stop_debug_spills
from shardlab.progress import Progress
from shardlab.sharding.plan_file import PlanFile, read_plan

_MOST_RUNS = 3
# The layouts take turns within a run, so that a change in the machine's pace falls on all alike.
_TURNS = 4
_FIRST_REFUSALS_SEED = 500  # No turn has these.
_TITLE = "Speed-up: unsharded CPU time over the busiest shard's"


@dataclass(frozen=True)
class Effort:
    runs: int  # Of the application, under each plan.
    plans: int  # How often `plan` is asked. The last plan is deployed.
    all_inputs: bool = False


def applications(runs: int, progress: Progress) -> Figures:
    runs, whole = min(runs, _MOST_RUNS), Figures(_TITLE)
    with TemporaryDirectory() as folder:
        for figures in measure(SUBJECTS.values(), Path(folder), Effort(runs, runs), progress):
            whole.values |= figures.values
            whole.targets += figures.targets
    return whole


def measure(
    subjects: Iterable[Subject], folder: Path, effort: Effort, progress: Progress
) -> Iterator[Figures]:
    """Each subject's inputs and advice stay in its own part of `folder`. Inputs there are used again."""
    for subject in subjects:
        progress.say(subject.name)
        figures, recording = Figures(_TITLE), Recording(subject, folder / subject.name)
        try:
            if not recording.is_whole:
                recording.record()
            # A new one, since a shard may tidy up after an earlier application for minutes.
            with Cluster.start(runtime="native", profile="ci", shards=subject.shards) as cluster:
                _measure_one(cluster, recording, effort, figures)
        except ShardlabError as error:
            progress.say(str(error))
            figures.targets.append(Target(f"{subject.name}, failed commands", 1, 0))
        yield figures


def _measure_one(cluster: Cluster, recording: Recording, effort: Effort, figures: Figures) -> None:
    subject = recording.subject
    best, *others = recording.inputs()
    others = others if effort.all_inputs else []

    def ask(kind: str, layout: str, *flags: str) -> PlanFile:
        plan, reported = _advice(cluster, recording, kind, flags)
        figures.record(f"{subject.name} {layout}", reported)
        return plan

    plans = {"unsharded": AS_IT_IS, "reference": read_plan(subject.reference)}
    for _ in range(effort.plans):
        plans["advised"] = ask(best, "advised")
    if "capture" in others:
        plans["capture"] = ask("capture", "capture")
    with ExitStack() as stack:
        deployments = Deployments(cluster, recording, stack)
        layouts = {layout: deployments.serving(plan) for layout, plan in plans.items()}
        meter = WorkMeter(cluster, stack)
        stop_debug_spills(*meter.shards)
        meter.rest()
        for number in range(effort.runs):
            for layout, measures in _one_run(layouts, meter, subject.requests, number).items():
                figures.record(f"{subject.name} {layout}", measures)
        if effort.plans:
            _judge_advice(figures, subject, plans["reference"])
        if "capture" in plans:
            _hold_near(figures, subject.name, "capture", "advised")
        for seed, kind in enumerate(others, _FIRST_REFUSALS_SEED):
            if kind not in plans:
                serve = deployments.serving_with_keys_of(ask(kind, kind, "--skip-measurement"))
                figures.record(f"{subject.name} {kind}", {"refused": serve(subject.requests // 4, seed)})
            _hold_refusals(figures, f"{subject.name} {kind}")


def _advice(
    cluster: Cluster, recording: Recording, kind: str, flags: Iterable[str]
) -> tuple[PlanFile, dict[str, float]]:
    """The plan from one kind of input, and what `plan` reports of it."""
    subject, out = recording.subject, recording.folder / f"{kind}.plan.yaml"
    size = ("--size", subject.application.size) if subject.application.size else ()
    given = (*recording.inputs()[kind], *size, "--for-shards", subject.shards, *flags)
    out.unlink(missing_ok=True)
    printed = run(SHARDLAB, "plan", *given, "--name", cluster.name, "--out", out, "--json")
    out.with_suffix(".json").write_text(printed)
    advice = json.loads(printed)
    collections = advice["collections"]
    reported = {
        "reported": next(
            (point["factor"] for point in advice["speedup"] if point["shards"] == subject.shards), None
        ),
        "modelled": (advice["measured"] or {}).get("modelled"),
        "indexes alone": (advice["without_sharding"] or {}).get("factor"),
        "indexes": sum(len(collection["indexes"]) for collection in collections),
        "moved": sum(bool(collection["key"] or collection["moves"]) for collection in collections),
    }
    return read_plan(out), {measure: value for measure, value in reported.items() if value is not None}


def _one_run(
    layouts: Mapping[str, Serve], meter: WorkMeter, requests: int, number: int
) -> dict[str, dict[str, float]]:
    spent: dict[Serve, list[Spent]] = {serve: [] for serve in layouts.values()}  # Layouts may share a copy.
    refused = dict.fromkeys(spent, 0)

    def take_turn(serve: Serve, turn: int) -> None:
        refused[serve] += serve(requests // _TURNS, 1 + number * _TURNS + turn)

    for turn in range(_TURNS):
        for serve, turns in spent.items():
            turns.append(meter.spent_on(partial(take_turn, serve, turn)))
    measures: dict[str, dict[str, float]] = {}
    for layout, serve in layouts.items():
        if layout != "unsharded":
            gain = speedup_of(list(zip(spent[layouts["unsharded"]], spent[serve], strict=True)))
            measures[layout] = {
                "speed-up": gain.factor,
                "total work": gain.total_work,
                "refused": refused[serve],
            }
    return measures


def _judge_advice(figures: Figures, subject: Subject, reference: PlanFile) -> None:
    name, advised = subject.name, f"{subject.name} advised"
    _hold_report(figures, advised, "reported", advised)
    _hold_near(figures, name, "advised", "reference")
    _hold_refusals(figures, advised)
    if subject.application.has_right_indexes:
        figures.hold(advised, "indexes", at_most=0)
    if subject.application.source_shards:  # Its collections lie well already.
        figures.hold(advised, "moved", at_most=0)
    elif not any(planned.key or planned.place for planned in reference.collections.values()):
        _hold_report(figures, advised, "indexes alone", f"{name} reference")


def _hold_report(figures: Figures, advised: str, measure: str, measured: str) -> None:
    """A figure that `plan` did not give counts as wholly wrong."""
    reported = figures.median(advised, measure) if measure in figures.values[advised] else 0
    error = abs(reported / figures.median(measured, "speed-up") - 1)
    figures.targets.append(Target(f"{advised}, error of {measure}", error, 0.15))


def _hold_near(figures: Figures, name: str, layout: str, peer: str) -> None:
    reached = figures.median(f"{name} {layout}", "speed-up") / figures.median(f"{name} {peer}", "speed-up")
    figures.targets.append(Target(f"{name} {layout}, short of {peer} by", max(0, 1 - reached), 0.1))


def _hold_refusals(figures: Figures, contender: str) -> None:
    """In any run. A refused request costs a shard little, and would pass for a gain."""
    figures.targets.append(Target(f"{contender}, refused", max(figures.values[contender]["refused"]), 0))
