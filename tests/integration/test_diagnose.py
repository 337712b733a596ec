"""Every kind of fault: made on a real cluster, found, cured by the printed commands, and gone.

To run them on another MongoDB, set DIAGNOSE_VERSION, as to 7.0.
"""

import os
from dataclasses import replace
from datetime import datetime, timedelta
from typing import get_args

import pytest
from bson import MaxKey, MinKey
from pymongo.errors import PyMongoError

from diagnose_support import address_of, chosen, cure, found, only, paste, run_printed, set_aside
from log_lines import line
from shardlab import Cluster, diagnose
from shardlab.common.changes.making import server_parameters
from shardlab.common.connections import Namespace
from shardlab.common.waiting import wait_until
from shardlab.diagnosis import examination
from shardlab.diagnosis.demos import DEMO_DATABASE, ORDERS, newest_customers_read
from shardlab.diagnosis.kinds import KINDS, DemoKind
from shardlab.sharding import balancer, zones
from shardlab.sharding.chunks import move_range
from support import shardlab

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
    paste(cure(fault))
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
    assert [(check.kind, "clusterManager" in check.why) for check in enough.not_checked] == [
        ("metadata", True)
    ]
    assert set(enough.passed) == set(KINDS) - {"duplicate-id", "metadata"}

    monitor = user_with(own, mongos, "clusterMonitor")
    blind = diagnose(uri=monitor)
    unseen = {"duplicate-id", "misplaced-documents", "jumbo", "rising-key", "metadata", "majority-lag"}
    assert {check.kind for check in blind.not_checked} == unseen
    assert found(blind) == [] and set(blind.passed) == set(KINDS) - unseen
    ran = shardlab("diagnose", "--uri", monitor)
    assert ran.returncode == 4 and "6 checks could not be made" in ran.stdout
    allowed = [word for kind in unseen for word in ("--allow", kind)]
    assert shardlab("diagnose", "--uri", monitor, *allowed).returncode == 0
    assert shardlab("diagnose", "--uri", monitor, *allowed[2:]).returncode == 4
    assert shardlab("diagnose", "--uri", f"mongodb://{own.uri.partition('@')[2]}").returncode == 4
    known = ("diagnose", "--name", own.name, "--allow")
    assert shardlab(*known, f"duplicate-id:{ORDERS}").returncode == 0
    assert shardlab(*known, f"duplicate-id:{ORDERS}s").returncode == 3

    reader = diagnose(uri=user_with(own, mongos, read), database=DEMO_DATABASE)
    assert found(reader) == ["duplicate-id"] and reader.passed == []


def test_a_repair_names_what_its_users_lack_before_it_changes_anything(own, mongos):
    (command,) = chosen(diagnose(name=own.name, demo="misplaced-documents").findings[0], "restore").commands
    command = command.replace(f"--name {own.name}", "--uri URI")
    shard, documents = command.partition("--shard ")[2].split()[0], ORDERS.on(mongos).count_documents({})
    with_root = f"{command} --shard-uri {address_of(own, shard)}"
    writer = {"role": "readWrite", "db": DEMO_DATABASE}
    assert (
        "privilege inprog" in run_printed(with_root, user_with(own, mongos, "clusterManager", writer)).stderr
    )
    limited = user_with(own, mongos, "clusterMonitor", writer)
    said = run_printed(with_root, limited).stderr
    assert "privilege insert on shardlab_aside" in said and "privilege moveChunk" in said
    assert "as --shard-uri" in run_printed(command, limited).stderr  # The shard does not know this user.
    with own.shard_client(shard) as direct:
        direct.admin.command(
            "createUser",
            "reader",
            pwd="secret",
            roles=["readAnyDatabase", "directShardOperations", "clusterMonitor"],
        )
    reader = f"mongodb://reader:secret@{address_of(own, shard).partition('@')[2]}"
    assert (
        f"on {shard} lacks the privilege remove"
        in run_printed(f"{command} --shard-uri {reader}", own.uri).stderr
    )
    assert ORDERS.on(mongos).count_documents({}) == documents and not set_aside(mongos, ORDERS)

    blind = only(diagnose(uri=limited), "misplaced-documents")
    assert blind.severity == "problem" and "up to 40 documents" in chosen(blind, "restore").effect


def test_for_a_time_series_it_names_a_role_that_is_enough(own, mongos):
    mongos.app.create_collection("readings", timeseries={"timeField": "t", "metaField": "m"})
    mongos.app.readings.insert_many({"m": n * 7 % 300, "t": datetime(2025, 1, 1)} for n in range(300))
    own.shard("app.readings", "m:1", presplit=True)
    skipped = diagnose(
        uri=user_with(own, mongos, "clusterMonitor", {"role": "read", "db": "app"})
    ).not_checked
    assert all("readAnyDatabase" in check.why for check in skipped if check.kind != "metadata")
    enough = diagnose(uri=user_with(own, mongos, "clusterMonitor", "readAnyDatabase"), allow=["metadata"])
    assert enough.is_complete and enough.findings == []


def test_a_count_that_drifted_in_a_crash_is_not_taken_for_documents(own, mongos):
    mongos.admin.command("enableSharding", "app", primaryShard="shard1")
    orders = Namespace("app", "orders")
    orders.on(mongos).insert_many({"k": n * 7 % 300} for n in range(300))
    own.shard(str(orders), "k:1")
    with own.shard_client("shard1") as direct:
        direct.admin.command("fsync")
    move_range(mongos, orders, {"k": MinKey()}, {"k": MaxKey()}, "shard2", is_lab=True)
    with own.killed("shard1"):
        pass
    with own.shard_client("shard1") as direct:
        assert orders.on(direct).estimated_document_count() > orders.on(direct).count_documents({}) == 0
    wait_until(lambda: "misplaced-documents" in diagnose(uri=own.uri).passed, "shard1 to serve", seconds=60)
    unsure = diagnose(uri=user_with(own, mongos, "clusterMonitor", "readAnyDatabase"), allow=["metadata"])
    assert not unsure.has_problem and not unsure.is_complete


