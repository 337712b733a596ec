"""A local MongoDB sharded cluster, and the shard key your workload needs. docs/api.md says what is public."""

import importlib
from typing import TYPE_CHECKING

from shardlab.errors import ShardlabError

if TYPE_CHECKING:
    from shardlab.advisor.comparing import compare
    from shardlab.advisor.plan.planner import plan
    from shardlab.advisor.plan.results import Plan
    from shardlab.advisor.results import Comparison
    from shardlab.cluster import Cluster
    from shardlab.diagnosis.diagnosing import diagnose
    from shardlab.diagnosis.results import ClusterDiagnosis
    from shardlab.lifecycle.migration.convert import ConversionResult
    from shardlab.lifecycle.migration.upgrade import UpgradeResult
    from shardlab.sharding.collections import ShardResult
    from shardlab.sharding.draining import ShardRemoval
    from shardlab.sharding.shard_addition import ShardAddition
    from shardlab.topology.spec import ClusterSettings

__version__ = "0.2.0"

__all__ = [
    "Cluster",
    "ClusterDiagnosis",
    "ClusterSettings",
    "Comparison",
    "ConversionResult",
    "Plan",
    "ShardAddition",
    "ShardRemoval",
    "ShardResult",
    "ShardlabError",
    "UpgradeResult",
    "compare",
    "diagnose",
    "plan",
]

# The pytest plugin imports this package in every test run, and pymongo alone costs 0.2 s.
_MODULES = {
    "Cluster": "cluster",
    "ClusterDiagnosis": "diagnosis.results",
    "ClusterSettings": "topology.spec",
    "Comparison": "advisor.results",
    "ConversionResult": "lifecycle.migration.convert",
    "Plan": "advisor.plan.results",
    "ShardAddition": "sharding.shard_addition",
    "ShardRemoval": "sharding.draining",
    "ShardResult": "sharding.collections",
    "UpgradeResult": "lifecycle.migration.upgrade",
    "compare": "advisor.comparing",
    "diagnose": "diagnosis.diagnosing",
    "plan": "advisor.plan.planner",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'shardlab' has no attribute {name!r}")
    return getattr(importlib.import_module(f"shardlab.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
