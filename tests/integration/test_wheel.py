"""The wheel, installed with only its declared dependencies, far from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import venv
import zipfile

import pytest

from leftovers import leftovers
from support import ROOT

THEIR_TESTS = """
import cluster, pymongo, pytest, scenarios

def test_our_own_packages_are_not_shadowed():
    assert cluster.OWNER == scenarios.OWNER == "us"

@pytest.mark.parametrize("amount", [10, 20])
@pytest.mark.sharded("accounts", "_id", split_at=[2])
def test_a_transaction_across_shards_reaches_a_change_stream(sharded_db, amount):
    accounts = sharded_db.accounts
    accounts.insert_many([{"_id": 1, "balance": 100}, {"_id": 2, "balance": 0}])
    assert [shard["count"] for shard in accounts.aggregate([{"$collStats": {"count": {}}}])] == [1, 1]

    def transfer(session):
        accounts.update_one({"_id": 1}, {"$inc": {"balance": -amount}}, session=session)
        accounts.update_one({"_id": 2}, {"$inc": {"balance": amount}}, session=session)

    updates = accounts.watch([{"$match": {"operationType": "update"}}])
    with pymongo.timeout(120), updates, sharded_db.client.start_session() as session:
        session.with_transaction(transfer)
        sharded_db.client.admin.command("appendOplogNote", data={"why": "wake idle shards"})
        first, second = next(updates), next(updates)
    assert (first["lsid"], first["txnNumber"]) == (second["lsid"], second["txnNumber"])
    assert accounts.distinct("balance") == [amount, 100 - amount]
"""


def output_of(*words, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    output_of(sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def installed(wheel):
    """The folder of a new environment's programs."""
    programs = wheel.parent / "environment/bin"
    venv.create(programs.parent, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    output_of(
        *pip,
        "install",
        "--no-compile",
        "--constraint",
        ROOT / "constraints.txt",
        wheel,
        "pytest",
        "pytest-xdist",
        cwd=wheel.parent,
    )
    yield programs
    shutil.rmtree(programs.parent)


def test_it_installs_one_package_with_its_data(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"shardlab"}
    assert {"shardlab/py.typed", "shardlab/_bundled/scenarios/iot.yaml"} <= names
    assert "shardlab/_bundled/examples/storefront/storefront.py" in names


@pytest.mark.parametrize("flags", [[], ["-n", "2"]], ids=["alone", "two workers"])
def test_a_repository_with_its_own_cluster_and_scenarios_packages(installed, own_home, tmp_path, flags):
    for package in ("cluster", "scenarios"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text('OWNER = "us"')
    (tmp_path / "test_theirs.py").write_text(THEIR_TESTS)
    assert "3 passed" in output_of(installed / "pytest", "--shardlab-runtime=native", *flags, cwd=tmp_path)
    assert leftovers(own_home) == []


def test_a_built_in_scenario_runs_and_writes_its_report(installed, lab, client, tmp_path):
    before = set(client.list_database_names())
    flags = ["--name", lab.name, "--scale", "0.05", "--report", "iot.html", "--json"]
    try:
        result = json.loads(output_of(installed / "shardlab", "scenario", "iot", *flags, cwd=tmp_path))
    finally:
        for database in set(client.list_database_names()) - before:
            client.drop_database(database)
    assert len(result["candidates"]) == 4 and all(one["documents"] for one in result["candidates"])
    assert "<svg" in (tmp_path / "iot.html").read_text()


def test_it_renders_the_same_compose_project(installed, tmp_path):
    output_of(installed / "shardlab", "compose", "--out", ".", cwd=tmp_path)
    for name in ("compose.yaml", "bootstrap/bootstrap.py"):
        assert (tmp_path / name).read_text() == (ROOT / "compose" / name).read_text()
