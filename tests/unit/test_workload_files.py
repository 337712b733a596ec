"""Reading workload files, on lines in the forms that servers write. Real logs are tested in integration/."""

import gzip
import json
import re
from datetime import UTC, datetime
from functools import partial

import bson
import pytest
from bson import Int64, ObjectId, Regex, json_util

from log_lines import FIND, SESSION, SET, counts, line, read_texts
from shardlab import ShardlabError
from shardlab.workload.logs import examples, shape_table
from shardlab.workload.logs.records import MAX_RECORD_CHARACTERS
from shardlab.workload.reading import read_workload
from support import reports


@pytest.fixture
def read(tmp_path):
    return partial(read_texts, tmp_path)


def lines_of(text):
    return [one + "\n" for one in text.split("\n") if one]


def journal(text, spelled=str, indent=None):
    said = ["Started MongoDB Database Server.", *map(str.rstrip, lines_of(text))]
    return "".join(json.dumps({"_PID": "1", "MESSAGE": spelled(one)}, indent=indent) + "\n" for one in said)


def docker(text):
    pieces = (one[at : at + 2**14] for one in lines_of(text) for at in range(0, len(one), 2**14))
    return "".join(json.dumps({"log": piece, "stream": "stdout"}) + "\n" for piece in pieces)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-8-sig").rstrip(),
        lambda text: "about to fork\n\n" + text,
        lambda text: "\0" * 5_000_000 + text,
        lambda text: re.sub(r"(?m)^(?=.)", "mongo-1  | 2025-01-01T00:00:00Z ", text),
        lambda text: "".join(json.dumps(json.loads(one), indent=2) for one in text.splitlines()),
        lambda text: json.dumps([json.loads(one) for one in text.splitlines()]),
        lambda text: json.dumps({"log": text.splitlines(), "ok": 1}, indent=1),
        lambda text: json.dumps({"totalLinesWritten": 2, "log": text.splitlines(), "ok": 1}),
        lambda text: "".join(json.dumps({"log": one}) + "\n" for one in text.splitlines()),
        lambda text: "".join(json.dumps(json.loads(one), sort_keys=True) + "\n" for one in text.splitlines()),
        lambda text: text.replace("\n", "\r"),
        lambda text: "Using MongoDB: 8.0\n" + json.dumps([json.loads(one) for one in text.splitlines()]),
        lambda text: text + text[:150],
        lambda text: journal(text),
        lambda text: text.replace("51803", "51803.0"),
        lambda text: journal(text, indent=1),
        lambda text: journal(text, spelled=lambda one: list(one.encode())),
        lambda text: docker(text.replace('"msg"', " " * 40_000 + '"msg"')),
    ],
)
def test_a_log_gives_the_same_however_it_was_saved(read, saved):
    workload = read(saved(line({"find": "orders", "filter": {"名": "é\u2028"}, "$db": "shop"}) * 2))
    assert counts(workload) == {"find {名: ?}": 2}
    assert workload.shapes[0].examples[0].filter == {"名": "é\u2028"}


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: gzip.compress(text.encode(), 0),
        docker,
        journal,
        lambda text: json.dumps([json.loads(one) for one in text.splitlines()]),
        lambda text: json.dumps([json.loads(one) for one in text.splitlines()], indent=2),
    ],
)
@pytest.mark.parametrize("lost", [40, 47, 61])
def test_a_file_that_is_cut_short_is_read_up_to_there(read, saved, lost):
    workload = read(saved(line(FIND) * 3)[:-lost])
    assert counts(workload) == {"find {tenant: ?}": 2}
    assert re.search("cut short|damaged", workload.warnings[0])


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("cp1252"),
        lambda text: ("[" + ",".join(text.splitlines()) + "]").encode("cp1252"),
        lambda text: journal(text, spelled=lambda one: list(one.encode("cp1252"))),
    ],
)
def test_an_entry_that_does_not_decode_is_left_out_and_never_altered(read, saved):
    foreign = line({"find": "orders", "filter": {"tenant": "Zoe"}}).replace("Zoe", "Zoë")
    workload = read(saved(line(FIND) + foreign))
    assert [example.filter for example in workload.shapes[0].examples] == [{"tenant": 1}]
    assert "not UTF-8 are left out: 1" in workload.warnings[0]


