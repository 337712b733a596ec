"""Node faults on both runtimes, with auth on. Each test leaves the shared cluster whole."""

import itertools
import time

import pymongo
import pytest
from pymongo.errors import OperationFailure, PyMongoError, WriteConcernError

from leftovers import leftovers
from operations_support import conditions, locked_against_writes, watching
from shardlab import Cluster, ShardlabError
from shardlab.lifecycle.faults.elections import await_primary
from support import refuses, reports, succeeds

pytestmark = pytest.mark.slow

MEMBERS = {"shard1-a", "shard1-b", "shard1-c"}
NO_PRIMARY, MONGOS_WAITS_SECONDS = 133, 15


@pytest.fixture(scope="module")
def cluster(runtime_settings):
    with Cluster.start(shards=1, config_members=1, auth=True, **runtime_settings) as cluster:
        yield cluster


@pytest.fixture
def orders(cluster):
    with cluster.client(w="majority") as client:
        yield client.shop.orders
        client.shop.orders.delete_many({})


def status(cluster):
    return reports("status", "--name", cluster.name)


def node(cluster, action, target):
    return reports("node", action, target, "--name", cluster.name)


def hello(cluster, name):
    with cluster.node_client(name) as client:
        return client.admin.command("hello")


def test_a_write_outlives_a_killed_primary_which_then_comes_back(cluster, orders):
    """MongoDB sets no limit to an election. If mongos gives up on one, it says so, and nothing is written."""
    acknowledged = {orders.insert_one({"_id": "before"}).inserted_id}
    with cluster.killed("shard1:primary") as [victim]:
        assert conditions(status(cluster)) == {victim: "died"}
        assert any(hello(cluster, name)["secondary"] for name in MEMBERS - {victim})
        began = time.monotonic()
        try:
            with pymongo.timeout(120):
                acknowledged.add(orders.insert_one({"_id": "during"}).inserted_id)
        except OperationFailure as error:
            assert error.code == NO_PRIMARY and time.monotonic() - began >= MONGOS_WAITS_SECONDS
        assert await_primary(cluster.state, "shard1").name != victim
        with pymongo.timeout(120):
            acknowledged.add(orders.insert_one({"_id": "after the election"}).inserted_id)
    assert hello(cluster, victim)["secondary"]
    assert set(orders.distinct("_id")) == acknowledged


def test_stepping_down_hands_over_to_another_member(cluster):
    with cluster.stepped_down("shard1") as [deposed]:
        assert hello(cluster, deposed)["secondary"]
        assert sum(hello(cluster, name)["isWritablePrimary"] for name in MEMBERS) == 1


def test_faults_nest_and_heal_when_the_block_raises(cluster, orders):
    with pytest.raises(ZeroDivisionError), cluster.stopped("shard1:secondary") as [stopped]:
        with cluster.paused("mongos1"), pytest.raises(PyMongoError) as unanswered, pymongo.timeout(0.5):
            orders.find_one()
        assert unanswered.value.timeout
        assert conditions(status(cluster)) == {stopped: "stopped"}
        raise ZeroDivisionError
    assert hello(cluster, stopped)["secondary"]
    assert orders.find_one() is None


def test_the_node_task_pauses_and_resumes(cluster):
    [victim] = node(cluster, "pause", "shard1:secondary")["nodes"]
    assert node(cluster, "pause", victim)["nodes"] == []
    assert f"node resume {victim}" in refuses("node", "start", victim, "--name", cluster.name)
    resumed = node(cluster, "resume", "shard1")
    assert resumed["nodes"] == [victim]
    assert sorted(each["role"] for each in resumed["health"]) == ["PRIMARY", "SECONDARY", "SECONDARY"]


def test_isolation_cuts_the_network_or_says_that_it_needs_docker(cluster, orders):
    if cluster.runtime == "native":
        message = refuses("node", "isolate", "shard1:primary", "--name", cluster.name)
        assert "needs the Docker runtime" in message and "node pause shard1:primary" in message
        return
    [victim] = node(cluster, "isolate", "shard1:secondary")["nodes"]
    assert conditions(status(cluster)) == {victim: "isolated"}
    everyone = orders.with_options(write_concern=pymongo.WriteConcern(w=3, wtimeout=1000))
    with pytest.raises(WriteConcernError, match="replication timed out"):
        everyone.insert_one({})
    assert node(cluster, "rejoin", victim)["nodes"] == [victim]
    orders.with_options(write_concern=pymongo.WriteConcern(w=3, wtimeout=120_000)).insert_one({})


@pytest.mark.parametrize(
    ("target", "cause"),
    [("mongos1", "is a router"), ("configRS", "has one member"), ("shard1:secondary", "Only a primary")],
)
def test_only_a_primary_with_a_successor_steps_down(cluster, target, cause):
    with pytest.raises(ShardlabError, match=cause), cluster.stepped_down(target):
        pytest.fail("It stepped down.")


def test_watching_shows_writes_a_lagging_member_and_a_frozen_one(cluster, orders):
    def is_complete(sample):
        nodes = {each["name"]: each for each in sample["nodes"]}
        primary = nodes.get(sample["shards"][0]["primary"], {})
        return (
            primary.get("writes_per_second")
            and sample["shards"][0]["operations_per_second"]
            and nodes[frozen]["condition"] == "paused"
            and (nodes[behind]["lag_seconds"] or 0) > 1
        )

    quickly = orders.with_options(write_concern=pymongo.WriteConcern(w=1))
    orders.insert_one({})
    with cluster.paused("shard1:secondary") as [frozen]:
        [behind] = [name for name in MEMBERS - {frozen} if hello(cluster, name)["secondary"]]
        with locked_against_writes(cluster, behind), watching(cluster) as samples:
            for sample in itertools.islice(samples, 60):
                if is_complete(sample):
                    break
                quickly.insert_one({})
    assert is_complete(sample), sample
    assert sample["shards"][0]["primary"] == (MEMBERS - {frozen, behind}).pop()


def test_status_tells_of_every_fault_and_up_heals_them_all(cluster, orders):
    orders.insert_one({"_id": "kept"})
    cut = ("isolate", "isolated") if cluster.runtime == "docker" else ("pause", "paused")
    faults = {
        "shard1-a": ("kill", "died"),
        "shard1-b": cut,
        "shard1-c": ("pause", "paused"),
        "config-a": ("pause", "paused"),
    }
    for name, (action, _) in faults.items():
        node(cluster, action, name)
    broken = status(cluster)
    assert conditions(broken) == {name: condition for name, (_, condition) in faults.items()}
    assert not broken["healthy"] and "shard1 has no primary." in broken["problems"]
    assert "has no primary just now" in refuses("node", "kill", "shard1:primary", "--name", cluster.name)
    succeeds("up", "--name", cluster.name)
    assert conditions(status(cluster)) == {}
    assert orders.find_one() == {"_id": "kept"}


def test_down_and_destroy_work_on_a_broken_cluster(runtime_settings, own_home):
    def wreck(cluster):
        node(cluster, "kill", "shard1")
        node(cluster, "isolate" if cluster.runtime == "docker" else "pause", "shard2")
        node(cluster, "pause", "mongos1")

    with Cluster.start(profile="ci", **runtime_settings) as cluster:
        with cluster.client(w="majority") as client:
            client.shop.orders.insert_one({"_id": "kept"})
        wreck(cluster)
        cluster.down()
        assert status(cluster)["condition"] == "stopped"
        cluster.heal()
        with cluster.client() as client:
            assert client.shop.orders.find_one() == {"_id": "kept"}
        wreck(cluster)
    assert not leftovers(own_home)
