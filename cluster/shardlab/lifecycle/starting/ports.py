"""Choosing ports, and naming a busy one before a server dies of it."""

import contextlib
import errno
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path

from filelock import FileLock
from msgspec.structs import replace

from shardlab.common.folders import cache_folder
from shardlab.errors import ShardlabError
from shardlab.lifecycle.deployment import configured, runtime_of
from shardlab.lifecycle.state import State, read_state, save_state, stored_folders
from shardlab.topology.nodes import LOOPBACK, Node

USUAL_PORT = 27017
# Those of a router or a lone server, a shard and a config server. Other programs connect there unasked.
USUAL_PORTS = (USUAL_PORT, 27018, 27019)
# Below the ports that systems hand to outgoing connections. Blocks are tried in order, so that a cluster of
# one shape usually gets the same ports again, and with them its cached initial data.
_BLOCKS = range(27100, 32000, 20)


def save_with_ports(state: State, first_router: int | None = None, *, usual: bool = True) -> State:
    """Give new nodes their options and ports, and store the state before anyone else can choose.

    A new cluster that is to stay takes MongoDB's usual port if it is free, unless `usual` is off.
    """
    state = configured(state)
    register = cache_folder() / "clusters"
    register.mkdir(parents=True, exist_ok=True)
    with FileLock(register.with_suffix(".lock"), timeout=60):
        others = {*stored_folders(), *_registered_folders(register)} - {state.folder}
        claimed, ports = _ports_of(others), dict(state.topology.ports)
        router = (state.topology.router_nodes or state.topology.nodes)[0].name
        if first_router is not None:
            _check_asked_port(first_router, state, claimed)
            ports[router] = first_router
        elif (
            usual and not (ports or state.owner or USUAL_PORT in claimed) and _is_free(USUAL_PORT, state.bind)
        ):
            ports[router] = USUAL_PORT
        taken = {*claimed, *ports.values()}
        names = [node.name for node in state.topology.nodes if node.name not in ports]
        ports |= zip(names, _free_block(len(names), taken, state.bind), strict=True)
        runtime = runtime_of(state)
        placed = [
            runtime.place(node, ports[node.name]) for node in state.topology.nodes if not node.published
        ]
        saved = save_state(replace(state, topology=state.topology.with_nodes(placed)))
        # Stopped clusters in other homes have ports too. A link that dangles is a cluster that has gone.
        (register / state.id).unlink(missing_ok=True)
        (register / state.id).symlink_to(state.folder)
    return saved


def forget_ports(cluster_id: str) -> None:
    (cache_folder() / "clusters" / cluster_id).unlink(missing_ok=True)


def busy_nodes(state: State, nodes: Sequence[Node]) -> list[Node]:
    """Those of these stopped nodes whose port something else holds."""
    if state.host != LOOPBACK:
        return []
    return [
        node
        for node in nodes
        if not _is_free(node.published, state.bind if node.role == "router" else LOOPBACK)
    ]


def _check_asked_port(port: int, state: State, claimed: dict[int, str]) -> None:
    if port in claimed:
        raise ShardlabError(f"Port {port} belongs to the cluster {claimed[port]!r}. Choose another --port.")
    if state.host == LOOPBACK and not _is_free(port, state.bind):
        raise ShardlabError(
            f"Port {port} is in use. Choose another --port, or leave it out to get a free one."
        )


def _registered_folders(register: Path) -> Iterator[Path]:
    for link in register.iterdir():
        if link.exists():
            yield link.resolve()
        else:
            link.unlink(missing_ok=True)


def _ports_of(folders: set[Path]) -> dict[int, str]:
    owners: dict[int, str] = {}
    for folder in folders:
        with contextlib.suppress(ShardlabError, OSError):
            if state := read_state(folder):
                owners |= dict.fromkeys(state.topology.ports.values(), state.name)
    return owners


def _free_block(count: int, taken: set[int], address: str) -> range:
    for first in _BLOCKS:
        block = range(first, first + count)
        if taken.isdisjoint(block) and all(_is_free(port, address) for port in block):
            return block
    raise ShardlabError(f"No {count} ports in a row are free from {_BLOCKS.start} to {_BLOCKS.stop}.")


def _is_free(port: int, address: str) -> bool:
    for candidate in {LOOPBACK, address}:
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((candidate, port))
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    return False
                raise ShardlabError(f"Cannot listen on {candidate}:{port}: {error.strerror}.") from error
    return True
