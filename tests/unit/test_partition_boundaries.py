"""Choosing boundaries, apart from any server."""

import random
import subprocess
import sys
from itertools import pairwise
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardlab.cli.tasks.partitioning import PartitionerName
from shardlab.errors import ShardlabError
from shardlab.partitioning import PARTITIONERS
from shardlab.partitioning.planning import boundaries
from shardlab.partitioning.planning.shard_access import arguments_for
from shardlab.partitioning.settings import PartitionSettings, require_few_enough


def test_seven_boundaries_give_eight_ranges_open_at_both_ends():
    assert list(boundaries.ranges([1, 3, 5, 7, 9, 11, 13])) == [
        *((None, 1), (1, 3), (3, 5), (5, 7)),
        *((7, 9), (9, 11), (11, 13), (13, None)),
    ]
    assert list(boundaries.ranges([])) == [(None, None)]


def test_62_samples_give_seven_boundaries_and_eight_partitions():
    assert boundaries.sample_size(count=6250, per_partition=1000, samples_per_partition=10) == 62
    chosen = boundaries.sample_boundaries(range(62), 10)
    assert chosen == [0, 10, 20, 30, 40, 50, 60]
    assert len(list(boundaries.ranges(chosen))) == 8


@given(samples=st.integers(1, 20_000), count=st.integers(1, 10**9))
def test_extra_draws_leave_the_number_of_samples_as_it_was(samples, count):
    draws = boundaries.draws_for(samples, count)
    assert len(boundaries.thinned(range(draws), samples)) == samples
    assert draws <= max(samples, min(10_000, count // 100))


@pytest.mark.parametrize("samples", [21, 31, 62, 280])
def test_extra_draws_keep_the_largest_partition_within_two_and_a_half_times_the_mean(samples):
    chance = random.Random(samples)
    for _ in range(100):
        draws = sorted(chance.random() for _ in range(boundaries.draws_for(samples, 10**6)))
        cuts = boundaries.sample_boundaries(boundaries.thinned(draws, samples), 10)
        assert boundaries.skew([upper - lower for lower, upper in pairwise([0, *cuts, 1])]) < 2.5


def test_documents_per_partition_rounds_down_but_never_to_nothing():
    assert boundaries.documents_per_partition(PartitionSettings().size_bytes, 1000) == 67_108
    assert boundaries.documents_per_partition(100, 1000) == 1


def test_pagination():
    assert boundaries.stride_boundaries(range(10), 4) == [4, 8]
    assert boundaries.count_boundaries(range(1000), 1000, 10) == list(range(100, 1000, 100))
    assert boundaries.count_boundaries(range(3), 3, 64) == [1, 2]


@given(keys=st.integers(0, 500), believed=st.integers(0, 500), partitions=st.integers(1, 70))
def test_a_count_is_never_exceeded_even_if_statistics_are_wrong(keys, believed, partitions):
    assert len(boundaries.count_boundaries(range(keys), believed, partitions)) < partitions


@given(keys=st.integers(1, 500), partitions=st.integers(1, 70))
def test_a_count_cuts_evenly(keys, partitions):
    cuts = boundaries.count_boundaries(range(keys), keys, partitions)
    sizes = [len(range(keys)[lower:upper]) for lower, upper in boundaries.ranges(cuts)]
    assert len(sizes) == min(keys, partitions) and max(sizes) - min(sizes) <= 1


@pytest.mark.parametrize(("samples", "cuts"), [(0, []), (14, []), (16, [8]), (30, [10, 20])])
def test_only_a_huge_chunk_is_subdivided(samples, cuts):
    assert boundaries.chunk_boundaries(range(samples), 10) == cuts


def test_skew():
    assert [boundaries.skew(sizes) for sizes in ([5, 5], [30, 0, 0], [0])] == [1, 3, 1]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"partitioner": "magic"}, "no partitioner"),
        ({"size_mb": 0}, "above 0"),
        ({"size_mb": float("nan")}, "above 0"),
        ({"count": 0}, "from 1 to 100,000"),
        ({"count": 2.5}, "whole number"),
        ({"samples_per_partition": 0}, "from 1 to 1,000"),
        ({"key": "$a"}, "cannot be"),
    ],
)
def test_bad_settings_are_refused(setting, message):
    with pytest.raises(ShardlabError, match=message):
        PartitionSettings(**setting)


def test_too_many_partitions_are_refused():
    with pytest.raises(ShardlabError, match="limit is 100,000"):
        require_few_enough(100_001)


@pytest.mark.parametrize(
    ("given_arguments", "expected"),
    [
        ({"host": None}, {"host": "mongodb://a:1,b:2/"}),
        (
            {"host": "mongodb://me:p%40ss@router/admin?tls=true&directConnection=true&tlsCAFile=/ca.pem"},
            {"host": "mongodb://me:p%40ss@a:1,b:2/admin?tls=true&tlsCAFile=/ca.pem"},
        ),
        (
            {"host": "mongodb+srv://me:p@name.test/?srvMaxHosts=1"},
            {"host": "mongodb://me:p@a:1,b:2/?tls=true"},
        ),
        (
            {"host": ["router:1"], "username": "me", "tls": True, "directConnection": True},
            {"host": "mongodb://a:1,b:2/", "username": "me", "tls": True},
        ),
    ],
)
def test_shards_are_reached_with_the_clients_credentials_and_tls(given_arguments, expected):
    assert arguments_for(("a:1", "b:2"), given_arguments) == expected | {"serverSelectionTimeoutMS": 5000}


def test_the_command_line_offers_every_partitioner():
    assert get_args(PartitionerName) == PARTITIONERS


def test_the_library_and_export_load_neither_spark_nor_arrow():
    code = (
        "import sys, shardlab.partitioning.export.exporter\nprint({'pyspark', 'pyarrow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
