"""Splits and moves asked for in a user's own values, each checked before anything changes."""

from collections.abc import Sequence

import msgspec
from pymongo.errors import OperationFailure

from shardlab.common.connections import Client, Document, Namespace
from shardlab.common.wording import counted
from shardlab.keys.bounds import place_of, refusal
from shardlab.progress import SILENT, Progress
from shardlab.sharding.catalog import require_shard, require_sharded
from shardlab.sharding.chunks import Chunk, chunk_holding, list_chunks, move_range, split_at
from shardlab.sharding.cut_points import even_cut
from shardlab.sharding.distribution import Distribution, distribution

MAX_PARTS = 1000
_CHUNK_TOO_BIG = 153


class ChunkListing(msgspec.Struct, frozen=True):
    """A collection's chunks, after whatever `summary` says was done."""

    summary: str
    changed: bool
    distribution: Distribution
    chunks: list[Chunk]


def layout(client: Client, namespace: Namespace, summary: str = "", *, changed: bool = False) -> ChunkListing:
    return ChunkListing(summary, changed, distribution(client, namespace), list_chunks(client, namespace))


def split(
    client: Client,
    namespace: Namespace,
    *,
    at: Sequence[Document] = (),
    parts: int | None = None,
    progress: Progress = SILENT,
) -> ChunkListing:
    """Split at the given values of the key, or else into `parts` of about equal count."""
    key = require_sharded(client, namespace).key
    bounds = (
        even_cut(client, namespace, key, parts).bounds if parts else [place_of(key, value) for value in at]
    )
    if not bounds:
        raise refusal(f"{namespace} has too few values of {key} to choose from. Give your own with --at.")
    made = 0
    with progress.bar(f"Splitting {namespace}", len(bounds)) as advance:
        for bound in bounds:
            made += split_at(client, namespace, bound)
            advance(1)
    summary = f"Made {counted(made, 'split')}." if made else "Chunks already start there. Nothing changed."
    return layout(client, namespace, summary, changed=made > 0)


def move(
    client: Client,
    namespace: Namespace,
    at: Document,
    shard: str,
    *,
    force: bool = False,
    is_lab: bool = False,
) -> ChunkListing:
    """Move the chunk that holds the given value of the key."""
    key = require_sharded(client, namespace).key
    require_shard(client, shard)
    chunk = chunk_holding(client, namespace, place_of(key, at))
    if chunk.shard == shard:
        return layout(client, namespace, f"That chunk is already on {shard}. Nothing changed.")
    try:
        move_range(client, namespace, chunk.min, chunk.max, shard, force=force, is_lab=is_lab)
    except OperationFailure as error:
        if error.code != _CHUNK_TOO_BIG:
            raise
        raise refusal(
            "That chunk is over twice the chunk size, too big to move. Split it first, or add --force, "
            "which blocks writes to the collection while it moves."
        ) from error
    return layout(client, namespace, f"Moved one chunk from {chunk.shard} to {shard}.", changed=True)
