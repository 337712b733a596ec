"""The cures besides a shard key: places, a unique index's order, changes of code and memory."""

import msgspec
import pytest

from advisor_support import decided
from shardlab.advisor.inputs.collections import Sampled
from shardlab.advisor.inputs.sample import DocumentStream, sample_of
from shardlab.advisor.judging.changes import after_changes, best_with_changes
from shardlab.advisor.model.indexes import new_indexes_for
from shardlab.advisor.plan.verdict import why_not_yet
from shardlab.keys.schema import CollectionSchema
from shardlab.progress import SILENT
from shardlab.sharding.plan_file import check_plan
from shardlab.workload.operation import Workload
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

NO_KEY = {"indexes": [{"key": {field: 1}, "name": field, "unique": True} for field in ("mail", "phone")]}


def unshardable(*names, counts=None):
    """The data, the workload and the schemas of collections that two unique indexes leave no key."""
    data = {name: things(200, mail=token, phone=token) for name in names}
    reads = [
        shape(
            [msgspec.structs.replace(read, collection=name) for read in asking("c", data[name], "mail")],
            count,
        )
        for name, count in zip(names, counts or [100] * len(names), strict=True)
    ]
    return data, logged(*reads), dict.fromkeys(names, NO_KEY)


def places(decisions):
    return {name: planned.place for name, planned in written(decisions).collections.items()}


class TestPlaces:
    def test_equally_busy_collections_that_take_no_key_get_a_shard_each(self):
        with decided(*unshardable("d.a", "d.b", "d.c", "d.d")) as decisions:
            assert sorted(places(decisions).values()) == [1, 2, 3, 4] and len(decisions.moved) == 3
            assert decisions.speedup == pytest.approx(4)
            check_plan(written(decisions))

    def test_before_8_0_only_whole_databases_move(self):
        with decided(*unshardable("d.a", "d.b", "e.a", "e.b"), version=(7, 0), size="1GB") as decisions:
            found = places(decisions)
            assert found["d.a"] == found["d.b"] != found["e.a"] == found["e.b"]
            assert decisions.speedup == pytest.approx(2)

    @pytest.mark.parametrize(("shards", "moves"), [(2, 0), (4, 4), (8, 6)])
    def test_tenants_count_where_they_lie_and_as_few_as_need_be_move(self, shards, moves):
        names = [f"t{number}.orders" for number in range(8)]
        data, workload, _ = unshardable(*names)
        today = {name: number % 2 for number, name in enumerate(names)}
        with decided(data, workload, shards=shards, places=today, size="1GB") as decisions:
            assert decisions.curve(decisions.present)[2] == pytest.approx(2)
            assert not decisions.keys and len(decisions.moved) == moves
            assert decisions.speedup == pytest.approx(shards)

    def test_a_move_that_gains_next_to_nothing_is_not_made(self):
        with decided(*unshardable("d.a", "d.b", counts=[1000, 10]), size="1GB") as decisions:
            assert not decisions.moved and set(places(decisions).values()) == {None}

    def test_collections_of_one_transaction_stay_together(self):
        data, workload, schemas = unshardable("d.a", "d.b", "d.c", counts=[100, 100, 200])
        steps = [op(name, "update", filter={"mail": "m"}, update=INC, transaction="t") for name in "ab"]
        shapes = [*workload.shapes, *(shape([step], 20, written=1) for step in steps)]
        with decided(data, logged(*shapes, transactions=[[steps] * 20]), schemas, size="1GB") as decisions:
            found = places(decisions)
            assert found["d.a"] == found["d.b"] != found["d.c"]
            assert decisions.measure.database.crossing(0, decisions.design, 4) == 0

    def test_a_capped_collection_is_the_one_that_stays(self):
        data, workload, schemas = unshardable("d.a", "d.b", counts=[110, 100])
        with decided(
            data, workload, schemas | {"d.b": {"options": {"capped": True}}}, size="1GB"
        ) as decisions:
            assert decisions.moved == ["d.a"]
            assert written(decisions).collections["d.b"].create == {"capped": True}

    def test_joined_collections_on_two_shards_are_gathered(self):
        data, _, schemas = unshardable("d.a", "d.b")
        join = {"$lookup": {"from": "b", "localField": "mail", "foreignField": "mail", "as": "b"}}
        reads = logged(shape([op("a", "aggregate", pipeline=[join])], examined=400, returned=200))
        with decided(data, reads, schemas, places={"d.b": 1}, size="1GB") as decisions:
            assert len(decisions.moved) == 1 and len(set(places(decisions).values()) - {None}) == 1


