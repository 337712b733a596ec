"""Emptying a shard and taking it off the cluster's list.

Chunks are moved from here, with the balancer stopped. Left to itself it would wait for ever on a jumbo
chunk or a collection that it may not balance, and for 15 minutes on a range that left orphans behind.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby

import msgspec
from pymongo.errors import OperationFailure

from shardlab.common.connections import Client, Namespace, ShardConnector
from shardlab.common.hints import hint
from shardlab.common.waiting import wait_until
from shardlab.common.wording import counted
from shardlab.errors import ShardlabError
from shardlab.progress import SILENT, Progress
from shardlab.sharding.catalog import ShardedCollection, server_version, shard_tags
from shardlab.sharding.chunks import Chunk, chunks_of, collections_on
from shardlab.sharding.distribution import Distribution, all_distributions, distribution
from shardlab.sharding.rekeying.collection_copy import CollectionCopy
from shardlab.sharding.zones import list_zones, zone_of

_SESSIONS = Namespace("config", "system.sessions")
_RETRY_SECONDS = 120
# From here on, three commands replace removeShard.
_SEPARATE_COMMANDS = (8, 3)


class ShardRemoval(msgspec.Struct, frozen=True):
    """What was moved by this run. `collections` are unsharded ones that lay apart from their database."""

    shard: str
    seconds: float
    ranges_moved: int
    databases_moved: dict[str, str]
    collections_moved: dict[str, str]
    before: list[Distribution]
    after: list[Distribution]


@dataclass
class Drain:
    client: Client
    shard: str
    connect: ShardConnector
    # Makes the named shard delete its orphans without the usual delay.
    delete_orphans: Callable[[str], None]
    progress: Progress = SILENT
    _ranges: int = field(default=0, init=False)
    _databases: dict[str, str] = field(default_factory=dict, init=False)
    _collections: dict[str, str] = field(default_factory=dict, init=False)

    def run(self, begin: Callable[[], None]) -> ShardRemoval:
        """`begin` is called after the last refusal, and before the first change."""
        began, before = time.monotonic(), all_distributions(self.client)
        if self.shard in shard_tags(self.client):
            self._refuse_if_needed()
            begin()
            self._start()
            self._move_everything()
            wait_until(self._finish, f"{self.shard} to be let go", seconds=_RETRY_SECONDS, interval=0.25)
        seconds, after = round(time.monotonic() - began, 1), all_distributions(self.client)
        return ShardRemoval(
            self.shard, seconds, self._ranges, self._databases, self._collections, before, after
        )

    def _refuse_if_needed(self) -> None:
        for zone in list_zones(self.client):
            if zone.ranges and zone.shards == [self.shard]:
                raise ShardlabError(
                    f"{self.shard} is the only shard in the zone {zone.name!r}, to which a range of "
                    f"{zone.ranges[0].collection} is pinned. Nothing was changed. Add another shard to "
                    f"the zone, or remove the zone: see `{hint('zone list')}`."
                )

    def _start(self) -> None:
        if not self.client.config.shards.find_one({"_id": self.shard, "draining": True}):
            separate = server_version(self.client) >= _SEPARATE_COMMANDS
            self.client.admin.command("startShardDraining" if separate else "removeShard", self.shard)

    def _finish(self) -> bool:
        admin = self.client.admin
        if server_version(self.client) < _SEPARATE_COMMANDS:
            if admin.command("removeShard", self.shard)["state"] == "completed":
                return True
        elif admin.command("shardDrainingStatus", self.shard)["state"] == "drainingComplete":
            admin.command("commitShardRemoval", self.shard)
            return True
        self._move_everything()  # Clients may have made more in the meantime.
        return False

    def _move_everything(self) -> None:
        for tracked in collections_on(self.client, self.shard):
            if tracked.unsplittable:
                self._move_unsharded(tracked)
            elif tracked.namespace == _SESSIONS:
                self._move_sessions(tracked)
            else:
                self._move_chunks(tracked)
        for entry in list(self.client.config.databases.find({"primary": self.shard}).sort("_id")):
            self._move_database(entry["_id"])

    def _move_database(self, database: str) -> None:
        destination = self._databases[database] = self._with_fewest_databases()
        self.progress.say(f"Moving the database {database} to {destination}")
        self._insist(lambda: self.client.admin.command("movePrimary", database, to=destination), database)

    def _move_unsharded(self, tracked: ShardedCollection) -> None:
        name, namespace = str(tracked.namespace), tracked.stored_as
        destination = self._collections[name] = self._with_fewest_databases()
        label = f"Moving the unsharded collection {name} to {destination}"
        documents = namespace.on(self.client).estimated_document_count()
        copy = CollectionCopy(
            self.client, "moveCollection", namespace, label, documents, self.connect, progress=self.progress
        )
        self._insist(lambda: copy.run(toShard=destination), name)

    def _move_chunks(self, sharded: ShardedCollection) -> None:
        namespace = sharded.namespace
        left = self._documents(namespace)[self.shard]
        with self.progress.bar(f"Draining {counted(left, 'document')} of {namespace}", left) as advance:
            while self._move_one_range(sharded):
                self._ranges += 1
                was, left = left, min(left, self._documents(namespace)[self.shard])
                advance(was - left)

    def _move_sessions(self, sessions: ShardedCollection) -> None:
        """Some versions cut this nearly empty collection into 1,024 chunks, which are merged first."""
        for shard, run in groupby(chunks_of(self.client, sessions), key=lambda chunk: chunk.shard):
            if len(chunks := list(run)) > 1 and shard == self.shard:
                self.client.admin.command(
                    "mergeChunks", str(_SESSIONS), bounds=[chunks[0].min, chunks[-1].max]
                )
        while self._move_one_range(sessions):
            pass

    def _move_one_range(self, sharded: ShardedCollection) -> bool:
        """Return whether there was one."""

        def move() -> None:
            for chunk in chunks_of(self.client, sharded, shard=self.shard, limit=1):
                # With no upper bound, the server takes one chunk size's worth.
                to, lower = self._destination(sharded, chunk), sharded.stored(chunk.min)
                self.client.admin.command(
                    "moveRange", str(sharded.stored_as), min=lower, toShard=to, forceJumbo=True
                )

        if not chunks_of(self.client, sharded, shard=self.shard, limit=1):
            return False
        self._insist(move, f"a range of {sharded.namespace}")
        return True

    def _destination(self, sharded: ShardedCollection, chunk: Chunk) -> str:
        """The emptiest shard that the chunk's zone allows, and that can take it at once."""
        namespace, zone = sharded.namespace, zone_of(self.client, sharded, chunk.min, chunk.max)
        others, documents = self._others(), self._documents(namespace)
        allowed = [shard for shard, zones in others.items() if zone is None or zone in zones]
        if not allowed:
            raise ShardlabError(f"No other shard is in the zone that {namespace} needs. Add one to it.")
        allowed.sort(key=documents.__getitem__)
        orphans = {
            "collectionUuid": sharded.uuid,
            "range.min": {"$lt": sharded.stored(chunk.max)},
            "range.max": {"$gt": sharded.stored(chunk.min)},
        }
        for shard in allowed:
            with self.connect(shard) as primary:
                if primary.config.rangeDeletions.find_one(orphans) is None:
                    return shard
        self.progress.say(f"{allowed[0]} has orphans in that range: an election makes it delete them now")
        self.delete_orphans(allowed[0])
        return allowed[0]

    def _others(self) -> dict[str, list[str]]:
        draining = self.client.config.shards.distinct("_id", {"draining": True})
        return {shard: zones for shard, zones in shard_tags(self.client).items() if shard not in draining}

    def _with_fewest_databases(self) -> str:
        databases = self.client.config.databases
        return min(self._others(), key=lambda shard: databases.count_documents({"primary": shard}))

    def _documents(self, namespace: Namespace) -> dict[str, int]:
        return distribution(self.client, namespace).documents_by_shard

    def _insist(self, move: Callable[[], object], what: str) -> None:
        """A move is refused during an election, and while an interrupted run's move is still under way."""

        def moved() -> bool:
            move()
            return True

        waiting_for = f"{what} to leave {self.shard}"
        wait_until(moved, waiting_for, seconds=_RETRY_SECONDS, interval=0.5, retry_on=(OperationFailure,))
