"""A dry run that passes is followed by an `apply` that succeeds, and one that fails changes nothing.

For a longer run: APPLY_CASES=200 pytest -s --timeout 0 tests/integration/test_apply_random_plans.py
"""

import os
from collections import Counter
from contextlib import contextmanager, suppress
from datetime import datetime
from random import Random

import pytest
from pymongo.errors import OperationFailure

from shardlab import ShardlabError
from shardlab.harness.throw_away_lab import rehearsal_lab
from shardlab.sharding.applying import apply_plan
from shardlab.sharding.plan_file import PlanFile, PlannedCollection, Together, check_plan
from shardlab.sharding.steps.group_starts import ZONE_PREFIX
from shardlab.sharding.zones import remove_zone

SERIES = {"timeseries": {"timeField": "t", "metaField": "a"}}
OPTIONS = [
    *[{}] * 8,
    SERIES,
    SERIES,
    {"collation": {"locale": "en", "strength": 2}},
    {"clusteredIndex": {"key": {"_id": 1}, "unique": True}},
    {"validator": {"a": {"$exists": True}}},
    {"capped": True, "size": 4096},
    {"viewOn": "elsewhere", "pipeline": []},
]
REFUSED_OPTIONS = [
    {"colation": {"locale": "en"}},
    {"collation": {"locale": "nowhere"}},
    {"expireAfterSeconds": 5},
]
INDEXES = [
    {"key": {"a": 1}},
    {"key": {"a": 1}, "sparse": True},
    {"key": {"a": 1}, "hidden": True},
    {"key": {"a": 1}, "partialFilterExpression": {"b": {"$gt": 3}}},
    {"key": {"a": 1}, "collation": {"locale": "fr"}},
    {"key": {"a": 1, "b": 1}, "unique": True},
    {"key": {"a": 1, "b": "hashed"}},
    {"key": {"a": 1, "tags": 1}},
    {"key": {"a": 1, "note": "text"}},
    {"key": {"a": 1, "more.$**": 1}},
    {"key": {"a": 1, "place": "2dsphere"}},
    {"key": {"a": "hashed"}},
    {"key": {"b": 1}, "unique": True},
    {"key": {"b": -1}, "name": "a_1"},
    {"key": {"t": 1}, "expireAfterSeconds": 2**30},
]
KEYS = [
    "a",
    "a",
    "a",
    "a,b",
    "a:hashed",
    "a:hashed",
    "a:1,b:hashed",
    "a,t",
    "b",
    "_id",
    "_id:hashed",
    "t",
    "tags",
]
PLANNED_INDEXES = ["a", "a,b", "a,b", "a,tags", "a,tags", "b:-1", "tags,others", "tags:hashed", "t"]
# Known ways to fail half-way: options, indexes, documents, the plan, and whether it can work.
KNOWN = [
    (SERIES, [], 20, {"key": "a,t"}, True),
    (SERIES, [], 20, {"key": "a"}, False),
    ({}, [{"key": {"a": 1, "tags": 1}}], 20, {"key": "a"}, True),
    ({}, [{"key": {"a": 1, "note": "text"}}], 20, {"key": "a"}, True),
    ({}, [{"key": {"a": 1, "more.$**": 1}}], 0, {"key": "a"}, True),
    ({}, [], 20, {"key": "a", "indexes": ["a,tags"]}, True),
    ({}, [], 20, {"key": "a", "indexes": ["tags,others"]}, False),
    ({}, [], 20, {"key": "a", "unique_indexes": ["a,tags"]}, False),
    (None, [], 0, {"key": "a", "create": REFUSED_OPTIONS[1]}, False),
]


def make(collection, options, indexes, documents):
    """Whatever the server refuses of the schema is left out."""
    collection.database.command({"create": collection.name, **options})
    rows = [
        {
            "a": n % 7,
            "b": n,
            "t": datetime(2025, 1, 1 + n),
            "tags": [n, n + 7],
            "others": [n],
            "note": "two words",
        }
        for n in range(documents)
    ]
    with suppress(OperationFailure):
        collection.insert_many(rows) if rows else None
    for number, index in enumerate(indexes):
        with suppress(OperationFailure):
            collection.database.command(
                "createIndexes", collection.name, indexes=[{"name": f"i{number}"} | index]
            )


def random_collection(chance, collection):
    """Makes the collection, or not, and returns its part of the plan."""
    plan = {"key": chance.choice(KEYS)} if chance.random() < 0.9 else {"leave": "small"}
    if chance.random() < 0.75:
        make(
            collection,
            chance.choice(OPTIONS),
            chance.sample(INDEXES, chance.randrange(3)),
            chance.choice([0, 20, 20]),
        )
        with suppress(OperationFailure):
            if chance.random() < 0.1:  # Its indexes stay multikey.
                collection.delete_one({"_id": collection.insert_one({"a": [1, 2], "b": -1}).inserted_id})
            if chance.random() < 0.2:
                key = PlannedCollection(key=plan.get("key", "a")).shard_key.document()
                collection.database.client.admin.command("shardCollection", collection.full_name, key=key)
    elif chance.random() < 0.7:
        plan["create"] = chance.choice(OPTIONS[7:] + REFUSED_OPTIONS)
    for name, share, value in (
        ("unique", 0.1, True),
        ("indexes", 0.3, [chance.choice(PLANNED_INDEXES)]),
        ("unique_indexes", 0.15, [chance.choice(PLANNED_INDEXES)]),
        ("split_at", 0.3, chance.choice([[3], [2, 4, "m"], [datetime(2025, 1, 9)], [{"a": 3, "b": 9}]])),
    ):
        if chance.random() < share:
            plan[name] = value
    return PlannedCollection(**plan)


