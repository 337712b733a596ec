"""Watching the balancer fill a new shard."""

import time
from contextlib import suppress

import msgspec

from shardlab.common.connections import Client
from shardlab.common.hints import hint
from shardlab.common.waiting import wait_until
from shardlab.common.wording import counted
from shardlab.errors import DeadlineError
from shardlab.progress import SILENT, Progress
from shardlab.sharding.balancer import (
    THRESHOLD_IN_CHUNKS,
    balancer_state,
    collection_chunk_size,
    is_balanced,
)
from shardlab.sharding.catalog import ShardedCollection, users_sharded
from shardlab.sharding.distribution import Distribution, all_distributions
from shardlab.sharding.zones import has_zones


class ShardAddition(msgspec.Struct, frozen=True):
    """`notes` say why a collection has sent nothing, or is not done."""

    shard: str
    documents: int
    balanced: bool
    notes: list[str]
    after: list[Distribution]


def watch_inflow(client: Client, shard: str, *, seconds: float, progress: Progress = SILENT) -> ShardAddition:
    collections = users_sharded(client)
    balancing = balancer_state(client).enabled
    movable = [sharded.namespace for sharded in collections if sharded.balanced_by_balancer]
    began, arrived = time.monotonic(), 0

    def is_even() -> bool:
        return all(is_balanced(client, namespace) for namespace in movable)

    def report_until_even() -> bool:
        nonlocal arrived
        even = is_even()
        if (now := _held_by(shard, all_distributions(client))) > arrived:
            progress.say(f"{time.monotonic() - began:5.1f} s  {shard} holds {counted(now, 'document')}")
            arrived = now
        return even

    if balancing and seconds and not is_even():
        progress.say(f"{shard} is added. Watching the balancer fill it, which goes on even after Ctrl-C")
        with suppress(DeadlineError):
            wait_until(report_until_even, "the balancer", seconds=seconds, interval=0.5)
    after = all_distributions(client)
    if not collections:
        notes = ["No collection is sharded yet, so there is nothing to move."]
    elif not balancing:
        notes = [f"The balancer is off, so nothing moves. Run: {hint('balancer on')}"]
    else:
        empty = {spread.collection for spread in after if not _held_by(shard, [spread])}
        notes = [
            note
            for sharded in collections
            if (note := _note(client, sharded, str(sharded.namespace) in empty))
        ]
    return ShardAddition(shard, _held_by(shard, after), is_even(), notes, after)


def _held_by(shard: str, spreads: list[Distribution]) -> int:
    return sum(spread.documents_by_shard.get(shard, 0) for spread in spreads)


def _note(client: Client, collection: ShardedCollection, sent_nothing: bool) -> str | None:
    namespace = collection.namespace
    if not collection.balanced_by_balancer:
        return f"Balancing is off for {namespace}, so it stays where it is."
    if not is_balanced(client, namespace):
        return f"{namespace} is still moving. Follow it with: {hint('status', watch=True)}"
    if not sent_nothing:
        return None
    if has_zones(client, namespace):
        return f"{namespace} has zones, and the new shard is in none: see `{hint('zone list')}`."
    megabytes = collection_chunk_size(client, namespace)
    note = f"{namespace} stays put until its shards differ by {THRESHOLD_IN_CHUNKS * megabytes} MB."
    if megabytes == 1:
        return note
    return f"{note} To see it move: {hint('balancer chunk-size', collection=namespace, size_mb=1)}"
