"""Speed-ups that are measured on four real shards, by `plan`, `compare` and `run --measure`."""

import json
import os
import re
import signal
import sys
from datetime import datetime, timedelta
from random import Random

import bson
import pytest
from bson import json_util

import shardlab as product
from shardlab import Cluster
from shardlab.advisor.inputs.sources import collection_source
from shardlab.common.connections import Namespace
from shardlab.errors import ShardlabError
from shardlab.lifecycle.observing.health import node_health
from shardlab.progress import Progress
from shardlab.sharding.chunks import move_range
from shardlab.sharding.plan_file import read_plan
from support import refuses, reports, shardlab, succeeds

pytestmark = pytest.mark.slow
START = datetime(2025, 1, 1)


@pytest.fixture(scope="module")
def four(lab_home):
    with Cluster.start(profile="ci", runtime="native", shards=4) as cluster:
        yield cluster


def users(count=3000):
    random = Random(1)
    return [
        {"_id": number, "mail": random.randbytes(6).hex(), "city": random.randbytes(6).hex()}
        for number in range(count)
    ]


def inputs(folder, documents, *reads, indexes=("mail", "city")):
    """A dump, and a log with so many reads by each field, which examined so many documents."""
    (folder / "dump/app").mkdir(parents=True)
    (folder / "dump/app/users.bson").write_bytes(b"".join(map(bson.encode, documents)))
    specs = [{"key": {field: 1}, "name": f"{field}_1"} for field in indexes]
    (folder / "dump/app/users.metadata.json").write_text(json.dumps({"indexes": specs}))
    lines = []
    for field, count, examined in reads:
        for number, document in enumerate(Random(2).choices(documents, k=count)):
            command = {"find": "users", "filter": {field: document[field]}, "$db": "app"}
            attr = {
                "type": "command",
                "ns": "app.users",
                "command": command,
                "durationMillis": 0,
                "locks": {},
            }
            attr |= {"docsExamined": examined, "keysExamined": int(field in indexes), "nreturned": 1}
            lines.append(
                {
                    "t": START + timedelta(milliseconds=number),
                    "id": 51803,
                    "ctx": "conn1",
                    "msg": "Slow query",
                    "attr": attr,
                }
            )
    (folder / "mongod.log").write_text("\n".join(map(json_util.dumps, lines)) + "\n")
    return {"dump": folder / "dump", "workload": folder / "mongod.log"}


def at_four(plan):
    return next(point.factor for point in plan.speedup if point.shards == 4)


def test_the_measurement_tells_a_key_that_divides_the_work_from_one_that_does_not(four, tmp_path):
    given = inputs(tmp_path, users(), ("mail", 1000, 1)) | {"name": four.name}
    good, bad = product.plan(**given), product.plan(**given, keys=["app.users=city:hashed"])
    assert good.collections[0].key == {"mail": "hashed"}
    assert good.measured.factor > 2 > 1.4 > bad.measured.factor
    assert bad.measured.total_work > 1.8 * good.measured.total_work
    for plan in (good, bad):
        assert at_four(plan) == pytest.approx(plan.measured.factor, rel=0.05)
        assert plan.measured.low <= plan.measured.factor <= plan.measured.high
    with four.client() as client:
        assert not [name for name in client.list_database_names() if name.startswith("shardlab")]


def test_a_log_that_misleads_the_model_is_corrected_by_the_measurement(four, tmp_path):
    """It says that reads by city examine one document. With no index they scan, so they are the real work."""
    given = inputs(tmp_path, users(6000), ("mail", 700, 1), ("city", 300, 1), indexes=["mail"])
    modelled = product.plan(**given, name=four.name, for_shards=4, skip_measurement=True)
    plan = product.plan(**given, name=four.name, for_shards=4)
    assert modelled.measured is None and modelled.collections[0].key == {"mail": "hashed"}
    assert plan.measured.corrected and at_four(plan) == pytest.approx(plan.measured.factor, rel=0.05)
    assert plan.measured.factor > 1.2 * at_four(modelled)


def test_a_scan_that_the_sample_cannot_show_is_scaled_from_the_log(four, tmp_path):
    given = inputs(tmp_path, users(500), ("mail", 900, 1), ("city", 100, 200_000))
    plan = product.plan(**given, name=four.name, for_shards=4, keys=["app.users=_id:hashed"])
    assert plan.measured.scaled == ["find app.users {city: ?}"]
    assert plan.measured.factor < 1.8 < 2.5 < at_four(plan) and "scaled from the log" in plan.verdict


