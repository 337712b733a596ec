"""Finding the order in which documents arrived, whatever they were sorted by."""

from datetime import datetime, timedelta
from random import Random
from uuid import UUID

import pytest
from bson import ObjectId

from shardlab.advisor.inputs.sample import DocumentStream, sample_of
from shardlab.errors import ShardlabError

COUNT = 300
SHUFFLED = Random(1).sample(range(COUNT), COUNT)


def at(n):
    return datetime(2025, 1, 1) + timedelta(hours=n)


def version_1(n):
    ticks = (at(n) - datetime(1582, 10, 15)) // timedelta(microseconds=1) * 10
    return UUID(fields=(ticks % 2**32, (ticks >> 32) % 2**16, ticks >> 48, 0, 0, 1), version=1)


def arrived(documents, **settings):
    with sample_of(DocumentStream("data", documents, None, **settings), 1) as sample:
        sample.put_in_order()
        return [sample.document(place) for place in range(len(sample))], sample


@pytest.mark.parametrize(
    ("clock", "more"),
    [
        ("_id", lambda n: {"_id": ObjectId.from_datetime(at(n))}),
        ("_id", lambda n: {"_id": f"{int(at(n).timestamp() * 1000):012x}7{n * 7919 % 1000:019x}"}),
        ("_id", lambda n: {"_id": f"01JG{n:06}{n * 7919 % 1000:016}"}),
        ("createdAt", lambda n: {"createdAt": at(n), "born": at(-n * 1000)}),
        ("zeitpunkt", lambda n: {"zeitpunkt": int(at(n).timestamp())}),
        ("_id", lambda n: {"_id": version_1(n)}),
        ("ref", lambda n: {"ref": str(version_1(n))}),
        ("ts", lambda n: {"ts": at(n).timestamp() * 1000}),
        ("shipped", lambda n: {"shipped": at(n).isoformat() + "Z"}),
        ("event", lambda n: {"event": ObjectId.from_datetime(at(n))}),
        ("created", lambda n: {"_id": ObjectId(), "created": at(n)}),
        ("number", lambda n: {"number": f"INV-{n:04}"}),
    ],
)
def test_a_sorted_file_is_put_back_in_order(clock, more):
    stored = [{"customer": place // 10, "true": n * 100} | more(n) for place, n in enumerate(SHUFFLED)]
    documents, sample = arrived(stored)
    assert [each["true"] for each in documents] == list(range(0, COUNT * 100, 100))
    assert sample.clock == clock and clock in sample.rising and "were put in that order" in sample.notes[0]


def test_the_ids_that_shardlab_gives_rise_in_the_true_order():
    documents, _ = arrived([{"created": at(n)} for n in SHUFFLED])
    assert [each["_id"] for each in documents] == sorted({each["_id"] for each in documents})


@pytest.mark.parametrize("other", ["birthdate", "updated_at", "account_created"])
def test_another_date_does_not_upset_a_file_in_order(other):
    documents, sample = arrived([{"ts": at(place), other: at(n)} for place, n in enumerate(SHUFFLED)])
    assert sample.clock == "ts" and [each["ts"] for each in documents] == [*map(at, range(COUNT))]


def test_with_no_clock_a_counter_is_taken_to_rise_and_the_order_stays():
    documents, sample = arrived([{"number": n} for n in SHUFFLED])
    assert [each["number"] for each in documents] == SHUFFLED
    assert sample.rising == ("number",) and "--order-by" in sample.notes[0]


def test_order_by_decides_and_must_name_a_field():
    stored = [{"created": at(place), "seq": n} for place, n in enumerate(SHUFFLED)]
    assert [each["seq"] for each in arrived(stored, order_by="seq")[0]] == list(range(COUNT))
    with pytest.raises(ShardlabError, match="Did you mean 'seq'"):
        arrived(stored, order_by="Seq")
