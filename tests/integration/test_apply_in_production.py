"""`apply` and `load --drop` on a cluster with logins, a draining shard, and a run that was killed."""

import signal

import pytest
from pymongo import MongoClient, monitoring
from pymongo.errors import OperationFailure

from operations_support import await_progress, running
from shardlab import Cluster, ShardlabError
from shardlab.common.changes.making import server_parameters
from shardlab.common.connections import Namespace
from shardlab.common.waiting import wait_until
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding import applying, placing
from shardlab.sharding.applying import apply_plan
from shardlab.sharding.balancer import balancer_state
from shardlab.sharding.catalog import CONFIG_SET, copy_under_way, require_sharded
from shardlab.sharding.chunks import list_chunks, split_at
from shardlab.sharding.plan_file import PlanFile, PlannedCollection, Together, write_plan
from shardlab.sharding.rekeying.collection_copy import LAB_PARAMETERS
from shardlab.sharding.rekeying.key_change import reshard
from shardlab.sharding.steps.group_starts import ZONE_PREFIX
from shardlab.sharding.steps.privileges import Privileges
from shardlab.sharding.zones import list_zones, remove_zone
from support import refuses, reports

pytestmark = pytest.mark.slow

READS = [
    {"resource": {"db": "config", "collection": ""}, "actions": ["find"]},
    {"resource": {"cluster": True}, "actions": ["listShards"]},
]


@pytest.fixture(scope="module")
def secured():
    settings = {"profile": "ci", "runtime": "native", "shards": 3, "auth": True, "test_commands": True}
    with Cluster.start(**settings) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def client(secured):
    with secured.client() as client:
        yield client


def login(client, name, roles, privileges=()):
    client.admin.command("createRole", name, roles=roles, privileges=[*privileges])
    client.admin.command("createUser", name, pwd="secret", roles=[name])
    return "mongodb://{}:secret@{}:{}/".format(name, *client.address)


@pytest.mark.parametrize(
    ("roles", "actions", "lacks"),
    [
        (["read"], ["enableSharding"], "createCollection"),
        (["readWrite"], [], "enableSharding on test_"),
        (["readWrite"], ["enableSharding", "splitChunk"], "moveChunk"),
        (["readWrite"], ["enableSharding", "splitChunk", "moveChunk"], "enableSharding on the cluster"),
        (["readWrite", "clusterManager"], [], None),
    ],
)
def test_privileges_are_judged_as_the_server_judges_them(
    client, database, monkeypatch, roles, actions, lacks
):
    own = [{"resource": {"db": database.name, "collection": ""}, "actions": actions}] * bool(actions)
    roles = [{"role": role, "db": "admin" if "cluster" in role else database.name} for role in roles]
    series = PlannedCollection(
        key="a,t", indexes=["b"], create={"timeseries": {"timeField": "t", "metaField": "a"}}
    )
    collections = {f"{database.name}.one": PlannedCollection(key="a"), f"{database.name}.two": series}
    plan = PlanFile(collections=collections, together=[Together(collections=[*collections], split_at=[3])])
    with MongoClient(login(client, database.name, roles, READS + own)) as limited:
        if lacks is None:
            assert apply_plan(limited, plan).changed
            return
        with pytest.raises(ShardlabError, match=f"lacks the privilege {lacks}"):
            apply_plan(limited, plan)
        assert database.list_collection_names() == []
        monkeypatch.setattr(applying.Privileges, "read", lambda client: Privileges(None))
        with pytest.raises(ShardlabError) as unchecked:
            apply_plan(limited, plan)
    assert isinstance(unchecked.value.__cause__, OperationFailure) and unchecked.value.__cause__.code == 13


def test_a_user_who_cannot_see_the_key_replaces_only_what_has_none(secured, client, database, tmp_path):
    secured.shard(f"{database.name}.sharded", "k")
    database.plain.insert_one({})
    (tmp_path / "a.jsonl").write_text('{"k": 1}')
    uri = login(client, database.name, [{"role": "readWrite", "db": database.name}])
    words = ("load", tmp_path / "a.jsonl", "--drop", "--uri", uri, "--collection")
    assert "may not read its key" in refuses(*words, f"{database.name}.sharded")
    assert reports(*words, f"{database.name}.plain")["dropped"]


