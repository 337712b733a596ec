"""The migration itself, on real servers: convert, upgrade and unshard, under load and when killed."""

import json
import random
import signal
import subprocess

import pytest
from pymongo import MongoClient, WriteConcern

from operations_support import await_progress, balancer_is_on, running
from shardlab import Cluster
from shardlab.drills.load import DrillLoad
from shardlab.runtimes.docker.image_build import ensure_built_image
from support import refuses, reports, succeeds


def versions(cluster):
    return {node["name"]: node["version"][:3] for node in reports("status", "--name", cluster.name)["nodes"]}


def compatibility(cluster):
    with cluster.shard_client("shard1") as primary:
        answer = primary.admin.command("getParameter", featureCompatibilityVersion=1)
    return answer["featureCompatibilityVersion"]["version"]


@pytest.mark.slow
def test_a_replica_set_under_load_becomes_an_upgraded_cluster_with_no_write_lost():
    settings = {"runtime": "native", "topology": "replica-set", "mongo_version": "7.0"}
    with Cluster.start(**settings, auth=True, tls=True) as cluster, cluster.client() as direct:
        name = ("--name", cluster.name)
        role = {
            "privileges": [{"resource": {"db": "app", "collection": ""}, "actions": ["find"]}],
            "roles": [],
        }
        direct.app.command("createRole", "reader", **role)
        direct.app.command("createUser", "ann", pwd="ann's own", roles=["reader"])
        direct.app.early.insert_one({"_id": "before"})
        cluster.save_snapshot("before")

        load = DrillLoad(
            direct.app.get_collection("writes", write_concern=WriteConcern("majority")), ["shard1"]
        )
        with load.running():
            load.await_writes()
            assert reports("convert", "--config-members", 1, *name)["changed"]
            routed = cluster.client()
            load.switch_to(routed.app.get_collection("writes", write_concern=WriteConcern("majority")))
            load.await_writes()
            succeeds("add-shard", "--wait", 0, *name)
            succeeds("shard", "--collection", "app.writes", "--key", "_id:hashed", "--presplit", *name)

            assert "Upgrade to 8.0 first" in refuses("upgrade", "--mongo-version", "8.3", *name)
            assert set(versions(cluster).values()) == {"7.0"}
            held = reports("upgrade", "--mongo-version", "8.0", "--hold-fcv", *name)
            assert [node.partition("-")[0] for node in held["restarted"]] == (
                ["config"] + ["shard1"] * 3 + ["shard2"] * 3 + ["mongos1"]
            )
            assert (set(versions(cluster).values()), compatibility(cluster)) == ({"8.0"}, "7.0")
            assert "upgrade --mongo-version 8.0" in refuses("upgrade", "--mongo-version", "8.3", *name)
            assert reports("upgrade", "--mongo-version", "8.0", *name)["restarted"] == []
            load.await_writes()

        with routed:
            found = [(each["_id"], each["applied"]) for each in routed.app.writes.find()]
            assert compatibility(cluster) == "8.0" and balancer_is_on(routed)
        acknowledged = {(write.id, 1) for write in load.recorded()[0] if write.outcome == "acknowledged"}
        assert len(acknowledged) > 100 and acknowledged <= set(found) and len(found) == len(dict(found))
        with MongoClient(cluster.uri, username="ann", password="ann's own", authSource="app") as ann:
            assert ann.admin.command("hello")["msg"] == "isdbgrid" and ann.app.early.find_one()

        cluster.restore_snapshot("before")
        with cluster.client() as restored:
            assert restored.server_info()["version"].startswith("7.0")
            assert restored.app.list_collection_names() == ["early"]


def kill_then_finish(*words, at, seed):
    """Killed a seeded moment after each of the messages `at`, as far as they still come."""
    moments = random.Random(seed)
    for message in at:
        with running(*words) as task:
            if not any(message in line for line in task.stderr):
                break
            try:
                task.wait(moments.uniform(0, 1.5))
            except subprocess.TimeoutExpired:
                task.send_signal(signal.SIGKILL)
    succeeds(*words)


