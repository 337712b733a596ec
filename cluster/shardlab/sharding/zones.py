"""Zones: ranges of a shard key that are pinned to some shards."""

import msgspec

from shardlab.common.changes.undoing import remove_zones
from shardlab.common.connections import Client, Document, Namespace
from shardlab.progress import SILENT
from shardlab.sharding.catalog import ShardedCollection, find_sharded, shard_tags, stored_names
from shardlab.sharding.sampling import with_any_date
from shardlab.sharding.steps import changes
from shardlab.sharding.steps.step import PlanStep


class ZoneRange(msgspec.Struct, frozen=True):
    collection: str
    min: Document
    max: Document


class Zone(msgspec.Struct, frozen=True):
    name: str
    shards: list[str]
    ranges: list[ZoneRange]


class ZoneList(msgspec.Struct, frozen=True):
    zones: list[Zone]


def list_zones(client: Client) -> list[Zone]:
    tags = shard_tags(client)
    ranges = list(with_any_date(client.config.tags).find().sort([("ns", 1), ("min", 1)]))
    return [
        Zone(
            name,
            [shard for shard, zones in tags.items() if name in zones],
            [_shown(client, tag) for tag in ranges if tag["tag"] == name],
        )
        for name in sorted({name for zones in tags.values() for name in zones})
    ]


def _shown(client: Client, tag: Document) -> ZoneRange:
    is_bucket_key = all(field.partition(".")[0] in ("meta", "control") for field in tag["min"])
    if is_bucket_key and (sharded := find_sharded(client, Namespace(*tag["ns"].split(".", 1)))):
        return ZoneRange(str(sharded.namespace), sharded.shown(tag["min"]), sharded.shown(tag["max"]))
    return ZoneRange(tag["ns"], tag["min"], tag["max"])


def stored_ranges(client: Client, namespace: Namespace) -> list[Document]:
    """A collection's zone ranges in key order, as config.tags has them: `ns`, `min`, `max` and `tag`."""
    return list(with_any_date(client.config.tags).find({"ns": {"$in": stored_names(namespace)}}).sort("min"))


def zone_of(client: Client, sharded: ShardedCollection, lower: Document, upper: Document) -> str | None:
    """The zone of the first pinned range that overlaps this one, whose bounds have the user's names."""
    overlap = {"min": {"$lt": sharded.stored(upper)}, "max": {"$gt": sharded.stored(lower)}}
    tags = with_any_date(client.config.tags)
    pinned = tags.find_one({"ns": str(sharded.stored_as), **overlap}, sort=[("min", 1)])
    return pinned["tag"] if pinned else None


def pin_command(stored: Document) -> Document:
    """The command that pins one of `stored_ranges` again."""
    return {
        "updateZoneKeyRange": stored["ns"],
        "min": stored["min"],
        "max": stored["max"],
        "zone": stored["tag"],
    }


def has_zones(client: Client, namespace: Namespace) -> bool:
    return client.config.tags.find_one({"ns": {"$in": stored_names(namespace)}}) is not None


def add_shard_to_zone(client: Client, shard: str, zone: str) -> None:
    changes.add_to_zone(shard, zone).take(client, SILENT)


def remove_shard_from_zone(client: Client, shard: str, zone: str) -> None:
    changes.remove_from_zone(shard, zone).take(client, SILENT)


def pin_range(
    client: Client, namespace: Namespace, lower: Document, upper: Document, zone: str | None
) -> None:
    """Pinned before an empty collection is sharded, the range starts on its zone's shards."""
    pinning(client, namespace, lower, upper, zone).take(client, SILENT)


def pinning(
    client: Client, namespace: Namespace, lower: Document, upper: Document, zone: str | None
) -> PlanStep:
    """The step for a range in the user's names. A time series is pinned under the names of its buckets."""
    if (sharded := find_sharded(client, namespace)) and sharded.time_series:
        return changes.pin(sharded.stored_as, sharded.stored(lower), sharded.stored(upper), zone)
    return changes.pin(namespace, lower, upper, zone)


def unpin_range(client: Client, namespace: Namespace, lower: Document, upper: Document) -> None:
    pin_range(client, namespace, lower, upper, None)


def remove_zone(client: Client, name: str) -> None:
    """Unpin all of the zone's ranges, then take its shards out of it. No data moves."""
    remove_zones(client, lambda zone: zone == name)
