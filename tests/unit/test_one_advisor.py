"""`compare` and `plan` as one advisor, and keys that last. With no server."""

from collections import Counter
from datetime import timedelta
from itertools import pairwise
from random import Random

import pytest
from bson import ObjectId
from msgspec.structs import replace

from advisor_support import advised, decided
from shardlab.advisor.inputs import sample as sampling
from shardlab.advisor.inputs.goal import GB
from shardlab.advisor.judging.ranking import SCALE
from shardlab.advisor.judging.search import Draft
from shardlab.advisor.model.database import KeyChoice
from shardlab.advisor.model.filters import Filters
from shardlab.advisor.plan.gains import Gains
from shardlab.advisor.plan.problems import cure, narrowing
from shardlab.advisor.plan.writing import file_of
from shardlab.harness.work_meter import Spent, speedup_of
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.plan_file import plan_text
from shardlab.workload.commands import operations_in
from shardlab.workload.routing import route
from written_workloads import INC, START, anyone, asking, keys, logged, op, plans, shape, things, token


def kinds(rated):
    return {finding.kind for finding in rated.findings if finding.severity != "note"}


def object_id(time, number=0):
    return ObjectId(ObjectId.from_datetime(time).binary[:4] + number.to_bytes(8))


@pytest.mark.parametrize("has_clock", [False, True])
@pytest.mark.parametrize("first", [11 * 10**17, 18 * 10**17], ids=["past", "future"])
def test_ids_that_read_as_times_do_not_rise_where_the_data_shows_otherwise(first, has_clock):
    random = Random(1)
    channels = [first + random.getrandbits(56) for _ in range(2000)]
    messages = [
        {"channel_id": channels[0] if random.random() < 0.02 else random.choice(channels)}
        | ({"sent": START + timedelta(hours=number)} if has_clock else {})
        for number in range(5000)
    ]
    with advised(messages, "channel_id:1") as advice:
        assert kinds(advice.ranked[0]) == {"jumbo"}


def test_a_date_that_belongs_to_something_older_does_not_rise_and_a_last_change_does():
    random = Random(1)
    documents = [
        {
            "_id": object_id(made),
            "joined": START - timedelta(days=random.uniform(0, 2000)),
            "changed": made + timedelta(days=random.uniform(0, 500)),
        }
        for made in (START + timedelta(hours=number) for number in range(2000))
    ]
    with advised(documents, "joined:1", "changed:1") as advice:
        assert [advice.model.columns[field].direction for field in ("joined", "changed")] == [0, 1]


