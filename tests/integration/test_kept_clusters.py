"""A kept cluster is emptied before each run, so nothing else may take it for the machine's own MongoDB."""

import socket

import pytest
from pymongo import MongoClient

from shardlab import Cluster, ShardlabError
from shardlab.harness import kept
from shardlab.harness.running import kept_cluster
from shardlab.lifecycle.starting import ports
from shardlab.progress import SILENT

NATIVE = {"runtime": "native", "shards": 1}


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
    monkeypatch.setattr(kept, "USUAL_PORTS", (free_port,))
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
