"""Small clusters that last for one job: rehearsing `apply`'s steps, or measuring a plan."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from shardlab.cluster import Cluster
from shardlab.common.connections import Client
from shardlab.progress import SILENT, Progress
from shardlab.runtimes.binaries import ensure_binaries
from shardlab.sharding.catalog import CONFIG_SET
from shardlab.sharding.rekeying.collection_copy import LAB_PARAMETERS
from shardlab.topology.spec import check_version


def throw_away_lab(
    version: str, *, like: Cluster | None = None, shards: int = 2, progress: Progress = SILENT
) -> Cluster:
    """It runs the software of the lab `like`, which is on this machine already, or else conda-forge's."""
    settings: dict[str, Any] = {"runtime": "native", "mongo_version": version}
    if like:
        state = like.state
        settings = {"runtime": state.runtime, "mongo_version": state.mongo_version}
        settings |= {"image": state.image, "bin_dir": state.bin_dir}
    else:
        ensure_binaries(check_version(version), progress)  # The one part that may take minutes.
    return Cluster.start(profile="ci", shards=shards, **settings)


@contextmanager
def rehearsal_lab(
    version: str, *, like: Cluster | None = None, progress: Progress = SILENT
) -> Iterator[Client]:
    with throw_away_lab(version, like=like, progress=progress) as lab, lab.client() as client:
        with lab.shard_client(CONFIG_SET) as config:
            config.admin.command({"setParameter": 1, **LAB_PARAMETERS})
        yield client
