import json
from datetime import UTC, datetime

import pytest
import yaml

from shardlab.advisor.inputs.scenario_format import json_schema
from shardlab.advisor.inputs.scenarios import load_scenario
from shardlab.errors import ShardlabError
from shardlab.workload.operation import Operation
from shardlab.workload.values import with_values
from support import ROOT, refuses, reports

MINIMAL = {"fields": {"user": {"type": "text"}}, "keys": ["user:1"]}


@pytest.fixture
def load(tmp_path):
    def load(scale=1, **changes):
        (tmp_path / "my file.yaml").write_text(yaml.safe_dump(MINIMAL | changes, sort_keys=False))
        return load_scenario(str(tmp_path / "my file.yaml"), scale=scale)

    return load


def filled(query, document):
    return with_values(Operation(collection="a.b", kind="find", filter=query), document).filter


def test_the_committed_schema_is_current():
    committed = json.loads((ROOT / "docs/scenario.schema.json").read_text())
    assert committed == json_schema(), (
        "Write the output of python -m shardlab.advisor.inputs.scenario_format to it"
    )


def test_every_built_in_scenario_is_listed_with_a_lesson():
    listed = reports("scenarios")
    names = {"iot", "accounts", "game", "monotonic-id", "datacenter", "jumbo", "zones", "iot-timeseries"}
    assert {each["name"] for each in listed} == names
    assert all(each["lesson"] and load_scenario(each["name"])[0].title == each["name"] for each in listed)


def test_names_default_from_the_file_and_the_keys(load):
    experiment, source = load(keys=["user:1", {"user": "hashed"}, "user:1,_id:1"])
    assert (experiment.database, source.total) == ("my_file", 10_000)
    assert list(experiment.keys) == ["by_user", "by_user_hashed", "by_user_id"]


def test_keys_that_would_share_a_name_get_one_each(load):
    fields = {name: {"type": "text"} for name in ("a b", "a-b", "a_b")}
    assert len(load(fields=fields, keys=list(fields))[0].keys) == 3


def test_a_backlog_comes_first_and_does_not_shrink(load):
    backlog = {"documents": 30, "fields": {"user": {"type": "constant", "value": "old"}}}
    users = [each["user"] for each in load(0.5, documents=100, backlog=backlog)[1].documents]
    assert (len(users), users[:30], users.count("old")) == (80, ["old"] * 30, 30)
    assert load(2, documents=100, backlog=backlog)[1].total == 260


def test_a_data_file_is_found_beside_the_scenario(load, tmp_path):
    (tmp_path / "users.csv").write_text("user,age\nann,30\n")
    assert list(load(fields={}, data="users.csv")[1].documents) == [{"user": "ann", "age": 30}]


