"""`shardlab.Cluster`: a lab cluster from Python."""

import functools
import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from shardlab.common.hints import hint, hints_for
from shardlab.common.waiting import wait_until
from shardlab.errors import ShardlabError
from shardlab.lifecycle.credentials import connection_string
from shardlab.lifecycle.deployment import access_to, runtime_of
from shardlab.lifecycle.state import State, cluster_folder, locked, require_state
from shardlab.progress import SILENT, Progress
from shardlab.topology.spec import ClusterSettings, read_spec

if TYPE_CHECKING:
    from shardlab.common.connections import Client
    from shardlab.lifecycle.faults.injection import Fault
    from shardlab.lifecycle.migration.convert import ConversionResult
    from shardlab.lifecycle.migration.upgrade import UpgradeResult
    from shardlab.sharding.collections import ShardResult
    from shardlab.sharding.draining import ShardRemoval
    from shardlab.sharding.shard_addition import ShardAddition

_ELECTION_SECONDS = 30
_MOVE_MILLISECONDS = 3_600_000

P = ParamSpec("P")
R = TypeVar("R")


def _with_own_hints(method: "Callable[Concatenate[Cluster, P], R]") -> "Callable[Concatenate[Cluster, P], R]":
    @functools.wraps(method)
    def hinted(self: "Cluster", /, *arguments: P.args, **named: P.kwargs) -> R:
        with hints_for(self._lab_name):
            return method(self, *arguments, **named)

    return hinted


