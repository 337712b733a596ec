"""The parts of `diagnose` that need no cluster."""

import re
from datetime import datetime
from types import SimpleNamespace

import pytest
from pymongo.errors import ExecutionTimeout, OperationFailure

from shardlab.diagnosis.attempts import Attempts
from shardlab.diagnosis.checks.balancing import window_is_shut
from shardlab.diagnosis.checks.load import Overload
from shardlab.diagnosis.results import ChunkRun, ClusterDiagnosis, CollectionSpread
from shardlab.reports.html.diagnosis import write_diagnosis


@pytest.mark.parametrize(
    ("window", "is_shut"),
    [
        ({"start": "1:00", "stop": "6:00"}, False),
        ({"start": "23:00", "stop": "06:00"}, False),
        ({"start": "23:00", "stop": "02:00"}, True),
        ({"start": "9:00", "stop": "17:00"}, True),
        ({"start": "23:00", "stop": "06:00", "day": "Monday"}, False),
        ({"start": "01:00", "stop": "06:00", "day": "Monday"}, True),
        ({"start": "00:00:00", "stop": "23:59:00"}, False),
        ({"start": "04:00:00", "stop": "23:59:00"}, True),
        ({"start": "noon"}, True),
    ],
)
def test_a_window_at_three_on_a_tuesday_morning(window, is_shut):
    assert window_is_shut(SimpleNamespace(windows=[window], now=datetime(2025, 1, 7, 3))) == is_shut


def test_an_overload_is_blamed_on_what_is_uneven_and_not_on_what_is_largest():
    even = dict.fromkeys("abc", 40)
    assert Overload.find({"even": even, "one": {"b": 30}}, "abc") is None
    overload = Overload.find({"even": even, "one": {"b": 35}, "two": {"b": 30}, "three": {"b": 25}}, "abc")
    assert (overload.shard, list(overload.excess)) == ("b", ["one", "two", "three"])
    assert Overload.find({"one": {"a": 1}}, "a") is None


def test_a_check_that_keeps_running_out_of_time_is_given_up_and_no_message_is_repeated():
    attempts, tries = Attempts(), []

    def fail(error):
        tries.append(error)
        raise error

    for name in "abcde":
        attempts.make(lambda: fail(ExecutionTimeout("secret", 50)), ["jumbo"], name)
    attempts.make(lambda: fail(OperationFailure("secret", 8000)), ["orphans"])
    assert [each.collections for each in attempts.not_checked] == [["a", "b", "c"], ["d", "e"], []]
    assert len(tries) == 4 and "secret" not in str(attempts.not_checked)


def test_a_shard_keeps_its_colour_and_ten_thousand_chunks_make_a_small_page(tmp_path):
    def spread(name, shards, runs):
        held = dict.fromkeys(shards, 5)
        chunks = [ChunkRun(shards[n % len(shards)], 1, 1 / runs, False, "") for n in range(runs)]
        return CollectionSpread(
            collection=name, key={"k": 1}, bytes=held, operations_per_second=held, busy=held, runs=chunks
        )

    result = ClusterDiagnosis(
        findings=[],
        not_checked=[],
        passed=[],
        limits=[],
        version="8.0",
        shards=["x", "y", "z"],
        collections=[spread("a.many", ["z", "x", "y"], 10_000), spread("a.one", ["z"], 1)],
    )
    write_diagnosis(result, page := tmp_path / "page.html")
    text = page.read_text()
    labelled = re.findall(r'color-(\d)"></span>(\w)\b', text)
    labelled += [
        each[::-1] for each in re.findall(r'<span>(\w)</span>\s*<span class="track color-(\d)', text)
    ]
    assert len(labelled) == 13 and set(labelled) == {("0", "x"), ("1", "y"), ("2", "z")}
    assert re.search(r'title="z: 100%[^>]*><i class="color-2"', text) and len(text) < 100_000
