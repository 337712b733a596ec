"""A comparison of shard keys as a page."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from markupsafe import Markup

from shardlab.advisor.results import Candidate, ChunkSpan, Comparison, ScalePoint
from shardlab.common.wording import size
from shardlab.progress import SILENT, Progress
from shardlab.reports.comparison import by_query
from shardlab.reports.html.charts import Bar, stacked_bars
from shardlab.reports.html.page import write_page
from shardlab.reports.html.scaling import Figure, scaling_chart

_CHUNKS_LISTED = 200
_LONGEST_BOUND = 120
_FIGURES: dict[Figure, str] = {
    "speedup": "Speed-up",
    "peak_writes": "Busiest shard: fresh writes",
    "busiest_reads": "Busiest shard: queries and updates",
    "busiest_storage": "Busiest shard: storage",
}
_CARD: dict[str, Any] = {"width": 290, "height": 150}  # Four fit across a wide page.


@dataclass(frozen=True)
class _Charts:
    candidate: Candidate
    writes: Markup
    chunks: Markup


def write_comparison(result: Comparison, path: Path, progress: Progress = SILENT) -> None:
    """Write one page that works offline."""
    measured = [candidate for candidate in result.candidates if candidate.rating != "impossible"]
    # Every key's chart has the same scale, so that they can be compared by eye.
    busiest = max(
        (sum(part.values()) for candidate in measured for part in candidate.writes_over_time), default=0
    )
    largest = max((chunk.bytes for candidate in measured for chunk in candidate.chunks), default=0)
    curves = {
        candidate.label: candidate.scale for candidate in (*measured, *result.alternatives) if candidate.scale
    }
    write_page(
        "comparison.html",
        path,
        progress,
        result=result,
        winner=next((candidate for candidate in measured if _same_key(candidate, result)), None),
        charts=[
            _Charts(
                candidate,
                _writes_chart(candidate, result.shards, busiest),
                _chunk_map(candidate, result.shards, largest),
            )
            for candidate in measured
        ],
        curves=list(curves),
        scaling={
            title: scaling_chart(curves, figure, len(result.shards))
            for figure, title in _FIGURES.items()
            if _has(curves, figure)
        },
        routing=by_query(measured),
        chunks_listed=_CHUNKS_LISTED,
    )


def _has(curves: dict[str, list[ScalePoint]], figure: Figure) -> bool:
    return any(getattr(point, figure) for points in curves.values() for point in points)


def _same_key(candidate: Candidate, result: Comparison) -> bool:
    # Dictionaries compare equal in any order, and keys do not.
    return list(candidate.key.items()) == list((result.recommended or {}).items())


def _writes_chart(candidate: Candidate, shards: list[str], top: int) -> Markup:
    series = {
        shard: [
            Bar(part[shard], f"{shard}: {part[shard]:,} writes") if part.get(shard) else None
            for part in candidate.writes_over_time
        ]
        for shard in shards
    }
    description = f"Fresh writes to each shard, in order of arrival, under {candidate.label}"
    return stacked_bars(series, description, range=(0, top or 1), order_min=0, **_CARD)


def _chunk_map(candidate: Candidate, shards: list[str], top: int) -> Markup:
    series = {
        shard: [_chunk_bar(chunk, top) if chunk.shard == shard else None for chunk in candidate.chunks]
        for shard in shards
    }
    description = f"The size and shard of each chunk, in key order, under {candidate.label}"
    return stacked_bars(
        series, description, spell=size, range=(0, top or 1), y_labels=_round_sizes(top), **_CARD
    )


def _chunk_bar(chunk: ChunkSpan, top: int) -> Bar:
    jumbo = ", jumbo" if chunk.jumbo else ""
    tooltip = (
        f"{chunk.shard}: {chunk.documents:,} documents, {size(chunk.bytes)}{jumbo}\n"
        f"from {chunk.min[:_LONGEST_BOUND]}\nto {chunk.max[:_LONGEST_BOUND]}"
    )
    # An empty chunk keeps a sliver, so that the map still shows which shard owns its range.
    return Bar(max(chunk.bytes, top / 100), tooltip, chunk.jumbo)


def _round_sizes(top: int) -> list[int]:
    """Two or three marks above zero, at multiples of a power of two, which read as 256 KB or 2 MB."""
    step = 2 ** math.floor(math.log2(max(top / 2, 1)))
    return list(range(0, top + 1, step))
