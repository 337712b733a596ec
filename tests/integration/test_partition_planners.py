"""Each partitioner's own rule, and what happens where it cannot be followed safely."""

import pickle
import uuid
from datetime import datetime
from typing import ClassVar

import bson
import pytest
from bson import Binary
from pymongo import ReadPreference, monitoring
from pymongo.errors import OperationFailure

from partitioning_support import (
    assert_exactly_once,
    ids_by_partition,
    namespace_of,
    own_database,
    shard_empty,
)
from shardlab.errors import ShardlabError
from shardlab.partitioning import PARTITIONERS, plan_partitions, read_partition, read_raw_batches
from shardlab.partitioning.measuring import measure_plan
from shardlab.partitioning.settings import PartitionSettings
from shardlab.sharding.chunks import list_chunks

COUNT = 4096
TINY_MB = 0.0005


@pytest.fixture(scope="module")
def kilobytes(client):
    """4 MB in documents of exactly 1 KB, in a small chunk and two huge ones."""
    with own_database(client) as database:
        collection = shard_empty(database.kilobytes, "k", [{"k": 96}, {"k": 2096}])
        collection.insert_many({"_id": n, "k": n, "p": "x" * 995} for n in range(COUNT))
        yield collection


@pytest.fixture
def plain(database):
    database.plain.insert_many({"_id": n, "k": n % 50, "name": "aA"[n % 2]} for n in range(200))
    return database.plain


def sizes(collection, plan):
    return [len(ids) for ids in ids_by_partition(collection, plan)]


def test_paginate_by_size_strides_by_the_statistics_of_all_shards(kilobytes):
    assert sizes(kilobytes, plan_partitions(kilobytes, "paginate-by-size", size_mb=1)) == [1024] * 4


def test_paginate_by_count_makes_its_count_and_no_more(kilobytes):
    plan = plan_partitions(kilobytes, "paginate-by-count", count=10, query={"k": {"$lt": 1000}})
    assert sizes(kilobytes, plan) == [100] * 10
    assert len(plan_partitions(kilobytes, "paginate-by-count").partitions) == 64


def test_auto_bucket_makes_one_partition_per_bucket(kilobytes):
    assert len(plan_partitions(kilobytes, "auto-bucket", size_mb=0.9).partitions) == 5


def test_sample_is_the_default_and_more_samples_even_it_out(kilobytes):
    plan = plan_partitions(kilobytes, size_mb=1, samples_per_partition=500)
    assert (plan.partitioner, plan.key) == ("sample", {"_id": 1})
    assert sizes(kilobytes, plan)[1:] == pytest.approx([1024] * 4, rel=0.25)


@pytest.mark.parametrize("partitioner", ["sample", "paginate-by-size", "split-vector", "auto-bucket"])
def test_what_fits_one_partition_is_not_cut(kilobytes, partitioner):
    assert len(plan_partitions(kilobytes, partitioner, size_mb=4).partitions) == 1


def test_sharded_gives_each_chunk_with_its_owners_hosts(client, kilobytes):
    plan = plan_partitions(kilobytes, "sharded")
    hosts = {shard["_id"]: shard["host"] for shard in client.admin.command("listShards")["shards"]}
    assert (plan.key, sizes(kilobytes, plan)) == ({"k": 1}, [96, 2000, 2000])
    for partition, chunk in zip(plan.partitions, list_chunks(client, namespace_of(kilobytes)), strict=True):
        assert f"{partition.shard}/{','.join(partition.hosts)}" == hosts[chunk.shard]


def test_sharded_subdivides_huge_chunks_within_their_shards(lab, kilobytes):
    plan = plan_partitions(kilobytes, "sharded", size_mb=0.5, samples_per_partition=200)
    parts = ids_by_partition(kilobytes, plan)
    assert len(parts[0]) == 96
    assert max(map(len, parts)) < 800
    for partition, ids in zip(plan.partitions, parts, strict=True):
        with lab.shard_client(partition.shard) as shard:
            assert namespace_of(kilobytes).on(shard).count_documents({"_id": {"$in": ids}}) == len(ids)


