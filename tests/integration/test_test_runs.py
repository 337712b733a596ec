"""--record, --plan and --keep, for `run` and for pytest."""

import json
import subprocess
import sys

import pytest

from shardlab import Cluster
from shardlab.common.folders import cache_folder
from shardlab.workload.reading import read_workload
from support import SHARDLAB, refuses, shardlab, succeeds

# Read before pytester moves HOME, and with it the binaries.
CACHE = cache_folder()
PLAN = """
collections:
  {database}.orders: {{key: "tenant:hashed"}}
  {database}.invoices: {{key: "tenant:hashed"}}
  {database}.counters: {{leave: small}}
together:
  - collections: [{database}.orders, {database}.invoices]
"""
APPLICATION = """
def work(database):
    for tenant in range(5):
        with database.client.start_session() as session, session.start_transaction():
            database.orders.insert_one({"tenant": tenant}, session=session)
            database.invoices.update_one({"tenant": tenant}, {"$inc": {"n": 1}}, upsert=True, session=session)
    database.orders.update_many({"status": "open"}, {"$set": {"status": "late"}})
    database.orders.find_one({"tenant": 3})
"""
COUNTS = {
    ("insert", "{}"): 5,
    ("update", "{tenant: ?}"): 5,
    ("update", "{status: ?}"): 1,
    ("find", "{tenant: ?}"): 1,
}
CONNECT = "import os, sys, pymongo; client = pymongo.MongoClient(os.environ['MONGODB_URI'])\n"
FINDS_NOTHING_AND_WRITES = CONNECT + (
    "assert set(client.list_database_names()) <= {'admin', 'config'}\n"
    "client.app.users.insert_one({'_id': 1})\n"
    "print(os.environ['SHARDLAB_NAME'], client.config.version.find_one()['clusterId'], flush=True)\n"
)


@pytest.fixture
def run_pytest(pytester, monkeypatch):
    monkeypatch.setenv("SHARDLAB_CACHE", str(CACHE))
    return lambda *words: pytester.runpytest_subprocess("-p", "no:cacheprovider", *words, timeout=300)


def python(code):
    return ["--", sys.executable, "-c", code]


def counts_in(recording):
    return {(shape.kind, shape.shape): shape.count for shape in read_workload([recording]).shapes}


def test_a_run_under_a_plan_is_audited_and_recorded(lab, database, tmp_path):
    (tmp_path / "plan.yaml").write_text(PLAN.format(database=database.name))
    recording = tmp_path / "workload.jsonl"
    flags = ["--attach", lab.name, "--plan", tmp_path / "plan.yaml", "--audit", "--record", recording]
    audit = json.loads(
        succeeds("run", *flags, "--json", *python(f"{CONNECT}{APPLICATION}work(client.{database.name})"))
    )["audit"]
    assert [(one["shape"], one["key"]) for one in audit["findings"]] == [
        ("{status: ?}", {"tenant": "hashed"})
    ]
    assert (audit["transactions"]["count"], audit["transactions"]["cross_shard"]) == (5, 0)
    assert counts_in(recording) == COUNTS
    (transaction,) = read_workload([recording]).transactions
    # A router's line and a shard's of the same millisecond have no order.
    steps = (sorted(example, key=lambda step: step.kind) for example in transaction.examples)
    pairs = [(insert.document["tenant"], update.filter["tenant"]) for insert, update in steps]
    assert pairs == [(tenant, tenant) for tenant in range(5)]


@pytest.mark.slow
def test_pytest_puts_each_test_s_database_under_the_plan_and_records_it(lab, pytester, run_pytest):
    pytester.makefile(".yaml", plan=PLAN.format(database="planned"))
    pytester.makepyfile(
        APPLICATION
        + """
import pytest

def key_of(database, name):
    return database.client.config.collections.find_one({"_id": f"{database.name}.{name}"})["key"]

@pytest.mark.sharded("invoices", "tenant:1")
def test_work(sharded_db):
    assert key_of(sharded_db, "orders") == {"tenant": "hashed"}
    assert key_of(sharded_db.client.planned, "invoices") == {"tenant": "hashed"}
    assert key_of(sharded_db, "invoices") == {"tenant": 1}
    work(sharded_db)
"""
    )
    result = run_pytest(
        f"--shardlab-attach={lab.name}", "--shardlab-plan=plan.yaml", "--shardlab-record=w.jsonl"
    )
    with lab.client() as client:
        client.drop_database("planned")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["Recorded 12 operations in *w.jsonl."])
    assert counts_in(pytester.path / "w.jsonl") == COUNTS
    assert {shape.collection for shape in read_workload([pytester.path / "w.jsonl"]).shapes} == {
        "sharded_db.orders",
        "sharded_db.invoices",
    }


def test_a_bad_plan_or_a_file_in_the_way_is_refused_before_a_cluster_starts(own_home, tmp_path):
    (tmp_path / "mine").write_text("collections: {app.users: {}}")
    assert "either `key`" in refuses("run", "--plan", tmp_path / "mine", "--", "true")
    assert "not written by shardlab" in refuses("run", "--record", tmp_path / "mine", "--", "true")
    assert not own_home.exists()


def test_keep_does_not_take_over_a_cluster_of_the_user_s(lab, database):
    database.precious.insert_one({})
    assert "--keep did not make it" in refuses("run", "--keep", "--name", lab.name, "--", "true")
    assert database.precious.count_documents({}) == 1


@pytest.mark.slow
def test_a_kept_cluster_is_reused_clean_and_never_shared(own_home):
    def kept(code=""):
        result = shardlab("run", "--keep", "--runtime", "native", *python(FINDS_NOTHING_AND_WRITES + code))
        assert result.returncode == 0, result.stderr
        name, identity = result.stdout.split()
        assert f"destroy --name {name}" in result.stderr
        return name, identity

    first = kept()
    assert kept() == first
    words = [SHARDLAB, "run", "--keep", "--runtime", "native", *python(FINDS_NOTHING_AND_WRITES + "input()")]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as overlapping:
        assert tuple(overlapping.stdout.readline().split()) == first
        other, _ = kept()
        assert other == f"{first[0]}-2"
        Cluster.open(other).destroy()
        with Cluster.open(first[0]).client() as client:
            assert client.app.users.count_documents({}) == 1
        overlapping.kill()
    assert kept("client.app.command('createUser', 'ada', pwd='secret', roles=[])") == first
    name, _ = kept("assert not client.app.command('usersInfo')['users']")
    assert name == first[0]


@pytest.mark.slow
def test_pytest_keeps_one_cluster_for_its_workers_and_for_the_next_run(own_home, pytester, run_pytest):
    pytester.makepyfile(
        """
import json, os, pathlib, pytest

@pytest.mark.parametrize("number", range(2))
def test_it(sharded_cluster, sharded_db, number):
    sharded_db.client[f"app{number}"].users.insert_one({"_id": 1})
    pathlib.Path(f"seen-{os.getpid()}").write_text(json.dumps(sharded_cluster.state.id))
"""
    )
    for workers in ("2", "0"):
        result = run_pytest("--shardlab-keep", "--shardlab-runtime=native", "-n", workers)
        result.assert_outcomes(passed=2)
        result.stdout.fnmatch_lines(["Kept the cluster 'kept-*"])
    assert len({json.loads(seen.read_text()) for seen in pytester.path.glob("seen-*")}) == 1
