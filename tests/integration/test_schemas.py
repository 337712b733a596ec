"""What a schema forbids, against the server's own answer, and time series through every task."""

from datetime import datetime, timedelta

import pytest
from pymongo.errors import OperationFailure

from shardlab.common.connections import Namespace
from shardlab.harness.spreading import shard_and_spread
from shardlab.keys.bounds import range_between
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import SILENT
from shardlab.sharding import balancer, zones
from shardlab.sharding.collections import shard_collection, shard_vetted
from shardlab.sharding.distribution import all_distributions
from shardlab.sharding.edits import layout_edits, zone_edits
from shardlab.sharding.explain import explain_find, explain_update
from shardlab.sharding.schemas import create_like, read_schema

CASELESS = {"locale": "en", "strength": 2}
SERIES = {"timeseries": {"timeField": "t", "metaField": "m"}}
CLUSTERED = {"clusteredIndex": {"key": {"_id": 1}, "unique": True}}
START = datetime(2025, 1, 1)


def unique(*fields, **options):
    return {"key": dict.fromkeys(fields, 1), "name": "mine", "unique": True, **options}


CASES = [
    ({}, unique("a", sparse=True), "b:hashed"),
    ({}, unique("a", "b", sparse=True), "a:hashed"),
    ({}, unique("a", "b"), "b,a"),
    ({}, unique("a"), "a,b"),
    ({}, unique("a", partialFilterExpression={"b": 1}), "b"),
    ({}, unique("a", partialFilterExpression={"b": 1}), "a"),
    ({}, unique("a", collation=CASELESS), "b"),
    ({}, unique("a", hidden=True), "b"),
    ({}, unique("a", hidden=True), "a"),
    ({}, unique("a") | {"key": {"a": -1, "b": 1}}, "a"),
    ({}, unique("a", unique=False, prepareUnique=True), "b"),
    ({"collation": CASELESS}, None, "a"),
    ({"collation": CASELESS}, None, "_id"),
    ({"collation": CASELESS}, None, "_id:hashed"),
    ({"collation": CASELESS}, None, "_id,a"),
    ({"capped": True, "size": 4096}, None, "a"),
    (CLUSTERED, None, "_id"),
    (CLUSTERED, None, "a:hashed"),
    (SERIES, None, "m"),
    (SERIES, None, "m.d:hashed,t"),
    (SERIES, None, "t"),
    (SERIES, None, "t:hashed"),
    (SERIES, None, "t,m"),
    (SERIES, None, "m,a"),
    (SERIES, None, "_id"),
    (SERIES | {"collation": CASELESS}, None, "m.d"),
    ({}, unique("_id", "a"), "b"),
    ({}, unique("a", collation=CASELESS), "a"),
    ({"collation": CASELESS}, unique("a", "b"), "a"),
]


def misjudged(database):
    client, wrong = database.client, []
    for number, (options, index, text) in enumerate(CASES):
        namespace, key = Namespace(database.name, f"c{number}"), ShardKey.parse(text)
        database.command({"create": namespace.collection, **options})
        if index:
            database.command("createIndexes", namespace.collection, indexes=[index])
        namespace.on(client).insert_one({"a": 1, "b": 1, "t": START, "m": {"d": 1}})
        obstacles, refusal = read_schema(client, namespace).obstacles(key), None
        try:
            shard_vetted(client, namespace, key, unique=False, create={}, progress=SILENT)
        except OperationFailure as error:
            refusal = error.details["errmsg"]
        if bool(obstacles) != bool(refusal):
            wrong.append((options, index, text, obstacles, refusal))
    return wrong


def check_time_series(database):
    client, namespace = database.client, Namespace(database.name, "readings")
    key, readings = ShardKey.parse("m.d,t"), database.create_collection("readings", **SERIES)
    readings.insert_many({"m": {"d": n % 40}, "t": START + timedelta(seconds=n), "v": n} for n in range(400))
    result = shard_collection(client, namespace, key, presplit=True, is_lab=True)
    assert (result.warnings, result.distribution.documents) == ([], 40)
    assert all(share.documents for share in result.distribution.shards)
    assert not shard_collection(client, namespace, key).changed
    (listed,) = [each for each in all_distributions(client) if each.collection == str(namespace)]
    assert listed.time_series and listed.key == {"m.d": 1, "t": 1}

    one = explain_find(client, namespace, {"m.d": 3})
    assert (one.kind, len(one.shards), one.returned) == ("targeted", 1, 10)
    assert explain_find(client, namespace, {"v": 3}).kind == "scatter-gather"
    assert (
        explain_update(client, namespace, {"m.d": 3}, {"$set": {"m.x": 1}}, multi=True).shards == one.shards
    )

    assert list(layout_edits.split(client, namespace, at=[{"m.d": 5}]).chunks[1].min) == ["m.d", "t"]
    away = next(share.shard for share in listed.shards if share.shard not in one.shards)
    with balancer.migrations_paused(client, namespace):
        layout_edits.move(client, namespace, {"m.d": 3}, away, is_lab=True)
        assert not balancer.balancer_report(client, [namespace]).collections[0].enabled
    assert explain_find(client, namespace, {"m.d": 3}).shards == [away]
    balancer.set_collection_chunk_size(client, namespace, 2)
    assert balancer.collection_chunk_size(client, namespace) == 2

    pinned = zones.ZoneRange(str(namespace), *range_between(key, None, {"m.d": 5}))
    zone_edits.add_zone(client, "early", [away], pinned)
    assert zones.list_zones(client)[0].ranges == [pinned]
    zone_edits.trim_zone(client, "early", [], None)
    assert readings.count_documents({}) == 400

    fresh = Namespace(database.name, "fresh")
    shard_and_spread(client, fresh, ShardKey.parse("m"), **SERIES)
    assert explain_find(client, fresh, {"m": 1}).shards != explain_find(client, fresh, {"m": 2}).shards


def check_copies(database):
    client = database.client
    database.create_collection("people", collation=CASELESS).create_index("mail", unique=True, sparse=True)
    database.people.create_index("login", collation={"locale": "simple"})
    database.people.create_index([("bio", "text")], collation={"locale": "simple"})
    database.people.create_index("seen", expireAfterSeconds=1)
    database.create_collection("series", expireAfterSeconds=1, **SERIES).create_index("v")
    database.create_collection("clustered", **CLUSTERED)
    database.create_collection("view", viewOn="people", pipeline=[], collation=CASELESS)
    for name in ("people", "series", "clustered", "view"):
        schema, copy = (
            read_schema(client, Namespace(database.name, name)),
            Namespace(database.name, f"{name}2"),
        )
        create_like(client, copy, schema)
        copied = read_schema(client, copy)
        assert copied.options == {
            each: value for each, value in schema.options.items() if each != "expireAfterSeconds"
        }
        assert {each.name: each for each in copied.all_indexes if each.name != "seen_1"} == {
            each.name: each for each in schema.all_indexes if each.name != "seen_1"
        }
    assert database.people2.index_information()["seen_1"]["expireAfterSeconds"] > 60 * 365 * 86400


@pytest.mark.slow
def test_a_schema_forbids_the_keys_that_the_server_refuses(database):
    assert misjudged(database) == []


def test_a_time_series_is_sharded_placed_and_explained_in_its_own_field_names(database):
    check_time_series(database)


def test_a_copy_has_every_option_and_index_but_nothing_in_it_expires(database):
    check_copies(database)
