"""From one replica set to a sharded cluster, and a check that the plan told the truth.

Run `pytest` in this folder, with mongodump on the PATH. SHARDLAB_MONGO_VERSION chooses the server.
"""

import json
import os
import subprocess
import sys
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path

import pytest
from pymongo import monitoring
from storefront import DATABASE, fill, trade

from shardlab import Cluster
from shardlab.workload.commands import operations_in
from shardlab.workload.shapes import shape_for

SHARDS = 3
SETTINGS = {"profile": "ci", "runtime": "native", "mongo_version": os.environ.get("SHARDLAB_MONGO_VERSION")}


def shardlab(*words):
    command = [Path(sys.executable).with_name("shardlab"), *map(str, words)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=600).stdout


@pytest.fixture(scope="module")
def production(tmp_path_factory):
    """A folder with the dump and the log of the application on a plain replica set."""
    folder = tmp_path_factory.mktemp("production")
    with Cluster.start(topology="replica-set", **SETTINGS) as replica_set, replica_set.client() as client:
        fill(client[DATABASE])
        primary = replica_set.node_names[0]
        before = len(replica_set.logs(primary))
        client.admin.command("profile", 0, slowms=-1)  # Log every operation.
        assert not trade(client[DATABASE])
        archive = f"--archive={folder / 'storefront.archive.gz'}"
        subprocess.run(["mongodump", "--uri", replica_set.uri, "--gzip", archive], check=True, timeout=300)
        (folder / "mongod.log").write_text("\n".join(replica_set.logs(primary)[before:]) + "\n")
    return folder


@pytest.fixture(scope="module")
def lab(production):
    with Cluster.start(shards=SHARDS, **SETTINGS) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def plan(production, lab):
    inputs = ["--dump", production / "storefront.archive.gz", "--workload", production / "mongod.log"]
    outputs = ["--report", production / "plan.html", "--out", production / "plan.yaml", "--json"]
    outputs += ["--show-values", "--skip-measurement"]  # The plan is applied before there is any data.
    # The advice avoids any key under which an operation is refused. These are pinned, to show refusals too.
    pins = [f"--key={DATABASE}.{name}=store:hashed,order:1" for name in ("payments", "shipments")]
    return json.loads(shardlab("plan", *inputs, *pins, "--size", "2TB", *outputs, "--name", lab.name))


@pytest.fixture(scope="module")
def witness(production, lab, plan):
    """The application again, on the lab and under the plan."""
    shardlab("apply", production / "plan.yaml", "--name", lab.name)
    with ExitStack() as stack:
        client = stack.enter_context(lab.client())
        fill(client[DATABASE])
        watching = Witness(client, [stack.enter_context(lab.shard_client(name)) for name in lab.shard_names])
        trade(stack.enter_context(lab.client(event_listeners=[watching]))[DATABASE])
    return watching


def commits(client):
    """The router's own count, by kind, such as singleShard and twoPhaseCommit."""
    kinds = client.admin.command("serverStatus")["transactions"]["commitTypes"]
    return Counter({kind: each["successful"] for kind, each in kinds.items()})


class Witness(monitoring.CommandListener):
    """After each command, asks every shard which collections it has worked on. It knows no rule."""

    def __init__(self, router, shards):
        self.router, self.shards, self.before = router, shards, Counter()
        self.commits = Counter()  # Only the application's. From 8.0, the router has transactions of its own.
        self.outcomes = defaultdict(Counter)  # By shape.
        self._worked()

    def started(self, event):
        self.command, self.commits_before = event.command, commits(self.router)

    def succeeded(self, event):
        if event.command_name == "commitTransaction":
            self.commits += commits(self.router) - self.commits_before
        self._record(refused="writeErrors" in event.reply)

    def failed(self, event):
        if "TransientTransactionError" not in event.failure.get("errorLabels", ()):
            self._record(refused=True)

    def _record(self, refused):
        worked = self._worked()
        widest = max(Counter(collection for _, collection in worked).values(), default=0)
        for operation in operations_in(self.command, DATABASE):
            shape = shape_for(operation)
            outcome = "refused" if refused else "scatter" if widest == SHARDS else "few shards"
            self.outcomes[shape.collection, shape.kind, shape.shape, shape.detail][outcome] += 1

    def _worked(self):
        now = Counter(
            {
                (number, name): usage["total"]["count"]
                for number, shard in enumerate(self.shards)
                for name, usage in shard.admin.command("top")["totals"].items()
                if name.startswith(f"{DATABASE}.") and "$" not in name
            }
        )
        worked, self.before = now - self.before, now
        return worked


def test_the_decisions(plan):
    decisions = {each["collection"].partition(".")[2]: each for each in plan["collections"]}
    assert decisions["users"]["why"] == "unique index"
    [group] = [each["fields"] for each in plan["groups"] if each["zones"]]
    assert {f"{DATABASE}.{name}" for name in ("counters", "orders", "payments", "shipments")} <= group.keys()
    assert plan["speedup"][1]["factor"] > 2


def test_the_refusals_and_scatters_are_those_predicted(plan, witness):
    alike = {"targeted": "few shards", "unsharded": "few shards"}
    predicted = {
        (each["collection"], each["kind"], each["shape"], each["detail"]): alike.get(
            each["outcome"], each["outcome"]
        )
        for each in plan["operations"]
    }
    assert predicted == {shape: seen.most_common(1)[0][0] for shape, seen in witness.outcomes.items()}
    assert set(predicted.values()) == {"few shards", "scatter", "refused"}


def test_the_transactions_that_cross_shards_are_those_predicted(plan, witness):
    predicted = plan["transactions"]
    # Thanks to the zones.
    assert (witness.commits["singleShard"], witness.commits["twoPhaseCommit"]) == (predicted["count"], 0)
    assert predicted["cross_shard"] == predicted["cross_shard_at_scale"] == 0


def test_the_page_holds_no_value_from_the_data(production, plan):
    page = (production / "plan.html").read_text()
    assert "storefront.counters" in page
    assert not [value for value in ("store-0", "store-1", "user0", "sku-", ".test") if value in page]
