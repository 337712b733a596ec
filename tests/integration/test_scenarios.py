"""Each built-in scenario shows its lesson. A scenario runs once, and its tests share the result."""

import functools
import json

import pytest
import yaml

from shardlab import diagnose
from support import ROOT, refuses, reports, shardlab, succeeds

COMPOUND = {"deviceId": 1, "timestamp": 1}


@pytest.fixture(scope="module")
def run(lab, client):
    databases = set()

    @functools.cache
    def run(scenario, *flags):
        before = cluster_settings(client)
        result = reports("scenario", scenario, "--name", lab.name, "--skip-measurement", *flags)
        assert cluster_settings(client) == before
        databases.update(
            each["collection"].split(".")[0] for each in result["candidates"] if each["collection"]
        )
        return result

    yield run
    for database in databases:
        client.drop_database(database)


def cluster_settings(client):
    zones = {each["_id"]: each.get("tags", []) for each in client.config.shards.find()}
    paused = client.config.collections.distinct("_id", {"noBalance": True})
    return list(client.config.settings.find()), zones, paused


def by_key(result):
    return {candidate["label"]: candidate for candidate in result["candidates"]}


def queries(candidate):
    return {query["name"]: query for query in candidate["queries"]}


def kinds(candidate):
    return {finding["kind"] for finding in candidate["finding_details"]}


def busiest(counts):
    return max(counts.values()) / sum(counts.values())


def flagged(client, namespace):
    uuid = client.config.collections.find_one({"_id": namespace})["uuid"]
    return client.config.chunks.count_documents({"uuid": uuid, "jumbo": True})


def assert_iot_lesson(result, shards):
    keys = by_key(result)
    assert result["recommended"] == COMPOUND
    assert len(result["shards"]) == shards
    assert busiest(keys["deviceId:1,timestamp:1"]["fresh_writes"]) < 1.3 / shards
    assert busiest(keys["timestamp:1"]["fresh_writes"]) > 0.99
    assert [query["shards"] for query in keys["timestamp:hashed"]["queries"]] == [shards, shards]
    assert [each["jumbo_chunks"] for each in result["candidates"]] == [0, 0, 0, 1]


def test_iot_recommends_the_compound_key(run):
    assert_iot_lesson(run("iot"), shards=2)


def test_iot_measures_scans_and_sorts(run):
    window = {key: queries(each)["device window"] for key, each in by_key(run("iot")).items()}
    assert {query["returned"] for query in window.values()} == {10}
    assert window["deviceId:1,timestamp:1"]["docs_examined"] == 10
    assert 10 < window["deviceId:hashed"]["docs_examined"] < window["timestamp:1"]["docs_examined"]
    assert [query["in_memory_sort"] for query in window.values()] == [False, False, True, True]


def test_iot_leaves_collections_that_agree_with_its_report(run, lab, client):
    result = run("iot")
    assert len(client.iot.list_collection_names()) == 4
    for candidate in result["candidates"]:
        documents = client.iot[candidate["collection"].removeprefix("iot.")]
        assert documents.count_documents({}) == candidate["documents"] == result["documents"]
        assert flagged(client, candidate["collection"]) == candidate["jumbo_chunks"]
        assert sum(candidate["fresh_writes"].values()) == result["fresh_documents"]
    first_fresh = client.iot.by_device_time.find().sort("_id", -1)[result["fresh_documents"] - 1]["_id"]
    for shard, count in result["candidates"][0]["fresh_writes"].items():
        with lab.shard_client(shard) as direct:
            assert direct.iot.by_device_time.count_documents({"_id": {"$gte": first_fresh}}) == count


def test_iot_projects_to_a_million_devices(run):
    result = run("iot")
    keys = by_key(result)
    assert "not a measurement" in result["projection"]["label"]
    assert sorted(keys["timestamp:1"]["projection"]["writes_per_second"].values()) == [0, 100_000]
    assert keys["deviceId:hashed"]["projection"]["days_to_outgrow_chunk"] == pytest.approx(18.4, abs=0.1)


