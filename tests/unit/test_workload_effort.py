"""What is added up for each shape, and how transactions are grouped."""

import json
from functools import partial
from random import Random

import pytest

from log_lines import FIND, SET, counts, line, read_texts
from shardlab.common.reservoir import Reservoir
from shardlab.workload.commands import operations_in
from shardlab.workload.listing import listing_of
from shardlab.workload.operation import Effort

ON_SHARD = {"$configTime": 1, "$client": {}}


@pytest.fixture
def read(tmp_path):
    return partial(read_texts, tmp_path)


def test_a_command_s_cpu_time_is_shared_among_its_statements(read):
    log = line(SET, type="update", cpuNanos=1e9, docsExamined=7, keysExamined=3, nModified=1)
    log += line(SET | {"upsert": True}, type="update", cpuNanos=3e9, nUpserted=1)
    plain, upsert = read(log + line({"update": "orders"}, ns="shop.$cmd", cpuNanos=6e9)).shapes
    assert plain.effort == Effort(operations=1, cpu_seconds=2, examined=7, keys_examined=3, written=1)
    assert upsert.effort == Effort(operations=1, cpu_seconds=4, written=1, upserted=1)


def test_later_batches_add_to_their_shape_once_though_two_copies_of_the_log_are_given(read):
    batch = {"cursorid": 7, "cpuNanos": 1e9, "nreturned": 10}
    log = line(FIND, **batch) + line({"getMore": 7}, 1, originatingCommand=FIND, **batch)
    for files in ([log], [log, log]):
        (shape,) = read(*files).shapes
        assert (shape.count, shape.effort) == (1, Effort(operations=1, cpu_seconds=2, returned=20))


def test_a_router_s_shapes_take_their_effort_from_the_shards(read):
    match = {"$match": {"tenant": 1}}
    grouped = {"aggregate": "orders", "pipeline": [match, {"$group": {"_id": "$a"}}, {"$sort": {"_id": 1}}]}
    limited = {"aggregate": "orders", "pipeline": [match, {"$limit": 1}]}
    view = {"find": "recent", "filter": {"day": 1}}
    router = "".join(line(one, cpuNanos=9e9, nShards=2) for one in (FIND, grouped, limited, view))
    sent = [
        FIND,
        grouped | {"pipeline": grouped["pipeline"][:2]},
        limited,
        {"aggregate": "orders", "pipeline": [{"$match": {"$and": [{"new": 1}, {"day": {"$eq": 1}}]}}]},
    ]
    shards = [
        "".join(line(one | ON_SHARD, 2, cpuNanos=cpu, docsExamined=10**at) for at, one in enumerate(sent))
        for cpu in (1e9, 2e9)
    ]
    workload = read(router.replace('"locks":{},', ""), *shards)
    assert {shape.detail or shape.collection: shape.effort.examined for shape in workload.shapes} == {
        "shop.orders": 2,
        "$group $sort": 20,
        "$limit": 200,
        "shop.recent": 2000,
    }
    assert {(shape.effort.operations, shape.effort.cpu_seconds) for shape in workload.shapes} == {(1, 3)}
    assert all(shape.effort == Effort() for shape in read(router.replace('"locks":{},', "")).shapes)


def test_a_comment_makes_no_shape_and_only_one_that_repeats_is_listed(read):
    log = line({"find": "orders", "filter": {"tenant": 1, "$comment": "cart.py"}}, appName="web") * 30
    log += line(FIND | {"comment": "admin.py"}, appName="jobs") * 20 + line(FIND | {"comment": {"a": 1}}) * 40
    log += "".join(line(FIND | {"comment": f"trace {number // 2}"}) for number in range(300))
    (shape,) = read(log).shapes
    assert (shape.applications, shape.comments) == (["web", "jobs"], ["cart.py", "admin.py"])
    first = shape.examples[0]
    assert (first.filter, first.comment, first.application) == ({"tenant": 1}, "cart.py", "web")
    assert read(line(FIND | {"comment": "x" * 999})).shapes[0].comments == ["x" * 120]


@pytest.mark.parametrize(
    "command",
    [
        {"find": "c", "filter": {"a": 1}, "comment": "here"},
        {"count": "c", "query": {"a": 1, "$and": [{"$comment": "here"}]}},
        {"aggregate": "c", "pipeline": [{"$match": {"a": 1, "$comment": "here"}}]},
        {"delete": "c", "deletes": [{"q": {"a": 1, "$comment": "here"}, "limit": 1}]},
    ],
)
def test_a_command_s_comment_is_taken_out_of_its_filter(command):
    (operation,) = operations_in(command, "db")
    assert (operation.filter, operation.comment) == ({"a": 1}, "here") and "here" not in str(
        operation.pipeline
    )


