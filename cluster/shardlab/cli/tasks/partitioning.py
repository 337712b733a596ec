"""Reading a collection in parallel."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from shardlab.cli.command import command
from shardlab.cli.options import DEFAULT_COLLECTION, CollectionFlag, Output, Target
from shardlab.errors import ShardlabError

if TYPE_CHECKING:
    from shardlab.common.connections import Client, Document, Namespace, ShardConnector
    from shardlab.partitioning.settings import PartitionSettings

# Spelled out here because importing shardlab.partitioning would load PyMongo on every command.
PartitionerName = Literal[
    "single", "sample", "paginate-by-count", "paginate-by-size", "sharded", "split-vector", "auto-bucket"
]


@dataclass
class Partitioned:
    """What to read, and how finely to cut it."""

    collection: CollectionFlag = DEFAULT_COLLECTION
    key: Annotated[str | None, "Indexed fields to cut on, as a,b or a:hashed; _id if not given"] = None
    size_mb: Annotated[float, "Size of a partition"] = 64
    samples_per_partition: Annotated[int, "For sample and sharded; more gives less skew"] = 10
    count: Annotated[int | None, "Most partitions that paginate-by-count makes; 64 if not given"] = None
    query: Annotated[str, "Read only what matches this filter, in Extended JSON"] = "{}"

    def parse(self, partitioner: PartitionerName) -> "tuple[Namespace, PartitionSettings, Document]":
        from shardlab.common.connections import Namespace
        from shardlab.common.extended_json import parse_document
        from shardlab.partitioning.settings import PartitionSettings

        settings = PartitionSettings(
            partitioner, self.key, self.size_mb, self.samples_per_partition, self.count
        )
        return Namespace.parse(self.collection), settings, parse_document(self.query, "--query")


@command
def partition(
    *,
    partitioner: Annotated[Literal[PartitionerName, "all"], "How to cut; all compares them"] = "sample",
    source: Partitioned,
    target: Target,
    output: Output,
) -> None:
    """Show how a collection would be cut for parallel reading: bounds, documents, size, location and skew.

    The documents in each partition are counted on the server, which scans the collection once per plan.
    """
    from shardlab.partitioning.measuring import compare_plans, measure_plan
    from shardlab.reports.partitioning import comparison_view, plan_view

    namespace, settings, query = source.parse("sample" if partitioner == "all" else partitioner)
    with target.client() as client:
        arguments = (namespace.on(client), settings, query, _shards(target, client), output.progress)
        if partitioner == "all":
            output.show(compare_plans(*arguments), comparison_view)
        else:
            output.show(measure_plan(*arguments), plan_view)


@command
def export(
    *,
    out: Annotated[Path, "A new or empty folder for the files"],
    format: Annotated[Literal["jsonl", "bson", "parquet"], "jsonl is canonical Extended JSON"] = "jsonl",
    partitioner: Annotated[PartitionerName, "How to cut"] = "sample",
    workers: Annotated[int | None, "Worker processes; two per core, up to 8, if not given"] = None,
    source: Partitioned,
    target: Target,
    output: Output,
) -> None:
    """Write a collection to JSON Lines, BSON or Parquet files, reading its partitions in parallel.

    The folder's _manifest.json marks the export complete only when it is. `load` reads JSON and BSON back.
    """
    from shardlab.partitioning.export.exporter import check_destination, export_collection
    from shardlab.partitioning.export.workers import MAX_WORKERS, start_workers
    from shardlab.reports.partitioning import export_view

    namespace, settings, query = source.parse(partitioner)
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise ShardlabError(f"--workers must be from 1 to {MAX_WORKERS}, not {workers}.")
    check_destination(out, format)
    with start_workers(target.connection_string(), workers) as pool, target.client() as client:
        result = export_collection(
            namespace.on(client),
            settings,
            query,
            folder=out,
            format=format,
            workers=pool,
            shard_connector=_shards(target, client),
            progress=output.progress,
        )
    output.show(result, export_view)


def _shards(target: Target, client: "Client") -> "ShardConnector":
    from shardlab.partitioning import shard_connector_for

    return target.shard_connector() or shard_connector_for(client, target.connection_string())
