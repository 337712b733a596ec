"""The clusters and snapshots of each earlier release, made by that release itself."""

import json

import pytest

from last_release import FIRST, LAST, SECOND, check_out, run_released
from leftovers import leftovers
from shardlab import Cluster
from shardlab.audit.recording import Audit
from shardlab.lifecycle.starting.initial_data import cache_entry, is_usable

pytestmark = pytest.mark.slow

SECURED = """
cluster = shardlab.Cluster.up(profile="ci", shards=1, auth=True, tls=True, **{settings!r})
cluster.shard("lab.users", "_id:hashed")
with cluster.client() as client:
    client.lab.users.insert_many(dict(_id=number) for number in range(100))
cluster.save_snapshot("old")
with cluster.client() as client:
    client.lab.users.insert_many(dict(_id=number) for number in range(100, 150))
cluster.down()
print(cluster.uri)
"""
CACHED = """
from shardlab.lifecycle.starting.initial_data import cache_entry
print(cache_entry(shardlab.Cluster.up(profile="ci", shards=1, runtime="native").state))
"""


def count(cluster):
    with cluster.client() as client:
        return client.lab.users.count_documents({})


@pytest.mark.parametrize(("commit", "format"), [(FIRST, 1), (SECOND, 2)])
def test_a_secured_cluster_starts_restores_and_takes_a_new_shard(
    own_home, tmp_path, runtime_settings, commit, format
):
    uri = run_released(
        check_out(tmp_path, "cluster", commit=commit), SECURED.format(settings=runtime_settings)
    )
    assert json.loads((own_home / "clusters/default/state.json").read_text())["format"] == format
    cluster = Cluster.up()
    assert (cluster.uri, count(cluster)) == (uri, 150)
    cluster.restore_snapshot("old")
    assert (cluster.uri, count(cluster)) == (uri, 100)
    assert cluster.add_shard().shard == "shard2"
    with cluster.client() as client:
        client.admin.command("moveChunk", "lab.users", find={"_id": 0}, to="shard2")
        assert client.config.chunks.count_documents({"shard": "shard2"}) >= 1
    assert count(cluster) == 100
    assert (cluster.state.endpoint is None) == (cluster.runtime == "native")
    cluster.destroy()
    assert leftovers(own_home) == []


def test_the_last_releases_running_cluster_is_taken_over_and_its_cached_data_found(own_home, tmp_path):
    entry = run_released(check_out(tmp_path, "cluster", commit=LAST), CACHED)
    state = Cluster.up().state
    assert str(cache_entry(state)) == entry and is_usable(state, cache_entry(state))
    audit = Audit(cluster := Cluster.attach())  # Its router was started with nowhere to record.
    audit.begin()
    count(cluster)
    assert audit.finish().unsharded == 1
