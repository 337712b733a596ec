"""Sharding a test's collection so that every shard holds a part of it from the start."""

from collections.abc import Sequence

from shardlab.common.connections import Client, Document, Namespace
from shardlab.keys.bounds import likely_bounds, split_bounds
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.chunks import spread
from shardlab.sharding.collections import shard_collection
from shardlab.sharding.schemas import read_schema


def shard_and_spread(
    client: Client,
    namespace: Namespace,
    key: ShardKey,
    *,
    split_at: Sequence[object] | None = None,
    unique: bool = False,
    timeseries: Document | None = None,
) -> None:
    """Cut at `split_at`, or else evenly by hash or by the data, or else where tests' values tend to lie."""
    bounds = None if split_at is None else split_bounds(key, split_at)
    result = shard_collection(
        client, namespace, key, unique=unique, presplit=bounds is None, timeseries=timeseries, is_lab=True
    )
    if bounds is None and not all(share.chunks for share in result.distribution.shards):
        bounds = likely_bounds(key, len(result.distribution.shards), read_schema(client, namespace))
    if bounds:
        spread(client, namespace, bounds)
    use_once(client, namespace)


def use_once(client: Client, namespace: Namespace) -> None:
    """A shard learns of a new layout at its first use, and would abort a test's transaction to do so.

    The audit learns from this read how many shards hold the collection.
    """
    namespace.on(client).count_documents({}, limit=1)
