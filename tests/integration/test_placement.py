import json

import pytest
from bson import MaxKey, MinKey
from pymongo import ReadPreference
from pymongo.errors import OperationFailure
from pymongo.read_concern import ReadConcern

from shardlab import Cluster, ShardlabError
from shardlab.common.connections import Namespace
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding import balancer, zones
from shardlab.sharding.catalog import primary_shard, require_sharded
from shardlab.sharding.collections import shard_collection
from shardlab.sharding.distribution import distribution
from shardlab.sharding.edits import layout_edits, zone_edits
from shardlab.sharding.explain import explain_find
from support import refuses, reports, succeeds


@pytest.fixture
def sharded(client, database):
    def make(key, documents):
        namespace = Namespace(database.name, "things")
        shard_collection(client, namespace, ShardKey.parse(key))
        database.things.insert_many(documents)
        return namespace

    return make


def other_than(shard):
    return "shard2" if shard == "shard1" else "shard1"


def test_a_chunk_is_split_off_moved_and_moved_back(client, sharded):
    things = sharded("a,b", ({"a": n, "b": n} for n in range(100)))
    home = primary_shard(client, things.database)
    where = ("--collection", things, "--name", "shared")
    assert "70, MinKey" in succeeds("split", "--at", '{"a": 70}', *where)
    assert not layout_edits.split(client, things, at=[{"a": 70}]).changed

    moved = reports("move", "--at", '{"a": 99}', "--to", other_than(home), *where)
    assert [chunk["shard"] for chunk in moved["chunks"]] == [home, other_than(home)]
    assert distribution(client, things).documents_by_shard == {home: 70, other_than(home): 30}
    assert layout_edits.move(client, things, {"a": 70}, home).distribution.documents_by_shard[home] == 100
    with pytest.raises(ShardlabError, match="The shards are shard1, shard2"):
        layout_edits.move(client, things, {"a": 70}, "shard9")


@pytest.mark.parametrize("task", ["move", "shard", "apply", "together"])
def test_with_a_uri_a_move_leaves_its_orphans_for_open_cursors(lab, client, sharded, tmp_path, task):
    things = sharded("a", ({"a": n} for n in range(100)))
    plan = {"collections": {str(things): {"key": "a"}}}
    if task == "together":
        plan["collections"][f"{things}2"] = {"key": "a"}
        plan["together"] = [{"collections": list(plan["collections"])}]
    (tmp_path / "plan.yaml").write_text(json.dumps(plan))
    away = other_than(primary_shard(client, things.database))
    words = {
        "move": ("move", "--collection", things, "--at", '{"a": 1}', "--to", away),
        "shard": ("shard", "--collection", things, "--key", "a", "--presplit"),
    }.get(task, ("apply", tmp_path / "plan.yaml", "--presplit", "--skip-rehearsal"))
    try:
        succeeds(*words, "--uri", lab.uri)
        assert distribution(client, things).orphans == (100 if task == "move" else 50)
    finally:
        for shard in lab.shard_names:
            zones.remove_zone(client, f"together-on-{shard}")


@pytest.mark.slow
def test_a_range_cannot_return_to_its_orphans_and_the_message_says_when_it_can(lab, client, sharded):
    things = sharded("a", ({"a": n} for n in range(100)))
    home = primary_shard(client, things.database)
    words = ("move", "--collection", things, "--at", '{"a": 1}', "--uri", lab.uri, "--to")
    succeeds(*words, other_than(home))
    assert f"{home} still has orphans" in refuses(*words, home)


@pytest.mark.slow
def test_a_cursor_that_is_open_on_a_secondary_during_a_move_misses_nothing():
    with Cluster.start(profile="ci", runtime="native", members=2) as cluster, cluster.client(w=2) as client:
        client.app.things.insert_many({"a": n} for n in range(5000))
        cluster.shard("app.things", "a")
        secondary = client.app.things.with_options(
            read_preference=ReadPreference.SECONDARY, read_concern=ReadConcern("local")
        )
        cursor = secondary.find(batch_size=50)
        next(cursor)
        succeeds("shard", "--collection", "app.things", "--key", "a", "--presplit", "--uri", cluster.uri)
        assert 1 + sum(1 for _ in cursor) == 5000


