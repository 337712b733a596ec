"""The model and its judgement, on written-out data with no server."""

import sys
from datetime import datetime, timedelta
from random import Random

import pytest

from advisor_support import advised
from shardlab.advisor.inputs.goal import GB, parse_size
from shardlab.advisor.judging.ranking import SCALE, useful_shards
from shardlab.advisor.model.candidates import unfit_for_hashing
from shardlab.errors import ShardlabError
from shardlab.keys.shard_key import ShardKey
from support import ROOT

sys.path.insert(0, str(ROOT))
from benchmarks.advisor.ingredients import by, skewed, token, unique
from benchmarks.advisor.workloads import WORKLOADS

TB = 1024 * GB


def made(make, count=4000):
    random = Random(7)
    return [make(n, random) for n in range(count)]


def findings(documents, key, **settings):
    with advised(documents, key, **settings) as advice:
        return {each.kind: each.severity for each in advice.ranked[0].findings if each.severity != "note"}


@pytest.mark.slow
@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda each: each.name)
def test_the_benchmarks_answers_hold_on_a_small_sample(workload):
    keys, size = [*workload.harmful, *workload.sound], workload.size and parse_size(workload.size)
    settings = {"queries": workload.queries, "schema": workload.schema, "size": size, "search": True}
    # A session must have time to end.
    with advised(
        workload.documents(10_000 if "sessions" in workload.name else 3000), *keys, **settings
    ) as advice:
        given = [ShardKey.parse(key) for key in keys]
        best = advice.choose(given)
        assert advice.choose(given[::-1]) == best
        assert workload.is_right(best and str(best.key), given=True)
        assert workload.is_right(advice.winner and str(advice.winner.key), given=False)


def test_a_large_tenant_stops_a_rising_suffix_at_four_shards():
    tenant = skewed(Random(1), 300, 0.25)
    documents = made(lambda n, _: {"tenant": tenant(), "number": n}, 10_000)
    with advised(documents, "tenant:1,number:1", "tenant:1,number:hashed") as advice:
        hashed, ranged = (each.key for each in advice.ranked)
        shares = {
            key: [advice.point(key, shards).busiest_writes for shards in SCALE] for key in (ranged, hashed)
        }
        assert shares[ranged][-1] == pytest.approx(0.25, abs=0.02)
        assert shares[hashed] == pytest.approx([1 / 2**power for power in range(1, 7)], abs=0.025)
        curves = [{count: advice.point(key, count).speedup for count in SCALE} for key in (ranged, hashed)]
        assert [useful_shards(curve) for curve in curves] == [4, 64]
    with advised(documents, hashed, queries=[by("tenant")]) as advice:
        (reach,) = advice.reach(hashed)
        assert max(reach.shares) in (4, 5) and reach.shares[1] == pytest.approx(0.72, abs=0.1)
    assert findings(documents, "tenant:1,number:1", for_shards=2) == {}
    assert findings(documents[:1000], "tenant:1,number:1")["hot-shard"] == "problem"


