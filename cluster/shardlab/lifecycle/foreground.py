"""A native cluster that lives as long as this process, and listens for others: what one container runs."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from msgspec.structs import replace

from shardlab.common.signals import uninterrupted
from shardlab.errors import ShardlabError
from shardlab.lifecycle.belongings import SEEDING_FILE
from shardlab.lifecycle.credentials import choose_login, ensure_secrets
from shardlab.lifecycle.deployment import runtime_of
from shardlab.lifecycle.shutdown import destroy, stop_nodes
from shardlab.lifecycle.starting.initial_data import cache_entry
from shardlab.lifecycle.starting.new_cluster import plan_cluster, refuse_differences
from shardlab.lifecycle.starting.ports import save_with_ports
from shardlab.lifecycle.starting.startup import up
from shardlab.lifecycle.state import (
    State,
    cluster_folder,
    locked,
    read_state,
    require_state,
    save_state,
    write_whole,
)
from shardlab.lifecycle.temporary_changes import restore_settings
from shardlab.progress import Progress
from shardlab.runtimes.exits import LOG_TAIL, explain_exit
from shardlab.runtimes.one_container import PORT
from shardlab.topology.nodes import ANY_ADDRESS, LOOPBACK, Node
from shardlab.topology.spec import Spec

# Just below the ports that members get.
_SETUP_PORT = 27099
_WATCH_SECONDS = 0.5


def is_first_start(name: str) -> bool:
    """Whether nothing is stored that a client has ever reached."""
    state = read_state(cluster_folder(name))
    return state is None or state.phase == "new" or (state.folder / SEEDING_FILE).exists()


@contextmanager
def serving(
    name: str,
    spec: Spec,
    progress: Progress,
    *,
    seed: Callable[[], object] | None = None,
    set_up: Callable[[], object] | None = None,
    is_relayed: bool = False,
) -> Iterator[State]:
    """GitLab and Testcontainers take an open port for a ready service, so it is shut during set-up.

    `seed` is for a first start. Unless it finishes, the cluster is removed.
    With `is_relayed`, the router stays on loopback, and the caller opens the port.
    """
    bind, port = spec.bind or ANY_ADDRESS, spec.port or PORT
    spec = replace(spec, bind=None, port=None)
    try:
        _remove_if_unfinished(name)
        with locked(name, progress):
            state = replace(_stored_or_new(name, spec, progress), bind=bind)
            choose_login(state, spec)
            ensure_secrets(state)
        is_laid_out = state.phase == "ready" or ((entry := cache_entry(state)) and entry.exists())
        if seed or set_up or not is_laid_out:
            if seed:
                write_whole(state.folder / SEEDING_FILE, b"")
            # Scripts written for the official image look for the usual port on localhost.
            _move_router(state, LOOPBACK, port if seed else _SETUP_PORT)
            up(name, spec, progress)
            if seed:
                seed()
                (state.folder / SEEDING_FILE).unlink()
            if set_up:
                set_up()
            state = require_state(name)
            stop_nodes(state, state.topology.router_nodes)
        with locked(name, progress):
            _move_router(state, *((LOOPBACK, _SETUP_PORT) if is_relayed else (bind, port)))
            state = up(name, spec, progress)
            restore_settings(state, progress)
        yield state
    finally:
        with uninterrupted():
            _remove_if_unfinished(name)
            if stored := read_state(cluster_folder(name)):
                stop_nodes(stored)


def _remove_if_unfinished(name: str) -> None:
    """It holds nothing but what the next start makes again, and its settings may be to blame."""
    if read_state(cluster_folder(name)) and is_first_start(name):
        destroy(name)


def watch(name: str) -> NoReturn:
    """Raise once a node has ended."""
    while True:
        time.sleep(_WATCH_SECONDS)
        if not _ended(require_state(name)):
            continue
        # A command such as `snapshot` or `remove-shard` may be stopping nodes, and holds the lock if so.
        with locked(name):
            state = require_state(name)
            for node, code in _ended(state):
                why = explain_exit(code, runtime_of(state).log_lines(node, last=LOG_TAIL), state.folder)
                raise ShardlabError(f"{node.name} {why}\nThe other nodes were stopped, and the data is kept.")


def _stored_or_new(name: str, spec: Spec, progress: Progress) -> State:
    if state := read_state(cluster_folder(name)):
        try:
            refuse_differences(state, spec)
        except ShardlabError as error:
            differences = [line for line in str(error).splitlines() if line.startswith("  ")]
            opening = "The volume holds a cluster that differs from what you asked for:"
            advice = "Nothing was changed. Leave out those settings, or use a new volume."
            raise ShardlabError("\n".join([opening, *differences, advice])) from None
        return state
    if spec.kind == "replica-set":
        raise ShardlabError("This image runs sharded clusters only: clients reach it through a router.")
    planned = plan_cluster(name, replace(spec, profile=spec.profile or "ci"), None, progress)
    return save_with_ports(planned, _SETUP_PORT)


def _move_router(state: State, bind: str, port: int) -> None:
    router = runtime_of(state).place(state.topology.router_nodes[0], port)
    save_state(replace(state, bind=bind, topology=state.topology.with_nodes([router])))


def _ended(state: State) -> list[tuple[Node, int | None]]:
    states = runtime_of(state).states()
    stopped = (node for node in state.topology.nodes if states[node.name].condition == "stopped")
    return [(node, states[node.name].exit_code) for node in stopped]
