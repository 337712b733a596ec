"""A plan as one page for a design review. A plan holds no values from the data, so nor does the page."""

import math
from collections import defaultdict
from pathlib import Path

from markupsafe import Markup

from shardlab.advisor.plan.results import Plan, WithoutSharding
from shardlab.advisor.plan.verdict import memory_text
from shardlab.progress import SILENT, Progress
from shardlab.reports.html.charts import Bar, stacked_bars
from shardlab.reports.html.page import write_page
from shardlab.reports.html.scaling import speedup_chart
from shardlab.reports.plan import (
    by_urgency,
    changes_heading,
    cost_text,
    curves_of,
    index_texts,
    key_text,
    rungs_of,
    runner_up_text,
    senders_text,
    unsharded_text,
)

_MOST_COLLECTIONS = 6  # With the others, the commits and up to four curves, that is all the colours.


def write_plan_page(plan: Plan, path: Path, progress: Progress = SILENT) -> None:
    curves, parts = curves_of(plan), _parts(plan)
    shares: dict[str, float] = defaultdict(float)  # Of the operations' work, by outcome.
    total = sum(operation.share for operation in plan.operations) or 1
    for operation in plan.operations:
        shares[operation.outcome] += operation.share / total
    write_page(
        "plan.html",
        path,
        progress,
        plan=plan,
        key_text=key_text,
        runner_up_text=runner_up_text,
        senders_text=senders_text,
        unsharded_text=unsharded_text,
        changes_heading=changes_heading(plan),
        rungs=rungs_of(plan),
        indexes=index_texts(plan),
        memory=plan.memory and memory_text(plan.memory, plan.for_shards),
        cost=cost_text(plan),
        problems=by_urgency(plan.problems),
        databases=list(dict.fromkeys(planned.collection.partition(".")[0] for planned in plan.collections)),
        outcomes=shares,
        curves=list(curves),
        curve_chart=speedup_chart(curves, len(parts), (plan.without_sharding or WithoutSharding()).factor),
        parts=list(parts),
        work_chart=_work_chart(parts, plan.for_shards),
    )


def _parts(plan: Plan) -> dict[str, list[float]]:
    """Each shard's work: that of the busiest collections, of the others together, and of commits."""
    busy = [planned for planned in plan.collections if planned.work_share]
    busy.sort(key=lambda planned: -planned.work_share)
    # A single collection beyond the limit keeps its name, as "other collections" would take a colour too.
    shown = busy[:_MOST_COLLECTIONS] if len(busy) > _MOST_COLLECTIONS + 1 else busy
    parts = {planned.collection: planned.work_by_shard for planned in shown}
    others = [planned.work_by_shard for planned in busy[len(shown) :]]
    parts["other collections"] = [sum(on_shard) for on_shard in zip(*others, strict=True)]
    parts["commits"] = plan.commit_work_by_shard
    return {name: work for name, work in parts.items() if any(work)}


def _work_chart(parts: dict[str, list[float]], shards: int) -> Markup:
    series = {
        name: [Bar(share, f"{name}: {share:.1%} on shard {number}") for number, share in enumerate(work, 1)]
        for name, work in parts.items()
    }
    most_labels = 16
    step = math.ceil(shards / most_labels)
    labels = [str(number) if number == 1 or number % step == 0 else "" for number in range(1, shards + 1)]
    return stacked_bars(
        series, "Each shard's work, by collection", spell="{:.0%}".format, height=220, x_labels=labels
    )
