"""What a runtime does. It stops where MongoDB's own set-up begins."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, ClassVar, Literal, Protocol

from shardlab.progress import Progress
from shardlab.topology.nodes import LOOPBACK, Node, Software, Topology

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
    # The engine that holds it. None for processes, and for a cluster whose engine was never noted.
    endpoint: str | None
    topology: Topology = field(default_factory=lambda: Topology([]))
    software: Software = field(default_factory=lambda: Software(""))
    auth: bool = False
    tls: bool = False
    bind: str = LOOPBACK
    # Each generation has data folders or volumes of its own, so that a restore can be switched to whole.
    generation: int = 1

    def software_of(self, node: Node) -> Software:
        return node.software or self.software

    @property
    def secrets_folder(self) -> Path:
        return self.folder / "secrets"


class Runtime(Protocol):
    """Every method may be repeated, and leaves alone a node that is already as asked."""

    # Completes "MongoDB 8.0 on ...".
    title: ClassVar[str]
    can_isolate: ClassVar[bool]

    def __init__(self, deployment: Deployment) -> None: ...

    @staticmethod
    def locate() -> tuple[str | None, str]:
        """The endpoint that a new cluster gets, and the host on which its published ports appear."""

    @staticmethod
    def choose_software(wanted: Software, progress: Progress, endpoint: str | None) -> Software:
        """Fetch it, and say exactly what it is. Own binaries need no version asked of them."""

    @staticmethod
    def leftovers(folder: Path) -> list[Deployment]:
        """What a cluster kept in `folder` may have made, for when its state is lost."""

    @staticmethod
    def reaches_members(endpoint: str | None) -> bool:
        """Whether this machine can use the addresses that a lone replica set's members give to clients."""

    def output_of(self, words: list[str]) -> str:
        """Run mongod or mongos with a command line on which it ends at once."""

    def place(self, node: Node, port: int) -> Node:
        """Give a new node its address, such that this machine finds it on `port`."""

    def ensure_software(self, software: Software, progress: Progress) -> None:
        """A stored cluster's binaries or image may have been cleared away since."""

    def states(self, nodes: Sequence[Node] | None = None) -> dict[str, NodeState]:
        """By name; of every node of the topology unless some are given."""

    def prepare(self, nodes: Sequence[Node]) -> None:
        """Make what the nodes need in order to start."""

    def start(self, nodes: Sequence[Node]) -> None:
        """Launch prepared nodes, without waiting for them to listen."""

    def shell_command(self, node: Node) -> str:
        """What `start` runs, as one would type it."""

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

    def traffic(self, node: Node, name: str) -> Iterator[IO[bytes]]:
        """The files of one recording of the node's traffic, in the order of their names."""

    def delete_traffic(self, node: Node, name: str) -> None:
        """A recording holds the clients' data."""

    def command_inside(self, node: Node, program: str, *variables: str) -> list[str] | None:
        """The words that run `program` beside the node, with these variables. None if it is not there."""

    def export_data(self, node: Node, archive: Path) -> None:
        """Write the data folder of a stopped or write-locked node as a .tar.gz."""

    def import_data(self, node: Node, archive: Path) -> None:
        """Fill the empty data folder of a prepared, stopped node."""

    def sync_data(self, node: Node) -> None:
        """Put imported data on disk, where the server takes it to be when it acknowledges a write."""

    def software_identity(self) -> str | None:
        """Changes whenever the server binaries do. None if that cannot be told."""

    def prune(self) -> None:
        """Remove nodes outside the topology and data of other generations."""

    def destroy(self) -> None:
        """Remove every node with its data, even those that the topology does not list."""
