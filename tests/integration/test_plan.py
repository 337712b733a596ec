"""`plan` on a database with every awkward kind of collection and operation, read from a server."""

import re
from datetime import datetime, timedelta
from random import Random

import pytest
from bson import ObjectId, json_util

from shardlab.sharding.catalog import primary_shard
from shardlab.sharding.plan_file import read_plan
from support import refuses, reports

START = datetime(2025, 1, 1)
SECRET = "tenant-"
PINS = {"orders": "tenant:hashed,number:1", "lines": "tenant:hashed,_id:1", "names": "name:1"}


def fill(db):
    chance = Random(1)

    def tenant():  # One holds a third of the data, too much for a zone.
        return f"{SECRET}{0 if chance.random() < 1 / 3 else chance.randrange(60)}"

    days = [START + timedelta(days=number) for number in range(300)]
    db.orders.insert_many(
        {"_id": number, "tenant": tenant(), "number": number, "status": "new", "created": day}
        for number, day in enumerate(days)
    )
    db.lines.insert_many({"tenant": tenant(), "order": number} for number in range(300))
    db.create_collection("names", collation={"locale": "en", "strength": 2})
    db.names.insert_many({"name": f"{SECRET}{number}"} for number in range(50))
    db.create_collection("recent", capped=True, size=100_000).insert_one({"a": 1})
    db.counters.insert_many({"_id": f"{SECRET}{number}", "next": 1} for number in range(60))
    db.counters.create_index([("next", 1), ("_id", 1)], unique=True)
    db.totals.insert_many({"_id": number} for number in range(200))
    db.create_collection("new_orders", viewOn="orders", pipeline=[{"$match": {"status": "new"}}])


def work(db, elsewhere):
    def in_transaction(*steps):
        with db.client.start_session() as session:
            session.with_transaction(lambda session: [step(session) for step in steps])

    def joined(**lookup):
        stages = [{"$match": {"tenant": f"{SECRET}0"}}, {"$lookup": {"from": "lines", "as": "x", **lookup}}]
        list(db.orders.aggregate(stages))

    for number in range(1, 9):
        who = f"{SECRET}{number}"
        in_transaction(
            lambda session, who=who, number=number: db.orders.insert_one(
                {"_id": 1000 + number, "tenant": who, "number": 1000 + number}, session=session
            ),
            lambda session, who=who: db.lines.find_one_and_update(
                {"tenant": who}, {"$inc": {"n": 1}}, session=session
            ),
        )
    who = {"tenant": f"{SECRET}0"}
    db.orders.find_one({"tenant": f"{SECRET}who has left"})
    db.orders.find_one({"_id": 5})
    db.new_orders.find_one(who)
    db.new_orders.find_one({"number": 7})
    db.names.find_one({"name": f"{SECRET}7"})
    db.counters.find_one({"_id": f"{SECRET}7"})
    joined(localField="tenant", foreignField="tenant")
    joined(localField="number", foreignField="order")
    db.orders.update_many({"status": "lost"}, {"$set": {"seen": True}}, upsert=True)
    db.orders.update_one({"_id": 9}, {"$set": {"tenant": f"{SECRET}new"}})
    db.lines.update_many({"tenant": f"{SECRET}59"}, {"$set": {"tenant": f"{SECRET}58"}})
    in_transaction(lambda session: db.orders.distinct("status", who, session=session))
    db.counters.aggregate([{"$match": {"next": 1}}, {"$project": {"name": "$_id"}}, {"$out": "names"}])
    db.orders.aggregate([{"$match": who}, {"$out": {"db": elsewhere, "coll": "report"}}])
    db.orders.aggregate([{"$project": {"status": 1}}, {"$out": "totals"}])
    db.lines.delete_many({"order": {"$lt": 0}})
    db.dropped.insert_one({"_id": ObjectId()})
    db.dropped.drop()
    db.recent.create_index("a")
    list(db.recent.find({"a": 1}).hint("a_1"))
    db.recent.drop_index("a_1")


@pytest.fixture(scope="module")
def source(lab, client, tmp_path_factory):
    """An unsharded database, and the export of its profile."""
    db, profile = client.plan_source, tmp_path_factory.mktemp("plan") / "profile.json"
    fill(db)
    with lab.shard_client(primary_shard(client, db.name)) as shard:
        shard[db.name].command("profile", 2)
        work(db, db.name + "_reports")
        shard[db.name].command("profile", 0)
        profile.write_text("\n".join(map(json_util.dumps, shard[db.name].system.profile.find())))
    client.drop_database(db.name + "_reports")
    yield [
        "--uri",
        lab.uri,
        "--database",
        db.name,
        "--workload",
        profile,
        "--lab-uri",
        lab.uri,
        "--skip-measurement",
    ]
    client.drop_database(db)


