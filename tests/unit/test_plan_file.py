import json
from datetime import datetime
from pathlib import Path

import pytest
from bson import Int64, MaxKey, MinKey, ObjectId

from shardlab import ShardlabError
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.plan_file import (
    PlanFile,
    PlannedCollection,
    Together,
    as_bson,
    read_plan,
    schema,
    together_ranges,
    write_plan,
)

PAIR = "collections: {a.x: {key: %s}, a.y: {key: %s}}\ntogether: [{collections: [a.x, a.y]%s}]"


def test_the_published_schema_is_current():
    assert json.loads((Path(__file__).parents[2] / "docs/plan.schema.json").read_text()) == schema()


def test_a_written_plan_reads_back_with_every_value_of_its_type(tmp_path):
    values = [ObjectId(b"m" * 12), datetime(2025, 1, 2, 3), "007", "no", "1e3", "2025-01-02", "é", 2**40, 0.5]
    plan = PlanFile(
        input="a sampled log: 5% of requests",
        collections={
            "a.x": PlannedCollection(key="t:1,n:hashed", indexes=["t:1,at:-1"], why="yes: # it is"),
            "a.y": PlannedCollection(key={"t": 1}, unique=True),
            "a.z": PlannedCollection(leave="small", place=2),
        },
        together=[Together(collections=["a.x", "a.y"], split_at=values)],
    )
    write_plan(plan, tmp_path / "plan.yaml")
    again = read_plan(tmp_path / "plan.yaml")
    assert again.collections == plan.collections
    assert as_bson(again.together[0].split_at) == values


def test_a_group_is_cut_alike_in_each_of_its_keys():
    assert together_ranges(ShardKey.parse("t:hashed,n"), 2) == [
        ({"t": MinKey(), "n": MinKey()}, {"t": Int64(0), "n": MinKey()}),
        ({"t": Int64(0), "n": MinKey()}, {"t": MaxKey(), "n": MaxKey()}),
    ]
    ends = [upper["_id"] for _, upper in together_ranges(ShardKey.parse("_id"), 2, [5, "m"])]
    assert ends == [5, "m", MaxKey()]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "collections"),
        ("collections: {}", "names no collection"),
        ("format: 2\ncollections: {a.x: {key: k}}", "format"),
        ("collections: {x: {key: k}}", "DATABASE.COLLECTION"),
        ("collections: {a.x: {kye: k}}", "Did you mean `key`"),
        ("collections: {a.x: {}}", "either `key`, or `leave`"),
        ("collections: {a.x: {key: k, leave: small}}", "either `key`, or `leave`"),
        ("collections: {a.x: {key: 'k:-1'}}", "a.x: k:-1 is not a kind"),
        ("collections: {a.x: {key: 'k:hashed', split_at: [1]}}", "Leave out split_at"),
        ("collections: {a.x: {key: k, split_at: [[1]]}}", "one plain value"),
        ("collections: {a.x: {key: k, split_at: [{$oid: zz}]}}", "a.x"),
        ("collections: {a.x: {key: k, split_at: [99999999999999999999]}}", "a.x"),
        ("collections: {a.x: {key: k, unique_indexes: ['k:hashed']}}", "cannot have a hashed"),
        ("collections:\n  a.x:\n    key: k\n    unique_indexes: [k:1,n:1]", "in quotes"),
        (PAIR % ("k", "'k:hashed'", ""), "or of none"),
        ("collections: {a.x: {key: k}}\ntogether: [{collections: [a.x, a.y]}]", "names a.y"),
    ],
)
def test_a_bad_plan_is_refused_with_its_file_and_cause(tmp_path, text, cause):
    (tmp_path / "plan.yaml").write_text(text)
    with pytest.raises(ShardlabError, match=cause) as refused:
        read_plan(tmp_path / "plan.yaml")
    assert "plan.yaml" in str(refused.value)


def test_two_databases_cannot_bring_the_same_name_into_one():
    plan = PlanFile(collections={name: PlannedCollection(key="k") for name in ("a.x", "b.x")})
    with pytest.raises(ShardlabError, match="cannot share one database"):
        plan.in_database("test")


def test_the_note_on_the_input_outlasts_every_rewrite():
    plan = PlanFile(input="a capture", collections={"a.x": PlannedCollection(key="k", indexes=["at"])})
    rewritten = (plan.in_database("b"), plan.indexes_alone(), plan.without_places())
    assert {other.input for other in rewritten} == {"a capture"}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("a.x: {key: k, place: 1}", "stays unsharded"),
        ("a.x: {leave: small, place: 0}", ">= 1"),
        ("admin.x: {leave: small, place: 1}", "MongoDB itself"),
    ],
)
def test_a_place_is_only_for_a_user_s_unsharded_collection(tmp_path, entry, message):
    (tmp_path / "plan.yaml").write_text(f"collections: {{{entry}}}")
    with pytest.raises(ShardlabError, match=message):
        read_plan(tmp_path / "plan.yaml")
