"""The routing rule, the schema's judge and time series, on the other versions and on a config shard."""

import pytest
from pymongo import MongoClient

from integration.test_key_ranges import bounds_of, disagreements
from integration.test_load_dump import contents, make_shop, mongodump
from integration.test_rekeying import check_time_series_is_resharded
from integration.test_schemas import check_copies, check_time_series, misjudged
from shardlab import Cluster, ShardlabError
from shardlab.common.connections import Namespace
from shardlab.keys.shard_key import ShardKey
from shardlab.partitioning import plan_partitions
from shardlab.sharding.chunks import spread
from shardlab.sharding.collections import shard_collection
from shardlab.sharding.rekeying import reshard_operation
from shardlab.sharding.rekeying.key_change import reshard
from shardlab.sharding.schemas import read_schema
from support import refuses, reports


def check_reshard_is_finished(lab, client, monkeypatch):
    """7.0 reshards a key of two values into one chunk, and then spreads it. A kill may come in between."""
    namespace, key = Namespace("rekey", "things"), ShardKey.parse("half")
    shard_collection(client, namespace, ShardKey.parse("n"))
    namespace.on(client).insert_many({"n": n, "half": n % 2} for n in range(200))
    with monkeypatch.context() as patch:
        patch.setattr(reshard_operation, "spread_in_runs", lambda *arguments, is_lab: None)
        first = reshard(client, namespace, key, connect=lab.shard_client, force=True)
    again = reshard(client, namespace, key, connect=lab.shard_client, force=True)
    assert again.after.documents_by_shard == {"shard1": 100, "shard2": 100}
    assert again.changed == (first.after.documents_by_shard != again.after.documents_by_shard)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["7.0", "8.3"])
def test_other_versions_agree(version, monkeypatch):
    with Cluster.start(profile="ci", runtime="native", mongo_version=version) as lab, lab.client() as client:
        assert misjudged(client.schemas) == []
        check_time_series(client.series)
        check_copies(client.copies)
        check_reshard_is_finished(lab, client, monkeypatch)
        if version == "7.0":
            with pytest.raises(ShardlabError, match=r"time series needs MongoDB 8\.0\.10 or later"):
                check_time_series_is_resharded(lab, client.resharded)
            assert "needs MongoDB 8.0 or later, and this is 7.0" in refuses("unshard", "--uri", lab.uri)
        else:
            check_time_series_is_resharded(lab, client.resharded)
        key, namespace = ShardKey.parse("a,b"), Namespace("rule", "things")
        shard_collection(client, namespace, key)
        spread(client, namespace, bounds_of(key))
        # 7.0 also asks for `undefined`, which has a chunk of its own here.
        assert disagreements(client, namespace, key, with_null=version != "7.0") == []


@pytest.mark.slow
def test_a_time_series_in_the_form_of_9_0_is_placed_resharded_and_restored(lab, tmp_path):
    with lab.client() as old:
        make_shop(old.dumped_shop)
        dumped, dump = contents(old.dumped_shop)["series"], mongodump(lab.uri, tmp_path / "dump", "folder")
        old.drop_database("dumped_shop")
    viewless = ["featureFlagCreateViewlessTimeseriesCollections=true"]
    settings = {"profile": "ci", "runtime": "native", "mongo_version": "8.3", "set_parameter": viewless}
    with Cluster.start(**settings) as new, new.client() as client:
        check_time_series(client.series)
        assert not [name for name in client.series.list_collection_names() if "buckets" in name]
        check_time_series_is_resharded(new, client.resharded)
        words = ("load", dump, "--collection", "dumped_shop.series", "--name", new.name)
        for flags in (["--drop"], ["--drop", "--key", "m"], ["--drop"]):
            assert reports(*words, *flags)["written"] == 2
            assert contents(client.dumped_shop)["series"][2] == dumped[2]
        assert client.dumped_shop.list_collection_names() == ["series"]


@pytest.mark.slow
def test_a_config_shard_holds_chunks_and_a_login_limits_what_is_seen():
    with (
        Cluster.start(profile="ci", runtime="native", config_shard=True, auth=True) as lab,
        lab.client() as client,
    ):
        check_time_series(client.series)
        things = Namespace("app", "things")
        things.on(client).insert_many({"k": n, "pad": "x" * 1000} for n in range(3000))
        spread_over = shard_collection(
            client, things, ShardKey.parse("k"), presplit=True, is_lab=True
        ).distribution
        assert spread_over.documents_by_shard == {"config": 1500, "shard1": 1500}

        flags = ("--collection", things, "--partitioner", "split-vector", "--size-mb", 1, "--uri", lab.uri)
        assert reports("partition", *flags)["partitioner"] == "split-vector"
        assert (
            "pass a shard_connector" in plan_partitions(things.on(client), "split-vector", size_mb=1).notes[0]
        )

        for user, roles, indexes, unseen in (
            ("reader", [{"role": "read", "db": "app"}], 2, 0),
            ("nobody", [], 0, 2),
        ):
            client.admin.command("createUser", user, pwd="secret", roles=roles)
            with MongoClient(*client.address, username=user, password="secret") as limited:
                schema = read_schema(limited, things)
            assert (len(schema.indexes), len(schema.unseen)) == (indexes, unseen)