def test_what_a_source_needs_in_order_to_hold_more_is_named(read):
    assert "--all" in read(journal(line(FIND)) + '{"MESSAGE": null}').warnings[0]
    assert "internalQueryStatsRateLimit" in read("[]").warnings[0]


@pytest.mark.parametrize("gap", [" ", "\n\t"])
def test_a_profile_as_the_shell_prints_it(read, gap):
    printed = (
        f'{{{gap}"op" : "query",{gap}"ns" : "shop.orders",{gap}"command" : {{ "find" : "orders", "filter" : '
        f'{{ "name" : /^"a}}/i }} }},{gap}"ts" : ISODate("2025-01-01T00:00:00Z"), "n" : NumberLong(5) }}\n'
    )
    (shape,) = read(printed * 2).shapes
    assert (shape.count, shape.examples[0].filter) == (2, {"name": Regex('^"a}', "i")})


def test_a_dumped_profile_is_read_with_the_statements_of_a_bulk_write(tmp_path):
    statements = [{"insert": 0}, {"update": 0, "filter": {"a": Int64(1)}, "updateMods": {"$set": {"b": 1}}}]
    usual = {"op": "bulkWrite", "ns": "admin.jobs", "ts": datetime(2025, 1, 1)}
    file = tmp_path / "admin" / "system.profile.bson"
    file.parent.mkdir()
    file.write_bytes(b"".join(bson.encode(usual | {"command": one}) for one in statements))
    for path in (file, tmp_path):
        assert counts(read_workload([path])) == {"insert {}": 1, "update {a: ?}": 1}


def test_values_keep_their_types(read):
    query = {"_id": {"$oid": "65822e80e7793629208b6316"}, "at": {"$gt": {"$date": "2024-01-01T00:00:00Z"}}}
    (example,) = read(line({"find": "orders", "filter": query})).shapes[0].examples
    assert example.filter == {
        "_id": ObjectId(query["_id"]["$oid"]),
        "at": {"$gt": datetime(2024, 1, 1, tzinfo=UTC)},
    }


def test_a_write_counts_once_whichever_of_its_two_entries_is_there(read):
    statement, bare = line(SET, type="update"), line({"update": "orders"}, ns="shop.$cmd")
    inline = line({"update": "orders", "updates": [SET, SET]}, ns="shop.$cmd")
    for log, count in ((statement + bare, 1), (statement, 1), (inline, 2), (statement + inline, 2)):
        assert counts(read(log)) == {"update {_id: ?}": count}
    assert read(bare).skipped == {"write without its statement": 1}


def test_a_cursor_counts_once_even_if_only_its_later_batches_were_slow(read):
    more = line({"getMore": 7, "collection": "orders"}, originatingCommand=FIND | SESSION, cursorid=7)
    for log, batches in ((line(FIND, cursorid=7) + more * 2, 2), (more * 2, 1)):
        workload = read(log)
        assert (counts(workload), workload.skipped) == ({"find {tenant: ?}": 1}, {"getMore": batches})


def test_a_retry_counts_once(read):
    insert = {"insert": "orders", "txnNumber": 4}
    old_primary = line(FIND, errCode=13435) + line(insert, 1, ninserted=3)
    workload = read(
        old_primary, line(FIND, 2) + line(insert, 3) + line(insert | {"txnNumber": 5}, 4, ninserted=1)
    )
    assert (counts(workload), workload.skipped) == ({"insert {}": 2, "find {tenant: ?}": 1}, {"retried": 2})
    assert workload.shapes[0].documents == 4


