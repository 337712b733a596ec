"""Listing, splitting and moving a collection's chunks by hand.

A bound names every field of the shard key, in order. A hashed field's bound is a hash.
"""

from collections.abc import Sequence
from itertools import accumulate

import msgspec
from bson.codec_options import DatetimeConversion
from pymongo.errors import OperationFailure

from shardlab.common.connections import Client, Document, Documents, Namespace
from shardlab.common.waiting import wait_until
from shardlab.keys.bounds import hash_bounds
from shardlab.keys.cuts import even_cuts
from shardlab.keys.shard_key import ShardKey, key_expression
from shardlab.progress import SILENT, Progress
from shardlab.sharding.catalog import ShardedCollection, receiving_shards, require_sharded
from shardlab.sharding.sampling import sampled

MOVE_SECONDS = 120
_SAMPLE = 50_000
_FINENESS = 25
# LockBusy and ConflictingOperationInProgress: a shard takes part in one split or migration at a time.
_BUSY = (46, 117)


class Chunk(msgspec.Struct, frozen=True):
    """Holds the keys from `min` up to, but not including, `max`."""

    min: Document
    max: Document
    shard: str
    jumbo: bool


def list_chunks(client: Client, namespace: Namespace) -> list[Chunk]:
    """In key order."""
    sharded = require_sharded(client, namespace)
    return [_chunk(sharded, entry) for entry in _entries(client).find({"uuid": sharded.uuid}).sort("min")]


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
        _when_shards_are_free(client, {"split": str(sharded.stored_as), "middle": sharded.stored(bound)})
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
) -> None:
    """Move a chunk, or a part of one, and leave no orphans. `force` moves even a jumbo chunk.

    With no `upper`, the server takes one chunk size's worth, as the balancer does.
    """
    sharded = require_sharded(client, namespace)
    command = {
        "moveRange": str(sharded.stored_as),
        "min": sharded.stored(lower),
        "toShard": shard,
        "forceJumbo": force,
    }
    if upper:
        command["max"] = sharded.stored(upper)
    # Orphans would otherwise stay for 15 minutes, and bar the range from moving back.
    _when_shards_are_free(client, command | {"waitForDelete": True})


def spread(
    client: Client,
    namespace: Namespace,
    bounds: Sequence[Document] | None = None,
    progress: Progress = SILENT,
) -> list[Chunk]:
    """Split at `bounds` and deal the chunks out to the shards in turn; the balancer is not needed.

    Without `bounds`, it cuts one equal part per shard: see `even_bounds`.
    """
    shards = receiving_shards(client)
    if bounds is None:
        bounds = even_bounds(client, namespace, require_sharded(client, namespace).key, len(shards))
    for bound in bounds:
        split_at(client, namespace, bound)
    chunks = list_chunks(client, namespace)
    first = shards.index(chunks[0].shard) if chunks[0].shard in shards else 0
    with progress.bar(f"Spreading {namespace}", len(chunks)) as advance:
        for turn, chunk in enumerate(chunks, start=first):
            if (shard := shards[turn % len(shards)]) != chunk.shard:
                move_range(client, namespace, chunk.min, chunk.max, shard, force=True)
            advance(1)
    return list_chunks(client, namespace)


def even_bounds(client: Client, namespace: Namespace, key: ShardKey, parts: int) -> list[Document]:
    """Bounds that cut the documents into `parts` of about equal count.

    There are fewer if the key has too few values, and none for an empty collection under a ranged key.
    """
    if key.starts_hashed:
        return hash_bounds(key, parts)
    documents = with_any_date(namespace.on(client))
    sample = [{"$sample": {"size": _SAMPLE}}] if documents.estimated_document_count() > 20 * _SAMPLE else []
    # A bucket swallows every document that ties with its last, so ask for small ones and join them here.
    cut = {
        "$bucketAuto": {
            "groupBy": {"$concatArrays": [key_expression(key.parts)]},
            "buckets": parts * _FINENESS,
        }
    }
    buckets = sampled(documents, [*sample, cut])
    starts = even_cuts([0, *accumulate(bucket["count"] for bucket in buckets)], parts)
    return [dict(zip(key.fields, buckets[start]["_id"]["min"], strict=True)) for start in starts]


def with_any_date(documents: Documents) -> Documents:
    """A caller's own client may fail on a date after the year 9999."""
    options = documents.codec_options.with_options(datetime_conversion=DatetimeConversion.DATETIME_AUTO)
    return documents.with_options(codec_options=options)


class _ShardBusy(Exception):
    pass


def _when_shards_are_free(client: Client, command: Document) -> None:
    def attempt() -> Document:
        try:
            return dict(client.admin.command(command, codec_options=client.codec_options))
        except OperationFailure as error:
            if error.code in _BUSY:
                raise _ShardBusy(str(error)) from error
            raise

    wait_until(
        attempt, "another migration to end", seconds=MOVE_SECONDS, interval=0.2, retry_on=(_ShardBusy,)
    )
