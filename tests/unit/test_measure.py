"""The measure and the search of a whole database, on written-out data and workloads with no server."""

import pytest

from advisor_support import advised, decided
from shardlab.advisor.model import costs
from shardlab.advisor.model.database import KeyChoice
from shardlab.advisor.plan.gains import Gains, why_blocked
from shardlab.advisor.plan.reasons import collection_plans
from shardlab.advisor.plan.steps import roll_back, roll_out
from shardlab.advisor.plan.summary import other_plan
from shardlab.advisor.plan.verdict import why_not_yet
from shardlab.keys.bounds import split_bounds
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.commands import pipeline_operation
from shardlab.workload.operation import Workload
from shardlab.workload.updates import shape_changes
from shardlab.workload.values import matching_values, overlaid, with_values
from written_workloads import (
    IDEAL,
    INC,
    anyone,
    asking,
    keys,
    logged,
    op,
    plans,
    shape,
    things,
    token,
    unique,
    written,
)


def test_work_decides_what_is_sharded_and_not_growth():
    stock, log, rates = things(sku=token), things(text=token), things(30, code=token)
    workload = logged(
        shape(asking("stock", stock, "sku", kind="update", update=INC), 900),
        shape([op("log", "insert")], 100),
        shape(asking("rates", rates, "code"), 2),
    )
    with decided({"d.stock": stock, "d.log": log, "d.rates": rates}, workload) as decisions:
        assert keys(decisions) == {"stock": "sku:hashed", "log": "_id:hashed"}
        assert decisions.speedup == pytest.approx(IDEAL, rel=0.02)
        assert [each.why for each in plans(decisions).values()] == ["busy", "busy", "small"]
        assert sum(each.work_share for each in collection_plans(decisions)) == pytest.approx(1, abs=0.001)


@pytest.mark.parametrize(("share", "is_sharded"), [(0.007, False), (0.022, True)])
def test_of_plans_about_equal_the_one_that_shards_less_wins(share, is_sharded):
    big, small = things(k=token), things(k=token)
    workload = logged(shape(asking("big", big, "k"), 1000), shape(asking("small", small, "k"), 1000 * share))
    with decided({"d.big": big, "d.small": small}, workload, size="1GB") as decisions:
        assert ("small" in keys(decisions)) == is_sharded


def test_a_cold_collection_is_sharded_only_when_one_shard_cannot_hold_it():
    hot, cold = things(k=token), things(k=token)
    data, workload = {"d.hot": hot, "d.cold": cold}, logged(shape(asking("hot", hot, "k")))
    for size, why in (("200GB", "gains nothing"), ("400GB", "large")):
        with decided(data, workload, size=[f"d.cold={size}"]) as decisions:
            assert plans(decisions)["cold"].why == why
    for size, is_sharded in (("0.8TB", False), ("1.5TB", True)):  # The primary shard has 0.6 TB of the other.
        with decided(data, workload, size=[f"d.cold={size}", "d.hot=2.4TB"]) as decisions:
            assert ("cold" in keys(decisions)) == is_sharded


def test_one_scan_outweighs_many_point_reads_and_divides_without_the_key():
    documents = things(a=token, b=token)
    points = shape(asking("c", documents, "a"), 100, examined=1, keys_examined=1, returned=1)
    scan = shape([pipeline_operation("d.c", [{"$group": {"_id": "$b"}}])], 1, examined=10**6)
    stray = shape(asking("c", documents, "b"), 100, examined=1, keys_examined=1, returned=1)
    with decided({"d.c": documents}, logged(points, scan, stray), size="1GB") as with_scan:
        assert with_scan.speedup > 2.5
    with decided({"d.c": documents}, logged(points, stray), size="1GB") as without:
        assert without.speedup == pytest.approx(1.6 / costs.SHARDED, rel=0.02)


@pytest.mark.parametrize(
    ("index", "low", "high"), [({"b": 1}, 0.5, 1), ({"b": 1, "a": 1}, 1.5, 2)], ids=["lacks", "holds"]
)
def test_a_count_from_an_index_gains_only_if_that_holds_the_key(index, low, high):
    documents, schema = things(a=token, b=token), {"indexes": [{"key": index, "name": "counted"}]}
    counts = shape(asking("c", documents, "b", kind="count"), keys_examined=10**5)
    with decided(
        {"d.c": documents}, logged(counts), {"d.c": schema}, pinned={"d.c": "a:hashed"}
    ) as decisions:
        assert low < decisions.speedup < high
        assert ("reads only an index" in str(plans(decisions)["c"].reasons)) == (len(index) == 1)


