"""Where trials run: a lab of shardlab's own, or scratch databases on a cluster that --lab-uri names."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from filelock import FileLock, Timeout

from shardlab.advisor.inputs.experiment import safe_name
from shardlab.cluster import Cluster
from shardlab.common.changes.making import scratch_database
from shardlab.common.changes.undoing import undo_left_changes
from shardlab.common.connections import APPLICATION_NAME, Client, connect
from shardlab.common.hints import DEFAULT_CLUSTER, hints_for
from shardlab.common.versions import require_version
from shardlab.errors import ShardlabError
from shardlab.lifecycle.state import cluster_folder
from shardlab.progress import Progress
from shardlab.sharding.catalog import shard_names


@dataclass(frozen=True)
class TrialCluster:
    name: str = DEFAULT_CLUSTER
    settings: Mapping[str, Any] = field(default_factory=dict)  # For a lab that has to be started.
    uri: str | None = None

    @contextmanager
    def database(self, wanted: str, progress: Progress) -> Iterator[tuple[Client, str]]:
        """A client, and a database that no other run is using. In a lab that is `wanted`, and it stays."""
        # Retryable writes would add a session history to every insert and every migration.
        if self.uri:
            if self.settings:
                progress.say(
                    f"--lab-uri names a cluster that runs, so these are not used: {', '.join(self.settings)}"
                )
            name = f"shardlab_trial_{secrets.token_hex(4)}"
            options: dict[str, Any] = {
                "retryWrites": False,
                "readPreference": "primary",
                "appname": APPLICATION_NAME,
                "serverSelectionTimeoutMS": 5000,
            }
            with connect(self.uri, "--lab-uri", **options) as client, hints_for(None):
                shard_names(client)  # Refuses a server that is not a mongos.
                require_version(client, "apply", "--lab-uri")
                undo_left_changes(client, progress)
                with scratch_database(client, name):
                    yield client, name
            return
        cluster = Cluster.up(self.name, progress=progress, **self.settings)
        lock = FileLock(cluster_folder(self.name) / f"{safe_name(wanted)}.experiment.lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise ShardlabError(
                f"Another experiment is using the database {wanted} on this cluster. "
                "Let it finish, or use another cluster with --name."
            ) from None
        try:
            with cluster.client(retryWrites=False, appname=APPLICATION_NAME) as client, hints_for(self.name):
                yield client, wanted
        finally:
            lock.release()
