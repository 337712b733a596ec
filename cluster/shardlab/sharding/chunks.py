"""Listing, splitting and moving a collection's chunks.

A bound names every field of the shard key, in order. A hashed field's bound is a hash.
"""

import threading
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
from pymongo.errors import OperationFailure

from shardlab.common.connections import Client, Document, Documents, Namespace
from shardlab.common.waiting import wait_until
from shardlab.errors import ShardlabError
from shardlab.progress import SILENT, Progress
from shardlab.sharding.catalog import (
    ShardedCollection,
    find_tracked,
    primary_shard,
    receiving_shards,
    require_sharded,
    tracked_with,
)
from shardlab.sharding.cut_points import even_cut
from shardlab.sharding.sampling import with_any_date
from shardlab.sharding.steps import changes
from shardlab.sharding.steps.step import PlanStep

MOVE_SECONDS = 120
# LockTimeout, LockBusy and ConflictingOperationInProgress. A shard takes part in one split or migration
# at a time, and on a busy machine it may not get the collection's lock in time.
_BUSY = (24, 46, 117)
# Our own threads take turns, which is quicker than to be refused and ask again.
_ONE_THREAD = threading.Lock()
# The server has no error code for this, and its words differ between versions.
_ORPHANS_IN_THE_WAY = ("orphans cleanup", "overlapping range")


class Chunk(msgspec.Struct, frozen=True):
    """Holds the keys from `min` up to, but not including, `max`."""

    min: Document
    max: Document
    shard: str
    jumbo: bool


class ChunkCount(NamedTuple):
    chunks: int = 0
    jumbo: int = 0


def list_chunks(client: Client, namespace: Namespace) -> list[Chunk]:
    """In key order."""
    return chunks_of(client, require_sharded(client, namespace))


def chunks_of(
    client: Client, sharded: ShardedCollection, *, shard: str | None = None, limit: int = 0
) -> list[Chunk]:
    """In key order, with the user's names for the fields. `sharded.stored` gives a bound the server's."""
    wanted = {"uuid": sharded.uuid, "shard": shard} if shard else {"uuid": sharded.uuid}
    return [_chunk(sharded, entry) for entry in _entries(client).find(wanted).sort("min").limit(limit)]


def chunk_counts(
    client: Client, collections: Iterable[ShardedCollection]
) -> dict[tuple[object, str], ChunkCount]:
    """By the collection's UUID and the shard. A shard with no chunk of a collection is left out."""
    wanted = {"uuid": {"$in": [sharded.uuid for sharded in collections]}}
    count = {
        "_id": {"uuid": "$uuid", "shard": "$shard"},
        "chunks": {"$sum": 1},
        "jumbo": {"$sum": {"$cond": ["$jumbo", 1, 0]}},
    }
    return {
        (row["_id"]["uuid"], row["_id"]["shard"]): ChunkCount(row["chunks"], row["jumbo"])
        for row in _entries(client).aggregate([{"$match": wanted}, {"$group": count}])
    }


def holders(client: Client, namespace: Namespace) -> list[str]:
    """The shards to which mongos sends a collection's documents, whether it is sharded, moved or neither."""
    if tracked := find_tracked(client, namespace):
        return sorted(_entries(client).distinct("shard", {"uuid": tracked.uuid}))
    primary = primary_shard(client, namespace.database)
    return [primary] if primary else []


def collections_on(client: Client, shard: str) -> list[ShardedCollection]:
    """All that have a chunk on the shard: also unsplittable ones, and the server's own."""
    return tracked_with(client, _entries(client).distinct("uuid", {"shard": shard}))


def chunk_holding(client: Client, namespace: Namespace, bound: Document) -> Chunk:
    sharded = require_sharded(client, namespace)
    starts_before = {"uuid": sharded.uuid, "min": {"$lte": sharded.stored(bound)}}
    return _chunk(sharded, next(_entries(client).find(starts_before).sort("min", -1).limit(1)))


