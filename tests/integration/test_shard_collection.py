import random
from datetime import UTC, datetime, timedelta

import pytest
from bson.datetime_ms import DatetimeMS
from pymongo import MongoClient

from shardlab import ShardlabError
from shardlab.common.connections import Namespace
from shardlab.keys.shard_key import ShardKey
from shardlab.partitioning import plan_partitions
from shardlab.sharding.collections import current_key, shard_collection
from shardlab.sharding.distribution import all_distributions
from shardlab.sharding.key_checks.warnings import key_warnings, profile_key
from support import reports, succeeds


def shard(collection, key, **options):
    namespace = Namespace.parse(collection.full_name)
    return shard_collection(collection.database.client, namespace, ShardKey.parse(key), **options)


def test_the_task_needs_only_a_key_and_the_same_key_twice_changes_nothing(client):
    try:
        assert "lab.users is sharded on user_id:hashed" in succeeds(
            "shard", "--key", "user_id:hashed", "--name", "shared"
        )
        again = reports("shard", "--key", '{"user_id": "hashed"}', "--name", "shared")
        assert not again["changed"]
        assert all(share["chunks"] for share in again["distribution"]["shards"])
        listed = [each.collection for each in all_distributions(client)]
        assert "lab.users" in listed and "config.system.sessions" not in listed
    finally:
        client.drop_database("lab")


@pytest.mark.parametrize("key", ["n:1", "n:hashed", "group:1,n:hashed", "inner.n:1,group:1"])
def test_a_small_collection_is_indexed_and_stays_on_one_shard_until_presplit(database, key):
    database.things.insert_many({"n": n, "group": n % 3, "inner": {"n": n}} for n in range(300))
    first = shard(database.things, key)
    assert first.index_built
    assert sorted(first.distribution.documents_by_shard.values()) == [0, 300]
    assert "384 MB" in first.notes[0] and "--presplit" in first.notes[1]

    spread = shard(database.things, key, presplit=True, is_lab=True)
    assert spread.changed and spread.notes == []
    assert min(spread.distribution.documents_by_shard.values()) > 120
    assert (spread.distribution.documents, spread.distribution.orphans) == (300, 0)
    assert not shard(database.things, key, presplit=True).changed


def test_what_cannot_work_is_explained_and_changes_nothing(client, database):
    things = database.things
    things.insert_many(
        [{"_id": 1, "tags": ["a"], "in": [{"x": 1}], "k": 1, "j": 1}, {"_id": 2, "k": 1, "j": 2}]
    )
    things.create_index("j")
    database.mail.create_index("email", unique=True)
    database.create_collection("capped", capped=True, size=4096)
    database.create_collection("view", viewOn="things")
    database.create_collection("series", timeseries={"timeField": "t"})
    for collection, key, unique, cause in [
        (things, "tags", False, "tags is an array in the document with _id 1"),
        (things, "k,in.x:hashed", False, "in is an array"),
        (things, "k", True, '2 documents have {"k": 1}'),
        (things, "j", True, "j_1 is there already and is not unique"),
        (database.mail, "user", False, "unique index, email_1"),
        (database.capped, "k", False, "is capped"),
        (database.view, "k", False, "is a view"),
        (database.series, "k", False, "time series"),
    ]:
        with pytest.raises(ShardlabError, match=cause):
            shard(collection, key, unique=unique)
        assert current_key(client, Namespace.parse(collection.full_name)) is None
    assert list(things.index_information()) == ["_id_", "j_1"]


def test_another_key_points_to_refine_or_reshard(database):
    assert shard(database.things, "a,b", unique=True).unique
    with pytest.raises(ShardlabError, match=r"already sharded on a:1,b:1.* refine "):
        shard(database.things, "a,b,c")
    with pytest.raises(ShardlabError, match=" reshard "):
        shard(database.things, "b,a")


def test_a_collation_or_a_sparse_index_is_no_obstacle(database):
    people = database.create_collection("people", collation={"locale": "fr", "strength": 1})
    people.insert_many([{"name": "é"}, {"name": "E"}])
    people.create_index("name", sparse=True)
    assert shard(people, "name", presplit=True).distribution.documents_by_shard == {
        "shard1": 1,
        "shard2": 1,
    }


@pytest.mark.slow
def test_warnings_come_from_the_data(database):
    chance, start = random.Random(1), datetime(2025, 1, 1, tzinfo=UTC)
    database.logs.insert_many(
        {
            "device": n % 500,
            "seen": start + timedelta(seconds=n // 500),
            "jittered": n + chance.randrange(20),
            "countdown": -n,
            "random": chance.randrange(10**9),
            "centre": chance.choice("abc"),
            "tenant": 0 if n % 2 else chance.randrange(10**6),
            "ratio": chance.random(),
        }
        for n in range(12_000)
    )
    expected = {
        "_id": "_id rises",
        "seen,device": "seen rises",
        "jittered": "jittered rises",
        "countdown": "countdown falls",
        "centre": "few values: 3",
        "tenant:hashed": 'share one value of the key, {"tenant": 0}',
        "ratio:hashed": "values of the key become 1.",
        "devcie": "Check its spelling",
    } | dict.fromkeys(["device,seen", "random", "ratio", "_id:hashed", "centre,random:hashed"])
    for text, cause in expected.items():
        key = ShardKey.parse(text)
        warnings = key_warnings(key, profile_key(database.logs, key))
        assert [cause in warning for warning in warnings] == [True] if cause else not warnings, (
            text,
            warnings,
        )


def test_a_field_whose_name_holds_a_dot_is_not_called_misspelt(database):
    database.things.insert_many({"user.id": n, "user": {"name": n}} for n in range(30))
    (warning,) = shard(database.things, "user.id").warnings
    assert "holds a dot" in warning and "spelling" not in warning


def test_a_bound_after_the_year_9999_is_shown(lab, database):
    database.things.insert_many({"at": DatetimeMS(2**50 + n)} for n in range(40))
    shard(database.things, "at", presplit=True)
    flags = ("--collection", database.things.full_name, "--name", "shared")
    assert str(2**50 + 20) in succeeds("chunks", *flags)
    plan = reports("partition", "--partitioner", "sharded", *flags)
    assert [each["documents"] for each in plan["partitions"]] == [20, 20]
    with MongoClient(lab.uri) as plain:
        assert len(plan_partitions(plain[database.name].things, "sharded").partitions) == 2
