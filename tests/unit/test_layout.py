import statistics

import bson
import numpy as np
import pytest
from bson import Int64, MaxKey, MinKey
from bson.raw_bson import RawBSONDocument
from hypothesis import given, settings
from hypothesis import strategies as st

from shardlab.advisor.comparison.placement import history_by_shard, moves_needed
from shardlab.advisor.model.layout import KeyOrder, combined
from shardlab.advisor.model.survey import local_sorter, survey
from shardlab.keys.order import hashed
from shardlab.keys.profile import profile_of
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.chunks import Chunk


class Documents(list):
    rising = ()
    document = list.__getitem__

    def batches(self, places):
        return [[RawBSONDocument(bson.encode(self[place])) for place in places]]


def order_of(arrivals, history=None, key="k:1"):
    """Each arrival is a one-byte document with that key."""
    key = ShardKey.parse(key)
    rows = (each if isinstance(each, tuple) else (each,) for each in arrivals)
    columns = survey(
        Documents(dict(zip(key.fields, row, strict=True)) for row in rows), key.fields, local_sorter
    )
    return KeyOrder(key, columns, np.ones(len(arrivals), np.int64), history or len(arrivals))


def profile(arrivals, history=0):
    return profile_of(arrivals, arrivals, [1] * len(arrivals), [False] * len(arrivals), history, str)


def cuts(arrivals, parts, history=None):
    order = order_of(arrivals, history)
    return [bound["k"] for bound in order.bounds(order.cuts(parts))]


def test_cuts_ignore_values_that_have_not_arrived_yet():
    assert cuts(list(range(100)), 3, history=60) == [20, 40]


def test_a_large_value_gets_a_part_to_itself():
    assert cuts([1] * 27 + [2] * 46 + [3] * 27, 3) == [2, 3]
    assert cuts([1] * 90 + list(range(2, 12)), 3) == [2, 7]
    assert cuts([7] * 50, 4) == []


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 30), min_size=1), st.integers(1, 6))
def test_no_part_is_empty_and_there_are_never_too_many(arrivals, parts):
    found = cuts(arrivals, parts)
    assert len(found) < parts and found == sorted(set(found))
    assert set(found) <= set(arrivals) - {min(arrivals)}


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 9), min_size=2).filter(lambda keys: len(set(keys)) > 1))
def test_monotonicity_is_the_rank_correlation(arrivals):
    ranks = [sorted(arrivals).index(key) + (arrivals.count(key) - 1) / 2 for key in arrivals]
    expected = statistics.correlation(ranks, list(range(len(arrivals))))
    assert profile(arrivals).monotonicity == pytest.approx(expected, abs=1e-4)


def test_a_constant_key_is_not_monotonic():
    assert profile([5] * 30).monotonicity == 0


def test_write_points_count_gaps_and_old_values():
    assert profile(list(range(100)), 80).write_points == 1
    three_devices = [1000 * (turn % 3) + turn for turn in range(90)]
    assert profile(three_devices, 60).write_points == 3
    assert profile([turn % 7 for turn in range(70)], 50).write_points == 7


def test_numbers_of_different_types_are_one_value_and_true_is_another():
    assert order_of([1, 1.0, Int64(1), True, None, {"a": 1}, {"a": 1.0}]).counts.tolist() == [1, 3, 2, 1]


def test_many_wide_fields_still_sort_field_by_field():
    parts = np.random.default_rng(1).integers(0, 3, (6, 200)) * 10**6
    assert np.argsort(combined(list(parts)), kind="stable").tolist() == np.lexsort(parts[::-1]).tolist()


def chunks(*layout):
    """Shards and the bounds between them, in turn."""
    bounds = [MinKey(), *layout[1::2], MaxKey()]
    return [
        Chunk({"k": bounds[n]}, {"k": bounds[n + 1]}, shard, False) for n, shard in enumerate(layout[::2])
    ]


def test_hashes_are_counted_towards_the_shard_that_owns_them():
    below = sum(hashed(n) < 0 for n in range(50))
    load = history_by_shard(chunks("b", 0, "a"), order_of(list(range(50)), key="k:hashed"))
    assert load == {"b": below, "a": 50 - below}


def test_dealing_moves_as_little_as_it_can():
    layout = chunks("b", -5, "b", 0, "a")
    bounds = [{"k": MinKey()}, {"k": -5}, {"k": MaxKey()}]
    assert moves_needed(layout, bounds, ["a", "b"]) == [(layout[1], "a")]


def test_dealing_a_range_leaves_the_rest_alone():
    layout = chunks("a", 1, "a", 2, "a", 3, "a")
    moves = moves_needed(layout, [{"k": 1}, {"k": 2}, {"k": 3}], ["b", "c"])
    assert moves == [(layout[1], "b"), (layout[2], "c")]