def settings(second=0, **to):
    time = {"$date": f"2025-01-01T00:00:{second:02}.000+01:00"}
    return json.dumps({"t": time, "id": 1, "msg": "", "attr": {"to": to}}) + "\n"


def test_slow_operations_around_the_time_in_which_all_was_logged_do_not_distort_its_counts(read):
    report = {"find": "orders", "filter": {"day": 1}}
    before = line(FIND, durationMillis=900) * 50 + line(report, durationMillis=900) * 10
    after = settings(36, slowms=100) + line(FIND, 50, durationMillis=900) * 50
    rotated = before + settings(30, slowms=-1) + line(FIND, 30) * 60, line(FIND, 35) * 60 + after
    for files in (rotated, ["".join(rotated)]):
        workload = read(*files)
        assert counts(workload) == {"find {tenant: ?}": 120, "find {day: ?}": 1}  # 10 in 50 s is 1 in 5.
        assert workload.is_complete and workload.skipped["logged only as slow"] == 110
        assert "the 5 s in which every operation was logged" in workload.warnings[0]
    for_a_moment = read(before + settings(30, slowms=-1) + line(FIND, 30) + after)
    assert counts(for_a_moment)["find {tenant: ?}"] == 101 and not for_a_moment.is_complete


def test_an_insert_is_ordered_unless_it_says_otherwise(read):
    log = "".join(line({"insert": "orders"} | each) for each in ({}, {"ordered": True}, {"ordered": False}))
    assert sorted(each.ordered for each in read(log).shapes[0].examples) == [False, True, True]


def test_transactions_that_start_differently_are_different_code(read):
    def run(number, field, *others):
        first = {"find": "accounts", "filter": {field: 1}}
        steps = [first, *({"insert": each} for each in others)]
        return "".join(line(each | {"txnNumber": number, "autocommit": False}) for each in steps)

    log = run(1, "card", "entries", "totals") + run(2, "card", "entries", "totals") + run(3, "_id", "entries")
    assert [(each.count, len(each.steps)) for each in read(log).transactions] == [(2, 3), (1, 2)]


def test_a_workload_is_complete_only_if_all_was_logged_from_start_to_end(read):
    quick, slow = line(FIND, 30) + line(FIND, 40), line(FIND, durationMillis=120)
    assert (read(quick).seconds, read(quick).is_complete) == (10, True)
    assert read(settings(slowms=-1, sampleRate=1) + slow).is_complete
    paused = settings(slowms=0) + line(FIND) + settings(slowms=100) + settings(slowms=0) + quick
    for partial_log in (slow, slow + quick, settings(slowms=0, sampleRate=0.1) + quick, paused):
        assert not read(partial_log).is_complete


def test_transactions_that_differ_in_a_step_or_stop_early_are_one_kind(read):
    orders = ["find users", "findAndModify counters", "update stock", "insert orders"]
    runs = [orders] * 9 + [
        orders[::-1],
        orders[:1],
        [*orders, "update coupons"],
        ["find-email users", *orders[1:]],
    ]
    runs += [["find users", "update accounts", "insert payments"]] * 5
    log = ""
    for number, run in enumerate(runs):
        for step in run:
            name, collection = step.split()
            name, _, field = name.partition("-")
            command = {name: collection, "filter": {field or "_id": 1}, "updates": [SET]}
            log += line(command | {"txnNumber": number, "autocommit": False})
    workload = read(log)
    order, payment = listing_of(workload).transactions
    assert (order.count, payment.count, payment.optional_steps) == (13, 5, [])
    assert len(order.steps) == 6 and len(workload.transactions[0].examples) == 13
    assert counts(workload)["find {email: ?}"] == 1


def test_samples_stay_fair_when_they_are_cut_and_merged():
    random = Random(1)
    many, few = Reservoir(1000, random), Reservoir(1000, random)
    for number in range(10_000):
        (few if number >= 9_000 else many).offer(number)
    assert len(many) == 1000 and few.items() == list(range(9_000, 10_000))
    many.shrink(500)
    many.merge(few)
    kept = many.items()
    assert many.seen == 10_000 and kept == sorted(kept)
    assert 0.07 < sum(number >= 9_000 for number in kept) / len(kept) < 0.13
