"""`apply` with indexes beside others of the same fields, reordered unique ones, and with no cluster."""

import pytest
from pymongo.errors import DuplicateKeyError, OperationFailure

from shardlab import ShardlabError
from shardlab.progress import Progress
from shardlab.sharding.applying import apply_plan
from shardlab.sharding.plan_file import PlanFile, PlannedCollection, write_plan
from support import refuses, reports

REORDERED = {"key": "queue:1", "unique_indexes": ["queue:1,seq:1"]}


def plan_of(database, **collections):
    return PlanFile(
        collections={
            f"{database.name}.{name}": PlannedCollection(**planned) for name, planned in collections.items()
        }
    )


@pytest.mark.parametrize(
    ("present", "step"),
    [
        ({"keys": "token", "partialFilterExpression": {"live": True}}, "build the index token:1"),
        ({"keys": "token", "sparse": True}, "build the index token:1"),
        ({"keys": "token", "collation": {"locale": "fr"}}, "build the index token:1"),
        ({"keys": "other", "name": "token_1"}, "build the index token:1"),
        ({"keys": "token", "hidden": True}, "unhide the index token_1"),
    ],
)
def test_an_index_that_serves_only_some_queries_is_not_the_wanted_one(client, database, present, step):
    database.sessions.create_index(**present)
    plan = plan_of(database, sessions={"leave": "small", "indexes": ["token"]})
    assert apply_plan(client, plan).collections[0].steps == [step]
    assert "IXSCAN" in str(database.sessions.find({"token": {"$in": ["a", None]}}).explain()["queryPlanner"])
    assert "token_1" in database.sessions.index_information()
    assert not apply_plan(client, plan).changed


def test_a_unique_index_is_reordered_and_its_guarantee_never_lapses(client, database):
    def assert_unique():
        with pytest.raises(DuplicateKeyError):
            database.jobs.insert_one({"queue": "a", "seq": 1})

    class KilledBeforeSharding(Progress):
        def say(self, message):
            assert_unique()
            if message.startswith("Sharding"):
                raise KeyboardInterrupt

    database.jobs.create_index(["seq", "queue"], unique=True, sparse=False)
    database.jobs.insert_one({"queue": "a", "seq": 1})
    plan = plan_of(database, jobs=REORDERED)
    [jobs] = apply_plan(client, plan, dry_run=True).collections
    assert jobs.steps == [
        "build the unique index queue:1,seq:1 (long)",
        "make the index seq_1_queue_1 no longer unique",
        "shard it on queue:1",
    ]
    assert "error 86" in jobs.warnings[-1]
    with pytest.raises(KeyboardInterrupt):
        apply_plan(client, plan, progress=KilledBeforeSharding())
    assert apply_plan(client, plan).collections[0].steps == ["shard it on queue:1"]
    assert_unique()
    assert "unique" not in database.jobs.index_information()["seq_1_queue_1"]
    assert not apply_plan(client, plan).changed
    with pytest.raises(OperationFailure) as declared:
        database.jobs.create_index(["seq", "queue"], unique=True)
    assert declared.value.code == 86


@pytest.mark.parametrize(
    ("planned", "options", "has_twin"),
    [
        ({"key": "queue:1"}, {}, False),
        ({"key": "queue:1", "indexes": ["queue:1,seq:1"]}, {}, False),
        ({"key": "queue:1", "unique_indexes": ["queue:1,seq:1,at:1"]}, {}, False),
        (REORDERED, {"sparse": True}, False),
        (REORDERED, {}, True),
    ],
)
def test_no_other_unique_index_is_made_plain(client, database, planned, options, has_twin):
    database.jobs.create_index(["seq", "queue"], unique=True, **options)
    if has_twin:
        database.jobs.create_index(["seq", "queue"], name="twin")
    before = database.jobs.index_information()
    with pytest.raises(ShardlabError, match="unique index, seq_1_queue_1"):
        apply_plan(client, plan_of(database, jobs=planned))
    assert database.jobs.index_information() == before


def test_a_replica_set_gets_the_indexes_alone(lab, tmp_path):
    with lab.shard_client("shard1") as member:
        database, path = member.apply_on_replica_set, tmp_path / "plan.yaml"
        uri = "mongodb://{}:{}/?replicaSet=shard1".format(*member.address)
        database.jobs.insert_one({"queue": "a"})
        try:
            write_plan(plan_of(database, jobs=REORDERED | {"indexes": ["owner"]}), path)
            assert "add --indexes-only" in refuses("apply", path, "--uri", uri)
            words = ("apply", path, "--uri", uri, "--skip-rehearsal")
            assert reports(*words, "--indexes-only")["changed"]
            assert list(database.jobs.index_information()) == ["_id_", "owner_1"]
            plan = plan_of(database, jobs={"leave": "small", "place": 1, "indexes": ["owner", "at"]})
            assert apply_plan(member, plan).collections[0].steps == ["build the index at:1 (long)"]
        finally:
            member.drop_database(database)


def test_on_a_cluster_the_indexes_alone_change_no_key(lab, client, database):
    lab.shard(f"{database.name}.sharded", "k")
    planned = {"key": "other", "indexes": ["at"]}
    done = apply_plan(client, plan_of(database, sharded=planned, bare={"key": "k"}), indexes_only=True)
    assert [(applied.steps, applied.warnings) for applied in done.collections] == [
        (["build the index at:1"], [])
    ]
    assert database.list_collection_names() == ["sharded"]