@pytest.mark.parametrize("split_at", [[], [200, 400]])
def test_a_spread_that_was_cut_short_is_finished(client, database, monkeypatch, split_at):
    database.logs.insert_many({"k": n} for n in range(600))
    plan = PlanFile(collections={database.logs.full_name: PlannedCollection(key="k", split_at=split_at)})

    def move_and_die(*arguments, move=placing.move_range, **options):
        move(*arguments, **options)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(placing, "move_range", move_and_die)
        apply_plan(client, plan, spread=True)
    [logs] = apply_plan(client, plan, spread=True).collections
    assert len(logs.steps) == 1
    assert [(share.documents, share.chunks) for share in logs.distribution.shards] == [(200, 1)] * 3


def test_a_group_is_cut_anew_for_more_shards_and_alike_after_a_kill(client, database, monkeypatch):
    for name in ("one", "two"):
        database[name].insert_many({"k": n} for n in range(600))
    collections = {database[name].full_name: PlannedCollection(key="k") for name in ("one", "two")}

    def apply(*split_at):
        group = Together(collections=[*collections], split_at=[*split_at])
        return apply_plan(
            client, PlanFile(collections=collections, together=[group]), spread=True, is_lab=True
        )

    def place_and_die(*arguments, place=placing.place, **options):
        place(*arguments, **options)
        raise SystemExit

    apply(300)  # As if there had been two shards.
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(placing, "place", place_and_die)
        apply()
    database.two.insert_many({"k": 1000 + n} for n in range(600))  # The data would now give other points.
    one, two = apply().collections
    assert not one.steps
    assert list(one.distribution.documents_by_shard.values()) == [200, 200, 200]
    assert list(two.distribution.documents_by_shard.values()) == [200, 200, 800]
    for shard in ("shard1", "shard2", "shard3"):
        remove_zone(client, ZONE_PREFIX + shard)


def test_a_collection_that_cannot_be_even_is_spread_only_once(client, database):
    """Half of the documents have one value, so one shard must hold half."""
    database.logs.insert_many({"k": max(n, 21_000)} for n in range(42_000))
    plan = PlanFile(collections={database.logs.full_name: PlannedCollection(key="k")})
    [logs] = apply_plan(client, plan, spread=True).collections
    assert min(logs.distribution.documents_by_shard.values()) > 8000
    assert not apply_plan(client, plan, spread=True).changed


def test_an_index_that_a_killed_run_left_building_is_waited_for(secured, client, database, tmp_path):
    database.logs.insert_one({"k": 1})
    plan = PlanFile(collections={database.logs.full_name: PlannedCollection(key="k")})
    write_plan(plan, tmp_path / "plan.yaml")
    with secured.shard_client(client.config.databases.find_one(database.name)["primary"]) as holder:
        holder.admin.command("configureFailPoint", "hangAfterStartingIndexBuildUnlocked", mode="alwaysOn")
        try:
            with running("apply", tmp_path / "plan.yaml", "--skip-rehearsal", "--uri", secured.uri) as task:
                await_progress(task, "Building the index")
                wait_until(lambda: "k_1" in database.logs.index_information(), "the build", seconds=60)
                task.send_signal(signal.SIGKILL)
            assert "build the index k:1 (long)" in apply_plan(client, plan, dry_run=True).collections[0].steps
        finally:
            holder.admin.command("configureFailPoint", "hangAfterStartingIndexBuildUnlocked", mode="off")
    assert apply_plan(client, plan).collections[0].distribution.key == {"k": 1}


def test_places_and_reordering_ask_for_the_privileges_that_the_server_wants(client, database):
    jobs = client[f"{database.name}_jobs"].jobs
    jobs.create_index(["seq", "queue"], unique=True)
    collections = {
        database.a.full_name: PlannedCollection(leave="small", place=1),
        database.b.full_name: PlannedCollection(leave="small", place=3),
        jobs.full_name: PlannedCollection(key="queue", unique_indexes=["queue,seq"], split_at=[5]),
    }
    plan = PlanFile(collections=collections)
    with MongoClient(login(client, database.name, ["readWriteAnyDatabase"], READS)) as limited:
        with pytest.raises(
            ShardlabError, match=r"(?s)moveCollection on.*moveChunk on the database.*collMod on"
        ):
            apply_plan(limited, plan)
        actions = ["enableSharding", "moveCollection", "moveChunk", "splitChunk", "collMod"]
        more = [{"resource": {"db": "", "collection": ""}, "actions": actions}]
        client.admin.command("grantPrivilegesToRole", database.name, privileges=more)
        assert [applied.shard for applied in apply_plan(limited, plan).collections] == [
            "shard1",
            "shard3",
            None,
        ]
    client.drop_database(jobs.database)


