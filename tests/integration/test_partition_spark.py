"""The Spark source, on real PySpark in local mode."""

import json
import os
import runpy
import shutil
import sys
from datetime import datetime, timedelta
from importlib.util import find_spec

import pytest

from partitioning_support import mixed_ids, own_database, shard_empty
from shardlab.partitioning import plan_partitions
from support import ROOT

START = datetime(2024, 1, 1)


@pytest.fixture(scope="module")
def spark():
    missing = [name for name in ("pyspark", "pyarrow") if not find_spec(name)]
    if not shutil.which("java") and "JAVA_HOME" not in os.environ:
        missing.append("Java 17")
    if missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"The Spark tests need {', '.join(missing)}")
    from pyspark.sql import SparkSession

    from shardlab.partitioning.spark import register

    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",  # Short runs never repay the optimiser.
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.session.timeZone": "UTC",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as session:
            register(session)
            yield session


@pytest.fixture(scope="module")
def logs(client):
    with own_database(client) as database:
        collection = shard_empty(database.logs, "deviceId:hashed")
        collection.insert_many(
            {
                "_id": _id,
                "deviceId": n * n % 17,
                "timestamp": START + timedelta(seconds=n),
                "data": {"co": n / 4},
            }
            for n, _id in enumerate(mixed_ids(400))
        )
        yield collection


@pytest.fixture
def read(spark, lab):
    def load(collection, schema=None, **options):
        return spark.read.load(
            format="shardlab", schema=schema, uri=lab.uri, collection=collection.full_name, **options
        )

    return load


def test_count_and_group_by_agree_with_mongodb(read, logs):
    frame = read(logs, partitioner="paginate-by-count", count=5)
    assert (
        frame.schema.simpleString()
        == "struct<_id:string,data:struct<co:double>,deviceId:bigint,timestamp:timestamp>"
    )
    assert frame.count() == logs.count_documents({}) == frame.select("_id").distinct().count()
    totals = logs.aggregate([{"$group": {"_id": "$deviceId", "co": {"$sum": "$data.co"}}}])
    in_spark = frame.selectExpr("deviceId", "data.co").groupBy("deviceId").sum("co").collect()
    assert dict(in_spark) == {row["_id"]: row["co"] for row in totals}


def test_one_spark_partition_per_planned_partition(read, logs):
    query = {"deviceId": {"$gt": 3}}
    plan = plan_partitions(logs, "paginate-by-size", size_mb=0.02, query=query)
    frame = read(logs, partitioner="paginate-by-size", size_mb=0.02, query=json.dumps(query))
    counts = frame.selectExpr("spark_partition_id() as id").groupBy("id").count().collect()
    assert len(counts) == len(plan.partitions) > 1
    assert sum(row["count"] for row in counts) == logs.count_documents(query)


def test_the_example_aggregates_the_iot_logs(spark, lab, logs, monkeypatch, capsys):
    monkeypatch.setenv("MONGODB_URI", lab.uri)
    runpy.run_path(str(ROOT / "examples/partitioning/spark_iot.py"))["main"](logs.full_name)
    group = {
        "_id": "$deviceId",
        "n": {"$sum": 1},
        "first": {"$min": "$timestamp"},
        "last": {"$max": "$timestamp"},
    }
    expected = logs.aggregate([{"$group": group}, {"$sort": {"n": -1, "_id": 1}}])
    rows = [line.split("|")[1:-1] for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    assert [[cell.strip() for cell in row] for row in rows[1:]] == [
        list(map(str, row.values())) for row in expected
    ]


def test_a_value_that_does_not_fit_a_given_schema_fails_or_is_rescued(read, database):
    database.odd.insert_many([{"_id": 1, "n": 1, "unasked": 1}, {"_id": 2, "n": 2.5}])
    with pytest.raises(Exception, match=r"_id 2, n is 2\.5, which does not fit"):
        read(database.odd, "_id long, n int").collect()
    rows = read(database.odd, "_id long, n int, _rescued string").collect()
    assert [tuple(row) for row in rows] == [(1, 1, None), (2, None, '{"n": {"$numberDouble": "2.5"}}')]


def test_a_field_that_inference_missed_fails_or_is_rescued(read, database):
    database.late.insert_many([{"_id": 1}, {"_id": 2, "late": "x"}])
    options = {"schema_sample": 1, "query": '{"_id": {"$gt": 0}}'}
    with pytest.raises(Exception, match="does not fit any column"):
        read(database.late, **options).collect()
    assert dict(read(database.late, rescue=True, **options).collect()) == {1: None, 2: '{"late": "x"}'}


def test_a_filtered_query_leaves_the_next_one_whole(spark, read, logs):
    spark.conf.set("spark.sql.python.filterPushdown.enabled", "true")
    try:
        frame = read(logs)
        assert frame.filter("deviceId = 4").count() == logs.count_documents({"deviceId": 4}) > 0
        assert frame.count() == 1200
    finally:
        spark.conf.unset("spark.sql.python.filterPushdown.enabled")
