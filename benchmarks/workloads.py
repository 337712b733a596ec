"""Reading a large log, and a test run on a kept cluster."""

import json
import random
import re
import sys
from collections.abc import Callable
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.figures import Figures
from benchmarks.machine import MB, SHARDLAB, cost_of, run, seconds_for
from shardlab import Cluster, ShardlabError
from shardlab.common.connections import Client
from shardlab.progress import Progress

LOG_BYTES = 1024 * MB
_VISITS = 500
_SESSION = re.compile(r'(?<="lsid":\{"id":\{"\$uuid":")[\da-f]{8}')
_OPERATIONS_A_VISIT = 10
_PARSE_EACH_LINE = "import json, sys\nfor line in open(sys.argv[1], encoding='utf-8'): json.loads(line)"
_ONE_TEST = """
def test_one(sharded_db):
    sharded_db.users.insert_one({"user_id": 1})
    assert sharded_db.users.find_one({"user_id": 1})
"""
_ONE_WRITE = (
    "import os, pymongo; pymongo.MongoClient(os.environ['MONGODB_URI']).app.users.insert_one({'_id': 1})"
)


def logs(runs: int, progress: Progress) -> Figures:
    figures = Figures("A 1 GB log: a real server's, with every operation in it, repeated")
    with TemporaryDirectory() as folder:
        path, text = Path(folder) / "mongod.log", real_log()
        with path.open("w", encoding="utf-8") as file:
            repeats = len([file.write(text) for _ in range(LOG_BYTES // len(text))])
        counted = json.loads(run(SHARDLAB, "workload", path, "--json"))["operations"]
        if counted != repeats * _VISITS * _OPERATIONS_A_VISIT:
            raise ShardlabError(f"workload counted {counted:,} operations in {repeats:,} repeats of the log.")
        contenders = {
            "json.loads": (sys.executable, "-c", _PARSE_EACH_LINE, path),
            "workload": (SHARDLAB, "workload", path),
        }
        for _ in range(runs):
            for name, words in contenders.items():
                progress.say(name)
                seconds, peak = cost_of(*words)
                figures.record(name, {"seconds": seconds, "peak MB": peak})
    figures.compare("workload", "seconds", ["json.loads"], at_most=1)
    figures.hold("workload", "peak MB", at_most=200)
    return figures


def crowded_logs(runs: int, progress: Progress) -> Figures:
    figures = Figures(
        "Logs with a session for each operation, only transactions, or a database for each visit"
    )
    visits = re.findall(r'(?s).*?"aggregate":"orders"[^\n]*\n', real_log())
    sessions = count()
    # Each rewrites a visit's lines, and leaves so many of its operations.
    kinds: dict[str, tuple[Callable[[str, int], str], int]] = {
        "sessions": (lambda visit, _: _SESSION.sub(lambda _: f"{next(sessions):08x}", visit), 10),
        "transactions": (lambda visit, number: _SESSION.sub(f"{number:08x}", _transaction_of(visit)), 2),
        "tenants": (lambda visit, number: visit.replace('"shop', f'"tenant{number}'), 10),
    }
    with TemporaryDirectory() as folder:
        path = Path(folder) / "mongod.log"
        for kind, (rewritten, operations) in kinds.items():
            small, large = (f"{kind}, {size // MB:,} MB" for size in (LOG_BYTES // 10, LOG_BYTES))
            for name, size in ((small, LOG_BYTES // 10), (large, LOG_BYTES)):
                progress.say(name)
                with path.open("w", encoding="utf-8") as file:
                    written = made = 0
                    while written < size:
                        written += file.write(rewritten(visits[made % len(visits)], made))
                        made += 1
                counted = json.loads(run(SHARDLAB, "workload", path, "--json"))["operations"]
                if counted != made * operations:
                    raise ShardlabError(f"workload counted {counted:,} of {made * operations:,}: {name}.")
                for _ in range(runs):
                    seconds, peak = cost_of(SHARDLAB, "workload", path)
                    figures.record(name, {"seconds": seconds, "MB/s": size / MB / seconds, "peak MB": peak})
                figures.hold(name, "peak MB", at_most=200)
            figures.compare(large, "seconds", [small], at_most=11)  # Linear, within a tenth.
    return figures


def _transaction_of(visit: str) -> str:
    lines = visit.splitlines(keepends=True)
    return "".join(line for line in lines if '"autocommit"' in line or '"ns":"shop.stock"' in line)


def keep(runs: int, progress: Progress) -> Figures:
    figures = Figures("One test, on a new cluster and on a kept one; native ci profile")
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "test_one.py").write_text(_ONE_TEST)
        usual = {"SHARDLAB_RUNTIME": "native", "SHARDLAB_HOME": str(folder / "home")}
        commands = {
            "pytest": (sys.executable, "-m", "pytest"),
            "run": (SHARDLAB, "run", "--", sys.executable, "-c", _ONE_WRITE),
        }
        try:
            for command, words in commands.items():
                for way, env in (("cold", usual), ("kept", usual | {"SHARDLAB_KEEP": "1"})):
                    progress.say(f"{command}, {way}")
                    seconds_for(*words, env=env, cwd=folder)  # Fills the caches, or starts the kept cluster.
                    for _ in range(runs):
                        figures.record(
                            f"{command}, {way}", {"seconds": seconds_for(*words, env=env, cwd=folder)}
                        )
                figures.compare(f"{command}, kept", "seconds", [f"{command}, cold"], at_most=0.3)
        finally:
            for cluster in (folder / "home/clusters").glob("*/"):
                run(SHARDLAB, "destroy", "--name", cluster.name, env=usual)
    return figures


def real_log() -> str:
    with Cluster.start(topology="replica-set", profile="ci", runtime="native") as cluster:
        (node,) = cluster.node_names
        with cluster.client() as client:
            client.admin.command("profile", 0, slowms=-1)
            earlier, chance = len(cluster.logs(node)), random.Random(1)
            for number in range(_VISITS):
                _visit(client, f"tenant-{chance.randrange(200)}", number)
        return "".join(f"{line}\n" for line in cluster.logs(node)[earlier:])


def _visit(client: Client, tenant: str, number: int) -> None:
    shop, own = client.shop, {"tenant": tenant}
    shop.customers.find_one(own | {"email": f"customer{number}@example.com"})
    shop.products.find(own | {"sku": {"$in": list(range(number % 20 + 1))}}).to_list()
    shop.orders.find(own | {"number": {"$gt": number - 50}}).sort("number", -1).limit(10).to_list()
    shop.carts.update_one(own | {"customer": number}, {"$push": {"items": {"sku": 1}}}, upsert=True)
    shop.counters.find_one_and_update(own, {"$inc": {"next": 1}}, upsert=True)
    shop.events.insert_one(own | {"kind": "visit"})
    with client.start_session() as session, session.start_transaction():
        shop.orders.insert_one(own | {"number": number, "status": "open"}, session=session)
        shop.stock.update_one(own | {"sku": 1}, {"$inc": {"left": -1}}, session=session)
    shop.carts.delete_one(own | {"customer": number})
    shop.orders.aggregate([{"$match": own}, {"$group": {"_id": "$status", "orders": {"$sum": 1}}}]).to_list()