def test_a_filter_takes_dates_and_sampled_values(load):
    day = datetime(2025, 1, 1, tzinfo=UTC)
    condition = {"$gte": day.date(), "$lt": {"$sample": "user", "plus": 60}}
    (query,) = load(queries=[{"filter": {"user": condition}}])[0].workload.shapes[0].examples
    assert filled(query.filter, {"user": day}) == {"user": {"$gte": day, "$lt": day.replace(minute=1)}}
    with pytest.raises(ShardlabError, match='Cannot add 60 to user, which holds "ann"'):
        filled(query.filter, {"user": "ann"})


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"format": 2}, ["`format`"]),
        ({"querries": []}, ["`querries`", "Did you mean `queries`"]),
        ({"fields": {"user": {"type": "zipff"}}}, ["`fields.user.type`", "zipf, "]),
        ({"fields": {"user": "uuid"}}, ["`fields.user`", "{type: TYPE"]),
        ({"fields": {"user": {"type": "zipf", "values": 0}}}, ["`fields.user.values`"]),
        (
            {"fields": {"a": {"type": "nested", "fields": {"b": {"type": "uniform"}}}}},
            ["fields.a.fields.b", "`max`"],
        ),
        (
            {"backlog": {"documents": 5, "fields": {"at": {"type": "clock", "start": "1/2/24"}}}},
            ["backlog.fields.at"],
        ),
        ({"fields": {"user": {"type": "choice", "values": [1], "weights": [1, 2]}}}, ["2 `weights`"]),
        ({"fields": {"user": {"type": "constant", "value": {"$oid": "x"}}}}, ["Extended JSON"]),
        ({"fields": {"a.b": {"type": "text"}}}, ["type: nested"]),
        ({"fields": {}}, ["either `fields`"]),
        ({"data": "x.json"}, ["either `fields`"]),
        ({"fields": {}, "data": "x.json"}, ["`data`", "no file"]),
        ({"keys": {}}, ["`keys`"]),
        ({"keys": ["user:bogus"]}, ["`keys`", "user:bogus"]),
        ({"keys": ["User:1"]}, ["`keys`", "Did you mean 'user'"]),
        ({"keys": ["user", "user:1"]}, ["given twice"]),
        ({"indexes": ["user:2"]}, ["`indexes`"]),
        ({"indexes": ["usr:1"]}, ["`indexes`", "Did you mean 'user'"]),
        ({"collection": "config.x"}, ["`collection`", "MongoDB's own"]),
        ({"queries": [{"filter": {"user": {"$sample": "usr"}}}]}, ["`queries`", "'usr'"]),
        ({"queries": [{"filter": {"user": {"$sample": 3}}}]}, ["queries[0]", "$sample: FIELD"]),
        ({"queries": [{"filter": {}, "weight": 0}]}, ["queries[0].weight"]),
        ({"queries": [{"filter": {}}, {"filter": {}}]}, ["two are named"]),
        ({"updates": [{"filter": {}, "update": {"a": 1}}]}, ["updates[0]", "$set"]),
        ({"zones": [{"name": "z", "shards": ["shard1"]}]}, ["zones[0]", "`match`"]),
        ({"expect": [{"recommended": "user:hashed"}]}, ["`expect`", "not one of `keys`"]),
        ({"expect": [{"measure": "shards", "max": 1}]}, ["expect[0]", "`query`"]),
        ({"expect": [{"measure": "shards", "query": "x", "max": 1}]}, ["no query is named 'x'"]),
        ({"documents": 5}, ["`documents`"]),
        ({"scale": 1e300}, ["--scale", "1,000,000"]),
    ],
)
def test_errors_name_the_file_and_the_field(load, changes, words):
    with pytest.raises(ShardlabError) as caught:
        load(**changes)
    assert [word for word in ["my file.yaml", *words] if word not in str(caught.value)] == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["scenario", "iott"], "Did you mean 'iot'"),
        (["scenario", "iot", "--scale", "0"], "--scale must be above 0"),
        (["scenario", "iot", "--report", "no/such/out.html"], "no folder"),
        (["compare"], "either --file"),
        (["compare", "--file", "few.jsonl"], "has 1 document,"),
        (["compare", "--file", "few.jsonl", "--report", "few.jsonl"], "overwrite the input"),
        (["compare", "--file", "few.jsonl", "--query", '{"$limit": 0}'], "$limit"),
        (["compare", "--file", "few.jsonl", "--sample", "0"], "--sample"),
        (["compare", "--collection", "shardlab_compare.by_a"], "compare's own database"),
    ],
)
def test_bad_arguments_are_refused_before_a_cluster_starts(words, message, tmp_path):
    (tmp_path / "few.jsonl").write_text('{"a": 1}\n')
    assert message in refuses(*words, cwd=tmp_path, env={"SHARDLAB_HOME": str(tmp_path / "home")})
    assert not (tmp_path / "home").exists()


def test_the_orders_example_is_short_and_is_the_one_in_the_docs():
    example = ROOT / "examples/orders.yaml"
    assert len(example.read_text().splitlines()) < 40
    assert len(load_scenario(str(example))[0].keys) == 5
    assert example.read_text().partition("\n")[2] in (ROOT / "docs/scenarios.md").read_text()