class TestUniqueOrder:
    DATA = things(queue=anyone(200), seq=lambda _, random: random.randrange(10**9))

    def test_another_order_of_the_same_fields_allows_the_key(self):
        reads = logged(shape(asking("c", self.DATA, "queue")))
        with decided({"d.c": self.DATA}, reads, {"d.c": unique("seq", "queue")}) as decisions:
            assert decisions.keys["d.c"].fields[0] == "queue" and decisions.speedup > 0.9 * IDEAL
            assert written(decisions).collections["d.c"].unique_indexes == ["queue:1,seq:1"]
            assert [(index.unique, index.replaces) for index in plans(decisions)["c"].indexes] == [
                (True, "only_one")
            ]

    def test_the_order_stays_where_it_does_as_well(self):
        reads = logged(shape(asking("c", self.DATA, "queue", "seq")))
        with decided({"d.c": self.DATA}, reads, {"d.c": unique("seq", "queue")}) as decisions:
            assert decisions.keys["d.c"].fields[0] == "seq"
            assert not written(decisions).collections["d.c"].unique_indexes

    def test_an_index_with_options_is_not_reordered(self):
        schema = {"indexes": [unique("seq", "queue")["indexes"][0] | {"sparse": True}]}
        with decided(
            {"d.c": self.DATA}, logged(shape(asking("c", self.DATA, "queue"))), {"d.c": schema}
        ) as decisions:
            assert not written(decisions).collections["d.c"].unique_indexes


class TestChangesOfCode:
    ORDERS = things(tenant=anyone(200), city=anyone(40))

    def changes(self, decisions):
        changed = best_with_changes(decisions)
        return changed and [(change.rewrite.kind, change.rewrite.fields) for change in changed.changes]

    def test_the_owner_is_added_to_a_filter_and_the_changed_code_gains_what_was_said(self):
        reads = logged(*(shape(asking("c", self.ORDERS, field)) for field in ("tenant", "_id")))
        with decided({"d.c": self.ORDERS}, reads) as decisions:
            changed = best_with_changes(decisions)
            assert self.changes(decisions) == [("filter", ("tenant",))]
            assert decisions.speedup < 1.5 and changed.curve[4] > 0.9 * IDEAL
            assert after_changes(decisions, changed, SILENT).speedup == pytest.approx(
                changed.curve[4], rel=0.03
            )

    def test_no_field_is_added_that_would_change_the_answer(self):
        """A city's orders belong to many tenants, and a tenant's to many cities."""
        reads = logged(*(shape(asking("c", self.ORDERS, field)) for field in ("tenant", "city")))
        with decided({"d.c": self.ORDERS}, reads) as decisions:
            assert decisions.speedup < 1.5 and self.changes(decisions) is None

    def test_no_field_is_added_that_some_documents_lack(self):
        orders = [*self.ORDERS, {"_id": 1, "city": "v1"}]
        reads = logged(*(shape(asking("c", self.ORDERS, field)) for field in ("tenant", "_id")))
        with decided({"d.c": orders}, reads) as decisions:
            assert self.changes(decisions) is None

    def test_an_ordered_batch_is_unordered(self):
        inserts = shape([op("log", "insert", ordered=True)], written=20)
        with decided({"d.log": things(text=token)}, logged(inserts)) as decisions:
            assert self.changes(decisions) == [("unordered", ())]
            assert best_with_changes(decisions).curve[4] > 3 * decisions.speedup

    def test_a_small_table_is_cached(self):
        rates = things(20, rate=anyone(5))
        reads = logged(shape(asking("c", self.ORDERS, "_id")), shape(asking("rates", rates, "_id")))
        with decided({"d.c": self.ORDERS, "d.rates": rates}, reads, size="d.c=2TB") as decisions:
            assert self.changes(decisions) == [("cache", ())]

    def test_one_rare_update_that_forces_a_jumbo_key_is_the_thing_to_change(self):
        orders = things(
            3000,
            tenant=lambda _, random: "big" if random.random() < 0.2 else f"t{random.randrange(300)}",
            number=lambda _, random: random.randrange(10**9),
        )
        renumber = op("c", "update", filter={"tenant": "t1"}, update={"$inc": {"number": 1}}, multi=True)
        workload = logged(
            shape(asking("c", orders, "tenant", "number"), 5000), shape([renumber], 1, written=5)
        )
        schema = {"indexes": [*unique("tenant", "number")["indexes"]]}
        with decided({"d.c": orders}, workload, {"d.c": schema}) as decisions:
            changed = best_with_changes(decisions)
            assert any(decisions.score.broken) and not any(changed.score.broken)
            assert changed.design["d.c"].key.fields == ("tenant", "number")
            assert [(change.rewrite.kind, change.without) for change in changed.changes] == [("singly", None)]
            assert not any(after_changes(decisions, changed, SILENT).score.broken)