@pytest.mark.slow
def test_convert_and_upgrade_finish_after_kills_with_every_document():
    with Cluster.start(runtime="native", topology="replica-set", members=1, mongo_version="8.0") as cluster:
        name = ("--name", cluster.name)
        with cluster.client() as client:
            client.app.things.insert_many({"_id": number} for number in range(500))
        kill_then_finish("convert", *name, at=["Starting the config", "--shardsvr", "first shard"], seed=1)
        assert not reports("convert", *name)["changed"]

        with running("upgrade", "--mongo-version", "8.3", *name) as task:
            await_progress(task, "Restarting shard1-a")
            task.kill()
        succeeds("up", *name)
        assert (versions(cluster)["config-a"], versions(cluster)["mongos1"]) == ("8.3", "8.0")
        kill_then_finish(
            "upgrade", "--mongo-version", "8.3", *name, at=["Restarting", "feature comp"], seed=2
        )

        assert (set(versions(cluster).values()), compatibility(cluster)) == ({"8.3"}, "8.3")
        with cluster.client() as client:
            assert client.admin.command("hello")["msg"] == "isdbgrid" and balancer_is_on(client)
            assert client.app.things.distinct("_id") == list(range(500))


@pytest.mark.slow
def test_convert_keeps_the_default_concerns_and_the_compatibility_version():
    with Cluster.start(runtime="native", topology="replica-set", members=1, mongo_version="8.0") as cluster:
        defaults = {
            "defaultWriteConcern": {"w": 1, "wtimeout": 0},
            "defaultReadConcern": {"level": "majority"},
        }
        with cluster.client() as client:
            client.admin.command("setFeatureCompatibilityVersion", "7.0", confirm=True)
            client.admin.command("setDefaultRWConcern", **defaults)
        cluster.convert()
        with cluster.client() as client:
            assert defaults.items() <= client.admin.command("getDefaultRWConcern").items()
        assert compatibility(cluster) == "7.0"


@pytest.mark.slow
def test_the_migration_drills_lose_no_write(docker_image):
    ensure_built_image("8.3")  # So that none is pulled.
    with Cluster.start(runtime="docker", image=docker_image, topology="replica-set", members=1) as cluster:
        name = ("--name", cluster.name)
        assert "needs a sharded cluster" in refuses("drill", "reshard", *name)
        for drill, outcome in [
            ("convert", "through mongos"),
            ("reshard", "new key"),
            ("upgrade", "runs 8.3"),
        ]:
            result = reports("drill", drill, "--hold", 0, *name)
            assert (result["verdict"], result["lost"], result["duplicated"]) == ("safe", 0, 0)
            assert outcome in json.dumps(result["events"])
        assert result["unavailable_seconds"] > 0  # One member cannot hand over.
        assert "starts from a replica set" in refuses("drill", "convert", *name)


@pytest.mark.slow
def test_unshard_keeps_every_document_and_index(lab, client, database):
    collection = ("--collection", f"{database.name}.things", "--name", lab.name)
    lab.shard(f"{database.name}.things", "k:hashed")
    database.things.insert_many({"k": number} for number in range(300))
    database.things.create_index("other")

    result = reports("unshard", "--shard", "shard2", *collection)

    assert (result["changed"], result["shard"], result["documents"]) == (True, "shard2", 300)
    assert sorted(database.things.distinct("k")) == list(range(300))
    assert "other_1" in database.things.index_information()
    routing = reports("explain", "--query", "{}", *collection)
    assert (routing["kind"], routing["shards"]) == ("unsharded", ["shard2"])
    again = reports("unshard", *collection)
    assert (again["changed"], again["shard"]) == (False, "shard2")


def test_what_cannot_work_is_refused_before_anything_changes(lab):
    name = ("--name", lab.name)
    assert "does not downgrade" in refuses("upgrade", "--mongo-version", "7.0", *name)
    assert "--image does not apply" in refuses("upgrade", "--mongo-version", "8.3", "--image", "x", *name)
    assert "no collection" in refuses("unshard", "--collection", "nowhere.nothing", *name)
    assert "--to is for the upgrade" in refuses("drill", "reshard", "--to", "8.3", *name)