def test_a_log_of_more_data_than_the_sample_does_not_make_the_key_a_better_index():
    documents, schema = things(a=token), {"indexes": [{"key": {"a": 1}, "name": "a_1"}]}
    totals = shape(asking("c", documents, "a", kind="count"), examined=10**4, keys_examined=10**4)
    with decided({"d.c": documents}, logged(totals), {"d.c": schema}) as decisions:
        assert decisions.speedup == pytest.approx(IDEAL, rel=0.02)


def test_logged_cpu_time_outranks_counts():
    documents = things(a=token, b=token, c=token)
    shapes = [
        shape(asking("c", documents, field), count, examined=1, cpu_seconds=seconds)
        for field, count, seconds in (("a", 100, 0.001), ("c", 90, 0.001), ("b", 50, 0.02))
    ]
    with decided({"d.c": documents}, logged(*shapes)) as decisions:
        assert keys(decisions) == {"c": "b:hashed"}


def test_point_reads_that_scatter_gain_nothing():
    with advised(things(a=token, b=token), "b:hashed", queries=[{"a": {"$sample": "a"}}]) as advice:
        point = advice.point(advice.ranked[0].key, 16)
        assert (point.speedup < 1.25, point.busiest_reads, advice.ranked[0].rating) == (True, 1, "poor")


@pytest.mark.parametrize(("after", "times"), [({"$match": {"found": []}}, 2.8), ({"$unwind": "$found"}, 1)])
def test_only_a_plain_join_costs_more_once_its_documents_are_sharded(after, times):
    alerts, states = things(3000, state=anyone(7)), [{"_id": n, "state": n} for n in range(7)]
    join = {"$lookup": {"from": "states", "localField": "state", "foreignField": "state", "as": "found"}}
    listing = shape([pipeline_operation("d.alerts", [join, after])], examined=24_000, returned=3000)
    with decided({"d.alerts": alerts, "d.states": states}, logged(listing)) as decisions:
        sharded = {"d.alerts": KeyChoice(ShardKey.parse("_id:hashed"))}
        database = decisions.measure.database
        joins = [term for term in database.terms if term.collections[0] == "d.states"]
        before, now = (
            sum(database.term_load(term, term.choices(design), 4).total for term in joins)
            for design in ({}, sharded)
        )
        assert now / before == pytest.approx(times, rel=0.25)


def test_a_null_field_of_a_unique_index_can_be_in_the_key():
    alerts = things(env=lambda n, _: "ab"[n % 2], customer=lambda *_: None, host=token)
    workload = logged(shape(asking("alerts", alerts, "env", "customer", "host")))
    with decided(
        {"d.alerts": alerts}, workload, {"d.alerts": unique("env", "customer", "host")}
    ) as decisions:
        key = decisions.design["d.alerts"].key
        assert key.fields == ("env", "customer", "host") and decisions.speedup > 3
        assert len(split_bounds(key, written(decisions).collections["d.alerts"].split_at)) == 3


def test_a_jumbo_value_is_better_than_all_the_data_on_one_shard():
    alerts = things(env=lambda n, _: "ab"[n % 2], host=anyone(60), event=token)
    renaming = asking("alerts", alerts, "env", "host", kind="update", update={"$set": {"event": "x"}})
    workload = logged(shape(asking("alerts", alerts, "_id"), 900), shape(renaming))
    with decided({"d.alerts": alerts}, workload, {"d.alerts": unique("env", "host", "event")}) as decisions:
        assert decisions.design["d.alerts"].key.fields == ("env", "host") and decisions.speedup < 1.5
        assert "Jumbo" in other_plan(decisions, decisions.design).limits[0]


def test_a_unique_index_in_the_way_is_named_with_its_gain_and_what_would_be_lost():
    users = things(mail=token, login=token)
    workload = logged(shape(asking("users", users, "login")))
    with decided({"d.users": users}, workload, {"d.users": unique("mail")}, size="1GB") as decisions:
        (problem,) = (one for one in Gains(decisions).problems() if one.kind == "limit")
        assert plans(decisions)["users"].why == "unique index" and problem.speedup_if_cured > 3
        assert "only_one" in problem.effect and "accept the same value twice" in problem.remedy


