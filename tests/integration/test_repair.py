"""What `repair` must refuse or keep, on the inputs on which a simple remedy loses data."""

import json
import shlex
import threading
from datetime import UTC, datetime, timedelta

import bson
import pytest
from bson import MaxKey, MinKey
from bson.raw_bson import RawBSONDocument

from diagnose_support import address_of, chosen, found, only, set_aside
from forked import KILLED, run_forked
from shardlab import diagnose
from shardlab.common.connections import Namespace
from shardlab.diagnosis import watching
from shardlab.diagnosis.repairs.aside import Aside
from shardlab.diagnosis.repairs.job import RepairRequest
from shardlab.diagnosis.repairs.repairing import repair
from shardlab.sharding.catalog import require_sharded
from shardlab.sharding.chunks import move_range
from shardlab.sharding.zones import remove_zone

pytestmark = pytest.mark.slow


class Orders:
    """1,000 orders, of which shard1 owns those with k under 500."""

    def __init__(self, lab, client, database, one, two):
        self.lab, self.client, self.name = lab, client, Namespace(database.name, "orders")
        self.live, self.on_one, self.on_two = (self.name.on(server) for server in (client, one, two))

    def create(self, **options):
        self.client.admin.command("enableSharding", self.name.database, primaryShard="shard1")
        self.live.database.create_collection("orders", **options)
        old = datetime.now(UTC) - timedelta(days=2)
        self.live.insert_many({"_id": n, "k": n * 7 % 1000, "at": old} for n in range(1000))
        self.lab.shard(str(self.name), "k:1")
        move_range(self.client, self.name, {"k": 500}, {"k": MaxKey()}, "shard2", is_lab=True)
        return self

    def examine(self):
        return diagnose(uri=self.lab.uri, database=self.name.database)

    def run(self, command, **options):
        return run_forked(command, self.lab.uri, **options)

    def repair(self, words):
        return self.run(f"shardlab repair {words} --collection {self.name} --uri URI")

    def follow(self, commands):
        """The last command's result."""
        for command in commands:
            code, said = self.run(f"{command} --json")
            assert code == 0, said
        return json.loads(said[said.index("{\n") :])


@pytest.fixture
def orders(lab, client, database, monkeypatch):
    monkeypatch.setattr(watching, "_GLANCE_SECONDS", 0)
    with lab.shard_client("shard1") as one, lab.shard_client("shard2") as two:
        yield Orders(lab, client, database, one, two)
    for shard in lab.shard_names:
        client.drop_database(f"shardlab_aside_{shard}")


def test_with_a_wrong_address_or_no_choice_nothing_is_changed(lab, client, orders):
    orders.create().on_one.insert_one({"_id": "direct", "k": 900})
    fault = only(orders.examine(), "misplaced-documents")
    assert fault.commands == [] and "inserts 1 document " in chosen(fault, "restore").effect
    (command,) = chosen(fault, "restore").commands
    with lab.node_client("config-a") as config:
        config_address = "mongodb://{}:{}".format(*config.address)
    wrong = {
        lab.uri: "a mongos",
        address_of(lab, "shard2"): "shard2",
        config_address: "a server that is no shard",
    }
    for address, name in wrong.items():
        code, said = orders.run(f"{command} --shard-uri {shlex.quote(address)}")
        assert code == 1 and f"leads to {name}" in said
    code, said = orders.repair("misplaced-documents")
    assert code == 1 and "--choice restore" in said and "--choice set-aside" in said
    assert "must be one of restore, set-aside" in orders.repair("misplaced-documents --choice all")[1]
    assert "takes no --index" in orders.repair("misplaced-documents --index a")[1]
    assert "no shard 'shard9'" in orders.repair("misplaced-documents --shard shard9")[1]
    listed = orders.follow([f"{command} --dry-run"])
    assert len(listed["steps"]) == 1 and not listed["changed"]
    assert [side.count_documents({}) for side in (orders.live, orders.on_one, orders.on_two)] == [
        1000,
        501,
        500,
    ]
    assert not set_aside(client, orders.name)

    done = orders.follow([f"{command} --shard-uri {address_of(lab, 'shard1')}"])
    assert done["counts"] == {"set_aside": 1, "restored": 1, "deleted_on_shard": 1}
    assert client.config.databases.find_one({"_id": "shardlab_aside_shard1"})["primary"] == "shard1"
    assert orders.live.count_documents({}) == 1001 and not orders.follow([command])["changed"]