@pytest.mark.parametrize("shards", [2, 16])
def test_a_hashed_day_takes_a_whole_day_of_inserts_on_one_shard(shards):
    readings = [{"day": START + timedelta(days=n // 100), "device": f"d{n % 100}"} for n in range(6000)]
    with advised(readings, "day:hashed", for_shards=shards) as advice:
        assert "hot-shard" in kinds(advice.ranked[0]) and advice.ranked[0].rating == "poor"


def days_read_by_range():
    documents = things(3000, day=lambda n, _: START + timedelta(days=n // 10))
    picked = Random(2).choices(documents, k=1000)
    reads = [
        op("c", filter={"day": {"$gte": one["day"], "$lt": one["day"] + timedelta(days=1)}}) for one in picked
    ]
    return documents, shape(reads, 1000, examined=10, keys_examined=10, returned=10)


def two_kinds_of_read(seed):
    random = Random(seed)
    documents = things(1000, a=anyone(random.choice([30, 500])), b=token, n=lambda n, _: n)
    fields = random.sample(["a", "b", "n"], 2)
    return documents, *(shape(asking("c", documents, field), random.randrange(1, 1000)) for field in fields)


@pytest.mark.parametrize("case", [days_read_by_range(), *map(two_kinds_of_read, range(4))])
def test_compare_and_plan_give_one_key_and_one_curve(case):
    documents, *shapes = case
    with (
        advised(documents, shapes=shapes, is_complete=True, size=2048 * GB, for_shards=16) as advice,
        decided({"d.c": documents}, logged(*shapes), shards=16) as planned,
    ):
        compared = advice.decisions()
        assert compared.design == planned.design
        assert compared.curve(compared.design) == planned.curve(planned.design)
        assert advice.rating(compared.keys["d.c"]) == plans(planned)["c"].rating


def test_a_rising_key_that_a_complete_log_only_reads_is_advised_with_a_warning():
    documents, reads = days_read_by_range()
    with advised(documents, shapes=[reads], is_complete=True) as advice:
        assert advice.winner.key.parts[0] == ("day", 1) and kinds(advice.winner) >= {"uneven-writes"}


def stores(name):
    """Orders and counters of 200 stores, which a transaction writes together."""
    random, names = Random(3), [name(number) for number in range(200)]
    data = {
        "d.counters": [{"_id": store} for store in names],
        "d.orders": things(2000, store=lambda _, random: random.choice(names)),
    }
    examples = [
        [
            op("counters", "update", filter={"_id": store}, update=INC, transaction="t"),
            op("orders", "update", filter={"store": store}, update=INC, transaction="t"),
        ]
        for store in random.choices(names, k=300)
    ]
    return data, logged(
        *(shape(list(steps), 300) for steps in zip(*examples, strict=True)), transactions=[examples]
    )


@pytest.mark.parametrize("name", [lambda n: f"store-{n:03}", lambda n: n, lambda n: object_id(START, n)])
def test_zones_on_numbered_values_are_hashed_and_do_not_depend_on_the_number_of_shards(name):
    designs = []
    for shards in (2, 16):
        with decided(*stores(name), shards=shards) as decisions:
            (zones,) = decisions.zones
            assert zones.hashed and "last zone" in decisions.measure.outgrown(zones._replace(hashed=False))
            designs.append({collection: key.parts[0] for collection, key in decisions.keys.items()})
    assert designs[0] == designs[1]


def test_a_change_is_scored_as_the_whole_design_would_be():
    random = Random(4)
    with decided(*stores(lambda n: token(n, Random(n)))) as decisions:
        draft, options = decisions.draft.copy(), decisions.options
        for name in random.choices(list(options), k=30):
            draft.change({name: random.choice(options[name])})
            assert draft.score() == pytest.approx(Draft(decisions.measure, draft.design).score())
            assert 1 not in Counter(choice.zones for choice in draft.design.values() if choice.zones).values()


@pytest.mark.parametrize("seed", range(8))
def test_the_luck_of_a_few_examples_does_not_bend_the_curve(seed):
    documents, random = things(3000, k=token), Random(seed)
    heavy = [op("c", "count", filter={"k": one["k"]}) for one in random.sample(documents, 16)]
    workload = logged(shape(asking("c", documents, "k"), 1000), shape(heavy, 500))
    with decided({"d.c": documents}, workload) as decisions:
        curve = decisions.curve({"d.c": KeyChoice(ShardKey.parse("k:hashed"))})
        assert [curve[more] / curve[fewer] for fewer, more in pairwise(SCALE)] == pytest.approx(
            [2] * 5, rel=0.05
        )


def test_a_small_table_that_is_only_read_is_left_and_its_cache_is_priced():
    orders, rates = things(5000, k=token, text=lambda *_: "x" * 200), things(100, country=token)
    for kind, is_left in (("find", True), ("update", False)):
        uses = asking("rates", rates, "country", kind=kind, update=INC if kind == "update" else None)
        workload = logged(shape(asking("orders", orders, "k"), 900), shape(uses, 300))
        with decided({"d.orders": orders, "d.rates": rates}, workload) as decisions:
            cached = [problem for problem in Gains(decisions).problems() if "memory" in problem.remedy]
            assert ("rates" not in keys(decisions), len(cached)) == (is_left, is_left)
            assert not cached or cached[0].speedup_if_cured == pytest.approx(4 / 1.2 / 0.75, rel=0.05)


def test_a_time_series_that_the_log_does_not_mention_gets_a_key_that_spreads_its_inserts():
    series = {"options": {"timeseries": {"timeField": "at", "metaField": "device"}}}
    readings = things(5000, at=lambda n, _: START + timedelta(hours=n), device=anyone(200))
    users = things(k=token)
    data, workload = {"d.readings": readings, "d.users": users}, logged(shape(asking("users", users, "k")))
    with decided(data, workload, {"d.readings": series}) as decisions:
        assert decisions.keys["d.readings"].fields[0] == "device"


def uploads(*, checks_sums):
    """200 files of three chunks, all made while the log ran."""
    times = [START + timedelta(seconds=number // 10) for number in range(200)]
    files = [object_id(time, 4 * number) for number, time in enumerate(times)]
    chunks = [
        {"_id": object_id(time, 4 * number + n + 1), "files_id": files[number], "n": n}
        for number, time in enumerate(times)
        for n in range(3)
    ]
    reads = [op("fs.chunks", filter={"files_id": file}, time=START) for file in Random(1).sample(files, 100)]
    shapes = [shape(reads, 200), shape([op("fs.chunks", "insert", time=START)], 600)]
    if checks_sums:
        shapes.append(shape(operations_in({"filemd5": files[0], "root": "fs"}, "d"), 200))
    index = {"indexes": [{"key": {"files_id": 1, "n": 1}, "name": "chunk", "unique": True}]}
    return {"d.fs.chunks": chunks}, logged(*shapes), {"d.fs.chunks": index}


def test_uploads_to_gridfs_all_go_to_one_shard_under_its_usual_key():
    with decided(*uploads(checks_sums=False), present={"d.fs.chunks": "files_id:1,n:1"}) as decisions:
        assert decisions.keys["d.fs.chunks"].starts_hashed and decisions.action("d.fs.chunks") == "reshard"


def test_gridfs_keeps_its_key_while_the_application_calls_filemd5():
    with decided(*uploads(checks_sums=True), present={"d.fs.chunks": "files_id:1,n:1"}) as decisions:
        assert decisions.action("d.fs.chunks") == "keep" and plans(decisions)["fs.chunks"].rating != "good"
        (blocked,) = (problem for problem in Gains(decisions).problems() if problem.kind == "limit")
        assert "filemd5" in blocked.remedy


def test_large_documents_make_a_smaller_sample(monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_BYTES", 1_000_000)
    stream = sampling.DocumentStream("data", ({"n": n, "text": "x" * 2000} for n in range(4000)), 50_000)
    with sampling.sample_of(stream, 1) as sample:
        quarters = Counter(sample.document(place)["n"] // 1000 for place in range(len(sample)))
        assert 850_000 < sample.bytes <= 1_000_000 and sample.source_documents == 4000
        assert max(quarters.values()) < 1.5 * min(quarters.values())


def test_a_field_is_to_be_added_to_a_filter_only_if_all_its_matches_share_one_value():
    shipments = things(store=anyone(20), tracking=token)
    with decided({"d.c": shipments}, logged(shape(asking("c", shipments, "store")))) as decisions:
        sampled, by_store, by_tracking = decisions.measure.sampled["d.c"], {"store": "v1"}, {"tracking": "a"}
        assert narrowing(op("c", filter=by_store), ShardKey.parse("_id:hashed"), sampled) == ""
        assert narrowing(op("c", filter=by_tracking), ShardKey.parse("store:1"), sampled).startswith(
            "Add store"
        )


@pytest.mark.parametrize(
    ("parts", "remedy"),
    [
        ({"update": {"$set": {"store": "b"}}, "batched": True}, "Send it alone"),
        ({"update": {"$set": {"store": ["a", "b"]}}}, "Change the operation"),
        (
            {"update": INC, "upsert": True, "multi": True, "collation": {"locale": "en"}},
            "Change the operation",
        ),
    ],
)
def test_a_refused_write_whose_filter_has_the_whole_key_is_not_told_to_add_to_it(parts, remedy):
    write, key = op("c", "update", filter={"store": "a"}, **parts), ShardKey.parse("store:1")
    routing = route(write, key)
    assert routing.refusal
    assert cure(write, key, routing).startswith(remedy)


def test_a_busy_document_that_is_written_is_not_told_to_be_cached():
    jobs = things(queue=token)
    claims = [
        replace(one, filter={"queue": "main"})
        for one in asking("jobs", jobs, "queue", kind="update", update=INC)
    ]
    with decided({"d.jobs": jobs}, logged(shape(claims))) as decisions:
        remedies = [problem.remedy for problem in Gains(decisions).problems()]
        assert remedies and not any("cache" in remedy.lower() for remedy in remedies)


def test_a_broken_limit_is_a_problem_and_each_key_has_a_runner_up():
    documents = things(2000, t=anyone(30), k=token)
    workload = logged(shape(asking("c", documents, "t")))
    with decided({"d.c": documents}, workload, pinned={"d.c": "t:hashed"}) as decisions:
        (broken,) = (problem for problem in Gains(decisions).problems() if problem.kind == "broken-limit")
        assert "Jumbo" in broken.effect and next(iter(plans(decisions)["c"].runner_up)) == "t"


def test_a_plan_file_holds_values_only_when_asked():
    users = things(mail=lambda n, random: f"{token(n, random)}@example.com")
    with decided(
        {"d.c": users}, logged(shape(asking("c", users, "mail"))), pinned={"d.c": "mail:1"}
    ) as found:
        assert "split_at" not in plan_text(file_of(found.measure, found.design, 4))
        assert len(file_of(found.measure, found.design, 4, with_values=True).collections["d.c"].split_at) == 3


@pytest.mark.parametrize("count", [2, 6])
def test_a_measured_range_holds_the_true_speedup_in_most_runs(count):
    random, hits = Random(1), 0
    for _ in range(200):
        rounds = [
            (Spent([random.gauss(1, 0.1), 0, 0, 0], 0), Spent([random.gauss(0.5, 0.05), 0.3, 0.3, 0.3], 1))
            for _ in range(count)
        ]
        hits += (found := speedup_of(rounds)).low <= 2 <= found.high
    assert 180 <= hits < 200 and found.total_work == pytest.approx(1.4, abs=0.3)


@pytest.mark.parametrize("key", ["a:1,b:1", "a:hashed,b:1,_id:1", "b:1,a:hashed", "b:1,a:1,_id:hashed"])
def test_fields_that_are_routed_one_by_one_reach_what_the_whole_key_does(key, monkeypatch):
    documents = things(a=anyone(5), b=anyone(40))
    for more in ({}, {"b": {"$in": ["v1", "v30"]}}, {"b": {"$gt": "v3"}}, {"a": "absent"}):
        reads = [replace(read, filter=read.filter | more) for read in asking("c", documents, "a", "b")]
        with advised(documents, key) as advice, monkeypatch.context() as patch:
            order = advice.model.order(ShardKey.parse(key))
            quickly = Filters(reads, advice.model.schema).spans(order).reached(order.layout(64))
            patch.setattr(Filters, "_joined", lambda *_: None)
            assert (
                quickly == Filters(reads, advice.model.schema).spans(order).reached(order.layout(64))
            ).all()
