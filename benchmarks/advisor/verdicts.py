"""The advisor's verdicts on workloads with known answers, and whether they hold still."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import bson
from bson import json_util

from benchmarks.advisor.ingredients import Workload
from benchmarks.advisor.workloads import WORKLOADS
from benchmarks.figures import Figures
from shardlab import Cluster
from shardlab.advisor.comparing import compare
from shardlab.advisor.results import Comparison
from shardlab.common.connections import Namespace
from shardlab.harness.work_meter import MEASURED_SHARDS
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import Progress
from shardlab.sharding.schemas import create_like

DOCUMENTS = 10_000


def verdicts(runs: int, progress: Progress) -> Figures:
    """Every workload with keys given and with keys proposed. A file and a collection take turns."""
    figures = Figures(f"Verdicts on {len(WORKLOADS)} workloads")
    wrong = {"keys given": 0, "keys proposed": 0}
    with (
        TemporaryDirectory() as folder,
        Cluster.start(runtime="native", profile="ci", shards=MEASURED_SHARDS) as cluster,
    ):
        for number, workload in enumerate(WORKLOADS):
            for turn, mode in enumerate(wrong, start=number):
                source = as_collection(workload, cluster) if turn % 2 else as_file(workload, Path(folder))
                keys = [*workload.harmful, *workload.sound] if mode == "keys given" else []
                chosen = _chosen(_compare(workload, cluster, source, keys=keys))
                is_right = workload.is_right(chosen, given=bool(keys))
                progress.say(f"{workload.name}, {mode}: {chosen}{'' if is_right else ' (WRONG)'}")
                wrong[mode] += not is_right
    for mode, count in wrong.items():
        figures.record(mode, {"right": len(WORKLOADS) - count, "wrong": count})
        figures.hold(mode, "wrong", at_most=0)
    return figures


def stability(runs: int, progress: Progress) -> Figures:
    """Each change is tried on a third of the workloads. The data is sampled, so that the seed matters."""
    figures = Figures("Verdicts that change, except between keys reported as equal")
    changed = dict.fromkeys(("order of --key", "--seed", "the lab's shards"), 0)
    with (
        TemporaryDirectory() as folder,
        Cluster.start(runtime="native", profile="ci") as two,
        Cluster.start(runtime="native", profile="ci", shards=3) as three,
    ):
        for number, workload in enumerate(WORKLOADS):
            change, source = list(changed)[number % 3], as_file(workload, Path(folder))
            keys = [*workload.harmful, *workload.sound]
            usual = {"keys": keys if number % 3 == 0 or number % 2 else [], "sample": DOCUMENTS // 2}
            changes: list[dict[str, Any]] = [{"keys": keys[::-1]}, {"seed": 2}, {}]
            other = usual | changes[number % 3]
            first = _compare(workload, two, source, **usual)
            second = _compare(workload, three if number % 3 == 2 else two, source, **other)
            holds = _chosen(second) in _equals(first) or _chosen(first) in _equals(second)
            progress.say(f"{workload.name}, {change}: {_chosen(first)}, then {_chosen(second)}")
            changed[change] += not holds
    for change, count in changed.items():
        figures.record(change, {"changed": count})
        figures.hold(change, "changed", at_most=0)
    return figures


def as_file(workload: Workload, folder: Path, total: int = DOCUMENTS) -> dict[str, Any]:
    path = folder / f"{workload.name}.bson"
    path.write_bytes(b"".join(map(bson.encode, workload.documents(total))))
    path.with_suffix(".metadata.json").write_text(
        json_util.dumps({"options": {}, "indexes": []} | workload.schema)
    )
    return {"file": path}


def as_collection(workload: Workload, cluster: Cluster) -> dict[str, Any]:
    namespace = Namespace("workloads", workload.name)
    with cluster.client() as client:
        namespace.on(client).drop()
        documents = create_like(client, namespace, CollectionSchema(**workload.schema))
        documents.insert_many(workload.documents(DOCUMENTS))
    return {"collection": str(namespace)}


def _compare(workload: Workload, cluster: Cluster, source: dict[str, Any], **more: Any) -> Comparison:
    return compare(name=cluster.name, queries=workload.queries, size=workload.size, **source, **more)


def _chosen(result: Comparison) -> str | None:
    return str(ShardKey.parse(result.recommended)) if result.recommended else None


def _equals(result: Comparison) -> Iterator[str | None]:
    yield _chosen(result)
    yield from (each.label for each in result.candidates if each.equal_to_best)
