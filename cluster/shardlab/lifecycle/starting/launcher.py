"""Launching nodes, and noticing at once when one of them dies."""

from collections.abc import Callable, Collection, Sequence

from shardlab.common.hints import hint
from shardlab.errors import ShardlabError
from shardlab.lifecycle.deployment import runtime_of
from shardlab.lifecycle.state import State
from shardlab.runtimes.exits import LOG_TAIL, explain_exit
from shardlab.topology.nodes import Node


class NodeDiedError(ShardlabError):
    def __init__(self, cluster: str, node: str, why: str) -> None:
        self.node, self.cause = node, f"While starting, {node} {why}"
        super().__init__(f"{self.cause}\nFull log: {hint(f'logs {node}', cluster)}")


class Launcher:
    def __init__(
        self,
        state: State,
        inherited: Collection[Node] = (),
        prepare: Callable[[Sequence[Node]], None] = lambda nodes: None,
    ) -> None:
        """`inherited` nodes ran already. A killed `down` may be stopping them, so each gets a restart."""
        self._state = state
        self._runtime = runtime_of(state)
        self._inherited = set(inherited)
        self._prepare = prepare
        self._started: list[Node] = []

    def start_members(self, replica_set: str) -> None:
        self._start(self._state.topology.members_of(replica_set))

    def start_routers(self) -> None:
        self._start(self._state.topology.router_nodes)

    def check_alive(self) -> None:
        started = list(self._started)
        states = self._runtime.states(started)
        for node in started:
            if states[node.name].condition == "stopped":
                self._restart_or_explain(node, states[node.name].exit_code)

    def _start(self, nodes: Sequence[Node]) -> None:
        self._runtime.start(nodes)
        self._started += nodes

    def _restart_or_explain(self, node: Node, exit_code: int | None) -> None:
        if node in self._inherited:
            self._inherited.remove(node)
            self._prepare([node])
            self._runtime.start([node])
            return
        why = explain_exit(exit_code, self._runtime.log_lines(node, last=LOG_TAIL), self._state.folder)
        raise NodeDiedError(self._state.name, node.name, why)
