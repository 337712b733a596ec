"""Putting ranges of a key on shards. Only what is out of place moves, so a killed run can be finished."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from math import sqrt
from typing import NamedTuple

from bson import MaxKey

from shardlab.common.connections import Client, Document, Namespace
from shardlab.keys.bounds import full_bound
from shardlab.keys.order import sort_key
from shardlab.progress import SILENT, Progress
from shardlab.sharding.catalog import receiving_shards, require_sharded
from shardlab.sharding.chunks import chunk_holding, even_bounds, list_chunks, move_range, split_at
from shardlab.sharding.distribution import distribution

# By how much of its share a shard may exceed it, besides chance, in a collection that counts as spread.
_TOLERANCE = 0.1


class PlacedRange(NamedTuple):
    min: Document
    max: Document
    shard: str


def in_turn(client: Client, ranges: Sequence[tuple[Document, Document]]) -> list[PlacedRange]:
    """The nth range on the nth shard, and so on in turn: the same for every collection of a group."""
    shards = receiving_shards(client)
    return [PlacedRange(*each, shards[turn % len(shards)]) for turn, each in enumerate(ranges)]


def in_runs(client: Client, namespace: Namespace, bounds: Sequence[Document]) -> list[PlacedRange]:
    """One run of neighbouring ranges for each shard. A run stays where it starts, if that shard is free."""
    key, free = require_sharded(client, namespace).key, receiving_shards(client)
    edges = [full_bound(key, {}), *bounds, full_bound(key, {}, MaxKey())]
    ranges, count = len(edges) - 1, min(len(free), len(edges) - 1)
    runs = list(pairwise(edges[run * ranges // count] for run in range(count + 1)))
    staying: dict[int, str] = {}
    for run, (lower, _) in enumerate(runs):
        if (holder := chunk_holding(client, namespace, lower).shard) in free:
            staying[run] = free.pop(free.index(holder))
    return [PlacedRange(*each, staying.get(run) or free.pop(0)) for run, each in enumerate(runs)]


def is_in_place(client: Client, namespace: Namespace, wanted: Sequence[PlacedRange]) -> bool:
    """Only the shards count, since the server merges neighbouring chunks by itself."""

    def stretches(starts: list[tuple[Document, str]]) -> list[tuple[object, str]]:
        return [(sort_key(next(run)[0]), shard) for shard, run in groupby(starts, lambda each: each[1])]

    present = [(chunk.min, chunk.shard) for chunk in list_chunks(client, namespace)]
    return stretches(present) == stretches([(each.min, each.shard) for each in wanted])


def place(
    client: Client, namespace: Namespace, wanted: Sequence[PlacedRange], progress: Progress = SILENT
) -> None:
    """Data moves a chunk size at a time, as under the balancer, and writes wait only as each piece commits.

    A value of the key that is larger than that is forced, and writes wait for all of its move.
    """
    with progress.bar(f"Spreading {namespace}", len(wanted)) as advance:
        for lower, upper, shard in wanted:
            # Each chunk is looked up when its turn comes, since the balancer may be at work too.
            while sort_key(lower) < sort_key(upper):
                chunk = chunk_holding(client, namespace, lower)
                if sort_key(chunk.max) > sort_key(upper):
                    split_at(client, namespace, upper)
                elif chunk.shard != shard:
                    move_range(client, namespace, lower, None, shard, force=True)
                else:
                    lower = chunk.max
            advance(1)


def spread_in_runs(
    client: Client, namespace: Namespace, bounds: Sequence[Document], progress: Progress = SILENT
) -> None:
    """Cut at `bounds`, and give each shard one run of neighbouring ranges."""
    place(client, namespace, in_runs(client, namespace, bounds), progress)
    for bound in bounds:
        split_at(client, namespace, bound)


def bounds_to_spread_at(
    client: Client, namespace: Namespace, given: list[Document] | None = None
) -> list[Document]:
    """Where a sharded collection is still to be cut: at `given`, or else evenly. Empty if it is spread."""
    shards = receiving_shards(client)
    holders = {chunk.shard for chunk in list_chunks(client, namespace)}.intersection(shards)
    if len(shards) == 1 or (not given and len(holders) == len(shards) and _is_even(client, namespace)):
        return []
    bounds = given or even_bounds(client, namespace, require_sharded(client, namespace).key, len(shards))
    if len(holders) > len(bounds) + 1:  # It is spread further than these bounds could spread it.
        return []
    return [] if is_in_place(client, namespace, in_runs(client, namespace, bounds)) else bounds


def _is_even(client: Client, namespace: Namespace) -> bool:
    counts = [share.documents for share in distribution(client, namespace).shards if share.chunks]
    fair = sum(counts) / len(counts)
    return max(counts) <= (1 + _TOLERANCE) * fair + 3 * sqrt(fair)
