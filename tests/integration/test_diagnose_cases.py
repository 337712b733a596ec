"""What `diagnose` must not take for a fault, faults that hide from a sample, and what it prints."""

import json
import random
import shlex
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from itertools import count

import pytest
from bson import ObjectId, json_util
from pymongo import monitoring

from diagnose_support import chosen, cure, found, only, paste, repeating, set_aside
from forked import run_forked
from log_lines import line
from shardlab import diagnose
from shardlab.common.connections import Namespace
from shardlab.common.waiting import wait_until
from shardlab.diagnosis.examination import Examination
from shardlab.diagnosis.reading.direct import shard_access
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import SILENT
from shardlab.sharding.balancer import set_collection_balancing, set_collection_chunk_size
from shardlab.sharding.catalog import primary_shard
from shardlab.sharding.chunks import list_chunks
from shardlab.sharding.duplicate_ids import READ_WHOLE, find_duplicate_ids
from support import refuses, shardlab, succeeds

SECRET = "zq-private"


def shuffled(number):
    return random.Random(1).sample(range(number), number)


@pytest.fixture
def examine(lab, database):
    return lambda **flags: diagnose(name=lab.name, database=database.name, **flags)


@pytest.fixture
def sharded(lab, database):
    def make(name, key, documents):
        database[name].insert_many(documents)
        lab.shard(f"{database.name}.{name}", key, presplit=True)
        return Namespace(database.name, name)

    return make


@pytest.fixture
def log_of(database, tmp_path):
    def write(*commands):
        with (path := tmp_path / "mongod.log").open("w") as log:
            for command in commands:
                name = f"{database.name}.{next(iter(command.values()))}"
                log.write(line(json.loads(json_util.dumps(command)) | {"$db": database.name}, ns=name))
        return [path]

    return write


