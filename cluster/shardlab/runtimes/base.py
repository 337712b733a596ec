"""What a runtime does. It stops where MongoDB's own set-up begins."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from shardlab.topology.nodes import Node, Topology

STOP_SECONDS = 30

Condition = Literal["running", "paused", "isolated", "stopped"]


@dataclass(frozen=True)
class NodeState:
    condition: Condition = "stopped"
    exit_code: int | None = None
    pid: int | None = None


@dataclass(frozen=True)
class Deployment:
    """All that a runtime needs to know of one cluster."""

    name: str
    id: str
    folder: Path
    topology: Topology
    # A Docker image, or the folder that holds mongod and mongos.
    software: str
    auth: bool
    tls: bool
    bind: str
    # Each generation has data folders or volumes of its own, so that a restore can be switched to whole.
    generation: int

    @property
    def secrets_folder(self) -> Path:
        return self.folder / "secrets"


class Runtime(Protocol):
    """Every method may be repeated, and leaves alone a node that is already as asked."""

    def states(self, nodes: Sequence[Node] | None = None) -> dict[str, NodeState]:
        """By name; of every node of the topology unless some are given."""

    def prepare(self, nodes: Sequence[Node]) -> None:
        """Make what the nodes need in order to start."""

    def start(self, nodes: Sequence[Node]) -> None:
        """Launch prepared nodes, without waiting for them to listen."""

    def stop(self, nodes: Sequence[Node]) -> None:
        """Shut down cleanly and wait. A node that takes over STOP_SECONDS is killed."""

    def kill(self, nodes: Sequence[Node]) -> None:
        """SIGKILL, and wait."""

    def pause(self, node: Node) -> None: ...

    def resume(self, node: Node) -> None: ...

    def isolate(self, node: Node) -> None:
        """Cut the node off from the other nodes and from the host."""

    def rejoin(self, node: Node) -> None: ...

    def log_lines(self, node: Node, *, last: int | None = None, follow: bool = False) -> Iterator[str]: ...

    def export_data(self, node: Node, archive: Path) -> None:
        """Write the data folder of a stopped or write-locked node as a .tar.gz."""

    def import_data(self, node: Node, archive: Path) -> None:
        """Fill the empty data folder of a prepared, stopped node."""

    def software_identity(self) -> str:
        """Changes whenever the server binaries do."""

    def prune(self) -> None:
        """Remove nodes outside the topology and data of other generations."""

    def destroy(self) -> None:
        """Remove every node with its data, even those that the topology does not list."""
