import itertools
import signal
import time
from contextlib import suppress
from datetime import datetime
from types import SimpleNamespace

import pymongo
import pytest
from bson import MaxKey
from pymongo.errors import DuplicateKeyError, PyMongoError

from operations_support import await_progress, running
from shardlab import ShardlabError
from shardlab.common.changes.making import server_parameters
from shardlab.common.connections import Namespace
from shardlab.common.waiting import wait_until
from shardlab.errors import DeadlineError
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.catalog import CONFIG_SET, primary_shard
from shardlab.sharding.chunks import holders, move_range
from shardlab.sharding.collections import current_key, shard_collection
from shardlab.sharding.rekeying import collection_copy, copy_checks
from shardlab.sharding.rekeying.disk_space import resharding_bytes_per_shard
from shardlab.sharding.rekeying.key_change import refine, reshard
from support import refuses, reports, succeeds


@pytest.fixture
def logs(client, database):
    namespace = Namespace(database.name, "logs")
    shard_collection(client, namespace, ShardKey.parse("t"))
    database.logs.insert_many({"t": n, "device": n % 10, "centre": n % 2, "tags": [n]} for n in range(1000))
    return namespace


def minimum_duration(lab):
    parameter = "reshardingMinimumOperationDurationMillis"
    with lab.shard_client("configRS") as primary:
        return primary.admin.command({"getParameter": 1, parameter: 1})[parameter]


def test_refining_adds_fields_and_nothing_else(client, logs):
    for key, cause in [("device,t", "does not start with t:1"), ("t,tags", "is an array")]:
        with pytest.raises(ShardlabError, match=cause):
            refine(client, logs, ShardKey.parse(key))
    shown = succeeds("refine", "--key", "t,device", "--collection", logs, "--name", "shared")
    assert "Before" in shown and "After" in shown
    assert str(current_key(client, logs)) == "t:1,device:1"
    assert not refine(client, logs, ShardKey.parse("t,device")).changed
    logs.on(client).delete_many({})
    assert refine(client, logs, ShardKey.parse("t,device,more")).changed


def test_resharding_spreads_every_document_and_restores_the_server(lab, logs):
    was = minimum_duration(lab)
    change = reports("reshard", "--key", "device,t", "--collection", logs, "--name", "shared")
    before, after = (
        sorted(share["documents"] for share in change[when]["shards"]) for when in ("before", "after")
    )
    assert before == [0, 1000]
    assert sum(after) == 1000 and after[0] > 250
    assert list(change["after"]["key"]) == ["device", "t"]
    assert minimum_duration(lab) == was > 0
    assert len(change["notes"]) == 1 and "Search indexes" in change["notes"][0]


def test_resharding_copes_with_a_key_of_two_values_and_may_take_days(lab, client, logs, monkeypatch):
    days = itertools.count(step=86_400)
    monkeypatch.setattr(collection_copy, "time", SimpleNamespace(monotonic=days.__next__, sleep=time.sleep))
    change = reshard(client, logs, ShardKey.parse("centre"), connect=lab.shard_client, force=True)
    assert change.after.documents_by_shard == {"shard1": 500, "shard2": 500}
    assert "few values" in change.warnings[0]


@pytest.mark.parametrize(
    ("task", "key", "cause"),
    [
        ("reshard", "devcie", "has a value for devcie"),
        ("reshard", "t,devcie", "has a value for devcie"),
        ("reshard", "centre", "jumbo"),
        ("refine", "t,devcie", "has a value for devcie"),
    ],
)
def test_a_key_that_no_document_has_or_that_is_jumbo_is_refused(client, logs, task, key, cause):
    message = refuses(task, "--key", key, "--collection", logs, "--name", "shared")
    assert cause in message and "--force" in message
    assert str(current_key(client, logs)) == "t:1"


def test_a_shard_needs_disk_for_what_it_will_receive(client, logs, monkeypatch):
    logs.on(client).update_many({}, {"$set": {"same": 1}})
    monkeypatch.setattr(
        copy_checks, "resharding_bytes_per_shard", lambda data, indexes, shards: 1000 // shards
    )
    monkeypatch.setattr(copy_checks, "free_disk", lambda client: {"shard1": 700, "shard2": 0})
    with pytest.raises(ShardlabError, match=r"shard1 has .* twice the 100%"):
        reshard(client, logs, ShardKey.parse("same"), force=True)
    with pytest.raises(ShardlabError, match=r"shard2 has .* twice the 50%"):
        reshard(client, logs, ShardKey.parse("device,t"))


def check_time_series_is_resharded(lab, database):
    readings = database.create_collection("readings", timeseries={"timeField": "at", "metaField": "m"})
    readings.insert_many({"m": {"site": 1, "d": n % 200}, "at": datetime(2025, 1, 1)} for n in range(400))
    lab.shard(readings.full_name, "m.site")
    namespace = Namespace.parse(readings.full_name)
    for key in map(ShardKey.parse, ("m.d,at", "m.d:hashed")):
        after = reshard(database.client, namespace, key, connect=lab.shard_client).after
        assert after.key == key.document() and min(after.documents_by_shard.values()) > 55
        assert readings.count_documents({}) == 400


