"""What works on a replica set and not under the plan fails the gate, on each version of MongoDB."""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import get_args

import pytest
from pymongo import UpdateOne
from pymongo.errors import PyMongoError

import sharding_traps
from differential import disagreements, run_all
from differential_answers import missed_differences, run_programs
from generated_operations import CASE_BLIND, POINT, cases
from generated_programs import programs
from shardlab import Cluster, ShardlabError
from shardlab.audit.recording import Audit
from shardlab.common.connections import APPLICATION_NAME, Namespace
from shardlab.common.folders import cache_folder
from shardlab.harness.spreading import shard_and_spread
from shardlab.keys.shard_key import ShardKey
from shardlab.reports.audit import audit_text
from shardlab.workload.answers.checking import differences_in
from shardlab.workload.answers.difference import DifferenceKind
from shardlab.workload.placement import WorstPlacement
from shardlab.workload.reading import read_workload
from support import shardlab, succeeds

# Read before pytester moves HOME, and with it the binaries.
CACHE = cache_folder()
CHANGE = {"$set": {"seen": True}}
CASES = list(cases(seed=1, count=180))
# For a longer sweep: SEED=7 PROGRAMS=2000 pytest tests/integration/test_gate.py -k answers
PROGRAMS = list(programs(int(os.environ.get("SEED", 1)), int(os.environ.get("PROGRAMS", 40))))


@pytest.fixture(scope="module", params=["8.0", "7.0", "8.3"])
def versioned(request, lab_home):
    if request.param == "8.0":
        yield request.getfixturevalue("lab")
    else:
        with Cluster.start(profile="ci", runtime="native", mongo_version=request.param) as cluster:
            yield cluster


@pytest.fixture
def shop(versioned):
    """Its orders are planned, and nothing has been asked of them yet."""
    with versioned.client(appname=APPLICATION_NAME) as own, versioned.client(appname="shop") as client:
        shard_and_spread(own, Namespace("shop", "orders"), ShardKey.parse("tenant"), split_at=["m"])
        own.shop.orders.insert_many({"_id": name, "tenant": name, "at": [0, 0]} for name in "abyz")
        yield client.shop
        own.drop_database("shop")


@pytest.fixture
def audit(versioned, shop):
    audit = Audit(versioned)
    audit.begin()
    yield audit
    audit.cancel()


@pytest.fixture(scope="module")
def on_replica_set(lab_home):
    with Cluster.start(topology="replica-set", profile="ci", runtime="native") as cluster:
        return run_all(cluster, CASES), run_programs(cluster, PROGRAMS)


def swallowed(*calls):
    for call in calls:
        with contextlib.suppress(PyMongoError):
            call()


def outcomes(report):
    assert report.unreadable == 0
    return {finding.pattern: finding.outcome for finding in report.findings}


@pytest.mark.slow
def test_the_audit_agrees_with_the_servers_on_generated_operations(versioned, on_replica_set):
    on_replica_set, _ = on_replica_set
    assert sum(ran.error is None for ran in on_replica_set) > 0.8 * len(CASES)
    for key, part in (("k:1,n:1", slice(None, 100)), ("k:hashed", slice(100, None))):
        assert not "\n".join(disagreements(CASES[part], on_replica_set[part], versioned, key))


@pytest.mark.slow
def test_a_program_whose_answers_differ_has_a_finding(versioned, on_replica_set):
    missed, differing, passing = [], 0, 0
    for key, part in (("k:1", slice(0, None, 2)), ("k:1,n:1", slice(1, None, 2))):
        found = missed_differences(PROGRAMS[part], on_replica_set[1][part], versioned, key)
        missed, differing, passing = missed + found[0], differing + found[1], passing + found[2]
    print(f"{len(PROGRAMS)} programs: {differing} differ, and {passing} pass the audit")
    assert not "\n".join(missed)
    assert min(differing, passing) > len(PROGRAMS) / 10


def test_a_dropped_collection_is_judged_by_its_key_all_the_same(versioned, shop, audit):
    shop.client.drop_database(shop)
    shop.orders.insert_one({"tenant": "a"})
    shop.orders.find_one({"tenant": "a"})
    shop.orders.find_one({"status": "open"})
    shop.orders.drop()
    shop.orders.create_index([("tenant", 1), ("number", 1)], unique=True)
    shop.orders.create_index("number", unique=True)
    shop.orders.insert_one({"tenant": ["a"]})
    with versioned.client(retryWrites=False) as client:
        client.shop.orders.update_one({"tenant": "b"}, {"$set": {"tenant": "z"}})
    shop.orders.drop()
    shop.create_collection("orders", capped=True, size=4096)
    report = audit.finish()
    assert outcomes(report) == {
        "find shop.orders {status: ?}": "scatter",
        "createIndexes shop.orders {number: ?}": "refused",
        "insert shop.orders {}": "refused",
        "update shop.orders {tenant: ?}": "refused",
        "command shop.orders {create: ?}": "unsharded",
    }
    assert "shop.orders was dropped with its database, so it was not sharded for 3 operations" in audit_text(
        report
    )