def test_documents_deleted_after_a_lost_move_stay_deleted(client, orders):
    move_range(orders.create().client, orders.name, {"k": 200}, {"k": 500}, "shard2")
    orders.on_one.database.client.config.rangeDeletions.delete_many({"nss": str(orders.name)})
    assert only(orders.examine(), "misplaced-documents").commands  # With a twin for each, it has one reading.
    orders.live.delete_many({"k": {"$gte": 400, "$lt": 500}})
    orders.live.update_many({"k": {"$gte": 300}}, {"$set": {"paid": True}})
    fault = only(orders.examine(), "misplaced-documents")
    assert fault.commands == [] and all("100 documents" in choice.effect for choice in fault.choices)
    assert "300 documents" in fault.evidence and "For 200 of them" in fault.evidence
    orders.follow(chosen(fault, "set-aside").commands)
    assert orders.live.count_documents({}) == 900 and orders.live.count_documents({"paid": True}) == 600
    assert len(set_aside(client, orders.name)) == 300 and found(orders.examine(), notes=False) == []


def test_a_kill_after_any_change_loses_nothing_and_leaves_no_switch_off(client, orders):
    orders.create()
    command = f"shardlab repair misplaced-documents --collection {orders.name} --choice restore --uri URI"
    for change in range(1, 7):
        orders.on_one.insert_many({"k": 500 + n, "round": change} for n in range(210))
        assert orders.run(command, kill_at=change)[0] == KILLED
        assert orders.run(command)[0] == 0
        assert (
            orders.live.count_documents({"round": change})
            == 210
            == orders.on_two.count_documents({"round": change})
        )
        assert (
            not orders.on_one.find_one({"round": change}) and require_sharded(client, orders.name).may_migrate
        )
    assert len(set_aside(client, orders.name)) == 6 * 210


def test_each_choice_for_repeated_ids_keeps_what_it_says(client, orders):
    orders.create(collation={"locale": "en", "strength": 2})
    orders.live.insert_many({"_id": f"id{n}", "k": 1, "copy": "first"} for n in range(450))
    orders.live.insert_many({"_id": f"ID{n}", "k": 900, "copy": "second"} for n in range(450))
    done = orders.follow(chosen(only(orders.examine(), "duplicate-id"), "keep-shard2").commands)
    assert done["counts"] == {"set_aside": 450, "deleted": 450}
    assert orders.live.distinct("copy") == ["second"] and orders.live.count_documents({}) == 1450
    assert len(set_aside(client, orders.name)) == 450

    orders.live.insert_many({"_id": f"id{n}", "k": 2, "copy": "third"} for n in range(450))
    command = f"shardlab repair duplicate-id --collection {orders.name} --choice renumber --uri URI"
    for change in (1, 2, 3):  # After the copies are set aside, deleted, and inserted but not committed.
        assert orders.run(command, kill_at=change)[0] == KILLED
        client.admin.command("killAllSessions", [])  # Its transaction would stay open for a minute.
        assert orders.live.count_documents({}) == 1900
    assert orders.run(command)[0] == 0
    assert len(orders.live.distinct("_id")) == 1900 and len(orders.live.distinct("former_id")) == 450


def test_a_copy_that_changes_during_the_repair_is_left_alone(client, orders, monkeypatch):
    orders.create().live.insert_many({"_id": n, "k": 999, "copy": "second"} for n in range(3))
    keep = Aside.keep

    def keep_while_the_application_writes(aside, documents):
        keep(aside, documents)
        orders.live.update_one({"_id": 1, "k": 999}, {"$set": {"copy": "edited"}})

    monkeypatch.setattr(Aside, "keep", keep_while_the_application_writes)
    result = repair(RepairRequest("duplicate-id", orders.name, choice="keep-shard1"), orders.lab.uri)
    assert result.counts["deleted"] == 2 and "For 1 value of _id nothing was done" in result.left[0]
    assert orders.live.distinct("copy") == ["edited"]