def test_the_balancer_is_kept_off_a_collection_only_while_it_is_arranged(
    secured, client, database, monkeypatch
):
    logs, seen = Namespace(database.name, "logs"), []

    def move(*arguments, move=placing.move_range, **options):
        seen.append((require_sharded(client, logs).balanced_by_balancer, balancer_state(client).enabled))
        move(*arguments, **options)

    monkeypatch.setattr(placing, "move_range", move)
    with MongoClient(login(client, database.name, ["readWriteAnyDatabase", "clusterManager"])) as manager:
        apply_plan(manager, PlanFile(collections={str(logs): PlannedCollection(key="k", split_at=[5])}))
    assert seen == [(False, True)] and require_sharded(client, logs).balanced_by_balancer


def test_a_move_that_a_killed_run_left_going_is_followed(secured, client, database, tmp_path):
    client.admin.command("enableSharding", database.name, primaryShard="shard1")
    for name in "abc":
        database[name].insert_one({})
    collections = {
        database[name].full_name: PlannedCollection(leave="small", place=place)
        for place, name in enumerate("abc", start=1)
    }
    write_plan(plan := PlanFile(collections=collections), tmp_path / "plan.yaml")
    with secured.shard_client(CONFIG_SET) as config, server_parameters(config, LAB_PARAMETERS):
        hold = ("configureFailPoint", "reshardingPauseCoordinatorBeforeCloning")
        config.admin.command(*hold, mode="alwaysOn")
        try:
            with running("apply", tmp_path / "plan.yaml", "--skip-rehearsal", "--uri", secured.uri) as task:
                wait_until(
                    lambda: copy_under_way(client, Namespace(database.name, "b")), "the move", seconds=60
                )
                task.send_signal(signal.SIGKILL)
            assert [len(job.steps) for job in apply_plan(client, plan, dry_run=True).collections] == [0, 1, 1]
            new = f"{database.name}_new"  # Empty collections need not wait for their turn.
            assert apply_plan(client, plan.in_database(new)).collections[2].shard == "shard3"
            client.drop_database(new)
        finally:
            config.admin.command(*hold, mode="off")
        done = apply_plan(client, plan, connect=secured.shard_client)
    assert [applied.shard for applied in done.collections] == ["shard1", "shard2", "shard3"]


def test_a_draining_shard_is_given_nothing(secured, client, database):
    """It comes last, since the shard stays draining."""
    client.admin.command("balancerStop")
    client.admin.command("enableSharding", database.name, primaryShard="shard3")
    database.alone.insert_many({"k": n, "other": -n} for n in range(100))
    client.admin.command("removeShard", "shard3")
    collections = {
        database[name].full_name: PlannedCollection(key="k:hashed") for name in ("one", "two", "alone")
    }
    apply_plan(
        client,
        PlanFile(collections=collections, together=[Together(collections=[*collections][:2])]),
        spread=True,
    )
    assert {shard for zone in list_zones(client) if zone.ranges for shard in zone.shards} == {
        "shard1",
        "shard2",
    }
    for name in collections:
        assert {chunk.shard for chunk in list_chunks(client, Namespace.parse(name))} == {"shard1", "shard2"}
    alone = Namespace(database.name, "alone")
    after = reshard(client, alone, ShardKey.parse("other"), connect=secured.shard_client).after
    assert after.documents_by_shard == {"shard1": 50, "shard2": 50, "shard3": 0}
    assert "is draining" in refuses(
        "unshard", "--collection", alone, "--shard", "shard3", "--name", secured.name
    )


def test_a_split_that_the_balancer_makes_first_is_no_failure(secured, client):
    secured.shard("raced.things", "k:1")
    things = Namespace("raced", "things")

    class Quicker(monitoring.CommandListener):
        def started(self, event):
            if event.command_name == "split":
                client.admin.command("split", str(things), middle=event.command["middle"])

        succeeded = failed = lambda *_: None

    with secured.client(event_listeners=[Quicker()]) as slower:
        assert split_at(slower, things, {"k": 5}) is False
    assert [chunk.min for chunk in list_chunks(client, things)][1:] == [{"k": 5}]
    client.drop_database("raced")
