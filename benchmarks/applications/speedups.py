"""What the advised plan and an expert's plan really gain on four shards, and what `plan` predicted."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.applications.recording import DumpAndLog
from benchmarks.applications.shard_cpu import ShardCpu, stop_debug_spills
from benchmarks.applications.subjects import SUBJECTS, Serve, Subject
from benchmarks.figures import Figures, Target
from benchmarks.machine import SHARDLAB, run
from shardlab import Cluster
from shardlab.common.connections import Document
from shardlab.progress import Progress
from shardlab.sharding.plan_file import plan_text, read_plan

_SHARDS, _MOST_RUNS = 4, 3
# The layouts take turns within a run, so that a change in the machine's pace falls on all alike.
_TURNS = 4


def applications(runs: int, progress: Progress) -> Figures:
    with TemporaryDirectory() as folder:
        return measure(SUBJECTS.values(), Path(folder), min(runs, _MOST_RUNS), progress)


def measure(
    subjects: Iterable[Subject], folder: Path, runs: int, progress: Progress, *, advise: bool = True
) -> Figures:
    """Each subject's dump, log and advice stay in its own part of `folder`. A dump there is used again."""
    figures = Figures(f"Speed-up on {_SHARDS} shards: unsharded CPU time over the busiest shard's")
    for subject in subjects:
        progress.say(subject.name)
        inputs = DumpAndLog(folder / subject.name)
        if not inputs.log.exists():
            inputs.record(subject)
        # A new one, since a shard may tidy up after an earlier application for minutes.
        with Cluster.start(runtime="native", profile="ci", shards=_SHARDS) as cluster:
            plans, predicted = {"unsharded": None, "reference": subject.reference}, {}
            if advise:
                plans["advised"] = advised = inputs.folder / "plan.yaml"
                predicted = _ask_for_plan(cluster, inputs, subject.reference, advised)
            with ExitStack() as stack:
                layouts = {
                    layout: stack.enter_context(_deployed(cluster, subject, inputs, layout, plan))
                    for layout, plan in plans.items()
                }
                cpu = ShardCpu([stack.enter_context(cluster.shard_client(s)) for s in cluster.shard_names])
                stop_debug_spills(*cpu.shards)
                cpu.calibrate()
                for number in range(runs):
                    for layout, measures in _one_run(layouts, cpu, subject.requests, number).items():
                        progress.say(f"  {layout}: " + ", ".join(f"{k} {v:.2f}" for k, v in measures.items()))
                        figures.record(f"{subject.name} {layout}", measures)
            _judge(figures, subject.name, predicted)
    return figures


def _ask_for_plan(cluster: Cluster, inputs: DumpAndLog, reference: Path, out: Path) -> dict[str, float]:
    """Write the advised plan, and return the speed-up that is predicted for each layout."""
    given = ("--dump", inputs.dump, "--workload", inputs.log, "--against", reference, "--name", cluster.name)
    printed = run(SHARDLAB, "plan", *given, "--for-shards", _SHARDS, "--size", "2TB", "--out", out, "--json")
    out.with_suffix(".json").write_text(printed)
    advice = json.loads(printed)
    return {"advised": _factor(advice), "reference": _factor(advice["against"])}


def _factor(advice: Document) -> float:
    return next(float(point["factor"]) for point in advice["speedup"] if point["shards"] == _SHARDS)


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
            run(SHARDLAB, "apply", renamed, "--uri", cluster.uri, "--presplit")
    with subject.serving(cluster.uri, database) as serve:
        serve(subject.requests // 10, 0)
        yield serve


def _one_run(
    layouts: Mapping[str, Serve], cpu: ShardCpu, requests: int, number: int
) -> dict[str, dict[str, float]]:
    used = {layout: [0.0] * _SHARDS for layout in layouts}
    refused = dict.fromkeys(layouts, 0)
    for turn in range(_TURNS):
        for layout, serve in layouts.items():
            before = cpu.working_seconds()
            refused[layout] += serve(requests // _TURNS, 1 + number * _TURNS + turn)
            for shard, after in enumerate(cpu.working_seconds()):
                used[layout][shard] += after - before[shard]
    return {
        layout: {
            "speed-up": max(used["unsharded"]) / max(seconds),
            "busiest, s": max(seconds),
            "idlest, s": min(seconds),
            "all, s": sum(seconds),
            "refused": refused[layout],
        }
        for layout, seconds in used.items()
    }


def _judge(figures: Figures, name: str, predicted: Mapping[str, float]) -> None:
    alone = [figures.median(f"{name} unsharded", each) for each in ("busiest, s", "all, s")]
    figures.targets.append(
        Target(f"{name} unsharded, stray work on other shards", alone[1] / alone[0] - 1, 0.1)
    )
    measured = {layout: figures.median(f"{name} {layout}", "speed-up") for layout in predicted}
    for layout, factor in predicted.items():
        ratio = factor / measured[layout]
        figures.record(f"{name} {layout}", {"predicted": factor, "/ measured": ratio})
        figures.targets.append(Target(f"{name} {layout}, error of the prediction", abs(ratio - 1), 0.2))
    if measured:
        ratio = measured["advised"] / measured["reference"]
        figures.record(f"{name} advised", {"/ reference": ratio})
        figures.targets.append(Target(f"{name} advised, short of the reference by", max(0, 1 - ratio), 0.1))
        # A refused request costs a shard little, and would pass for a gain.
        most = max(figures.values[f"{name} advised"]["refused"])
        figures.targets.append(Target(f"{name} advised, refused requests", most, 0))
