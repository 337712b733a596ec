"""Temporary changes on a lab cluster: those that take its nodes to make or to undo. See common/changes.

Most commands pass through `undo_left_changes`, so the driver is loaded only when there is work.
"""

from typing import TYPE_CHECKING

from shardlab.common.changes.records import (
    Change,
    RunCommand,
    SetElectionTimeout,
    Step,
    address,
    recorded_changes,
    this_process,
)
from shardlab.common.waiting import wait_until
from shardlab.lifecycle.credentials import connection_string
from shardlab.lifecycle.deployment import access_to, runtime_of
from shardlab.lifecycle.older_files.notes import adopt_old_notes
from shardlab.lifecycle.state import State
from shardlab.progress import SILENT, Progress
from shardlab.topology.nodes import LOOPBACK, Node

if TYPE_CHECKING:
    from shardlab.common.connections import Client, Document

_SECONDS = 120
_START_BALANCER = RunCommand("admin", {"balancerStart": 1})


def suspend_balancer(state: State) -> None:
    """Until `restore_settings`. Returns once the round in progress has ended."""
    with _router_client(state) as client:
        if client.admin.command("balancerStatus")["mode"] != "off":
            _record(state, "the stop of the balancer", _START_BALANCER, this_process())
        client.admin.command("balancerStop", maxTimeMS=_SECONDS * 1000)


def election_timeout(state: State, replica_set: str) -> int:
    with _primary_client(state, replica_set) as client:
        return int(_configuration(client)["settings"]["electionTimeoutMillis"])


def borrow_election_timeout(state: State, replica_set: str, milliseconds: int) -> None:
    """Until `restore_settings`."""
    original = SetElectionTimeout(replica_set, election_timeout(state, replica_set))
    _record(state, f"the election timeout of {replica_set}", original, this_process())
    _set_election_timeout(state, SetElectionTimeout(replica_set, milliseconds))


def restore_settings(state: State, progress: Progress = SILENT) -> None:
    """On a cluster that serves, with its lock held: undo the two changes above, and all that was left."""
    adopt_old_notes(state)
    for change in changes_on(state):
        if change.identity == state.id:
            undo_change(state, change)
    undo_left_changes(state, progress)


def undo_left_changes(state: State, progress: Progress = SILENT) -> None:
    """Undo what dead commands left, as far as the nodes are running."""
    adopt_old_notes(state)
    if not (left := [change for change in changes_on(state) if change.is_left]):
        return
    states = runtime_of(state).states()
    running = {node.name for node in state.topology.nodes if states[node.name].condition == "running"}
    for change in left:
        # With a node down, a drop or a reconfiguration may wait for long.
        needed = _nodes_of(state, change) if change.in_memory else state.topology.nodes
        if all(node.name in running for node in needed):
            from shardlab.common.changes.undoing import LEFT_SECONDS, attempt

            if not attempt(change, lambda change: undo_change(state, change, LEFT_SECONDS), progress):
                return


def forget_changes(state: State) -> None:
    """For a cluster that is destroyed, whose ports the next one may get."""
    for change in changes_on(state):
        change.forget()


def changes_on(state: State) -> list[Change]:
    return [
        change for change in recorded_changes() if change.identity == state.id or _nodes_of(state, change)
    ]


def undo_change(state: State, change: Change, seconds: float = _SECONDS) -> None:
    import pymongo

    from shardlab.common.changes.undoing import is_elsewhere, perform, undoing

    nodes = _nodes_of(state, change)
    client = access_to(state).client(nodes[0]) if change.in_memory else _router_client(state)
    with client, undoing(change) as steps:
        if change.identity != state.id and is_elsewhere(client, change):
            return
        for step in steps:
            if isinstance(step, SetElectionTimeout):
                _set_election_timeout(state, step)
            else:
                with pymongo.timeout(seconds):
                    perform(client, step)


def _nodes_of(state: State, change: Change) -> list[Node]:
    hosts = {state.host, state.bind, LOOPBACK}
    return [
        node
        for node in state.topology.nodes
        if any(address(host, state.topology.ports.get(node.name)) in change.addresses for host in hosts)
    ]


def _record(state: State, what: str, step: Step, maker: str | None) -> None:
    """Known by the lab's own id, which outlasts its ports."""
    Change(what=what, undo=[step], addresses=[], identity=state.id, maker=maker).save()


def _set_election_timeout(state: State, wanted: SetElectionTimeout) -> None:
    from pymongo.errors import PyMongoError

    def in_force() -> bool:
        with _primary_client(state, wanted.replica_set) as client:
            configuration = _configuration(client)
            if configuration["settings"]["electionTimeoutMillis"] != wanted.milliseconds:
                configuration["settings"]["electionTimeoutMillis"] = wanted.milliseconds
                configuration["version"] += 1
                client.admin.command("replSetReconfig", configuration)
        return True

    if wanted.replica_set in state.topology.replica_sets:
        what = f"{wanted.replica_set} to change its election timeout"
        wait_until(in_force, what, seconds=_SECONDS, interval=0.25, retry_on=(PyMongoError,))


def _configuration(client: "Client") -> "Document":
    configuration: Document = client.admin.command("replSetGetConfig")["config"]
    return configuration


def _primary_client(state: State, replica_set: str) -> "Client":
    from shardlab.lifecycle.faults.elections import await_primary

    return access_to(state).client(await_primary(state, replica_set), socketTimeoutMS=_SECONDS * 1000)


def _router_client(state: State) -> "Client":
    from shardlab.common.connections import APPLICATION_NAME, connect

    return connect(connection_string(state), appname=APPLICATION_NAME)
