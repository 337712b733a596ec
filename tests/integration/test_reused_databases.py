"""Whatever a test does, the next finds its database empty and as the markers say.

The judge here asks every shard directly, which the code that empties a database never does.
"""

import os
import random
from contextlib import ExitStack, suppress
from datetime import datetime

import pytest
from bson import MinKey
from pymongo.errors import OperationFailure
from pymongo.read_concern import ReadConcern

from shardlab.audit.tenants import Tenant
from shardlab.common.connections import Namespace
from shardlab.harness.databases import Databases
from shardlab.harness.spreading import shard_and_spread
from shardlab.keys.shard_key import ShardKey

ROUNDS = int(os.environ.get("REUSE_ROUNDS", 12))


class Scene:
    """One test's turn with a database."""

    def __init__(self, lab, database, leftovers):
        self.lab, self.database, self.leftovers = lab, database, leftovers
        self.admin, self.orders = database.client.admin, database.orders

    def other_shard(self, collection="orders"):
        """One that does not own the lowest keys."""
        config = self.database.client.config
        uuid = config.collections.find_one({"_id": f"{self.database.name}.{collection}"})["uuid"]
        owner = config.chunks.find_one({"uuid": uuid}, sort=[("min", 1)])["shard"]
        return next(shard for shard in self.lab.shard_names if shard != owner)


def documents(scene):
    scene.orders.insert_many({"number": number} for number in range(0, 100, 7))
    scene.database.users.insert_many({"name": name} for name in "abcdef")
    scene.database.readings.insert_one({"sensor": 1, "at": datetime(2024, 1, 1)})


def an_index(scene):
    scene.orders.create_index([("number", 1), ("email", 1)], unique=True)


def a_plain_collection(scene):
    scene.database.notes.insert_one({})


def a_sharded_collection(scene):
    scene.admin.command("shardCollection", f"{scene.database.name}.more", key={"_id": "hashed"})


def a_committed_transaction(scene):
    with scene.database.client.start_session() as session:
        session.with_transaction(lambda _: scene.orders.insert_one({"number": 99}, session=session))


def an_index_that_fails_on_one_shard(scene):
    scene.orders.insert_many([{"number": 1, "code": 1}, {"number": 1, "code": 1}])
    scene.orders.create_index([("number", 1), ("code", 1)], unique=True)


def an_orphan(scene):
    with scene.lab.shard_client(scene.other_shard()) as shard:
        shard[scene.database.name].orders.insert_one({"number": -5})


def a_dropped_index(scene):
    scene.orders.drop_index("day_1")


def another_index_of_the_same_name(scene):
    scene.orders.drop_index("day_1")
    scene.orders.create_index("day", sparse=True)


def a_hidden_index(scene):
    scene.database.command("collMod", "orders", index={"name": "day_1", "hidden": True})


def a_validator(scene):
    scene.database.command("collMod", "orders", validator={"number": {"$gt": 5}})


def a_time_to_live(scene):
    scene.database.command("collMod", "readings", expireAfterSeconds=60)


def a_view(scene):
    scene.database.create_collection("big", viewOn="orders")


def a_split(scene):
    scene.admin.command("split", scene.orders.full_name, middle={"number": 70})


def a_move(scene):
    scene.admin.command("moveChunk", scene.orders.full_name, find={"number": 0}, to=scene.other_shard())


def a_longer_key(scene):
    scene.orders.create_index([("number", 1), ("line", 1)])
    scene.admin.command("refineCollectionShardKey", scene.orders.full_name, key={"number": 1, "line": 1})


def a_chunk_size(scene):
    scene.admin.command("configureCollectionBalancing", scene.orders.full_name, chunkSize=2)


def a_zone(scene):
    shard, zone, name = scene.lab.shard_names[0], scene.database.name, scene.orders.full_name
    scene.admin.command("addShardToZone", shard, zone=zone)
    bounds = {"min": {"number": MinKey()}, "max": {"number": 50}}
    scene.admin.command("updateZoneKeyRange", name, **bounds, zone=zone)
    scene.leftovers.callback(scene.admin.command, "removeShardFromZone", shard, zone=zone)
    scene.leftovers.callback(scene.database.client.config.tags.delete_many, {"ns": name})


def a_drop(scene):
    scene.orders.drop()
    scene.orders.insert_one({})


def a_rename(scene):
    scene.database.users.rename("people")


def a_dropped_database(scene):
    scene.database.client.drop_database(scene.database.name)


def a_role(scene):
    scene.database.command("createRole", "clerk", privileges=[], roles=[])
    scene.leftovers.callback(scene.database.command, "dropAllRolesFromDatabase")


