"""`apply` with unsharded collections that the plan gives places."""

import sys
from datetime import UTC, datetime

import pytest

from shardlab import Cluster, ShardlabError
from shardlab.common.connections import Namespace
from shardlab.harness.emptying import empty, read_setup
from shardlab.harness.planned import apply_for_tests
from shardlab.sharding.applying import apply_plan
from shardlab.sharding.catalog import primary_shard
from shardlab.sharding.explain import explain_find
from shardlab.sharding.plan_file import PlanFile, PlannedCollection, write_plan
from support import reports, shardlab


def placing(database, **places):
    return PlanFile(
        collections={
            f"{database.name}.{name}": PlannedCollection(leave="small", place=place)
            for name, place in places.items()
        }
    )


def shards_of(database, *names):
    """As mongos routes a read."""
    routes = (explain_find(database.client, Namespace(database.name, name), {}) for name in names)
    return [shard for route in routes for shard in route.shards]


def test_a_missing_database_is_created_as_the_plan_wants_it(client, database):
    plan = placing(database, b=2, a=1, c=2, untouched=None)
    done = apply_plan(client, plan)
    assert [applied.steps for applied in done.collections] == [
        ["create it", "put it on shard2"],
        ["create its database on shard1", "create it"],
        ["create it", "put it on shard2"],
        [],
    ]
    assert shards_of(database, "a", "b", "c") == ["shard1", "shard2", "shard2"]
    assert [applied.shard for applied in done.collections] == ["shard2", "shard1", "shard2", None]
    assert not apply_plan(client, plan).changed


def test_for_tests_empty_collections_keep_their_indexes_and_their_database_can_be_reused(client, database):
    client.admin.command("enableSharding", database.name, primaryShard="shard2")
    database.a.create_index("mail", unique=True)
    database.create_collection("series", timeseries={"timeField": "at"})
    database.create_collection("capped", capped=True, size=4096)
    database.create_collection("other")
    plan = placing(database, a=1, b=2, series=3, capped=3)
    plan.collections[f"{database.name}.sharded"] = PlannedCollection(key="k:hashed")
    apply_for_tests(client, plan)
    when_new = read_setup(database)
    database.a.insert_one({"mail": 1})
    assert empty(database, when_new)
    assert shards_of(database, "a", "b", "series", "capped") == ["shard1", "shard2", "shard1", "shard1"]
    assert primary_shard(client, database.name) == "shard2" and shards_of(database, "other") == ["shard2"]
    assert database.a.index_information()["mail_1"]["unique"]
    again = apply_plan(client, plan)
    assert not again.changed and "3 places and the cluster 2 shards" in again.collections[0].warnings[0]


def test_the_smaller_collection_moves_after_a_rehearsal(client, database, tmp_path):
    client.admin.command("enableSharding", database.name, primaryShard="shard1")
    database.create_collection("small", timeseries={"timeField": "at"}).insert_one({"at": datetime.now(UTC)})
    database.large.insert_many({"n": n} for n in range(100))
    plan = placing(database, small=1, large=2)
    assert "five minutes" in apply_plan(client, plan, for_tests=True).collections[0].warnings[0]
    write_plan(plan, tmp_path / "plan.yaml")
    done = reports("apply", tmp_path / "plan.yaml", "--name", "shared")
    assert [applied["steps"] for applied in done["collections"]] == [["move it to shard2 (long)"], []]
    assert done["not_checked"] == []
    assert shards_of(database, "small", "large") == ["shard2", "shard1"]
    assert database.small.count_documents({}) == 1
    assert not apply_plan(client, plan).changed


def test_a_database_in_use_keeps_its_primary_shard_even_for_a_moment(client, database):
    client.admin.command("enableSharding", database.name, primaryShard="shard1")
    database.create_collection("a")
    dry = apply_plan(client, placing(database, a=1, b=2), dry_run=True)
    assert dry.collections[1].steps == ["create it", "move it to shard2 (long)"]


TRANSFER = """
import os, pymongo
client = pymongo.MongoClient(os.environ["MONGODB_URI"])
for other in "bc":
    with client.start_session() as session, session.start_transaction():
        for name in ("a", other):
            client["{database}"][name].insert_one({{}}, session=session)
"""


def test_the_audit_knows_that_a_transaction_over_two_places_crosses_shards(lab, database, tmp_path):
    write_plan(placing(database, a=2, b=2, c=4), tmp_path / "plan.yaml")
    flags = ("--attach", lab.name, "--plan", tmp_path / "plan.yaml", "--fail-on-scatter")
    result = shardlab("run", *flags, "--", sys.executable, "-c", TRANSFER.format(database=database.name))
    assert result.returncode == 0 and "1 of 2 transactions may cross shards" in result.stderr


def test_a_view_has_no_place(client, database):
    database.create_collection("recent", viewOn="orders", pipeline=[])
    with pytest.raises(ShardlabError, match="is a view"):
        apply_plan(client, placing(database, recent=1))


@pytest.fixture
def old():
    with Cluster.start(profile="ci", runtime="native", mongo_version="7.0") as lab, lab.client() as client:
        yield lab, client


@pytest.mark.slow
def test_before_8_only_a_whole_database_moves(old, tmp_path):
    lab, client = old
    database = client.shop
    client.admin.command("enableSharding", database.name, primaryShard="shard1")
    database.a.insert_many({"n": n} for n in range(100))
    with pytest.raises(ShardlabError, match="only a whole database can move"):
        apply_plan(client, placing(database, a=1, b=2))
    assert database.list_collection_names() == ["a"]
    assert (
        "stays" in apply_plan(client, placing(database, a=1, b=2), for_tests=True).collections[1].warnings[0]
    )

    tenant = client[f"{database.name}_tenant"]
    client.admin.command("enableSharding", tenant.name, primaryShard="shard1")
    tenant.a.insert_one({})
    tenant.unplanned.insert_one({})
    plan = PlanFile(collections=placing(database, a=2).collections | placing(tenant, a=1, b=1).collections)
    write_plan(plan, tmp_path / "plan.yaml")
    done = reports("apply", tmp_path / "plan.yaml", "--name", lab.name)
    _, moved, _ = done["collections"]
    assert "code 319" in moved["steps"][0] and "unplanned" in moved["warnings"][0] and not done["not_checked"]
    assert shards_of(tenant, "a", "b") == ["shard2"] * 2 and not apply_plan(client, plan).changed
