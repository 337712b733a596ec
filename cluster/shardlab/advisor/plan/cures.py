"""The search for a whole database's cures, the cheapest first, and their measurement."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import NamedTuple

from shardlab.advisor.advising import Verdict
from shardlab.advisor.indexes_first import Indexed
from shardlab.advisor.inputs.trust import tells_the_gain
from shardlab.advisor.judging.changes import ChangedPlan, CodeChange, after_changes, best_with_changes
from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.model.database import Design
from shardlab.advisor.plan.results import Speedup, WithChanges
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import Progress


class Cures(NamedTuple):
    indexed: Indexed
    decisions: Decisions  # The keys and places.
    verdict: Verdict
    with_changes: WithChanges | None


def cures_after(
    indexed: Indexed,
    pinned: Mapping[str, ShardKey],
    present: Design,
    stack: ExitStack,
    progress: Progress,
    *,
    with_changes: bool,
    skip_measurement: bool,
) -> Cures:
    """With `with_changes`, the decisions are those for the changed code."""
    measure = indexed.measure
    decisions = Decisions(measure, {name: [key] for name, key in pinned.items()}, present, progress)
    changed = best_with_changes(decisions) if tells_the_gain(measure.workload) else None
    if changed and with_changes:
        decisions = after_changes(decisions, changed, progress)
    elif with_changes:
        progress.warn("No few changes to the code would gain much, so this is the plan for it as it stands.")
    modelled = decisions.speedup
    verdict = Verdict(decisions, indexed.lab, stack, progress, skip=skip_measurement)
    if changed and with_changes:  # The measurement may have found better keys.
        changed = changed._replace(design=decisions.design)
    described = changed and _described(changed, decisions.speedup / modelled, is_written=with_changes)
    return Cures(indexed, decisions, verdict, described)


def points_of(curve: Mapping[int, float], scale: float = 1) -> list[Speedup]:
    return [Speedup(shards, round(factor * scale, 4)) for shards, factor in curve.items()]


def _described(changed: ChangedPlan, scale: float, *, is_written: bool) -> WithChanges:
    """`scale` is the measurement's correction of the model."""

    def sentences(change: CodeChange) -> str:
        if change.without is None:
            return f"{change.rewrite} MongoDB would refuse it as it is."
        return f"{change.rewrite} Without this change, the speed-up is {change.without * scale:.1f}."

    return WithChanges(
        changes=[*map(sentences, changed.changes)],
        speedup=points_of(changed.curve, scale),
        keys={name: choice.key.document() for name, choice in changed.design.items() if choice.key},
        is_written=is_written,
        lifts_limits=changed.lifts_limits,
    )
