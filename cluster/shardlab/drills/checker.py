"""Judging a history. Pure: no clock and no server."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import msgspec

from shardlab.drills.history import Event, History, Read, Write
from shardlab.drills.settings import DrillSettings

# A shorter silence in which nothing failed is a slow operation, and no outage.
OUTAGE_SECONDS = 1.0
_MOST_SLICES = 60
_SLICE_STEP = 0.25

# safe: nothing lost or doubled. lost: as w=1 permits. violated: MongoDB broke a promise.
# unknown: some shard acknowledged nothing, so the drill proves nothing.
Verdict = Literal["safe", "lost", "violated", "unknown"]


class Outage(msgspec.Struct, frozen=True):
    began: float
    ended: float


class Slice(msgspec.Struct):
    """The writes answered in one slice of time. `lost` ones are among the `acknowledged`."""

    acknowledged: int = 0
    lost: int = 0
    errors: int = 0


class ShardRecord(msgspec.Struct, frozen=True, kw_only=True):
    shard: str
    acknowledged: int
    lost: int
    indeterminate: int
    unavailable_seconds: float
    unreadable_seconds: float
    slowest_write_seconds: float
    outages: list[Outage]
    timeline: list[Slice]


class DrillResult(msgspec.Struct, frozen=True, kw_only=True):
    drill: str
    cluster: str
    write_concern: str
    retry_writes: bool
    election_timeout: float | None
    verdict: Verdict
    acknowledged: int
    lost: int
    duplicated: int
    indeterminate: int
    indeterminate_applied: int
    failed: int
    # Found in the end, though never sent.
    unexpected: int
    reads: int
    failed_reads: int
    stale_reads: int
    # For writes, on the shard that fared worst.
    unavailable_seconds: float
    seconds: float
    slice_seconds: float
    shards: list[ShardRecord]
    events: list[Event]
    errors: dict[str, int]
    lost_ids: list[int]


def judge(history: History, settings: DrillSettings, cluster: str = "") -> DrillResult:
    writes, applied = history.writes, history.applied
    outcomes, reads = Counter(w.outcome for w in writes), Counter(r.outcome for r in history.reads)
    lost = sorted(write.id for write in writes if _is_lost(write, history))
    duplicated = sum(times > 1 for times in applied.values())
    unexpected = len(applied.keys() - {write.id for write in writes if write.outcome != "failed"})
    slice_seconds = _SLICE_STEP * max(1, math.ceil(history.seconds / _MOST_SLICES / _SLICE_STEP))
    shards = [_record(shard, history, slice_seconds) for shard in history.shards]
    return DrillResult(
        drill=settings.name,
        cluster=cluster,
        write_concern=settings.write_concern,
        retry_writes=settings.retry_writes,
        election_timeout=settings.election_timeout,
        verdict=_verdict(shards, settings, impossible=duplicated + unexpected),
        acknowledged=outcomes["acknowledged"],
        lost=len(lost),
        duplicated=duplicated,
        indeterminate=outcomes["indeterminate"],
        indeterminate_applied=sum(w.outcome == "indeterminate" and w.id in applied for w in writes),
        failed=outcomes["failed"],
        unexpected=unexpected,
        reads=len(history.reads),
        failed_reads=reads["failed"],
        stale_reads=reads["stale"],
        unavailable_seconds=max(shard.unavailable_seconds for shard in shards),
        seconds=round(history.seconds, 2),
        slice_seconds=slice_seconds,
        shards=shards,
        events=history.events,
        errors=dict(Counter(write.error for write in writes if write.error).most_common()),
        lost_ids=lost,
    )


def outages(successes: Sequence[float], failures: Sequence[float], until: float) -> list[Outage]:
    """The stretches between one success and the next that were long, or in which something failed."""
    moments = [0.0, *sorted(moment for moment in successes if moment < until), until]
    return [
        Outage(round(began, 2), round(ended, 2))
        for began, ended in pairwise(moments)
        if ended - began >= OUTAGE_SECONDS or any(began < failure < ended for failure in failures)
    ]


def _verdict(shards: list[ShardRecord], settings: DrillSettings, *, impossible: int) -> Verdict:
    lost = any(shard.lost for shard in shards)
    if impossible or (lost and settings.write_concern == "majority"):
        return "violated"
    if lost:
        return "lost"
    return "safe" if all(shard.acknowledged for shard in shards) else "unknown"


def _is_lost(write: Write, history: History) -> bool:
    return write.outcome == "acknowledged" and write.id not in history.applied


def _record(shard: str, history: History, slice_seconds: float) -> ShardRecord:
    writes = [write for write in history.writes if write.shard == shard]
    acknowledged = [write for write in writes if write.outcome == "acknowledged"]
    write_outages = _outages_of(writes, history.seconds)
    read_outages = _outages_of([read for read in history.reads if read.shard == shard], history.seconds)
    return ShardRecord(
        shard=shard,
        acknowledged=len(acknowledged),
        lost=sum(_is_lost(write, history) for write in writes),
        indeterminate=sum(write.outcome == "indeterminate" for write in writes),
        unavailable_seconds=_total(write_outages),
        unreadable_seconds=_total(read_outages),
        slowest_write_seconds=round(max((w.ended - w.began for w in acknowledged), default=0), 2),
        outages=write_outages,
        timeline=_timeline(writes, history, slice_seconds),
    )


def _outages_of(operations: Sequence[Write | Read], until: float) -> list[Outage]:
    bad = ("failed", "indeterminate")
    successes = [operation.ended for operation in operations if operation.outcome not in bad]
    return outages(
        successes, [operation.ended for operation in operations if operation.outcome in bad], until
    )


def _total(found: list[Outage]) -> float:
    return round(sum((outage.ended - outage.began for outage in found), 0.0), 2)


def _timeline(writes: list[Write], history: History, slice_seconds: float) -> list[Slice]:
    slices = [Slice() for _ in range(max(1, math.ceil(history.seconds / slice_seconds)))]
    for write in writes:
        part = slices[min(int(write.ended / slice_seconds), len(slices) - 1)]
        part.acknowledged += write.outcome == "acknowledged"
        part.errors += write.outcome != "acknowledged"
        part.lost += _is_lost(write, history)
    return slices
