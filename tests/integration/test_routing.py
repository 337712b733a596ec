import pytest

from shardlab.common.connections import Namespace
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.collections import shard_collection
from shardlab.sharding.explain import explain_command, explain_find, explain_update, shards_reached
from shardlab.workload.joins import plain_lookups
from shardlab.workload.operation import Operation
from shardlab.workload.routing import route
from support import refuses, reports, succeeds


@pytest.fixture(scope="module")
def logs(client):
    """Devices 0 to 4 are on one shard and 5 to 9 on the other, with 20 readings each."""
    namespace = Namespace("test_routing", "logs")
    namespace.on(client).insert_many({"_id": n, "device": n % 10, "t": n // 10, "v": n} for n in range(200))
    shard_collection(client, namespace, ShardKey.parse("device,t"), presplit=True, is_lab=True)
    yield namespace
    client.drop_database(namespace.database)


def test_a_query_by_the_key_reads_only_what_it_returns(client, logs):
    routing = explain_find(client, logs, {"device": 2, "t": {"$lt": 5}}, sort={"t": 1})
    assert (routing.kind, len(routing.shards)) == ("targeted", 1)
    assert (routing.returned, routing.docs_examined, routing.in_memory_sort) == (5, 5, False)
    assert routing.work[0].indexes == ["device_1_t_1"]


def test_a_query_without_the_key_scans_and_sorts_on_every_shard(client, logs):
    routing = explain_find(client, logs, {"t": 3}, sort={"v": -1}, limit=4)
    assert (routing.kind, routing.shards) == ("scatter-gather", ["shard1", "shard2"])
    assert (routing.returned, routing.docs_examined, routing.in_memory_sort) == (4, 200, True)
    assert "gives t but not device" in routing.reason


@pytest.mark.parametrize(
    ("query", "multi", "shards", "matched"),
    [
        ({"device": 2, "t": 1}, False, 1, 1),
        ({"device": 2}, True, 1, 20),
        ({"t": 1}, True, 2, 10),
        ({"v": 7}, False, 2, 1),
        ({"_id": 7}, False, 2, 1),
    ],
)
def test_an_update_is_explained_and_not_applied(client, logs, query, multi, shards, matched):
    routing = explain_update(client, logs, query, {"$set": {"touched": True}}, multi=multi)
    assert (len(routing.shards), routing.returned) == (shards, matched)
    assert logs.on(client).count_documents({"touched": True}) == 0


def test_the_task_explains_by_name_or_by_uri(lab, client, logs):
    shown = succeeds("explain", "--collection", logs, "--query", '{"v": 7}', "--name", "shared")
    assert "Scatter-gather: reaches shard1, shard2" in shown and "collection scan" in shown
    client.test_routing.plain.insert_one({})
    plain = reports("explain", "--collection", "test_routing.plain", "--query", "{}", "--uri", lab.uri)
    assert (plain["kind"], plain["returned"]) == ("unsharded", 1)
    assert "no collection" in refuses("explain", "--collection", "no.such", "--query", "{}", "--uri", lab.uri)


def test_a_list_of_values_on_both_shards_is_targeted_as_in_the_audit(client, logs):
    query = {"device": {"$in": [2, 7]}}
    routing = explain_find(client, logs, query)
    assert (routing.kind, routing.shards) == ("targeted", ["shard1", "shard2"])
    operation = Operation(collection=str(logs), kind="find", filter=query)
    assert route(operation, ShardKey.parse("device,t")).observed(2, 2).outcome == "targeted"


@pytest.mark.parametrize(
    ("command", "shards", "returned"),
    [
        ({"count": "logs", "query": {"device": 2}}, 1, 20),
        ({"distinct": "logs", "key": "t", "query": {"v": 3}}, 2, 1),
        ({"findAndModify": "logs", "query": {"v": 7}, "remove": True}, 2, 1),
        ({"delete": "logs", "deletes": [{"q": {"device": 2}, "limit": 0}]}, 1, 20),
        (
            {"aggregate": "logs", "pipeline": [{"$match": {"device": 2}}, {"$out": "copy"}], "cursor": {}},
            1,
            20,
        ),
    ],
)
def test_any_command_is_explained_and_writes_nothing(client, logs, command, shards, returned):
    routing = explain_command(client, logs.database, command)
    assert (len(routing.shards), routing.returned, routing.targeted) == (shards, returned, shards == 1)
    assert shards_reached(client, logs.database, command) == routing.shards
    assert logs.on(client).count_documents({}) == 200 and not client[logs.database].copy.find_one()


def test_a_view_is_routed_by_its_own_stages_and_the_querys(client, logs):
    database = client[logs.database]
    database.create_collection("early", viewOn="logs", pipeline=[{"$match": {"t": {"$lt": 5}}}])
    database.create_collection("second", viewOn="early", pipeline=[{"$match": {"device": 2}}])
    early, second = (Namespace(logs.database, name) for name in ("early", "second"))
    assert explain_find(client, early, {}).kind == "scatter-gather"
    for routing in (explain_find(client, early, {"device": 2}), explain_find(client, second, {})):
        assert (routing.kind, len(routing.shards), routing.returned) == ("targeted", 1, 5)
        assert f"is a view of {logs}" in routing.reason


def test_the_task_takes_pipelines_and_updates(lab, logs):
    def explained(*flags):
        return reports("explain", "--collection", logs, *flags, "--uri", lab.uri)

    lookup = '[{"$lookup": {"from": "logs", "localField": "v", "foreignField": "v", "as": "same"}}]'
    joined = explained("--query", '{"device": 2, "t": 1}', "--pipeline", lookup)
    assert (joined["kind"], len(joined["shards"])) == ("scatter-gather", 1)
    assert [(each["stage"], each["kind"]) for each in joined["joins"]] == [("$lookup", "scatter-gather")]
    # Once one device lies on two shards, mongos sends an update of many documents to all.
    for given, expected in (
        ('"device": 2', ("scatter-gather", 20)),
        ('"device": 2, "t": 1', ("targeted", 1)),
    ):
        updated = explained("--query", "{" + given + ', "$update": [{"$set": {"v": 0}}], "$multi": true}')
        assert (updated["kind"], updated["returned"]) == expected


@pytest.mark.parametrize("key", ["a,b", "a:hashed,b", "b:hashed", "c"])
def test_the_model_knows_which_counts_must_fetch_their_documents(client, database, key):
    things, key = Namespace(database.name, "things"), ShardKey.parse(key)
    database.things.insert_many({"a": n % 5, "b": n % 7, "c": n, "d": n % 3, "e": n % 4} for n in range(400))
    for fields in (["a"], ["d"], ["e", "b"]):
        database.things.create_index(fields)
    shard_collection(client, things, key, presplit=True, is_lab=True)
    schema = CollectionSchema(indexes=list(database.things.list_indexes()))
    for field in "ade":
        run = explain_command(client, database.name, {"count": "things", "query": {field: 1}})
        assert schema.covers([field], key) == (run.docs_examined == 0), field


def test_the_model_knows_which_joins_are_a_part_of_the_query(database):
    for name in ("things", "others"):
        database[name].insert_many({"k": n} for n in range(5))
    join = {"$lookup": {"from": "others", "localField": "k", "foreignField": "k", "as": "found"}}
    for pipeline in (
        [join, join],
        [{"$match": {"k": 1}}, {"$sort": {"k": 1}}, {"$limit": 2}, {"$project": {"k": 1}}, join],
        [{"$group": {"_id": "$k", "k": {"$min": "$k"}}}, join],
        [join, {"$unwind": "$found"}],
        [join, {"$replaceWith": {"k": "$k"}}, join],
        [{"$set": {"k": 2}}, join],
        [{"$lookup": join["$lookup"] | {"pipeline": [{"$limit": 1}]}}, join],
    ):
        explained = database.command("aggregate", "things", pipeline=pipeline, explain=True)
        assert plain_lookups(pipeline) == str(explained).count("'EQ_LOOKUP'"), pipeline
