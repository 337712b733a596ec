"""The values at which a ranged `together` group is cut. All its collections are cut at the same ones.

A plan need not give them, since they are values from the user's data. They are then found in the data,
and the cluster itself remembers them: in the group's zones, or for tests in its chunks.
"""

from collections.abc import Iterable, Mapping
from itertools import groupby, pairwise

from bson import MaxKey, MinKey

from shardlab.common.connections import Client, Document
from shardlab.keys.bounds import likely_bounds, split_bounds
from shardlab.keys.order import sort_key
from shardlab.sharding.catalog import receiving_shards
from shardlab.sharding.chunks import chunks_of
from shardlab.sharding.cut_points import shared_cut
from shardlab.sharding.plan_file import PlanFile, Together, as_bson
from shardlab.sharding.steps.target import TargetCollection

# Each such zone holds one shard, whose name follows.
ZONE_PREFIX = "together-on-"


def group_starts(
    client: Client,
    plan: PlanFile,
    group: Together,
    targets: Mapping[str, TargetCollection],
    *,
    for_tests: bool,
) -> list[object]:
    """Values of the keys' first fields, in order. None for hashed keys, or with nothing to go by."""
    members = [
        (targets[name], key) for name in group.collections if (key := plan.collections[name].shard_key)
    ]
    first_key, shards = members[0][1], receiving_shards(client)
    if first_key.starts_hashed:
        return []
    if group.split_at:
        return _first_values(split_bounds(first_key, as_bson(group.split_at)))
    # A run that was killed has laid out only some of the collections, so the one that got furthest counts.
    earlier = [
        _chunk_starts(client, target) if for_tests else _zone_starts(target, shards) for target, _ in members
    ]
    kept = max(earlier, key=len)
    if len(kept) + 1 >= len(shards) or (kept and for_tests):
        return kept
    fields = {target.namespace: key.fields[0] for target, key in members if target.has_data}
    found = shared_cut(client, fields, len(shards))
    if for_tests and not found:
        return _first_values(likely_bounds(first_key, len(shards), None))
    return found if len(found) > len(kept) else kept


def _zone_starts(target: TargetCollection, shards: list[str]) -> list[object]:
    """Those of an earlier run, if its zones cover the whole key and their shards can still take data."""
    ranges, usable = target.zone_ranges, {ZONE_PREFIX + shard for shard in shards}
    if not ranges or any(pinned["tag"] not in usable for pinned in ranges):
        return []
    lowest, highest = (next(iter(bound.values())) for bound in (ranges[0]["min"], ranges[-1]["max"]))
    has_gap = any(sort_key(left["max"]) != sort_key(right["min"]) for left, right in pairwise(ranges))
    if has_gap or (lowest, highest) != (MinKey(), MaxKey()):
        return []
    return _first_values(pinned["min"] for pinned in ranges)


def _chunk_starts(client: Client, target: TargetCollection) -> list[object]:
    """Where the chunks change from one shard to another."""
    chunks = chunks_of(client, target.sharded) if target.sharded else []
    return _first_values(next(run).min for _, run in groupby(chunks, lambda chunk: chunk.shard))


def _first_values(bounds: Iterable[Document]) -> list[object]:
    values = (next(iter(bound.values())) for bound in bounds)
    distinct = {sort_key(value): value for value in values if not isinstance(value, MinKey | MaxKey)}
    return list(distinct.values())
