"""Restarting nodes one at a time with a change, so that their replica set keeps a majority."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from shardlab.common.signals import uninterrupted
from shardlab.errors import ShardlabError
from shardlab.lifecycle.deployment import runtime_of
from shardlab.lifecycle.faults.elections import await_primary, step_down
from shardlab.lifecycle.faults.injection import mend
from shardlab.lifecycle.state import State, save_state
from shardlab.progress import Progress
from shardlab.topology.nodes import Node

Check = Callable[[State, Node], None]


def roll(
    state: State,
    changed: Sequence[Node],
    how: Callable[[Node], str],
    progress: Progress,
    check: Check = lambda state, node: None,
) -> State:
    """`changed` are routers, or members of one set. Its primary goes last, and hands over first."""
    pending = list(changed)
    while pending:
        replica_set = pending[0].replica_set
        primary = await_primary(state, replica_set) if replica_set else None
        node = min(pending, key=lambda member: primary is not None and member.name == primary.name)
        if primary and node.name == primary.name and _has_successor(state, primary):
            progress.say(f"{primary.name} handed over to {step_down(state, primary).name}")
        progress.say(f"Restarting {node.name} {how(node)}")
        with uninterrupted(progress):
            state = _restart_as(state, node, check)
        pending.remove(node)
    return state


def _restart_as(state: State, node: Node, check: Check) -> State:
    """The change is stored only while the node is stopped, so the state never disagrees with what runs.

    A node that cannot start with the change, or fails the check, is started as it was.
    """
    before = state.topology.node(node.name)
    runtime_of(state).stop([before])
    after = save_state(replace(state, topology=state.topology.with_nodes([node])))
    try:
        mend(after, [node])
        check(after, node)
    except ShardlabError:
        runtime_of(after).stop([node])
        mend(save_state(state), [before])
        raise
    return after


def _has_successor(state: State, primary: Node) -> bool:
    members = state.topology.members_of(str(primary.replica_set))
    return any(member.is_electable for member in members if member.name != primary.name)
