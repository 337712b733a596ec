"""Every kind of fault: made on a real cluster, found, cured by the printed commands, and gone.

To run them on another MongoDB, set DIAGNOSE_VERSION, as to 7.0.
"""

import os
from dataclasses import replace
from datetime import timedelta
from typing import get_args

import pytest
from pymongo.errors import PyMongoError

from diagnose_support import found, only, paste
from shardlab import Cluster, diagnose
from shardlab.common.changes.making import server_parameters
from shardlab.common.connections import Namespace
from shardlab.common.waiting import wait_until
from shardlab.diagnosis import examination
from shardlab.diagnosis.demos import DEMO_DATABASE, ORDERS, newest_customers_read
from shardlab.diagnosis.kinds import KINDS, DemoKind
from shardlab.sharding import balancer, zones
from support import succeeds

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def own(lab_home):
    """These tests change cluster-wide settings, and need users."""
    version = os.environ.get("DIAGNOSE_VERSION", "8.0")
    with Cluster.start(mongo_version=version, profile="ci", runtime="native", auth=True) as cluster:
        yield cluster


@pytest.fixture
def mongos(own):
    with own.client() as client:
        yield client
        for name in set(client.list_database_names()) - {"admin", "config"}:
            client.drop_database(name)


NOTES = ("below-threshold", "primary-shard", "orphans")


@pytest.mark.parametrize("kind", get_args(DemoKind))
def test_a_demo_has_its_fault_alone_and_the_remedy_cures_it(own, mongos, kind):
    result = diagnose(name=own.name, demo=kind)
    assert found(result) == [kind] and result.not_checked == []
    fault = only(result, kind)
    assert (fault.severity == "note") == (kind in NOTES)
    documents = ORDERS.on(mongos).count_documents({})
    paste(fault.commands)
    if kind == "hot-shard":
        with newest_customers_read(ORDERS.on(mongos)):
            after = diagnose(name=own.name)
    else:
        after = diagnose(name=own.name)
    # Some remedies move chunks by hand, and the balancer stops within its threshold.
    assert found(after, notes=False) == [] and set(found(after)) <= {"orphans", "below-threshold"} - {kind}
    assert kind in after.passed
    assert ORDERS.on(mongos).count_documents({}) == documents + 40 * (kind == "misplaced-documents")


def user_with(own, mongos, *roles):
    """A connection string."""
    name = f"user{len(mongos.admin.command('usersInfo')['users'])}"
    mongos.admin.command("createUser", name, pwd="secret", roles=list(roles))
    return f"mongodb://{name}:secret@{own.uri.partition('@')[2]}"


def test_with_few_privileges_it_says_what_it_could_not_check(own, mongos):
    diagnose(name=own.name, demo="duplicate-id")
    read = {"role": "read", "db": DEMO_DATABASE}

    enough = diagnose(uri=user_with(own, mongos, "clusterMonitor", read))
    assert found(enough) == ["duplicate-id"]
    assert [(each.kind, "clusterManager" in each.why) for each in enough.not_checked] == [("metadata", True)]
    assert set(enough.passed) == set(KINDS) - {"duplicate-id", "metadata"}

    monitor = user_with(own, mongos, "clusterMonitor")
    blind = diagnose(uri=monitor)
    unseen = {"duplicate-id", "misplaced-documents", "jumbo", "rising-key", "metadata"}
    assert {each.kind for each in blind.not_checked} == unseen
    assert found(blind) == [] and set(blind.passed) == set(KINDS) - unseen
    assert "5 checks could not be made" in succeeds("diagnose", "--uri", monitor)

    reader = diagnose(uri=user_with(own, mongos, read), database=DEMO_DATABASE)
    assert found(reader) == ["duplicate-id"] and reader.passed == []


@pytest.mark.parametrize("fault", ["killed", "paused"])
def test_a_shard_that_does_not_answer_is_a_finding_and_the_rest_is_checked(own, mongos, fault):
    for database, shard in (("near", "shard1"), ("far", "shard2")):
        mongos.admin.command("enableSharding", database, primaryShard=shard)
        mongos[database].orders.insert_many({} for _ in range(200))
        own.shard(f"{database}.orders", "_id:1")
    with getattr(own, fault)("shard2"):
        result = diagnose(name=own.name)
    assert (result.findings[0].kind, result.findings[0].shard) == ("unreachable", "shard2")
    assert only(result, "rising-key").collection == "near.orders"
    assert any(
        each.kind == "rising-key" and each.collections == ["far.orders"] for each in result.not_checked
    )
    assert not {"jumbo", "hot-shard", "metadata", "orphans"} & set(result.passed)


