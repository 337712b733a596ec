"""Zones that keep the balancer from evening a collection out."""

from collections.abc import Iterator

from shardlab.common.hints import hint
from shardlab.common.wording import counted
from shardlab.diagnosis.remedies import zone_choices
from shardlab.diagnosis.results import Fault, Severity
from shardlab.diagnosis.subject import ExaminedCollection


def zone_faults(collection: ExaminedCollection) -> Iterator[Fault]:
    catalog = collection.catalog
    wait = [hint("balancer wait", collection=collection.name)]
    with_shards = {zone for zones in catalog.zones.values() for zone in zones}
    for zone in sorted({pinned.zone for pinned in collection.map.pinned} - with_shards):
        yield Fault(
            kind="zone-pinned",
            severity="problem",
            collection=collection.name,
            evidence=f"A range is pinned to the zone {zone!r}, and no shard is in that zone.",
            cause="The zone has no shard, so the balancer has nowhere to put that range.",
            remedy="Add a shard that may hold this data to the zone, or else remove the zone.",
            choices=zone_choices(catalog, zone, _data_of(collection, zone), wait),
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
        remedy="Add a shard that may hold this data to the zone. If the zone keeps data in one country, "
        "that may have to be a new shard.",
        choices=zone_choices(catalog, zone, f"a part of {_data_of(collection, zone)}", wait),
    )


def _data_of(collection: ExaminedCollection, zone: str) -> str:
    if not collection.sample:
        return "the zone's documents"
    share = sum(collection.map.zone_at(row.place) == zone for row in collection.sample) / len(
        collection.sample
    )
    return f"the zone's {counted(round(share * collection.documents), 'document')} or so"