def test_an_upsert_of_an_id_that_was_there_before_the_run_under_another_key_is_found(shop, audit):
    swallowed(lambda: shop.orders.update_one({"_id": "a", "tenant": "b"}, CHANGE, upsert=True))
    assert outcomes(audit.finish()) == {"update shop.orders {_id: ?, tenant: ?}": "duplicate-id"}


def test_adding_the_key_to_a_merge_on_id_does_not_pass(shop, audit):
    shop.imported.insert_one({"tenant": "a"})
    swallowed(lambda: shop.imported.aggregate([{"$merge": {"into": "orders", "on": ["_id", "tenant"]}}]))
    (finding,) = audit.finish().findings
    assert finding.outcome == "refused" and "leave out `on`" in finding.reason


def test_renaming_over_a_planned_collection_is_a_finding_unless_the_key_comes_along(shop, audit):
    shop.orders.rename("aside")
    shop.aside.rename("orders")
    shop.orders.find_one({"tenant": "a"})
    shop.fresh.insert_one({})
    shop.fresh.rename("orders", dropTarget=True, comment="swap")
    shop.orders.find_one({"tenant": "a"})
    report = audit.finish()
    assert (outcomes(report), report.verdict) == ({"renameCollection shop.orders {}": "unsharded"}, "failed")
    assert (report.findings[0].applications, report.findings[0].comments) == (["shop"], ["swap"])
    assert [(each.cause, each.operations) for each in report.not_sharded] == [("was replaced by a rename", 1)]


def test_swallowed_refusals_fail_even_as_a_run_s_first_operations(versioned, shop, audit):
    orders, move = shop.orders, {"$set": {"tenant": "zz"}}
    with versioned.client(retryWrites=False) as client:
        swallowed(
            lambda: orders.find_one_and_update({"first": 1}, CHANGE),
            lambda: orders.update_one({"second": 1}, {"$set": {"tenant": "a"}}, upsert=True),
            lambda: orders.update_one({"tenant": "a", "collated": None}, CHANGE, collation=CASE_BLIND),
            lambda: client.shop.orders.update_one({"tenant": "a"}, move, comment={"line": 7}),
            lambda: orders.bulk_write([UpdateOne({"tenant": "b", "batch": None}, move)] * 2),
            lambda: orders.create_index("at", unique=True),
            lambda: orders.drop_index("tenant_1"),
        )
    report = audit.finish()
    found = outcomes(report)
    assert found.pop("update shop.orders {tenant: ?}") == "refused"
    assert found.pop("update shop.orders {batch: ?, tenant: ?}") == "refused"
    assert found.pop("createIndexes shop.orders {at: ?}") == "refused"
    assert found.pop("command shop.orders {dropIndexes: ?}") == "refused"
    assert 'comment {"line": 7}' in audit_text(report)
    if versioned.state.mongo_version == "7.0":
        assert list(found.values()) == ["refused"] * 3
    else:
        assert list(found.values()) == ["scatter"] * 3


def test_searches_by_place_or_by_script_are_routed_as_the_server_does(shop, audit):
    shop.orders.create_index([("at", "2dsphere")])
    near = {"near": POINT, "distanceField": "far"}
    shop.orders.aggregate([{"$geoNear": near | {"query": {"tenant": "a"}}}])
    shop.orders.aggregate([{"$geoNear": near}, {"$match": {"tenant": "a"}}])
    swallowed(
        lambda: shop.orders.update_one({"at": {"$near": {"$geometry": POINT}}}, CHANGE),
        lambda: shop.orders.find_one_and_delete({"$where": "false"}),
    )
    report = audit.finish()
    verbs = {finding.operation: finding.outcome for finding in report.findings}
    assert verbs == {"aggregate": "scatter", "update": "refused", "findAndModify": "refused"}
    assert (report.targeted, sum(finding.count for finding in report.findings)) == (1, 3)


def test_what_mongos_does_not_serve_is_a_finding_that_names_the_replacement(shop, audit):
    client = shop.client
    swallowed(
        client.local["oplog.rs"].find_one,
        lambda: client.admin.command("replSetGetStatus"),
        lambda: client.admin.command("replSetGetConfig"),
        lambda: shop.command("profile", 2),
        lambda: client.admin.command("setParameter", transactionLifetimeLimitSeconds=60),
        # These would fail on a replica set too.
        lambda: client.admin.command("noSuchCommand"),
        lambda: client.admin.command("getParameter", noSuchParameter=1),
        lambda: shop.orders.insert_one({"_id": "a", "tenant": "a", "note": "shard key"}),
        lambda: client.admin.command("shardCollection", "shop.orders", key={"other": 1}),
    )
    report = audit.finish()
    reasons = {finding.pattern: finding.reason for finding in report.findings}
    assert reasons.keys() == {
        "find local.oplog.rs {}",
        "command admin {replSetGetStatus: ?}",
        "command admin {replSetGetConfig: ?}",
        "command shop {profile: ?}",
        "command admin {setParameter: ?}",
    }
    assert "change stream" in reasons["find local.oplog.rs {}"]
    assert "hello" in reasons["command admin {replSetGetStatus: ?}"]
    assert report.verdict == "failed" and all(one.applications == ["shop"] for one in report.findings)