def random_plan(chance, database):
    """One that a plan file could hold."""
    while True:
        names = ["one", "two"][: chance.randint(1, 2)]
        collections = {database[name].full_name: random_collection(chance, database[name]) for name in names}
        together = [Together(collections=[*collections], split_at=chance.choice([[], [3], [2, 4]]))]
        if chance.random() < 0.05:
            collections[f"{database.name.upper()}.three"] = PlannedCollection(key="a")
        for groups in ([together] if len(names) == 2 else []) + [[]]:
            with suppress(ShardlabError):
                check_plan(plan := PlanFile(collections=collections, together=groups))
                return plan
        database.client.drop_database(database)


def everything(database):
    config, ours = database.client.config, {"$regex": f"^{database.name}", "$options": "i"}
    listed = list(database.list_collections(filter={"type": {"$ne": "view"}}))
    uuids = config.collections.distinct("uuid", {"_id": ours})
    return (
        {each["name"]: (each["options"], database[each["name"]].index_information()) for each in listed},
        config.databases.distinct("_id", {"_id": ours}),
        list(config.chunks.find({"uuid": {"$in": uuids}}).sort("_id")),
        list(config.tags.find({"ns": ours})),
        list(config.shards.find({}, {"tags": 1})),
    )


@pytest.fixture(scope="module")
def start_lab(lab, client):
    """One lab serves every rehearsal, and is emptied after each."""
    with rehearsal_lab("", like=lab) as stage:

        @contextmanager
        def emptied(version):
            yield stage
            drop(stage, "")

        yield emptied
    for shard in lab.shard_names:
        remove_zone(client, ZONE_PREFIX + shard)


def drop(client, prefix):
    for name in client.config.databases.distinct("_id"):
        if name.lower().startswith(prefix):
            client.drop_database(name)


def outcome(database, plan, start_lab, *, spread=True):
    client, before = database.client, everything(database)
    try:
        dry = apply_plan(client, plan, spread=spread, dry_run=True, start_lab=start_lab)
    except ShardlabError as refusal:
        with pytest.raises(ShardlabError, match="nothing was changed"):
            apply_plan(client, plan, spread=spread, start_lab=start_lab)
        assert everything(database) == before
        return "refused in the rehearsal" if "in a rehearsal" in str(refusal) else "refused"
    assert everything(database) == before and dry.not_checked == []
    done = apply_plan(client, plan, spread=spread, is_lab=True)
    assert [each.steps for each in done.collections] == [each.steps for each in dry.collections]
    assert not any(each.steps for each in apply_plan(client, plan, spread=spread, dry_run=True).collections)
    return "applied"


@pytest.mark.slow
@pytest.mark.parametrize(("options", "indexes", "documents", "planned", "can_work"), KNOWN)
def test_a_known_trap_is_avoided_or_refused(
    database, start_lab, options, indexes, documents, planned, can_work
):
    if options is not None:
        make(database.trap, options, indexes, documents)
    collections = {
        database.first.full_name: PlannedCollection(key="a"),
        database.trap.full_name: PlannedCollection(**planned),
    }
    together = [Together(collections=[*collections], split_at=[3])] if options == SERIES else []
    assert (
        outcome(database, PlanFile(collections=collections, together=together), start_lab) == "applied"
    ) == can_work


@pytest.mark.slow
def test_a_database_whose_name_differs_in_case_is_refused(database, start_lab):
    database.things.insert_one({})
    plan = PlanFile(
        collections={
            f"{name}.new": PlannedCollection(key="a") for name in (database.name, database.name.upper())
        }
    )
    assert outcome(database, plan, start_lab) == "refused in the rehearsal"


@pytest.mark.slow
def test_random_plans(client, database, start_lab):
    outcomes, failures = Counter(), {}
    for seed in range(int(os.environ.get("APPLY_FIRST", 0)), int(os.environ.get("APPLY_CASES", 8))):
        chance, own = Random(seed), client[f"{database.name}_{seed}"]
        plan = random_plan(chance, own)
        try:
            outcomes[outcome(own, plan, start_lab, spread=chance.random() < 0.7)] += 1
        except (AssertionError, ShardlabError) as error:
            failures[seed] = error
            print(seed, plan, repr(error), flush=True)
        drop(client, own.name)
    print(dict(outcomes))
    assert not failures and outcomes["applied"] and outcomes["refused"]
