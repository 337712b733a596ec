"""The kinds of collection and the faults that test_repair_cross.py crosses."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import count
from random import Random

from bson import MaxKey, MinKey
from pymongo.errors import PyMongoError

from diagnose_support import repeating
from shardlab.common.changes.making import server_parameters
from shardlab.common.connections import Namespace
from shardlab.common.waiting import wait_until
from shardlab.sharding import balancer, zones
from shardlab.sharding.catalog import find_tracked, server_version
from shardlab.sharding.chunks import list_chunks, move_range
from shardlab.sharding.rekeying.unsharding import unshard

PLACES = 600
YEAR = 365 * 86400
_TWO_DAYS_AGO = datetime.now(UTC) - timedelta(days=2)
_SIMPLE = {"locale": "simple"}
_RULE = {"validator": {"serial": {"$type": "number"}}}


@dataclass(frozen=True)
class Sort:
    """A kind of collection. `fields` gives the key's fields for a number from 0 up."""

    key: str | None
    fields: Callable[[int], dict] = lambda place: {"k": place}
    options: dict = field(default_factory=lambda: _RULE)


SORTS = {
    "ranged": Sort("k:1"),
    "collated": Sort(
        "k:1",
        lambda place: {"k": f"{'Kk'[place >= PLACES // 3]}{place:06}"},
        _RULE | {"collation": {"locale": "en", "strength": 2}},
    ),
    "time-series": Sort("k:1", options={"timeseries": {"timeField": "at", "metaField": "k"}}),
    "hashed": Sort("k:hashed"),
    "compound": Sort("k:1,part.n:1", lambda place: {"k": place // 7, "part": {"n": place % 7}}),
    "moved": Sort(None),
    "zoned": Sort("k:1"),
}


class Stage:
    """One collection, whose database has shard1 as its primary shard."""

    def __init__(self, lab, client, sort, name, seed):
        self.lab, self.client, self.sort_name, self.sort = lab, client, sort, SORTS[sort]
        self.name, self.random, self.running = Namespace(name, "orders"), Random(seed), ExitStack()
        self.documents = self.name.on(client)
        self.acknowledged, self.unsure, self._serials = set(), set(), count()
        self.next_place = lambda: self.random.randrange(PLACES)

    def document(self, place, **more):
        serial = next(self._serials)
        named = {"_id": f"Id{serial}"} if self.sort_name == "collated" else {}
        return {**named, **self.sort.fields(place), "serial": serial, "at": _TWO_DAYS_AGO, **more}

    def insert(self, documents, into=None):
        documents = list(documents)
        (self.documents if into is None else into).insert_many(documents)
        self.acknowledged |= {document["serial"] for document in documents}

    def direct(self, shard):
        return self.name.on(self.running.enter_context(self.lab.shard_client(shard)))

    def lying_on(self, shard):
        """Before 9.0, only the primary shard has the view through which a time series is read."""
        direct = self.direct(shard)
        if buckets := list(direct.database[f"system.buckets.{direct.name}"].find() if self.has_view else ()):
            return list(self.documents.find({"k": {"$in": [bucket["meta"] for bucket in buckets]}}))
        return list(direct.find())

    @property
    def has_view(self):
        return find_tracked(self.client, self.name).stored_as != self.name

    def create(self, on=None, primary="shard1"):
        """With `on`, all of the documents lie on that shard."""
        self.client.admin.command("enableSharding", self.name.database, primaryShard=primary)
        self.documents.database.create_collection(self.name.collection, **self.sort.options)
        if self.sort_name == "compound":  # The key's index has one more field, which descends.
            self.documents.create_index([("k", 1), ("part.n", 1), ("serial", -1)])
        self.insert(map(self.document, self.random.sample(range(PLACES), PLACES)))
        if self.sort.key is None:
            for shard in dict.fromkeys(["shard2" if primary == "shard1" else "shard1", on or "shard2"]):
                unshard(self.client, self.name, shard, connect=self.lab.shard_client)
            return
        self.lab.shard(str(self.name), self.sort.key, presplit=on is None)
        for chunk in list_chunks(self.client, self.name):
            if on not in (None, chunk.shard):
                move_range(self.client, self.name, chunk.min, chunk.max, on, is_lab=True)
        if self.sort_name == "zoned":
            for chunk in list_chunks(self.client, self.name):
                self.pin(chunk.min, chunk.max, chunk.shard)

    def pin(self, lower, upper, shard):
        zone = f"{self.name.database}-{shard}"
        zones.add_shard_to_zone(self.client, shard, zone)
        self.running.callback(zones.remove_zone, self.client, zone)
        zones.pin_range(self.client, self.name, lower, upper, zone)

    def like(self, other, **more):
        """A new document with the same key."""
        return self.document(0, **more) | {name: other[name] for name in self.sort.fields(0)}

    def writing(self):
        def write():
            document = self.document(self.next_place(), at=datetime.now(UTC))
            try:
                self.insert([document])
            except PyMongoError:
                self.unsure.add(document["serial"])
            time.sleep(0.02)

        return repeating(write)

    def check_every_document_is_there_once(self):
        held = Counter(document["serial"] for document in self.documents.find({}, {"serial": 1}))
        missing = self.acknowledged - held.keys()
        unknown = held.keys() - self.acknowledged - self.unsure
        doubled = [serial for serial, copies in held.items() if copies > 1]
        assert not (missing or unknown or doubled), f"{missing=} {unknown=} {doubled=}"

    def index_on(self, shard, name):
        return self.direct(shard).index_information().get(name)


@dataclass
class Made:
    """A fault that has been made, and what its user knows of it."""

    kind: str
    choice: str | None = None
    # The shard that the repair must reach directly. Another one's address is then a wrong one.
    reaches: str | None = None
    # Run after a kill, and at the end.
    holds: Callable[[], bool] = lambda: True
    # Run at the end only.
    ends_so: Callable[[], bool] = lambda: True
    # On another cluster, the printed command would wait for the server's five or fifteen minutes.
    in_lab: bool = False
    may_refuse: bool = False


def written_straight(stage):
    stage.create()
    keys = stage.lying_on("shard2")[:250]
    stage.insert(map(stage.like, keys), stage.direct("shard1"))
    return Made("misplaced-documents", "restore", "shard1")


def lost_deletion_task(stage):
    stage.create()
    chunk = next(chunk for chunk in list_chunks(stage.client, stage.name) if chunk.shard == "shard1")
    moved = stage.lying_on("shard1")
    if stage.sort_name == "zoned":
        zones.unpin_range(stage.client, stage.name, chunk.min, chunk.max)
    move_range(stage.client, stage.name, chunk.min, chunk.max, "shard2")
    stage.direct("shard1").database.client.config.rangeDeletions.delete_many({})
    for document in stage.random.sample(moved, 40):
        stage.documents.delete_many({name: document[name] for name in stage.sort.fields(0)})
        stage.acknowledged.remove(document["serial"])
    return Made("misplaced-documents", "set-aside", "shard1")


def stray_namesake(stage):
    stage.create(on="shard1")
    stray = stage.direct("shard2")
    stray.drop()
    if stage.sort_name == "time-series" and stage.random.random() < 0.5:
        stray.database.create_collection(stray.name, **stage.sort.options)
    stage.insert(map(stage.document, range(30)), stray)
    return Made("misplaced-documents", "restore", "shard2", ends_so=lambda: not stray.find_one())


def other_uuid_on_primary(stage):
    stage.create(on="shard2")
    (stray := stage.direct("shard1")).drop()
    if stage.sort_name == "time-series":
        stray.database.create_collection(stray.name, **stage.sort.options)
    stage.insert(map(stage.document, range(5)), stray)
    return Made("metadata", "restore", "shard1")


def plain_namesake_on_primary(stage):
    stage.create(on="shard2")
    (stray := stage.direct("shard1")).drop()
    stage.insert(map(stage.document, range(5)), stray)
    return Made("metadata", "restore", "shard1")


def dropped_on_primary(stage):
    stage.create(on="shard2")
    stage.direct("shard1").drop()
    return Made("metadata", reaches="shard1")


def _duplicates(stage):
    stage.create()
    pairs = zip(stage.direct("shard1").find().limit(4), stage.direct("shard2").find(), strict=False)
    respelled = str.upper if stage.sort_name == "collated" else lambda value: value
    copies = [stage.like(other, _id=respelled(first["_id"])) for first, other in pairs]
    stage.insert(copies)
    return copies


def different_things_share_an_id(stage):
    _duplicates(stage)
    return Made("duplicate-id", "renumber")


def stale_copies_share_an_id(stage):
    stage.acknowledged -= {copy["serial"] for copy in _duplicates(stage)}
    return Made("duplicate-id", "keep-shard1")


def index_missing(stage):
    stage.create()
    stage.direct("shard1").create_index("serial", name="extra", collation=_SIMPLE)
    return Made(
        "index-differs",
        ends_so=lambda: stage.index_on("shard2", "extra") == stage.index_on("shard1", "extra"),
    )


def _expiring(stage, shard, seconds):
    some = {"partialFilterExpression": {"k": {"$gte": 0}}} if stage.sort_name == "time-series" else {}
    stage.direct(shard).create_index("at", name="ttl", expireAfterSeconds=seconds, **some)


def ttl_on_one_shard(stage):
    stage.create()
    _expiring(stage, "shard1", 3 * 86400)
    return Made("index-differs", "drop", holds=lambda: stage.index_on("shard2", "ttl") is None)


def ttl_differs(stage):
    stage.create()
    _expiring(stage, "shard1", 3 * 86400)
    _expiring(stage, "shard2", YEAR)
    return Made(
        "index-differs",
        "keep-shard2",
        holds=lambda: stage.index_on("shard2", "ttl")["expireAfterSeconds"] == YEAR,
    )


def unique_on_one_shard(stage):
    stage.create()
    key = [*(part.partition(":")[0] for part in stage.sort.key.split(",")), "serial"]
    for shard in ("shard1", "shard2"):
        stage.direct(shard).create_index(key, name="one", unique=shard == "shard2", collation=_SIMPLE)
    return Made(
        "index-differs",
        "keep-shard2",
        "shard1",
        holds=lambda: stage.index_on("shard2", "one")["unique"],
        ends_so=lambda: stage.index_on("shard1", "one")["unique"],
    )


def partial_on_one_shard(stage):
    stage.create()
    stage.direct("shard1").create_index("serial", name="some", collation=_SIMPLE)
    stage.direct("shard2").create_index("serial", name="some", partialFilterExpression={"k": {"$gt": 5}})
    whole = stage.index_on("shard1", "some")
    return Made(
        "index-differs", "keep-shard1", "shard2", holds=lambda: stage.index_on("shard1", "some") == whole
    )


def key_index_dropped(stage):
    stage.create()
    stage.documents.drop_index("k_hashed")
    balancer.set_collection_balancing(stage.client, stage.name, enabled=False)  # As the server soon would.
    return Made("balancer-off", ends_so=lambda: stage.index_on("shard2", "k_hashed"))


def balancing_off(stage):
    stage.create()
    balancer.set_collection_balancing(stage.client, stage.name, enabled=False)
    return Made("balancer-off")


def _fill(stage, places):
    balancer.set_collection_chunk_size(stage.client, stage.name, 1)
    stage.insert(stage.document(place, notes=stage.random.randbytes(4000).hex()) for place in places)


def window_shut(stage):
    start = datetime.now(UTC) - timedelta(hours=3)
    window = {"start": f"{start:%H:%M}", "stop": f"{start + timedelta(minutes=1):%H:%M}"}
    stage.client.config.settings.update_one(
        {"_id": "balancer"}, {"$set": {"activeWindow": window}}, upsert=True
    )
    stage.running.callback(
        stage.client.config.settings.update_one, {"_id": "balancer"}, {"$unset": {"activeWindow": ""}}
    )
    stage.create(on="shard1")
    if stage.sort_name == "zoned":
        zones.add_shard_to_zone(stage.client, "shard2", f"{stage.name.database}-shard1")
    _fill(stage, range(PLACES))
    return Made("balancer-window")


def migrations_forbidden(stage):
    stage.create()
    stored = str(find_tracked(stage.client, stage.name).stored_as)
    stage.client.admin.command("setAllowMigrations", stored, allowMigrations=False)
    return Made("migrations-off")


def _flag_jumbo(stage, shard):
    uuid = find_tracked(stage.client, stage.name).uuid
    stage.client.config.chunks.update_one({"uuid": uuid, "shard": shard}, {"$set": {"jumbo": True}})


def stale_jumbo_flag(stage):
    stage.create()
    _flag_jumbo(stage, "shard1")
    return Made("jumbo")


def jumbo_value(stage):
    stage.create()
    _fill(stage, [7] * 3 * PLACES)
    # A time series has no other field for a key, and a reshard would leave the zones.
    return Made("jumbo", in_lab=True, may_refuse=stage.sort_name in ("time-series", "zoned"))


def rising_key(stage):
    stage.create()
    stage.next_place = count(PLACES).__next__
    return Made("rising-key", in_lab=True, may_refuse=stage.sort_name == "zoned")


def hot_range(stage):
    stage.create()
    simple = {"collation": _SIMPLE}
    stage.running.enter_context(
        repeating(
            lambda: stage.documents.find_one(stage.sort.fields(stage.random.randrange(480, PLACES)), **simple)
        )
    )
    return Made("hot-shard", in_lab=True, may_refuse=True)


def one_shard_in_the_zone(stage):
    stage.create(on="shard1")
    if stage.sort_name != "zoned":
        (chunk, *_), fields = (
            list_chunks(stage.client, stage.name),
            find_tracked(stage.client, stage.name).key.fields,
        )
        stage.pin(dict.fromkeys(fields, MinKey()), dict.fromkeys(fields, MaxKey()), chunk.shard)
    _fill(stage, range(PLACES))
    return Made("zone-pinned", "add-shard2")


def small_and_on_one_shard(stage):
    stage.create(on="shard1")
    return Made("below-threshold", in_lab=True)


def orphans_wait(stage):
    stage.create()
    chunk = next(chunk for chunk in list_chunks(stage.client, stage.name) if chunk.shard == "shard1")
    if stage.sort_name == "zoned":
        zones.unpin_range(stage.client, stage.name, chunk.min, chunk.max)
    move_range(stage.client, stage.name, chunk.min, chunk.max, "shard2")
    return Made("orphans", reaches="shard1", in_lab=True)


def disk_stays_full(stage):
    stage.create(on="shard2")
    large = [stage.document(PLACES + number, notes=stage.random.randbytes(200_000)) for number in range(150)]
    stage.insert(large)
    direct = stage.direct("shard2").database.client
    direct.admin.command("fsync")
    for number, document in enumerate(large):
        if number % 10 != 9:  # A file does shrink if all of its end is free.
            stage.documents.delete_many(stage.sort.fields(PLACES + number))
            stage.acknowledged.remove(document["serial"])

    def is_free():
        direct.admin.command("fsync")
        stats = next(stage.name.on(direct).aggregate([{"$collStats": {"storageStats": {}}}]))["storageStats"]
        return stats["freeStorageSize"] > max(20 * 1024**2, stats["storageSize"] / 2)

    # A checkpoint keeps deleted documents for as long as a snapshot may read them.
    stage.running.enter_context(server_parameters(direct, {"minSnapshotHistoryWindowInSeconds": 0}))
    with stage.writing():
        wait_until(is_free, "a checkpoint to free the room", seconds=60, interval=0.5)
    return Made("unused-disk", reaches="shard2", holds=lambda: direct.admin.command("fsync"))


def draining_primary(stage):
    shard = "shard2"
    stage.create(on=shard, primary=shard)
    if stage.sort_name == "zoned":
        zones.add_shard_to_zone(stage.client, "shard1", f"{stage.name.database}-{shard}")
    if stage.sort.key:
        _flag_jumbo(stage, shard)
    stage.documents.database.settings.insert_one({"_id": 1})
    separate = server_version(stage.client) >= (8, 3)
    stage.client.admin.command("startShardDraining" if separate else "removeShard", shard)
    return Made(
        "draining-stuck",
        "online" if stage.sort.key is None else "stop-writes",
        holds=lambda: stage.documents.database.settings.find_one(),
    )


_SHARDED = tuple(name for name, sort in SORTS.items() if sort.key)
_WITH_IDS = tuple(name for name in _SHARDED if name != "time-series")
_RANGED = ("ranged", "collated", "compound", "zoned")
# Each fault, with the kinds of collection that can have it.
FAULTS = {
    written_straight: tuple(SORTS),
    lost_deletion_task: _SHARDED,
    stray_namesake: tuple(SORTS),
    other_uuid_on_primary: tuple(SORTS),
    plain_namesake_on_primary: ("time-series",),
    dropped_on_primary: tuple(SORTS),
    different_things_share_an_id: _WITH_IDS,
    stale_copies_share_an_id: _WITH_IDS,
    index_missing: _SHARDED,
    ttl_on_one_shard: _SHARDED,
    ttl_differs: _SHARDED,
    unique_on_one_shard: _WITH_IDS,
    partial_on_one_shard: _SHARDED,
    key_index_dropped: ("hashed",),
    balancing_off: _SHARDED,
    window_shut: _SHARDED,
    migrations_forbidden: _SHARDED,
    stale_jumbo_flag: _SHARDED,
    jumbo_value: _SHARDED,
    rising_key: _RANGED,
    hot_range: _RANGED,
    # MongoDB 8.0 pins no range of a time series whose key is the meta field alone.
    one_shard_in_the_zone: _WITH_IDS,
    small_and_on_one_shard: tuple(name for name in _SHARDED if name != "zoned"),
    orphans_wait: _SHARDED,
    disk_stays_full: tuple(SORTS),
    draining_primary: tuple(SORTS),
}
