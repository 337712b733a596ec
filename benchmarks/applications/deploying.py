"""Copies of one application on a cluster, each under another plan."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from benchmarks.applications.recording import Recording
from benchmarks.applications.subjects import Serve
from benchmarks.machine import SHARDLAB, run
from shardlab import Cluster
from shardlab.sharding.plan_file import PlanFile, PlannedCollection, plan_text

AS_IT_IS = PlanFile(collections={})


class Deployments:
    def __init__(self, cluster: Cluster, recording: Recording, stack: ExitStack) -> None:
        self._cluster, self._recording, self._stack = cluster, recording, stack
        self._deployed: list[tuple[PlanFile, Serve]] = []

    def serving(self, plan: PlanFile) -> Serve:
        """Plans that make the same changes share a copy."""
        for deployed, serve in self._deployed:
            if _changes(deployed) == _changes(plan):
                return serve
        return self._deploy(plan)

    def serving_with_keys_of(self, plan: PlanFile) -> Serve:
        """Enough to count refusals, on which plain indexes, places and split points have no bearing."""
        for deployed, serve in self._deployed:
            if _rules(deployed) == _rules(plan):
                return serve
        return self._deploy(plan)

    def _deploy(self, plan: PlanFile) -> Serve:
        """On its own copy of the data, rolled out as a user would, and warmed up."""
        subject = self._recording.subject
        prefix = f"{subject.name}{len(self._deployed)}"
        self._recording.restore(self._cluster, prefix)
        if plan.collections:
            with TemporaryDirectory() as folder:
                file = Path(folder, "plan.yaml")
                file.write_text(plan_text(_renamed(plan, subject.name, prefix)))
                run(SHARDLAB, "apply", file, "--name", self._cluster.name, "--presplit")
        serve = self._stack.enter_context(subject.serving(self._cluster.uri, prefix))
        serve(subject.requests // 10, 0)
        self._deployed.append((plan, serve))
        return serve


def _changes(plan: PlanFile) -> object:
    wordless = {name: replace(planned, leave=None, why="") for name, planned in plan.collections.items()}
    changed = {name: planned for name, planned in wordless.items() if planned != PlannedCollection()}
    return changed, plan.together


def _rules(plan: PlanFile) -> object:
    return {
        name: (planned.shard_key, planned.unique, planned.unique_indexes)
        for name, planned in plan.collections.items()
        if planned.key or planned.unique_indexes
    }


def _renamed(plan: PlanFile, old: str, new: str) -> PlanFile:
    def renamed(name: str) -> str:
        return new + name.removeprefix(old)

    return replace(
        plan,
        collections={renamed(name): planned for name, planned in plan.collections.items()},
        together=[
            replace(group, collections=list(map(renamed, group.collections))) for group in plan.together
        ],
    )