def state_of(client):
    db = client.plan_source
    contents = {name: list(db[name].find()) for name in db.list_collection_names() if "system." not in name}
    return contents, client.list_database_names(), list(client.config.shards.distinct("tags"))


@pytest.fixture(scope="module")
def planned(client, source, tmp_path_factory):
    folder, before = tmp_path_factory.mktemp("planned"), state_of(client)
    pins = [f"--key=plan_source.{name}={key}" for name, key in PINS.items()]
    plan = reports("plan", *source, *pins, "--report", folder / "plan.html", "--out", folder / "plan.yaml")
    return plan, folder, before == state_of(client)


def operation(plan, collection, kind, shape, detail=""):
    [found] = [
        each
        for each in plan["operations"]
        if (each["collection"], each["kind"], each["shape"]) == (f"plan_source.{collection}", kind, shape)
        and detail in each["detail"]
    ]
    return found


def problems(plan, kind):
    return [each for each in plan["problems"] if each["kind"] == kind]


@pytest.mark.parametrize(
    ("outcome", "which"),
    [
        ("targeted", ("orders", "find", "{tenant: ?}")),
        ("scatter", ("orders", "find", "{_id: ?}")),
        ("targeted", ("new_orders", "find", "{tenant: ?}")),
        ("scatter", ("new_orders", "find", "{number: ?}")),
        ("scatter", ("names", "find", "{name: ?}")),
        ("unsharded", ("counters", "find", "{_id: ?}")),
        ("targeted", ("orders", "aggregate", "{tenant: ?}", "lines {tenant")),
        ("scatter", ("orders", "aggregate", "{tenant: ?}", "lines {order")),
        ("refused", ("orders", "update", "{status: ?}")),
        ("refused", ("lines", "update", "{tenant: ?}", "sets tenant")),
        ("targeted", ("lines", "findAndModify", "{tenant: ?}")),
        ("refused", ("orders", "distinct", "{tenant: ?}")),
        ("refused", ("counters", "aggregate", "{next: ?}")),
        ("targeted", ("orders", "aggregate", "{tenant: ?}", "$out")),
        ("scatter", ("lines", "delete", "{order: {$lt: ?}}")),
        ("not-judged", ("dropped", "insert", "{}")),
        ("not-judged", ("recent", "find", "{a: ?}")),
    ],
)
def test_each_operation_has_its_outcome(planned, outcome, which):
    assert operation(planned[0], *which)["outcome"] == outcome


def test_a_logged_value_that_the_data_lacks_still_finds_a_document(planned):
    found = operation(planned[0], "orders", "find", "{tenant: ?}")
    assert (found["replayed"], found["found"], found["shards_reached"]) == (1, 1, {"1": 1})


def test_a_shared_prefix_without_zones_is_not_taken_to_hold_a_transaction_together(planned):
    plan = planned[0]
    [group] = plan["groups"]
    assert group["zones"] == 0 and "will not keep" in group["reasons"][0]
    pair, distinct = plan["transactions"]["shapes"]
    assert pair["cross_shard_at_scale"] >= 7 and distinct["refused"] == 1
    assert "No zone holds" in problems(plan, "cross-shard")[0]["effect"]


def test_problems_are_ranked_and_have_remedies(planned):
    plan = planned[0]
    shares = [each["share"] for each in plan["problems"]]
    assert shares == sorted(shares, reverse=True) and all(
        each["remedy"] for each in problems(plan, "refused")
    )
    assert any(each["remedy"].startswith("Add tenant to the filter.") for each in problems(plan, "scatter"))
    assert operation(plan, "orders", "update", "{_id: ?}")["changes_key"]
    own_ids = [each for each in problems(plan, "uniqueness") if "orders" in each["subject"]]
    assert [(each["count"], each["evidence"]) for each in own_ids] == [(9, "measured")]


def test_a_pinned_key_that_is_worse_is_said_to_be(planned):
    [lines] = [each for each in planned[0]["collections"] if each["collection"] == "plan_source.lines"]
    assert lines["why"] == "pinned, not the best" and "prefers" in lines["reasons"][1]


def test_nothing_is_changed_on_the_source_or_left_in_the_lab(planned):
    assert planned[2]


