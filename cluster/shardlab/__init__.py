"""A local MongoDB sharded cluster, and the shard key your workload needs."""

from typing import TYPE_CHECKING

from shardlab.errors import ShardlabError

if TYPE_CHECKING:
    from shardlab.cluster import Cluster

__all__ = ["Cluster", "ShardlabError"]


def __getattr__(name: str) -> object:
    # The pytest plugin imports this package in every test run, and pymongo alone costs 0.2 s.
    if name == "Cluster":
        from shardlab.cluster import Cluster

        return Cluster
    raise AttributeError(f"module 'shardlab' has no attribute {name!r}")