def test_what_is_not_the_application_s_is_skipped_by_reason(read):
    mirrored = FIND | {"maxTimeMS": 1000, "$readPreference": {"mode": "secondaryPreferred"}}
    log = [
        line({"getMore": 1}, ns="local.oplog.rs"),
        line({"replSetHeartbeat": "rs"}, ns="admin.$cmd"),
        line({"find": "transactions"}, ns="config.transactions"),
        line(FIND, ctx="TTLMonitor"),
        line(mirrored).replace('"lsid"', '"other"'),
        line(SET, type="update", ns="shop.system.buckets.readings"),
        line(FIND, appName="mongodump"),
        line(FIND, appName="MongoDB Monitoring Module v13.1 (git: 1)"),
        line({"createIndexes": "orders"}),
        line({"aggregate": "orders", "pipeline": [{"$changeStream": {}}]}),
        line(FIND, errCode=13),
        line(FIND, ns="other.orders"),
        line({"find": "orders", "filter": [1]}),
        '{"t":{"$date":"2025-01-01T00:00:00Z"},"id":22943,"msg":"Accepted","attr":{"port":51803}}\n',
    ]
    workload = read("".join(log), database="shop")
    assert workload.shapes == [] and workload.warnings[-1].endswith("There are some on: other.")
    assert workload.skipped == {
        "server's own": 6,
        "tool's or driver's own": 2,
        "other command": 1,
        "change stream or statistics": 1,
        "failed": 1,
        "other database": 1,
        "unreadable": 1,
        "not an operation": 1,
    }


@pytest.mark.parametrize("nested", [lambda cut: cut, lambda cut: {"truncated": cut, "omitted": 3}])
def test_a_truncated_entry_counts_only_if_its_filter_is_whole(read, nested):
    def cut(command, field, **attr):
        return line(command, truncated={"command": nested({field: {"type": "string", "size": 1}})}, **attr)

    log = cut(FIND, "filter") + cut({"find": "orders"}, "projection") + line({"$truncated": "{ find: ..."})
    log += cut(FIND, "comment") + cut({"insert": "orders"}, "documents") + cut(SET, "u", type="update")
    workload = read(log)
    assert counts(workload) == {"find {tenant: ?}": 1, "insert {}": 1, "update {_id: ?}": 1}
    assert workload.skipped == {"truncated": 3}


def test_a_redacted_log_has_shapes_and_no_values(read):
    find = {
        "find": "###",
        "filter": {"a": "###", "b": {"$in": ["###"] * 2}},
        "sort": {"a": "###"},
        "$db": "###",
    }
    update = {"q": {"a": "###"}, "u": {"$set": {"b": "###"}}, "multi": "###", "upsert": "###"}
    workload = read(line(find) + line(update, type="update") + line({"update": "###"}, ns="shop.$cmd"))
    assert [(shape.collection, shape.has_values) for shape in workload.shapes] == [("shop.orders", False)] * 2
    assert counts(workload) == {"find {a: ?, b: {$in: ?}}": 1, "update {a: ?}": 1}
    assert workload.shapes[0].examples[0].filter == {"a": {"$sample": "a"}, "b": {"$in": [{"$sample": "b"}]}}
    assert "###" not in repr(workload.shapes) and "redacted" in workload.warnings[0]


def test_a_log_of_slow_operations_says_how_to_get_a_fair_one(read):
    slow = line(FIND, durationMillis=120) * 20
    assert "slowms: -1" in read(slow).warnings[0]
    assert read(slow + line(FIND)).warnings == []


