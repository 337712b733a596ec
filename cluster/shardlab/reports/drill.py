"""A drill's result as a timeline for the terminal, and the sentences that the HTML page shares."""

import math

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from shardlab.common.wording import counted
from shardlab.drills.checker import DrillResult, ShardRecord, Slice
from shardlab.reports.terminal import plain, table

_HEIGHTS = "▁▂▃▄▅▆▇"
_TICK_EVERY = 10
_VERDICT_STYLES = {"safe": "bold green", "lost": "bold yellow", "violated": "bold red", "unknown": "bold"}


def headline(result: DrillResult) -> str:
    if result.verdict == "unknown":
        return "No verdict: a shard acknowledged no write."
    if result.verdict == "safe":
        return f"None of {counted(result.acknowledged, 'acknowledged write')} was lost."
    sentences = []
    if result.lost:
        sentences.append(f"Lost {result.lost:,} of {counted(result.acknowledged, 'acknowledged write')}.")
    if impossible := result.duplicated + result.unexpected:
        sentences.append(f"{counted(impossible, 'write')} applied twice, or without being sent.")
    return " ".join(sentences)


def conditions(result: DrillResult) -> str:
    parts = [f"w={result.write_concern}", f"retryable writes {'on' if result.retry_writes else 'off'}"]
    if result.election_timeout:
        parts.append(f"election timeout {result.election_timeout:g} s")
    return ", ".join(parts)


def remarks(result: DrillResult) -> list[str]:
    lines = []
    if result.verdict == "lost":
        lines.append("With w=1 the primary acknowledges alone. What no other member had was rolled back.")
    elif result.verdict == "safe" and result.drill == "rollback" and result.write_concern == "majority":
        lines.append("The lone primary could acknowledge nothing. To see writes lost: --write-concern 1")
    if result.indeterminate:
        lines.append(
            f"{counted(result.indeterminate, 'write')} ended in an error or in silence, and "
            f"{result.indeterminate_applied:,} of them took effect all the same."
        )
    if result.failed:
        lines.append(f"{counted(result.failed, 'write')} reached no router.")
    if result.errors:
        lines.append("Errors: " + ", ".join(f"{name} ×{count}" for name, count in result.errors.items()))
    lines.append(
        f"Of {counted(result.reads, 'read')}, {result.failed_reads:,} failed and "
        f"{result.stale_reads:,} missed an acknowledged write."
    )
    return lines


def drill_view(result: DrillResult) -> RenderableType:
    """Fits 80 columns."""
    events = [
        plain(f"{number}  {event.at:5.1f} s  {event.what}") for number, event in enumerate(result.events, 1)
    ]
    totals = (
        f"Acknowledged {result.acknowledged:,}, lost {result.lost:,}, duplicated {result.duplicated:,}, "
        f"indeterminate {result.indeterminate:,}."
    )
    return Group(
        plain(f"{result.drill} drill", "bold") + plain(f"  {conditions(result)}", "not bold"),
        "",
        _timeline(result),
        plain("▇ acknowledged writes   · none   ! errors   X acknowledged, then lost", "dim"),
        "",
        *events,
        "",
        _counts(result),
        "",
        plain(totals),
        *map(plain, remarks(result)),
        plain(headline(result), _VERDICT_STYLES[result.verdict]),
    )


def _timeline(result: DrillResult) -> Table:
    grid = Table.grid(padding=(0, 2))
    width = len(result.shards[0].timeline)
    marks = [" "] * (width + len(result.events))
    for number, event in enumerate(result.events, 1):
        # Events in the same slice stand side by side.
        marks[marks.index(" ", min(int(event.at / result.slice_seconds), width - 1))] = str(number)
    grid.add_row("", plain("".join(marks).rstrip(), "bold"))
    tallest = max(part.acknowledged for shard in result.shards for part in shard.timeline)
    for shard in result.shards:
        grid.add_row(plain(shard.shard), Text("").join(_cell(part, tallest) for part in shard.timeline))
    ticks = (f"{at * result.slice_seconds:g} s".ljust(_TICK_EVERY) for at in range(0, width, _TICK_EVERY))
    grid.add_row("", plain("".join(ticks).rstrip(), "dim"))
    return grid


def _cell(part: Slice, tallest: int) -> Text:
    if part.lost:
        return Text("X", "bold red")
    if part.errors:
        return Text("!", "yellow")
    if not part.acknowledged:
        return Text("·", "red")
    return Text(_HEIGHTS[math.ceil(len(_HEIGHTS) * part.acknowledged / tallest) - 1], "cyan")


def _counts(result: DrillResult) -> Table:
    rows = table("Shard", ">Acknowledged", ">Lost", ">Indeterminate", ">No writes", ">No reads", ">Slowest")
    for shard in result.shards:
        rows.add_row(plain(shard.shard), *_figures(shard))
    return rows


def _figures(shard: ShardRecord) -> list[str]:
    counts = (shard.acknowledged, shard.lost, shard.indeterminate)
    times = (shard.unavailable_seconds, shard.unreadable_seconds, shard.slowest_write_seconds)
    return [f"{count:,}" for count in counts] + [f"{seconds:.1f} s" for seconds in times]