def test_the_first_screen_holds_the_answer(four, tmp_path):
    given = inputs(tmp_path, users(), ("mail", 900, 1), ("city", 100, 1))
    words = "--dump", given["dump"], "--workload", given["workload"], "--name", four.name, "--size", "2TB"
    lines = succeeds("plan", *words, env={"COLUMNS": "80"}).splitlines()
    assert (
        len(lines) <= 24
        and lines[0] == "Give 1 collection a shard key."
        and lines[1].startswith("Measured on 4 real shards")
    )
    assert "mail:hashed" in "".join(lines) and "Add mail to the filter" in "".join(lines)


def test_query_stats_with_one_query_and_no_transaction(four, tmp_path):
    given = inputs(tmp_path, users(300))
    shape = {
        "cmdNs": {"db": "app", "coll": "users"},
        "command": "find",
        "filter": {"mail": {"$eq": "?string"}},
    }
    given["workload"].write_text(json.dumps([{"key": {"queryShape": shape}, "metrics": {"execCount": 50}}]))
    plan = product.plan(**given, name=four.name, skip_measurement=True)
    assert plan.transactions.count == 0 and "shows no updates" in plan.verdict
    # Nothing shows whether an address ever changes, so only the user can choose it.
    assert "mail" not in (plan.collections[0].key or {})
    pinned = product.plan(**given, name=four.name, skip_measurement=True, keys=["app.users=mail:hashed"])
    assert not [problem for problem in pinned.problems if problem.kind == "broken-limit"]


@pytest.mark.parametrize("indexes", [["mail"], ["mail", "city"]])
def test_a_missing_index_comes_before_the_shards_if_the_planner_gains_from_it(four, tmp_path, indexes):
    """The log says in both cases that reads by city scan.

    Only the lab can tell if an index would end that.
    """
    given = inputs(tmp_path, users(), ("mail", 700, 1), ("city", 300, 3000), indexes=indexes)
    out = tmp_path / "plan.yaml"
    plan = product.plan(**given, name=four.name, skip_measurement=True, size="2TB", out=out)
    proposed = [index.key for index in plan.collections[0].indexes]
    if "city" in indexes:
        assert not proposed and plan.without_sharding.factor == 1
    else:
        assert proposed == [{"city": 1}] and read_plan(out).collections["app.users"].indexes == ["city:1"]
        assert plan.verdict.startswith("Add 1 index") and plan.without_sharding.factor > 2


def test_an_index_is_measured_and_the_shards_get_no_credit_for_it(four, tmp_path):
    """The log's scans are ten times as long as the sample's."""
    given = inputs(tmp_path, users(6000), ("city", 1000, 60_000), indexes=[])
    plan = product.plan(**given, name=four.name, for_shards=4, size="2TB")
    alone = plan.without_sharding
    assert plan.collections[0].key == {"city": "hashed"} and alone.measured > 3
    assert alone.factor - 1 == pytest.approx(10 * (alone.measured - 1), rel=0.35)
    assert 2 < at_four(plan) / alone.factor < 4.4 and plan.measured.total_work < 0.5
    assert "--indexes-only" in plan.roll_out[0].commands[0]


def test_a_join_gets_its_index_and_a_slow_log_gives_no_figure(four, tmp_path):
    given = inputs(tmp_path, users(), ("mail", 100, 3001))
    orders = [{"_id": number, "user": number} for number in range(3000)]
    (given["dump"] / "app/orders.bson").write_bytes(b"".join(map(bson.encode, orders)))
    join = {"$lookup": {"from": "orders", "localField": "_id", "foreignField": "user", "as": "orders"}}
    lines = [json_util.loads(line) for line in given["workload"].read_text().splitlines()]
    for attr in (line["attr"] for line in lines):
        pipeline = [{"$match": attr["command"]["filter"]}, join]
        attr |= {"command": {"aggregate": "users", "pipeline": pipeline, "$db": "app"}, "durationMillis": 200}
    given["workload"].write_text("\n".join(map(json_util.dumps, lines)) + "\n")
    page = tmp_path / "plan.html"
    plan = reports(
        "plan",
        "--dump",
        given["dump"],
        "--workload",
        given["workload"],
        "--name",
        four.name,
        "--report",
        page,
    )
    assert [[index["key"] for index in each["indexes"]] for each in plan["collections"]] == [
        [{"user": 1}],
        [],
    ]
    assert (plan["input"]["kind"], plan["speedup"], plan["without_sharding"]) == ("slow-log", [], None)
    assert not re.search(r"\d times", json.dumps(plan) + page.read_text())


