"""Dumps made by the real mongodump, read and restored."""

import json
import shutil
import subprocess
from datetime import datetime

import bson
import pytest

from conda_tools import conda_tool
from shardlab import Cluster
from shardlab.common.connections import Namespace
from shardlab.data import loader
from shardlab.data.readers.dumps import open_dump, schema_beside
from shardlab.data.server_cache import room_for
from shardlab.data.sources import PreviewedDump
from shardlab.errors import ShardlabError
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import SILENT
from shardlab.sharding.collections import current_key
from support import refuses, reports

pytestmark = pytest.mark.slow

ODD, LONG = "a/b c+%é", "é" * 80
FORMS = {
    "folder": ["--out=%s"],
    "gzipped folder": ["--out=%s", "--gzip"],
    "archive": ["--archive=%s"],
    "gzipped archive": ["--archive=%s", "--gzip"],
}


def make_shop(shop):
    shop.orders.insert_many({"_id": n, "tenant": n % 7, "number": n} for n in range(300))
    shop.orders.create_index(["tenant", "number"], unique=True, name="one_number")
    shop.orders.create_index("paid", expireAfterSeconds=60, partialFilterExpression={"number": {"$gt": 1}})
    shop.orders.create_index([("note", "text")], weights={"note": 3})
    shop.command("collMod", "orders", validator={"note": {"$regex": "^a", "$ne": "ab"}})
    shop.create_collection("names", collation={"locale": "fr"}).create_index(
        "a", collation={"locale": "simple"}
    )
    shop.create_collection("log", capped=True, size=4096).insert_many({"_id": n} for n in (3, 1, 2))
    shop.create_collection("clustered", clusteredIndex={"key": {"_id": 1}, "unique": True}).insert_one(
        {"_id": 1}
    )
    shop.create_collection("recent", viewOn="orders", pipeline=[{"$match": {"number": 299}}])
    shop.create_collection(
        "series", timeseries={"timeField": "at", "metaField": "m"}, expireAfterSeconds=10**9
    )
    shop.series.insert_many({"_id": n, "at": datetime(2025, 1, 1, 0, n), "m": n % 2} for n in range(9))
    shop.series.create_index("v")
    for name in (ODD, LONG):
        shop[name].insert_one({"_id": name})


def contents(database):
    found = {}
    for entry in database.list_collections(filter={"name": {"$not": {"$regex": "^system"}}}):
        collection = database[entry["name"]]
        indexes = {} if entry["type"] == "view" else collection.index_information()
        documents = collection.find() if entry["options"].get("capped") else collection.find().sort("_id")
        found[entry["name"]] = (entry["options"], indexes, list(documents))
    return found


def mongodump(uri, path, form):
    words = [word.replace("%s", str(path)) for word in FORMS[form]]
    tool = conda_tool("mongo-tools", "mongodump")
    subprocess.run([tool, f"--uri={uri}", "--quiet", "--db=dumped_shop", *words], check=True, timeout=120)
    return path


@pytest.fixture(scope="module")
def dumped(lab, client, tmp_path_factory):
    """Each form of dump, and what the database held."""
    make_shop(client.dumped_shop)
    folder = tmp_path_factory.mktemp("dumps")
    found = {form: mongodump(lab.uri, folder / form, form) for form in FORMS}, contents(client.dumped_shop)
    client.drop_database("dumped_shop")
    return found


@pytest.fixture
def shop(client, dumped):
    yield client.dumped_shop
    client.drop_database("dumped_shop")


@pytest.mark.parametrize("form", FORMS)
def test_every_form_holds_the_same(dumped, form):
    paths, held = dumped
    dump = open_dump(paths[form])
    assert {each.collection: schema.options for each, schema in dump.collections.items()} == {
        name: options for name, (options, _, _) in held.items()
    }
    counts = {each.collection: size.documents for each, size in dump.sizes().items()}
    assert counts == {name: len(documents) for name, (_, _, documents) in held.items()} | {
        "recent": 0,
        "series": 2,
    }
    assert "series" not in {each.collection for each, _ in dump.documents()}


