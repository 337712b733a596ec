"""Where things are tried: a lab of shardlab's own, or scratch databases on a cluster that --lab-uri names."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import pymongo
from pymongo.errors import PyMongoError

from shardlab.cluster import Cluster
from shardlab.common.changes.making import scratch_database
from shardlab.common.changes.undoing import undo_left_changes
from shardlab.common.connections import APPLICATION_NAME, Client, Documents, connect
from shardlab.common.hints import DEFAULT_CLUSTER, hint, hints_for
from shardlab.common.versions import require_version, spelled
from shardlab.common.waiting import brief
from shardlab.errors import ShardlabError
from shardlab.harness.throw_away_lab import throw_away_lab
from shardlab.harness.work_meter import MEASURED_SHARDS
from shardlab.lifecycle.observing.health import node_health
from shardlab.lifecycle.state import cluster_folder
from shardlab.progress import SILENT, Progress
from shardlab.sharding.catalog import server_version, shard_names
from shardlab.workload.refusals import Version

SCRATCH_PREFIX = "shardlab_plan_"
_ELECTION_SECONDS = 15
# Retryable writes would add a session history to every loaded document, and so to every migration.
_CLIENT_OPTIONS: dict[str, Any] = {"retryWrites": False, "appname": APPLICATION_NAME}


class LabLostError(ShardlabError):
    """A shard stopped answering, so nothing more can be learnt there."""


class RunningLab:
    """A running sharded cluster. What is made in it is undone when `stack` closes."""

    def __init__(self, client: Client, cluster: Cluster | None, stack: ExitStack, *, is_kept: bool) -> None:
        """`cluster` is None for one that --lab-uri names. One that is not kept needs no cleaning."""
        self.client, self.cluster, self.stack, self._is_kept = client, cluster, stack, is_kept
        self.shards = shard_names(client)
        self.version: Version = server_version(client)
        self._is_lost = False
        self._measuring_shards: Future[Cluster] | None = None

    def start_measuring_shards(self, version: Version) -> None:
        """Begin to start the shards that `measuring_lab` will need, while other work goes on.

        Not if their software has to be fetched: the user should see that happen.
        """
        if self.cluster and self.version == version and not self.can_measure(version):
            starter = self.stack.enter_context(ThreadPoolExecutor(max_workers=1))
            self._measuring_shards = starter.submit(self._new_measuring_shards, version, SILENT)
            self.stack.callback(self._destroy_unused_shards)

    def can_measure(self, version: Version) -> bool:
        """Whether this lab is itself four one-member shards of that version, and one router."""
        nodes = len(self.cluster.node_names) if self.cluster else 0
        return (self.version, len(self.shards), nodes) == (version, MEASURED_SHARDS, MEASURED_SHARDS + 2)

    def take_measuring_shards(self, version: Version, progress: Progress) -> Cluster:
        """The caller destroys them."""
        if self._measuring_shards is None:
            return self._new_measuring_shards(version, progress)
        cluster, self._measuring_shards = self._measuring_shards.result(), None
        return cluster

    def _new_measuring_shards(self, version: Version, progress: Progress) -> Cluster:
        like = self.cluster if self.version == version else None
        return throw_away_lab(spelled(version), like=like, shards=MEASURED_SHARDS, progress=progress)

    def _destroy_unused_shards(self) -> None:
        if self._measuring_shards and not self._measuring_shards.exception():
            self._measuring_shards.result().destroy()

    def new_databases(self) -> Callable[[str], str]:
        """A function that gives a scratch database for each of the user's, all on the first shard."""
        prefix = f"{SCRATCH_PREFIX}{secrets.token_hex(4)}"

        @cache
        def scratch_for(name: str) -> str:
            scratch = f"{prefix}_{scratch_for.cache_info().currsize}"
            if self._is_kept:
                self.stack.enter_context(scratch_database(self.client, scratch))
            self.client.admin.command("enableSharding", scratch, primaryShard=self.shards[0])
            return scratch

        return scratch_for

    @cached_property
    def desk(self) -> Documents:
        """An empty scratch collection, for asking the server to sort values or to parse a query."""
        return self.client[self.new_databases()("desk")].create_collection("desk")

    def check(self) -> None:
        """Raise if a shard has stopped answering.

        Its errors would otherwise pass for slow or refused work.
        """
        if self._is_lost:
            return
        try:
            with pymongo.timeout(_ELECTION_SECONDS):
                self.client.admin.command("listDatabases", filter={"name": "admin"})  # Asks every shard.
        except PyMongoError as error:
            self._is_lost = True
            # Dropping the scratch databases would wait minutes for that shard. The next command drops them.
            self.client.close()
            raise LabLostError(self._why_lost(error)) from error

    def _why_lost(self, error: PyMongoError) -> str:
        nodes = node_health(self.cluster.state) if self.cluster else []
        faults = [f"{node.name} {node.problem or f'is {node.condition}'}" for node in nodes if not node.role]
        why = "; ".join(fault.rstrip(".") for fault in faults) or brief(error)
        again = (
            f"Start it again with `{hint('up')}`, and run this again."
            if self.cluster and self._is_kept
            else ""
        )
        return f"A shard of the lab stopped answering: {why}. {again or 'Run this again.'}"


@contextmanager
def _lab_on(client: Client, cluster: Cluster | None, *, is_kept: bool) -> Iterator[RunningLab]:
    with client, ExitStack() as stack:
        lab = RunningLab(client, cluster, stack, is_kept=is_kept)
        try:
            yield lab
        except PyMongoError:
            lab.check()
            raise
        except ShardlabError as error:
            if isinstance(error.__cause__, PyMongoError):
                lab.check()
            raise


@dataclass(frozen=True)
class TrialCluster:
    """The lab, as the user's flags name it."""

    name: str = DEFAULT_CLUSTER
    settings: Mapping[str, Any] = field(default_factory=dict)  # For a lab that has to be started.
    uri: str | None = None

    @contextmanager
    def open(self, progress: Progress) -> Iterator[RunningLab]:
        if self.uri:
            if self.settings:
                unused = ", ".join(self.settings)
                progress.say(f"--lab-uri names a cluster that runs, so these are not used: {unused}")
            options = _CLIENT_OPTIONS | {"readPreference": "primary", "serverSelectionTimeoutMS": 5000}
            cluster, client = None, connect(self.uri, "--lab-uri", **options)
        else:
            is_new = not cluster_folder(self.name).exists()
            cluster = Cluster.up(self.name, progress=progress, **self.settings)
            if is_new:
                progress.say(
                    f"This lab stays running for the next time. To remove it: {hint('destroy', self.name)}"
                )
            client = cluster.client(**_CLIENT_OPTIONS)
        with hints_for(self.name if cluster else None), _lab_on(client, cluster, is_kept=True) as lab:
            if self.uri:
                require_version(client, "shard", "--lab-uri")
                undo_left_changes(client, progress)
            if len(lab.shards) < 2:
                raise ShardlabError(
                    "This cluster has one shard, so every key would look the same. Add another with "
                    f"`{hint('add-shard')}`, or use a new cluster: --name NAME --shards 2"
                )
            yield lab


@contextmanager
def measuring_lab(lab: RunningLab, version: Version, progress: Progress) -> Iterator[RunningLab]:
    """`lab` if it can measure, or else throw-away shards."""
    if lab.can_measure(version):
        yield lab
        return
    progress.say(f"Starting {MEASURED_SHARDS} shards to measure on")
    with (
        lab.take_measuring_shards(version, progress) as cluster,
        _lab_on(cluster.client(**_CLIENT_OPTIONS), cluster, is_kept=False) as own,
    ):
        yield own