def an_open_transaction(scene):
    session = scene.leftovers.enter_context(scene.database.client.start_session())
    session.start_transaction()
    scene.orders.insert_one({"_id": "first", "number": 1}, session=session)


HARMLESS = [documents, an_index, a_plain_collection, a_sharded_collection, a_committed_transaction]
LASTING = [
    *(an_index_that_fails_on_one_shard, an_orphan, a_dropped_index, another_index_of_the_same_name),
    *(a_hidden_index, a_validator, a_time_to_live, a_view, a_split, a_move, a_longer_key, a_chunk_size),
    *(a_zone, a_drop, a_rename, a_dropped_database, a_role, an_open_transaction),
]


def described(lab, database):
    """All that a test could find, without the names and ids that differ between two new databases."""
    client, name, facts = database.client, database.name, {}
    for collection in database.list_collections():
        facts["options", collection["name"]] = collection["options"]
    for entry in client.config.collections.find({"_id": {"$regex": f"^{name}\\."}}):
        stored = entry["_id"].partition(".")[2]
        chunks = list(client.config.chunks.find({"uuid": entry["uuid"]}).sort("min"))
        owners = [chunk["shard"] for chunk in chunks]
        facts["chunks", stored] = [(chunk["min"], owners.index(chunk["shard"])) for chunk in chunks]
        facts["sharding", stored] = [entry.get(field) for field in ("key", "unique", "maxChunkSizeBytes")]
        for place, owner in enumerate(dict.fromkeys(owners)):
            with lab.shard_client(owner) as shard:
                held = shard[name][stored]
                indexes = sorted(held.list_indexes(), key=lambda index: index["name"])
                facts["shard", stored, place] = list(held.find()), indexes
    facts["zones"] = client.config.tags.count_documents({"ns": {"$regex": f"^{name}\\."}})
    facts["roles"] = database.command("rolesInfo")["roles"]
    return facts


@pytest.fixture
def turns(lab):
    """Lets a test do the given things, and says whether the next test got the same database."""
    databases = Databases(lab, is_borrowed=True)

    def prepare(name):
        client = databases.own_client
        shard_and_spread(client, Namespace(name, "users"), ShardKey.parse("name:hashed"))
        shard_and_spread(client, Namespace(name, "orders"), ShardKey.parse("number"), split_at=[50])
        client[name].orders.create_index("day")
        series = {"timeField": "at", "metaField": "sensor"}
        shard_and_spread(
            client, Namespace(name, "readings"), ShardKey.parse("sensor:hashed"), timeseries=series
        )

    def take():
        return databases.take(Tenant("test", may_scatter=False), prepare, "one recipe")

    database = take()
    when_new = described(lab, database)

    def turn(*deeds):
        nonlocal database
        earlier = database
        with ExitStack() as leftovers:
            for deed in deeds:
                # One deed may make the next impossible, as in a test that fails.
                with suppress(OperationFailure, TypeError):
                    deed(Scene(lab, database, leftovers))
            databases.give_back(database.name)
            database = take()
            # One that was left open would stop this transaction, and so would a shard that lacks the chunks.
            with database.client.start_session() as session:
                session.start_transaction(read_concern=ReadConcern("snapshot"))
                assert list(database.users.find(session=session)) == []
                database.orders.insert_one({"_id": "first", "number": 1}, session=session)
                session.abort_transaction()
            assert described(lab, database) == when_new, [deed.__name__ for deed in deeds]
        return database.name == earlier.name

    yield turn
    databases.give_back(database.name)
    databases.close()


def test_what_most_tests_do_leaves_a_database_fit_for_the_next(turns):
    assert turns(*HARMLESS)
    assert turns()


@pytest.mark.slow
def test_no_lasting_change_reaches_the_next_test(turns):
    mended = {deed for deed in LASTING if turns(deed)}
    assert mended <= {
        an_index_that_fails_on_one_shard,
        an_orphan,
    }  # Removing these is as good as a new database.


@pytest.mark.slow
def test_nor_does_any_mix_of_them(turns):
    chance = random.Random(1)
    for _ in range(ROUNDS):
        deeds = chance.sample(HARMLESS, chance.randint(1, 3)) + chance.sample(LASTING, chance.randint(0, 2))
        chance.shuffle(deeds)
        # An open transaction would keep its own test's later changes waiting.
        turns(*sorted(deeds, key=lambda deed: deed is an_open_transaction))


def test_a_transaction_that_was_left_elsewhere_long_ago_does_not_end_the_reuse(turns, database):
    database.things.insert_one({})
    with database.client.start_session() as session, session.start_transaction():
        database.things.insert_one({}, session=session)
        assert [turns(documents), turns(documents)] == [False, True]
