"""The scatter-gather audit, on what real servers record."""

import re

import pytest
from bson import Regex
from gridfs import GridFSBucket
from pymongo import DeleteMany, UpdateMany, UpdateOne, WriteConcern
from pymongo.errors import OperationFailure

from shardlab import Cluster, ShardlabError
from shardlab.audit.recording import Audit
from shardlab.common.connections import Namespace
from shardlab.harness.spreading import shard_and_spread
from shardlab.keys.shard_key import ShardKey
from shardlab.reports.audit import audit_text
from support import succeeds

CASE_BLIND = {"locale": "en", "strength": 2}


def sharded(database, name, key, **options):
    shard_and_spread(database.client, Namespace(database.name, name), ShardKey.parse(key), **options)
    return database[name]


@pytest.fixture(scope="module")
def app(client):
    database = client.audited
    users = sharded(database, "users", "user_id:hashed")
    users.insert_many({"user_id": number, "email": f"e{number}"} for number in range(40))
    logs = sharded(database, "logs", "device:1,time:1", split_at=["m"])
    logs.insert_many({"device": device, "time": time} for device in "abyz" for time in range(5))
    yield database
    client.drop_database(database)


@pytest.fixture
def audit(lab, app):
    audit = Audit(lab)
    audit.begin()
    yield audit
    audit.cancel()


def counts(report):
    return {
        finding.pattern.replace("audited.", ""): finding.count
        for finding in report.findings
        if finding.outcome != "unordered"
    }


def is_recording(lab):
    with lab.node_client("mongos1") as client:
        return client.admin.command("serverStatus")["trafficRecording"]["running"]


def test_targeted_operations_pass(audit, app):
    app.users.find_one({"user_id": 1})
    app.users.find({"user_id": {"$in": list(range(5000))}}).to_list()
    app.users.count_documents({"user_id": 2, "email": "e2"})
    app.users.update_one({"user_id": 3}, {"$set": {"seen": True}})
    app.users.find_one_and_update({"user_id": 4}, {"$set": {"seen": True}})
    app.users.delete_many({"user_id": -1})
    app.logs.find({"device": {"$gte": "x"}}).to_list()
    app.logs.find_one({"device": Regex("^a")}, sort={"_id": 1})
    app.logs.find({"$or": [{"device": "a"}, {"device": "b"}]}).to_list()
    list(app.logs.aggregate([{"$sort": {"time": 1}}, {"$match": {"device": "a"}}]))
    app.plain.find_one({"anything": 1})
    app.users.watch().close()
    report = audit.finish()
    assert (report.verdict, report.findings, report.targeted, report.unsharded) == ("passed", [], 10, 1)


def test_keyless_reads_are_counted_by_shape(audit, app):
    for number in range(3):
        app.users.find_one({"email": f"secret{number}"})
    list(app.users.find(batch_size=2))
    app.users.find_one({"user_id": {"$gt": 3}})
    app.users.find_one({"$or": [{"user_id": 1}, {"email": "secret"}]})
    app.users.distinct("email", {"age": {"$in": list(range(5000))}})
    app.users.count_documents({"age": 3})
    app.logs.find_one({"time": 3})
    app.logs.find_one({"device": {"$ne": "a"}})
    app.logs.find_one({"device": "A", "time": 1}, collation=CASE_BLIND)
    join = {"from": "users", "localField": "device", "foreignField": "email", "as": "owner"}
    list(app.logs.aggregate([{"$match": {"device": "a"}}, {"$lookup": join}]))
    report = audit.finish()
    assert counts(report) == {
        "find users {email: ?}": 3,
        "find users {}": 1,
        "find users {user_id: {$gt: ?}}": 1,
        "find users {$or: [{email: ?}, {user_id: ?}]}": 1,
        "distinct users {age: {$in: ?}}": 1,
        "aggregate users {age: ?}": 1,
        "find logs {time: ?}": 1,
        "find logs {device: {$ne: ?}}": 1,
        "find logs {device: ?, time: ?}": 1,
        "lookup users {email: ?}": 1,
    }
    assert report.verdict == "failed"
    assert "secret" not in repr(report)


def test_a_keyless_write_counts_once_however_many_shards_ran_it(audit, app):
    change = {"$set": {"seen": True}}
    app.users.update_many({"many": 1}, change)
    app.users.update_one({"email": "e1"}, change)
    app.users.update_one({"_id": 1}, change)
    app.users.delete_one({"nobody": 1})
    app.users.find_one_and_update({"email": "e2", "modify": None}, change)
    app.users.bulk_write([DeleteMany({"batch": number}) for number in range(2)])
    app.client.bulk_write([UpdateOne({"email": "e3", "bulk": None}, change, namespace="audited.users")])
    with app.client.start_session() as session, session.start_transaction():
        app.users.update_many({"in_transaction": 1}, change, session=session)
    report = audit.finish()
    assert counts(report) == {
        "update users {many: ?}": 1,
        "update users {email: ?}": 1,
        "update users {_id: ?}": 1,
        "delete users {nobody: ?}": 1,
        "findAndModify users {email: ?, modify: ?}": 1,
        "delete users {batch: ?}": 2,
        "update users {bulk: ?, email: ?}": 1,
        "update users {in_transaction: ?}": 1,
    }
    assert report.targeted == 0


