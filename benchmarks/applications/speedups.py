"""What the advised plan and an expert's plan really gain on four shards, and what `plan` reports."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.applications.recording import DumpAndLog
from benchmarks.applications.subjects import SUBJECTS, Serve, Subject
from benchmarks.figures import Figures, Target
from benchmarks.machine import SHARDLAB, run
from shardlab import Cluster
from shardlab.harness.work_meter import MEASURED_SHARDS, Spent, WorkMeter, speedup_of, stop_debug_spills
from shardlab.progress import Progress
from shardlab.sharding.plan_file import plan_text, read_plan

_MOST_RUNS = 3
# The layouts take turns within a run, so that a change in the machine's pace falls on all alike.
_TURNS = 4


def applications(runs: int, progress: Progress) -> Figures:
    with TemporaryDirectory() as folder:
        return measure(SUBJECTS.values(), Path(folder), min(runs, _MOST_RUNS), progress)


def measure(
    subjects: Iterable[Subject], folder: Path, runs: int, progress: Progress, *, advise: bool = True
) -> Figures:
    """Each subject's dump, log and advice stay in its own part of `folder`. A dump there is used again."""
    figures = Figures(f"Speed-up on {MEASURED_SHARDS} shards: unsharded CPU time over the busiest shard's")
    for subject in subjects:
        progress.say(subject.name)
        inputs = DumpAndLog(folder / subject.name)
        if not inputs.log.exists():
            inputs.record(subject)
        # A new one, since a shard may tidy up after an earlier application for minutes.
        with Cluster.start(runtime="native", profile="ci", shards=MEASURED_SHARDS) as cluster:
            plans = {"unsharded": None, "reference": subject.reference}
            if advise:
                plans["advised"] = advised = inputs.folder / "plan.yaml"
                for _ in range(runs):
                    figures.record(f"{subject.name} advised", _ask_for_plan(cluster, inputs, advised))
            with ExitStack() as stack:
                layouts = {
                    layout: stack.enter_context(_deployed(cluster, subject, inputs, layout, plan))
                    for layout, plan in plans.items()
                }
                meter = WorkMeter(cluster, stack)
                stop_debug_spills(*meter.shards)
                meter.rest()
                for number in range(runs):
                    for layout, measures in _one_run(layouts, meter, subject.requests, number).items():
                        figures.record(f"{subject.name} {layout}", measures)
        if advise:
            _judge(figures, subject.name)
            progress.say("".join(f"  {each.name}: {each.measured:.2f}\n" for each in figures.targets[-3:]))
    return figures


def _ask_for_plan(cluster: Cluster, inputs: DumpAndLog, out: Path) -> dict[str, float]:
    """Write the advised plan, and return its speed-up as `plan` reports it, and as the model first gave
    it."""
    given = ("--dump", inputs.dump, "--workload", inputs.log, "--name", cluster.name, "--size", "2TB")
    printed = run(SHARDLAB, "plan", *given, "--for-shards", MEASURED_SHARDS, "--out", out, "--json")
    out.with_suffix(".json").write_text(printed)
    advice = json.loads(printed)
    reported = next(point["factor"] for point in advice["speedup"] if point["shards"] == MEASURED_SHARDS)
    return {"reported": reported, "modelled": advice["measured"]["modelled"] if advice["measured"] else 1}


@contextmanager
def _deployed(
    cluster: Cluster, subject: Subject, inputs: DumpAndLog, layout: str, plan: Path | None
) -> Iterator[Serve]:
    """The application on its own copy of the data, rolled out as a user would, and warmed up."""
    database = f"{subject.name}_{layout}"
    inputs.restore(cluster.uri, database)
    if plan:
        with TemporaryDirectory() as folder:
            renamed = Path(folder, "plan.yaml")
            renamed.write_text(plan_text(read_plan(plan).in_database(database)))
            run(SHARDLAB, "apply", renamed, "--name", cluster.name, "--presplit")
    with subject.serving(cluster.uri, database) as serve:
        serve(subject.requests // 10, 0)
        yield serve


def _one_run(
    layouts: Mapping[str, Serve], meter: WorkMeter, requests: int, number: int
) -> dict[str, dict[str, float]]:
    spent: dict[str, list[Spent]] = {layout: [] for layout in layouts}
    refused = dict.fromkeys(layouts, 0)

    def take_turn(layout: str, turn: int) -> None:
        refused[layout] += layouts[layout](requests // _TURNS, 1 + number * _TURNS + turn)

    for turn in range(_TURNS):
        for layout in layouts:
            spent[layout].append(meter.spent_on(partial(take_turn, layout, turn)))
    unsharded = spent.pop("unsharded")
    speedups = {
        layout: speedup_of(list(zip(unsharded, turns, strict=True))) for layout, turns in spent.items()
    }
    return {
        layout: {"speed-up": each.factor, "total work": each.total_work, "refused": refused[layout]}
        for layout, each in speedups.items()
    }


def _judge(figures: Figures, name: str) -> None:
    advised = f"{name} advised"
    own = figures.median(advised, "speed-up")
    error = abs(figures.median(advised, "reported") / own - 1)
    shortfall = max(0, 1 - own / figures.median(f"{name} reference", "speed-up"))
    figures.targets += [
        Target(f"{name}, error of the reported speed-up", error, 0.15),
        Target(f"{name}, short of the reference by", shortfall, 0.1),
        # A refused request costs a shard little, and would pass for a gain.
        Target(f"{name}, refused requests", max(figures.values[advised]["refused"]), 0),
    ]