def test_a_hashed_key_is_addressed_by_value(client, sharded):
    things = sharded("k:hashed", ({"k": f"user{n}"} for n in range(50)))
    (was,) = explain_find(client, things, {"k": "user7"}).shards
    assert layout_edits.split(client, things, at=[{"k": "user7"}]).changed
    layout_edits.move(client, things, {"k": "user7"}, other_than(was))
    assert explain_find(client, things, {"k": "user7"}).shards == [other_than(was)]


def test_a_chunk_too_big_to_move_needs_force(client, sharded):
    things = sharded("k", ({"k": 1, "ballast": "x" * 50_000} for _ in range(50)))
    away = other_than(primary_shard(client, things.database))
    with balancer.migrations_paused(client, things):
        assert not require_sharded(client, things).balanced_by_balancer
        balancer.set_collection_chunk_size(client, things, 1)
        with pytest.raises(ShardlabError, match="too few values"):
            layout_edits.split(client, things, parts=2)
        with pytest.raises(ShardlabError, match="--force"):
            layout_edits.move(client, things, {"k": 1}, away)
        assert (
            layout_edits.move(client, things, {"k": 1}, away, force=True).distribution.documents_by_shard[
                away
            ]
            == 50
        )
    assert require_sharded(client, things).balanced_by_balancer


@pytest.mark.slow
def test_a_zone_draws_its_documents_once_the_balancer_is_on(client, sharded):
    things = sharded("region,n", ({"region": "EU" if n < 30 else "US", "n": n} for n in range(100)))
    away, name = other_than(primary_shard(client, things.database)), things.database
    lab = ("--name", "shared")
    try:
        assert not reports("balancer", "off", *lab)["enabled"]
        pin = ("--collection", things, "--value", '{"region": "EU"}')
        assert '"EU", MaxKey' in succeeds("zone", "add", "--zone", name, "--shard", away, *pin, *lab)
        with pytest.raises(ShardlabError, match="the balancer is off"):
            balancer.wait_until_balanced(client, things)
        balancer.start_balancer(client)
        assert "nothing to move" in succeeds("balancer", "wait", "--collection", things, *lab)
        assert distribution(client, things).documents_by_shard[away] == 30
        assert name not in succeeds("zone", "remove", "--zone", name, *lab)
    finally:
        balancer.start_balancer(client)
        zones.remove_zone(client, name)


def test_a_refused_range_leaves_no_zone_behind(client, database):
    name = database.name
    everything = zones.ZoneRange(f"{name}.later", {"k": MinKey()}, {"k": MaxKey()})
    zone_edits.add_zone(client, name, ["shard1"], everything)
    try:
        with pytest.raises(OperationFailure):
            zone_edits.add_zone(
                client, name + "2", ["shard2"], zones.ZoneRange(f"{name}.later", {"k": 1}, {"k": 2})
            )
        with pytest.raises(ShardlabError, match="need a shard"):
            zone_edits.trim_zone(client, name, ["shard1"], None)
        ours = [zone for zone in zones.list_zones(client) if zone.name.startswith(name)]
        assert ours == [zones.Zone(name, ["shard1"], [everything])]
    finally:
        zones.remove_zone(client, name)


def test_one_collections_chunk_size_leaves_the_clusters_alone(sharded):
    things = sharded("k", [{"k": 1}])
    report = reports("balancer", "chunk-size", "--size-mb", 2, "--collection", things, "--name", "shared")
    assert (report["chunk_size_mb"], report["collections"][0]["chunk_size_mb"]) == (128, 2)
