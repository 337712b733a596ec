"""The audit's pure parts: shapes, allow-lists and verdicts on written-out histories."""

import re
from collections import defaultdict
from datetime import UTC, datetime
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardlab import ShardlabError
from shardlab.audit.allow_list import allows, read_allow_list
from shardlab.audit.catalog import WatchedCatalog
from shardlab.audit.history import CommandHistory, LoggedCommand
from shardlab.audit.repeats import likeness
from shardlab.audit.tenants import Tenant, database_name, tenant_of
from shardlab.audit.verdict import judge
from shardlab.keys.shard_key import ShardKey
from shardlab.reports.audit import allow_file_text, audit_text
from shardlab.reports.github import annotations, job_summary
from shardlab.reports.junit import junit_xml
from shardlab.workload.logs.entries import Entry
from shardlab.workload.operation import Operation
from shardlab.workload.routing import route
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
        LoggedCommand({"shardCollection": "app.users", "key": KEY.document()}),
        LoggedCommand({"dropDatabase": 1, "$db": "app"}),
    )
    report = judge(CommandHistory([find({}), sharding, find({}), drop, find({})]), WatchedCatalog())
    assert ([finding.count for finding in report.findings], report.unsharded) == ([1], 2)


@pytest.mark.parametrize(("shards", "verdict"), [(1, "passed"), (2, "failed")])
def test_the_measured_count_of_shards_decides_an_expression(shards, verdict):
    operation = find({"$expr": {"$eq": ["$user_id", 1]}}, shards)
    assert judge(CommandHistory([operation]), WatchedCatalog({"app.users": KEY})).verdict == verdict


def test_a_field_name_cannot_drive_the_terminal():
    operation = find({"\x1b[2J": 1})
    text = audit_text(judge(CommandHistory([operation]), WatchedCatalog({"app.users": KEY})))
    assert "\x1b" not in text and "1 scatter-gather" in text


def planned():
    return WatchedCatalog({"app.users": KEY}, planned={"app.users"})


@pytest.mark.parametrize(
    "loss",
    [
        {"drop": "users", "$db": "app"},
        {"dropDatabase": 1, "$db": "app"},
        {"unshardCollection": "app.users"},
        {"renameCollection": "app.users", "to": "app.old"},
        {"shardCollection": "app.users", "key": {"email": 1}},
    ],
)
def test_a_planned_key_outlives_its_collection(loss):
    report = judge(
        CommandHistory([LoggedCommand(loss), find({"email": 1}, 1), find({"user_id": 1}, 1)]), planned()
    )
    assert (report.verdict, report.targeted, report.not_sharded[0].operations) == ("failed", 1, 2)


@pytest.mark.parametrize(("holders", "verdict"), [(1, "failed"), (2, "passed")])
def test_one_shard_reached_proves_nothing_while_one_holds_all(holders, verdict):
    operation = find({"$expr": {"$eq": ["$user_id", {"$add": [1, 1]}]}}, shards=1)
    catalog = WatchedCatalog({"app.users": KEY}, holders={"app.users": holders})
    assert judge(CommandHistory([operation]), catalog).verdict == verdict


@pytest.mark.parametrize(
    ("query", "line"),
    [
        ({"$expr": {"$eq": ["$email", "a"]}}, "find app.users {$expr: ?}"),
        ({"items.0": 1}, "find app.users {items.0: ?}"),
        ({"email": "a"}, "find app.users {$comment: ?, email: ?}"),
    ],
)
def test_a_line_as_the_first_release_printed_it_still_allows(query, line):
    assert judge(CommandHistory([find(query)]), planned(), [line]).verdict == "passed"


ODD_TEXT = st.text("a #*{}[]?,:%<&`|\\\n\r\x0c\x1b\x85\u2028\uffff", min_size=1, max_size=8)


@given(ODD_TEXT, ODD_TEXT)
def test_users_text_stays_text_in_every_output(tmp_path_factory, name, comment):
    def audit(collection, query, allow=()):
        sent = Operation(
            collection=collection, kind="find", filter=query, comment=comment, application=comment
        )
        return judge(CommandHistory([sent]), WatchedCatalog({collection: KEY}), allow)

    report, file = audit(f"app.{name}", {name: 1}), tmp_path_factory.getbasetemp() / "allowed.txt"
    file.write_text(allow_file_text(report), encoding="utf-8")
    (line,) = read_allow_list([], file)
    assert audit(f"app.{name}", {name: 1}, [line]).verdict == "passed"
    assert audit(f"app.{name}z", {name: 1}, [line]).verdict == "failed"
    assert len(ElementTree.fromstring(junit_xml(report)).findall(".//failure")) == 1
    (annotation,) = "\n".join(annotations(report, None, "error", Path())).splitlines()
    assert annotation.startswith("::error title=") and "##[" not in annotation + audit_text(report)
    summary = job_summary(report, None).strip()
    assert "\n\n" not in summary
    assert len(ElementTree.fromstring(f"<p>{summary.replace('<br>', '')}</p>").findall(".//code")) == 3


def test_an_audit_that_broke_off_is_an_error_in_junit_xml():
    suite = ElementTree.fromstring(junit_xml(None, "The audit is incomplete"))[0]
    assert (suite.get("errors"), suite.find(".//error").get("message")) == ("1", "The audit is incomplete")


@pytest.mark.parametrize("operator", ["$eq", "$gte", "$exists"])
def test_entries_that_count_as_repeats_are_routed_alike(operator):
    values = [0, 1, 2, 1.0, "", "a", "b", None, True, {"$oid": "0" * 24}, {"$oid": "1" * 24}]
    routings = defaultdict(set)
    for wanted, written in product(values, values):
        statement = {"q": {"k": {operator: wanted}}, "u": {"$set": {"k": written}}}
        entry = Entry(datetime.now(UTC), "app.users", "update", statement, {})
        routings[likeness(entry)].add(route(entry.operation(), ShardKey.parse("k")))
    assert len(routings) < len(values) ** 2
    assert {len(alike) for alike in routings.values()} == {1}