def test_a_lone_file_has_its_schema_beside_it(dumped):
    schema = schema_beside(dumped[0]["gzipped folder"] / "dumped_shop" / "orders.bson.gz")
    assert [index.name for index in schema.binding_indexes] == ["one_number"]


def test_a_dump_is_restored_and_then_replaced(lab, shop, dumped):
    paths, held = dumped
    result = reports("load", paths["folder"], "--uri", lab.uri)
    assert (result["written"], result["collection"], len(result["collections"])) == (308, None, 8)
    assert contents(shop) == held
    shop.series.insert_one({"at": datetime(2025, 6, 1)})
    shop.names.insert_one({})
    shop.command("collMod", "recent", viewOn="names", pipeline=[])
    shop.log.drop()
    assert reports("load", paths["gzipped archive"], "--drop", "--name", "shared")["dropped"]
    assert contents(shop) == held
    assert not [name for name in shop.list_collection_names() if "shardlab" in name]


def test_expired_documents_stop_a_restore_until_they_are_kept_or_given_up(lab, shop, tmp_path):
    shop.visits.insert_one({"_id": 1, "at": datetime(2020, 1, 1)})
    shop.create_collection("series", timeseries={"timeField": "at"}).insert_one({"at": datetime(2020, 1, 1)})
    dump = mongodump(lab.uri, tmp_path, "folder")
    shop.client.drop_database(shop)
    # Written into the dump, since the server would have deleted the documents.
    for name in ("visits", "series"):
        described = dump / shop.name / f"{name}.metadata.json"
        metadata = json.loads(described.read_text())
        if name == "visits":
            metadata["indexes"].append({"key": {"at": 1}, "name": "ttl", "expireAfterSeconds": 60})
        else:
            metadata["options"]["expireAfterSeconds"] = 60
        described.write_text(json.dumps(metadata))
        one = ("--collection", f"{shop.name}.{name}")
        assert "--expired keep" in refuses("load", dump, *one, "--uri", lab.uri)
    assert not shop.list_collection_names()

    assert reports("load", dump, "--expired", "keep", "--uri", lab.uri)["written"] == 2
    assert shop.visits.index_information()["ttl"]["expireAfterSeconds"] > 60 * 365 * 86400
    assert "expireAfterSeconds" not in shop.series.options()

    reports("load", dump, "--expired", "delete", "--drop", "--uri", lab.uri)
    assert shop.visits.index_information()["ttl"]["expireAfterSeconds"] == 60


