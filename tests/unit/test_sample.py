import pytest
from bson import Int64

from shardlab.advisor.inputs.sample import DocumentStream, sample_of
from shardlab.errors import ShardlabError


def replayed(documents, sample=None, seed=1):
    with sample_of(DocumentStream("data", documents, sample), seed) as sample:
        return [dict(each) for batch in sample.batches(range(len(sample))) for each in batch], sample


def test_documents_keep_their_order_and_get_rising_ids():
    documents, sample = replayed(({"n": n} for n in range(4500)), sample=4500)
    assert [each["n"] for each in documents] == list(range(4500))
    assert [each["_id"] for each in documents] == sorted({each["_id"] for each in documents})
    assert sample.notes == []


def test_a_sample_is_even_ordered_seeded_and_declared():
    def sampled(seed):
        documents, sample = replayed(({"n": n} for n in range(10_000)), sample=1000, seed=seed)
        assert sample.source_documents == 10_000 and "Sampled: 1,000 of 10,000" in sample.notes[0]
        return [each["n"] for each in documents]

    kept = sampled(1)
    assert kept == sorted(set(kept)) == sampled(1) != sampled(2)
    assert [sum(n // 2500 == quarter for n in kept) for quarter in range(4)] == pytest.approx(
        [250] * 4, abs=50
    )


def test_repeated_ids_are_left_out_and_counted():
    repeats = [{"_id": 3}, {"_id": 4.0}, {"_id": Int64(5)}]
    documents, sample = replayed([{"_id": n} for n in range(-2, 30)] + repeats + [{"_id": "3"}])
    assert [each["_id"] for each in documents] == [*range(-2, 30), "3"]
    assert "Left out: 3 documents" in sample.notes[0]


@pytest.mark.parametrize(
    "bad", [{"n": 2**70}, {"_id": [1]}, {"text": "x" * 2**24}], ids=["int", "id", "size"]
)
def test_a_document_that_mongodb_cannot_hold_is_named(bad):
    with pytest.raises(ShardlabError, match="data, document 2 "):
        replayed([{}, bad])
