"""Zones that keep the balancer from evening a collection out."""

from collections.abc import Iterator

from shardlab.common.hints import hint
from shardlab.diagnosis.results import Fault, Severity
from shardlab.diagnosis.subject import ExaminedCollection


def zone_faults(collection: ExaminedCollection) -> Iterator[Fault]:
    catalog = collection.catalog
    with_shards = {zone for zones in catalog.zones.values() for zone in zones}
    for zone in sorted({each.zone for each in collection.map.pinned} - with_shards):
        yield Fault(
            kind="zone-pinned",
            severity="problem",
            collection=collection.name,
            evidence=f"A range is pinned to the zone {zone!r}, and no shard is in that zone.",
            cause="The zone has no shard, so the balancer has nowhere to put that range.",
            remedy="Add a shard that may hold this data to the zone, or else remove the zone.",
            commands=[hint("zone add", zone=zone, shard=collection.emptiest)],
        )
    if not collection.map.pinned or not collection.is_uneven:
        return
    fullest, emptiest, held = collection.fullest, collection.emptiest, collection.bytes
    zones = collection.zones_on(fullest)
    stuck = {
        zone: count
        for zone, count in zones.items()
        if zone in catalog.zones[fullest] and zone not in catalog.zones[emptiest]
    }
    share = sum(stuck.values()) / max(1, zones.total())
    if share <= 0.5:  # Most of it is free to move.
        return
    zone = max(stuck, key=stuck.__getitem__)
    members = catalog.shards_in(zone)
    outside = [shard for shard in held if shard not in members]
    joining = [shard for shard in outside if not catalog.zones[shard]] or [emptiest]
    # Zones are set on purpose, so they are a fault only where they undo the sharding.
    holds_most, is_large = (
        held[fullest] > 0.75 * sum(held.values()),
        collection.gap >= collection.map.threshold_bytes,
    )
    severity: Severity = (
        "problem" if holds_most and is_large else "warning" if holds_most or is_large else "note"
    )
    yield Fault(
        kind="zone-pinned",
        severity=severity,
        collection=collection.name,
        shard=fullest,
        evidence=f"{collection.spread} Zones pin {share:.0%} of the "
        f"{'sampled documents' if collection.sample else 'chunks'} on {fullest}.",
        cause=f"The zone {zone!r} has only {', '.join(members)}, so its data may go nowhere else.",
        remedy="Add shards to the zone. If it keeps data in one country, add only shards that are there.",
        commands=[
            *(hint("zone add", zone=zone, shard=shard) for shard in joining),
            hint("balancer wait", collection=collection.name),
        ],
    )
