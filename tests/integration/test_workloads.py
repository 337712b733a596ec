"""Workloads from what real servers log, and the routing rule against what they refuse."""

import contextlib
import itertools
import subprocess
from collections import Counter
from datetime import datetime

import pytest
from bson import json_util
from pymongo import UpdateOne
from pymongo.errors import OperationFailure

from conda_tools import conda_tool
from shardlab import Cluster
from shardlab.audit.recording import Audit
from shardlab.common.connections import Namespace
from shardlab.harness.spreading import shard_and_spread
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.catalog import server_version
from shardlab.workload.commands import command_of
from shardlab.workload.operation import Operation
from shardlab.workload.reading import read_workload
from shardlab.workload.routing import route

CHANGE = {"$set": {"seen": 1}}
READS = {
    "find orders {n: {$gt: ?, $lt: ?}}": 1,
    "find recent {status: {$ne: ?}}": 1,
    "find readings {device: ?}": 1,
    "aggregate plain {}": 1,
    "aggregate orders {status: ?}": 1,
    "find orders {n: ?}": 2,
}
WRITES = {
    "insert orders {}": 1,
    "insert plain {}": 2,
    "insert readings {}": 2,
    "update orders {n: ?}": 5,
    "update orders {status: ?}": 2,
    "delete orders {_id: ?}": 1,
    "findAndModify orders {n: ?}": 1,
}


@pytest.fixture(
    scope="module",
    params=["8.0", *(pytest.param(version, marks=pytest.mark.slow) for version in ("7.0", "8.3"))],
)
def cluster(request):
    if request.param == "8.0":
        yield request.getfixturevalue("lab")
        return
    with Cluster.start(profile="ci", runtime="native", mongo_version=request.param) as cluster:
        yield cluster


@pytest.fixture
def app(cluster):
    with cluster.client(appname="app") as client:
        yield client.logged
        client.drop_database("logged")


def prepare(app):
    app.create_collection("recent", viewOn="orders", pipeline=[{"$match": {"n": {"$gte": 0}}}])
    app.create_collection("readings", timeseries={"timeField": "at", "metaField": "device"})


def work(app):
    app.orders.insert_many({"_id": n, "n": n, "status": "open"} for n in range(20))
    assert len(app.orders.find({"n": {"$gt": 1, "$lt": 99}}, batch_size=3).to_list()) == 18
    app.recent.find_one({"status": {"$ne": "paid"}})
    app.orders.bulk_write([UpdateOne({"n": n}, CHANGE) for n in (1, 15)])
    app.orders.update_one({"n": 2}, {"$set": {"n": 50}})
    for _ in range(2):
        app.orders.update_many({"status": "open"}, CHANGE)
        app.readings.insert_one({"at": datetime(2025, 1, 1), "device": 1})
        with app.client.start_session() as session, session.start_transaction():
            app.orders.find_one({"n": 3}, session=session)
            app.orders.update_one({"n": 16}, CHANGE, session=session)
            app.plain.insert_one({"n": 3}, session=session)
    app.readings.find_one({"device": 1})
    app.orders.aggregate([{"$match": {"status": "open"}}, {"$merge": "copies"}])
    app.orders.delete_one({"_id": 19})
    app.orders.find_one_and_update({"n": 4}, CHANGE)
    app.plain.aggregate([{"$lookup": {"from": "orders", "localField": "n", "foreignField": "n", "as": "x"}}])


def counts(workload):
    found = Counter()
    for shape in workload.shapes:
        found[f"{shape.kind} {shape.collection.removeprefix('logged.')} {shape.shape}"] += shape.count
    return dict(found)


@contextlib.contextmanager
def logs_in(folder, cluster):
    """Yields the files, which hold each node's lines once the block has ended."""
    files = {node: folder / f"{node}.log" for node in cluster.node_names}
    with contextlib.ExitStack() as stack:
        for node in files:
            client = stack.enter_context(cluster.node_client(node))
            stack.callback(client.admin.command, "profile", 0, slowms=100)
            client.admin.command("profile", 0, slowms=-1)
        earlier = {node: len(cluster.logs(node)) for node in files}
        yield files
    for node, path in files.items():
        path.write_text("\n".join(cluster.logs(node)[earlier[node] :]))


