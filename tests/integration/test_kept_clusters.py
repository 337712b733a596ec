"""A kept cluster is emptied before each run, so nothing else may take it for the machine's own MongoDB."""

import socket
import sys

import pytest
from pymongo import MongoClient

from shardlab import Cluster, ShardlabError
from shardlab.harness import kept, older_files
from shardlab.harness.running import kept_cluster
from shardlab.lifecycle.starting import ports
from shardlab.progress import SILENT
from support import succeeds

NATIVE = {"runtime": "native", "shards": 1}
CONNECT = "import os, pymongo; client = pymongo.MongoClient(os.environ['MONGODB_URI']); app = client.app\n"
FINDS_THE_PLAN = (
    CONNECT
    + """
assert "other" not in client.list_database_names()
assert {found["name"]: found["options"] for found in app.list_collections()} == {"a": {}, "b": {}}
assert app.a.find_one() is None and set(app.a.index_information()) == {"_id_", "n_hashed"}
uuid = client.config.collections.find_one({"_id": "app.a"})["uuid"]
assert len(client.config.chunks.distinct("shard", {"uuid": uuid})) == 2
print(client.config.version.find_one()["clusterId"], uuid.hex())
"""
)


@pytest.fixture
def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_the_usual_port_is_refused(own_home):
    with pytest.raises(ShardlabError, match="Choose another --port"):
        kept.Claim.take({"port": 27017})


@pytest.mark.slow
def test_one_from_an_earlier_release_gives_up_the_usual_port_and_keeps_its_data(
    own_home, free_port, monkeypatch
):
    with kept_cluster("old", NATIVE | {"port": free_port}, SILENT) as old:
        pass
    # A free port stands in for 27017, which may be someone's.
    monkeypatch.setattr(ports, "USUAL_PORT", free_port)
    monkeypatch.setattr(older_files, "USUAL_PORTS", (free_port,))
    with MongoClient("127.0.0.1", free_port) as other_program:
        other_program.theirs.things.insert_one({})

    with kept_cluster("old", NATIVE, SILENT) as new:
        assert new.name == "old-2" and "'old' was kept on MongoDB's usual port" in kept.kept_note(new.name)
    with socket.create_server(("127.0.0.1", free_port)):
        pass
    with Cluster.up(old.name).client() as client:
        assert client.theirs.things.count_documents({}) == 1

    old.destroy()
    with kept_cluster("old", NATIVE, SILENT) as anew:
        assert anew.name == "old" and free_port not in anew.state.topology.ports.values()


@pytest.mark.slow
def test_a_transaction_left_open_does_not_hold_up_the_next_run(own_home):
    # The server would otherwise end the transaction itself, after a minute.
    settings = NATIVE | {"set_parameter": ["shard:transactionLifetimeLimitSeconds=3600"]}
    with kept_cluster(None, settings, SILENT) as first:
        identity, client = first.state.id, first.client()
        client.app.things.insert_one({})
        (session := client.start_session()).start_transaction()
        client.app.things.insert_one({}, session=session)
    with client, kept_cluster(None, settings, SILENT) as second:
        assert second.state.id == identity and "app" not in client.list_database_names()


@pytest.mark.slow
def test_a_plans_collections_are_emptied_for_the_next_run_and_made_anew_once_changed(own_home, tmp_path):
    plan = tmp_path / "plan.yaml"
    plan.write_text(
        'collections: {app.a: {key: "n:hashed"}, app.b: {key: "n:hashed"}}\n'
        "together: [{collections: [app.a, app.b]}]\n"
    )

    def run(code, *flags):
        """The cluster's id and app.a's, as the command finds them before it runs the code."""
        command = ["--", sys.executable, "-c", FINDS_THE_PLAN + code]
        return succeeds("run", "--keep", "--runtime", "native", *flags, *command).split()

    untidy = "app.a.insert_one({'n': 1}); app.a.create_index('x')\n"
    untidy += "app.c.insert_one({}); client.other.d.insert_one({})"
    first = run(untidy, "--plan", plan)
    assert run("app.command('collMod', 'a', validator={'n': 1})", "--plan", plan) == first
    third = run("", "--plan", plan)
    assert third[0] == first[0] and third[1] != first[1]
    finds_nothing = CONNECT + "assert set(client.list_database_names()) <= {'admin', 'config'}"
    succeeds("run", "--keep", "--runtime", "native", "--", sys.executable, "-c", finds_nothing)
