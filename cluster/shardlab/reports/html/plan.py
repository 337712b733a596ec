"""A plan as one page for a design review. A plan holds no values from the data, so nor does the page."""

from collections import defaultdict
from pathlib import Path

from markupsafe import Markup

from shardlab.advisor.plan.results import Plan
from shardlab.progress import SILENT, Progress
from shardlab.reports.html.charts import Bar, stacked_bars
from shardlab.reports.html.page import write_page
from shardlab.reports.html.scaling import speedup_chart
from shardlab.reports.plan import by_urgency, cost_text, curves_of, key_text, runner_up_text, senders_text

_MOST_COLLECTIONS = 7  # With the others, the commits and up to three curves, that is all the colours.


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
        cost=cost_text(plan),
        problems=by_urgency(plan.problems),
        databases=list(dict.fromkeys(each.collection.partition(".")[0] for each in plan.collections)),
        outcomes=shares,
        curves=list(curves),
        curve_chart=speedup_chart(curves, len(parts)),
        parts=list(parts),
        work_chart=_work_chart(parts, plan.for_shards),
    )


def _parts(plan: Plan) -> dict[str, list[float]]:
    """Each shard's work: that of the busiest collections, of the others together, and of commits."""
    busy = sorted((each for each in plan.collections if each.work_share), key=lambda each: -each.work_share)
    shown = busy[:_MOST_COLLECTIONS] if len(busy) > _MOST_COLLECTIONS + 1 else busy
    parts = {each.collection: each.work_by_shard for each in shown}
    parts["other collections"] = [
        *map(sum, zip(*(each.work_by_shard for each in busy[len(shown) :]), strict=True))
    ]
    parts["commits"] = plan.commit_work_by_shard
    return {name: work for name, work in parts.items() if any(work)}


def _work_chart(parts: dict[str, list[float]], shards: int) -> Markup:
    series = {
        name: [Bar(share, f"{name}: {share:.1%} on shard {number}") for number, share in enumerate(work, 1)]
        for name, work in parts.items()
    }
    labels = [
        str(number) if number == 1 or not number % -(-shards // 16) else "" for number in range(1, shards + 1)
    ]
    return stacked_bars(
        series, "Each shard's work, by collection", spell="{:.0%}".format, height=220, x_labels=labels
    )