def test_a_keyless_change_of_the_key_counts_once(audit, app):
    app.logs.insert_one({"device": "b", "time": 9, "moves": True})
    app.logs.update_one({"moves": True}, {"$set": {"device": "zzz"}})
    report = audit.finish()
    assert (counts(report), report.targeted) == ({"update logs {moves: ?}": 1}, 0)


def test_each_operation_is_judged_by_the_key_of_its_time(audit, app):
    app.passing.find_one({"before": 1})
    app.client.admin.command("shardCollection", "audited.passing", key={"k": 1})
    app.passing.find_one({"while_on_one_shard": 1})
    app.passing.rename("renamed")
    app.renamed.find_one({"renamed": 1})
    app.renamed.drop()
    app.renamed.find_one({"after": 1})
    assert counts(audit.finish()) == {
        "find passing {while_on_one_shard: ?}": 1,
        "find renamed {renamed: ?}": 1,
    }


def test_the_allow_list_accepts_a_shape_and_names_stale_lines(audit, app):
    app.users.find_one({"email": "e1"})
    report = audit.finish(["find audited.users {email: ?}", "audited.gone"])
    assert (report.verdict, report.unused_patterns) == ("passed", ["audited.gone"])
    assert [finding.allowed for finding in report.findings] == [True]


def test_seeing_nothing_is_not_a_pass(audit, app):
    with pytest.raises(OperationFailure):
        app.users.find_one({"$nonsense": 1})
    assert audit.finish().verdict == "unknown"


def test_a_filter_of_megabytes_and_a_write_with_no_reply_are_judged(audit, app):
    app.users.find_one({"email": "e" * 3_000_000})
    app.users.with_options(write_concern=WriteConcern(w=0)).delete_many({"unacknowledged": 1})
    app.users.find_one({"user_id": 1})
    assert counts(audit.finish()) == {"find users {email: ?}": 1, "delete users {unacknowledged: ?}": 1}


def test_compressed_requests_are_read(lab, audit, app):
    with lab.client(compressors="zlib") as client:
        client[app.name].users.find_one({"email": "e1"})
    assert counts(audit.finish()) == {"find users {email: ?}": 1}


def test_recording_stops_and_its_files_go_even_after_an_audit_that_was_killed(lab):
    killed, later = Audit(lab), Audit(lab)
    killed.begin()
    later.begin()
    assert is_recording(lab)
    with pytest.raises(ShardlabError, match="another one took over"):
        killed.finish()
    later.finish()
    assert not is_recording(lab) and not list(lab.state.folder.rglob("shardlab-traffic*"))


def test_a_router_that_stopped_recording_makes_the_audit_incomplete(lab, audit, client):
    client.admin.command("stopRecordingTraffic")
    with pytest.raises(ShardlabError, match="mongos1 did not record the whole run"):
        audit.finish()


def test_a_view_is_judged_by_the_collection_under_it(lab, app):
    app.create_collection("adults", viewOn="users", pipeline=[{"$match": {"age": {"$gte": 18}}}])
    audit = Audit(lab)
    audit.begin()
    app.create_collection("names", viewOn="adults", pipeline=[{"$project": {"email": 1, "user_id": 1}}])
    app.create_collection("first", viewOn="users", pipeline=[{"$match": {"user_id": 1}}])
    app.adults.find_one({"email": "e1"})
    app.names.count_documents({"email": "e1"})
    app.names.find_one({"user_id": 1})
    app.first.find_one()
    report = audit.finish()
    assert counts(report) == {"find adults {email: ?}": 1, "aggregate names {email: ?}": 1}
    assert (report.targeted, report.unsharded) == (2, 0)


def test_every_kind_of_join_is_judged(audit, app):
    def joined(field, operator="$eq"):
        match = {"$match": {"$expr": {operator: [f"${field}", "$$wanted"]}}}
        return {"$lookup": {"from": "users", "let": {"wanted": "$time"}, "pipeline": [match], "as": "found"}}

    graph = {"from": "users", "startWith": 1, "connectFromField": "a", "connectToField": "boss", "as": "up"}
    for stage in (
        joined("user_id"),
        joined("email"),
        joined("user_id", "$gt"),
        {"$facet": {"inside": [joined("in_facet")]}},
        {"$lookup": {"from": "plain", "pipeline": [joined("nested")], "as": "found"}},
        {"$graphLookup": graph},
        {"$unionWith": "users"},
        {"$unionWith": {"coll": "users", "pipeline": [{"$match": {"user_id": 1}}]}},
    ):
        list(app.logs.aggregate([{"$match": {"device": "a"}}, stage]))
    assert counts(audit.finish()) == {
        "lookup users {email: ?}": 1,
        "lookup users {$expr: {$gt: [$user_id, $$wanted]}}": 1,
        "lookup users {in_facet: ?}": 1,
        "lookup users {nested: ?}": 1,
        "graphLookup users {boss: ?}": 1,
        "unionWith users {}": 1,
    }


