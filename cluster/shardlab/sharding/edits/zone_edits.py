"""Zones added and trimmed as a user asks, each change checked first."""

from collections.abc import Sequence
from contextlib import ExitStack

from shardlab.common.connections import Client, Namespace
from shardlab.common.hints import hint
from shardlab.errors import ShardlabError
from shardlab.keys.bounds import refusal
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import SILENT
from shardlab.sharding import zones
from shardlab.sharding.catalog import find_sharded, require_receiving, shard_tags
from shardlab.sharding.steps import changes
from shardlab.sharding.steps.step import PlanStep


def zone_key(client: Client, namespace: Namespace, planned: ShardKey | None) -> ShardKey:
    """The key in which a zone's range is written: the collection's, or the one it is going to have."""
    sharded = find_sharded(client, namespace)
    if sharded and planned not in (None, sharded.key):
        raise refusal(f"{namespace} is sharded on {sharded.key}, not on {planned}. Leave out --key.")
    if sharded:
        return sharded.key
    if planned is None:
        raise refusal(f"{namespace} is not sharded yet. Give the key that it will have, with --key.")
    return planned


def add_zone(
    client: Client, name: str, shards: Sequence[str], pinned: zones.ZoneRange | None
) -> list[PlanStep]:
    """Put shards in the zone and pin a range to it: both, or if the server refuses, neither.

    Returns the steps, which change nothing if they are taken again.
    """
    for shard in shards:
        require_receiving(client, shard)
    members = [shard for shard, tags in shard_tags(client).items() if name in tags]
    if not shards and not members:
        raise refusal(f"The zone {name!r} has no shard yet. Give one with --shard.")
    steps = [changes.add_to_zone(shard, name) for shard in dict.fromkeys(shards)]
    if pinned:
        steps.append(zones.pinning(client, Namespace.parse(pinned.collection), pinned.min, pinned.max, name))
    with ExitStack() as undo:
        for shard in set(shards).difference(members):
            undo.callback(zones.remove_shard_from_zone, client, shard, name)
        for step in steps:
            step.take(client, SILENT)
        undo.pop_all()
    return steps


def trim_zone(
    client: Client, name: str, shards: Sequence[str], namespace: Namespace | None
) -> list[PlanStep]:
    """Take shards or a collection's ranges out of the zone; given neither, remove the whole zone.

    Returns the steps that it took.
    """
    zone = next((zone for zone in zones.list_zones(client) if zone.name == name), None)
    if zone is None:
        raise ShardlabError(f"There is no zone {name!r}. See: {hint('zone list')}")
    if not shards and namespace is None:
        shards, unpinned = zone.shards, zone.ranges
    else:
        unpinned = [pinned for pinned in zone.ranges if pinned.collection == str(namespace)]
    if namespace and not unpinned:
        raise refusal(f"The zone {name!r} has no range of {namespace}.")
    if strangers := set(shards) - set(zone.shards):
        raise refusal(f"{min(strangers)} is not in the zone {name!r}, which has {', '.join(zone.shards)}.")
    if set(shards) == set(zone.shards) and len(unpinned) < len(zone.ranges):
        raise refusal(f"The ranges of {name!r} need a shard. To remove the whole zone, leave out --shard.")
    steps = [
        zones.pinning(client, Namespace(*pinned.collection.split(".", 1)), pinned.min, pinned.max, None)
        for pinned in unpinned
    ]
    steps += [changes.remove_from_zone(shard, name) for shard in shards]
    for step in steps:
        step.take(client, SILENT)
    return steps
