"""A cluster's diagnosis as a page. A shard's colour is its place in `shards`, in every chart."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from shardlab.diagnosis.results import ChunkRun, ClusterDiagnosis
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import SILENT, Progress
from shardlab.reports.diagnosis import headline, subject_of, unchecked_lines
from shardlab.reports.html.page import write_page
from shardlab.reports.masking import MASK

_TONES = {"problem": "poor", "warning": "fair", "note": "plain"}
# A stripe narrower than about two pixels cannot be seen.
_MOST_STRIPES = 200
_MOST_COLLECTIONS = 200


class _Stripe(NamedTuple):
    """Neighbouring runs of chunks, drawn as one."""

    first: ChunkRun
    chunks: Counter[str]  # By shard.
    share: float
    jumbo: bool


def write_diagnosis(
    result: ClusterDiagnosis, path: Path, progress: Progress = SILENT, *, show_values: bool = False
) -> None:
    result = result if show_values else result.without_values(MASK)
    worst = next((fault.severity for fault in result.findings if not fault.allowed), None)
    named = {fault.collection for fault in result.findings}
    collections = sorted(
        result.collections,
        key=lambda spread: (spread.collection not in named, spread.key is None, -sum(spread.bytes.values())),
    )
    write_page(
        "diagnosis.html",
        path,
        progress,
        result=result,
        headline=headline(result),
        tone=_TONES[worst] if worst else "good" if result.is_complete else "plain",
        tones=_TONES,
        subject_of=subject_of,
        unchecked=unchecked_lines(result),
        show_values=show_values,
        collections=collections[:_MOST_COLLECTIONS],
        key_text=ShardKey.parse,
        stripes=_stripes,
        data=_summed(spread.bytes for spread in collections),
        unsharded=_summed(spread.bytes for spread in collections if spread.key is None),
        busy=_summed(spread.busy for spread in collections),
        operations=_summed(spread.operations_per_second for spread in collections),
        modelled=_summed(spread.modelled_work for spread in collections),
    )


def _summed(amounts: Iterable[Mapping[str, float]]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for by_shard in amounts:
        totals |= {shard: totals.get(shard, 0) + amount for shard, amount in by_shard.items()}
    return totals


def _stripes(runs: Sequence[ChunkRun]) -> list[_Stripe]:
    step, stripes = max(1, -(-len(runs) // _MOST_STRIPES)), []
    for start in range(0, len(runs), step):
        group, chunks = runs[start : start + step], Counter[str]()
        for run in group:
            chunks[run.shard] += run.chunks
        stripes.append(
            _Stripe(group[0], chunks, sum(run.share for run in group), any(run.jumbo for run in group))
        )
    return stripes
