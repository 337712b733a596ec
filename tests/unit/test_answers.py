"""Different answers, and the worst placement, on written-out operations."""

import json

import pytest

from shardlab.keys.shard_key import ShardKey
from shardlab.workload.answers.checking import differences_in
from shardlab.workload.commands import operations_in
from shardlab.workload.operation import TransactionShape, Workload
from shardlab.workload.placement import WorstPlacement
from shardlab.workload.reading import read_workload
from shardlab.workload.shapes import shape_for

BOTH = {"tenant": {"$in": ["a", "b"]}}


def placement(key="tenant:1", version=(8, 0), together=False):
    keys = dict.fromkeys(("app.c", "app.d"), ShardKey.parse(key))
    return WorstPlacement(keys, version, dict.fromkeys(keys, "group") if together else {})


def operations(*commands, **known):
    return [operation for command in commands for operation in operations_in(command, "app", **known)]


def kinds(*commands, **settings):
    workload = Workload(shapes=[shape_for(operation) for operation in operations(*commands)])
    return [difference.kind for difference in differences_in(workload, placement(**settings))]


def insert(*documents):
    return {"insert": "c", "documents": list(documents)}


def update(query, change, **options):
    return {"update": "c", "updates": [{"q": query, "u": change, **options}]}


def pipeline(*stages):
    return {"aggregate": "c", "pipeline": [{"$match": BOTH}, *stages]}


@pytest.mark.parametrize(
    ("command", "is_unordered"),
    [
        ({"find": "c", "filter": BOTH, "limit": 1}, True),
        ({"find": "c", "filter": BOTH, "skip": 3}, True),
        ({"find": "c", "filter": BOTH, "limit": 5, "sort": {"_id": 1}}, False),
        ({"find": "c", "filter": BOTH}, False),
        ({"find": "c", "filter": BOTH | {"_id": 1}, "limit": 1}, False),
        ({"find": "c", "filter": {"tenant": "a"}, "limit": 5}, False),
        ({"findAndModify": "c", "query": BOTH, "remove": True}, True),
        (update(BOTH, {"$inc": {"n": 1}}), True),
        (pipeline({"$group": {"_id": None, "n": {"$last": "$n"}}}), True),
        (pipeline({"$sort": {"_id": 1}}, {"$group": {"_id": None, "n": {"$last": "$n"}}}), False),
        (pipeline({"$group": {"_id": "$tenant", "n": {"$first": "$n"}}}), False),
        (pipeline({"$group": {"_id": "$n", "n": {"$first": "$n"}}}), False),
        (pipeline({"$facet": {"page": [{"$limit": 9}]}}), True),
        (pipeline({"$skip": 1}, {"$limit": 9}, {"$group": {"_id": 1, "n": {"$sum": 1}}}), False),
        (pipeline({"$limit": 9}, {"$group": {"_id": 1, "n": {"$sum": "$n"}}}), True),
    ],
)
def test_what_is_picked_from_several_values_needs_a_sort(command, is_unordered):
    assert kinds(command) == (["unordered"] if is_unordered else [])


def test_a_search_for_one_document_is_trusted_until_two_documents_match():
    documents = insert(*({"_id": n, "tenant": "a", "email": f"e{n}", "state": "new"} for n in range(3)))

    def found(query, **options):
        search = {"find": "c", "filter": {"tenant": "a"} | query, "limit": 1, **options}
        return kinds(documents, search, key="tenant:1,_id:1")

    assert found({"email": "e1"}) == found({"state": "new"}, sort={"email": 1}) == []
    joined = [{"$lookup": {"from": "plain", "pipeline": [], "as": "all"}}, {"$match": {"email": "e1"}}]
    assert kinds(documents, {"aggregate": "c", "pipeline": [*joined, {"$limit": 1}]}, key="tenant,_id") == []
    assert found({"state": "new"}) == found({}, sort={"state": 1}) == ["unordered"]