def _entries(client: Client) -> Documents:
    return with_any_date(client.config.chunks)


def _chunk(sharded: ShardedCollection, entry: Document) -> Chunk:
    return Chunk(
        sharded.shown(entry["min"]), sharded.shown(entry["max"]), entry["shard"], entry.get("jumbo", False)
    )


def split_at(client: Client, namespace: Namespace, bound: Document) -> bool:
    """Make `bound` the start of a chunk. Returns False if it was one already."""
    sharded = require_sharded(client, namespace)
    starting_there = {"uuid": sharded.uuid, "min": {"$eq": sharded.stored(bound)}}
    if _entries(client).find_one(starting_there):
        return False
    try:
        _when_shards_are_free(client, changes.split(sharded.stored_as, sharded.stored(bound)))
    except OperationFailure:
        # The balancer splits at the edges of zones too, and may have been quicker.
        if not _entries(client).find_one(starting_there):
            raise
        return False
    return True


def move_range(
    client: Client,
    namespace: Namespace,
    lower: Document,
    upper: Document | None,
    shard: str,
    *,
    force: bool = False,
    is_lab: bool = False,
) -> None:
    """Move a chunk, or a part of one. `force` moves even a jumbo chunk.

    With no `upper`, the server takes one chunk size's worth, as the balancer does.

    The old shard keeps its copies, the orphans, for 15 minutes or more, so that open cursors on its
    secondaries can finish. Meanwhile the range cannot move back. With `is_lab` the orphans are deleted at
    once, and such a cursor silently misses documents: that is only for a lab's or a trial's own data.
    """
    sharded = require_sharded(client, namespace)
    options: Document = {"forceJumbo": force, "waitForDelete": is_lab}
    if upper:
        options["max"] = sharded.stored(upper)
    try:
        _when_shards_are_free(
            client, changes.move(sharded.stored_as, sharded.stored(lower), shard, **options)
        )
    except OperationFailure as error:
        if not any(words in str(error) for words in _ORPHANS_IN_THE_WAY):
            raise
        raise ShardlabError(
            f"{shard} still has orphans of that range from an earlier move. It deletes them after "
            "orphanCleanupDelaySecs, which is 15 minutes, or an hour from 8.2 on. Try again then."
        ) from error


def spread(
    client: Client,
    namespace: Namespace,
    bounds: Sequence[Document] | None = None,
    progress: Progress = SILENT,
) -> list[Chunk]:
    """Split at `bounds` and deal the chunks out to the shards in turn; the balancer is not needed.

    It is for the data of a test or a trial. Without `bounds`, it cuts one equal part for each shard.
    """
    shards = receiving_shards(client)
    if bounds is None:
        bounds = even_cut(client, namespace, require_sharded(client, namespace).key, len(shards)).bounds
    for bound in bounds:
        split_at(client, namespace, bound)
    chunks = list_chunks(client, namespace)
    first = shards.index(chunks[0].shard) if chunks[0].shard in shards else 0
    with progress.bar(f"Spreading {namespace}", len(chunks)) as advance:
        for turn, chunk in enumerate(chunks, start=first):
            if (shard := shards[turn % len(shards)]) != chunk.shard:
                move_range(client, namespace, chunk.min, chunk.max, shard, force=True, is_lab=True)
            advance(1)
    return list_chunks(client, namespace)


class _ShardBusy(Exception):
    pass


def _when_shards_are_free(client: Client, step: PlanStep) -> None:
    def attempt() -> object:
        if not _ONE_THREAD.acquire(timeout=1):
            raise _ShardBusy("This program is moving another range.")
        try:
            return step.take(client, SILENT)
        except OperationFailure as error:
            if error.code in _BUSY:
                raise _ShardBusy(str(error)) from error
            raise
        finally:
            _ONE_THREAD.release()

    wait_until(
        attempt, "another migration to end", seconds=MOVE_SECONDS, interval=0.2, retry_on=(_ShardBusy,)
    )
