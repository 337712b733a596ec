"""The judgement, on the model of a few documents and on written-out records of trials."""

import json
import shlex
from pathlib import Path
from random import Random

import msgspec
import pytest

from advisor_support import advised
from shardlab.advisor.comparison.findings import learn_from
from shardlab.advisor.comparison.probes import KeyRecord, Record
from shardlab.advisor.comparison.verdict import judge
from shardlab.advisor.inputs.expectations import Expectation
from shardlab.advisor.inputs.experiment import Experiment, Fleet, RealCollection
from shardlab.advisor.inputs.spellings import ScenarioZone
from shardlab.advisor.results import QueryCost, ZoneCheck
from shardlab.common.connections import Namespace
from shardlab.keys.indexes import Index
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.reports.comparison import comparison_view, reached_text
from shardlab.reports.masking import masked, recorded_command
from shardlab.reports.terminal import console

MB = 2**20


def trial(key="k:1", writes=((500, 500),), queries=(), extra=None):
    return KeyRecord(
        key=ShardKey.parse(key),
        collection="t.c",
        writes_over_time=[{"shard1": one, "shard2": two} for one, two in writes],
        queries=list(queries),
        **{"history_bytes": {"shard1": 100, "shard2": 100}} | (extra or {}),
    )


def query(examined=10, sort=False, refusal=None):
    return QueryCost(
        name="q",
        title="q",
        filter="{}",
        weight=1.0,
        targeted=True,
        shards=1,
        shard_names=["shard1"],
        returned=10,
        docs_examined=examined,
        in_memory_sort=sort,
        refusal=refusal,
        runs=[1],
    )


def judged(*trials, prefix="", **settings):
    """A key's fields are random, or rise where its trial put every write on one shard."""
    random = Random(1)
    rising = {
        field: not each.writes_over_time or 0 in each.fresh_writes.values()
        for each in trials
        for field in each.key.fields
    }
    documents = [
        {field: n if rises else f"{prefix}{random.random()}" for field, rises in rising.items()}
        for n in range(600)
    ]
    record = Record(
        server_version="8.0.0",
        shards=["shard1", "shard2"],
        chunk_size_mb=128,
        documents=600,
        fresh=range(480, 600),
        source_documents=600,
        bytes=600_000,
        keys=list(trials),
    )
    destination = settings.setdefault("destination", RealCollection(Namespace("app", "things")))
    asked = [{"$name": "q", "$or": [{field: {"$sample": field}}]} for field in rising][:1]
    with advised(
        documents,
        *(each.key for each in trials),
        queries=asked if trials[0].queries else [],
        stream={
            "current_key": destination.current_key
            if destination.current_key in [each.key for each in trials]
            else None
        },
    ) as advice:
        experiment = Experiment(title="t", owner="t", database="t", collection="d.c", keys={}, **settings)
        learn_from(record, experiment, advice.advice)
        return judge(experiment, advice.decisions([tried.key for tried in trials]), record)


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (trial(), {}),
        (trial(extra={"oversized_bytes": [300 * MB]}), {"jumbo": "problem"}),
        (trial(queries=[query(examined=2000)]), {"scan": "note"}),
        (trial(queries=[query(sort=True)]), {"in-memory-sort": "note"}),
        (trial(queries=[query(refusal="No.")]), {"refused-update": "problem"}),
        (
            trial(queries=[query()], extra={"follows_model": True}, writes=[(700, 300)]),
            {"model-disagrees": "note"},
        ),
    ],
)
def test_each_fault_that_only_a_trial_shows_is_found_and_no_other(record, expected):
    found = {each.kind: each.severity for each in judged(record).candidates[0].finding_details}
    assert found == expected | {"may-change": "note"}


