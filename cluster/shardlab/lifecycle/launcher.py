"""Launching nodes in dependency order, and noticing at once when one of them dies."""

import threading
import time
from collections.abc import Callable

from shardlab.errors import ShardlabError
from shardlab.lifecycle.deployment import runtime_of
from shardlab.lifecycle.state import State, cluster_hint
from shardlab.runtimes.exits import LOG_TAIL, explain_exit
from shardlab.topology.nodes import Node
from shardlab.waiting import side_by_side

_LIVENESS_INTERVAL = 0.3


class Launcher:
    def __init__(self, state: State, fill: Callable[[Node], None] | None = None) -> None:
        """`fill` puts a member's data in place; each member starts as soon as its own is there."""
        self._state = state
        self._fill = fill
        self._runtime = runtime_of(state)
        self._started: list[Node] = []
        self._next_look = 0.0
        self._looking = threading.Lock()

    def start_members(self, replica_set: str) -> None:
        members = self._state.topology.members_of(replica_set)

        def start_one(node: Node) -> None:
            if self._fill:
                self._fill(node)
            self._runtime.start([node])

        side_by_side(start_one, members)
        self._started += members

    def start_routers(self) -> None:
        self._runtime.start(self._state.topology.router_nodes)
        self._started += self._state.topology.router_nodes

    def check_alive(self) -> None:
        with self._looking:
            if time.monotonic() < self._next_look:
                return
            self._next_look = time.monotonic() + _LIVENESS_INTERVAL
        started = list(self._started)
        states = self._runtime.states(started)
        for node in started:
            if states[node.name].condition == "stopped":
                log = self._runtime.log_lines(node, last=LOG_TAIL)
                why = explain_exit(states[node.name].exit_code, log, self._state.folder)
                raise ShardlabError(
                    f"While starting, {node.name} {why}\n"
                    f"Full log: {cluster_hint(f'logs {node.name}', self._state.name)}"
                )