def test_a_busy_server_that_logs_every_operation_is_not_called_unfair(read):
    def told(**attr):
        return json.dumps({"t": {"$date": "2025-01-01T00:00:00Z"}, "id": 1, "msg": "", "attr": attr}) + "\n"

    slow = line(FIND, durationMillis=120) * 20
    everything, usual = ({"level": 0, "slowms": slowms} for slowms in (-1, 100))
    assert read(told(**{"from": usual, "to": everything}) + slow).warnings == []
    assert read(told(options={"operationProfiling": {"slowOpThresholdMs": 0}}) + slow).warnings == []
    assert read(told(**{"from": everything, "to": usual}) + slow).warnings


@pytest.mark.parametrize(("steps", "kept"), [(2, 1000), (50, 100)])
def test_short_transactions_keep_more_examples_and_a_few_of_them_span_the_log(read, steps, kept):
    def transaction(number):
        inside = {"txnNumber": number, "autocommit": False}
        find = {"find": "orders", "filter": {"number": number}} | inside
        return line(find) * steps + line({"commitTransaction": 1} | inside)

    (found,) = read("".join(map(transaction, range(1200)))).transactions
    assert (found.count, len(found.examples)) == (1200, kept)
    late = [example for example in found.some(50) if example[0].filter["number"] >= 600]
    assert 15 < len(late) < 35


def test_transactions_of_any_length_share_a_shape_and_aborted_ones_do_not_count(read):
    def transaction(number, finds, end):
        inside = {"txnNumber": number, "autocommit": False}
        return line(FIND | inside) * finds + line({"insert": "orders"} | inside) + line({end: 1} | inside)

    ends = [(1, 1, "commitTransaction"), (2, 3, "commitTransaction"), (3, 1, "abortTransaction")]
    (found,) = read("".join(transaction(*end) for end in ends)).transactions
    assert (found.count, [len(example) for example in found.examples]) == (2, [2, 4])


@pytest.mark.parametrize("options", [json_util.RELAXED_JSON_OPTIONS, json_util.CANONICAL_JSON_OPTIONS])
def test_a_profile_and_the_log_of_the_same_traffic_count_once(read, options):
    time = datetime(2024, 12, 31, 23, tzinfo=UTC)
    remove = {"op": "remove", "ns": "shop.orders", "command": {"q": {"a": Int64(1)}, "limit": 0}, "millis": 0}
    profile = json_util.dumps([remove | {"ts": time}] * 3, json_options=options, indent=2)
    workload = read(profile, line({"q": {"a": 1}, "limit": 0}, type="remove") * 2)
    assert (counts(workload), workload.shapes[0].detail) == ({"delete {a: ?}": 3}, "multi")


def test_the_log_s_transactions_win_over_a_profile_s_in_any_order(read):
    inside = SESSION | {"txnNumber": 1, "autocommit": False}
    log = line(FIND | inside) + line(SET, type="update") + line({"update": "orders"} | inside, ns="shop.$cmd")
    usual = {"ns": "shop.orders", "ts": {"$date": "2024-12-31T22:59:59.999Z"}}
    profile = json.dumps(
        [{"op": "query", "command": FIND | inside} | usual, {"op": "update", "command": SET} | usual]
    )
    for files in ((profile, log), (log, profile)):
        (transaction,) = read(*files).transactions
        assert (transaction.count, [step.kind for step in transaction.examples[0]]) == (1, ["find", "update"])


def test_overlapping_copies_of_a_log_count_once(read):
    lines = [line(FIND, second) for second in (1, 1, 2, 3, 40)]
    assert counts(read("".join(lines[:4]), "".join(lines), "".join(lines[2:]))) == {"find {tenant: ?}": 5}


def test_two_exports_of_query_statistics_count_once_and_take_values_from_a_log(read):
    def export(count):
        shape = {
            "cmdNs": {"db": "shop", "coll": "orders"},
            "command": "find",
            "filter": {"tenant": {"$eq": "?number"}},
        }
        return json.dumps([{"key": {"queryShape": shape}, "metrics": {"execCount": count}}])

    (shape,) = read(export(5), export({"$numberLong": "9"}), line(FIND)).shapes
    assert (shape.count, shape.has_values, shape.examples[0].filter) == (9, True, {"tenant": 1})