def test_a_key_that_cannot_express_the_zones_is_out_even_if_it_was_lucky():
    zones = [ScenarioZone(name="eu", shards=["shard1"], match={"region": "EU"})]
    lucky = {"zones": [ZoneCheck(zone="eu", shards=["shard1"], documents=9, misplaced=0)]}
    result = judged(trial("k:hashed", extra=lucky), trial("region:1,k:1", extra=lucky), zones=zones)
    assert [each.rating for each in result.candidates] == ["poor", "good"]
    assert 'sh.addShardToZone("shard1", "eu")' in result.commands[0].text


def test_the_best_key_wins_in_any_order():
    trials = [trial("hot:1", writes=[(0, 1000)]), trial("good:1"), trial("best:hashed", writes=[(540, 460)])]
    assert judged(*trials).recommended == judged(*reversed(trials)).recommended == {"best": "hashed"}
    assert "Not hot:1. One hot shard: one of 16 shards takes 100%" in judged(*trials).reasons[-1]
    assert [each.equal_to_best for each in judged(*trials).candidates] == [False, True, True]


def test_a_near_tie_is_called_one():
    assert "about as good" in judged(trial("a:1"), trial("b:1", writes=[(530, 470)])).reasons[-1]


def test_when_no_key_is_good_none_is_recommended():
    impossible = KeyRecord(key=ShardKey.parse("tags:1"), obstacle="It holds arrays.")
    result = judged(impossible, trial("ts:1", writes=[(0, 1000)]))
    assert (result.recommended, result.commands) == (None, [])
    assert result.verdict == "No candidate is good. The least bad is ts:1."
    assert result.candidates[0].findings == ["It holds arrays."]
    assert result.reasons[0].startswith("Against ts:1. One hot shard")
    assert "none can be used" in judged(impossible).verdict


def test_work_by_hand_is_declared():
    assert not any("by hand" in note for note in judged(trial()).notes)
    by_hand = trial(extra={"splits_by_hand": 2, "moves_by_hand": 1})
    assert any("by hand (2 splits, 1 move)" in note for note in judged(by_hand).notes)


def test_the_projection_scales_the_measured_shares():
    fleet = Fleet(field="device", count=1_000_000, every=10)
    result = judged(trial("device:hashed", writes=[(72, 48)]), trial("device:1,at:1"), fleet=fleet)
    whole, split = (each.projection for each in result.candidates)
    assert "not a measurement" in result.projection.label
    assert whole.writes_per_second == {"shard1": 60_000, "shard2": 40_000}
    assert whole.days_to_outgrow_chunk == pytest.approx(128 * MB / (1000 * 8640), abs=0.01)
    assert split.days_to_outgrow_chunk is None


@pytest.mark.parametrize(
    ("expectation", "met", "found"),
    [
        ({"recommended": {"a": 1}}, True, "a:1"),
        ({"recommended": "none"}, False, "a:1"),
        ({"measure": "write_share", "max": 0.5}, True, "0.5"),
        ({"measure": "write_share", "key": "b:1", "max": 0.9}, False, "1.0"),
        ({"measure": "docs_examined", "query": "q", "min": 11}, False, "10"),
        ({"measure": "migrations", "max": 0}, False, "not measured"),
    ],
)
def test_expectations(expectation, met, found):
    trials = trial("a:1", queries=[query()]), trial("b:1", writes=[(0, 1000)], queries=[query()])
    (outcome,) = judged(*trials, expectations=[msgspec.convert(expectation, Expectation)]).expectations
    assert (outcome.met, outcome.found) == (met, found)


@pytest.mark.parametrize("field", ["it's $(x)", 'a"b', "a,b:c", "-x", "line\nbreak"])
def test_commands_keep_odd_names_as_text(field):
    destination = RealCollection(Namespace("app", "a'b;c"), Path("-my file.csv"), ("--dates=dmy",))
    shell, mongosh = judged(trial({field: 1}), destination=destination).commands
    words = [
        part for word in shlex.split(shell.text) for part in word.replace("--key=", "--key\0").split("\0")
    ]
    assert words[1:-1] == ["load", "./-my file.csv", "--dates=dmy", "--collection", "app.a'b;c", "--key"]
    assert ShardKey.parse(words[-1]).document() == {field: 1}
    arguments = mongosh.text.splitlines()[-1].removeprefix("sh.shardCollection(").removesuffix(")")
    assert json.loads(f"[{arguments}]") == ["app.a'b;c", {field: 1}]


