"""What each partition of a plan really holds, counted on the server."""

import json
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec

from shardlab.common.connections import Document, Documents, ShardConnector
from shardlab.common.extended_json import spell
from shardlab.keys.shard_key import KeyDocument
from shardlab.partitioning.partitions import PARTITIONERS, Partition, Partitioner
from shardlab.partitioning.planning.boundaries import skew
from shardlab.partitioning.planning.planner import READS_FROM_PRIMARIES, make_plan
from shardlab.partitioning.planning.survey import Survey, survey_collection
from shardlab.partitioning.reading import find_arguments
from shardlab.partitioning.settings import PartitionSettings
from shardlab.progress import SILENT, Progress


class MeasuredPartition(msgspec.Struct, frozen=True):
    """Bounds are relaxed Extended JSON. `bytes` is an estimate, from the collection's average document."""

    index: int
    lower: Document | None
    upper: Document | None
    documents: int
    bytes: int | None
    documents_by_shard: dict[str, int]
    shard: str | None
    hosts: tuple[str, ...]


class MeasuredPlan(msgspec.Struct, frozen=True):
    collection: str
    requested: Partitioner
    partitioner: Partitioner
    key: KeyDocument | None
    planning_seconds: float
    documents: int
    skew: float
    notes: tuple[str, ...]
    partitions: list[MeasuredPartition]


class PlanComparison(msgspec.Struct, frozen=True):
    collection: str
    plans: list[MeasuredPlan]


def measure_plan(
    collection: Documents,
    settings: PartitionSettings,
    query: Mapping[str, Any] | None,
    shard_connector: ShardConnector | None = None,
    progress: Progress = SILENT,
) -> MeasuredPlan:
    survey = survey_collection(collection, query)  # First, so that connecting is not timed as planning.
    started = time.perf_counter()
    plan = make_plan(collection, settings, query, shard_connector)
    seconds = time.perf_counter() - started
    partitions = []
    with progress.bar(f"Counting the partitions of {settings.partitioner}", len(plan.partitions)) as advance:
        for partition in plan.partitions:
            partitions.append(_measure(survey, partition))
            advance(1)
    counts = [partition.documents for partition in partitions]
    return MeasuredPlan(
        collection=plan.collection,
        requested=settings.partitioner,
        partitioner=plan.partitioner,
        key=plan.key,
        planning_seconds=round(seconds, 4),
        documents=sum(counts),
        skew=round(skew(counts), 3),
        notes=tuple(note for note in plan.notes if note != READS_FROM_PRIMARIES),  # Only counts are read.
        partitions=partitions,
    )


def compare_plans(
    collection: Documents,
    settings: PartitionSettings,
    query: Mapping[str, Any] | None,
    shard_connector: ShardConnector | None = None,
    progress: Progress = SILENT,
) -> PlanComparison:
    plans = []
    for partitioner in PARTITIONERS:
        count = settings.count if partitioner == "paginate-by-count" else None
        own = replace(settings, partitioner=partitioner, count=count)
        plans.append(measure_plan(collection, own, query, shard_connector, progress))
    return PlanComparison(collection.full_name, plans)


def _measure(survey: Survey, partition: Partition) -> MeasuredPartition:
    by_shard: Counter[str] = Counter()
    size = None
    if survey.kind == "collection":
        # The count command takes no index bounds, but explain runs the very reads without sending documents.
        runs = [
            survey.explain(find, "executionStats")["executionStats"] for find in find_arguments(partition)
        ]
        for run in runs:
            for shard in run["executionStages"].get("shards", ()):
                by_shard[shard["shardName"]] += shard["nReturned"]
        documents = by_shard.total() if survey.through_router else sum(run["nReturned"] for run in runs)
        size = round(documents * survey.average_bytes)
    else:
        documents = survey.collection.count_documents(survey.query)
    return MeasuredPartition(
        index=partition.index,
        lower=json.loads(spell(partition.lower)),
        upper=json.loads(spell(partition.upper)),
        documents=documents,
        bytes=size,
        documents_by_shard=dict(sorted((+by_shard).items())),
        shard=partition.shard,
        hosts=partition.hosts,
    )
