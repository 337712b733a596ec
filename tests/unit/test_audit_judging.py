"""The audit's pure parts: shapes, allow-lists and verdicts on written-out histories."""

import re
from collections import defaultdict
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import pytest
from bson import ObjectId
from hypothesis import given
from hypothesis import strategies as st

from shardlab import ShardlabError
from shardlab.audit.allow_list import allows, read_allow_list
from shardlab.audit.catalog import WatchedCatalog
from shardlab.audit.repeats import likeness
from shardlab.audit.tenants import Tenant, database_name, tenant_of
from shardlab.audit.traffic import Exchange, Sender
from shardlab.audit.verdict import Circumstances, judge
from shardlab.keys.shard_key import ShardKey
from shardlab.reports.audit import allow_file_text, audit_text
from shardlab.reports.github import annotations, job_summary
from shardlab.reports.junit import junit_xml
from shardlab.workload.operation import Operation
from shardlab.workload.routing import route
from shardlab.workload.shapes import shape_of

KEY = ShardKey.parse("user_id:hashed")


def sent(command, reply=None, **sender):
    return Exchange({**command, "$db": "app"}, reply or {"ok": 1}, Sender(**sender))


def find(query):
    return sent({"find": "users", "filter": query})


def update(query, reply=None, driver="", change=None, **options):
    statement = {"q": query, "u": change or {"$set": {"seen": True}}, **options}
    command = {"update": "users", "updates": [statement], "txnNumber": 1}
    return sent(command, reply or {"ok": 1, "n": 1}, driver=driver)


def planned():
    return WatchedCatalog({"app.users": KEY}, existing={"app.users"}, planned={"app.users"})


def audited(*exchanges, allow=()):
    return judge(exchanges, planned(), Circumstances(allow=read_allow_list(allow)))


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
        (b"app.users (slow)", "an outcome is"),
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
    sharding, drop = sent({"shardCollection": "app.users", "key": KEY.document()}), sent({"dropDatabase": 1})
    report = judge([find({}), sharding, find({}), drop, find({})], WatchedCatalog())
    assert ([finding.count for finding in report.findings], report.unsharded) == ([1], 2)


def test_a_field_name_cannot_drive_the_terminal():
    text = audit_text(audited(find({"\x1b[2J": 1})))
    assert "\x1b" not in text and "1 scatter-gather" in text


@pytest.mark.parametrize(
    "loss",
    [
        {"drop": "users"},
        {"dropDatabase": 1},
        {"unshardCollection": "app.users"},
        {"renameCollection": "app.users", "to": "app.old"},
        {"shardCollection": "app.users", "key": {"email": 1}},
    ],
)
def test_a_planned_key_outlives_its_collection_but_a_run_without_it_is_no_pass(loss):
    run = [sent(loss), sent({"insert": "users", "documents": [{"user_id": 1}]}), find({"user_id": 1})]
    report = audited(*run)
    assert (report.verdict, report.targeted, report.not_sharded[0].operations) == ("unknown", 1, 2)
    assert audited(find({"user_id": 1}), *run).verdict == "unknown"
    assert audited(*run, find({"email": 1})).verdict == "failed"


def test_a_request_that_cannot_be_read_is_no_pass():
    assert audited(find({"user_id": 1}), Exchange({}, {})).verdict == "unknown"


REFUSAL = {"ok": 1, "writeErrors": [{"index": 0, "code": 61, "errmsg": "could not extract exact shard key"}]}


@pytest.mark.parametrize("line", ["update app.users {email: ?}", "update app.users *", "app.users"])
def test_a_line_accepts_only_the_outcome_that_it_was_written_for(line):
    scattering, refused = update({"email": 1}), update({"email": 1}, REFUSAL, multi=True, upsert=True)
    assert audited(scattering, allow=[line]).verdict == "passed"
    assert audited(scattering, refused, allow=[line]).verdict == "failed"
    assert audited(scattering, refused, allow=[f"{line} (refused)"]).verdict == "failed"
    assert audited(scattering, refused, allow=[f"{line} (*)"]).verdict == "passed"
    written = allow_file_text(audited(scattering, refused)).splitlines()
    assert written[1:] == ["update app.users {email: ?}", "update app.users {email: ?} (refused)"]
    assert audited(scattering, refused, allow=written).verdict == "passed"