def test_a_key_that_mongodb_would_refuse_is_not_advised_at_any_speed():
    documents = things(store=token)
    rename = [op("c", "update", filter={"store": "a"}, update={"$set": {"store": "b"}}, multi=True)]
    with decided(
        {"d.c": documents}, logged(shape(asking("c", documents, "store"), 999), shape(rename, 1))
    ) as decisions:
        assert "store" not in keys(decisions)["c"] and "MongoDB refuses" in why_blocked(decisions, "d.c")


@pytest.mark.parametrize("field", ["last_name", "statusId", "updated"])
def test_names_decide_nothing(field):
    with advised(things(**{field: token}), queries=[{field: {"$sample": field}}]) as advice:
        assert advice.winner.key.fields == (field,)
        assert [each.kind for each in advice.winner.findings] == ["may-change"]


def test_reads_of_a_view_load_the_primary_shard_whatever_the_key():
    lines, view = things(k=token), {"d.open": {"options": {"viewOn": "lines", "pipeline": []}}}
    with decided({"d.lines": lines}, logged(shape(asking("open", lines, "k"))), view) as decisions:
        assert keys(decisions) == {"lines": "k:hashed"}
        assert decisions.speedup == pytest.approx(1.2, abs=0.1)
        (problem,) = Gains(decisions).problems()
        assert problem.kind == "primary-shard" and problem.speedup_if_cured > 3


@pytest.mark.parametrize("ordered", [True, False])
def test_ordered_batches_are_scored_as_they_are_sent(ordered):
    inserts = shape([op("log", "insert", ordered=ordered)], written=20)
    with decided({"d.log": things(text=token)}, logged(inserts)) as decisions:
        gains = Gains(decisions)
        assert keys(decisions) == {"log": "_id:hashed"}
        cures = [
            problem.speedup_if_cured for problem in gains.problems() if "ordered: false" in problem.remedy
        ]
        assert cures == ([pytest.approx(1.2, abs=0.15)] if ordered else [])
        assert decisions.speedup == pytest.approx(0.3 if ordered else 1.2, rel=0.15)


def test_reads_through_a_view_or_a_join_count_in_compare():
    lines = things(order=token, sku=token)
    lookup = {"$lookup": {"from": "lines", "localField": "_id", "foreignField": "order", "as": "x"}}
    view = {"d.open": CollectionSchema(options={"viewOn": "lines", "pipeline": []})}
    direct = shape(asking("lines", lines, "sku"), 10)
    for indirect in (
        shape([pipeline_operation("d.orders", [lookup])]),
        shape(asking("open", lines, "order")),
    ):
        with advised(lines, shapes=[indirect, direct], collection="d.lines", schemas=view) as advice:
            assert advice.ranked[0].key.fields == ("order",)


WHOLE = {"tenant": 1, "a": 1, "b": 1, "c": 1}
HIDDEN = {"$sample": "tenant"}


@pytest.mark.parametrize(
    ("writes", "expected"),
    [
        ([({"_id": 1}, {"$set": WHOLE}), ({"_id": 2}, {"$set": WHOLE | {"tenant": 2}})], "maybe"),
        ([({"_id": 1}, WHOLE)], "maybe"),
        ([({"_id": 1}, {"$set": WHOLE}), ({"_id": 1}, {"$set": WHOLE | {"tenant": 2}})], "yes"),
        ([({"tenant": {"$ne": 1}}, {"$set": WHOLE})], "yes"),
        ([({"_id": 1}, {"$set": {"tenant": 1}})], "yes"),
        ([({"tenant": 1}, {"$set": {"tenant": 1}})], "no"),
        ([({"tenant": HIDDEN}, {"$set": {"tenant": HIDDEN}})], "yes"),
        ([({"_id": 1}, {"$set": {"a": 1}})], "no"),
    ],
)
def test_one_test_for_a_change_of_key(writes, expected):
    examples = [op("c", "update", filter=query, update=update) for query, update in writes]
    assert shape_changes(shape(examples), "tenant", usual_fields=5) == expected


def test_a_few_huge_documents_make_no_key_hot():
    documents = things(3000, text=lambda n, _: "x" * (1_500_000 if n % 1000 == 7 else 20))
    with advised(documents, "_id:hashed", "_id:1") as advice:
        assert [each.rating for each in advice.ranked] == ["good", "good"]


