"""The estimate of a working set, with no server. `./lab bench --part working_set` holds it to one."""

from contextlib import ExitStack
from datetime import timedelta
from random import Random
from uuid import UUID

import pytest
from bson import Binary
from msgspec.structs import replace

from shardlab.advisor.inputs.collections import Sampled
from shardlab.advisor.inputs.sample import DocumentStream, sample_of
from shardlab.advisor.model.demands import demands_of, least_effort
from shardlab.advisor.model.memory import index_bytes, working_set
from shardlab.advisor.model.repeats import fewest_to_keep
from shardlab.keys.indexes import Index
from shardlab.keys.schema import CollectionSchema
from shardlab.workload.stand_ins import stand_in
from written_workloads import INC, START, op, shape

DOCUMENTS = 1_000_000
ONE = {"examined": 1, "keys_examined": 1, "returned": 1}


def token(number):
    return Random(number).randbytes(16).hex()


def order(number):
    return {
        "_id": number,
        "token": token(number),
        "session": Binary.from_uuid(UUID(token(number // 50), version=4)),
        "tenant": f"the tenant called {Random(number).randrange(100)}",
        "tags": ["a", "b", "c"],
        "created": START + timedelta(seconds=number),
        "text": "x" * 800,
    } | ({"coupon": number} if Random(number).random() < 0.1 else {})


@pytest.fixture
def orders():
    """Makes a sample of a million orders, with these indexes."""
    with ExitStack() as stack:

        def make(*indexes, unique=False, **options):
            specs = [Index.parse(index, unique=unique).spec() for index in indexes]
            schema = CollectionSchema(indexes=specs, options=options)
            documents = map(order, sorted(Random(0).sample(range(DOCUMENTS), 400)))
            stream = DocumentStream("d.c", documents, None, DOCUMENTS, schema=schema, in_arrival_order=True)
            return Sampled.of(stack.enter_context(sample_of(stream, 1)))

        yield make


def reads(make_filter, count=100_000, **effort):
    random = Random(1)
    examples = [op("c", filter=make_filter(random, place)) for place in range(1000)]
    return shape(examples, count, **(effort or ONE))


def estimate(sampled, *shapes):
    demands = demands_of(shapes, {"d.c": sampled.schema}, {"d.c": sampled.documents}, least_effort)
    return working_set(sampled, demands["d.c"])


def document_shares(sampled, *shapes):
    return [end / sampled.bytes for end in estimate(sampled, *shapes).documents]


def test_reads_of_any_document_need_most_of_them(orders):
    low, high = document_shares(orders(), reads(lambda random, _: {"_id": random.randrange(DOCUMENTS)}))
    assert 0.25 < low < 0.95 and 1 < high < 1.6


def test_reads_of_the_newest_need_only_those(orders):
    newest = reads(lambda random, _: {"_id": DOCUMENTS - random.randrange(DOCUMENTS // 10)})
    low, high = document_shares(orders(), newest)
    assert 0.02 < low < 0.1 < high < 0.3


def test_scattered_documents_cost_a_page_each(orders):
    hot = Random(2).sample(range(DOCUMENTS), 2000)
    low, _ = estimate(orders(), reads(lambda random, _: {"_id": random.choice(hot)})).documents
    assert 1000 * 28_000 < low < 2000 * 28_000


def test_documents_that_a_token_finds_may_lie_side_by_side(orders):
    by_token = reads(lambda random, _: {"token": token(random.randrange(2000))})
    sampled = orders("token:1")
    low, high = estimate(sampled, by_token).documents
    assert 1000 * 900 < low < 2000 * 1000 and high > sampled.bytes


def test_a_few_values_need_a_few_pages(orders):
    found = estimate(orders("token:1"), reads(lambda random, _: {"token": token(random.randrange(10))}))
    assert 10 * 28_000 < found.documents.high < 3e6 and found.indexes.high < 3e6


@pytest.mark.parametrize("field", ["_id", "token"])
def test_a_queue_that_reads_each_document_once_needs_next_to_nothing(orders, field):
    queue = reads(lambda _, place: {field: order(place * 1000)[field]})
    assert estimate(orders("token:1"), queue).documents.low < 2000


def test_one_large_busy_tenant_does_not_make_the_others_large(orders):
    """It has 10,000 documents and half of the reads. The other 500 have one document each."""
    by_tenant = reads(
        lambda random, _: {"tenant": f"t{random.choice([0, random.randrange(500)])}"},
        examined=5000,
        keys_examined=5000,
    )
    assert 0.005 < document_shares(orders("tenant:1"), by_tenant)[0] < 0.0105


def test_a_covered_read_needs_no_documents(orders):
    covered = reads(lambda random, _: {"token": token(random.randrange(DOCUMENTS))}, keys_examined=1)
    found = estimate(orders("token:1"), covered)
    assert found.documents == (0, 0) and 3e6 < found.indexes.low < 40e6 < found.indexes.high


def test_a_scan_needs_all_unless_it_is_rare(orders):
    sampled, scan = orders(), reads(lambda *_: {"text": "y"}, 1000, examined=DOCUMENTS)
    assert document_shares(sampled, scan)[0] == pytest.approx(0.95, abs=0.02)
    assert document_shares(sampled, replace(scan, count=2))[0] == 0
    low, high = document_shares(sampled, scan, reads(lambda *_: {"_id": 5}))
    assert low < 0.001 and high > 1


def test_an_hour_of_few_reads_touches_few_pages(orders):
    slow = reads(lambda random, _: {"_id": random.randrange(DOCUMENTS)}, 1000)
    timed = [replace(one, time=START + timedelta(minutes=place)) for place, one in enumerate(slow.examples)]
    assert estimate(orders(), replace(slow, examples=timed)).documents.low == pytest.approx(60 * 28_000, 0.01)


def test_inserts_need_all_of_a_random_index_and_the_edge_of_a_rising_one(orders):
    inserts = shape([op("c", "insert")], 100_000, written=1)
    rising = estimate(orders("created:1"), inserts)
    assert rising.indexes.high < 3e6 and rising.documents.high < 3e6
    for sampled, least in (orders("token:1", unique=True), 20e6), (orders("_id:hashed"), 10e6):
        assert least < estimate(sampled, inserts).indexes.low < 2 * least
    low, high = estimate(orders("session:1"), inserts).indexes  # Its events follow one another.
    assert low == 0 and high > 16e6


def test_an_update_may_touch_all_of_an_index_on_what_it_sets(orders):
    def index_high(field):
        update = op("c", "update", filter={"_id": 5}, update={"$set": {field: 1}})
        return estimate(orders("token:1"), shape([update] * 100, **ONE)).indexes.high

    assert index_high("text") < 1e6 and index_high("token") > 40e6


def test_written_pages_need_more_room_unless_writes_are_few(orders):
    """A server needed 7 times the bytes of the documents that were being updated."""
    random, sampled = Random(1), orders()
    updates = [
        op("c", "update", filter={"_id": DOCUMENTS - random.randrange(DOCUMENTS // 5)}, update=INC, time=time)
        for time in (START + timedelta(seconds=place) for place in range(1000))
    ]
    assert document_shares(sampled, shape(updates, 1_000_000, **ONE))[1] > 7 / 5
    assert document_shares(sampled, shape(updates, 1000, **ONE))[1] < 0.6


def test_a_common_value_with_varying_ranges_may_touch_all_that_it_holds(orders):
    def since(random, _):
        return {"text": "x" * 800, "token": {"$gt": token(random.random())}}

    found = estimate(orders("text:1,token:1"), reads(since))
    assert found.indexes.high > 800 * DOCUMENTS and found.documents.high > 800 * DOCUMENTS


def test_a_document_that_several_values_find_counts_once(orders):
    by_tag = reads(lambda random, _: {"tags": random.choice("abc")}, examined=1000, keys_examined=1000)
    assert 500 * 1000 < estimate(orders("tags:1"), by_tag).documents.low < 1000 * 1000


def test_what_a_join_examines_is_not_put_down_to_the_collection_that_it_starts_from(orders):
    lookup = {"$lookup": {"from": "other", "localField": "token", "foreignField": "token", "as": "found"}}
    join = op("c", "aggregate", filter={"_id": 5}, pipeline=[{"$match": {"_id": 5}}, lookup])
    assert estimate(orders(), shape([join] * 100, examined=DOCUMENTS, keys_examined=1)).documents.low == 0


def test_what_is_unknown_gives_a_wide_range(orders):
    sampled = orders()
    hidden = replace(reads(lambda *_: {"_id": stand_in("_id")}), has_values=False)
    lookup = {"$lookup": {"from": "c", "localField": "order", "foreignField": "_id", "as": "found"}}
    join = shape([op("other", "aggregate", pipeline=[lookup])], examined=2, keys_examined=2, returned=1)
    for shapes in [], [hidden], [join]:
        low, high = document_shares(sampled, *shapes)
        assert low < 0.001 and high > 1
    series = orders(timeseries={"timeField": "created"})
    assert document_shares(series, reads(lambda *_: {"text": "y"}, examined=DOCUMENTS))[0] == 0
    assert estimate(Sampled(CollectionSchema()), hidden) == ((0, 0), (0, 0))


def test_an_index_is_as_large_as_what_its_entries_do_not_share(orders):
    sampled = orders()

    def per_document(text, **options):
        return index_bytes(sampled, Index(Index.parse(text).parts, options=options)) / DOCUMENTS

    assert 35 < per_document("token:1") < 42 and per_document("tenant:1") == 8
    assert per_document("tags:1") == 24 and 14 < per_document("token:hashed") < 17
    assert per_document("coupon:1", sparse=True) < 2
    assert index_bytes(Sampled(CollectionSchema()), Index.parse("a:1")) == 0


@pytest.mark.parametrize("things", [10, 300, 5000, 100_000])
def test_the_fewest_to_keep_is_a_bound_and_not_a_far_one(things):
    found = [fewest_to_keep(Random(seed).choices(range(things), k=1000), 0.05) for seed in range(30)]
    assert max(found) <= 1.05 * things and sorted(found)[15] > 0.3 * things


def test_things_that_come_and_go_count_only_while_they_last():
    random = Random(1)
    sessions = [place + random.randrange(20) for place in range(1000)]
    assert fewest_to_keep(sessions, 0.05) < 30
