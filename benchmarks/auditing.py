"""What the audit adds to a long test run. As a program, it sends that run's operations."""

import os
import sys
import time
import tracemalloc
import uuid

from benchmarks.figures import Figures
from benchmarks.machine import MB
from shardlab import Cluster, ShardlabError
from shardlab.audit.capture import Capture
from shardlab.audit.recording import audit_of
from shardlab.common.connections import APPLICATION_NAME, Client, Namespace, connect
from shardlab.harness.running import Job, run_job
from shardlab.harness.spreading import shard_and_spread
from shardlab.harness.watching import Watch
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import Progress

OPERATIONS = 50_000
_OPERATIONS_A_VISIT = 10
_ORDERS, _KEY = Namespace("shop", "orders"), ShardKey.parse("tenant:hashed")


def audit(runs: int, progress: Progress) -> Figures:
    figures = Figures(f"A run of {OPERATIONS:,} operations, sent back to back; native ci profile")
    for _ in range(runs):
        with Cluster.start(profile="ci", runtime="native") as cluster:
            for name in ("run", "run --shard", "run --shard --audit"):
                progress.say(name)
                figures.record(name, {"seconds": _seconds(cluster, name)})
            for name, operations in (("a quarter", OPERATIONS // 4), ("whole", OPERATIONS)):
                progress.say(f"Judging {operations:,} operations")
                figures.record(f"judging {name}", _judging(cluster, operations))
    figures.compare("run --shard --audit", "seconds", ["run --shard"], at_most=1.1)
    figures.compare("judging whole", "peak MB", ["judging a quarter"], at_most=1.5)
    return figures


def _seconds(cluster: Cluster, flags: str) -> float:
    """The collection is sharded in every case. With --shard, the operations also pass through the relay."""
    _start_empty(cluster)
    job = Job(
        words=[sys.executable, "-m", __name__, str(OPERATIONS)],
        keys={_ORDERS: _KEY} if "--shard" in flags else {},
        watch=Watch(audit="--audit" in flags, run=uuid.uuid4().hex),
    )
    began = time.perf_counter()
    result, watched = run_job(job, cluster)
    if result.exit_code or watched.problem:
        raise ShardlabError(f"The operations failed under `{flags}`. {watched.problem or ''}")
    return time.perf_counter() - began


def _judging(cluster: Cluster, operations: int) -> dict[str, float]:
    _start_empty(cluster)
    capture, visits = Capture(cluster), operations // _OPERATIONS_A_VISIT
    capture.begin()
    _send(cluster.uri, operations)
    captured, began = capture.end(), time.perf_counter()
    report = audit_of(captured)
    seconds = time.perf_counter() - began
    if (report.targeted, sum(finding.count for finding in report.findings)) != (8 * visits, visits):
        raise ShardlabError(f"The audit miscounted {visits:,} visits: {report}")
    # Once more, since tracing slows it down.
    tracemalloc.start()
    audit_of(captured)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    capture.cancel()
    return {"seconds": seconds, "peak MB": peak / MB}


def _start_empty(cluster: Cluster) -> None:
    with cluster.client(appname=APPLICATION_NAME) as client:
        client.drop_database(_ORDERS.database)
        shard_and_spread(client, _ORDERS, _KEY)
        client.shop.orders.create_index("number")


def _send(uri: str, operations: int) -> None:
    with connect(uri) as client:
        for number in range(operations // _OPERATIONS_A_VISIT):
            _visit(client, number)


def _visit(client: Client, number: int) -> None:
    """An insert, eight targeted operations and one that goes to every shard."""
    orders, tenant = client.shop.orders, {"tenant": f"tenant-{number % 200}"}
    own = tenant | {"number": number}
    orders.insert_one(own | {"status": "open", "lines": []})
    orders.find_one(own)
    orders.find(tenant | {"number": {"$gt": number - 1000}}).sort("number", -1).limit(10).to_list()
    orders.update_one(own, {"$push": {"lines": {"sku": number % 20}}})
    orders.find_one_and_update(own, {"$set": {"status": "paid"}})
    orders.find_one(tenant | {"status": {"$in": ["open", "paid"]}})
    orders.count_documents(tenant)
    orders.aggregate([{"$match": tenant}, {"$group": {"_id": "$status", "orders": {"$sum": 1}}}]).to_list()
    orders.find_one({"number": number})
    orders.delete_one(own)


if __name__ == "__main__":
    _send(os.environ["MONGODB_URI"], int(sys.argv[1]))
