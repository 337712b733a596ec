"""What keeps a draining shard from being removed."""

from collections.abc import Iterator

from msgspec.structs import replace

from shardlab.common.connections import Client
from shardlab.common.hints import hint
from shardlab.common.wording import counted
from shardlab.diagnosis.checks.balancing import window_is_shut
from shardlab.diagnosis.checks.databases import primary_choices
from shardlab.diagnosis.reading.catalog import ClusterCatalog
from shardlab.diagnosis.reading.leaving import CONFIG_SHARD, ShardHoldings
from shardlab.diagnosis.remedies import repair_command, zone_choices
from shardlab.diagnosis.results import Fault


def draining_faults(client: Client, catalog: ClusterCatalog, lab: str | None) -> Iterator[Fault]:
    for shard in catalog.shards:
        if shard not in catalog.receiving:
            yield _fault(client, catalog, shard, lab)


def balancer_obstacles(catalog: ClusterCatalog, left: ShardHoldings) -> dict[str, str]:
    """What keeps the balancer from moving the chunks away: each clause with the command that clears it."""
    obstacles = {}
    if left.chunks and not catalog.balancer.enabled:
        obstacles["the balancer is off"] = hint("balancer on")
    if left.chunks and window_is_shut(catalog):
        obstacles["the balancer's window is shut"] = repair_command("balancer-window")
    for collection in left.sharded:
        name = collection.namespace
        if not collection.balanced_by_balancer:
            obstacles[f"balancing is off for {name}"] = hint("balancer on", collection=name)
        if not collection.may_migrate:
            obstacles[f"migrations are forbidden for {name}"] = repair_command(
                "migrations-off", collection=name
            )
    return obstacles


def _fault(client: Client, catalog: ClusterCatalog, shard: str, lab: str | None) -> Fault:
    left = ShardHoldings.read(client, catalog, shard)
    switches = balancer_obstacles(catalog, left)
    obstacles = [f"it is the only shard in the zone {zone!r}" for zone in left.sole_zones] + list(switches)
    obstacles += [f"{collection.namespace} has a jumbo chunk there" for collection in left.with_jumbo]
    is_stuck = bool(obstacles) or not left.chunks
    obstacles += [f"the unsharded collection {moved.namespace} lies there" for moved in left.moved_here]
    obstacles += [f"it is the primary shard of the database {database}" for database in left.databases]
    if obstacles:
        cause = f"The removal cannot end by itself, because {'; '.join(obstacles)}."
    elif left.chunks:
        cause = "The balancer is moving its chunks away, and nothing was seen that stops it."
    else:
        cause = "It is empty, but a removal ends only when it is asked for once more."
    commands, choices = [], []
    if left.sole_zones:
        remedy = "Add a shard that may hold the zone's data to the zone, and diagnose again."
        for zone in left.sole_zones:
            offered = zone_choices(catalog, zone, f"that zone's part of {counted(left.chunks, 'chunk')}", [])
            suffix = f"-to-{zone}" if len(left.sole_zones) > 1 else ""
            choices += [replace(choice, name=choice.name + suffix) for choice in offered]
    elif lab and shard != CONFIG_SHARD:
        remedy = "remove-shard moves whatever is left, and then removes the nodes."
        if left.databases:
            remedy += " Writes to a database's unsharded collections fail while it moves."
        commands = [hint(f"remove-shard {shard}")]
    else:
        remedy = "`repair` moves what the balancer will not, waits for the rest, and ends the removal."
        choices = [
            replace(choice, commands=[*switches.values(), *choice.commands])
            for choice in primary_choices(client, catalog, "draining-stuck", left.databases, shard=shard)
        ]
        if not choices:
            commands = [*switches.values(), repair_command("draining-stuck", shard=shard)]
    return Fault(
        kind="draining-stuck",
        severity="problem" if is_stuck else "warning" if obstacles else "note",
        shard=shard,
        evidence=f"{shard} is draining, and has {counted(left.chunks, 'chunk')} left.",
        cause=cause,
        remedy=remedy,
        commands=commands,
        choices=choices,
    )
