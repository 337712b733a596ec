import json
import random
import shlex

import pytest
from bson import ObjectId

from support import ROOT, refuses, reports, shardlab, succeeds

TELEMETRY = ROOT.parent / "shared" / "data" / "iot_telemetry_array.json"


@pytest.fixture(scope="module")
def compare(lab, client):
    yield lambda *words: reports("compare", "--name", lab.name, "--skip-measurement", *words)
    client.drop_database("shardlab_compare")


def kinds(candidate):
    return {finding["kind"]: finding["severity"] for finding in candidate["finding_details"]}


@pytest.mark.skipif(not TELEMETRY.exists(), reason="the public telemetry sample is not beside the checkout")
@pytest.mark.slow
def test_public_telemetry_gives_the_three_known_findings(compare, client):
    keys = "--key", "device_id:1", "--key", "ts:1", "--key", "data.co:hashed", "--key", "ts:hashed"
    result = compare("--file", TELEMETRY, *keys, "--keep-copy")
    device, time, gas, hashed_time = result["candidates"]

    assert "never use more than 3 shards" in device["findings"][0]
    assert device["profile"]["top_share"] == 1842 / 4000
    assert "One hot shard" in time["findings"][0] and "monotonic" in time["findings"][0]
    assert sorted(time["fresh_writes"].values()) == [0, 800]
    assert "674 values of data.co collide in one hash" in gas["findings"][0]
    assert sorted(gas["stored_documents"].values()) == [0, 4000]
    assert hashed_time["profile"]["cardinality"] == 3255
    assert result["recommended"] == {"ts": "hashed"} and "heed its warnings" in result["verdict"]

    analysis = client.admin.command(
        "analyzeShardKey", device["collection"], key=device["key"], readWriteDistribution=False
    )["keyCharacteristics"]
    assert analysis["numDistinctValues"] == device["profile"]["cardinality"]


@pytest.mark.slow
def test_telemetry_has_too_few_devices_a_rising_time_and_colliding_floats(compare, tmp_path):
    chance = random.Random(3)
    rows = [
        {
            "device_id": chance.choices("abc", [46, 27, 27])[0],
            "ts": 1_594_512_000 + n * 1.3,
            "data": {"co": round(chance.uniform(0.001, 0.01), 5)},
        }
        for n in range(1000)
    ]
    (tmp_path / "telemetry.json").write_text(json.dumps(rows))
    keys = "--key", "device_id:1", "--key", "ts:1", "--key", "data.co:hashed"
    result = compare("--file", tmp_path / "telemetry.json", *keys)
    device, time, gas = result["candidates"]

    assert "never use more than 3 shards" in device["findings"][0]
    assert kinds(time)["hot-shard"] == "problem" and "monotonic" in time["findings"][0]
    assert sorted(time["fresh_writes"].values()) == [0, 200]
    assert "collide in one hash" in gas["findings"][0]
    assert sorted(gas["stored_documents"].values()) == [0, 1000]
    assert result["recommended"] is None


def test_a_csv_shows_its_types_and_a_query_of_the_wrong_type_is_caught(compare, lab, client, tmp_path):
    (tmp_path / "orders.csv").write_text(
        "customer;total\n" + "".join(f"{n * 7 % 100:04};{n},5\n" for n in range(200))
    )
    words = "compare", "--name", lab.name, "--file", tmp_path / "orders.csv", "--key", "customer:hashed"
    done = shardlab(*words, "--query", '{"customer": 7}', "--skip-measurement")
    assert "Column types: customer=text, total=double" in done.stderr
    assert "compares customer with a number, but the data holds text" in done.stderr
    assert "100% of the workload matched no document" in done.stdout
    assert set(client.shardlab_compare.list_collection_names()) <= {"system.views"}, (
        "no copy of the data stays unless asked"
    )


