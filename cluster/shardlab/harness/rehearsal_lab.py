"""The throw-away lab in which `apply` rehearses its steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from shardlab.cluster import Cluster
from shardlab.common.connections import Client
from shardlab.progress import SILENT, Progress
from shardlab.runtimes.binaries import ensure_binaries
from shardlab.topology.spec import check_version


@contextmanager
def rehearsal_lab(
    version: str, *, like: Cluster | None = None, progress: Progress = SILENT
) -> Iterator[Client]:
    """It runs the software of the lab `like`, which is on this machine already, or else conda-forge's."""
    settings: dict[str, Any] = {"runtime": "native", "mongo_version": version}
    if like:
        state = like.state
        settings = {"runtime": state.runtime, "mongo_version": state.mongo_version}
        settings |= {"image": state.image, "bin_dir": state.bin_dir}
    else:
        ensure_binaries(check_version(version), progress)  # The one part that may take minutes.
    with Cluster.start(profile="ci", **settings) as lab, lab.client() as client:
        yield client
