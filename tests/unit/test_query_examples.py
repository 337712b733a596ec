from datetime import datetime

import pytest

from shardlab.advisor.inputs.examples import examples_for, mismatches
from shardlab.advisor.inputs.sample import DocumentStream, sample_of
from shardlab.advisor.inputs.spellings import parse_query
from shardlab.errors import ShardlabError

ORDERS = [
    {"zip": "00712", "day": datetime(2024, 3, 1), "total": n, "tags": ["a"], "mixed": n % 2 or "none"}
    | ({"coupon": {"code": n}} if n in (5, 105, 205) else {})
    for n in range(300)
]


def examples(query):
    with sample_of(DocumentStream("orders", ORDERS, sample=None), seed=1) as sample:
        return examples_for(parse_query(query), sample)


def test_a_rare_field_is_sampled_from_the_documents_that_have_it():
    found = examples('{"coupon.code": {"$sample": "coupon.code"}}')
    assert sorted(each.filter["coupon.code"] for each in found) == [5, 105, 205]


def test_sampling_a_misspelt_field_is_refused():
    with pytest.raises(ShardlabError, match=r"'Zip' from a document, but none has .* Did you mean 'zip'"):
        examples('{"zip": {"$sample": "Zip"}}')


@pytest.mark.parametrize(
    ("query", "spelling"),
    [
        ('{"day": {"$gte": "2024-03-01"}}', '{"$date": "2024-03-01T00:00:00Z"}'),
        ('{"zip": 712}', '"00712"'),
        ('{"$or": [{"total": {"$in": [1, "2"]}}]}', "0"),
    ],
)
def test_a_value_of_the_wrong_kind_is_shown_the_right_spelling(query, spelling):
    [(slip, value)] = mismatches(parse_query(query), ORDERS)
    assert slip.endswith("cannot match.") and value == spelling


@pytest.mark.parametrize(
    "query",
    [
        '{"total": {"$lt": 2.5}, "zip": {"$regex": "^0"}, "day": {"$gt": {"$sample": "day"}}}',
        '{"tags": 3, "mixed": "x", "absent": 1, "zip": null, "day": {"$exists": true}}',
    ],
)
def test_what_may_match_is_not_called_a_slip(query):
    assert list(mismatches(parse_query(query), ORDERS)) == []


def test_unnamed_queries_that_differ_in_sort_have_different_names():
    assert parse_query('{"a": 1, "$sort": {"b": -1}}').name == '{"a": 1, "$sort": {"b": -1}}'