def test_one_array_among_many_values_is_pointed_out():
    documents = things(5000, k=lambda n, random: [1] if n == 4320 else token(n, random))
    with advised(documents, queries=[{"k": {"$sample": "k"}}]) as advice:
        assert advice.arrays == ["k holds an array, first in document 4,321, so no key can use it."]


@pytest.mark.parametrize(
    ("options", "kind"),
    [({"$delete": True, "$multi": True}, "delete"), ({"$sort": {"n": 1}, "$update": INC}, "findAndModify")],
)
def test_a_query_can_delete_or_update_the_first(options, kind):
    with advised(things(k=token), queries=[{"k": {"$sample": "k"}} | options]) as advice:
        assert ([each.shape.kind for each in advice.model.filters], str(advice.winner.key)) == (
            [kind],
            "k:hashed",
        )


def test_split_points_keep_values_whole_where_that_is_even_and_follow_a_constant_field():
    data = {"d.a": things(2400, t=lambda n, _: n % 24, n=token), "d.b": things(t=lambda *_: "one", n=token)}
    with decided(data, Workload(), pinned={"d.a": "t:1,n:1", "d.b": "t:1,n:hashed"}) as decisions:
        a, b = (each.split_at for each in written(decisions).collections.values())
        assert a == [6, 12, 18] and [list(each) for each in b] == [["t", "n"]] * 3


@pytest.mark.parametrize(("other", "action"), [(0.88, "keep"), (1.25, "reshard")])
def test_a_present_key_is_changed_only_for_a_gain_that_is_worth_a_copy(other, action):
    documents = things(a=token, b=token)
    workload = logged(
        shape(asking("c", documents, "a"), 100), shape(asking("c", documents, "b"), 140 * other)
    )
    with decided({"d.c": documents}, workload, present={"d.c": "a:hashed"}) as decisions:
        [plan] = list(collection_plans(decisions))
        assert (plan.action, plan.present_key) == (action, {"a": "hashed"})
        steps = [
            *roll_out([plan], "p.yaml", 4, zoned=False, is_cluster=True),
            *roll_back([plan], (8, 0), zoned=False, is_cluster=True),
        ]
        commands = [
            command.partition(" ")[2] for step in steps for command in step.commands if "reshard" in command
        ]
        there_and_back = [
            f'reshard --collection d.c --key {flags} --uri "$URI"'
            for flags in ("b:hashed", "a:hashed --force")
        ]
        assert commands == there_and_back * (action == "reshard")
        assert plan.gets_worse == ["{a: ?}"] * (action == "reshard")
        assert not any("replica set" in step.text for step in steps)


def test_a_present_key_with_jumbo_values_is_refined():
    documents = things(2000, t=anyone(200))
    with decided(
        {"d.c": documents}, logged(shape(asking("c", documents, "t"))), present={"d.c": "t:1"}
    ) as decisions:
        [plan] = list(collection_plans(decisions))
        assert (plan.action, plan.cost.moved_bytes, len(plan.cost.indexes)) == ("refine", 0, 1)


@pytest.mark.parametrize(
    ("size", "seconds", "waits"),
    [("5GB", 3, True), ("200GB", 3, True), ("300GB", 3, False), ("5GB", 1.5, False), (None, 3, True)],
)
def test_small_data_on_an_idle_server_is_not_sharded_yet(size, seconds, waits):
    documents = things(k=token)
    workload = logged(shape(asking("c", documents, "k"), cpu_seconds=1), seconds=seconds)
    with decided({"d.c": documents}, workload, size=size) as decisions:
        assert bool(why_not_yet(decisions)) == waits and keys(decisions) == {"c": "k:hashed"}


def test_a_document_is_made_to_match_a_filter():
    query = {"a.b": 1, "$or": [{"c": {"$in": [4, 5]}}, {"d": 0}], "e": {"$gt": 7}, "f": {"$ne": 2}}
    assert overlaid({"a": 3, "f": 0}, matching_values(query)) == {"a": {"b": 1}, "c": 4, "e": 8, "f": 0}


def test_stand_ins_take_one_documents_values_and_leave_a_range_open():
    sample = [{"a": number, "c": number} for number in range(100)]
    query = {"a": {"$sample": "a"}, "c": {"$gte": {"$sample": "c"}, "$lte": {"$sample": "c"}}}
    assert with_values(op("c", filter=query), sample[7], sample).filter == {
        "a": 7,
        "c": {"$gte": 7, "$lte": 18},
    }