def test_a_change_of_code_is_measured_before_its_plan_is_written(four, tmp_path):
    documents = [user | {"city": f"c{user['_id'] * 7 % 400}"} for user in users()]
    given = inputs(tmp_path, documents, ("mail", 500, 1), ("city", 500, 1)) | {
        "name": four.name,
        "for_shards": 4,
    }
    as_it_stands = product.plan(**given, size="2TB", skip_measurement=True)
    assert as_it_stands.with_changes.changes[0].startswith(
        "Add city to the filter of find app.users {mail: ?}"
    )
    plan = product.plan(**given, size="2TB", with_changes=True, out=tmp_path / "plan.yaml")
    assert plan.measured.factor > 1.4 * at_four(as_it_stands) and plan.with_changes.is_written
    assert {operation.outcome for operation in plan.operations} == {"targeted"}
    written = read_plan(tmp_path / "plan.yaml")
    assert (
        written.collections["app.users"].shard_key.document() == as_it_stands.with_changes.keys["app.users"]
    )
    assert "Add city" in written.input


def test_orphans_are_not_counted_or_sampled(four):
    namespace = Namespace("orphaned", "users")
    with four.client() as client:
        client.admin.command("enableSharding", "orphaned", primaryShard="shard1")
        four.shard(str(namespace), "_id:1")
        namespace.on(client).insert_many(users(6000))
        move_range(client, namespace, {"_id": 3500}, {"_id": bson.MaxKey()}, "shard2")
        source = collection_source(client, namespace, 1000)
        moved = [document["_id"] >= 3500 for document in source.documents]
        assert namespace.on(client).estimated_document_count() == 8500 and source.total == 6000
        assert sum(moved) / len(moved) == pytest.approx(2500 / 6000, abs=0.06)
        client.drop_database("orphaned")


def test_a_cluster_with_nothing_sharded_is_not_told_to_convert(four):
    with four.client() as client:
        client.unsharded.users.insert_many(users(300))
        plan = product.plan(uri=four.uri, lab_uri=four.uri, database="unsharded", size="2TB")
        client.drop_database("unsharded")
    assert plan.roll_out and not [step for step in plan.roll_out if "config servers" in step.text]


def test_run_measures_a_load_whose_ranged_key_has_no_split_points(tmp_path):
    (tmp_path / "plan.yaml").write_text("collections: {app.users: {key: 'mail:1', indexes: ['mail:1']}}")
    (tmp_path / "load.py").write_text(
        "import os, pymongo\n"
        "users = pymongo.MongoClient(os.environ['MONGODB_URI']).app.users\n"
        "users.create_index('mail')\n"
        "users.insert_many([{'mail': f'user{n * 7 % 500}'} for n in range(500)], ordered=False)\n"
        "assert all(users.find_one({'mail': f'user{n % 500}'}) for n in range(2500))\n"
    )
    words = "run", "--plan", tmp_path / "plan.yaml", "--measure", "--runtime", "native"
    done = shardlab(*words, "--json", "--", sys.executable, tmp_path / "load.py")
    measured = json.loads(done.stdout)["measured"]
    assert done.returncode == 0 and f"{measured['factor']:.2f} times the load of one server" in done.stderr
    assert measured["factor"] > 1.8 and min(measured["work_by_shard"]) > 0.1
    assert "Leave out --attach" in refuses(*words, "--keep", "--", "true")


def test_run_measures_nothing_when_the_command_fails():
    done = shardlab(
        "run", "--shard", "a.b=k:hashed", "--measure", "--runtime", "native", "--", "sh", "-c", "exit 7"
    )
    assert done.returncode == 7 and "times the load" not in done.stderr


def test_a_shard_that_dies_in_the_replay_is_named(four, tmp_path):
    """Last, since it leaves the cluster without that shard."""

    class Killer(Progress):
        def bar(self, label, *more):
            if label == "Replaying the workload":
                (shard,) = (node for node in node_health(four.state) if node.name == "shard2-a")
                os.kill(shard.pid, signal.SIGKILL)
            return super().bar(label, *more)

    given = inputs(tmp_path, users(300), ("mail", 900, 1), ("city", 100, 1))
    with pytest.raises(ShardlabError, match=r"stopped answering: shard2-a"):
        product.plan(**given, name=four.name, skip_measurement=True, progress=Killer())
