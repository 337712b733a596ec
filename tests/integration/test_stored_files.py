"""What users stored with each release opens whole. Clusters and snapshots are in test_last_release.py."""

import json

import bson
import pytest

from last_release import FIRST, LAST, SECOND, check_out
from shardlab.advisor.inputs.scenarios import load_scenario
from shardlab.data.readers.files import read_documents
from shardlab.workload.reading import read_workload
from stored_files import COMMAND, DATABASE, EXPORTED, SHARDED, STORED
from support import succeeds


@pytest.fixture
def stored(client):
    yield client[DATABASE]
    client.drop_database(DATABASE)


@pytest.mark.parametrize("format", ["jsonl", "bson"])
def test_an_export_gives_back_every_byte(format):
    documents = read_documents(STORED / FIRST / f"export-{format}")
    assert sorted(map(bson.encode, documents)) == sorted(map(bson.encode, EXPORTED))


@pytest.mark.slow
@pytest.mark.parametrize("commit", [FIRST, LAST])
def test_every_scenario_opens(tmp_path, commit):
    check_out(tmp_path, "scenarios", "examples/orders.yaml", commit=commit)
    paths = list(tmp_path.glob("*/*.yaml"))
    assert len(paths) >= 8
    for path in paths:
        experiment, _ = load_scenario(str(path), scale=0.1)
        assert experiment.keys, path


def test_a_recording_has_all_its_operations():
    workload = read_workload([STORED / SECOND / "recording.jsonl"])
    counts = {(shape.kind, shape.collection, shape.shape): shape.count for shape in workload.shapes}
    assert counts["find", "stored.orders", "{tenant: ?}"] == 60
    assert (sum(counts.values()), workload.skipped) == (1 + 3 * 60 + 3, {})
    assert [transaction.count for transaction in workload.transactions] == [60]


@pytest.mark.slow
def test_a_plan_is_applied_with_its_group(lab, client, stored):
    succeeds("run", "--attach", lab.name, "--plan", STORED / SECOND / "plan.yaml", "--", "true")
    layouts = []
    for name in ("orders", "invoices"):
        sharded = client.config.collections.find_one({"_id": f"{DATABASE}.{name}"})
        assert sharded["key"] == {"tenant": "hashed", "_id": 1}
        chunks = client.config.chunks.find({"uuid": sharded["uuid"]}).sort("min")
        layouts.append([(chunk["min"], chunk["shard"]) for chunk in chunks])
    assert layouts[0] == layouts[1] and {shard for _, shard in layouts[0]} == set(lab.shard_names)


@pytest.mark.slow
@pytest.mark.parametrize("commit", [FIRST, LAST])
def test_an_allow_file_still_accepts_its_findings(lab, stored, commit):
    flags = ["--attach", lab.name, "--fail-on-scatter", "--allow-file", STORED / commit / "allowed.txt"]
    audit = json.loads(succeeds("run", *flags, *SHARDED, "--json", *COMMAND))["audit"]
    assert [finding["allowed"] for finding in audit["findings"]] == [True] * 3