@pytest.mark.slow
def test_iot_starts_a_cluster_and_holds_on_three_shards():
    try:
        shape = "--shards", 3, "--profile", "ci", "--runtime", "native"
        result = reports("scenario", "iot", "--name", "three", *shape)
        assert_iot_lesson(result, shards=3)
        assert result["measured"]["shards"] == 4 and result["measured"]["factor"] > 1.5
        assert result["reasons"][0].startswith("Measured on 4 real shards")
    finally:
        shardlab("destroy", "--name", "three")


@pytest.mark.slow
def test_queries_by_time_alone_change_the_iot_verdict(run, tmp_path):
    scenario = yaml.safe_load((ROOT / "scenarios/iot.yaml").read_text())
    scenario |= {"name": "by-time", "collection": "by_time.logs", "backlog": None}
    scenario["queries"] = [{"filter": {"timestamp": {"$sample": "timestamp"}}}]
    (tmp_path / "by-time.yaml").write_text(yaml.safe_dump(scenario))
    assert run(tmp_path / "by-time.yaml", "--scale", "0.2")["recommended"] == {"timestamp": "hashed"}


@pytest.mark.slow
def test_a_time_series_is_sharded_on_its_meta_field(run, client):
    result = run("iot-timeseries")
    keys = by_key(result)
    assert result["recommended"] == {"deviceId": "hashed"}
    assert [each["rating"] for each in keys.values()] == ["fair", "fair", "poor", "impossible"]
    assert (
        busiest(keys["timestamp:1"]["fresh_writes"])
        == 1
        > 1.6 * busiest(keys["deviceId:hashed"]["fresh_writes"])
    )
    assert "timeseries" in client.iot_timeseries.by_device_hash.options()


def test_accounts_only_the_ranged_key_targets_a_range(run):
    result = run("accounts")
    reach = {
        key: {name: q["shards"] for name, q in queries(each).items()} for key, each in by_key(result).items()
    }
    assert reach == {
        "username:1": {"point": 1, "range": 1, "keyless": 2},
        "username:hashed": {"point": 1, "range": 2, "keyless": 2},
    }
    assert result["recommended"] == {"username": 1}


@pytest.mark.slow
def test_game_is_indexed_then_spread_by_the_balancer(run, lab, client):
    result = run("game")
    with lab.shard_client("configRS") as config:
        pace = config.admin.command("getParameter", balancerMigrationsThrottlingMs=1)
    assert pace["balancerMigrationsThrottlingMs"] == 1000, "the balancer has its own pace again"
    (candidate,) = result["candidates"]
    assert candidate["migrations"] > 0 and candidate["moves_by_hand"] == 0
    assert busiest(candidate["stored_documents"]) < 0.7
    assert candidate["documents"] == result["documents"], "orphans must not be counted"
    assert "user_id_hashed" in client.game.records.index_information()


@pytest.mark.slow
def test_monotonic_id_causes_migrations_only_when_ranged(run):
    ranged, hashed = run("monotonic-id")["candidates"]
    assert busiest(ranged["fresh_writes"]) == 1 and ranged["migrations"] > 0
    assert busiest(hashed["fresh_writes"]) < 0.55 and hashed["migrations"] == 0


@pytest.mark.slow
def test_datacenter_has_too_few_values(run):
    result = run("datacenter")
    alone, with_host = result["candidates"]
    assert alone["profile"]["cardinality"] == 3 and "few-values" in kinds(alone)
    assert busiest(alone["stored_documents"]) > 0.7 > busiest(with_host["stored_documents"])
    assert result["recommended"] == with_host["key"]


@pytest.mark.slow
def test_jumbo_is_cured_by_the_compound_key(run, client):
    result = run("jumbo")
    assert [flagged(client, each["collection"]) for each in result["candidates"]] == [1, 0]
    assert ["jumbo-flag" in kinds(candidate) for candidate in result["candidates"]] == [True, False]
    (chunk,) = (each for each in result["candidates"][0]["chunks"] if each["jumbo"])
    assert chunk["documents"] == client.jumbo.by_customer.count_documents({"customer": 1})
    assert result["recommended"] == {"customer": 1, "order": 1}


