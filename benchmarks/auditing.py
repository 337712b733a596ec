"""What it costs to judge a long test run."""

import time
import tracemalloc

from benchmarks.figures import Figures
from benchmarks.machine import MB
from shardlab import Cluster, ShardlabError
from shardlab.audit.capture import Capture
from shardlab.audit.recording import audit_of
from shardlab.common.connections import APPLICATION_NAME, Client, Namespace
from shardlab.harness.spreading import shard_and_spread
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import Progress

OPERATIONS = 20_000
_OPERATIONS_A_VISIT = 10


def audit(runs: int, progress: Progress) -> Figures:
    figures = Figures(f"Judging a run of {OPERATIONS:,} operations, sent back to back; native ci profile")
    for _ in range(runs):
        with Cluster.start(profile="ci", runtime="native") as cluster:
            with cluster.client(appname=APPLICATION_NAME) as client:
                shard_and_spread(client, Namespace("shop", "orders"), ShardKey.parse("tenant:hashed"))
                client.shop.orders.create_index("number")
            for name, operations in (("a quarter", OPERATIONS // 4), ("whole", OPERATIONS)):
                progress.say(f"{operations:,} operations")
                figures.record(name, _measure(cluster, operations))
    figures.hold("whole", "judging / running", at_most=0.2)
    figures.compare("whole", "peak MB", ["a quarter"], at_most=1.5)
    return figures


def _measure(cluster: Cluster, operations: int) -> dict[str, float]:
    capture, visits = Capture(cluster), operations // _OPERATIONS_A_VISIT
    capture.begin()
    began = time.perf_counter()
    with cluster.client() as client:
        for number in range(visits):
            _visit(client, number)
    ended = time.perf_counter()
    captured = capture.end()
    report = audit_of(captured)
    judging = time.perf_counter() - ended
    if (report.targeted, sum(finding.count for finding in report.findings)) != (8 * visits, visits):
        raise ShardlabError(f"The audit miscounted {visits:,} visits: {report}")
    # Once more, since tracing slows it down.
    tracemalloc.start()
    audit_of(captured)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    running = ended - began
    return {
        "running": running,
        "judging": judging,
        "judging / running": judging / running,
        "peak MB": peak / MB,
    }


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