def test_on_7_0_a_jumbo_tenant_gets_a_key_that_refuses_none_of_its_writes(lab_home, tmp_path):
    def writes(tenant, n):
        by, change = {"tenant": tenant, "n": n}, {"$set": {"seen": 1}}
        return [
            {"update": "orders", "updates": [{"q": by, "u": change}]},
            {"update": "orders", "updates": [{"q": by, "u": change, "upsert": True}]},
            {"update": "orders", "updates": [{"q": by, "u": by}]},
            {"findAndModify": "orders", "query": by, "update": change},
            {"findAndModify": "orders", "query": by, "remove": True},
            {"delete": "orders", "deletes": [{"q": by, "limit": 1}]},
        ]

    tenants = [7 if n % 3 else n % 100 for n in range(3000)]
    commands = [command for n in range(0, 3000, 31) for command in writes(tenants[n], n)]
    (log := tmp_path / "mongod.log").write_text(
        "".join(line(one | {"$db": "app"}, ns="app.orders") for one in commands)
    )
    with Cluster.start(mongo_version="7.0", profile="ci", runtime="native") as lab, lab.client() as client:
        lab.shard("app.orders", "tenant:1")
        balancer.set_collection_chunk_size(client, Namespace("app", "orders"), 1)
        client.app.orders.insert_many(
            {"tenant": tenants[n], "n": n, "notes": "x" * 2000} for n in range(3000)
        )
        blind = only(diagnose(uri=lab.uri), "jumbo")
        assert not blind.commands and "findAndModify" in blind.choices[0].effect
        paste(cure(only(diagnose(name=lab.name, workload=[log]), "jumbo"))[:1])
        assert not any(client.app.command(command).get("writeErrors") for command in writes(7, 1))
        assert "jumbo" not in found(diagnose(uri=lab.uri))


def test_a_healthy_time_series_in_the_form_of_9_0_has_no_fault(lab_home):
    flag = "featureFlagCreateViewlessTimeseriesCollections=true"
    settings = {"mongo_version": "8.3", "set_parameter": [flag]}
    with Cluster.start(profile="ci", runtime="native", **settings) as lab, lab.client() as client:
        readings = client.app.create_collection("readings", timeseries={"timeField": "t", "metaField": "m"})
        readings.insert_many(
            {"m": n * 7 % 900, "t": datetime(2025, 1, 1), "v": "x" * 4000} for n in range(900)
        )
        lab.shard("app.readings", "m:1,t:1", presplit=True)
        balancer.set_collection_chunk_size(client, Namespace("app", "readings"), 1)
        assert client.app.list_collection_names() == ["readings"]
        result = diagnose(uri=lab.uri, thorough=True)
        assert (result.findings, result.not_checked) == ([], [])


def test_a_config_shard_leaves_by_the_printed_commands(lab_home):
    settings = {"config_shard": True, "set_parameter": ["config:orphanCleanupDelaySecs=0"]}
    with Cluster.start(profile="ci", runtime="native", **settings) as lab, lab.client() as client:
        client.admin.command("enableSharding", "app", primaryShard="config")
        client.app.notes.insert_one({})
        client.admin.command("transitionToDedicatedConfigServer")
        (command,) = chosen(only(diagnose(uri=lab.uri), "draining-stuck"), "stop-writes").commands
        paste([f"{command} --seconds 40"], lab.uri)
        assert "config" not in diagnose(uri=lab.uri).shards and client.app.notes.count_documents({}) == 1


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
        check.kind == "rising-key" and check.collections == ["far.orders"] for check in result.not_checked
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
    fault = only(diagnose(uri=own.uri), "primary-shard")
    assert not fault.commands and "writes to them fail" in chosen(fault, "stop-writes").effect
    paste(chosen(fault, "stop-writes").commands, own.uri)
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
        paste([f"{fault.commands[0]} --shard-uri {address_of(own, 'shard1')}"], own.uri)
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
    paste(chosen(result.findings[0], "add-shard1").commands, own.uri)
    assert found(diagnose(uri=own.uri), notes=False) == []
    zones.remove_zone(mongos, "EU")


def test_a_removal_on_another_cluster_ends_by_the_printed_commands(own, mongos):
    """The last in this file, since the lab still counts the shard as its own."""
    shard = only(diagnose(name=own.name, demo="draining-stuck"), "draining-stuck").shard
    for member, zone in ((shard, "EU"), ("shard1", "US"), ("shard2", "US")):
        zones.add_shard_to_zone(mongos, member, zone)
    zones.pin_range(mongos, Namespace("app", "users"), {"k": 0}, {"k": 1}, "EU")
    fault = only(diagnose(uri=own.uri), "draining-stuck")
    assert not fault.commands and all("in the zone 'US'" in choice.effect for choice in fault.choices)
    said = run_printed(
        f"shardlab repair draining-stuck --shard {shard} --choice online --uri URI", own.uri
    ).stderr
    assert "only shard in the zone 'EU'" in said
    zones.remove_zone(mongos, "EU")
    fault = only(diagnose(uri=own.uri), "draining-stuck")
    assert "fail with code 319" in chosen(fault, "stop-writes").effect
    assert f"primary shard of the database {DEMO_DATABASE}" in fault.cause
    paste(chosen(fault, "stop-writes").commands, own.uri)
    assert shard not in (after := diagnose(uri=own.uri)).shards and "draining-stuck" in after.passed
