"""What each drill does to the cluster while the load runs. Healing is the runner's job."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from bson import MaxKey

from shardlab.cluster import Cluster
from shardlab.common.connections import Documents, Namespace
from shardlab.drills.load import LANE, DrillLoad
from shardlab.drills.settings import DrillName, DrillSettings
from shardlab.keys.shard_key import ShardKey
from shardlab.lifecycle import scaling
from shardlab.lifecycle.deployment import runtime_of
from shardlab.lifecycle.faults.elections import await_primary
from shardlab.lifecycle.faults.injection import Fault, inflict, mend
from shardlab.progress import Progress
from shardlab.sharding.chunks import move_range
from shardlab.sharding.rekeying.key_change import reshard
from shardlab.topology.nodes import CONFIG_SET, Node

_DONE: dict[Fault, str] = {"kill": "Killed", "pause": "Froze", "isolate": "Isolated"}


@dataclass
class Stage:
    cluster: Cluster
    # Opens the drill's collection as the application does, at the cluster's connection string of the moment.
    application: Callable[[], Documents]
    namespace: Namespace
    load: DrillLoad
    settings: DrillSettings
    shard: str
    progress: Progress

    def note(self, what: str) -> None:
        self.progress.say(f"{self.load.note(what).at:5.1f} s  {what}")

    def strike(self, fault: Fault, nodes: list[Node], described: str) -> None:
        inflict(self.cluster.state, fault, nodes)
        self.note(f"{_DONE[fault]} {', '.join(node.name for node in nodes)}, {described}")

    def hold(self) -> None:
        time.sleep(self.settings.hold)

    def await_successor(self, deposed: Node) -> None:
        successor = await_primary(self.cluster.state, self.shard, other_than=deposed)
        self.note(f"{successor.name} is the new primary")
        self.load.await_writes()


def _lose_primary(stage: Stage, fault: Fault) -> None:
    primary = await_primary(stage.cluster.state, stage.shard)
    stage.strike(fault, [primary], f"the primary of {stage.shard}")
    stage.await_successor(primary)
    stage.hold()


def _failover(stage: Stage) -> None:
    _lose_primary(stage, "kill")


def _partition(stage: Stage) -> None:
    if runtime_of(stage.cluster.state).can_isolate:
        _lose_primary(stage, "isolate")
    else:
        stage.progress.warn("A real network cut needs Docker. Here the primary is frozen instead.")
        _lose_primary(stage, "pause")


def _config_loss(stage: Stage) -> None:
    stage.strike("kill", stage.cluster.state.topology.members_of(CONFIG_SET), f"all of {CONFIG_SET}")
    stage.hold()


def _router_loss(stage: Stage) -> None:
    first, *others = stage.cluster.state.topology.router_nodes
    stage.strike("kill", [first], f"one of {len(others) + 1} routers" if others else "the only router")
    stage.hold()


def _scale_out(stage: Stage) -> None:
    """The last lane is the new shard's, and waits for it on the first."""
    last_lane = {LANE: len(stage.cluster.shard_names)}
    stage.note("Starting a new shard")
    shard = scaling.add_shard(stage.cluster.name)
    stage.note(f"Added {shard}")
    with stage.cluster.client() as client:
        move_range(client, stage.namespace, last_lane, {LANE: MaxKey()}, shard, is_lab=True)
    stage.note(f"Moved a range that is being written to {shard}")
    stage.load.await_writes()
    stage.hold()


def _rollback(stage: Stage) -> None:
    """The primary takes writes that nobody copies, then the others carry on without it."""
    state = stage.cluster.state
    primary = await_primary(state, stage.shard)
    secondaries = [member for member in state.topology.members_of(stage.shard) if member != primary]
    stage.strike("kill", secondaries, f"the secondaries of {stage.shard}")
    stage.hold()
    stage.strike("kill", [primary], "which alone has the latest writes")
    mend(state, secondaries)
    stage.await_successor(primary)


def _convert(stage: Stage) -> None:
    stage.note("Converting the replica set to a shard")
    stage.cluster.convert(progress=stage.progress)
    stage.load.switch_to(stage.application())
    stage.note("Converted: the load now goes through mongos")
    stage.load.await_writes()


def _upgrade(stage: Stage) -> None:
    version = str(stage.settings.to_version)
    stage.note(f"Upgrading to MongoDB {version}")
    stage.cluster.upgrade(version, hold_fcv=True, progress=stage.progress)
    stage.note(f"Every node runs {version}")
    stage.hold()
    stage.cluster.upgrade(version)
    stage.note("Raised the feature compatibility version")


def _reshard(stage: Stage) -> None:
    key = ShardKey.parse("_id:hashed")
    stage.note(f"Resharding to {key}")
    with stage.cluster.client() as client:
        reshard(client, stage.namespace, key, connect=stage.cluster.shard_client, progress=stage.progress)
    stage.note("Switched to the new key")
    stage.load.await_writes()


SCRIPTS: dict[DrillName, Callable[[Stage], None]] = {
    "failover": _failover,
    "partition": _partition,
    "config-loss": _config_loss,
    "router-loss": _router_loss,
    "scale-out": _scale_out,
    "rollback": _rollback,
    "convert": _convert,
    "upgrade": _upgrade,
    "reshard": _reshard,
}