def test_stored_lines_that_can_only_have_been_for_a_refusal_still_allow():
    rekeying = update({"user_id": 1}, REFUSAL, change={"$set": {"user_id": 2}}, multi=True)
    assert audited(rekeying, allow=["update app.users {user_id: ?}"]).verdict == "passed"
    keyless = update({"email": 1}, REFUSAL, multi=True, upsert=True)
    assert audited(keyless, allow=["update app.users {not logged}"]).verdict == "passed"


def test_a_pass_is_one_line():
    text = audit_text(
        audited(*(find({f"field{number}": 1}) for number in range(9)), allow=["app.*", "gone.*"])
    )
    assert text.startswith("Audit passed: 0 scatter-gather, 9 allowed") and text.endswith("gone.*")
    assert "\n" not in text


@pytest.mark.parametrize(
    ("driver", "declaration"),
    [
        ("nodejs|Mongoose", "{shardKey: {user_id: 1}}"),
        ("PyMongo|c|MongoEngine", 'meta = {"shard_key": ("user_id",)}'),
        ("mongo-ruby-driver|Mongoid", 'shard_key "user_id": :hashed'),
        ("mongo-java-driver|sync|spring-boot", '@Sharded(shardKey = {"user_id"}, immutableKey = true)'),
        ("mongoc / ext-mongodb:PHP / PHPLIB/doctrine-odm", "#[ShardKey(keys: ['user_id' => 'hashed'])]"),
        ("mongo-java-driver|sync", '@ShardKey(value = "user_id", type = ShardKeyType.HASHED)'),
        ("PyMongo|c|async|beanie", "Beanie has no way to declare a shard key"),
    ],
)
def test_a_save_by_id_gets_its_mapper_s_declaration(driver, declaration):
    by_email, by_id = audited(
        update({"_id": 1}, driver=driver), *[update({"email": 1}, driver=driver)] * 2
    ).findings
    assert declaration in by_id.fix and not by_email.fix


@pytest.mark.parametrize(
    ("query", "line"),
    [
        ({"$expr": {"$eq": ["$email", "a"]}}, "find app.users {$expr: ?}"),
        ({"items.0": 1}, "find app.users {items.0: ?}"),
        ({"email": "a"}, "find app.users {$comment: ?, email: ?}"),
    ],
)
def test_a_line_as_the_first_release_printed_it_still_allows(query, line):
    assert audited(find(query), allow=[line]).verdict == "passed"


ODD_TEXT = st.text("a #*{}[]?,:%<&`|\\\n\r\x0c\x1b\x85\u2028\uffff", min_size=1, max_size=8)


@given(ODD_TEXT, ODD_TEXT)
def test_users_text_stays_text_in_every_output(tmp_path_factory, name, comment):
    def audit(collection, query, allow=()):
        read = sent({"find": collection[4:], "filter": query, "comment": f"x{comment}"}, application=comment)
        return judge([read], WatchedCatalog({collection: KEY}), Circumstances(allow=allow))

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
def test_operations_that_count_as_repeats_are_routed_alike(operator):
    values = [0, 1, 2, 1.0, "", "a", "b", None, True, ObjectId("0" * 24), ObjectId("1" * 24)]
    routings = defaultdict(set)
    for wanted, written in product(values, values):
        query, change, key = {"k": {operator: wanted}}, {"$set": {"k": written}}, ShardKey.parse("k")
        write = Operation(collection="app.users", kind="update", filter=query, update=change)
        routings[likeness(write, key)].add(route(write, key))
    assert len(routings) < len(values) ** 2
    assert {len(alike) for alike in routings.values()} == {1}