@pytest.mark.slow
def test_zones_hold_every_document_in_its_region(run, lab):
    zoned, hashed = run("zones")["candidates"]
    assert [zone["misplaced"] for zone in zoned["zones"]] == [0, 0, 0]
    with lab.shard_client("shard1") as one, lab.shard_client("shard2") as two:
        assert one.zones.by_region_customer.distinct("region") == ["EU"]
        assert two.zones.by_region_customer.distinct("region") == ["CA", "US"]
        astray = two.zones.by_customer_hash.count_documents({"region": "EU"})
    assert hashed["zones"][0]["misplaced"] == astray > 0


@pytest.mark.slow
@pytest.mark.parametrize("scenario", sorted(path.stem for path in (ROOT / "scenarios").glob("*.yaml")))
def test_diagnose_finds_no_fault_with_the_recommended_key(run, lab, scenario):
    result = run(scenario)
    (name,) = {each["collection"] for each in result["candidates"] if each["key"] == result["recommended"]}
    findings = diagnose(name=lab.name, database=name.partition(".")[0]).findings
    assert [each for each in findings if each.collection in (name, None)] == []


def test_the_orders_example_finds_the_compound_key(run):
    result = run(ROOT / "examples/orders.yaml")
    assert result["recommended"] == {"tenant": 1, "order": 1}
    assert [outcome["met"] for outcome in result["expectations"]] == [True, True]


@pytest.mark.slow
def test_a_file_of_format_1_still_runs(run):
    result = run(ROOT / "tests/fixtures/format1/scenario.yaml")
    assert [outcome["met"] for outcome in result["expectations"]] == [True] * 4
    assert (result["documents"], result["fresh_documents"]) == (420, 100)
    assert by_key(result)["tags:1"]["rating"] == "impossible"


@pytest.fixture
def small(lab, database, tmp_path):
    """The words that run a tiny scenario in the test's own database."""

    def small(**changes):
        fields = {"user": {"type": "text"}, "email": {"type": "text"}}
        scenario = {"collection": f"{database.name}.x", "documents": 100, "fields": fields} | changes
        (tmp_path / "small.yaml").write_text(yaml.safe_dump(scenario))
        return "scenario", tmp_path / "small.yaml", "--name", lab.name, "--skip-measurement"

    return small


@pytest.mark.slow
def test_a_rerun_replaces_only_what_the_scenario_made(small, database):
    database.mine.insert_one({"keep": True})
    succeeds(*small(keys={"first": "user:hashed", "second": "email:hashed"}))
    assert sorted(database.list_collection_names()) == ["first", "mine", "second"]
    succeeds(*small(keys={"second": "user:hashed"}), "--scale", "0.5")
    assert sorted(database.list_collection_names()) == ["mine", "second"]

    assert f"{database.name}.mine exists" in refuses(*small(keys={"mine": "user:1"}))
    assert 'cannot run "bad"' in refuses(
        *small(keys=["user:1"], queries=[{"name": "bad", "filter": {"$no": 1}}])
    )
    assert sorted(database.list_collection_names()) == ["mine", "second"]
    assert (database.mine.count_documents({}), database.second.count_documents({})) == (1, 50)


def test_a_refused_key_is_a_finding_and_an_unmet_expectation_exits_2(small, database):
    words = small(keys=["user:1", "email:1"], unique=["email"], expect=[{"recommended": "user:1"}])
    done = shardlab(*words, "--json")
    assert done.returncode == 2, done.stderr
    result = json.loads(done.stdout)
    assert result["expectations"][0]["found"] == "email:1"
    assert "unique" in result["candidates"][0]["findings"][0].lower()
    assert database.list_collection_names() == ["by_email"]
