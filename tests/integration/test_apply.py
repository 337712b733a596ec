import pytest

from shardlab import ShardlabError
from shardlab.common.connections import Namespace
from shardlab.harness.throw_away_lab import rehearsal_lab
from shardlab.keys.order import hashed
from shardlab.progress import Progress
from shardlab.sharding import zones
from shardlab.sharding.applying import apply_plan
from shardlab.sharding.chunks import list_chunks
from shardlab.sharding.collections import current_key
from shardlab.sharding.explain import explain_find
from shardlab.sharding.plan_file import PlanFile, PlannedCollection, read_plan
from shardlab.sharding.steps.group_starts import ZONE_PREFIX
from support import refuses, reports

SHOP = """
collections:
  shop.orders:
    key: tenant:hashed,number:1
    unique_indexes: ["tenant:1,number:1"]
    indexes: ["placed:-1"]
  shop.tenants:
    key: _id:hashed
  shop.events:
    key: day:1
    split_at: [2025-01-01]
  shop.counters:
    leave: small
together:
  - collections: [shop.orders, shop.tenants]
"""


@pytest.fixture
def written(tmp_path, client, database):
    def write(text):
        path = tmp_path / "plan.yaml"
        path.write_text(text.replace("shop.", f"{database.name}."))
        return path

    yield write
    for shard in ("shard1", "shard2"):
        zones.remove_zone(client, ZONE_PREFIX + shard)


def shards_of(collection, query):
    return explain_find(collection.database.client, Namespace.parse(collection.full_name), query).shards


def assert_together(database, tenants):
    homes = [shards_of(database.tenants, {"_id": tenant}) for tenant in tenants]
    assert homes == [shards_of(database.orders, {"tenant": tenant}) for tenant in tenants]
    assert {tuple(home) for home in homes} == {("shard1",), ("shard2",)}


def test_a_plan_is_checked_applied_and_can_be_repeated(client, database, written):
    database.orders.insert_many({"tenant": n % 30, "number": n} for n in range(300))
    plan = written(SHOP)
    dry = reports("apply", plan, "--dry-run", "--name", "shared")
    assert dry["not_checked"] == [] and dry["collections"][0]["steps"] == [
        "build the index placed:-1 (long)",
        "build the unique index tenant:1,number:1 (long)",
        "build the index tenant:hashed,number:1 (long)",
        "shard it on tenant:hashed,number:1",
        "pin its ranges to its group's zones",
        "move its chunks to its group's shards (long, blocks writes at each move)",
    ]
    assert database.list_collection_names() == ["orders"] and not zones.list_zones(client)

    first = reports("apply", plan, "--skip-rehearsal", "--name", "shared")
    assert [each["steps"] for each in first["collections"]] == [each["steps"] for each in dry["collections"]]
    assert [each["kind"] for each in first["not_checked"]] == ["rehearsal"]
    assert first["changed"] and [each["action"] for each in first["collections"]] == ["shard"] * 3 + ["leave"]
    assert_together(database, range(8))
    assert database.orders.index_information()["tenant_1_number_1"]["unique"]
    assert shards_of(database.events, {}) == ["shard1", "shard2"]
    assert [len(zone.ranges) for zone in zones.list_zones(client)] == [2, 2]
    assert database.orders.count_documents({}) == 300
    assert not apply_plan(client, read_plan(plan), spread=True, is_lab=True).changed

    assert apply_plan(client, read_plan(written(SHOP.partition("together")[0]))).changed
    assert not any(zone.ranges for zone in zones.list_zones(client))


def test_every_problem_is_told_and_nothing_changes(client, database, written):
    database.orders.insert_many([{"tenant": 1, "number": 1}, {"tenant": 1, "number": 1}])
    database.events.create_index("mail", unique=True, sparse=True)
    with pytest.raises(ShardlabError, match=r"(?s)2 documents have.*unique index, mail_1"):
        apply_plan(client, read_plan(written(SHOP)))
    assert sorted(database.list_collection_names()) == ["events", "orders"]
    assert list(database.orders.index_information()) == ["_id_"]
    assert current_key(client, Namespace(database.name, "orders")) is None


def test_for_tests_a_plan_moves_to_their_database_and_leaves_no_zone(client, database, tmp_path):
    path = tmp_path / "plan.yaml"
    path.write_text("""
collections:
  shop.orders: {key: "tenant:1,number:1"}
  crm.tenants: {key: _id}
  shop.readings: {key: device, create: {timeseries: {timeField: t, metaField: device}}}
together:
  - {collections: [shop.orders, crm.tenants], split_at: [3]}
""")
    apply_plan(client, read_plan(path).in_database(database.name), for_tests=True)
    assert_together(database, [2, 3])
    assert shards_of(database.readings, {"device": 1}) != shards_of(database.readings, {"device": 2})
    assert "timeseries" in database.readings.options()
    assert not zones.list_zones(client)


def plan_of(database, **collections):
    return PlanFile(
        collections={
            f"{database.name}.{name}": PlannedCollection(**each) for name, each in collections.items()
        }
    )


