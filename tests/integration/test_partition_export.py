"""The partition and export commands."""

import json
import os
import signal
import subprocess
from collections import Counter
from contextlib import contextmanager

import bson
import psutil
import pytest
from bson import Binary, Code, Decimal128
from bson.raw_bson import RawBSONDocument

from partitioning_support import AWKWARD_KEYS, mixed_ids, own_database, shard_empty
from shardlab.common.waiting import wait_until
from shardlab.data.export_manifest import read_manifest, whole_export_files
from shardlab.partitioning import PARTITIONERS
from support import SHARDLAB, refuses, reports, succeeds

IDS = mixed_ids(300)
VALUES = [
    *AWKWARD_KEYS,
    *(
        0.1,
        5e-324,
        1.7976931348623157e308,
        Decimal128("1.10"),
        "line\nbreak\u2028😀\x1b[2J",
        "large" * 2000,
        [],
        [1, [None, {}]],
    ),
    *(Binary(b"old", 2), Binary(b"own", 128), Code("x", {"y": 1}), {"z": 1, "a": 2}, {"dotted.name": 1}),
]


@pytest.fixture(scope="module")
def source(client):
    with own_database(client) as database:
        collection = shard_empty(database.source, "n:hashed")
        collection.insert_many(
            {"_id": _id, "n": n, "any": VALUES[n % len(VALUES)]} for n, _id in enumerate(IDS)
        )
        yield collection


def on(collection, *flags):
    return ("--name", "shared", "--collection", collection.full_name, *flags)


def stored_bytes(collection):
    return Counter(
        bytes(each.raw) for each in collection.with_options(bson.raw_bson.DEFAULT_RAW_BSON_OPTIONS).find()
    )


def test_partition_reports_bounds_documents_size_location_and_skew(lab, source):
    flags = ("--partitioner", "paginate-by-count", "--count", 3)
    plan = reports("partition", "--uri", lab.uri, "--collection", source.full_name, *flags)
    first, second, third = plan["partitions"]
    assert (first["lower"], first["upper"], third["lower"]) == (
        None,
        {"_id": "id-0"},
        {"_id": {"$oid": "0" * 24}},
    )
    assert [each["documents"] for each in plan["partitions"]] == [300] * 3
    assert (plan["documents"], plan["skew"]) == (900, 1)
    assert second["documents_by_shard"].keys() == {"shard1", "shard2"}
    assert 3 * second["bytes"] == pytest.approx(sum(map(len, stored_bytes(source))), abs=3)


def test_partition_draws_bars_and_hosts(source):
    shown = succeeds("partition", *on(source, "--partitioner", "sharded"))
    assert all(
        text in shown for text in ("by sharded on n:hashed", "█", "shard2 (", "900 documents. Skew 1.")
    )


def test_all_compares_every_partitioner(source):
    flags = on(
        source, "--partitioner", "all", "--size-mb", 0.01, "--count", 5, "--query", '{"n": {"$lt": 800}}'
    )
    plans = reports("partition", *flags)["plans"]
    assert [(plan["partitioner"], plan["documents"]) for plan in plans] == [
        (name, 800) for name in PARTITIONERS
    ]
    assert all(plan["planning_seconds"] > 0 and plan["skew"] >= 1 for plan in plans)
    shown = succeeds("partition", *flags)
    assert all(text in shown for text in (*PARTITIONERS, "Planning", "Skew"))


@pytest.mark.parametrize("format", ["jsonl", "bson"])
def test_load_reads_an_export_back_byte_for_byte(source, database, tmp_path, format):
    result = reports("export", *on(source, "--out", tmp_path, "--format", format, "--size-mb", 0.01))
    files = whole_export_files(tmp_path)
    assert (result["documents"], result["notes"]) == (900, [])
    assert len(files) > 2 and files == sorted(tmp_path.glob(f"*.{format}"))
    assert {path.name for path in tmp_path.iterdir()} == {"_manifest.json", *(path.name for path in files)}
    succeeds("load", tmp_path, *on(database.copy))
    assert stored_bytes(database.copy) == stored_bytes(source)


def test_json_lines_are_canonical_and_filtered(lab, source, tmp_path):
    flags = ("--collection", source.full_name, "--query", '{"n": 7}', "--out", tmp_path / "new" / "folder")
    assert "Exported 1 document of" in succeeds("export", "--uri", lab.uri, *flags)
    seven = {"$numberInt": "7"}
    assert json.loads((tmp_path / "new/folder/part-00000.jsonl").read_text()) == {
        "_id": seven,
        "n": seven,
        "any": {"$numberInt": "1"},
    }