@pytest.mark.parametrize(
    ("make", "key", "expected"),
    [
        (lambda n, r: {"k": token(r)}, "k:1", {}),
        (lambda n, r: {"k": -n}, "k:1", {"hot-shard": "problem"}),
        (lambda n, r: {"k": n + r.randrange(50)}, "k:1", {"hot-shard": "problem"}),
        (lambda n, r: {"k": f"x{n:06}" if n % 7 == 0 else token(r)}, "k:1", {"uneven-writes": "warning"}),
        (lambda n, r: {"k": f"{r.choice('ABCDE')}-{n:05}"}, "k:1", {"hot-shard": "problem"}),
        (lambda n, r: {"d": n % 997, "t": n}, "d:1,t:1", {}),
        (lambda n, r: {"d": n % 1900, "t": n}, "d:1,t:1", {}),
        (lambda n, r: {"d": n % 199, "t": n}, "d:1,t:1", {}),
        (lambda n, r: {"s": n % 1000 // 100, "d": n % 100, "t": n}, "s:1,d:1,t:1", {}),
        (lambda n, r: {"t": n // 200 % 8, "x": token(r)}, "t:1,x:1", {"hot-shard": "problem"}),
        (lambda n, r: {"org": "acme", "x": token(r)}, "org:1,x:1", {"constant-field": "warning"}),
        (lambda n, r: {"b": 20250301, "x": token(r)}, "b:1,x:hashed", {"hot-shard": "problem"}),
        (lambda n, r: {"k": r.randrange(3)}, "k:1", {"few-values": "problem"}),
        (lambda n, r: {"k": r.random()}, "k:hashed", {"hash-collision": "problem"}),
        (lambda n, r: {"k": n * 0.8}, "k:hashed", {"hash-collision": "warning"}),
        (lambda n, r: {"k": token(r) if n % 30 else None}, "k:hashed", {"jumbo": "problem"}),
    ],
)
def test_a_fault_is_found_and_a_sound_key_has_none(make, key, expected):
    found = findings(made(make), key)
    assert found.items() >= expected.items() and bool(found) == bool(expected)


@pytest.mark.parametrize("count", [30, 60, 300, 2000])
def test_chance_in_a_small_sample_is_not_blamed_on_the_key(count):
    for seed in range(5):
        random = Random(seed)
        with advised(
            [{"a": token(random), "b": token(random)} for _ in range(count)], "a:1", "b:hashed"
        ) as advice:
            assert [(each.rating, each.speedup > 13) for each in advice.ranked] == [("good", True)] * 2
            assert str(advice.winner.key) == "b:hashed"
            assert ("small" in advice.doubts()) == (count < 2000)


def test_jumbo_is_a_size_and_counts_documents():
    documents = made(lambda n, r: {"k": "common"} if n % 33 == 0 else {"k": token(r), "pad": "x" * 500})
    with advised(documents, "k:hashed") as advice:
        assert advice.limits.first_limit(advice.ranked[0].key).bytes == pytest.approx(33 * GB / 4, rel=0.03)
    assert findings(documents, "k:hashed", size=GB) == {}
    assert findings(documents, "k:hashed", size=4 * GB) == {"frequent-value": "warning"}
    assert findings(documents, "k:hashed", size=9 * GB) == {"jumbo": "problem"}


def test_a_finished_value_does_not_grow_and_a_late_one_does():
    early = made(lambda n, r: {"k": "import" if n < 120 else token(r)})
    late = made(lambda n, r: {"k": "newcomer" if n > 2800 and n % 20 == 0 else token(r)})
    assert findings(early, "k:hashed", size=2 * TB) == {}
    assert findings(late, "k:hashed", size=2 * TB)["jumbo"] == "problem"
    assert findings(early, "k:hashed", stream={"total": 10**9})["jumbo"] == "problem"


def test_a_new_large_tenant_is_hot_for_a_while_under_a_hash_and_for_ever_under_a_clock():
    documents = made(lambda n, r: {"t": "new" if n > 3520 and n % 2 else f"t{r.randrange(200)}", "n": n})
    assert findings(documents, "t:1,n:hashed") == {"newcomer": "warning"}
    assert findings(documents, "t:1,n:1") == {"hot-shard": "problem"}
    with advised(documents, "t:hashed") as advice:
        assert advice.limits.first_limit(advice.ranked[0].key).bytes < GB


def test_a_ranged_key_is_in_doubt_when_the_file_is_sorted_and_has_no_clock():
    documents = sorted(
        made(lambda n, r: {"name": token(r), "code": token(r)}, 500), key=lambda each: each["name"]
    )
    assert findings(documents, "code:1") == {"order-unknown": "warning"}
    assert findings(documents, "code:hashed") == {}


def test_a_fixed_population_shows_even_when_each_has_few_documents():
    with advised(made(lambda n, r: {"k": r.randrange(4000)}), "k:hashed") as advice:
        assert advice.limits.first_limit(advice.ranked[0].key).bytes == pytest.approx(4000 * GB / 4, rel=0.2)


def test_a_sample_of_a_large_source_still_shows_bursts():
    tenants = [token(Random(n)) for n in range(200)]
    documents = made(lambda n, r: {"tenant": tenants[n // 200], "x": token(r)}, 20_000)
    assert findings(documents, "tenant:1,x:1", stream={"sample": 2500})["hot-shard"] == "problem"


def test_one_value_asked_for_is_hot_under_any_key_and_so_only_a_warning():
    documents = made(lambda n, r: {"k": token(r)})
    with advised(documents, queries=[{"k": documents[5]["k"]}]) as advice:
        assert (str(advice.winner.key), advice.winner.rating) == ("k:hashed", "fair")
        assert advice.point(advice.winner.key, 16).busiest_reads == 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"update": {"$set": {"a.b": 1}}}, {"changes-key": "problem"}),
        ({"update": {"$set": {"a.b": 1}}, "weight": 0.007}, {"changes-key": "warning"}),
        (
            {"update": {"$unset": {"a": 1}}, "multi": True, "weight": 0.001},
            {"refused-update": "problem", "changes-key": "warning"},
        ),
        ({"update": {"$set": {"a.bc": 1}}, "multi": True}, {}),
        ({"pipeline": [{"$group": {"_id": None}}]}, {}),
        ({"collation": {"locale": "en"}}, {"scatter": "warning"}),
    ],
)
def test_operations_that_a_key_does_not_suit(options, expected):
    documents = made(lambda n, r: {"a": {"b": token(r)}}, 500)
    assert findings(documents, "a.b:1", queries=[by("a.b"), by("a.b", **options)]) == expected


def test_an_upsert_of_many_needs_the_whole_key():
    upsert = by("a", update={"$set": {"x": 1}}, multi=True, upsert=True)
    documents = made(lambda n, r: {"a": token(r), "b": token(r)}, 500)
    assert findings(documents, "a:1,b:1", queries=[upsert]) == {"refused-update": "problem"}


@pytest.mark.parametrize(("written", "left_out"), [("b", "c"), ("c", "b")])
def test_a_field_that_an_upsert_leaves_out_loses_a_tie(written, left_out):
    documents = made(lambda n, r: {"a": token(r), "b": token(r), "c": token(r)}, 500)
    queries = [by("a", weight=1000), by("a", update={"$set": {written: "x"}}, upsert=True, weight=0.001)]
    assert findings(documents, f"a:1,{left_out}:1", queries=queries) == {"missing-field": "warning"}
    queries[1]["update"] = {"$setOnInsert": {written: "x"}}
    with advised(documents, "a:1,b:1", "a:1,c:1", queries=queries) as advice:
        assert advice.winner.key.fields == ("a", written)


@pytest.mark.parametrize("options", [{}, {"sparse": True}, {"partialFilterExpression": {"a": {"$gt": 0}}}])
def test_any_unique_index_forbids_other_keys(options):
    documents = made(lambda n, r: {"a": token(r), "b": token(r)}, 100)
    assert findings(documents, "b:hashed", schema=unique("a", **options)) == {"impossible": "problem"}


def test_a_key_that_breaks_an_operation_is_worse_than_one_that_scatters():
    upsert = by("u", update={"$set": {"x": 1}}, multi=True, upsert=True)
    documents = made(lambda n, r: {"g": token(r), "u": token(r)}, 300)
    with advised(documents, queries=[by("g", weight=9), upsert]) as advice:
        assert advice.ranked[0].key.fields == ("u",)
        assert advice.of(ShardKey.parse("g:hashed")).speedup > 2 * advice.ranked[0].speedup


def test_the_present_key_wins_a_tie_and_no_more():
    documents = made(lambda n, r: {"a": token(r), "b": token(r), "n": n}, 1000)
    for present, winner in (("b:1", "b:1"), ("n:1", "a:hashed")):
        with advised(documents, "a:hashed", stream={"current_key": ShardKey.parse(present)}) as advice:
            assert str(advice.winner.key) == winner


LOGS = made(
    lambda n, r: {
        "level": "ab"[n % 2],
        "device": {"id": f"d{r.randrange(400)}"},
        "at": datetime(2025, 1, 1) + timedelta(seconds=n),
        "reading": n * 7 % 1100 / 300,
        "tags": [n],
        "note": token(r),
        "site": r.randrange(900),
        "status": token(r),
    },
    1000,
)


def test_the_search_is_wide_and_says_which_fields_it_cannot_use():
    with advised(LOGS, queries=[by("device.id", sort={"at": 1}), by("tags", "status", weight=0.1)]) as advice:
        fields = {field for each in advice.ranked for field in each.key.fields}
        assert len(advice.ranked) >= 100 and "status" in fields and "tags" not in fields
        assert [str(key) for key in advice.shortlist()][::2] == ["device.id:1,at:1", "at:1"]
        assert advice.arrays == ["tags holds an array in some documents, so no key can use it."]
        assert next(unfit_for_hashing(LOGS)).startswith("Unfit for hashing: reading. ")
        assert "spans less than a day" in advice.doubts()["short"]


def test_with_no_queries_the_baseline_wins():
    with advised(LOGS) as advice:
        assert str(advice.winner.key) == "_id:hashed"


@pytest.mark.parametrize(("text", "size"), [("2TB", 2 * TB), ("1.5 gib", 1.5 * GB), ("500g", 500 * GB)])
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["2", "0TB", "-1GB", "2 tons", "", "1e400GB"])
def test_what_is_not_a_size(text):
    with pytest.raises(ShardlabError, match="not a size"):
        parse_size(text)