@pytest.mark.slow
def test_a_time_series_is_resharded(lab, database):
    check_time_series_is_resharded(lab, database)


@pytest.mark.slow
@pytest.mark.parametrize("key", ["device,t", "_id:hashed"])
def test_orphans_do_not_make_the_new_ranges_uneven(lab, client, logs, key):
    away = next(shard for shard in lab.shard_names if shard not in holders(client, logs))
    move_range(client, logs, {"t": 400}, {"t": MaxKey()}, away)
    change = reshard(client, logs, ShardKey.parse(key), connect=lab.shard_client)
    assert (change.before.orphans, change.after.documents) == (600, 1000)
    assert max(change.after.documents_by_shard.values()) < 560


@pytest.mark.slow
def test_a_reshard_outlasts_a_lost_primary(lab, client, logs):
    words = ("reshard", "--key", "device,t", "--collection", logs, "--uri", lab.uri)
    # Long enough to lose a primary in, but not the usual five minutes.
    shorter = {
        "reshardingMinimumOperationDurationMillis": 5000,
        "reshardingCriticalSectionTimeoutMillis": 60_000,
    }
    with lab.shard_client(CONFIG_SET) as config, server_parameters(config, shorter), running(*words) as task:
        await_progress(task, "Copying documents")
        with lab.killed(f"{primary_shard(client, logs.database)}:primary"):
            await_progress(task, "A primary was lost")
        # The server itself looks only every 30 s whether it can finish.
        wait_until(
            lambda: commits(client, logs) or task.poll() is not None, "the commit", seconds=120, interval=0.5
        )
        assert task.wait(timeout=120) == 0, task.stderr.read()
    assert str(current_key(client, logs)) == "device:1,t:1"
    assert logs.on(client).count_documents({}) == 1000


def commits(client, namespace):
    with suppress(PyMongoError):
        return client.admin.command("commitReshardCollection", str(namespace))


def test_too_little_disk_or_a_repeated_id_is_refused_first(client, database, monkeypatch):
    namespace = Namespace(database.name, "twice")
    shard_collection(client, namespace, ShardKey.parse("k:hashed"))
    for k in range(8):
        with suppress(DuplicateKeyError):
            database.twice.insert_one({"_id": 1, "k": k})
    with pytest.raises(ShardlabError, match="same _id is on several shards"):
        reshard(client, namespace, ShardKey.parse("k"))
    free = copy_checks.free_disk(client)
    assert free.keys() == {"shard1", "shard2"}
    monkeypatch.setattr(copy_checks, "resharding_bytes_per_shard", lambda *sizes: 4 * max(free.values()))
    with pytest.raises(ShardlabError, match=r"shard1 has .* of free disk"):
        reshard(client, namespace, ShardKey.parse("k"))
    assert resharding_bytes_per_shard(2000, 400, 4) == 1200


def test_a_reshard_that_runs_out_of_time_is_aborted_and_keeps_the_old_key(client, logs):
    with pytest.raises(DeadlineError):
        reshard(client, logs, ShardKey.parse("device,t"), seconds=1)
    assert str(current_key(client, logs)) == "t:1"
    assert logs.on(client).count_documents({}) == 1000
    assert client.config.reshardingOperations.count_documents({"state": {"$ne": "quiesced"}}) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "arguments", "words", "key"),
    [
        (
            "reshardCollection",
            {"key": {"device": 1}, "numInitialChunks": 1},
            ["reshard", "--key", "device"],
            "device:1",
        ),
        ("unshardCollection", {"toShard": "shard2"}, ["unshard", "--shard", "shard1"], "None"),
    ],
)
def test_a_copy_whose_client_went_away_is_finished_by_the_same_command(
    lab, client, logs, command, arguments, words, key
):
    copies = client.config.reshardingOperations
    # The server reads its minimum duration as a copy starts, when a killed task had lifted it.
    lifted = {"reshardingMinimumOperationDurationMillis": 0}
    with lab.shard_client(CONFIG_SET) as primary, server_parameters(primary, lifted):
        with pytest.raises(PyMongoError), pymongo.timeout(1):
            client.admin.command(command, str(logs), **arguments)
        wait_until(lambda: copies.find_one({"ns": str(logs), "state": "applying"}), "the copy", seconds=60)
    for other in ("centre", "t"):  # The present key too, which is about to go.
        with pytest.raises(ShardlabError, match="one at a time"):
            reshard(client, logs, ShardKey.parse(other), connect=lab.shard_client)
    with pytest.raises(ShardlabError, match="one at a time"):
        shard_collection(client, logs, ShardKey.parse("t"))
    with running(*words, "--collection", logs, "--uri", lab.uri) as elsewhere:
        await_progress(elsewhere, "Finishing an earlier run")
        await_progress(elsewhere, "Applying the writes")
        elsewhere.send_signal(signal.SIGINT)
        assert "the server goes on" in " ".join(elsewhere.stderr.read().split())
    result = reports(*words, "--collection", logs, "--name", "shared")
    assert result["changed"] and result.get("shard") in (None, "shard1")
    assert str(current_key(client, logs)) == key
    assert logs.on(client).count_documents({}) == 1000