def test_each_shard_gets_one_run_of_ranges_also_under_a_constant_first_field(client, database):
    database.logs.insert_many({"env": "prod", "user": n} for n in range(400))
    points = [{"a": 1, "b": b} for b in range(5)]
    plan = plan_of(database, logs={"key": "env:1,user:hashed"}, cut={"key": "a,b", "split_at": points})
    logs, _ = apply_plan(client, plan, spread=True).collections
    assert min(logs.distribution.documents_by_shard.values()) > 150
    holders = [chunk.shard for chunk in list_chunks(client, Namespace(database.name, "cut"))]
    assert holders == [holders[0]] * 3 + [holders[-1]] * 3 and holders[0] != holders[-1]


def test_a_step_that_fails_is_accounted_for_and_the_next_run_goes_on(client, database):
    class DuplicateArrives(Progress):
        def say(self, message):
            if "mail_1" in message:
                database.users.insert_one({"_id": "late", "mail": 1})

    database.users.insert_one({"mail": 1})
    plan = plan_of(database, users={"key": "mail", "indexes": ["name"], "unique_indexes": ["mail"]})
    account = r"(?s)Done:.*name:1.*not finished:.*mail:1.*Not done:.*shard it.*run the same command again"
    with pytest.raises(ShardlabError, match=account):
        apply_plan(client, plan, progress=DuplicateArrives())
    database.users.delete_one({"_id": "late"})
    steps = apply_plan(client, plan).collections[0].steps
    assert steps == ["build the unique index mail:1 (long)", "shard it on mail:1"]


def test_a_near_name_and_a_lab_that_cannot_start_are_pointed_out(client, database):
    database.orders.insert_one({})
    plan = plan_of(database, ordres={"key": "a"}, users={"key": "a"})
    dry = apply_plan(client, plan, dry_run=True, start_lab=lambda version: rehearsal_lab("6.0"))
    assert [len(each.warnings) for each in dry.collections] == [1, 0]
    assert f"{database.name}.orders does" in dry.collections[0].warnings[0]
    assert "No server has judged" in dry.not_checked[0].why


RANGED = """
collections:
  shop.orders: {key: "tenant:1,number:1"}
  shop.tenants: {key: _id}
together:
  - collections: [shop.orders, shop.tenants]
"""


def fill_tenants(database, tenants):
    database.tenants.insert_many({"_id": tenant} for tenant in tenants)
    database.orders.insert_many({"tenant": tenant, "number": n} for tenant in tenants for n in range(5))


def starts_of(collection):
    chunks = list_chunks(collection.database.client, Namespace.parse(collection.full_name))
    return [next(iter(chunk.min.values())) for chunk in chunks[1:]]


def test_a_group_without_split_points_is_cut_by_its_data_and_stays_so(client, database, written):
    plan = read_plan(written(RANGED))
    empty = apply_plan(client, plan, spread=True, is_lab=True)
    assert all("lies on one shard" in applied.warnings[-1] for applied in empty.collections)
    assert not apply_plan(client, plan, spread=True, is_lab=True).changed

    fill_tenants(database, range(100, 140))
    apply_plan(client, plan, spread=True, is_lab=True)
    assert starts_of(database.orders) == starts_of(database.tenants) == [120]
    assert_together(database, [119, 120])

    fill_tenants(database, range(140, 160))
    assert not apply_plan(client, plan, spread=True, is_lab=True).changed


def test_a_group_is_cut_by_the_bytes_of_all_its_collections(client, database, written):
    database.orders.insert_many({"tenant": n, "number": 1} for n in range(40))
    database.tenants.insert_many({"_id": n, "logo": "x" * 50_000} for n in range(30, 40))
    apply_plan(client, read_plan(written(RANGED)), spread=True, is_lab=True)
    assert starts_of(database.orders) == starts_of(database.tenants) == [35]


def test_for_tests_a_dropped_collection_is_cut_like_the_rest_of_its_group(client, database, written):
    plan = read_plan(written(RANGED))
    apply_plan(client, plan, for_tests=True)
    assert_together(database, [1, 2, "a", "z"])
    guessed = starts_of(database.orders)
    fill_tenants(database, range(100, 140))
    database.tenants.drop()
    apply_plan(client, plan, for_tests=True)
    assert starts_of(database.tenants) == starts_of(database.orders) == guessed


def test_a_hashed_key_with_frequent_values_is_cut_by_its_data(client, database):
    tenants = [n for n in range(40) if hashed(n) > 0][:4]  # Equal ranges would put them all on one shard.
    database.logs.insert_many({"tenant": tenant} for tenant in tenants for _ in range(100))
    plan = plan_of(database, logs={"key": "tenant:hashed"})
    [logs] = apply_plan(client, plan, spread=True).collections
    assert logs.distribution.documents_by_shard == {"shard1": 200, "shard2": 200}
    assert not apply_plan(client, plan, spread=True).changed


def test_a_cluster_with_none_of_the_collections_is_taken_for_the_wrong_one(lab, database, written):
    words = ("apply", written(SHOP), "--skip-rehearsal", "--uri", lab.uri)
    assert "none of the plan's collections" in refuses(*words)
    assert database.list_collection_names() == []
    assert reports(*words, "--create")["changed"]
