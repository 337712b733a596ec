"""Cutting a collection into ranges that workers read in parallel, every document exactly once."""

from shardlab.partitioning.partitions import PARTITIONERS, Partition, Partitioner, PartitionPlan
from shardlab.partitioning.planning.planner import plan_partitions
from shardlab.partitioning.planning.shard_access import shard_connector_for
from shardlab.partitioning.reading import read_partition, read_raw_batches

Plan = PartitionPlan  # Its public name.

__all__ = [
    "PARTITIONERS",
    "Partition",
    "Partitioner",
    "Plan",
    "plan_partitions",
    "read_partition",
    "read_raw_batches",
    "shard_connector_for",
]