@pytest.mark.parametrize("fault", ["killed", "paused"])
def test_without_config_servers_that_is_the_finding_and_nothing_passes(lab_home, fault):
    """Without users, since a login needs the config servers unless mongos happens to remember it."""
    with Cluster.start(profile="ci", runtime="native") as cluster, getattr(cluster, fault)("configRS"):
        result = diagnose(name=cluster.name)
    assert "configRS" in only(result, "unreachable").evidence and result.has_problem
    assert result.passed == []


def test_many_databases_on_one_shard_are_given_another(own, mongos):
    names = [f"tenant{number}" for number in range(4)]
    for name in names:
        mongos.admin.command("enableSharding", name, primaryShard="shard1")
        mongos[name].notes.insert_many({"text": "x" * 4000} for _ in range(500))
    paste(only(diagnose(uri=own.uri), "primary-shard").commands, URI=own.uri)
    assert found(diagnose(uri=own.uri)) == []
    assert mongos.config.databases.count_documents({"primary": "shard2"}) == 2
    assert [mongos[name].notes.count_documents({}) for name in names] == [500] * 4


def test_moves_that_keep_failing_are_traced_to_their_cause(own, mongos):
    diagnose(name=own.name, demo="index-differs")
    balancer.set_collection_chunk_size(mongos, ORDERS, 1)
    with own.node_client("shard1-a") as direct:
        customer = ORDERS.on(direct).find_one()["customer"]
    ORDERS.on(mongos).insert_many({"customer": customer + n / 1e4, "notes": "x" * 4000} for n in range(1200))

    def failing():
        mongos.admin.command("balancerStart")  # Which starts a round at once.
        return mongos.config.changelog.count_documents({"ns": str(ORDERS), "details.note": "aborted"}) > 3

    wait_until(failing, "moves to fail", seconds=120, interval=0.5)
    fault = only(diagnose(name=own.name), "migrations-off")
    assert "lacks one of the indexes" in fault.cause and fault.shard == "shard2"
    paste(fault.commands)
    assert not {"migrations-off", "index-differs"} & set(found(diagnose(name=own.name)))


def test_orphans_long_after_their_move_are_stuck_and_an_election_frees_them(own, mongos, monkeypatch):
    diagnose(name=own.name, demo="orphans")
    read = examination.read_catalog
    monkeypatch.setattr(
        examination,
        "read_catalog",
        lambda *given: replace(read(*given), now=read(*given).now + timedelta(hours=2)),
    )
    fault = only(diagnose(uri=own.uri), "orphans")
    assert (fault.severity, fault.shard) == ("problem", "shard1")
    with own.shard_client("shard1") as shard, server_parameters(shard, {"orphanCleanupDelaySecs": 0}):
        paste(
            fault.commands,
            URI=own.uri,
            SHARD_URI=own.uri.replace(*(f":{each.address[1]}/" for each in (mongos, shard))),
        )
        wait_until(
            lambda: not shard.config.rangeDeletions.find_one(),
            "deletion",
            seconds=90,
            retry_on=(PyMongoError,),
        )
        wait_until(lambda: "orphans" in diagnose(uri=own.uri).passed, "the shard to serve", seconds=60)


def test_a_zone_that_has_lost_its_shard(own, mongos):
    own.shard("app.users", "region:1,user:1")
    mongos.admin.command("addShardToZone", "shard1", zone="EU")
    zones.pin_range(
        mongos, Namespace("app", "users"), {"region": "E", "user": 0}, {"region": "F", "user": 0}, "EU"
    )
    mongos.config.shards.update_many({}, {"$pull": {"tags": "EU"}})
    result = diagnose(uri=own.uri)
    assert found(result) == ["zone-pinned"] and result.has_problem
    paste(result.findings[0].commands, URI=own.uri)
    assert found(diagnose(uri=own.uri), notes=False) == []
    zones.remove_zone(mongos, "EU")


def test_a_removal_on_another_cluster_ends_by_the_printed_commands(own, mongos):
    """The last in this file, since the lab still counts the shard as its own."""
    shard = only(diagnose(name=own.name, demo="draining-stuck"), "draining-stuck").shard
    fault = only(diagnose(uri=own.uri), "draining-stuck")
    assert f"primary shard of the database {DEMO_DATABASE}" in fault.cause
    paste(fault.commands, URI=own.uri)
    assert shard not in (after := diagnose(uri=own.uri)).shards and "draining-stuck" in after.passed