class TestMemory:
    """Every read scans by another field, so no key divides the work. Only memory speaks for shards."""

    DATA = things(2000, city=anyone(40), text=lambda *_: "x" * 500)
    SCANS = logged(shape([op("c", filter={"other": 1})], 100, examined=2000, returned=1), seconds=1000)

    @pytest.mark.parametrize(("memory", "waits"), [(None, True), (2**22, True), (2**19, False)])
    def test_an_idle_server_is_told_to_shard_only_if_its_cache_is_too_small(self, memory, waits):
        with decided({"d.c": self.DATA}, self.SCANS, size=None, memory=memory) as decisions:
            assert bool(why_not_yet(decisions)) == waits and not list(
                decisions.broken_limits(decisions.design)
            )
            assert bool(list(decisions.broken_limits({}))[1:]) == (not waits)

    def test_the_room_for_written_pages_does_not_grow_with_the_planned_size(self):
        writes = logged(
            shape(asking("c", self.DATA, "_id", kind="update", update=INC), examined=1, written=1)
        )
        with decided({"d.c": self.DATA}, writes, size="1TB") as decisions:
            assert decisions.measure.working_sets["d.c"].documents.high < 2 * 2**40

    def test_a_cache_that_no_plan_fits_is_a_broken_limit(self):
        with decided({"d.c": self.DATA}, self.SCANS, size=None, memory=2**16) as decisions:
            assert [name for name, _ in decisions.broken_limits(decisions.design)] == ["the working set"]


class TestInputs:
    USERS = things(mail=token, team=anyone(300))

    @pytest.mark.parametrize("kind", ["none", "slow-log", "query-stats"])
    def test_where_updates_are_unseen_only_the_user_can_vouch_for_a_field(self, kind):
        workload = Workload(
            kind=kind, shapes=[] if kind == "none" else [shape(asking("c", self.USERS, "mail"))]
        )
        with decided({"d.c": self.USERS}, workload) as decisions:
            assert keys(decisions) == {"c": "_id:hashed"}
        with decided({"d.c": self.USERS}, workload, {"d.c": unique("mail")}) as decisions:
            assert not keys(decisions) and plans(decisions)["c"].why == "may change"
        with decided({"d.c": self.USERS}, workload, pinned={"d.c": "mail:hashed"}) as decisions:
            assert not any(decisions.score.broken)

    @pytest.mark.parametrize(("kind", "is_hot"), [("full-log", True), ("recording", False)])
    def test_the_one_team_of_a_test_suite_is_not_taken_for_a_busy_one(self, kind, is_hot):
        step = op("c", "update", filter={"team": "v7"}, update=INC, transaction="t")
        shapes = shape([op("c", filter={"team": "v7"})] * 50), shape([step] * 20, 20, written=1)
        workload = msgspec.structs.replace(logged(*shapes, transactions=[[[step]] * 20]), kind=kind)
        with decided({"d.c": self.USERS}, workload, pinned={"d.c": "team:hashed"}) as decisions:
            assert decisions.speedup < 1.5 if is_hot else decisions.speedup > 0.9 * IDEAL


@pytest.mark.parametrize(
    ("read", "indexes", "wanted"),
    [
        ({"filter": {"at": {"$gt": 1}, "a": 1}, "sort": {"b": -1}}, [], ["a_1_b_-1_at_1", "a_1_at_1"]),
        ({"pipeline": [{"$match": {"a": 1}}, {"$sort": {"b": 1}}]}, [], ["a_1_b_1", "a_1"]),
        ({"filter": {"$or": [{"a": 1}, {"b": 2}]}}, [], ["a_1", "b_1"]),
        ({"filter": {"a": 1}}, [{"key": {"a": 1, "b": 1}}], []),
        (
            {"filter": {"a": 1}},
            [{"key": {"a": 1}, "name": "a_1", "partialFilterExpression": {"b": 1}}],
            ["a_1_full"],
        ),
        # MongoDB would refuse every document that has both arrays.
        ({"filter": {"tags": 1, "labels": 2, "a": 3}}, [], ["tags_1_a_1"]),
    ],
)
def test_the_indexes_that_are_worth_a_try(read, indexes, wanted):
    documents = things(20, a=anyone(5), tags=lambda *_: [1], labels=lambda *_: [2])
    stream = DocumentStream("d.c", documents, None, schema=CollectionSchema(indexes=indexes))
    with sample_of(stream, 1, least=1) as sample:
        found = new_indexes_for(op("c", **read), Sampled.of(sample))
        assert list(dict.fromkeys(index.name for index in found)) == wanted
