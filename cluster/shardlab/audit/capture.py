"""Capturing a run's operations: the servers log every one between two marks.

What is needed to end a capture is kept in the cluster's folder, since under pytest-xdist one process begins
it and another ends it.
"""

import contextlib
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile, filterfalse
from pathlib import Path

import msgspec
from pymongo.errors import PyMongoError

from shardlab.audit.catalog import WatchedCatalog
from shardlab.audit.failures import Failures, ReplicaSetNames
from shardlab.audit.history import ALSO_READ
from shardlab.cluster import Cluster
from shardlab.common.changes.making import record
from shardlab.common.changes.records import RunCommand
from shardlab.common.connections import APPLICATION_NAME, Client, Document
from shardlab.common.waiting import brief, side_by_side, wait_until
from shardlab.errors import ShardlabError
from shardlab.lifecycle.deployment import runtime_of
from shardlab.lifecycle.state import locked, write_whole
from shardlab.lifecycle.temporary_changes import changes_on, undo_change, undo_left_changes
from shardlab.sharding.catalog import server_version
from shardlab.topology.nodes import Node
from shardlab.workload.logs import entries as why
from shardlab.workload.logs.entries import Entry, Notes
from shardlab.workload.logs.formats import server_log
from shardlab.workload.logs.once import LogSource, each_once
from shardlab.workload.logs.records import lines_in
from shardlab.workload.refusals import Version

_LOG_SECONDS = 20
# A lab's servers share a clock, so their accounts of one operation lie close together.
_COMPARED = 2000
_CHANGE = "the logging of every operation"


def _logging(slow_milliseconds: int, share: float, entry_kilobytes: int, assertions: int) -> list[Document]:
    detail = {"assert": {"verbosity": assertions}}
    return [
        {"setParameter": 1, "maxLogSizeKB": entry_kilobytes, "logComponentVerbosity": detail},
        {"profile": 0, "slowms": slow_milliseconds, "sampleRate": share},
    ]


def _everything(node: Node) -> list[Document]:
    """By default an entry is cut at 10 KB. A router tells of some refusals only by an assertion."""
    return _logging(-1, 1, 2048, 3 if node.role == "router" else -1)


def _logging_of(client: Client) -> list[Document]:
    now = client.admin.command("getParameter", maxLogSizeKB=1, logComponentVerbosity=1)
    now |= client.admin.command("profile", -1)
    assertions = now["logComponentVerbosity"]["assert"]["verbosity"]
    return _logging(now["slowms"], now["sampleRate"], now["maxLogSizeKB"], assertions)


class _Beginning(msgspec.Struct, frozen=True):
    run: str
    catalog: str
    version: Version
    nodes: list[str] = []


@dataclass
class Captured:
    """The operations stay in the servers' logs, so read them before the cluster goes."""

    logs: dict[Node, Callable[[], Iterator[str]]]
    known: ReplicaSetNames
    catalog: WatchedCatalog  # As it was at the start.
    version: Version
    unreadable: int = 0  # Known once the entries have been read.

    def entries(self) -> Iterator[Entry]:
        notes = Notes(also=ALSO_READ, compared=_COMPARED)
        yield from each_once([LogSource("log", self._of(node, notes)) for node in self.logs], notes)
        self.unreadable = sum(notes.skipped[cause] for cause in (why.UNREADABLE, why.TRUNCATED, why.TOO_LONG))

    def _of(self, node: Node, notes: Notes) -> Iterator[Entry]:
        is_router = node.role == "router"
        failures = Failures(node.name, self.known, is_router=is_router)
        lines = lines_in(self.logs[node](), notes)
        if not is_router and any(other.role == "router" for other in self.logs):
            lines = filterfalse(_is_routed_read, lines)
        lines = failures.watching(lines)
        entries = server_log.entries(lines, node.name, notes, is_router=is_router)
        # A shard that coordinates a drop logs a transaction as a router would, and would be taken for one.
        return failures.among(entry for entry in entries if is_router or entry.seen_by != "router")


def _is_routed_read(line: str) -> bool:
    """Most of a shard's log, and the router's tells the same. A join's queries come from another shard."""
    start = line.find('"command":{"') + len('"command":{"')
    if line.startswith('aggregate"', start):
        return '"fromMongos":false' not in line and '"fromRouter":false' not in line
    return line.startswith(('find"', 'count"', 'distinct"', 'findAndModify"', 'getMore"'), start)