def test_one_id_under_two_keys_is_found_unless_the_first_is_gone():
    first, second = insert({"_id": 1, "tenant": "a"}), insert({"_id": 1.0, "tenant": "b"})
    upsert = update({"_id": 1, "tenant": "b"}, {"$set": {"paid": True}}, upsert=True)
    delete = {"delete": "c", "deletes": [{"q": {"tenant": "a"}, "limit": 0}]}
    assert kinds(first, second) == kinds(first, upsert) == ["duplicate-id"]
    assert kinds(first, first) == kinds(first, delete, second) == kinds(first, second, key="_id:hashed") == []


def test_a_misspelt_key_is_named():
    workload = Workload(shapes=[shape_for(*operations(insert({"tenat": "a"})))])
    (difference,) = differences_in(workload, placement())
    assert (difference.kind, difference.fix) == (
        "missing-key",
        "Put the field tenant in every document: this one has tenat.",
    )
    assert kinds(insert({"tenant": None}), update({"tenant": "a"}, {"$set": {"n": 1}}, upsert=True)) == []


@pytest.mark.parametrize(
    ("reads", "level", "together", "differs"),
    [
        ([("c", BOTH)], "local", False, True),
        ([("c", BOTH)], "snapshot", False, False),
        ([("c", BOTH)], None, False, False),
        ([("c", {"tenant": "a"}), ("c", {"tenant": "b"})], "majority", False, True),
        ([("c", {"tenant": "a"}), ("c", {"tenant": "a", "n": 1})], "local", False, False),
        ([("c", {"tenant": "a"}), ("d", {"tenant": "a"})], "local", False, True),
        ([("c", {"tenant": "a"}), ("d", {"tenant": "a"})], "local", True, False),
        ([("c", {"tenant": "a"}), ("plain", {})], "local", True, True),
        ([("plain", {}), ("other", {})], "local", False, False),
    ],
)
def test_a_transaction_that_reads_two_places_needs_a_snapshot(reads, level, together, differs):
    steps = operations(*({"find": name, "filter": query} for name, query in reads), read_concern=level)
    workload = Workload(transactions=[TransactionShape(count=1, examples=[steps])])
    found = [difference.kind for difference in differences_in(workload, placement(together=together))]
    assert found == (["no-snapshot"] if differs else [])


def test_a_write_that_may_need_two_shards_goes_to_all():
    def outcome(query, known=None, **settings):
        (write,) = operations(update(query, {"$inc": {"n": 1}}, multi=True), **known or {})
        return placement(**settings).route(write).outcome

    assert outcome(BOTH) == outcome({"tenant": "a"}, key="tenant:1,_id:1") == "scatter"
    assert outcome({"tenant": "a"}) == outcome(BOTH, {"transaction": "1"}) == "targeted"
    assert outcome({"tenant": "a"}, key="tenant:1,_id:1", together=True) == "targeted"


def test_a_log_gives_the_same_findings(tmp_path):
    session = {"lsid": {"id": {"$uuid": "1" * 32}}, "txnNumber": 1, "autocommit": False}
    commands = [
        {"aggregate": "c", "pipeline": [{"$changeStream": {}}]},
        {"aggregate": "c", "pipeline": [{"$collStats": {"count": {}}}]},
        {"findAndModify": "c", "query": {"tenant": "a"}, "update": {"$set": {"tenant": "b"}}},
        {"find": "c", "filter": BOTH, "startTransaction": True, **session},
        insert({"_id": 1, "Tenant": "a"}),
    ]
    lines = [
        {
            "t": {"$date": f"2025-01-01T00:00:0{second}Z"},
            "id": 51803,
            "ctx": "conn1",
            "msg": "Slow query",
            "attr": {"type": "command", "ns": "app.c", "command": command, "locks": {}},
        }
        for second, command in enumerate(commands)
    ]
    (tmp_path / "mongod.log").write_text("\n".join(map(json.dumps, lines)))
    found = differences_in(read_workload([tmp_path / "mongod.log"]), placement())
    assert {difference.kind for difference in found} == {
        "row-per-shard",
        "change-events",
        "no-snapshot",
        "missing-key",
    }
