"""The way back: a sharded collection becomes an unsharded one, on one shard."""

import time
from dataclasses import replace

import msgspec

from shardlab.common.connections import Client, Namespace, ShardConnector
from shardlab.common.versions import require_version
from shardlab.errors import ShardlabError
from shardlab.keys.bounds import refusal
from shardlab.progress import SILENT, Progress
from shardlab.sharding.catalog import (
    check_not_being_copied,
    find_sharded,
    primary_shard,
    receiving_shards,
    require_receiving,
)
from shardlab.sharding.chunks import holders
from shardlab.sharding.distribution import distribution
from shardlab.sharding.rekeying.collection_copy import CollectionCopy
from shardlab.sharding.rekeying.copy_checks import check_can_copy


class Unsharding(msgspec.Struct, frozen=True):
    collection: str
    shard: str
    changed: bool
    documents: int
    seconds: float
    notes: list[str] = []  # What is left to the user, and checks that could not be made.


def unshard(
    client: Client,
    namespace: Namespace,
    shard: str | None = None,
    *,
    connect: ShardConnector | None = None,
    seconds: float | None = None,
    progress: Progress = SILENT,
) -> Unsharding:
    """If interrupted, or not done in `seconds`, the operation is aborted and the collection stays sharded."""
    began = time.monotonic()
    require_version(client, "unshard")
    if not client[namespace.database].list_collection_names(filter={"name": namespace.collection}):
        raise refusal(f"There is no collection {namespace}. Name one with --collection.")
    if shard:
        require_receiving(client, shard)
    sharded, destination = find_sharded(client, namespace), shard or _default_shard(client, namespace)
    documents = (
        distribution(client, namespace).documents
        if sharded
        else namespace.on(client).estimated_document_count()
    )
    stored_as, label = sharded.stored_as if sharded else namespace, f"Moving {namespace} to {destination}"
    copy = CollectionCopy(
        client, "unshardCollection", stored_as, label, documents, connect, seconds, progress
    )
    move = replace(copy, command="moveCollection")
    changed, notes = copy.finish_earlier_run() or move.finish_earlier_run(), []
    check_not_being_copied(client, namespace)
    # An earlier run may have left it unsharded on another shard than the one named now.
    if (sharded := find_sharded(client, namespace)) or shard not in (None, _holder(client, namespace)):
        changed, notes = True, check_can_copy(client, namespace, {destination: 1}, progress)
        (copy if sharded else move).run(toShard=destination)
        if find_sharded(client, namespace) or _holder(client, namespace) != destination:
            raise ShardlabError(f"The server did not move {namespace} to {destination}. Try again.")
    seconds = round(time.monotonic() - began, 1) if changed else 0
    return Unsharding(str(namespace), _holder(client, namespace), changed, documents, seconds, notes)


def _default_shard(client: Client, namespace: Namespace) -> str:
    shards, primary = receiving_shards(client), str(primary_shard(client, namespace.database))
    return primary if primary in shards else shards[0]


def _holder(client: Client, namespace: Namespace) -> str:
    return holders(client, namespace)[0]
