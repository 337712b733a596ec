"""Each fault on each kind of collection, cured by the printed commands while a client writes.

The cluster has a login, and two members in each shard. A repair first gets a wrong address, is then
killed half-way, and is then run as printed. By default only a few pairs run. For all of them:

    REPAIR_CROSS=all DIAGNOSE_VERSION=8.3 pytest tests/integration/test_repair_cross.py

REPAIR_SEED changes the data, the wrong address and the moment of the kill. The version `viewless` is 8.3
with time series in the form of 9.0.
"""

import os
import shlex
import uuid
from contextlib import nullcontext

import pytest
from pymongo import MongoClient, WriteConcern

from crossed_faults import FAULTS, Stage, draining_primary
from diagnose_support import address_of, chosen, cure, only
from forked import KILLED, run_forked
from shardlab import Cluster, diagnose
from shardlab.diagnosis import watching
from shardlab.diagnosis.reading import activity
from shardlab.sharding.catalog import find_sharded, server_version, shard_tags
from shardlab.sharding.chunks import list_chunks
from shardlab.sharding.zones import zone_of

pytestmark = pytest.mark.slow

QUICK = {
    "written_straight-collated",
    "written_straight-time-series",
    "written_straight-moved",
    "lost_deletion_task-compound",
    "other_uuid_on_primary-zoned",
    "different_things_share_an_id-collated",
    "unique_on_one_shard-collated",
    "key_index_dropped-hashed",
}
PAIRS = [
    pytest.param(fault, sort, id=name)
    for fault, sorts in FAULTS.items()
    for sort in sorts
    if (name := f"{fault.__name__}-{sort}") in QUICK or os.environ.get("REPAIR_CROSS") == "all"
]
# A repair of anything else must not leave one of these behind.
DAMAGE = {"misplaced-documents", "duplicate-id", "metadata", "index-differs", "migrations-off"}


def new_cluster():
    version = os.environ.get("DIAGNOSE_VERSION", "8.0")
    # With --uri, `repair` leaves the server's five minutes for a moveCollection as they are.
    parameters = [f"{role}:reshardingMinimumOperationDurationMillis=0" for role in ("config", "shard")]
    if version == "viewless":
        version, parameters = "8.3", [*parameters, "featureFlagCreateViewlessTimeseriesCollections=true"]
    settings = {"mongo_version": version, "set_parameter": parameters}
    return Cluster.start(profile="ci", members=2, runtime="native", auth=True, **settings)


@pytest.fixture(scope="module")
def own(lab_home):
    with new_cluster() as cluster:
        yield cluster


@pytest.fixture
def stage(fault, sort, request):
    seed = f"{os.environ.get('REPAIR_SEED', 1)} {request.node.name}"
    loses_a_shard = fault is draining_primary
    with (
        new_cluster() if loses_a_shard else nullcontext(request.getfixturevalue("own")) as own,
        own.client() as client,
    ):
        if sort == "moved" and server_version(client) < (8, 0):
            pytest.skip("moveCollection came with 8.0")
        stage = Stage(own, client, sort, f"cross_{uuid.uuid4().hex[:8]}", seed)
        with stage.running:
            yield stage
        for name in set(client.list_database_names()) - {"admin", "config"}:
            client.drop_database(name)


def rules_of(stage):
    (entry,) = stage.documents.database.list_collections(filter={"name": stage.name.collection})
    return {name: entry["options"].get(name) is not None for name in ("validator", "collation", "timeseries")}


def check_zones_hold(stage):
    if sharded := find_sharded(stage.client, stage.name):
        tags = shard_tags(stage.client)
        for chunk in list_chunks(stage.client, stage.name):
            assert zone_of(stage.client, sharded, chunk.min, chunk.max) in (None, *tags[chunk.shard])


def follow(stage, made, command):
    uri = stage.lab.uri
    if command.startswith("shardlab repair"):
        if made.reaches:
            other = "shard2" if made.reaches == "shard1" else "shard1"
            wrong = stage.random.choice([uri, address_of(stage.lab, other)])
            code, said = run_forked(f"{command} --shard-uri {shlex.quote(wrong)}", uri)
            assert code == 1 and f"not to {made.reaches}" in said, said
        # A short repair has fewer changes, and would end before a late kill.
        code, said = run_forked(command, uri, kill_at=stage.random.randint(1, 6 if made.reaches else 2))
        assert code in (0, KILLED) and made.holds(), said
    code, said = run_forked(command, uri)
    assert code == 0, f"{command}\n{said}"


@pytest.mark.parametrize(("fault", "sort"), PAIRS)
def test_the_printed_commands_cure_it_and_lose_nothing(stage, fault, sort, monkeypatch):
    own, made = stage.lab, fault(stage)
    if made.kind not in ("rising-key", "hot-shard"):  # Only these need a long look at the load.
        monkeypatch.setattr(watching, "_GLANCE_SECONDS", 0)
        for module in (watching, activity):
            monkeypatch.setattr(module, "WATCH_SECONDS", 0)

    def examine():
        where = {"name": own.name} if made.in_lab else {"uri": own.uri}
        result = diagnose(**where, database=stage.name.database)
        return result, [finding for finding in result.findings if finding.kind == made.kind]

    with stage.writing():
        result, findings = examine()
        assert findings, result
        is_refused = made.may_refuse and not (findings[0].commands or findings[0].choices)
        if not is_refused:
            assert not (made.choice and findings[0].commands)
            for command in chosen(findings[0], made.choice).commands if made.choice else cure(findings[0]):
                follow(stage, made, command)
        assert made.holds()
        result, findings = examine()
    assert is_refused or not findings
    assert not [finding for finding in result.findings if finding.kind in DAMAGE]
    stage.check_every_document_is_there_once()
    assert made.ends_so()
    assert rules_of(stage) == {name: name in stage.sort.options for name in rules_of(stage)}
    assert (sort == "zoned") <= bool(stage.client.config.tags.find_one({"ns": str(stage.name)}))
    check_zones_hold(stage)


def test_a_majority_that_lags_is_named_and_a_secondary_is_a_wrong_address(own):
    with own.client() as client, own.shard_client("shard2") as primary:
        own.shard("lag.orders", "k:hashed")
        client.lag.orders.insert_many({"k": number} for number in range(200))
        assert "majority-lag" in diagnose(uri=own.uri).passed
        hello = primary.admin.command("hello")
        (host,) = set(hello["hosts"]) - {hello["me"]}
        address = f"{own.uri.rpartition('@')[0]}@{host}/?directConnection=true"
        words = f"misplaced-documents --collection lag.orders --shard shard2 --shard-uri '{address}'"
        assert "not a primary" in run_forked(f"shardlab repair {words} --uri URI", own.uri)[1]
        with MongoClient(address) as secondary:
            secondary.admin.command("fsync", lock=True)
            try:
                client.lag.get_collection("orders", write_concern=WriteConcern(1)).delete_many({})
                result = diagnose(uri=own.uri)
            finally:
                secondary.admin.command("fsyncUnlock")
        assert only(result, "majority-lag").shard == "shard2" and result.has_problem
        client.drop_database("lag")
