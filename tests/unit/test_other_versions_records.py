"""What 5.0 and 9.0 write differently. The log lines have the fields that real servers wrote."""

import json

import bson
import pytest

from log_lines import FIND, SET, counts, line, read_texts
from shardlab import ShardlabError
from shardlab.data.readers.files import open_data
from shardlab.data.readers.records import ReadOptions
from shardlab.keys.indexes import Index
from shardlab.keys.schema import CollectionSchema
from shardlab.progress import SILENT


@pytest.mark.parametrize(("version", "is_the_applications"), [("5.0.3", True), ("6.0.16", False)])
def test_numbered_writes_in_a_transaction_are_the_applications_before_6_0(
    tmp_path, version, is_the_applications
):
    inside = {
        "txnNumber": 3,
        "autocommit": False,
        "shardVersion": [],
        "$client": {"mongos": {"version": version}},
    }
    log = (
        line(FIND | inside)
        + line(SET, type="update")
        + line({"update": "orders", "stmtIds": [0], "updates": [SET]} | inside, ns="shop.$cmd")
        + line({"insert": "orders", "stmtIds": [0]} | inside, ninserted=1)
    )
    [transaction] = read_texts(tmp_path, log).transactions
    kinds = [step.kind for step in transaction.examples[0]]
    assert kinds == (["find", "update", "insert"] if is_the_applications else ["find"])


def test_the_search_for_a_bucket_to_reopen_is_the_servers_own(tmp_path):
    reopening = {"aggregate": "orders", "pipeline": [{"$match": {"control.closed": False}}], "rawData": True}
    assert counts(read_texts(tmp_path, line(FIND) + line(reopening))) == {"find {tenant: ?}": 1}


def test_the_writes_in_query_stats_count(tmp_path):
    query = {"tenant": {"$eq": "?number"}}
    shapes = [
        {"command": "insert", "documents": "?array<?object>"},
        {"command": "update", "q": query, "u": {"$set": {"a": "?number"}}, "multi": False, "upsert": False},
        {"command": "delete", "q": query, "limit": 0},
    ]
    metrics = {"execCount": 5, "queryExec": {"docsExamined": {"sum": 5}}, "writes": {}}
    export = [
        {"key": {"queryShape": {"cmdNs": {"db": "shop", "coll": "orders"}} | shape}, "metrics": metrics}
        for shape in shapes
    ]
    found = counts(read_texts(tmp_path, json.dumps(export)))
    assert found == {"insert {}": 5, "update {tenant: ?}": 5, "delete {tenant: ?}": 5}


def test_what_9_0_adds_to_a_listing_makes_no_difference():
    listed = {"v": 2, "key": {"a": 1}, "name": "a_1", "unique": True, "collation": {"locale": "simple"}}
    assert Index.from_spec(listed) == Index.parse("a", unique=True)
    series = {"timeField": "t", "granularity": "hours"}
    schema = CollectionSchema(
        options={"timeseries": series | {"bucketMaxSpanSeconds": 9, "fixedBucketing": True}}
    )
    assert schema.series_to_create == series


def test_buckets_under_the_series_own_name_are_not_read_as_measurements(tmp_path):
    (tmp_path / "readings.bson").write_bytes(bson.encode({"control": {}, "data": {}}))
    (tmp_path / "readings.metadata.json").write_text('{"options": {"timeseries": {"timeField": "t"}}}')
    with pytest.raises(ShardlabError, match="packed in buckets"):
        open_data(tmp_path / "readings.bson", ReadOptions(), SILENT)