def test_the_logs_of_a_cluster_give_each_operation_once(cluster, app, tmp_path):
    shard_and_spread(app.client, Namespace("logged", "orders"), ShardKey.parse("n"), split_at=[10])
    prepare(app)
    app.create_collection("plain")
    with logs_in(tmp_path, cluster) as files:
        work(app)
    workload = read_workload(list(files.values()), database="logged")
    assert counts(workload) == READS | WRITES
    (transaction,) = workload.transactions
    # The router's find and the shard's update may share a millisecond, and then have no order.
    *first, last = [step.kind for step in transaction.examples[0]]
    assert (transaction.count, sorted(first), last) == (2, ["find", "update"], "insert")
    assert transaction.examples[0][2].document["n"] == 3
    efforts = {(one.kind, one.collection, one.shape): one.effort for one in workload.shapes}
    scan = efforts["find", "logged.orders", "{n: {$gt: ?, $lt: ?}}"]  # In several batches, from two shards.
    assert (scan.operations, scan.returned, scan.examined) == (1, 18, 18) and scan.cpu_seconds > 0
    assert efforts["insert", "logged.orders", "{}"].written == 20
    assert {name for shape in workload.shapes for name in shape.applications} == {"app"}
    router = read_workload([files["mongos1"]], database="logged")
    assert counts(router).items() >= READS.items() and "Add the shards' logs" in router.warnings[-1]
    joined = tmp_path / "all.log"
    joined.write_text("\n".join(path.read_text() for path in files.values()))
    assert any("mixes the lines" in warning for warning in read_workload([joined]).warnings)
    assert not any("mixes the lines" in warning for warning in workload.warnings)
    shards = read_workload([files["shard1-a"], files["shard2-a"]], database="logged")
    assert counts(shards).items() >= WRITES.items() and "Add the routers' logs" in shards.warnings[-1]


@pytest.mark.slow
@pytest.mark.parametrize("version", ["7.0", "8.0", "8.3"])
def test_a_replica_set_s_log_profile_and_statistics_agree(version, tmp_path):
    settings = {"topology": "replica-set", "profile": "ci", "runtime": "native", "mongo_version": version}
    profile, statistics = tmp_path / "profile.json", tmp_path / "statistics.json"
    with Cluster.start(**settings) as cluster, cluster.client(appname="app") as client:
        prepare(client.logged)
        client.admin.command("setParameter", internalQueryStatsRateLimit=-1)
        with logs_in(tmp_path, cluster) as files:
            client.logged.command("profile", 2)
            work(client.logged)
            client.logged.command("profile", 0)
        statistics.write_text(json_util.dumps(client.admin.aggregate([{"$queryStats": {}}]), indent=2))
        export = ["--uri", cluster.uri, "--db=logged", "--collection=system.profile", "--out", profile]
        subprocess.run([conda_tool("mongo-tools", "mongoexport"), "--quiet", *export], check=True, timeout=60)
    for paths in ([*files.values()], [profile], [*files.values(), profile, statistics]):
        assert counts(read_workload(paths, database="logged")) == READS | WRITES
    assert (
        counts(read_workload([statistics], database="logged")).items()
        >= {
            "find orders {n: {$gt: ?, $lt: ?}}": 1,
            "aggregate plain {}": 1,
        }.items()
    )


def writes():
    filters = [{"e": 5}, {"_id": 5}, {"t": 0}, {"t": 1}, {"t": 1, "n": {"$in": [5]}}]
    change = {"$set": {"n": 7}}
    ways = [
        {"kind": "update", "update": CHANGE},
        {"kind": "update", "update": CHANGE, "upsert": True},
        {"kind": "update", "update": CHANGE, "upsert": True, "multi": True},
        {"kind": "update", "update": change},
        {"kind": "update", "update": change, "multi": True},
        {"kind": "update", "update": {"t": 1, "n": 5}},
        {"kind": "update", "update": {"e": 5}},
        {"kind": "delete"},
        {"kind": "findAndModify", "update": CHANGE},
        {"kind": "findAndModify", "update": change},
    ]
    return [
        Operation(collection="logged.c", filter=query, **way)
        for query, way in itertools.product(filters, ways)
    ]


def test_the_rule_and_the_audit_refuse_what_the_server_refuses(cluster, app):
    key, version = ShardKey.parse("t:1,n:1"), server_version(app.client)
    shard_and_spread(app.client, Namespace("logged", "c"), key, split_at=[{"t": 1, "n": 10}])
    app.c.insert_many([{"_id": 5, "t": 1, "n": 5, "e": 5}, {"_id": 6, "t": 0, "n": 5}])
    audit, refused = Audit(cluster), 0
    audit.begin()
    for operation in writes():
        with app.client.start_session() as session:
            session.start_transaction()
            try:
                is_refused = "writeErrors" in app.command(command_of(operation), session=session)
            except OperationFailure:
                is_refused = True
        refusal = route(operation, key, version=version).refusal
        assert is_refused == bool(refusal) or (refusal and not refusal.always), operation
        refused += is_refused or bool(refusal and refusal.if_apart)  # Here its values share a shard.
    report = audit.finish()
    assert sum(one.count for one in report.findings if one.outcome == "refused") == refused > 0
    assert report.not_judged == 0