def test_split_vector_asks_each_shard_at_its_listed_hosts(kilobytes):
    plan = plan_partitions(kilobytes, "split-vector", key="k", size_mb=1)
    cuts = [partition.lower["k"] for partition in plan.partitions[1:]]
    assert (plan.partitioner, plan.notes) == ("split-vector", ())
    assert min(cuts) < 2096 < max(cuts)
    assert max(sizes(kilobytes, plan)) <= 1024


def test_split_vector_falls_back_when_a_shard_refuses(lab, kilobytes):
    plan = plan_partitions(kilobytes, "split-vector", size_mb=1, shard_connector=lambda shard: lab.client())
    assert plan.partitioner == "sample"
    assert "splitVector got no answer" in plan.notes[0]
    assert_exactly_once(kilobytes, plan, range(COUNT))


def test_split_vector_is_not_sent_a_descending_index(plain):
    plain.create_index([("k", -1)])
    plan = plan_partitions(plain, "split-vector", key="k", size_mb=TINY_MB)
    assert (plan.partitioner, plan.key) == ("sample", {"k": -1})
    assert "descending" in plan.notes[0]


@pytest.mark.parametrize("partitioner", PARTITIONERS)
def test_an_empty_or_missing_collection_is_one_partition(database, partitioner):
    database.create_collection("empty")
    for collection in (database.empty, database.missing):
        assert ids_by_partition(collection, plan_partitions(collection, partitioner)) == [[]]


@pytest.mark.parametrize(
    ("index", "options", "why"),
    [
        ("other", {}, "no index starts with it"),
        ("k", {"sparse": True}, "sparse"),
        ("k", {"partialFilterExpression": {"k": {"$gt": 5}}}, "partial"),
        ("k", {"hidden": True}, "hidden"),
        ("k", {"collation": {"locale": "en", "strength": 2}}, "collation"),
        ([("k", 1), ("name", "text")], {}, "no index starts with it"),
    ],
)
def test_a_key_without_a_usable_index_falls_back_to_id(plain, index, options, why):
    plain.insert_one({"_id": 200})
    plain.create_index(index, **options)
    plan = plan_partitions(plain, key="k", size_mb=TINY_MB)
    assert why in plan.notes[0]
    assert plan.key == {"_id": 1} and len(plan.partitions) > 1
    assert_exactly_once(plain, plan, range(201))


def test_an_array_on_one_shard_rules_the_key_out(kilobytes, database):
    collection = shard_empty(database.tags, "_id", [{"_id": 100}])
    collection.create_index("k")
    collection.insert_many({"_id": n, "k": [0, 500] if n == 150 else n} for n in range(200))
    plan = plan_partitions(collection, key="k", size_mb=TINY_MB)
    assert "array" in plan.notes[0]
    assert_exactly_once(collection, plan, range(200))


def test_views_time_series_and_clustered_collections_are_read_whole(database, plain):
    database.create_collection("view", viewOn="plain", pipeline=[{"$match": {"k": {"$gte": 0}}}])
    database.create_collection("series", timeseries={"timeField": "at"})
    database.create_collection("clustered", clusteredIndex={"key": {"_id": 1}, "unique": True})
    for name in ("series", "clustered"):
        database[name].insert_many({"_id": n, "at": datetime(2024, 1, 1, 0, n % 60)} for n in range(200))
    for name, why in (("view", "is a view"), ("series", "is a time series"), ("clustered", "is clustered")):
        plan = plan_partitions(database[name], size_mb=TINY_MB)
        assert plan.partitioner == "single" and why in plan.notes[0]
        assert_exactly_once(database[name], plan, range(200))


