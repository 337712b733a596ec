"""What the config servers say: shards, the balancer's settings, chunks, zones and recent migrations."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple

from shardlab.common.connections import Client, Document, Namespace
from shardlab.diagnosis.reading.records import users_name
from shardlab.keys.fields import field_value
from shardlab.keys.order import hashed, sort_key
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.balancer import MB, THRESHOLD_IN_CHUNKS, BalancerState, balancer_state
from shardlab.sharding.catalog import (
    COPY_UNDER_WAY,
    ShardedCollection,
    receiving_shards,
    server_version,
    shard_tags,
    users_sharded,
)
from shardlab.sharding.chunks import Chunk, chunks_of
from shardlab.sharding.zones import stored_ranges

Place = tuple[Any, ...]

# A day, so that a nightly balancing window is seen at work.
HISTORY = timedelta(hours=25)
_TIME_TO_DELETE = timedelta(minutes=15)


def place_of_values(values: Iterable[object]) -> Place:
    return tuple(map(sort_key, values))


def place_of(key: ShardKey, values: Iterable[object]) -> Place:
    """Where a document with these values of the key's fields lies among the chunks' bounds."""
    parts = zip(key.parts, values, strict=True)
    return place_of_values(hashed(value) if kind == "hashed" else value for (_, kind), value in parts)


class PinnedRange(NamedTuple):
    min: Place
    max: Place
    zone: str


@dataclass
class Moves:
    """One collection's migrations in the last `HISTORY`, as far as the capped change log goes back."""

    last_success: datetime | None = None
    failures: list[Document] = field(default_factory=list)  # Those after it, newest first.
    error: str = ""  # The latest that either shard logged. They often log none.
    # By shard, of moves so recent that their orphans may still wait: the documents that it gave away, and
    # the moves to or from it that have not succeeded, whose size is unknown.
    given: Counter[str] = field(default_factory=Counter)
    unfinished: Counter[str] = field(default_factory=Counter)
    by_hand: set[str] = field(default_factory=set)  # The donors of those that were not the balancer's.


@dataclass
class ClusterCatalog:
    now: datetime  # By mongos's clock, in UTC.
    version: tuple[int, int]
    zones: dict[str, list[str]]  # By shard, for every shard.
    receiving: list[str]  # The shards that are not draining.
    balancer: BalancerState
    windows: list[Document]  # Each has `start` and `stop`, and perhaps `day`.
    primaries: dict[str, str]  # By database.
    sharded: list[ShardedCollection]
    copies: dict[Namespace, Document]  # The reshardings and moves of collections that are under way.

    @property
    def shards(self) -> list[str]:
        return list(self.zones)

    @property
    def threshold_bytes(self) -> int:
        """The balancer's own measure of a difference that matters."""
        return THRESHOLD_IN_CHUNKS * self.balancer.chunk_size_mb * MB

    @property
    def orphan_delay(self) -> timedelta:
        """The default of orphanCleanupDelaySecs, which mongos cannot read."""
        return timedelta(minutes=60 if self.version >= (8, 2) else 15)

    def shards_in(self, zone: str | None) -> list[str]:
        """Those that may be given the zone's chunks. Chunks in no zone may go anywhere."""
        return [shard for shard in self.receiving if zone is None or zone in self.zones[shard]]

    def nearest_to(self, shard: str) -> list[str]:
        """The receiving shards: first this one, and then those whose zones are most like its own."""
        zones, primaries = set(self.zones[shard]), list(self.primaries.values())
        return sorted(
            self.receiving,
            key=lambda other: (other != shard, len(zones ^ set(self.zones[other])), primaries.count(other)),
        )


@dataclass
class ChunkMap:
    """One sharded collection's chunks and zones, in key order."""

    sharded: ShardedCollection
    chunks: list[Chunk]
    pinned: list[PinnedRange]
    chunk_bytes: int
    moves: Moves

    @property
    def threshold_bytes(self) -> int:
        return THRESHOLD_IN_CHUNKS * self.chunk_bytes

    @cached_property
    def starts(self) -> list[Place]:
        return [place_of_values(chunk.min.values()) for chunk in self.chunks]

    @cached_property
    def owners(self) -> set[str]:
        return {chunk.shard for chunk in self.chunks}

    def chunk_at(self, place: Place) -> int:
        return bisect_right(self.starts, place) - 1

    def owner_of(self, record: Mapping[str, Any]) -> str:
        return self.chunks[self.chunk_at(self.place_of(record))].shard

    def place_of(self, record: Mapping[str, Any]) -> Place:
        key = self.sharded.stored_key
        return place_of(key, [field_value(record, name) for name in key.fields])

    def zone_at(self, place: Place) -> str | None:
        before = bisect_right(self.pinned, place, key=lambda pinned: pinned.min)
        return self.pinned[before - 1].zone if before and place < self.pinned[before - 1].max else None