def test_a_sharded_source_is_resharded_or_left_alone():
    source = RealCollection(Namespace("app", "things"), elsewhere=True, current_key=ShardKey.parse("old:1"))
    shell, _ = judged(trial("new:1"), destination=source).commands
    assert 'reshard --collection app.things --key new:1 --uri "$URI"  # with URI set' in shell.text
    assert judged(trial("old:1"), destination=source).commands == []


@pytest.mark.parametrize(
    ("writes", "verdict"), [((540, 460), "Keep the present key, old:1."), ((1000, 0), "Use new:1.")]
)
def test_the_present_key_is_replaced_only_by_a_clearly_better_one(writes, verdict):
    source = RealCollection(Namespace("app", "things"), current_key=ShardKey.parse("old:1"))
    result = judged(trial("new:1"), trial("old:1", writes=[writes]), destination=source)
    new, old = result.candidates
    assert old.current and not new.current and old.penalty >= new.penalty
    assert result.verdict == verdict
    replaced = verdict.startswith("Use")
    assert bool(result.commands) == replaced == ("old:1 (the present key)" in result.reasons[-1])


def test_the_terminal_view_keeps_users_values_as_text():
    hostile = judged(trial("[red]k\x1b[2J:1"), prefix="[bold]\x9b")
    with (screen := console()).capture() as capture:
        screen.print(comparison_view(hostile, details=True))
    assert "[red]k\\x1b[2J:1" in capture.get() and "[bold]\\x9b" in capture.get()


def test_a_verdict_says_what_it_takes_for_granted():
    assert "No queries were given" in " ".join(judged(trial()).reasons)
    empty = msgspec.structs.replace(query(examined=0), returned=0)
    assert "100% of the workload matched no document" in " ".join(judged(trial(queries=[empty])).reasons)


def test_the_commands_build_the_indexes_that_were_measured():
    indexes = [Index.parse("a:1,b:-1"), Index.parse("there:1"), Index.parse("k:1", unique=True)]
    source = RealCollection(Namespace("app", "things"), schema=CollectionSchema(indexes=[indexes[1].spec()]))
    result = judged(trial(queries=[query()]), indexes=indexes, destination=source)
    shell, mongosh = (step.text for step in result.commands)
    assert any(each.endswith("build those too: a:1,b:-1.") for each in result.reasons)
    assert shell.endswith("--key k:1 --unique")
    assert [line.partition(".createIndex")[2] for line in mongosh.splitlines()[:-1]] == [
        '({"a": 1, "b": -1})',
        '({"k": 1}, {"unique": true})',
    ]


def test_commands_name_the_lab():
    destination = RealCollection(Namespace("app", "things"), cluster="big")
    assert judged(trial(), destination=destination).commands[0].text.endswith("--name big")


def test_a_masked_result_holds_no_value_and_no_password():
    named = msgspec.structs.replace(
        query(refusal='No: { k: "ann@x" }.'), name='{"k": "ann@x"}', filter='{"k": "ann@x"}'
    )
    queries = '{"k": "ann@x"}', '{"u": "ann@x"}'
    words = "compare", "--uri=mongodb://me:secret@host/", "--query", queries[0], f"--query={queries[1]}"
    result = judged(trial(queries=[named]), prefix="ann@x")
    result = msgspec.structs.replace(result, command=recorded_command(words, queries))
    assert "secret" not in result.command and "ann@x" in result.candidates[0].profile.top_value
    assert b"ann@x" not in msgspec.json.encode(masked(result))


def test_a_distribution_is_spelled_briefly():
    assert reached_text({1: 0.7, 2: 0.1, 3: 0.1, 5: 0.1}) == "1 (70%), 2 to 3 (20%), 5 (10%)"