@pytest.mark.parametrize("is_fixed", [False, True])
def test_run_fails_every_trap_and_passes_after_its_fix(versioned, tmp_path, is_fixed):
    """The program first drops its database, as many suites do."""
    (tmp_path / "plan.yaml").write_text(sharding_traps.plan("traps", is_fixed))
    gate = ["--attach", versioned.name, "--plan", tmp_path / "plan.yaml", "--fail-on-scatter"]
    program = [sys.executable, sharding_traps.__file__, "traps", "--drop", *(["--fixed"] if is_fixed else [])]
    result = shardlab("run", *gate, "--", *program)
    with versioned.client() as client:
        is_sharded = client.traps.command("collStats", "orders")["sharded"]
        client.drop_database("traps")
    assert (result.returncode, is_sharded) == (0 if is_fixed else 3, True), result.stderr
    assert "not sharded" not in result.stderr.lower()
    if not is_fixed:
        sharding_traps.check_report(result.stderr, "traps")
        assert "File and line are known only for pytest" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("is_fixed", [False, True])
def test_pytest_fails_every_trap_and_passes_after_its_fix(lab, pytester, monkeypatch, is_fixed):
    monkeypatch.setenv("SHARDLAB_CACHE", str(CACHE))
    pytester.makefile(".yaml", plan=sharding_traps.plan("traps", is_fixed))
    pytester.makepyfile(
        traps=Path(sharding_traps.__file__).read_text(),
        test_traps=f"import traps\ndef test_all(sharded_db): traps.do_all(sharded_db, {is_fixed})",
    )
    gate = [f"--shardlab-attach={lab.name}", "--shardlab-plan=plan.yaml", "--shardlab-fail-on-scatter"]
    result = pytester.runpytest_subprocess(*gate, timeout=300)
    with lab.client() as client:
        client.drop_database("traps")
    result.assert_outcomes(passed=1)
    assert result.ret == (pytest.ExitCode.OK if is_fixed else pytest.ExitCode.TESTS_FAILED)
    if not is_fixed:
        sharding_traps.check_report(str(result.stdout), "sharded_db")
        sites = [line.split() for line in result.outlines if line.lstrip().startswith("at traps.py:")]
        assert [len(words) for words in sites] == [2] * len(sharding_traps.FINDINGS)  # Each has just its own.


def test_logging_that_was_off_for_a_while_matters_only_where_failures_come_from_the_log(
    versioned, shop, audit
):
    shop.orders.find_one({"tenant": "a"})
    shop.client.admin.command("profile", 0, slowms=100)
    if versioned.state.mongo_version != "8.3":
        assert audit.finish().verdict == "passed"
        return
    shop.client.admin.command("profile", 0, slowms=-1)
    with pytest.raises(ShardlabError, match="a client changed what mongos1 logs"):
        audit.finish()


@pytest.mark.slow
def test_a_recording_of_the_traps_on_a_replica_set_gives_the_same_different_answers(own_home, tmp_path):
    flags = ["--topology", "replica-set", "--runtime", "native", "--record", tmp_path / "run.jsonl"]
    succeeds("run", *flags, "--", sys.executable, sharding_traps.__file__, "traps")
    keys = {f"traps.{name}": ShardKey.parse("tenant") for name in ("accounts", "orders", "watched", "events")}
    found = differences_in(read_workload([tmp_path / "run.jsonl"]), WorstPlacement(keys))
    assert {difference.kind for difference in found} == set(get_args(DifferenceKind)) - {"missed"}


@pytest.mark.slow
def test_pytest_builds_a_dropped_collection_s_planned_index_again(lab, pytester, monkeypatch):
    """The plugin hears of its own createIndexes too, and must not hold that up."""
    monkeypatch.setenv("SHARDLAB_CACHE", str(CACHE))
    plan = {"format": 1, "collections": {"again.orders": {"key": "tenant:hashed", "indexes": ["number:1"]}}}
    pytester.makefile(".yaml", plan=json.dumps(plan))
    pytester.makepyfile("""
        def test_after_a_drop(sharded_db):
            sharded_db.orders.drop()
            sharded_db.orders.insert_one({"tenant": 1})
            assert "number_1" in sharded_db.orders.index_information()
            assert sharded_db.command("collStats", "orders")["sharded"]
    """)
    gate = [f"--shardlab-attach={lab.name}", "--shardlab-plan=plan.yaml", "--shardlab-audit"]
    result = pytester.runpytest_subprocess(*gate, timeout=60)
    with lab.client() as client:
        client.drop_database("again")
    result.assert_outcomes(passed=1)
