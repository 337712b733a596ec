import gzip
import json
from datetime import datetime

import bson
import pytest
from bson import Decimal128, Int64, ObjectId
from bson.raw_bson import RawBSONDocument
from pymongo import MongoClient

from shardlab.common.connections import Namespace
from shardlab.data import loader
from shardlab.data.readers.records import ReadOptions
from shardlab.data.sources import PreviewedFile
from shardlab.errors import ShardlabError
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.collections import current_key
from support import ROOT, reports, shardlab

IOT = ROOT.parent / "shared" / "data" / "iot_telemetry_array.json"


@pytest.fixture
def namespace(database):
    return Namespace(database.name, "loaded")


@pytest.fixture
def loaded(database):
    return database.loaded


@pytest.fixture
def load(client, namespace, tmp_path):
    def load(content, name="data.jsonl", **settings):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return loader.load(client, PreviewedFile(tmp_path / name, ReadOptions()), namespace, **settings)

    return load


def stored_bytes(collection):
    raw = collection.with_options(codec_options=bson.CodecOptions(RawBSONDocument))
    return [bytes(document.raw) for document in raw.find().sort("_id")]


@pytest.mark.skipif(not IOT.exists(), reason=f"the public sample {IOT.name} is not beside this checkout")
def test_the_public_sample_loads_onto_both_shards(lab, namespace, loaded):
    result = reports("load", IOT, "--collection", namespace, "--key", "_id:hashed", "--uri", lab.uri)
    assert (result["written"], result["not_written"], result["key"]) == (4000, 0, {"_id": "hashed"})
    assert list(loaded.find(projection={"_id": False}).sort("_id")) == json.loads(IOT.read_text())
    counts = [shard["count"] for shard in loaded.aggregate([{"$collStats": {"count": {}}}])]
    assert len(counts) == 2 and min(counts) > 1500


def test_a_csv_shows_its_types_and_its_bad_rows(lab, namespace, loaded, tmp_path):
    path = tmp_path / "orders.csv"
    path.write_text("zip;day;price;note\n007;01/02/2024;19,90;[red]\x1b[2J\n100;02/02/2024\n")
    words = ("load", path, "--collection", namespace, "--name", "shared")
    result = shardlab(*words, "--dates", "dmy", "--type", "price=decimal")
    assert result.returncode == 1
    rows = [line.split() for line in result.stdout.splitlines()]
    assert ["zip", "text", "007", "identifiers"] in rows and ["note", "text", "[red]\\x1b[2J"] in rows
    assert "1 written, 1 not written (1 malformed)" in result.stdout
    assert "orders.csv, line 3: the header has 4 columns" in result.stderr
    assert loaded.find_one(projection={"_id": False, "note": False}) == {
        "zip": "007",
        "day": datetime(2024, 2, 1),
        "price": Decimal128("19.90"),
    }


def test_every_record_is_accounted_for(load, loaded):
    lines = [
        '{"_id": 1, "k": 1}',
        "",
        '{"_id": 1, "k": 1}',
        "{broken",
        json.dumps({"k": 2, "text": "x" * 2**24}),
        '{"k": [1, 2]}',
        '{"k": 3, "a":' + '{"a":' * 179 + "1" + "}" * 180,
        '{"k": 4, "a":' + '{"a":' * 180 + "1" + "}" * 181,
        json.dumps({"k": 5, "text": "x" * (2**24 - 100)}),
    ]
    result = load("\n".join(lines), key=ShardKey.parse("k:hashed"))
    assert [(problem.line, problem.kind) for problem in result.problems] == [
        (3, "duplicate key"),
        (4, "malformed"),
        (5, "too large"),
        (6, "refused"),
        (8, "too large"),
    ]
    assert (result.written, result.not_written, result.unconfirmed) == (3, 5, 0)
    assert sorted(loaded.distinct("k")) == [1, 3, 5]


