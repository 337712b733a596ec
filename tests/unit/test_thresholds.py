"""A case on each side of every threshold of the judgement, near enough that half or twice its value fails."""

from datetime import timedelta
from random import Random

import numpy as np
import pytest

from advisor_support import advised, decided
from shardlab.advisor.inputs.arrival import columns_of, spans_a_history
from shardlab.advisor.inputs.goal import GB
from shardlab.advisor.judging.limits import Production
from shardlab.advisor.judging.ranking import SCALE, Score, is_poor, useful_shards
from shardlab.advisor.model import costs
from shardlab.advisor.model.chance import at_least, without_chance
from shardlab.advisor.model.growth import Growth
from shardlab.advisor.model.survey import Column
from shardlab.advisor.plan.reasons import collection_plans
from shardlab.keys.times import moment
from shardlab.workload.operation import Effort, Operation, Workload
from shardlab.workload.shapes import shape_for


def made(count, **fields):
    random = Random(1)
    return [{name: make(n, random) for name, make in fields.items()} for n in range(count)]


def token(_, random):
    return random.randbytes(6).hex()


def kinds(documents, key, **settings):
    with advised(documents, key, **settings) as advice:
        return {each.kind for each in advice.ranked[0].findings}


def test_a_poor_key_has_under_three_tenths_of_the_gain():
    assert is_poor(1.25, 2) and not is_poor(1.35, 2)


def test_a_cause_is_a_warning_from_a_fifth_of_the_busiest_shards_work():
    documents, severities = made(500, a=token, b=token), []
    for weight in (0.01, 0.04):
        queries = [{"a": {"$sample": "a"}}, {"b": {"$sample": "b"}, "$weight": weight}]
        with advised(documents, "a:hashed", queries=queries) as advice:
            severities += [
                finding.severity for finding in advice.ranked[0].findings if finding.kind == "scatter"
            ]
    assert severities == ["note", "warning"]


def test_what_is_about_equal_and_what_is_worth_more_shards():
    assert [Score(each).is_near(Score(10)) for each in (9.7, 9.5)] == [True, False]
    curves = [{shards: last if shards > 8 else shards for shards in SCALE} for last in (9.5, 11)]
    assert [useful_shards(curve) for curve in curves] == [8, 16]


def test_luck_passes_for_a_finding_once_in_fifty_samples():
    even, random = np.full(4, 100.0), np.random.default_rng(1)
    assert [
        without_chance(np.array([100.0 + more, 100, 100, 100]), even, 1)[0] > 100 for more in (3.15, 3.35)
    ] == [False, True]
    passed = [at_least(random.multinomial(400, [0.25] * 4).max() / 400, 400, 4) > 0.25 for _ in range(500)]
    assert np.mean(passed) < 1 / 50


def test_a_field_is_rarely_missing_under_one_in_a_hundred():
    found = [
        kinds(made(1000, k=lambda n, r, every=every: token(n, r) if n % every else None), "k:1")
        for every in (150, 70)
    ]
    assert ["missing-field" in each for each in found] == [False, True]


def test_a_field_rises_if_twenty_steps_go_up_for_each_that_goes_down():
    def direction(late):
        ranks = (
            2
            * np.where(
                np.arange(4000) % late, np.arange(4000), np.random.default_rng(1).integers(0, 4000, 4000)
            )
            + 1
        )
        return Column("k", list(range(4000)), ranks, ranks, ranks, None).direction

    assert (direction(22), direction(10)) == (1, 0)