def test_odd_documents_keep_their_bytes_and_refused_ones_stay_aside(client, orders):
    orders.create().live.create_index([("k", 1), ("code", 1)], unique=True)
    odd = {"_id": {"a": 1.0}, "k": 700, "code": bson.Int64(1), "$ref": "x", "$id": 1, "n": float("nan")}
    far = bson.DatetimeMS(2**62)
    raw = bson.encode(odd | {"far": far, "id": bson.Binary(b"1" * 16, 3)})
    orders.on_one.insert_many(
        [RawBSONDocument(raw), {"_id": "taken", "k": 701}, {"_id": 100, "k": 702, "code": 1}]
    )
    counts = orders.follow(chosen(only(orders.examine(), "misplaced-documents"), "restore").commands)[
        "counts"
    ]
    assert counts == {
        "set_aside": 3,
        "already_there": 1,
        "restored": 1,
        "not_accepted": 1,
        "deleted_on_shard": 3,
    }
    as_bytes = orders.live.with_options(bson.CodecOptions(document_class=RawBSONDocument))
    assert as_bytes.find_one({"_id": {"a": 1}}).raw == raw and orders.live.find_one({"_id": 100})["k"] == 700


def test_a_write_among_orphans_is_rescued_before_the_shard_deletes_them(client, orders):
    move_range(orders.create().client, orders.name, {"k": 200}, {"k": 500}, "shard2")
    orders.on_one.insert_one({"_id": "direct", "k": 300})
    orders.follow(chosen(only(orders.examine(), "misplaced-documents"), "restore").commands)
    assert orders.live.count_documents({}) == 1001 and orders.on_one.count_documents({}) == 500

    # Once documents have been deleted too, the write cannot be told from their orphans.
    orders.on_one.insert_one({"_id": "second", "k": 301})
    orders.live.delete_many({"k": {"$gte": 490, "$lt": 500}})
    code, said = orders.repair("misplaced-documents --choice restore")
    assert code == 3 and "Not finished" in said and orders.live.count_documents({}) == 991
    assert "second" in [document["_id"] for document in set_aside(client, orders.name)]


def test_a_stray_collection_that_is_still_written_to_is_not_dropped(client, orders):
    stray, stop, written = orders.create().on_two.database.notes, threading.Event(), []
    orders.live.database.notes.insert_one({"_id": "live"})
    command = f"shardlab repair metadata --collection {stray.full_name} --choice restore --uri URI"

    def write():
        while not stop.wait(0.05):
            written.append(stray.insert_one({}).inserted_id)

    stray.insert_one({"_id": "first"})
    (writer := threading.Thread(target=write)).start()
    code, said = orders.run(command)
    stop.set()
    writer.join()
    assert code == 1 and "in use again" in said
    orders.follow([command])
    assert set(orders.live.database.notes.distinct("_id")) == {"live", "first", *written}
    assert "notes" not in stray.database.list_collection_names()


def test_a_database_that_only_a_shard_knows_is_restored_with_its_rules(client, orders):
    orders.client.admin.command("enableSharding", orders.name.database)
    name = f"{orders.name.database}_unknown"
    direct = orders.on_two.database.client[name]
    direct.create_collection("users", collation={"locale": "fr"}).create_index("mail", unique=True)
    direct.users.insert_one({"mail": "a"})
    try:
        (fault,) = [
            fault for fault in diagnose(uri=orders.lab.uri).findings if fault.collection == f"{name}.users"
        ]
        orders.follow(chosen(fault, "restore").commands)
        users = client[name].users
        assert users.count_documents({}) == 1 and users.index_information()["mail_1"]["unique"]
        assert users.options()["collation"]["locale"] == "fr" and not direct.list_collection_names()
    finally:
        client.drop_database(name)


