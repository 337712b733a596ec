"""`load --drop` is whole or does not happen."""

import signal
import subprocess
import threading

import bson
import pytest

from shardlab.common.connections import Namespace
from shardlab.common.waiting import side_by_side, wait_until
from shardlab.data import destinations, loader
from shardlab.data.readers.records import ReadOptions
from shardlab.data.server_cache import room_for
from shardlab.data.sources import PreviewedFile
from shardlab.errors import ShardlabError
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import SILENT, Progress
from shardlab.sharding.balancer import set_collection_balancing, set_collection_chunk_size
from shardlab.sharding.catalog import find_sharded
from shardlab.sharding.collections import current_key
from shardlab.sharding.zones import add_shard_to_zone, pin_range, remove_zone
from support import SHARDLAB, succeeds

UNPARSABLE = '{"a": {"$binary": {"base64": "eHg=", "subType": "07"}}}'


@pytest.fixture
def namespace(database):
    return Namespace(database.name, "orders")


@pytest.fixture
def load(client, namespace, tmp_path):
    def load(*lines, **settings):
        (tmp_path / "a.jsonl").write_text("\n".join(lines))
        source = PreviewedFile(tmp_path / "a.jsonl", ReadOptions())
        return loader.load(client, source, namespace, **settings)

    return load


@pytest.fixture
def state(client, database, namespace):
    """Makes a sharded collection with an index and a zone, and gives a function that reads all of that."""
    client.admin.command("shardCollection", str(namespace), key={"k": 1})
    add_shard_to_zone(client, client.config.databases.find_one(database.name)["primary"], database.name)
    pin_range(client, namespace, {"k": 1}, {"k": 5}, database.name)
    database.orders.insert_many({"_id": n, "k": n} for n in range(400))
    database.orders.create_index("day")
    yield lambda: {
        "documents": list(database.orders.find().sort("_id")),
        "indexes": sorted(database.orders.index_information()),
        "key": current_key(client, namespace),
        "zones": list(client.config.tags.find({"tag": database.name}, {"_id": False})),
        "collections": database.list_collection_names(),
    }
    remove_zone(client, database.name)


def test_whatever_the_server_refuses_nothing_is_replaced(load, state):
    before = state()
    for bad in ('{"_id": [1]}', '{"_id": 1}', '{"_id": {"$a": 1}}', UNPARSABLE):
        with pytest.raises(ShardlabError, match=r"line 2: .*orders was not dropped") as caught:
            load('{"_id": 1}', bad, drop=True)
        assert "shardlab_load" not in str(caught.value)
        assert state() == before


@pytest.mark.parametrize("key", [None, ShardKey.parse("k")])
def test_the_key_and_the_zones_stay(load, state, key):
    before = state()
    assert load('{"_id": 1, "k": 2}', drop=True, key=key).key == {"k": 1}
    assert state() == before | {"documents": [{"_id": 1, "k": 2}]}


def test_a_key_stays_unique_and_keeps_its_balancing(client, namespace, load):
    client.admin.command("shardCollection", str(namespace), key={"k": 1}, unique=True)
    set_collection_chunk_size(client, namespace, 2)
    set_collection_balancing(client, namespace, enabled=False)
    load('{"k": 1}', drop=True)
    kept = find_sharded(client, namespace)
    assert (kept.chunk_size_bytes, kept.balanced_by_balancer) == (2 * 2**20, False)
    with pytest.raises(ShardlabError, match=r"duplicate key.*was not dropped"):
        load('{"k": 1}', '{"k": 1}', drop=True)


def test_a_file_replaces_the_documents_and_keeps_the_rules(load, database):
    caseless = {"locale": "en", "strength": 2}
    orders = database.create_collection("orders", validator={"mail": {"$type": "string"}}, collation=caseless)
    orders.create_index("mail", unique=True)
    orders.create_index("seen", expireAfterSeconds=3600)
    orders.create_index("code", collation={"locale": "simple"})
    orders.insert_one({"mail": "old"})
    rules = orders.options(), orders.index_information()

    for lines in (['{"mail": "a"}', '{"mail": "A"}'], ['{"mail": 1}']):
        with pytest.raises(ShardlabError, match=r"was not dropped.*--reset-schema"):
            load(*lines, drop=True)
    with pytest.raises(ShardlabError, match=r"unique index.*--reset-schema"):
        load('{"mail": "a", "k": 1}', drop=True, key=ShardKey.parse("k"))
    assert orders.distinct("mail") == ["old"]

    assert load('{"mail": "new"}', drop=True).complete
    assert (orders.distinct("mail"), (orders.options(), orders.index_information())) == (["new"], rules)
    load('{"mail": 1}', drop=True, reset_schema=True)
    assert (orders.options(), list(orders.index_information())) == ({}, ["_id_"])


