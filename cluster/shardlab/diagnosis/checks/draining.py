"""What keeps a draining shard from being removed."""

from collections.abc import Iterator

from shardlab.common.connections import Client
from shardlab.common.hints import hint
from shardlab.common.wording import counted
from shardlab.diagnosis.checks.balancing import window_is_shut
from shardlab.diagnosis.reading.catalog import ClusterCatalog
from shardlab.diagnosis.results import Fault
from shardlab.diagnosis.scripts import script


def draining_faults(client: Client, catalog: ClusterCatalog, lab: str | None) -> Iterator[Fault]:
    for shard in catalog.shards:
        if shard not in catalog.receiving:
            yield _fault(client, catalog, shard, lab)


def _fault(client: Client, catalog: ClusterCatalog, shard: str, lab: str | None) -> Fault:
    config, to = client.config, min(catalog.receiving, key=list(catalog.primaries.values()).count)
    count = {"_id": "$uuid", "chunks": {"$sum": 1}, "jumbo": {"$max": "$jumbo"}}
    held = {
        row["_id"]: row for row in config.chunks.aggregate([{"$match": {"shard": shard}}, {"$group": count}])
    }
    entries = list(config.collections.find({"uuid": {"$in": list(held)}}).sort("_id"))
    sharded = [entry for entry in entries if not entry.get("unsplittable")]
    chunks = sum(held[entry["uuid"]]["chunks"] for entry in sharded)
    # Each is a clause that says what is in the way, and the commands that clear it.
    obstacles: list[tuple[str, list[str]]] = []
    zones = [
        each
        for each in config.tags.distinct("tag")
        if each in catalog.zones[shard] and not catalog.shards_in(each)
    ]
    obstacles += [
        (f"it is the only shard in the zone {zone!r}", [hint("zone add", zone=zone, shard=to)])
        for zone in zones
    ]
    if chunks and not catalog.balancer.enabled:
        obstacles.append(("the balancer is off", [hint("balancer on")]))
    if chunks and window_is_shut(catalog):
        obstacles.append(("the balancer's window is shut", []))
    for entry in sharded:
        name = entry["_id"]
        if entry.get("noBalance"):
            shown = name.replace(".system.buckets.", ".", 1)
            obstacles.append((f"balancing is off for {shown}", [hint("balancer on", collection=shown)]))
        if entry.get("permitMigrations") is False:
            allow = f"client.admin.command('setAllowMigrations', {name!r}, allowMigrations=True)"
            obstacles.append((f"migrations are forbidden for {name}", [script(allow)]))
        if held[entry["uuid"]]["jumbo"]:
            obstacles.append((f"{name} has a jumbo chunk there", [_move_jumbo(name, shard, to)]))
    is_stuck = bool(obstacles) or not chunks
    for name in (entry["_id"] for entry in entries if entry.get("unsplittable")):
        move = (
            "client.admin.command('moveCollection', "
            f"{name.replace('.system.buckets.', '.', 1)!r}, toShard={to!r})"
        )
        obstacles.append((f"the unsharded collection {name} lies there", [script(move)]))
    for name in (name for name, primary in catalog.primaries.items() if primary == shard):
        move = f"client.admin.command('movePrimary', {name!r}, to={to!r})"
        obstacles.append((f"it is the primary shard of the database {name}", [script(move)]))
    if obstacles:
        cause = f"The removal cannot end by itself, because {'; '.join(why for why, _ in obstacles)}."
    elif chunks:
        cause = "The balancer is moving its chunks away, and nothing was seen that stops it."
    else:
        cause = "It is empty, but a removal ends only when it is asked for once more."
    if lab:
        remedy = "remove-shard moves whatever is left, and then removes the nodes."
        commands = [*(hint("zone add", zone=zone, shard=to) for zone in zones), hint(f"remove-shard {shard}")]
    else:
        last = "commitShardRemoval" if catalog.version >= (8, 3) else "removeShard"
        remedy = (
            "Clear what is in the way; movePrimary and moving a jumbo chunk hold up writes. Repeat the last "
            "command until the shard is gone, which also waits for its orphans to be deleted."
        )
        commands = [command for _, cure in obstacles for command in cure]
        commands.append(script(f"print(client.admin.command({last!r}, {shard!r}))"))
    return Fault(
        kind="draining-stuck",
        severity="problem" if is_stuck else "warning" if obstacles else "note",
        shard=shard,
        evidence=f"{shard} is draining, and has {counted(chunks, 'chunk')} left.",
        cause=cause,
        remedy=remedy,
        commands=commands,
    )


def _move_jumbo(name: str, shard: str, to: str) -> str:
    return script(f"""
        uuid = client.config.collections.find_one({{'_id': {name!r}}})['uuid']
        for chunk in list(client.config.chunks.find({{'uuid': uuid, 'shard': {shard!r}, 'jumbo': True}})):
            client.admin.command('moveRange', {name!r}, min=chunk['min'], max=chunk['max'],
                                 toShard={to!r}, forceJumbo=True)
    """)
