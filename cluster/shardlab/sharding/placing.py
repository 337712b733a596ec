"""Putting ranges of a key on shards. Only what is out of place moves, so a killed run can be finished."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from bson import MaxKey

from shardlab.common.connections import Client, Document, Namespace
from shardlab.keys.bounds import full_bound
from shardlab.keys.order import sort_key
from shardlab.progress import SILENT, Progress
from shardlab.sharding.catalog import receiving_shards, require_sharded
from shardlab.sharding.chunks import chunk_holding, holders, list_chunks, move_range, split_at
from shardlab.sharding.cut_points import even_cut, is_about
from shardlab.sharding.distribution import distribution


class PlacedRange(NamedTuple):
    min: Document
    max: Document
    shard: str


def in_turn(client: Client, ranges: Sequence[tuple[Document, Document]]) -> list[PlacedRange]:
    """The nth range on the nth shard, and so on in turn: the same for every collection of a group."""
    shards = receiving_shards(client)
    return [PlacedRange(*ends, shards[turn % len(shards)]) for turn, ends in enumerate(ranges)]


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
    return [PlacedRange(*ends, staying.get(run) or free.pop(0)) for run, ends in enumerate(runs)]


def is_in_place(client: Client, namespace: Namespace, wanted: Sequence[PlacedRange]) -> bool:
    """Only the shards count, since the server merges neighbouring chunks by itself."""

    def stretches(starts: list[tuple[Document, str]]) -> list[tuple[object, str]]:
        return [(sort_key(next(run)[0]), shard) for shard, run in groupby(starts, lambda start: start[1])]

    present = [(chunk.min, chunk.shard) for chunk in list_chunks(client, namespace)]
    return stretches(present) == stretches([(placed.min, placed.shard) for placed in wanted])


def place(
    client: Client,
    namespace: Namespace,
    wanted: Sequence[PlacedRange],
    progress: Progress = SILENT,
    *,
    is_lab: bool = False,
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
                    move_range(client, namespace, lower, None, shard, force=True, is_lab=is_lab)
                else:
                    lower = chunk.max
            advance(1)


def spread_in_runs(
    client: Client,
    namespace: Namespace,
    bounds: Sequence[Document],
    progress: Progress = SILENT,
    *,
    is_lab: bool = False,
) -> None:
    """Cut at `bounds`, and give each shard one run of neighbouring ranges."""
    place(client, namespace, in_runs(client, namespace, bounds), progress, is_lab=is_lab)
    for bound in bounds:
        split_at(client, namespace, bound)


def bounds_to_spread_at(
    client: Client, namespace: Namespace, given: list[Document] | None = None
) -> list[Document]:
    """Where a sharded collection is still to be cut: at `given`, or else evenly. Empty if it is spread."""
    shards = receiving_shards(client)
    if len(shards) == 1:
        return []
    holding = set(holders(client, namespace))
    bounds = given or _better_bounds(client, namespace, shards, holding)
    if not bounds or len(holding.intersection(shards)) > len(bounds) + 1:
        return []  # It is spread further than these bounds could spread it.
    return [] if is_in_place(client, namespace, in_runs(client, namespace, bounds)) else bounds


def _better_bounds(
    client: Client, namespace: Namespace, shards: list[str], holding: set[str]
) -> list[Document]:
    """None unless they clearly gain. Another sample gives other bounds, which is no reason to move data."""
    counts = distribution(client, namespace).documents_by_shard.values()
    largest, total = max(counts), sum(counts)
    if holding == set(shards) and is_about(largest, total / len(shards)):
        return []
    cut = even_cut(client, namespace, require_sharded(client, namespace).key, len(shards))
    is_as_wide = holding <= set(shards) and len(holding) >= len(cut.shares)
    return [] if is_as_wide and is_about(largest, total * max(cut.shares)) else cut.bounds