class Capture:
    """Processes that give the same `run` share one. `maker` is the process that will end it."""

    def __init__(self, cluster: Cluster, run: str | None = None, maker: str | None = None) -> None:
        self._cluster = cluster
        self._run = run or uuid.uuid4().hex
        self._maker = maker

    def begin(self) -> None:
        with locked(self._cluster.name):
            if self._beginning():
                return
            undo_left_changes(self._cluster.state)
            with self._cluster.client(appname=APPLICATION_NAME) as client:
                catalog = (
                    WatchedCatalog.read(client)
                    if self._cluster.state.topology.router_nodes
                    else WatchedCatalog()
                )
                names = [node.name for node in self._nodes()]
                beginning = _Beginning(self._run, catalog.encode(), server_version(client), names)
            write_whole(self._file(), msgspec.json.encode(beginning))
            side_by_side(self._mark_beginning, self._nodes())

    def end(self) -> Captured:
        try:
            if (beginning := self._beginning()) is None:
                raise ShardlabError(
                    f"The audit is incomplete: it never began, or another one took over the cluster "
                    f"{self._cluster.name!r} meanwhile. Give each audit a running cluster of its own."
                )
            nodes = self._nodes()
            if gone := set(beginning.nodes) - {node.name for node in nodes}:
                raise ShardlabError(f"The audit is incomplete: {min(gone)} was removed, and its log with it.")
            side_by_side(self._mark_end, nodes)
            member = next(node for node in nodes if node.role != "router")
            with self._cluster.node_client(member.name) as client:
                known = ReplicaSetNames.read(client)
        except PyMongoError as error:
            raise ShardlabError(f"The audit is incomplete: a node does not answer: {brief(error)}") from error
        finally:
            self.cancel()
        logs: dict[Node, Callable[[], Iterator[str]]] = {
            node: partial(self._between_marks, node) for node in nodes
        }
        return Captured(logs, known, WatchedCatalog.decode(beginning.catalog), beginning.version)

    def cancel(self) -> None:
        """Put the servers' logging back as it was."""
        with locked(self._cluster.name):
            if self._beginning():
                state = self._cluster.state
                for change in changes_on(state):
                    # A node that is down or gone has forgotten the change anyway.
                    with contextlib.suppress(PyMongoError, ShardlabError):
                        if change.what == _CHANGE:
                            undo_change(state, change, _LOG_SECONDS)
                self._file().unlink()

    def _mark_beginning(self, node: Node) -> None:
        with self._cluster.node_client(node.name) as client:
            undo = (RunCommand("admin", command) for command in _logging_of(client))
            record(client, _CHANGE, *undo, in_memory=True, maker=self._maker)
            for command in _everything(node):
                client.admin.command(command)
            client.admin.command("ping", comment=self._mark("began"))

    def _mark_end(self, node: Node) -> None:
        runtime = runtime_of(self._cluster.state)
        with self._cluster.node_client(node.name) as client:
            if _logging_of(client) != _everything(node):
                raise ShardlabError(
                    f"The audit is incomplete: {node.name} stopped logging every operation, because it is "
                    "new, was restarted, or had its logging changed. Try a run that does none of these."
                )

            def is_logged() -> bool:
                client.admin.command("ping", comment=self._mark("ended"))
                return any(self._mark("ended") in line for line in runtime.log_lines(node, last=1000))

            # Docker hands over a container's output a moment late.
            wait_until(is_logged, f"the log of {node.name} to catch up", seconds=_LOG_SECONDS)

    def _between_marks(self, node: Node) -> Iterator[str]:
        began, ended = self._mark("began"), self._mark("ended")
        lines = runtime_of(self._cluster.state).log_lines(node)
        for line in dropwhile(lambda line: began not in line, lines):
            if ended in line:
                return
            yield f"{line}\n"
        raise ShardlabError(
            f"The audit is incomplete: the start of {node.name}'s log has been rotated away. "
            "Raise Docker's log size (max-size), or use --runtime native."
        )

    def _nodes(self) -> list[Node]:
        topology = self._cluster.state.topology
        serving = (node for node in topology.nodes if node.role != "config" or topology.config_shard)
        return [node for node in serving if not node.is_arbiter]

    def _mark(self, event: str) -> str:
        return f"shardlab audit {self._run} {event}"

    def _file(self) -> Path:
        return self._cluster.state.folder / "capture.json"

    def _beginning(self) -> _Beginning | None:
        """If the capture in progress is this one."""
        file = self._file()
        stored = msgspec.json.decode(file.read_bytes(), type=_Beginning) if file.exists() else None
        return stored if stored and stored.run == self._run else None