def test_counts_stay_exact_across_batches_and_past_the_listed_problems(load, loaded, monkeypatch):
    monkeypatch.setattr(loader, "_BATCH_DOCUMENTS", 700)
    result = load("".join(f'{{"_id": {n % 1300}}}\n' for n in range(2500)))
    assert (result.written, result.not_written_by_kind) == (1300, {"duplicate key": 1200})
    assert loaded.count_documents({}) == 1300
    assert len(result.problems) == 1000


def test_a_file_that_breaks_off_reports_what_was_written(load, loaded):
    result = load("[" + '{"a": 1},\n' * 1500 + '{"a": ', "cut.json")
    assert "line 1501" in result.stopped and not result.complete
    assert result.written == loaded.count_documents({}) == 1500


def test_a_dump_keeps_its_bytes_and_gains_only_a_missing_id(load, loaded):
    whole = bson.encode({"_id": 1, "n": Int64(1)})
    id_last = bson.encode({"x": {"n": 2, "_id": 2}})[7:-1]
    without = bson.encode({"user_id": 3, "inner": {"_id": 3}})
    load(gzip.compress(whole + id_last + without), "dump.bson.gz", key=ShardKey.parse("_id:hashed"))
    first, second, third = stored_bytes(loaded)
    assert (first, bson.decode(second)) == (whole, {"_id": 2, "n": 2})
    assert isinstance(bson.decode(third)["_id"], ObjectId) and third.endswith(without[4:])


def test_drop_keeps_the_data_when_the_new_key_would_refuse_a_record(load, client, namespace):
    load('{"old": 1}')
    with pytest.raises(ShardlabError, match=r"line 2: k is an array.* was not dropped"):
        load('{"k": 1}\n{"k": [2]}\n', key=ShardKey.parse("k"), drop=True)
    assert namespace.on(client).count_documents({"old": 1}) == 1


def test_drop_replaces_the_data_and_the_key(load, client, namespace, loaded):
    load('{"old": 1}', key=ShardKey.parse("old"))
    assert load('{"new": 1}', key=ShardKey.parse("new"), drop=True).dropped
    assert list(loaded.find(projection={"_id": False})) == [{"new": 1}]
    assert current_key(client, namespace) == ShardKey.parse("new")


def test_drop_keeps_the_collection_unless_the_whole_file_is_readable(load, loaded):
    loaded.insert_one({"_id": "precious"})
    good = b'{"a": 1}\n' * 5000
    for content in (good + b"{broken", gzip.compress(good)[:-4], b""):
        with pytest.raises(ShardlabError):
            load(content, drop=True)
    assert list(loaded.find()) == [{"_id": "precious"}]


def test_unacknowledged_writes_in_the_uri_do_not_falsify_the_count(lab, namespace, tmp_path):
    (tmp_path / "twice.jsonl").write_text('{"_id": 1}\n{"_id": 1}')
    with MongoClient(lab.uri, w=0) as careless:
        result = loader.load(careless, PreviewedFile(tmp_path / "twice.jsonl", ReadOptions()), namespace)
    assert (result.written, result.not_written) == (1, 1)


@pytest.mark.parametrize("export_format", ["jsonl", "bson"])
def test_an_export_comes_back_unchanged(lab, client, database, namespace, loaded, tmp_path, export_format):
    database.source.insert_many(
        {
            "_id": n,
            "long": Int64(n),
            "double": float(n),
            "price": Decimal128("1.50"),
            "at": datetime(1960, 1, 1),
        }
        for n in range(60)
    )
    folder = tmp_path / "export"
    flags = ("--out", folder, "--format", export_format, "--uri", lab.uri)
    reports("export", "--collection", f"{database.name}.source", *flags)
    assert loader.load(client, PreviewedFile(folder, ReadOptions()), namespace).written == 60
    assert stored_bytes(loaded) == stored_bytes(database.source)


def test_the_servers_own_collections_are_left_alone(client, tmp_path):
    (tmp_path / "a.jsonl").write_text("{}")
    source = PreviewedFile(tmp_path / "a.jsonl", ReadOptions())
    with pytest.raises(ShardlabError, match="belongs to MongoDB itself"):
        loader.load(client, source, Namespace("config", "scratch"), drop=True)
