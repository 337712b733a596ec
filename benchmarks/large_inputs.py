"""Tasks on many collections and on many documents, each at two sizes, to show how its time grows."""

import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figures
from benchmarks.machine import SHARDLAB, scratch_folder, seconds_for
from benchmarks.planning import write_inputs
from shardlab import Cluster
from shardlab.progress import Progress

_KEYS = ("tenant:hashed", "tenant:1,number:1", "owner:1")
_SIZES = {"small": (10, 1000), "large": (300, 30_000)}  # Collections, and documents to repair.


def large(runs: int, progress: Progress) -> Figures:
    """One run of each, since they take minutes."""
    figures = Figures("Seconds for 10 or 300 collections, and to repair 1,000 or 30,000 documents")
    for size, (collections, documents) in _SIZES.items():
        with scratch_folder() as folder, Cluster.start(runtime="native", profile="ci") as cluster:
            for task, words in _tasks(cluster, folder, collections, documents):
                progress.say(f"{task}, {size}")
                figures.record(task, {size: seconds_for(SHARDLAB, *words)})
    return figures


def _tasks(
    cluster: Cluster, folder: Path, collections: int, documents: int
) -> Iterator[tuple[str, list[object]]]:
    """Each finds the cluster as the one before it left it."""
    lab = ["--name", cluster.name]
    _, dump, _, log = write_inputs(folder, collections)
    plan = _write_plan(folder / "plan.yaml", collections)
    yield "load of a dump", ["load", dump, *lab]
    yield "workload", ["workload", log]
    yield "capture for 2 s", ["capture", "--seconds", 2, "--out", folder / "app.capture", *lab]
    yield "apply --dry-run", ["apply", plan, "--dry-run", *lab]
    yield "apply --skip-rehearsal", ["apply", plan, "--skip-rehearsal", *lab]
    yield "diagnose", ["diagnose", "--allow", "below-threshold", "--allow", "rising-key", *lab]
    _damage(cluster, documents)
    for kind, choice in (("duplicate-id", "renumber"), ("misplaced-documents", "restore")):
        yield f"repair {kind}", ["repair", kind, "--collection", "shop.orders", "--choice", choice, *lab]
    cluster.down()
    yield "run --plan", ["run", "--runtime", "native", "--plan", plan, "--", "true"]


def _write_plan(path: Path, collections: int) -> Path:
    planned = {f"app.things{number}": {"key": _KEYS[number % len(_KEYS)]} for number in range(collections)}
    path.write_text(json.dumps({"format": 1, "collections": planned}))
    return path


def _damage(cluster: Cluster, documents: int) -> None:
    """So many values of _id on both shards, and as many documents on a shard that does not own them."""
    with cluster.client() as client, cluster.shard_client("shard2") as second:
        client.admin.command("enableSharding", "shop", primaryShard="shard1")
        cluster.shard("shop.orders", "region:1")
        client.admin.command("moveRange", "shop.orders", min={"region": "m"}, toShard="shard2")
        for region in ("east", "west"):
            client.shop.orders.insert_many({"_id": number, "region": region} for number in range(documents))
        second.shop.orders.insert_many({"region": "east"} for _ in range(documents))