def test_the_files(planned):
    plan, folder, _ = planned
    collections = read_plan(folder / "plan.yaml").collections
    assert collections.pop("plan_source.counters").leave
    assert {name.partition(".")[2]: each.key or each.leave for name, each in collections.items()} == PINS | {
        "recent": "capped",
        "totals": "written by $out",
    }
    assert collections["plan_source.names"].create["collation"]["strength"] == 2
    page = (folder / "plan.html").read_text() + (folder / "plan.yaml").read_text()
    assert SECRET not in page + str(plan) and not re.search(r"shardlab_plan_\w", page)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--key", "plan_source.order=a:1"], "Did you mean 'plan_source.orders'"),
        (["--key", "plan_source.recent=a:1"], "is capped"),
        (["--key", "plan_source.recent=a:1", "--key", "plan_source.recent=b:1"], "twice"),
        (["--key", "plan_source.counters=nextt:1"], "Did you mean 'next'"),
        (["--key", "tenant:1"], "needs a collection and a key"),
        (["--dump", "anywhere"], "either --dump"),
        (["--size", "plan_source.order=1GB"], "Did you mean 'plan_source.orders'"),
    ],
)
def test_bad_arguments_are_refused(source, words, message):
    assert message in refuses("plan", *source, *words)


@pytest.fixture(scope="module")
def way_out(lab, client, tmp_path_factory):
    """A database with one good key, one bad key and one collection that is not sharded, and its plan."""
    db, folder, chance = client.plan_sharded, tmp_path_factory.mktemp("way_out"), Random(2)
    for name, key in (("good", "user:hashed"), ("bad", "_id:1")):
        lab.shard(f"{db.name}.{name}", key)
    lines = []
    for name in ("good", "bad", "new"):
        documents = [{"user": chance.randbytes(6).hex()} for _ in range(300)]
        db[name].insert_many(documents)
        for each in documents[:100]:
            command = {
                "find": name,
                "filter": {"user": each["user"]},
                "comment": "profile page",
                "$db": db.name,
            }
            entry = {"type": "command", "ns": f"{db.name}.{name}", "appName": "web", "command": command}
            lines.append({"t": START, "id": 51803, "ctx": "conn1", "msg": "Slow query", "attr": entry})
    lines += [json_util.loads(json_util.dumps(each).replace('"user"', '"other"')) for each in lines[:5]]
    (folder / "mongod.log").write_text("\n".join(map(json_util.dumps, lines)) + "\n")
    (folder / "own.yaml").write_text(f"collections: {{{db.name}.new: {{key: '_id:hashed'}}}}")
    words = "--database", db.name, "--workload", folder / "mongod.log", "--against", folder / "own.yaml"
    sizes = "--size", "2TB", "--size", f"{db.name}.new=500GB", "--for-shards", 6, "--skip-measurement"
    yield (
        reports(
            "plan", "--uri", lab.uri, "--lab-uri", lab.uri, *words, *sizes, "--out", folder / "plan.yaml"
        ),
        folder,
    )
    client.drop_database(db)


def test_a_sharded_source_keeps_a_good_key_and_gets_steps_out_of_a_bad_one(way_out, lab, client):
    plan, folder = way_out
    bad, good, new = plan["collections"]
    assert [each["action"] for each in (bad, good, new)] == ["reshard", "keep", "shard"]
    assert (bad["present_key"], bad["key"], bad["cost"]["moved_bytes"]) == (
        {"_id": 1},
        {"user": "hashed"},
        bad["bytes"],
    )
    assert new["projected_bytes"] == 500 * 2**30
    assert "remove the others" not in str(plan["roll_back"]) and "--key _id:1" in str(plan["roll_back"])
    [rekey] = [command for step in plan["roll_out"] for command in step["commands"] if "reshard" in command]
    assert "--collection plan_sharded.bad --key user:hashed" in rekey
    assert "reshard" in refuses("apply", folder / "plan.yaml", "--uri", lab.uri, "--dry-run")


def test_other_plans_are_scored_beside_the_advised_one(way_out):
    plan = way_out[0]
    advised, own, present = (
        {point["shards"]: point["factor"] for point in each["speedup"]}
        for each in (plan, plan["against"], plan["present"])
    )
    assert list(advised) == [2, 4, 6, 8, 16, 32, 64] and advised[6] > 2 * max(own[6], present[6])
    assert f"Modelled on 6 shards: {advised[6]:.1f} times" in plan["verdict_lines"][1]
    (scatter,) = problems(plan, "scatter")
    assert (scatter["applications"], scatter["comments"]) == (["web"], ["profile page"])
    assert "{other: ?}" in scatter["subject"]
