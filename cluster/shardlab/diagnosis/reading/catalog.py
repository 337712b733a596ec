"""What the config servers say: shards, the balancer's settings, chunks, zones and recent migrations."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple

from shardlab.common.connections import Client, Document, Namespace
from shardlab.keys.order import sort_key
from shardlab.sharding.balancer import MB, THRESHOLD_IN_CHUNKS, BalancerState, balancer_state
from shardlab.sharding.catalog import (
    COPY_UNDER_WAY,
    ShardedCollection,
    receiving_shards,
    server_version,
    shard_tags,
    users_sharded,
)
from shardlab.sharding.chunks import Chunk, list_chunks, with_any_date

Place = tuple[Any, ...]

# A day, so that a nightly balancing window is seen at work.
HISTORY = timedelta(hours=25)
_TIME_TO_DELETE = timedelta(minutes=15)


def place_of_values(values: Iterable[object]) -> Place:
    return tuple(map(sort_key, values))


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
    forbidding: dict[str, list[str]]  # By stored name: the flags in config.collections that forbid moves.

    @property
    def shards(self) -> list[str]:
        return list(self.zones)

    @property
    def orphan_delay(self) -> timedelta:
        """The default of orphanCleanupDelaySecs, which mongos cannot read."""
        return timedelta(minutes=60 if self.version >= (8, 2) else 15)

    def shards_in(self, zone: str | None) -> list[str]:
        """Those that may be given the zone's chunks. Chunks in no zone may go anywhere."""
        return [shard for shard in self.receiving if zone is None or zone in self.zones[shard]]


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

    def zone_at(self, place: Place) -> str | None:
        before = bisect_right(self.pinned, place, key=lambda each: each.min)
        return self.pinned[before - 1].zone if before and place < self.pinned[before - 1].max else None


def read_catalog(client: Client, database: str | None) -> ClusterCatalog:
    zones, config = shard_tags(client), client.config
    settings = config.settings.find_one({"_id": "balancer"}) or {}
    daily = [settings["activeWindow"]] if settings.get("activeWindow") else []
    # A resharding forbids moves while it runs, and allows them again by itself.
    copied = config.reshardingOperations.distinct("ns", COPY_UNDER_WAY)
    flags = ("permitMigrations", "allowMigrations")
    forbidding = config.collections.find({"$or": [{flag: False} for flag in flags], "_id": {"$nin": copied}})
    return ClusterCatalog(
        now=client.admin.command("hello")["localTime"],
        version=server_version(client),
        zones=zones,
        receiving=receiving_shards(client),
        balancer=balancer_state(client),
        windows=settings.get("activeWindowDOW") or daily,
        primaries={each["_id"]: each["primary"] for each in config.databases.find().sort("_id")},
        sharded=[each for each in users_sharded(client) if database in (None, each.namespace.database)],
        forbidding={each["_id"]: [flag for flag in flags if each.get(flag) is False] for each in forbidding},
    )


def read_chunk_map(
    client: Client, catalog: ClusterCatalog, sharded: ShardedCollection, moves: Moves
) -> ChunkMap:
    tags = with_any_date(client.config.tags).find({"ns": str(sharded.stored_as)}).sort("min")
    pinned = [
        PinnedRange(place_of_values(tag["min"].values()), place_of_values(tag["max"].values()), tag["tag"])
        for tag in tags
    ]
    chunk_bytes = sharded.chunk_size_bytes or catalog.balancer.chunk_size_mb * MB
    return ChunkMap(sharded, list_chunks(client, sharded.namespace), pinned, chunk_bytes, moves)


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
                at = bisect_right(rounds, entry["time"], key=lambda each: each[0])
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
        (each["time"] - timedelta(milliseconds=each["details"]["executionTimeMillis"]), each["time"])
        for each in client.config.actionlog.find(wanted, ["time", "details.executionTimeMillis"])
    )
    return (
        [*rounds, (catalog.now - timedelta(seconds=1), datetime.max)] if catalog.balancer.in_round else rounds
    )


def collections_of(client: Client, database: str) -> list[Namespace]:
    """Without views, and the server's own."""
    listed = client[database].list_collections(nameOnly=True, authorizedCollections=True)
    names = (each["name"] for each in listed if each["type"] != "view")
    return [Namespace(database, name) for name in sorted(names) if not name.startswith("system.")]