def test_a_collation_keeps_its_meaning(database):
    names = database.create_collection("names", collation={"locale": "en", "strength": 2})
    names.insert_many({"_id": f"{'aB'[n % 2]}{n}", "name": "aAb"[n % 3]} for n in range(300))
    ids = [each["_id"] for each in names.find()]
    filtered = plan_partitions(names, query={"name": "a"}, size_mb=TINY_MB)
    assert "collation" in filtered.notes[0] and sizes(names, filtered) == [200]
    whole = plan_partitions(names, size_mb=TINY_MB)
    assert "collation" in whole.notes[0]
    assert_exactly_once(names, whole, ids)
    names.create_index("name", collation={"locale": "simple"})
    by_bytes = plan_partitions(names, "paginate-by-count", key="name")
    assert sizes(names, by_bytes) == [0, 100, 100, 100]


def test_a_text_search_is_read_whole(plain):
    plain.create_index([("name", "text")], default_language="none")
    plan = plan_partitions(plain, query={"$and": [{"$text": {"$search": "a"}}, {"k": 3}]}, size_mb=TINY_MB)
    assert "$text" in plan.notes[0]
    assert_exactly_once(plain, plan, [3, 53, 103, 153])


def test_a_secondary_read_preference_is_overruled_aloud(plain):
    collection = plain.with_options(read_preference=ReadPreference.SECONDARY_PREFERRED)
    plan = plan_partitions(collection, size_mb=TINY_MB)
    assert "Reading from primaries" in plan.notes[0]
    assert_exactly_once(collection, plan, range(200))


@pytest.mark.parametrize("partitioner", ["sample", "paginate-by-size", "split-vector"])
def test_planning_and_counting_follow_the_read_preference(lab, plain, partitioner):
    class Reads(monitoring.CommandListener):
        modes: ClassVar = []
        succeeded = failed = lambda self, event: None

        def started(self, event):
            command = event.command
            if command.get("aggregate") == plain.name or command.get("verbosity") == "executionStats":
                self.modes.append(command.get("$readPreference", {}).get("mode"))

    with lab.client(readPreference="secondaryPreferred", event_listeners=[Reads()]) as client:
        measured = measure_plan(
            namespace_of(plain).on(client), PartitionSettings(partitioner, size_mb=0.001), None
        )
    assert measured.documents == 200 and len(measured.partitions) > 1
    assert set(Reads.modes) == {"secondaryPreferred"}
    assert not any("Reading from primaries" in note for note in measured.notes)


def test_the_clients_own_uuids_work_as_keys_and_in_filters(lab, database):
    with lab.client(uuidRepresentation="standard") as client:
        ids = [uuid.UUID(int=n) for n in range(100)]
        collection = shard_empty(client[database.name].uuids, "_id", [{"_id": Binary.from_uuid(ids[50])}])
        collection.insert_many({"_id": each} for each in ids)
        plan = plan_partitions(collection, "sharded", query={"_id": {"$ne": ids[0]}}, size_mb=TINY_MB)
        partitions = pickle.loads(pickle.dumps(plan.partitions))
        assert (
            sorted(each["_id"] for part in partitions for each in read_partition(collection, part)) == ids[1:]
        )


def test_a_replica_set_needs_no_router(lab, client, plain):
    with lab.shard_client(client.config.databases.find_one({"_id": plain.database.name})["primary"]) as shard:
        collection = namespace_of(plain).on(shard)
        for partitioner in PARTITIONERS:
            assert_exactly_once(
                collection, plan_partitions(collection, partitioner, size_mb=TINY_MB), range(200)
            )


def test_a_batch_of_large_documents_is_no_more_than_one_reply(database):
    database.large.insert_many({"_id": n, "p": "x" * 3 * 2**20} for n in range(11))
    [partition] = plan_partitions(database.large, "single").partitions
    batches = read_raw_batches(database.large, partition)
    assert [len(bson.decode_all(batch)) for batch in batches] == [5, 5, 1]


def test_mistakes_are_refused(database, plain):
    with pytest.raises(OperationFailure, match="nonsense"):
        plan_partitions(plain, "single", query={"k": {"$nonsense": 1}})
    with pytest.raises(ShardlabError, match="filter cannot be sent"):
        plan_partitions(plain, query={"k": 2**70})
    with pytest.raises(ShardlabError, match="was planned for"):
        next(read_partition(database.other, plan_partitions(plain).partitions[0]))