@pytest.mark.slow
def test_a_healthy_database_of_every_sort_gets_one_line_and_is_only_read(lab, database, sharded, examine):
    born = [datetime(1950, 1, 1) + timedelta(days=day) for day in shuffled(600)]
    sharded("people", "born:1", ({"born": day} for day in born))
    sharded("by_tenant", "tenant:1,n:1", ({"tenant": n // 50, "n": n} for n in range(600)))
    sharded("hashes", "_id:1", ({"_id": ObjectId(random.Random(n).randbytes(12))} for n in range(600)))
    database.create_collection("names", collation={"locale": "en", "strength": 2})
    sharded("names", "user.name:hashed", ({"user": {"name": f"n{n}"}} for n in range(600)))
    database.wide.create_index([("k", 1), ("other", -1)])
    sharded("wide", "k:1", ({"k": n} for n in shuffled(600)))
    database.create_collection("clustered", clusteredIndex={"key": {"_id": 1}, "unique": True})
    sharded("clustered", "_id:1", ({"_id": n} for n in shuffled(600)))
    database.create_collection("readings", timeseries={"timeField": "t", "metaField": "m"})
    sharded("readings", "m:1,t:1", ({"m": n, "t": datetime(2025, 1, 1)} for n in shuffled(600)))
    lab.shard(f"{database.name}.empty", "k:1")
    database.settings.insert_one({})
    database.create_collection("view", viewOn="people")

    commands, unlimited = set(), set()

    class Listener(monitoring.CommandListener):
        def started(self, event):
            commands.add(event.command_name)
            if "maxTimeMS" not in event.command:
                unlimited.add(event.command_name)

        succeeded = failed = lambda self, event: None

    with lab.client(event_listeners=[Listener()]) as client, shard_access(client, lab.uri, None) as shards:
        result = Examination(shards, database.name, None, False, SILENT).run()
    assert (result.findings, result.not_checked) == ([], [])
    # Its own reads would show on most collections. The servers' housekeeping may touch one.
    assert sum(any(each.operations_per_second.values()) for each in result.collections) <= 2
    assert unlimited <= {"buildinfo", "getMore", "endSessions"}
    reads = {
        "find",
        "aggregate",
        "count",
        "distinct",
        "explain",
        "getMore",
        "hello",
        "buildinfo",
        "endSessions",
    }
    reads |= {"balancerStatus", "connPoolStats", "checkMetadataConsistency"}
    assert {name for name in commands if not name.startswith("list")} <= reads
    thorough = examine(thorough=True)
    assert (thorough.findings, thorough.not_checked) == ([], [])
    (said,) = succeeds("diagnose", "--name", lab.name, "--database", database.name).splitlines()
    assert said.startswith("No fault found in 9 collections on 2 shards.")


@pytest.mark.slow
def test_in_a_large_collection_a_sample_finds_common_faults_and_a_scan_the_rare(
    lab, client, database, examine
):
    lab.shard(f"{database.name}.big", "k:hashed")
    big = Namespace(database.name, "big")
    database.big.insert_many(({"_id": n, "k": n} for n in range(3 * READ_WHOLE)), ordered=False)
    with lab.shard_client("shard1") as direct:
        big.on(direct).insert_many({"k": -n} for n in range(1, 21))
    result = examine()
    assert found(result) == ["misplaced-documents"] and "only sampled 1" in " ".join(result.limits)
    paste(chosen(result.findings[0], "restore").commands)
    assert database.big.count_documents({}) == 3 * READ_WHOLE + 20

    with lab.shard_client("shard1") as one, lab.shard_client("shard2") as other:
        rare = big.on(one).find_one({"_id": {"$gt": READ_WHOLE}})["_id"]
        elsewhere = big.on(other).find_one()["k"]
        database.big.insert_one({"_id": rare, "k": elsewhere})
        assert only(examine(thorough=True), "duplicate-id").quoted == [str(rare)]
        many = big.on(one).find({"_id": {"$gt": rare}}).limit(READ_WHOLE // 4)
        database.big.insert_many({"_id": each["_id"], "k": elsewhere} for each in many)
    sampled = find_duplicate_ids(client, big)
    assert sampled.found and not sampled.complete and sampled.examined <= 1200


@pytest.mark.slow
def test_documents_on_a_shard_that_owns_no_chunk(lab, client, database, examine):
    lab.shard(f"{database.name}.things", "k:1")
    things = Namespace(database.name, "things")
    (other,) = set(lab.shard_names) - {list_chunks(client, things)[0].shard}
    with lab.shard_client(other) as direct:
        things.on(direct).insert_many({"k": n} for n in range(5))
        direct[database.name].unsharded.insert_one({})
    result = examine()
    assert found(result) == ["metadata", "misplaced-documents"] and result.findings[0].shard == other
    assert len(result.findings) == 4
    paste([command for fault in result.findings for command in chosen(fault, "restore").commands])
    assert found(examine(), notes=False) == [] and database.things.count_documents({}) == 5
    assert database.unsharded.count_documents({}) == 1 and len(set_aside(client, things)) == 5


@pytest.mark.slow
def test_a_counter_is_a_problem_once_it_is_seen_to_rise_and_even_load_is_none(database, sharded, examine):
    sharded("events", "app:1,n:1", ({"_id": n, "app": 1, "n": n} for n in range(600)))
    sharded("users", "k:1", ({"k": n} for n in shuffled(600)))
    assert only(examine(), "rising-key").severity == "note"
    with repeating(lambda: database.users.insert_one({"k": 600 * random.random()})):
        assert found(examine(), notes=False) == []
    numbers = count(600)
    with repeating(lambda: database.events.insert_many({"app": 1, "n": next(numbers)} for _ in range(10))):
        fault = only(examine(), "rising-key")
    assert fault.severity == "problem" and "shardlab reshard" in cure(fault)[0]


@pytest.mark.slow
def test_a_busy_unsharded_collection_is_named_with_its_shape(database, examine):
    database.carts.insert_many({"owner": f"{SECRET}{n}"} for n in range(20_000))
    with repeating(lambda: database.carts.find_one({"owner": SECRET})):
        fault = only(examine(), "primary-shard")
    assert fault.severity != "note" and fault.collection == f"{database.name}.carts"
    assert "find {owner: ?}" in fault.evidence


@pytest.mark.slow
def test_indexes_that_differ_in_an_option_or_a_name(lab, database, sharded, examine):
    things = sharded("things", "k:1", ({"k": n} for n in shuffled(600)))
    for shard, seconds, name in (("shard1", 10**6, "a"), ("shard2", 10**7, "b")):
        with lab.shard_client(shard) as direct:
            things.on(direct).create_index("at", expireAfterSeconds=seconds)
            things.on(direct).create_index("owner", name=name)
            things.on(direct).create_index("state", partialFilterExpression={"state": SECRET + name})
    faults = [each for each in examine().findings if each.kind == "index-differs"]
    differences = sorted(fault.evidence.rpartition("differs in ")[2] for fault in faults)
    assert differences == ["expireAfterSeconds.", "name.", "partialFilterExpression."]
    assert SECRET not in str(faults)
    paste([command for fault in faults for command in cure(fault)])
    assert found(examine()) == [] and len(database.things.index_information()) == 5


@pytest.mark.slow
def test_a_flag_that_outlived_its_cause_and_a_collection_left_unbalanced(client, database, sharded, examine):
    things = sharded("things", "k:1", ({"k": n} for n in shuffled(600)))
    uuid = client.config.collections.find_one({"_id": str(things)})["uuid"]
    client.config.chunks.update_one({"uuid": uuid}, {"$set": {"jumbo": True}})
    set_collection_balancing(client, things, enabled=False)
    result = examine()
    assert found(result) == ["balancer-off", "jumbo"] and not result.has_problem
    paste([command for fault in result.findings for command in fault.commands])
    assert found(examine()) == []


def test_a_problem_exits_3_and_the_report_has_no_value_from_the_data(
    lab, client, database, sharded, tmp_path
):
    name = "<b>it's</b>"
    things = sharded(name, "k:1", ({"_id": f"{SECRET}{n}", "k": f"{SECRET}{n}"} for n in shuffled(300)))
    set_collection_chunk_size(client, things, 1)
    database[name].insert_many({"_id": f"{SECRET}{n}x", "k": SECRET, "x": "x" * 4000} for n in range(1000))
    database[name].insert_one({"_id": f"{SECRET}0x", "k": "zz"})
    page = tmp_path / "page.html"
    words = ("diagnose", "--name", lab.name, "--database", database.name, "--report", page)
    ran = shardlab(*words, "--json")
    kinds = [each["kind"] for each in json.loads(ran.stdout)["findings"]]
    assert ran.returncode == 3 and kinds[:2] == ["duplicate-id", "jumbo"] and SECRET in ran.stdout
    assert "Run one of these" in page.read_text() and "--choice renumber" in page.read_text()
    assert SECRET not in page.read_text() and name not in page.read_text() and "chunk-map" in page.read_text()
    assert "--choice renumber" in shardlab(*words, "--show-values").stdout and SECRET in page.read_text()


def test_what_cannot_be_diagnosed_is_refused(lab, database):
    database.things.insert_one({})
    assert database.name in refuses("diagnose", "--name", lab.name, "--database", database.name + "s")
    assert "takes no --uri" in refuses("diagnose", "--uri", lab.uri, "--demo", "jumbo")
    with lab.shard_client("shard1") as direct:
        assert "not a mongos" in refuses("diagnose", "--uri", "mongodb://{}:{}".format(*direct.address))


@pytest.mark.slow
def test_a_workload_shows_the_hot_shard_of_an_idle_cluster(client, database, sharded, examine, log_of):
    users = sharded("users", "k:1", ({"k": n} for n in shuffled(600)))
    database.settings.insert_one({})

    even = [{"find": "users", "filter": {"k": n}} for n in shuffled(600)]
    quiet = examine(workload=log_of(*even))
    assert (quiet.findings, quiet.not_checked) == ([], [])
    newest = [{"find": "users", "filter": {"k": {"$gte": 500 + n % 100}}} for n in range(3000)]
    fault = only(examine(workload=log_of(*even, *newest)), "hot-shard")
    assert (fault.collection, fault.shard) == (str(users), list_chunks(client, users)[-1].shard)
    assert "find {k: {$gte: ?}}" in fault.evidence
    result = examine(
        workload=log_of(*even, *[{"find": "settings", "filter": {"_id": n}} for n in range(3000)])
    )
    assert found(result) == ["primary-shard"] and result.findings[0].collection == f"{database.name}.settings"
    assert "hot-shard" not in examine(workload=log_of({"find": "other", "filter": {}})).passed


@pytest.mark.slow
def test_a_workloads_inserts_tell_whether_a_key_rises_unless_they_are_too_brief(sharded, examine, log_of):
    def rising(name, values):
        log = log_of(*({"insert": name, "documents": [{"k": value}]} for value in values))
        findings = examine(workload=log).findings
        return [each.severity for each in findings if each.kind == "rising-key" and name in each.collection]

    sharded("numbers", "k:1", ({"_id": n, "k": n} for n in range(600)))
    assert rising("numbers", range(600, 900)) == ["problem"]
    assert rising("numbers", shuffled(300)) == []
    today = datetime(2025, 1, 1)
    sharded("days", "k:1", ({"_id": n, "k": today + timedelta(days=n // 3 - 200)} for n in range(600)))
    assert rising("days", [today] * 300) == ["problem"]


@pytest.mark.slow
def test_twelve_small_collections_on_one_shard_are_one_problem(lab, client, database, examine):
    for day in range(12):
        name = Namespace(database.name, f"day{day}")
        lab.shard(str(name), "k:1")
        set_collection_chunk_size(client, name, 1)
        name.on(client).insert_many({"k": k, "text": "x" * 2000} for k in shuffled(200))
    (fault,) = examine().findings
    assert (fault.kind, fault.severity, len(fault.commands)) == ("below-threshold", "problem", 12)
    assert "12 collections" in fault.evidence
    assert all(run_forked(command)[0] == 0 for command in fault.commands) and examine().findings == []


@pytest.mark.slow
def test_a_move_under_way_is_shown_and_no_check_waits_for_it(lab, client, database, examine):
    database.moving.insert_many({} for _ in range(100))
    name = f"{database.name}.moving"
    (other,) = set(lab.shard_names) - {primary_shard(client, database.name)}
    with ThreadPoolExecutor() as pool:
        move = pool.submit(client.admin.command, "moveCollection", name, toShard=other)
        try:
            copying = {"ns": name, "state": {"$in": ["cloning", "applying"]}}
            wait_until(lambda: client.config.reshardingOperations.find_one(copying), "the copy", seconds=60)
            result = examine()
            code, said = run_forked(f"shardlab repair metadata --collection {name} --name {lab.name}")
        finally:
            client.admin.command("abortMoveCollection", name)
        assert move.exception()
    assert found(result) == ["resharding"] and code == 1 and "being moved" in said
    assert [(check.kind, "being moved" in check.why) for check in result.not_checked] == [("metadata", True)]


@pytest.mark.slow
def test_a_new_key_spreads_one_days_inserts_and_keeps_odd_names_whole(database, sharded, examine):
    def advised(name):
        (fault,) = [
            fault
            for fault in examine().findings
            if fault.collection.endswith(name) and fault.kind == "rising-key"
        ]
        assert not fault.commands and "MongoDB then refuses" in fault.choices[0].effect
        words = shlex.split(fault.choices[0].commands[0])
        return ShardKey.parse(words[words.index("--key") + 1])

    first = datetime(2025, 1, 1)
    days = ({"_id": n, "day": first + timedelta(days=n // 100), "device": n % 100} for n in range(6000))
    sharded("daily", "day:1,device:1", days)
    assert advised("daily").fields[0] != "day"
    sharded(
        "odd", {"Date, UTC": 1}, ({"_id": n, "Date, UTC": first + timedelta(hours=n)} for n in range(600))
    )
    assert set(advised("odd").fields) <= {"Date, UTC", "_id"}
