"""Suites that drop their database, or save through a mapper, under `run`."""

import json
import socket
import sys

import pytest

from shardlab import Cluster
from shardlab.audit.recording import Audit
from shardlab.common.connections import Namespace, connect
from shardlab.harness.relay import kept_sharded
from shardlab.keys.shard_key import ShardKey
from shardlab.lifecycle.deployment import runtime_of
from shardlab.topology.command_lines import TRAFFIC_PREFIX
from shardlab.topology.nodes import LOOPBACK
from support import shardlab

DROPPING = """
import sys, pymongo
client = pymongo.MongoClient(sys.argv[1])
for tenant in "ab":
    client.drop_database(sys.argv[2])
    orders = client[sys.argv[2]].create_collection("orders")
    orders.insert_one({"tenant": tenant})
    orders.find_one({"tenant": tenant})
    print(orders.database.command("collStats", "orders")["sharded"])
"""
MAPPED = """
import os, sys, mongoengine
mongoengine.connect(sys.argv[1], host=os.environ["MONGODB_URI"])
class Orders(mongoengine.Document):
    tenant, paid = mongoengine.StringField(), mongoengine.BooleanField()
    {declaration}
order = Orders(tenant="a").save()
order.paid = True
order.save()
"""


def gate(database, *flags):
    return ["run", *flags, "--shard", f"{database}.orders=tenant:1,_id:1", "--fail-on-scatter"]


@pytest.mark.slow
def test_a_suite_with_the_port_written_in_it_runs_sharded(own_home):
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    program = [sys.executable, "-c", DROPPING, f"mongodb://{LOOPBACK}:{port}", "app"]
    result = shardlab(*gate("app", "--runtime", "native", "--routers", "2", "--port", port), "--", *program)
    assert (result.returncode, result.stdout.split()) == (0, ["True", "True"]), result.stderr


def test_a_suite_that_goes_round_the_relay_and_drops_its_database_is_inconclusive(lab, database):
    program = [sys.executable, "-c", DROPPING, lab.uri, database.name]
    result = shardlab(*gate(database.name, "--attach", lab.name), "--", *program)
    assert (result.returncode, result.stdout.split()) == (3, ["False", "False"])
    assert "Audit inconclusive" in result.stderr


def test_the_relay_hangs_up_on_nonsense_and_serves_on(lab, database):
    keys = {Namespace(database.name, "orders"): ShardKey.parse("tenant")}
    with kept_sharded(lab, None, keys, (LOOPBACK, 0)) as uri, connect(uri, compressors="zlib") as client:
        client.drop_database(database.name)
        with socket.create_connection(client.address, timeout=30) as stranger:
            stranger.sendall(b"GET / HTTP/1.1\r\n\r\n")
            assert stranger.recv(1) == b""
        client[database.name].orders.insert_many({"tenant": "a", "text": "x" * 10**6} for _ in range(3))
    statistics = database.command("collStats", "orders")
    assert (statistics["sharded"], statistics["count"]) == (True, 3)


@pytest.mark.slow
def test_mongoengine_s_save_passes_with_the_printed_declaration(lab, database):
    pytest.importorskip("mongoengine")

    def audit(declaration):
        program = [sys.executable, "-c", MAPPED.format(declaration=declaration), database.name]
        result = shardlab(*gate(database.name, "--attach", lab.name), "--json", "--", *program)
        return json.loads(result.stdout)["audit"]

    (finding,) = audit("")["findings"]
    assert audit(finding["fix"].rpartition("class: ")[2])["verdict"] == "passed"


@pytest.mark.slow
def test_a_shard_may_fail_during_an_audit(own_home):
    with Cluster.start(profile="ci", runtime="native", routers=2) as cluster, cluster.client() as client:
        cluster.shard("app.orders", "tenant:hashed")
        audit = Audit(cluster)
        audit.begin()
        with cluster.killed("shard1"):
            pass
        for router in ("mongos1", "mongos2"):
            with cluster.node_client(router, appname="app") as direct:
                direct.app.orders.find_one({"status": "open"})
        client.app.orders.find_one({"tenant": 1})
        report = audit.finish()
    assert ([finding.count for finding in report.findings], report.targeted) == ([2], 1)


def test_a_router_s_container_keeps_none_of_the_recorded_data(own_home, docker_image):
    with Cluster.start(profile="ci", shards=1, runtime="docker", image=docker_image) as cluster:
        audit, state = Audit(cluster, run="first"), cluster.state
        audit.begin()
        with cluster.client() as client:
            client.app.users.find_one({"email": "secret"})
        assert audit.finish().unsharded == 1
        files = runtime_of(state).traffic(state.topology.node("mongos1"), f"{TRAFFIC_PREFIX}first")
        assert [file.read() for file in files] == [b""]
