"""`capture` on real servers, while an application works."""

import stat
import subprocess
import threading
from contextlib import contextmanager
from itertools import count
from urllib.parse import urlsplit

import pytest
from pymongo import MongoClient

from shardlab import Cluster
from shardlab.common.connections import Namespace
from shardlab.common.waiting import wait_until
from shardlab.sharding.catalog import server_version
from shardlab.sharding.rekeying.collection_copy import CollectionCopy
from shardlab.sharding.whereabouts import Whereabouts
from shardlab.workload.capture_file import CaptureFile
from shardlab.workload.reading import read_workload
from support import SHARDLAB, refuses, reports, shardlab

pytestmark = pytest.mark.slow
STEPS = ["update {0}.orders {{number: ?, tenant: ?}}", "insert {0}.events {{}}"]


@pytest.fixture(scope="module")
def replica_set():
    settings = {"runtime": "native", "topology": "replica-set", "members": 1, "auth": True}
    with Cluster.start(name="captured", **settings) as cluster, MongoClient(cluster.uri) as client:
        fill(client.shop)
        yield cluster, client


def fill(database):
    database.orders.insert_many({"tenant": number % 50, "number": number} for number in range(2000))
    database.orders.create_index(["tenant", "number"])
    database.events.insert_one({"tenant": 0})


@contextmanager
def application(uri, name):
    """Each request is two reads and one transaction of two steps."""
    done = threading.Event()

    def work():
        with MongoClient(uri) as client:
            for request in count():
                order = {"tenant": request % 50, "number": request % 2000}
                client[name].orders.find_one(order)
                client[name].orders.find_one(order)
                with client.start_session() as session, session.start_transaction():
                    client[name].orders.update_one(order, {"$inc": {"paid": 1}}, session=session)
                    client[name].events.insert_one({"tenant": order["tenant"]}, session=session)
                if done.wait(0.01):
                    return

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def capture(uri, name, out, *more):
    with application(uri, name):
        return reports(
            "capture", "--uri", uri, "--database", name, "--seconds", 3, "--share", 0.6, "--out", out, *more
        )


def assert_is_fair(workload, name):
    total = sum(shape.count for shape in workload.shapes)
    shares = {shape.kind: shape.count / total for shape in workload.shapes}
    assert shares == pytest.approx({"find": 0.5, "update": 0.25, "insert": 0.25}, abs=0.1)
    (transaction,) = workload.transactions
    assert transaction.steps == [step.format(name) for step in STEPS] and not transaction.optional_steps
    assert (workload.kind, workload.is_complete) == ("capture", True)
    assert 0 < workload.seconds < 1.81


def settings_of(database):
    reply = database.command("profile", -1)
    return {name: reply.get(name) for name in ("was", "slowms", "sampleRate", "filter")}


def test_a_replica_set_gives_a_fair_sample_and_keeps_its_settings(replica_set, tmp_path):
    cluster, client = replica_set
    client.shop.command("profile", 1, filter={"millis": {"$gt": 5000}})
    before = settings_of(client.shop), settings_of(client.admin)
    out = tmp_path / "shop.capture"
    out.touch(0o644)
    capture(cluster.uri, "shop", out, "--sample", 100)
    assert (settings_of(client.shop), settings_of(client.admin)) == before
    client.shop.command("profile", 0, filter="unset")

    assert stat.S_IMODE(out.stat().st_mode) == 0o600
    workload, file = read_workload([out]), CaptureFile(out)
    assert_is_fair(workload, "shop")
    cache = client.admin.command("serverStatus")["wiredTiger"]["cache"]["maximum bytes configured"]
    assert file.manifest.whereabouts == Whereabouts(cache_bytes=cache)
    orders = next(collection for collection in file.manifest.collections if collection.name == "shop.orders")
    assert (orders.documents, len(list(file.documents(orders.sample)))) == (2000, 100)
    asked = {example.filter.get("number") for shape in workload.shapes for example in shape.examples}
    assert {document["number"] for document in file.documents(orders.touched)} == asked - {None}


def test_after_a_kill_the_server_stops_logging_and_the_next_capture_tidies_up(replica_set, tmp_path):
    cluster, client = replica_set
    words = ["capture", "--uri", cluster.uri, "--database", "shop", "--out", tmp_path / "capture"]

    def is_logged():
        before = client.admin.command("getLog", "global")["totalLinesWritten"]
        for _ in range(30):
            client.shop.events.find_one()
        return client.admin.command("getLog", "global")["totalLinesWritten"] - before >= 30

    with subprocess.Popen([SHARDLAB, *words, "--seconds=60", "--share=1"]) as run:
        wait_until(is_logged, "a window", seconds=60)
        assert "Another capture" in refuses(*words[:-1], tmp_path / "second")
        wait_until(lambda: settings_of(client.shop)["filter"], "a filter", seconds=30, interval=0.01)
        run.kill()
    wait_until(lambda: not is_logged(), "the end of the window", seconds=5)
    assert not (tmp_path / "capture").exists()
    assert "Undoing what an interrupted command left" in shardlab(*words, "--seconds=1").stderr
    assert settings_of(client.shop)["filter"] is None and settings_of(client.admin)["filter"] is None


def test_a_reader_gets_the_documents_and_is_told_what_is_lacking(replica_set, tmp_path):
    cluster, client = replica_set
    address = urlsplit(cluster.uri).netloc.rpartition("@")[2]
    roles = [{"role": "read", "db": "shop"}]
    for user, lacking in (("reader", "may not run getLog"), ("monitor", "may not set the profile filter")):
        client.admin.command("createUser", user, pwd="secret", roles=roles)
        uri, out = f"mongodb://{user}:secret@{address}/", tmp_path / user
        result = reports("capture", "--uri", uri, "--database", "shop", "--out", out)
        assert (result["collections"], result["operations"]) == (2, 0)
        assert lacking in result["lacking"][0] and read_workload([out]).warnings == result["lacking"]
        assert (CaptureFile(out).manifest.whereabouts.cache_bytes is None) == (user == "reader")
        roles.append("clusterMonitor")


def test_through_mongos_the_plan_knows_the_present_key(lab, client, database, tmp_path):
    fill(database)
    name, out = database.name, tmp_path / "capture"
    client.admin.command("shardCollection", f"{name}.orders", key={"tenant": 1, "number": 1})
    primary = client.config.databases.find_one({"_id": name})["primary"]
    places = {f"{name}.orders": primary, f"{name}.events": primary}
    if server_version(client) >= (8, 0):
        other = places[f"{name}.notes"] = next(shard for shard in lab.shard_names if shard != primary)
        database.create_collection("notes")
        move = CollectionCopy(client, "moveCollection", Namespace(name, "notes"), "", 0, lab.shard_client)
        move.run(toShard=other)
    capture(lab.uri, name, out)
    assert_is_fair(read_workload([out]), name)
    whereabouts = CaptureFile(out).manifest.whereabouts
    assert (whereabouts.shards, whereabouts.places) == (list(lab.shard_names), places)
    assert whereabouts.cache_bytes >= 2**28

    plan = reports("plan", out, "--name", lab.name, "--skip-measurement")
    orders = next(found for found in plan["collections"] if found["collection"] == f"{name}.orders")
    assert plan["input"]["kind"] == "capture"
    assert (orders["present_key"], orders["documents"]) == ({"tenant": 1, "number": 1}, 2000)
    diagnosis = shardlab("diagnose", "--name", lab.name, "--database", name, "--workload", out, "--json")
    assert diagnosis.returncode in (0, 3), diagnosis.stderr