def test_a_dump_with_users_old_index_options_and_a_collection_in_admin(lab, client, shop, tmp_path):
    indexes = [
        {"key": {"a": 1}, "name": "a", "unique": 1, "safe": True, "w": 1, "sparse": None, "ns": "old.c"},
        {"key": {"b": ""}, "name": "b", "expireAfterSeconds": "never", "hidden": 0},
    ]
    for name in ("dumped_shop/c", "dumped_shop/$admin.system.users", "admin/dumped_jobs"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.bson").write_bytes(bson.encode({"_id": 1}))
    metadata = {"options": {"create": "old", "flags": 1}, "indexes": indexes}
    (tmp_path / "dumped_shop/c.metadata.json").write_text(json.dumps(metadata))
    try:
        result = reports("load", tmp_path, "--uri", lab.uri)
        assert client.admin.dumped_jobs.find_one() == shop.c.find_one() == {"_id": 1}
    finally:
        client.admin.dumped_jobs.delete_many({})  # A sharded cluster drops nothing there.
    assert result["left_aside"] == ["dumped_shop.$admin.system.users"] and "safe, w" in str(
        result["warnings"]
    )
    assert shop.list_collection_names() == ["c"]
    built = shop.c.index_information()
    assert built["a"]["unique"] and built["b"]["key"] == [("b", 1)]
    assert "admin.dumped_jobs is not" in str(
        reports("load", tmp_path, "--uri", lab.uri, "--drop")["warnings"]
    )
    assert not [name for name in client.admin.list_collection_names() if "shardlab" in name]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
@pytest.mark.parametrize("form", ["archive", "gzipped archive"])
def test_an_archive_that_a_shell_saved_as_text_is_named_as_that(dumped, form, encoding, tmp_path):
    (tmp_path / "dump").write_bytes(dumped[0][form].read_bytes().decode("cp437").encode(encoding))
    with pytest.raises(ShardlabError, match="saved this dump as text"):
        open_dump(tmp_path / "dump")


def test_so_is_one_collection_s_file(dumped, tmp_path):
    saved = (
        (dumped[0]["folder"] / "dumped_shop" / "orders.bson").read_bytes().decode("cp437").encode("utf-16")
    )
    (tmp_path / "orders.bson").write_bytes(saved)
    assert "UTF-16" in refuses("load", tmp_path / "orders.bson", "--collection", "a.b")


def test_one_collection_is_restored_sharded(client, shop, dumped):
    orders = Namespace("dumped_shop", "orders")
    source = PreviewedDump(dumped[0]["archive"], collection=orders)
    with pytest.raises(ShardlabError, match="unique index, one_number"):
        source.check_key(ShardKey.parse("number"))
    assert loader.restore(client, source, key=ShardKey.parse("tenant,number")).complete
    assert contents(shop) == {"orders": dumped[1]["orders"]}
    assert current_key(client, orders) == ShardKey.parse("tenant,number")


def test_an_index_that_cannot_be_built_is_reported_and_the_others_are_built(client, shop, dumped):
    shop.orders.insert_one({"tenant": 0, "number": 0})
    source = PreviewedDump(dumped[0]["folder"], collection=Namespace("dumped_shop", "orders"))
    result = loader.restore(client, source)
    assert not result.complete and "one_number" in result.not_built[0]
    assert result.collections[0].indexes == ["paid_1", "note_text"]


def test_a_damaged_archive_replaces_nothing(lab, shop, dumped, tmp_path):
    shop.orders.insert_one({"_id": "precious"})
    whole = dumped[0]["archive"].read_bytes()
    changed = whole.replace(b"number\0\x07\0\0\0", b"number\0\x08\0\0\0")
    for content, cause in ((whole[:-70], "cut short"), (changed, "checksum")):
        (tmp_path / "archive").write_bytes(content)
        assert cause in refuses("load", tmp_path / "archive", "--drop", "--uri", lab.uri)
        assert list(shop.orders.find()) == [{"_id": "precious"}]
    assert set(contents(shop)) == {"orders"}


def test_a_folder_that_lacks_files_says_so(client, shop, dumped, tmp_path):
    folder = shutil.copytree(dumped[0]["folder"] / "dumped_shop", tmp_path / "dumped_shop")
    (folder / "log.bson").unlink()
    (folder / "orders.metadata.json").unlink()
    (folder / "._orders.bson").write_bytes(b"what macOS adds")
    no_data, no_metadata = open_dump(folder).warnings
    assert "shop.log is read as empty" in no_data and "indexes and options are unknown" in no_metadata
    shop.log.insert_one({})
    with pytest.raises(ShardlabError, match=r"no \.bson file for dumped_shop\.log"):
        loader.restore(client, PreviewedDump(folder), drop=True)


@pytest.mark.parametrize("version", ["7.0", "8.3"])
def test_other_versions(version, tmp_path):
    with (
        Cluster.start(profile="ci", runtime="native", mongo_version=version, shards=1) as cluster,
        cluster.client() as client,
    ):
        make_shop(client.dumped_shop)
        held = contents(client.dumped_shop)
        source = PreviewedDump(mongodump(cluster.uri, tmp_path / "archive", "archive"))
        client.dumped_shop.series.delete_many({})
        assert loader.restore(client, source, drop=True).complete
        assert contents(client.dumped_shop) == held
        with cluster.shard_client("shard1") as node, room_for(300 * 2**20, [node], SILENT):
            cache = node.admin.command("serverStatus")["wiredTiger"]["cache"]
            assert cache["maximum bytes configured"] == 300 * 2**20