@pytest.mark.slow
def test_a_few_hundred_records_are_enough(compare, lab, client, tmp_path):
    chance = random.Random(1)
    # One field mixes types, whose order only the server knows.
    mixed = [None, 2.5, "<blink>", {"x": 1}, True]
    rows = [
        {"n": n, "user": chance.randrange(10**6), "tags": [n] if n == 7 else n, "mixed": mixed[n % 5]}
        for n in range(300)
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    keys = [word for key in ("n:1", "user:1", "mixed:1", "tags:1", "usr:1") for word in ("--key", key)]
    query = '{"user": {"$sample": "user"}}'
    result = compare(
        "--file", tmp_path / "rows.jsonl", *keys, "--query", query, "--report", tmp_path / "r.html"
    )
    rising, user, mixed_types, tags, misspelt = result["candidates"]

    assert sorted(rising["fresh_writes"].values()) == [0, 60]
    assert result["recommended"] == {"user": 1}
    median = sorted(row["user"] for row in rows[:240])[120]
    below = sum(row["user"] < median for row in rows[240:])
    assert sorted(user["fresh_writes"].values()) == sorted([below, 60 - below])
    assert (user["queries"][0]["shards"], rising["queries"][0]["shards"]) == (1, 2)
    assert sorted(mixed_types["stored_documents"].values()) == [120, 180]
    assert "array" in tags["findings"][0] and "document 8" in tags["findings"][0]
    assert (tags["rating"], misspelt["rating"], misspelt["collection"]) == ("impossible", "impossible", None)
    assert any("by hand" in note for note in result["notes"])
    page = (tmp_path / "r.html").read_text()
    assert result["verdict"] in page and "<blink>" not in page

    succeeds(*shlex.split(result["commands"][0]["text"])[1:])
    assert client.config.collections.find_one({"_id": "lab.rows"})["key"] == {"user": 1}
    client.lab.rows.drop()


def test_a_collection_is_only_read_and_keys_are_proposed(compare, lab, client, database):
    chance = random.Random(2)
    ids = sorted(ObjectId() for _ in range(3000))
    rows = [{"_id": each, "user_id": chance.randrange(500), "at": n} for n, each in enumerate(ids)]
    chance.shuffle(rows)
    database.events.insert_many(rows)
    database.events.create_index([("at", -1)])
    before = list(database.events.find()), database.events.index_information()
    query = '{"user_id": {"$sample": "user_id"}, "at": {"$gte": 0}, "$sort": {"at": 1}}'
    source = "--uri", lab.uri, "--collection", f"{database.name}.events"

    result = compare(*source, "--sample", 1000, "--query", query, "--keep-copy")

    keys = {each["label"]: each for each in result["candidates"]}
    assert result["recommended"] == {"user_id": 1, "at": 1}
    assert keys["at:1"]["profile"]["monotonicity"] == 1, "arrival order is the order of _id"
    assert (result["documents"], result["source_documents"]) == (1000, 3000)
    assert any(note.startswith("Sampled") for note in result["notes"])
    assert "at_-1" in client.shardlab_compare.by_id_hashed.index_information()
    assert (list(database.events.find()), database.events.index_information()) == before
    assert database.list_collection_names() == ["events"]
    assert lab.uri not in json.dumps(result)


@pytest.mark.slow
def test_no_good_candidate_is_said_plainly(lab, compare, database):
    database.events.insert_many([{"_id": f"e{n}", "seq": -n, "kind": n % 2} for n in range(200)])
    words = "compare", "--name", lab.name, "--collection", f"{database.name}.events"
    text = succeeds(*words, "--order-by", "seq", "--key", "seq:1", "--key", "kind:hashed")
    assert "No candidate is good" in text and "it rises" in text and "To apply it" not in text
    assert "no document" in refuses(*words, "--order-by", "sequence")
    assert "does not exist" in refuses(
        "compare", "--name", lab.name, "--collection", f"{database.name}.absent"
    )