def test_the_sample_is_bounded_and_fair(read):
    (shape,) = read("".join(line({"find": "orders", "filter": {"n": n}}) for n in range(4000))).shapes
    late = [example for example in shape.examples if example.filter["n"] >= 2000]
    assert (shape.count, len(shape.examples)) == (4000, 1000) and 450 < len(late) < 550


def test_large_examples_are_thinned_out(read, monkeypatch):
    monkeypatch.setattr(examples, "_MAX_BYTES", 300_000)
    small, large = read(line(FIND) * 50 + line({"find": "orders", "filter": {"a": "x" * 9000}}) * 40).shapes
    assert len(small.examples) == 50 and 1 <= len(large.examples) < 30


@pytest.mark.parametrize(
    "odd",
    [
        line({"q": "", "limit": 1}, type="remove"),
        line({"find": "orders", "filter": {"at": {"$date": "0001-01-01T00:00:00+14:00"}}}),
        '{"op": "query", "ns": "a.b", "command": {"find": "b"}, "ts": {"$date": 1e18}}',
    ],
)
def test_an_entry_that_no_server_writes_is_unreadable(read, odd):
    workload = read(odd)
    assert (workload.shapes, workload.skipped) == ([], {"unreadable": 1})


def test_limits(read, monkeypatch):
    long = line({"find": "orders", "filter": {"a": "x" * MAX_RECORD_CHARACTERS}})
    assert read(line(FIND) + long + line(FIND)).skipped == {"too long": 1}
    with pytest.raises(ShardlabError, match="over the limit of 4 MB"):
        read(gzip.compress(b"x" * 20_000_000))
    monkeypatch.setattr(shape_table, "MAX_SHAPES", 3)
    with pytest.raises(ShardlabError, match="limit of 3 shapes"):
        read("".join(line({"find": "orders", "filter": {name: 1}}) for name in "abcd"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            '2019-06-18T11:31:40.123+0100 I  COMMAND  [conn1] command a.b command: find { find: "b" } 5ms',
            "4.4",
        ),
        ("Mon Aug  5 20:21:42 [initandlisten] MongoDB starting", "before 4.4"),
        ("[\n  {\n    op: 'query',\n    ns: 'a.b'\n  }\n]", "shell syntax"),
        ('{"name": "Ada"}\n', "is not a MongoDB JSON log"),
        ("a,b\n1,2\n", "is not a MongoDB JSON log"),
        ('[{"op": "query", "ns"', "cut short"),
        ("[" + '{"a":' * 5000, "never closed"),
        (line(FIND).replace("orders", "caf\xe9").encode("cp1252"), "is not UTF-8 text"),
        (gzip.compress(line(FIND).encode())[:-12], "gzip"),
        (b"rs1.log".ljust(257, b"\0") + b"ustar", "Unpack it"),
    ],
)
def test_another_kind_of_file_is_refused(read, content, message):
    with pytest.raises(ShardlabError, match=message):
        read(content)


def test_the_task_sums_the_variants_of_a_shape_and_shows_no_value(tmp_path):
    upsert = SET | {"q": {"_id": "secret"}, "upsert": True}
    (tmp_path / "a.log").write_text(line(SET, type="update") * 2)
    (tmp_path / "b.log").write_text(line(upsert, type="update") + line({"ping": 1}))
    report = reports("workload", tmp_path / "a.log", tmp_path / "b.log", tmp_path / "a.log")
    (shape,) = report["shapes"]
    assert [shape[name] for name in ("collection", "kind", "shape", "count")] == [
        "shop.orders",
        "update",
        "{_id: ?}",
        3,
    ]
    assert shape["variants"] == [{"detail": "sets a", "count": 2}, {"detail": "upsert; sets a", "count": 1}]
    assert report["skipped"] == {"other command": 1} and "secret" not in str(report)
