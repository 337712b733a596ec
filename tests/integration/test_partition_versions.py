"""Planning leans on pipelines and on explain, which differ between server versions."""

import pytest

from partitioning_support import assert_exactly_once, mixed_ids, shard_empty
from shardlab import Cluster
from shardlab.partitioning import PARTITIONERS, plan_partitions
from support import reports


@pytest.mark.parametrize("version", ["7.0", "8.3"])
def test_every_partitioner_works_on_the_other_supported_servers(version):
    ids = mixed_ids(500)
    with Cluster.start(profile="ci", runtime="native", mongo_version=version) as lab, lab.client() as client:
        users = shard_empty(client.lab.users, "n:hashed")
        users.insert_many({"_id": _id, "n": n, "padding": "x" * 2500} for n, _id in enumerate(ids))
        for partitioner in PARTITIONERS:
            assert_exactly_once(users, plan_partitions(users, partitioner, size_mb=1), ids)
        plans = reports("partition", "--uri", lab.uri, "--partitioner", "all", "--size-mb", 1)["plans"]
    assert [(plan["partitioner"], plan["documents"], len(plan["partitions"]) > 1) for plan in plans] == [
        (name, len(ids), name != "single") for name in PARTITIONERS
    ]
