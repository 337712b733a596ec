"""The audit's pure parts: shapes, allow-lists and verdicts on written-out histories."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardlab import ShardlabError
from shardlab.audit.allow_list import allows, read_allow_list
from shardlab.audit.catalog import Catalog
from shardlab.audit.history import Command, History
from shardlab.audit.tenants import Tenant, database_name, tenant_of
from shardlab.audit.verdict import judge
from shardlab.keys.shard_key import ShardKey
from shardlab.reports.audit import audit_text
from shardlab.workload.operation import Operation
from shardlab.workload.shapes import shape_of

KEY = ShardKey.parse("user_id:hashed")


def find(query, shards=None):
    return Operation(collection="app.users", kind="find", filter=query, shards=shards)


@pytest.mark.parametrize(
    ("query", "shape"),
    [
        ({"b": 1, "a": {"$lt": 2, "$gt": 1}}, "{a: {$gt: ?, $lt: ?}, b: ?}"),
        ({"a": {"$eq": 1}, "b": {"street": "x"}}, "{a: ?, b: ?}"),
        ({"$or": [{"b": 1}, {"a": 1}, {"b": 2}]}, "{$or: [{a: ?}, {b: ?}]}"),
        ({"a": re.compile("x"), "b": {"$regex": "x"}}, "{a: {$regex: ?}, b: {$regex: ?}}"),
        ({"a": {"$elemMatch": {"b": 1}}}, "{a: {$elemMatch: {b: ?}}}"),
        ({"$expr": {"$eq": ["$a", "x"]}}, "{$expr: {$eq: [$a, ?]}}"),
    ],
)
def test_a_shape_has_no_values_and_no_order(query, shape):
    assert shape_of(query) == shape


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ("find app.users {email: ?}", True),
        ("find   app.users{email:?}", True),
        ("app.users", True),
        ("* app.* {email: *", True),
        ("find app.users *", True),
        ("update app.users {email: ?}", False),
        ("find app.users {emai?: ?}", False),
        ("find app.users {age: ?, email: ?}", False),
        ("app.user", False),
    ],
)
def test_allow_patterns(pattern, matches):
    assert allows(*read_allow_list([pattern]), "find", "app.users", "{email: ?}") is matches


def test_an_allow_file_may_have_comments_and_come_from_windows(tmp_path):
    (tmp_path / "list").write_bytes("\ufeff# why\r\n\r\napp.a#b  # reports\r\n".encode())
    assert read_allow_list(["app.c"], tmp_path / "list") == ["app.c", "app.a#b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"users", "not a pattern"),
        (b"select app.users {}", "an operation is"),
        (b"\xff\xfe", "UTF-8"),
        (None, "Cannot read"),
    ],
)
def test_a_bad_allow_file_is_refused(tmp_path, content, message):
    if content:
        (tmp_path / "list").write_bytes(content)
    with pytest.raises(ShardlabError, match=message):
        read_allow_list([], tmp_path / "list")


@given(st.text(), st.booleans())
def test_any_test_name_makes_a_legal_database_name(name, may_scatter):
    database = database_name(Tenant(name * 5, may_scatter))
    assert re.fullmatch(r"[A-Za-z0-9_]{1,63}", database)
    assert tenant_of(database).may_scatter is may_scatter


def test_dropping_a_database_forgets_a_key_that_the_application_gave():
    sharding, drop = (
        Command({"shardCollection": "app.users", "key": KEY.document()}),
        Command({"dropDatabase": 1, "$db": "app"}),
    )
    report = judge(History([find({}), sharding, find({}), drop, find({})]), Catalog())
    assert ([finding.count for finding in report.findings], report.unsharded) == ([1], 2)


@pytest.mark.parametrize(("shards", "verdict"), [(1, "passed"), (2, "failed")])
def test_the_measured_count_of_shards_decides_an_expression(shards, verdict):
    operation = find({"$expr": {"$eq": ["$user_id", 1]}}, shards)
    assert judge(History([operation]), Catalog({"app.users": KEY})).verdict == verdict


def test_a_field_name_cannot_drive_the_terminal():
    operation = find({"\x1b[2J": 1})
    text = audit_text(judge(History([operation]), Catalog({"app.users": KEY})))
    assert "\x1b" not in text and "1 scatter-gather" in text