def read_catalog(client: Client, database: str | None) -> ClusterCatalog:
    zones, config = shard_tags(client), client.config
    settings = config.settings.find_one({"_id": "balancer"}) or {}
    daily = [settings["activeWindow"]] if settings.get("activeWindow") else []
    copies = {
        users_name(Namespace(*copy["ns"].split(".", 1))): copy
        for copy in config.reshardingOperations.find(
            COPY_UNDER_WAY, ["ns", "state", "provenance", "reshardingKey"]
        )
    }
    return ClusterCatalog(
        now=client.admin.command("hello")["localTime"],
        version=server_version(client),
        zones=zones,
        receiving=receiving_shards(client),
        balancer=balancer_state(client),
        windows=settings.get("activeWindowDOW") or daily,
        primaries={entry["_id"]: entry["primary"] for entry in config.databases.find().sort("_id")},
        sharded=[
            sharded for sharded in users_sharded(client) if database in (None, sharded.namespace.database)
        ],
        copies={name: copy for name, copy in copies.items() if database in (None, name.database)},
    )


def read_chunk_map(
    client: Client, catalog: ClusterCatalog, sharded: ShardedCollection, moves: Moves
) -> ChunkMap:
    pinned = [
        PinnedRange(place_of_values(tag["min"].values()), place_of_values(tag["max"].values()), tag["tag"])
        for tag in stored_ranges(client, sharded.namespace)
    ]
    chunk_bytes = sharded.chunk_size_bytes or catalog.balancer.chunk_size_mb * MB
    return ChunkMap(sharded, chunks_of(client, sharded), pinned, chunk_bytes, moves)


def read_moves(client: Client, catalog: ClusterCatalog) -> dict[str, Moves]:
    """By stored name. The log has no index, but is capped at 200 MB, so it is read once for all."""
    wanted = {
        "time": {"$gte": catalog.now - HISTORY},
        "what": {"$regex": r"^(moveChunk\.|shardCollection\.end$)"},
    }
    fields = [
        "ns",
        "what",
        "time",
        *(f"details.{name}" for name in ("from", "to", "note", "errmsg", "counts")),
    ]
    found: dict[str, Moves] = defaultdict(Moves)
    rounds = _balancer_rounds(client, catalog)
    for entry in client.config.changelog.find(wanted, fields).sort("$natural"):
        moves, details = found[entry["ns"]], entry.get("details", {})
        if entry["what"] == "shardCollection.end":  # Earlier entries are of a dropped namesake.
            found[entry["ns"]] = Moves()
        elif entry["what"] == "moveChunk.commit":
            moves.last_success, moves.failures, moves.error = entry["time"], [], ""
        elif entry["what"] == "moveChunk.from" and details.get("note") == "aborted":
            moves.failures = [details | {"time": entry["time"]}, *moves.failures[:99]]
        moves.error = details.get("errmsg") or moves.error
        if catalog.now - entry["time"] < catalog.orphan_delay + _TIME_TO_DELETE:
            ends = [details.get("from"), details.get("to")]
            if entry["what"] == "moveChunk.start":
                moves.unfinished += Counter(ends)
            elif entry["what"] == "moveChunk.commit":
                moves.unfinished -= Counter(ends)
                at = bisect_right(rounds, entry["time"], key=lambda span: span[0])
                if not at or rounds[at - 1][1] < entry["time"]:
                    moves.by_hand.add(ends[0])
                counts = details.get("counts", {})
                moves.given[ends[0]] += sum(counts.get(step, 0) for step in ("cloned", "catchup", "steady"))
    return found


def _balancer_rounds(client: Client, catalog: ClusterCatalog) -> list[tuple[datetime, datetime]]:
    """When each recent round that moved something began and ended. One is logged only at its end."""
    since = catalog.now - catalog.orphan_delay - _TIME_TO_DELETE
    wanted = {"what": "balancer.round", "time": {"$gte": since}, "details.chunksMoved": {"$gt": 0}}
    rounds = sorted(
        (entry["time"] - timedelta(milliseconds=entry["details"]["executionTimeMillis"]), entry["time"])
        for entry in client.config.actionlog.find(wanted, ["time", "details.executionTimeMillis"])
    )
    return (
        [*rounds, (catalog.now - timedelta(seconds=1), datetime.max)] if catalog.balancer.in_round else rounds
    )


def is_primary_moving(client: Client, database: str) -> bool:
    """Then both shards have its unsharded collections, and neither copy is a stray one."""
    moves = {"ns": database, "what": {"$regex": r"^movePrimary\."}}
    latest = client.config.changelog.find_one(moves, sort=[("$natural", -1)])
    return latest is not None and latest["what"].endswith((".start", ".commit"))


def collections_of(client: Client, database: str) -> list[Namespace]:
    """Without views, and the server's own."""
    listed = client[database].list_collections(nameOnly=True, authorizedCollections=True)
    names = (entry["name"] for entry in listed if entry["type"] != "view")
    return [Namespace(database, name) for name in sorted(names) if not name.startswith("system.")]
