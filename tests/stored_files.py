"""The files that each release wrote, as its users have stored them.

Run this file, and each release whose folder fixtures/stored lacks writes it, on a cluster of its own.
"""

import json
import os
import sys
import tempfile
from datetime import datetime
from pathlib import Path

from bson import Binary, Decimal128, Int64, ObjectId

from last_release import FIRST, LAST, SECOND, check_out, run_released
from shardlab import Cluster

STORED = Path(__file__).parent / "fixtures/stored"
DATABASE = "stored"
EXPORTED = [
    {
        "_id": ObjectId(b"twelve bytes"),
        "at": datetime(1901, 2, 3),
        "n": Int64(7),
        "price": Decimal128("1.10"),
    },
    {"_id": 2, "text": "Zoë", "bytes": Binary(b"\0\1", 128), "nested": [{"x": 2.0}, None]},
]
APPLICATION = f"""
import os, pymongo
database = pymongo.MongoClient(os.environ["MONGODB_URI"]).{DATABASE}
database.invoices.insert_one(dict(tenant=0))
for tenant in range(60):
    with database.client.start_session() as session, session.start_transaction():
        database.orders.insert_one(dict(tenant=tenant), session=session)
        database.invoices.update_one(dict(tenant=tenant), {{"$inc": dict(n=1)}}, session=session)
    database.orders.find_one(dict(tenant=tenant))
database.orders.find_one({{"email": "a", "$comment": "log in"}})
database.orders.find_one({{"items.0.sku": 1, "$expr": {{"$gt": ["$paid", "$due"]}}}})
database.orders.update_many(dict(status="open"), {{"$set": dict(status="late")}})
"""
SHARDED = ["--shard", f"{DATABASE}.orders=tenant:hashed"]
COMMAND = ["--", sys.executable, "-c", APPLICATION]


def task(release, *words):
    words = ["shardlab", *map(str, words)]
    return run_released(release, f"import sys, shardlab.cli.program as p; sys.argv = {words!r}; p.main()")


def write_first(release, folder):
    with Cluster.open().client() as client:
        client[DATABASE].things.insert_many(EXPORTED)
    for format in ("jsonl", "bson"):
        flags = ["--collection", f"{DATABASE}.things", "--format", format]
        task(release, "export", *flags, "--out", folder / f"export-{format}")
    # It could not write an allow file, so its users copied the lines of the report.
    report = json.loads(task(release, "run", "--attach", "default", "--audit", "--json", *SHARDED, *COMMAND))
    lines = ["{operation} {collection} {shape}\n".format(**found) for found in report["audit"]["findings"]]
    (folder / "allowed.txt").write_text("".join(lines))


def write_second(release, folder):
    with Cluster.open().client() as client:
        for name in ("orders", "invoices"):
            client[DATABASE][name].insert_many({"tenant": n % 500, "text": "x" * 200} for n in range(3000))
            client[DATABASE][name].create_index("tenant")
        client[DATABASE].settings.insert_one({"theme": "dark"})
    task(release, "run", "--attach", "default", "--record", folder / "recording.jsonl", *COMMAND)
    source = ["--uri", Cluster.open().uri, "--database", DATABASE, "--workload", folder / "recording.jsonl"]
    task(release, "plan", *source, "--size", "4TB", "--out", folder / "plan.yaml")


def write_last(release, folder):
    task(
        release,
        "run",
        "--attach",
        "default",
        "--write-allow-file",
        folder / "allowed.txt",
        *SHARDED,
        *COMMAND,
    )


if __name__ == "__main__":
    for commit, write in ((FIRST, write_first), (SECOND, write_second), (LAST, write_last)):
        if (STORED / commit).exists():
            continue
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["SHARDLAB_HOME"] = f"{scratch}/home"
            release = check_out(Path(scratch), "cluster", commit=commit)
            (STORED / commit).mkdir(parents=True)
            try:
                task(release, "up", "--profile", "ci", "--runtime", "native", "--port", 25018)
                write(release, STORED / commit)
            finally:
                Cluster.open().destroy()