class Cluster:
    """A handle on a stored cluster. Get one from `start`, `up`, `attach` or `open`.

    Settings are `up`'s flags, spelled with underscores. Methods import their work when called,
    so that commands such as `uri` need not load the driver.
    """

    def __init__(self, name: str, *, throw_away: bool = False) -> None:
        self.name = name
        # None for a cluster that is known only by its connection string.
        self._lab_name: str | None = name
        self._throw_away = throw_away

    @classmethod
    def start(
        cls, name: str | None = None, *, progress: Progress = SILENT, **settings: Unpack[ClusterSettings]
    ) -> Self:
        """Start a throw-away cluster, which leaving its `with` block destroys.

        If this process ends first, the next `start` or `up` in the same home removes it.
        """
        from shardlab.lifecycle import shutdown
        from shardlab.lifecycle.starting import startup

        spec = read_spec(**settings)
        name = name or f"tmp-{os.urandom(4).hex()}"
        shutdown.reclaim_abandoned(progress)
        with hints_for(name), locked(name, progress):
            if cluster_folder(name).exists():
                raise ShardlabError(
                    f"A cluster named {name!r} exists already, and Cluster.start would destroy it when done. "
                    "Use another name, or Cluster.up or Cluster.attach."
                )
            try:
                startup.up(name, spec, progress, shutdown.this_process())
            except BaseException:
                shutdown.destroy(name)
                raise
        return cls(name, throw_away=True)

    @classmethod
    def up(
        cls, name: str = "default", *, progress: Progress = SILENT, **settings: Unpack[ClusterSettings]
    ) -> Self:
        """Start, resume or repair a cluster that stays until it is destroyed."""
        from shardlab.lifecycle import shutdown
        from shardlab.lifecycle.starting import startup
        from shardlab.lifecycle.temporary_changes import restore_settings

        spec = read_spec(**settings)
        shutdown.reclaim_abandoned(progress)
        with hints_for(name), locked(name, progress):
            restore_settings(startup.up(name, spec, progress), progress)
        return cls(name)

    @classmethod
    def open(cls, name: str = "default") -> Self:
        """A stored cluster, running or not."""
        require_state(name)
        return cls(name)

    @classmethod
    def attach(cls, name: str = "default") -> Self:
        """A stored cluster that has a router running, or a replica set that has a member running."""
        from shardlab.lifecycle.temporary_changes import undo_left_changes

        state = require_state(name)
        states = runtime_of(state).states()
        if all(states[node.name].condition != "running" for node in state.served.entrances):
            entrance = "router" if state.served.routers else "member"
            raise ShardlabError(
                f"The cluster {name!r} has no {entrance} running. Start it with: {hint('up', name)}"
            )
        undo_left_changes(state)
        return cls(name)

    @property
    def _managed(self) -> str:
        if self._lab_name is None:
            raise ShardlabError(
                "shardlab knows this cluster only by its connection string, so it cannot reach or manage "
                "its nodes."
            )
        return self._lab_name

    @property
    def state(self) -> State:
        """Read afresh each time, since another command may have changed it. Not public."""
        return require_state(self._managed)

    @property
    def uri(self) -> str:
        return connection_string(self.state)

    @property
    def runtime(self) -> str:
        return self.state.runtime

    @property
    def shard_names(self) -> tuple[str, ...]:
        return self.state.topology.shards

    @property
    def node_names(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.state.topology.nodes)

    def client(self, **options: Any) -> "Client":
        """A new client on `uri`. Options are MongoClient's."""
        from shardlab.common.connections import connect

        return connect(self.uri, "The cluster's URI" if self._lab_name else "--shardlab-uri", **options)

    def shard_client(self, shard: str, **options: Any) -> "Client":
        """A new client on a shard's primary, bypassing mongos, as the shard's own administrator."""
        from shardlab.lifecycle.observing.health import find_primary

        state = self.state
        primary = wait_until(
            lambda: find_primary(state, shard),
            f"{shard} to have a primary",
            seconds=_ELECTION_SECONDS,
            interval=0.25,
        )
        return access_to(state).client(primary, "administrator", **options)

    def node_client(self, node: str, **options: Any) -> "Client":
        """A new client on one node, with the members' own unrestricted identity."""
        state = self.state
        return access_to(state).client(state.topology.node(node), **options)

    @_with_own_hints
    def shard(
        self,
        collection: str,
        key: str | Mapping[str, object],
        *,
        unique: bool = False,
        presplit: bool = False,
    ) -> "ShardResult":
        """Shard DATABASE.COLLECTION, as the `shard` task does."""
        from shardlab.common.connections import APPLICATION_NAME, Namespace
        from shardlab.keys.shard_key import ShardKey
        from shardlab.sharding.collections import shard_collection

        namespace, shard_key = Namespace.parse(collection), ShardKey.parse(key)
        with self.client(appname=APPLICATION_NAME) as client:
            return shard_collection(
                client,
                namespace,
                shard_key,
                unique=unique,
                presplit=presplit,
                is_lab=self._lab_name is not None,
            )

    def logs(self, node: str, last: int | None = None) -> list[str]:
        state = self.state
        return list(runtime_of(state).log_lines(state.topology.node(node), last=last))

    @_with_own_hints
    def add_shard(self, *, wait: float = 0, progress: Progress = SILENT) -> "ShardAddition":
        """Start and register one more shard, then give the balancer up to `wait` seconds to fill it."""
        from shardlab.lifecycle.scaling import add_shard
        from shardlab.sharding.shard_addition import watch_inflow

        shard = add_shard(self._managed, progress)
        with self.client(socketTimeoutMS=_MOVE_MILLISECONDS) as client:
            return watch_inflow(client, shard, seconds=wait, progress=progress)

    @_with_own_hints
    def convert(
        self, *, config_members: int | None = None, routers: int = 1, progress: Progress = SILENT
    ) -> "ConversionResult":
        """Make a replica set the first shard of a cluster. `uri` then names the routers."""
        from shardlab.lifecycle.migration.convert import convert

        return convert(self._managed, read_spec(config_members=config_members, routers=routers), progress)

    @_with_own_hints
    def upgrade(
        self,
        mongo_version: str,
        *,
        image: str | None = None,
        bin_dir: Path | str | None = None,
        hold_fcv: bool = False,
        progress: Progress = SILENT,
    ) -> "UpgradeResult":
        """Restart each node in turn on a newer MongoDB, then raise the feature compatibility version."""
        from shardlab.lifecycle.migration.upgrade import upgrade

        wanted = read_spec(mongo_version=mongo_version, image=image, bin_dir=bin_dir)
        return upgrade(self._managed, wanted, hold_fcv=hold_fcv, progress=progress)

    @_with_own_hints
    def remove_shard(self, shard: str, *, progress: Progress = SILENT) -> "ShardRemoval":
        """Move everything off a shard, and only then remove its nodes."""
        from shardlab.lifecycle.scaling import delete_orphans_now, departure
        from shardlab.sharding.draining import Drain

        def delete_orphans(holder: str) -> None:
            delete_orphans_now(self.state, holder)

        with (
            departure(self._managed, shard, progress) as begin,
            self.client(socketTimeoutMS=_MOVE_MILLISECONDS) as client,
        ):
            return Drain(client, shard, self.shard_client, delete_orphans, progress).run(begin)

    def killed(self, target: str) -> AbstractContextManager[list[str]]:
        """SIGKILL a node, a replica set or a role such as "shard1:primary", for a `with` block.

        Like the other faults, it yields the names of the nodes, and they serve again after the block.
        """
        return self._fault("kill", target)

    def stopped(self, target: str) -> AbstractContextManager[list[str]]:
        """Shut down cleanly, for a `with` block. A primary hands over first."""
        return self._fault("stop", target)

    def paused(self, target: str) -> AbstractContextManager[list[str]]:
        """Freeze, for a `with` block. Connections stay open and get no answer."""
        return self._fault("pause", target)

    def isolated(self, target: str) -> AbstractContextManager[list[str]]:
        """Cut off the network, for a `with` block. Needs Docker."""
        return self._fault("isolate", target)

    def stepped_down(self, target: str) -> AbstractContextManager[list[str]]:
        """Make a primary hand over. The block starts once another member has taken its place."""
        return self._fault("stepdown", target)

    def _fault(self, fault: "Fault", target: str) -> AbstractContextManager[list[str]]:
        from shardlab.lifecycle.faults.injection import during

        return during(self._managed, fault, target)

    @_with_own_hints
    def heal(self, progress: Progress = SILENT) -> None:
        """Bring back every stopped, paused or isolated node, and wait until the cluster is ready."""
        from shardlab.lifecycle.starting.startup import make_ready
        from shardlab.lifecycle.temporary_changes import restore_settings

        with locked(self._managed, progress):
            restore_settings(make_ready(self.state, progress), progress)

    @_with_own_hints
    def save_snapshot(self, name: str, progress: Progress = SILENT) -> None:
        """Capture the whole cluster, which stops for the copy and then starts again."""
        from shardlab.lifecycle.snapshots import save_snapshot

        save_snapshot(self._managed, name, progress)

    @_with_own_hints
    def restore_snapshot(self, name: str, progress: Progress = SILENT) -> None:
        """Replace the cluster's data with a snapshot's, and start it."""
        from shardlab.lifecycle.snapshots import restore_snapshot

        restore_snapshot(self._managed, name, progress)

    @_with_own_hints
    def down(self, progress: Progress = SILENT) -> None:
        """Stop every node and keep the data."""
        from shardlab.lifecycle import shutdown

        shutdown.down(self._managed, progress)

    @_with_own_hints
    def destroy(self, progress: Progress = SILENT) -> None:
        """Remove the nodes, the data and the snapshots."""
        from shardlab.lifecycle import shutdown

        shutdown.destroy(self._managed, progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._throw_away:
            self.destroy()

    def __repr__(self) -> str:
        return f"Cluster({self.name!r})"
