"""Plans and exports in the terminal."""

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.text import Text

from shardlab.common.wording import counted, size
from shardlab.reports.terminal import plain, share_bar, table

if TYPE_CHECKING:
    from shardlab.common.connections import Document
    from shardlab.partitioning.export.exporter import ExportResult
    from shardlab.partitioning.measuring import MeasuredPartition, MeasuredPlan, PlanComparison

_BOUND_CHARACTERS = 40  # --json has the whole bound.


def plan_view(plan: "MeasuredPlan") -> RenderableType:
    rows = table(">#", "From", ">Documents", "", ">Size (est.)", "Location")
    largest = max(partition.documents for partition in plan.partitions)
    for partition in plan.partitions:
        rows.add_row(
            plain(partition.index),
            plain(_bound(partition.lower)),
            plain(f"{partition.documents:,}"),
            share_bar(partition.documents, largest, width=16),
            plain("" if partition.bytes is None else size(partition.bytes)),
            plain(_location(partition)),
        )
    on_key = f" on {_key(plan)}" if plan.key else ""
    title = f"{plan.collection}: {counted(len(plan.partitions), 'partition')} by {plan.partitioner}{on_key}"
    summary = (
        f"{counted(plan.documents, 'document')}. Skew {plan.skew:.2f} (largest over mean). "
        f"Planned in {_milliseconds(plan)}. Each partition ends where the next starts."
    )
    return Group(plain(title, "bold"), rows, plain(summary), *_notes(plan.notes))


def comparison_view(comparison: "PlanComparison") -> RenderableType:
    rows = table("Partitioner", "Key", ">Partitions", ">Documents", ">Largest", ">Planning", ">Skew", "")
    worst = max(plan.skew for plan in comparison.plans)
    for plan in comparison.plans:
        fell_back = "" if plan.partitioner == plan.requested else f" (as {plan.partitioner})"
        rows.add_row(
            plain(plan.requested + fell_back),
            plain(_key(plan)),
            plain(f"{len(plan.partitions):,}"),
            plain(f"{plan.documents:,}"),
            plain(f"{max(partition.documents for partition in plan.partitions):,}"),
            plain(_milliseconds(plan)),
            plain(f"{plan.skew:.2f}"),
            share_bar(plan.skew, worst, width=12),
        )
    notes = dict.fromkeys(note for plan in comparison.plans for note in plan.notes)
    legend = plain("Skew is the largest partition over the mean: 1 is even.", "dim")
    return Group(plain(comparison.collection, "bold"), rows, legend, *_notes(notes))


def export_view(result: "ExportResult") -> RenderableType:
    summary = (
        f"Exported {counted(result.documents, 'document')} of {result.collection} to {result.out}: "
        f"{counted(len(result.files), result.format + ' file')}, {size(result.bytes)}, "
        f"in {result.seconds:.1f} s with {counted(result.workers, 'worker')}."
    )
    return Group(plain(summary), *_notes(result.notes))


def _notes(notes: Iterable[str]) -> list[Text]:
    return [plain(f"Note: {note}", "yellow") for note in notes]


def _milliseconds(plan: "MeasuredPlan") -> str:
    return f"{plan.planning_seconds * 1000:,.0f} ms"


def _key(plan: "MeasuredPlan") -> str:
    return ",".join(f"{field}:{kind}" for field, kind in (plan.key or {}).items())


def _bound(bound: "Document | None") -> str:
    if bound is None:
        return "the start"
    text = ", ".join(json.dumps(value, ensure_ascii=False) for value in bound.values())
    return text if len(text) <= _BOUND_CHARACTERS else text[: _BOUND_CHARACTERS - 1] + "…"


def _location(partition: "MeasuredPartition") -> str:
    if partition.shard:
        return f"{partition.shard} ({', '.join(partition.hosts)})"
    shares = partition.documents_by_shard
    if len(shares) == 1:
        return next(iter(shares))
    return ", ".join(f"{shard} {count / partition.documents:.0%}" for shard, count in shares.items())
