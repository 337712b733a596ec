"""What the worst placement foresees is what three shards do when the values do lie apart."""

import os
from contextlib import ExitStack, nullcontext

import pytest
from bson import Int64
from msgspec.structs import replace

from shardlab import Cluster
from shardlab.common.connections import Namespace
from shardlab.harness.spreading import shard_and_spread
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.catalog import server_version
from shardlab.workload.commands import command_of
from shardlab.workload.explaining import explain_operation
from shardlab.workload.operation import Operation
from shardlab.workload.placement import WorstPlacement

pytestmark = pytest.mark.slow
KEY = ShardKey.parse("k:1,n:1")
# The first two shards share the documents of "a", and the third has none of them.
FILTERS = [{"k": "a", "n": 1}, {"k": "a"}, {"k": "a", "n": {"$in": [1, 9]}}, {"k": "a", "_id": -1}]


@pytest.fixture(scope="module")
def cluster(lab_home):
    version = os.environ.get("MONGO_VERSION", "8.0")
    with Cluster.start(profile="ci", runtime="native", shards=3, mongo_version=version) as cluster:
        with cluster.client() as client:
            shard_and_spread(client, Namespace("app", "c"), KEY, split_at=[{"k": "a", "n": 5}, "m"])
        yield cluster


def writes():
    for query in FILTERS:
        for kind, change in (("update", {"$inc": {"v": 1}}), ("delete", None)):
            for multi in (True, False):
                yield Operation(collection="app.c", kind=kind, filter=query, update=change, multi=multi)


@pytest.mark.parametrize("way", ["plain", "retryable", "transaction"])
def test_the_writes_that_are_said_to_reach_every_shard_do(cluster, way):
    with ExitStack() as stack:
        client = stack.enter_context(cluster.client())
        shards = [stack.enter_context(cluster.shard_client(name)) for name in cluster.shard_names]
        placement, wrong = WorstPlacement({"app.c": KEY}, server_version(client)), []

        def counts():
            return [shard.admin.command("serverStatus")["metrics"]["commands"] for shard in shards]

        for write in writes():
            if way == "retryable" and write.multi:
                continue
            command, before = command_of(write), counts()
            with client.start_session() as session:
                if way == "retryable":
                    session._start_retryable_write()  # Database.command never retries by itself.
                    command["txnNumber"] = Int64(session._transaction_id)
                with session.start_transaction() if way == "transaction" else nullcontext():
                    is_refused = "writeErrors" in client.app.command(command, session=session)
                    if is_refused and way == "transaction":
                        session.abort_transaction()
            pairs = zip(before, counts(), strict=True)
            reached = sum(new[write.kind]["total"] > old[write.kind]["total"] for old, new in pairs)
            seen = "refused" if is_refused else "scatter" if reached == 3 else "targeted"
            sent = replace(write, transaction="1" if way == "transaction" else None, retryable=way != "plain")
            if placement.route(sent).outcome != seen:
                wrong.append(f"{write.kind} {write.filter}, multi {write.multi}: {seen}")
    assert not "\n".join(wrong)


def test_explain_says_so_too(cluster):
    with cluster.client() as client:
        kinds = [explain_operation(client, write).kind for write in writes() if write.multi]
    assert kinds == ["targeted"] * 2 + ["scatter-gather"] * 6