@pytest.mark.parametrize("field", [{"$numberLong": "1"}, {"$date": "soon"}])
def test_a_field_that_json_would_misread_stops_the_export_and_comes_back_from_bson(database, tmp_path, field):
    database.wrapped.insert_many([{"_id": 7, "a": field}, {"_id": 8, "a": 1}])
    flags = on(database.wrapped, "--out", tmp_path)
    message = refuses("export", *flags)
    assert "_id 7" in message and "--format bson" in message
    succeeds("export", *flags, "--format", "bson")
    succeeds("load", tmp_path, *on(database.copy))
    assert stored_bytes(database.copy) == stored_bytes(database.wrapped)


def test_the_name_of_a_type_as_a_value_is_exported(database, tmp_path):
    database.views.insert_one({"group_by": "$date", "query": {"$regex": "^a"}})
    succeeds("export", *on(database.views, "--out", tmp_path))
    succeeds("load", tmp_path, *on(database.copy))
    assert stored_bytes(database.copy) == stored_bytes(database.views)


def test_parquet_has_one_schema_and_rescues_what_the_sample_missed(database, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    # Under a filter the schema comes from the first 1,000 documents.
    database.rows.insert_many({"_id": n, "at": {"x": n / 2}} for n in range(1200))
    database.rows.insert_one({"_id": 1200, "at": {"x": "far"}, "late": True})
    flags = ("--format", "parquet", "--size-mb", 0.01, "--query", '{"at": {"$exists": true}}')
    result = reports("export", *on(database.rows, "--out", tmp_path, *flags))
    *rows, last = parquet.read_table(tmp_path).sort_by("_id").to_pylist()
    assert rows == [{"_id": n, "at": {"x": n / 2}, "_rescued": None} for n in range(1200)]
    assert json.loads(last["_rescued"]) == {"at": {"x": "far"}, "late": True}
    assert len(result["files"]) > 1 and "_rescued" in result["notes"][0]
    assert "holds Parquet" in refuses("load", tmp_path, *on(database.copy))


def test_text_that_is_not_utf8_is_refused_except_as_bson(database, tmp_path):
    pytest.importorskip("pyarrow")
    broken = [bson.encode({"_id": f"??{n}"}).replace(b"??", b"\xff\xff") for n in range(10)]
    database.broken.insert_many(map(RawBSONDocument, broken))
    flags = on(database.broken, "--out", tmp_path, "--partitioner", "paginate-by-count")
    for format in ("jsonl", "parquet"):
        assert "--format bson" in refuses("export", *flags, "--format", format)
    assert "cannot be decoded" in reports("export", *flags, "--format", "bson")["notes"][0]
    assert (tmp_path / "part-00000.bson").read_bytes() == b"".join(broken)


def test_a_mistyped_collection_or_filter_leaves_no_folder(source, tmp_path):
    assert "no collection" in refuses("export", *on(source.database.typo, "--out", tmp_path / "out"))
    assert "nonsense" in refuses(
        "export", *on(source, "--out", tmp_path / "out", "--query", '{"$nonsense": 1}')
    )
    assert not (tmp_path / "out").exists()


@contextmanager
def slow_export(uri, collection, folder):
    """An export that is under way, and will be for a minute."""
    slow = json.dumps({"$where": "sleep(100) || true"})
    words = ["export", "--collection", collection.full_name, "--out", folder, "--query", slow, "--uri", uri]
    with subprocess.Popen(
        [SHARDLAB, *words], stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            wait_until(lambda: list(folder.glob("part-*")), "the export to start", seconds=60)
            yield process, psutil.Process(process.pid).children()
        finally:
            process.kill()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("ending", ["ctrl-c", "killed", "worker killed"])
def test_an_interrupted_export_is_never_taken_for_whole(lab, database, tmp_path, ending):
    database.slow.insert_many({"_id": n} for n in range(600))
    with slow_export(lab.uri, database.slow, tmp_path) as (process, workers):
        if ending == "ctrl-c":
            assert "Another export" in refuses("export", *on(database.slow, "--out", tmp_path))
            os.killpg(process.pid, signal.SIGINT)
        else:
            (process if ending == "killed" else workers[-1]).kill()
        message = process.communicate(timeout=30)[1]
        wait_until(lambda: all(map(has_ended, workers)), "the workers to end", seconds=10)
    assert process.returncode != 0 and "Traceback" not in message
    assert not read_manifest(tmp_path).complete and not list(tmp_path.glob("*.jsonl"))
    if ending == "worker killed":
        assert "worker process was killed" in message
    if ending == "killed":
        assert "interrupted" in refuses("load", tmp_path, *on(database.copy))
        assert (
            reports("export", *on(database.slow, "--out", tmp_path, "--format", "bson"))["documents"] == 600
        )
        assert sorted(path.name for path in tmp_path.iterdir()) == ["_manifest.json", "part-00000.bson"]