def test_a_collection_made_again_on_a_shard_that_owns_chunks_is_left_to_a_person(orders):
    orders.create().on_two.drop()
    orders.on_two.insert_one({"k": 900})
    faults = [fault for fault in orders.examine().findings if fault.kind == "metadata"]
    assert faults and not any("repair metadata" in command for fault in faults for command in fault.commands)
    code, said = orders.repair("metadata --shard shard2 --choice set-aside")
    assert code == 1 and "mongos serves" in said and orders.on_two.count_documents({}) == 1


def test_a_ttl_is_copied_only_by_a_choice_that_says_what_it_deletes(lab, client, orders):
    orders.create().live.update_many({"k": {"$lt": 500}}, {"$currentDate": {"at": True}})
    orders.on_one.create_index("at", expireAfterSeconds=3600)
    fault = only(orders.examine(), "index-differs")
    assert fault.commands == [] and [choice.name for choice in fault.choices] == ["drop", "keep-shard1"]
    assert "deletes 500 documents" in chosen(fault, "keep-shard1").effect
    assert orders.repair("index-differs")[0] == 1 and "at_1" not in orders.on_two.index_information()

    orders.on_two.create_index("at", expireAfterSeconds=365 * 86400)
    longer, shorter = only(orders.examine(), "index-differs").choices
    assert "deletes 0 documents" in longer.effect and "deletes 500 documents" in shorter.effect
    orders.follow(longer.commands)
    assert orders.on_one.index_information()["at_1"]["expireAfterSeconds"] == 365 * 86400


def test_uniqueness_holds_at_every_moment_of_a_rebuild(orders):
    def unique_on(side):
        return [name for name, index in side.index_information().items() if index.get("unique")]

    orders.create().on_two.create_index(["k", "code"], name="right", unique=True)
    orders.on_one.create_index(["k", "code"], name="right")
    orders.live.insert_one({"_id": "twice", "k": 7})
    fault = only(orders.examine(), "index-differs")
    assert fault.commands == [] and "Uniqueness ends on shard2" in chosen(fault, "keep-shard1").effect
    code, said = orders.run(chosen(fault, "keep-shard2").commands[0])
    assert code == 1 and "cannot be unique" in said and "right" in orders.on_one.index_information()
    orders.live.delete_one({"_id": "twice"})

    for change in (1, 2, 3):
        orders.on_one.drop_index("right")
        orders.on_one.create_index(["k", "code"], name="wrong", unique=True)
        fault = only(orders.examine(), "index-differs")
        assert orders.run(chosen(fault, "keep-shard2").commands[0], kill_at=change)[0] == KILLED
        assert unique_on(orders.on_one) and unique_on(orders.on_two) == ["right"]
        after = only(orders.examine(), "index-differs")
        orders.follow(after.commands or chosen(after, "keep-shard2").commands)
        assert unique_on(orders.on_one) == ["right"] and found(orders.examine(), notes=False) == []


def test_a_simple_index_stays_simple_in_a_collated_collection(orders):
    orders.create(collation={"locale": "en", "strength": 2})
    orders.on_one.create_index("name", collation={"locale": "simple"})
    orders.follow(only(orders.examine(), "index-differs").commands)
    assert "collation" not in orders.on_two.index_information()["name_1"]


def test_a_shard_of_another_zone_joins_a_full_one_only_by_choice(lab, client, orders):
    lab.shard(str(orders.name), "k:1")
    try:
        for shard, zone in (("shard1", "EU"), ("shard2", "US")):
            client.admin.command("addShardToZone", shard, zone=zone)
        move_range(client, orders.name, {"k": MinKey()}, {"k": MaxKey()}, "shard1", is_lab=True)
        client.admin.command(
            "updateZoneKeyRange", str(orders.name), min={"k": MinKey()}, max={"k": MaxKey()}, zone="EU"
        )
        orders.live.insert_many({"k": n * 7 % 1000} for n in range(1000))
        fault = only(orders.examine(), "zone-pinned")
        effect = chosen(fault, "add-shard2").effect
        assert fault.commands == [] and "in the zone 'US'" in effect and "1,000 documents" in effect
    finally:
        for zone in ("EU", "US"):
            remove_zone(client, zone)