def test_a_dump_without_its_metadata_keeps_the_rules_too(database, tmp_path):
    database.orders.create_index("mail", unique=True)
    (tmp_path / database.name).mkdir()
    (tmp_path / database.name / "orders.bson").write_bytes(bson.encode({"_id": 1}))
    loader.restore(database.client, loader.PreviewedDump(tmp_path), drop=True)
    assert database.orders.distinct("_id") == [1] and database.orders.index_information()["mail_1"]["unique"]


@pytest.mark.parametrize(
    "text",
    [
        '{"data": [{"a": 1}, {"a": 2}], "page": 1}',
        '{"data": []}',
        '{"result": {"items": [{"a": 1}]}}',
        '{"ann": {"a": 1}, "bob": {"a": 2}}',
    ],
)
def test_one_document_that_wraps_the_records_replaces_nothing(load, database, text):
    database.orders.insert_many({} for _ in range(3))
    with pytest.raises(ShardlabError, match="seems to wrap the records"):
        load(text, drop=True)
    assert database.orders.count_documents({}) == 3
    assert load('{"_id": 1, ' + text[1:], drop=True).dropped


def test_of_two_loads_at_once_one_stays(client, database, namespace, tmp_path):
    both_have_begun = threading.Barrier(2, timeout=60)

    class InStep(Progress):
        def bar(self, *arguments):
            both_have_begun.wait()
            return super().bar(*arguments)

    def load(name):
        (tmp_path / name).write_text(f'{{"from": "{name}"}}\n' * 100)
        source = PreviewedFile(tmp_path / name, ReadOptions())
        return loader.load(client, source, namespace, drop=True, progress=InStep())

    assert all(result.complete for result in side_by_side(load, ["a.jsonl", "b.jsonl"]))
    assert (database.orders.count_documents({}), len(database.orders.distinct("from"))) == (100, 1)
    assert database.list_collection_names() == ["orders"]


def test_with_nothing_to_replace_the_good_records_are_kept(load, database):
    result = load('{"_id": 1}', '{"_id": 1}', drop=True)
    assert (result.written, result.dropped, database.orders.count_documents({})) == (1, False, 1)
    assert "shardlab_load" not in result.problems[0].reason


def test_another_key_takes_the_old_one_s_zones_with_it(load, state):
    assert load('{"_id": 1, "n": 2}', drop=True, key=ShardKey.parse("n:hashed")).dropped
    assert state() == {
        "documents": [{"_id": 1, "n": 2}],
        "indexes": ["_id_", "day_1", "k_1", "n_hashed"],
        "key": ShardKey.parse("n:hashed"),
        "zones": [],
        "collections": ["orders"],
    }


def test_zones_come_back_if_the_swap_is_refused(database, load, state, monkeypatch):
    before, record = state(), destinations.temporary

    def lose_the_copy(*arguments):
        for name in set(database.list_collection_names()) - {"orders"}:
            database.drop_collection(name)
        return record(*arguments)

    monkeypatch.setattr(destinations, "temporary", lose_the_copy)
    with pytest.raises(ShardlabError, match="refused to replace"):
        load('{"n": 1}', drop=True, key=ShardKey.parse("n"))
    assert state() == before


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT, signal.SIGHUP])
def test_a_killed_load_replaces_nothing_and_its_copy_is_removed(database, namespace, state, tmp_path, ending):
    before = state()
    (tmp_path / "a.jsonl").write_text('{"k": 1}\n' * 2_000_000)
    words = ("load", tmp_path / "a.jsonl", "--collection", str(namespace), "--drop", "--name", "shared")

    def is_writing():
        copies = set(database.list_collection_names()) - {"orders"}
        return any(database[name].find_one() for name in copies)

    with subprocess.Popen([SHARDLAB, *words], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(is_writing, "the load to start", seconds=60)
        finally:
            process.send_signal(ending)
    assert state()["documents"] == before["documents"]
    succeeds("status", "--name", "shared")
    assert state() == before


def test_a_time_series_is_not_replaced_by_a_file(load, database):
    database.create_collection("orders", timeseries={"timeField": "at"})
    with pytest.raises(ShardlabError, match="is a time series"):
        load("{}", drop=True)
    assert "timeseries" in database.orders.options()


def test_a_record_that_spoils_its_batch_costs_only_itself(load, database):
    result = load(*["{}"] * 50, UNPARSABLE, "{}", UNPARSABLE, "{}")
    assert [(problem.line, problem.kind) for problem in result.problems] == [(51, "refused"), (53, "refused")]
    assert (result.written, result.unconfirmed, result.stopped) == (52, 0, None)
    assert database.orders.count_documents({}) == 52


def test_the_cache_is_larger_only_while_a_load_lasts(lab):
    with lab.shard_client(lab.shard_names[0]) as node:

        def cache_mb():
            return node.admin.command("serverStatus")["wiredTiger"]["cache"]["maximum bytes configured"] >> 20

        usual = cache_mb()
        with room_for(300 * 2**20, [node], SILENT):
            assert cache_mb() == 300
        with room_for(2**20, [node], SILENT):
            assert cache_mb() == usual
        assert cache_mb() == usual
