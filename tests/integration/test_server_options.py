"""Options as the real servers take them."""

import pymongo
import pytest
from pymongo.errors import OperationFailure, PyMongoError

from leftovers import leftovers
from shardlab import Cluster, ShardlabError
from shardlab.common.waiting import wait_until
from shardlab.runtimes.binaries import ensure_binaries
from support import refuses, reports, succeeds

SMALL = ("--profile", "ci", "--shards", 1, "--runtime", "native")


def parameter(cluster, node, name):
    with cluster.node_client(node) as client:
        return client.admin.command("getParameter", "*").get(name)


def test_a_misspelt_option_shows_the_servers_complaint_and_stores_nothing(own_home):
    native = ("up", "--runtime", "native")
    assert "Unknown --setParameter 'notablescn'" in refuses(*native, "--set-parameter", "notablescn=1")
    assert "unrecognised option '--directoryperdb'" in refuses(
        *native, "--server-arg=mongos:--directoryperdb"
    )
    assert "needs MongoDB 8.0" in refuses(*native, "--config-shard", "--mongo-version", "7.0")
    assert leftovers(own_home) == []


@pytest.mark.slow
def test_options_reach_their_nodes_and_change_by_a_restart(own_home):
    assert "ttlMonitorSleepSecs" in refuses("up", *SMALL, "--set-parameter=ttlMonitorSleepSecs=x")
    assert leftovers(own_home) == []
    options = ["--set-parameter", "ttlMonitorSleepSecs=7", "--server-arg", "--slowms=5", "--test-commands"]
    succeeds("up", *SMALL, *options)
    cluster = Cluster.attach()
    assert [parameter(cluster, node, "ttlMonitorSleepSecs") for node in cluster.node_names] == [7, 7, None]
    with cluster.client() as client:
        assert client.admin.command("profile", -1)["slowms"] == 5
        client.lab.users.insert_one({"_id": "kept"})
        failure = {"failCommands": ["find"], "errorCode": 2}
        client.admin.command("configureFailPoint", "failCommand", mode={"times": 1}, data=failure)
        with pytest.raises(OperationFailure, match="failCommand"):
            client.lab.users.find_one()

    said = refuses("up", "--server-arg=shard:--directoryperdb")
    assert "directoryPerDB" in said and "earlier options are kept" in said
    succeeds("up", env={"SHARDLAB_SET_PARAMETER": "shard:ttlMonitorSleepSecs=9"})
    assert [parameter(cluster, node, "ttlMonitorSleepSecs") for node in cluster.node_names] == [60, 9, None]
    with cluster.client() as client:
        assert client.lab.users.find_one() == {"_id": "kept"}
    cluster.add_shard()
    assert parameter(cluster, "shard2-a", "ttlMonitorSleepSecs") == 9


@pytest.mark.slow
def test_members_get_their_settings_and_later_others(own_home):
    def members():
        with cluster.shard_client("shard1") as primary:
            configuration = primary.admin.command("replSetGetConfig")["config"]
        assert configuration["settings"]["heartbeatIntervalMillis"] == 2000  # Quicker only while it starts.
        entries = configuration["members"]
        return [(e["priority"], e["votes"], e["hidden"], e["secondaryDelaySecs"], e["tags"]) for e in entries]

    nodes = {"shard1-a": {"delay": 600}, "shard1-b": {"priority": 2, "tags": {"dc": "east"}}}
    cluster = Cluster.up(runtime="native", shards=1, config_members=1, nodes=nodes)
    assert members() == [(0, 0, True, 600, {}), (2, 1, False, 0, {"dc": "east"}), (1, 1, False, 0, {})]
    cluster.shard("lab.users", "_id:hashed")
    Cluster.up(nodes={"shard1-b": {"hidden": True}})
    assert members() == [(1, 1, False, 0, {}), (0, 1, True, 0, {}), (1, 1, False, 0, {})]
    with pytest.raises(ShardlabError, match="no role, replica set or node"):
        Cluster.up(nodes={"shard2": {"hidden": True}})


def test_a_wrapper_scripts_servers_are_seen_paused_and_stopped(own_home, tmp_path):
    for program in ("mongod", "mongos"):
        (tmp_path / program).write_text(
            f'#!/bin/sh\n{ensure_binaries("8.0")}/{program} "$@" --quiet\nexit $?\n'
        )
        (tmp_path / program).chmod(0o755)
    cluster = Cluster.up(topology="replica-set", members=1, bin_dir=tmp_path)
    with cluster.client() as client:
        pid = client.admin.command("serverStatus")["pid"]
    assert [(node["role"], node["pid"]) for node in reports("status")["nodes"]] == [("PRIMARY", pid)]
    with cluster.paused("shard1"):
        assert reports("status")["nodes"][0]["condition"] == "paused"
    succeeds("down")
    assert reports("status")["nodes"][0]["condition"] == "stopped"
    succeeds("destroy")
    assert leftovers(own_home) == []


@pytest.mark.slow
def test_status_shows_a_reshard_that_a_failpoint_holds(own_home):
    cluster = Cluster.up(runtime="native", profile="ci", shards=1, test_commands=True)
    cluster.shard("lab.users", "_id:1")
    with cluster.shard_client("configRS") as config, cluster.client() as client:
        config.admin.command("configureFailPoint", "reshardingPauseCoordinatorBeforeCloning", mode="alwaysOn")
        client.lab.users.insert_many({"tenant": number} for number in range(10))
        with pytest.raises(PyMongoError), pymongo.timeout(2):
            client.admin.command("reshardCollection", "lab.users", key={"tenant": 1}, numInitialChunks=1)
    wait_until(lambda: "lab.users is being resharded to tenant:1" in succeeds("status"), "it", seconds=60)