def test_a_burst_is_longer_than_a_moment():
    def in_runs(length):
        return made(8000, k=lambda n, _: Random(n // length).random())

    assert ["hot-shard" in kinds(in_runs(length), "k:1", size=GB) for length in (45, 100)] == [False, True]


def test_the_newest_fifth_is_fresh_and_uncounted_inserts_are_a_fifth_of_the_work():
    with advised(made(100, k=token), "k:1", queries=[{"k": {"$sample": "k"}}]) as advice:
        model = advice.model
        assert (model.history, model.demands[-1].work / advice.measure.database.one_server) == (
            80,
            pytest.approx(0.2),
        )


def test_a_value_is_jumbo_at_two_chunks_and_warned_of_two_doublings_earlier():
    production = Production(16, GB, True, 1, (8, 0))
    assert (production.jumbo_at(Growth(0.25, 0)), production.horizon) == (GB, 4 * GB)


def test_nine_documents_in_ten_are_nearly_all_and_a_day_is_a_history():
    assert list(columns_of([{"a": 1, "b": 1}] * 17 + [{"a": 1}] * 2 + [{}])) == ["a"]
    start = moment("2025-01-01")
    assert [spans_a_history([start, start + timedelta(hours=hours)]) for hours in (18, 30)] == [False, True]


def test_long_text_is_content_and_no_key():
    documents = made(50, name=lambda n, _: f"{n:0150}", body=lambda n, _: f"{n:0300}")
    with advised(documents) as advice:
        assert set(advice.model.columns) == {"_id", "name"}


def test_an_index_is_estimated_from_its_fields_and_documents():
    with decided(
        {"d.c": made(100, k=token)}, Workload(), size=None, pinned={"d.c": "k:1,_id:1"}
    ) as decisions:
        assert next(collection_plans(decisions)).cost.index_bytes == pytest.approx(
            100 * (12 + 8 + 8), rel=0.15
        )


def written(kind, count=1, indexes=3, *, in_transaction=False):
    shape = shape_for(Operation(collection="d.c", kind=kind, transaction="t" * in_transaction))
    return costs.counted_cost(shape, Effort(written=count), indexes).total


def read(kind="find", **effort):
    return costs.counted_cost(shape_for(Operation(collection="d.c", kind=kind)), Effort(**effort), 3).total


COUNT = costs.counted_cost(
    shape_for(Operation(collection="d.c", kind="count")), Effort(keys_examined=2000), 3
)
STATEMENT = written("update", in_transaction=True)
PARTICIPANT = costs.SHARDED * (STATEMENT + costs.COMMIT + costs.PREPARE)


# Medians of `bench --part probes`, in µs: the model's figure for a request, or for a difference of two.
@pytest.mark.parametrize(
    ("modelled", "measured"),
    [
        (read(), 205),
        (costs.REQUEST - costs.UNLOGGED, 91),
        (read("aggregate") + costs.PLAIN_JOIN, 494),
        (costs.SHARDED * costs.REQUEST, 513 * 0.59 - 513 * 0.41 / 3),  # A view's detour.
        (read(examined=2000), 1318),
        (read(examined=200, keys_examined=200) - read(), 643 - 205),
        # For each document, sharded over unsharded: a list, a mean, and then a count. Of two kinds of key.
        (
            costs.OWNED / (costs.SCANNED + costs.FETCHED),
            (3332 + 3746 + 3183 + 3545) / 9246 / costs.SHARDED - 1,
        ),
        (costs.SHARDED * (1 + COUNT.checks + COUNT.fetches), (2355 + 2991) / 2 / 351),
        (written("update"), (647 + 472) / 2),
        (written("update") - STATEMENT, (647 + 472) / 2 - (1883 - 1291) / 2),
        (costs.SHARDED - 1, (226 / 205 + 774 / 671 + 2514 / 1883) / 3 - 1),
        (written("insert", 20) - written("insert"), 842 - 472),
        (written("insert", 20, 7) - written("insert", 20), 1248 - 842),
        # A small difference of large figures, so it takes the mean of two runs.
        (costs.WRITTEN, (842 - 472 + 898 - 532) / 38 - 3 * (1248 - 842 + 1161 - 898) / 160),
        (2 * STATEMENT, 1883 - 1291),
        (costs.COMMIT, 2 * 1291 - 1883),
        (costs.SHARDED * (4 * (costs.REQUEST + costs.WITHOUT_KEY) + costs.LONE_WRITE), 5399),
        (PARTICIPANT, 11476 * 0.492 / 3),
        (costs.SHARDED * costs.PREPARE, 11476 * 0.492 / 3 - 2514 / 1883 * (1291 - 296)),
        (PARTICIPANT + costs.SHARDED * costs.COORDINATE, 11476 * 0.508),
        (9 * costs.PLAIN_JOIN, 543 - 467),
        (9 * costs.LOCAL_JOIN, 822 - 488),
        (9 * costs.SHARDED * 2 * costs.REMOTE_JOIN, 5045 - 900),
    ],
)
def test_costs_are_those_that_the_probes_measured(modelled, measured):
    assert modelled == pytest.approx(measured, rel=0.3)