def test_a_pattern_with_no_fixed_prefix_is_caught_even_where_one_shard_holds_all_text(lab, app):
    numbered = sharded(app, "numbered", "k", split_at=[100])
    audit = Audit(lab)
    audit.begin()
    app.users.find_one({"user_id": {"$in": [re.compile("x")]}})
    app.users.find_one({"user_id": re.compile("^x")})
    for pattern in ("^a*", "^a?b", "^a|b", "(?i)^a"):
        numbered.find_one({"k": Regex(pattern)})
    numbered.find({"k": Regex("^ab*")}).to_list()
    numbered.find_one({"k": re.compile("^ab")})  # Python adds the flag u.
    report = audit.finish()
    assert counts(report) == {
        "find users {user_id: {$in: ?}}": 1,
        "find users {user_id: {$regex: ?}}": 1,
        "find numbered {k: {$regex: ?}}": 5,
    }
    assert report.targeted == 1


def test_a_collection_s_own_collation_counts(lab, audit, app):
    app.create_collection("people", collation=CASE_BLIND)
    lab.shard("audited.people", "name:1")
    people = app.people
    people.find_one({"name": "ada"})
    people.update_many({"name": "ada"}, {"$set": {"seen": True}})
    people.find_one({"name": 7})
    join = {"from": "people", "localField": "name", "foreignField": "name", "as": "namesakes"}
    people.aggregate([{"$match": {"name": 7}}, {"$lookup": join}])
    report = audit.finish()
    assert {(one.operation, one.outcome, one.count) for one in report.findings} == {
        ("find", "scatter", 1),
        ("update", "scatter", 1),
        ("lookup", "scatter", 1),
    }
    assert report.targeted == 2


def test_only_the_refused_statement_of_a_bulk_write_is_a_finding(lab, audit, app):
    rekeying = UpdateOne({"user_id": 5}, {"$set": {"user_id": -5}}, namespace="audited.users")
    other = UpdateOne({"user_id": 5, "other": None}, {"$set": {"seen": True}}, namespace="audited.users")
    with lab.client(retryWrites=False) as client, pytest.raises(OperationFailure):
        client.bulk_write([rekeying, other])
    assert counts(audit.finish()) == {"update users {user_id: ?}": 1}


def test_a_refusal_that_the_application_swallows_fails_the_audit(audit, app):
    change = {"$set": {"seen": True}}
    for refused in (
        lambda: app.users.bulk_write(
            [UpdateOne({"user_id": 1}, change), UpdateMany({"email": "new"}, change, upsert=True)]
        ),
        lambda: app.users.update_many({"user_id": 1}, {"$set": {"user_id": 2}}),
        lambda: app.users.insert_one({"user_id": [1, 2]}),
        lambda: app.plain.aggregate([{"$out": "users"}]),
    ):
        with pytest.raises(OperationFailure):
            refused()
    report = audit.finish()
    assert counts(report) == {
        "update users {email: ?}": 1,
        "update users {user_id: ?}": 1,
        "insert users {}": 1,
        "out users {}": 1,
    }
    assert (report.verdict, {one.outcome for one in report.findings}) == ("failed", {"refused"})
    assert "Refused by MongoDB" in audit_text(report)


def test_transactions_that_cross_shards_are_reported(audit, app):
    for devices in ("aa", "ab", "az"):
        with app.client.start_session() as session, session.start_transaction():
            for device in devices:
                app.logs.update_one({"device": device, "time": 1}, {"$inc": {"n": 1}}, session=session)
    app.logs.update_one({"device": "a", "time": 4}, {"$set": {"device": "zz"}})
    report = audit.finish()
    (crossing,) = report.transactions.crossing
    assert (report.verdict, report.targeted) == ("passed", 7)
    assert (report.transactions.count, report.transactions.cross_shard) == (3, 2)
    assert (crossing.steps, crossing.commit) == (
        ["update audited.logs {device: ?, time: ?}"],
        "twoPhaseCommit",
    )


def test_the_reads_of_gridfs_and_of_shardlab_are_not_the_application_s(lab, audit, app):
    lab.shard("audited.fs.chunks", "files_id:hashed")
    lab.shard("audited.fs.files", "_id:hashed")
    succeeds("partition", "--name", lab.name, "--collection", "audited.users")
    bucket = GridFSBucket(app)
    assert bucket.open_download_stream(bucket.upload_from_stream("note", b"text")).read() == b"text"
    report = audit.finish()
    assert (report.verdict, report.findings, report.targeted) == ("passed", [], 2)


@pytest.mark.slow
def test_a_config_shard_and_arbiters_are_audited(own_home):
    with Cluster.start(profile="ci", runtime="native", config_shard=True, arbiters=1, auth=True) as cluster:
        with cluster.client() as client:
            users = sharded(client.app, "users", "user_id:hashed")
            audit = Audit(cluster)
            audit.begin()
            for number in range(10):
                users.update_one({"user_id": number}, {"$set": {"seen": True}})
            users.delete_many({"email": "e"})
        report = audit.finish()
    assert (counts(report), report.targeted) == ({"delete app.users {email: ?}": 1}, 10)
