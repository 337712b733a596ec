"""Capturing a run: each router records its clients' requests, and its replies, in a file.

What is needed to end a capture is kept in the cluster's folder, since under pytest-xdist one process begins
it and another ends it.
"""

import contextlib
import heapq
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

import msgspec
from pymongo.errors import OperationFailure, PyMongoError

from shardlab.audit.catalog import WatchedCatalog
from shardlab.audit.failures import ReplicaSetNames
from shardlab.audit.logged_failures import LOG_EVERYTHING, changes_logging, failures_in, present_logging
from shardlab.audit.traffic import Exchange, Recorded, Sender, exchanges_in
from shardlab.cluster import Cluster
from shardlab.common.changes.making import record
from shardlab.common.changes.records import RunCommand
from shardlab.common.connections import APPLICATION_NAME, Client
from shardlab.common.waiting import brief, side_by_side, wait_until
from shardlab.errors import DeadlineError, ShardlabError
from shardlab.lifecycle.deployment import runtime_of
from shardlab.lifecycle.state import locked, write_whole
from shardlab.lifecycle.temporary_changes import changes_on, undo_change, undo_left_changes
from shardlab.sharding.catalog import server_version
from shardlab.topology.command_lines import TRAFFIC_PREFIX
from shardlab.topology.nodes import Node
from shardlab.workload.refusals import Version

_STOP_SECONDS = 20
_LOG_SECONDS = 5
_LOGGING = "the logging of every operation"
_CHANGE = "the recording of every request"
_MAX_FILE_BYTES = 10**12  # The usual limit is 6 MB, at which older versions give up.
# The commands that start and stop a recording, and the field that names it: the newer spelling first.
_SPELLINGS = (
    ("startTrafficRecording", "stopTrafficRecording", "destination"),
    ("startRecordingTraffic", "stopRecordingTraffic", "filename"),
)


class _Beginning(msgspec.Struct, frozen=True):
    run: str
    catalog: str
    version: Version
    known: ReplicaSetNames = ReplicaSetNames()
    recordings: dict[str, Recorded] = {}  # By node.


@dataclass
class Captured:
    """The requests stay in the routers' files, so read them before the capture is cancelled."""

    cluster: Cluster
    beginning: _Beginning

    @property
    def version(self) -> Version:
        return self.beginning.version

    @property
    def known(self) -> ReplicaSetNames:
        return self.beginning.known

    def catalog(self) -> WatchedCatalog:
        """As it was at the start."""
        return WatchedCatalog.decode(self.beginning.catalog)

    def exchanges(self) -> Iterator[Exchange]:
        recordings = self.beginning.recordings
        sources = [self._recorded(name) for name in recordings]
        sources += [failures_in(self._logged(name)) for name in recordings if recordings[name].lacks_failures]
        return heapq.merge(*sources, key=lambda exchange: exchange.time)

    def _logged(self, name: str) -> Iterator[str]:
        state = self.cluster.state
        began, ended = (_mark(self.beginning.run, event) for event in ("began", "ended"))
        lines = runtime_of(state).log_lines(state.topology.node(name))
        for line in dropwhile(lambda line: began not in line, lines):
            if ended in line:
                return
            yield line
        raise ShardlabError(
            f"The audit is incomplete: {name}'s log lacks a part of the run. Its logging was changed, or "
            "Docker has rotated it: then raise Docker's max-size, or use --runtime native."
        )

    def _recorded(self, name: str) -> Iterator[Exchange]:
        state, is_whole = self.cluster.state, False
        files = runtime_of(state).traffic(state.topology.node(name), _file_name(self.beginning.run))
        recorded, last_mark = self.beginning.recordings[name], _mark(self.beginning.run, "ended")
        for exchange in exchanges_in(files, recorded):
            if not is_whole and recorded.lacks_failures and changes_logging(exchange):
                raise ShardlabError(
                    f"The audit is incomplete: a client changed what {name} logs, and this version of "
                    "MongoDB tells of failed commands only there. Try a run that does not."
                )
            is_whole = is_whole or exchange.command.get("comment") == last_mark
            yield exchange
        if not is_whole:
            raise ShardlabError(
                f"The audit is incomplete: {name} did not record the whole run. It was restarted, or its "
                "disk is full, or shardlab cannot read what this version of MongoDB records."
            )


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
            self._clear()
            for node in self._nodes():
                self._enable(node)
            recordings = side_by_side(self._start, self._nodes())
            with self._cluster.client(appname=APPLICATION_NAME) as client:
                is_sharded = bool(self._cluster.state.topology.router_nodes)
                catalog = WatchedCatalog.read(client) if is_sharded else WatchedCatalog()
                version = server_version(client)
            by_node = {node.name: recorded for node, recorded in zip(self._nodes(), recordings, strict=True)}
            beginning = _Beginning(self._run, catalog.encode(), version, self._known_names(), by_node)
            write_whole(self._file(), msgspec.json.encode(beginning))

    def end(self) -> Captured:
        """Call `cancel` once the result has been read."""
        if (beginning := self._beginning()) is None:
            raise ShardlabError(
                f"The audit is incomplete: it never began, or another one took over the cluster "
                f"{self._cluster.name!r} meanwhile. Give each audit a running cluster of its own."
            )
        if changed := {node.name for node in self._nodes()} ^ beginning.recordings.keys():
            raise ShardlabError(f"The audit is incomplete: {min(changed)} was added or removed meanwhile.")
        try:
            for node in self._nodes():
                with self._cluster.node_client(node.name) as client:
                    client.admin.command("ping", comment=_mark(self._run, "ended"))
                if beginning.recordings[node.name].lacks_failures:
                    self._await_log(node)
            self._stop()
        except PyMongoError as error:
            raise ShardlabError(f"The audit is incomplete: a node does not answer: {brief(error)}") from error
        return Captured(self._cluster, beginning)

    def cancel(self) -> None:
        """Stop recording, and delete what was recorded."""
        with locked(self._cluster.name):
            if self._beginning():
                self._clear()

    def _await_log(self, node: Node) -> None:
        """Docker hands over a container's output a moment late. A mark that never comes is reported later."""
        runtime, mark = runtime_of(self._cluster.state), _mark(self._run, "ended")

        def is_logged() -> bool:
            return any(mark in line for line in runtime.log_lines(node, last=1000))

        with contextlib.suppress(DeadlineError):
            wait_until(is_logged, f"the log of {node.name} to catch up", seconds=_LOG_SECONDS)

    def _clear(self) -> None:
        # A node that is down or gone has stopped recording anyway.
        with contextlib.suppress(PyMongoError, ShardlabError):
            self._stop()
        if stored := self._stored():
            for node in self._nodes():
                runtime_of(self._cluster.state).delete_traffic(node, _file_name(stored.run))
        self._file().unlink(missing_ok=True)

    def _stop(self) -> None:
        state = self._cluster.state
        for change in changes_on(state):
            if change.what in (_CHANGE, _LOGGING):
                try:
                    undo_change(state, change, _STOP_SECONDS)
                except OperationFailure:  # It had stopped already, which the missing last mark tells.
                    change.forget()

    def _enable(self, node: Node) -> None:
        """A node can record only if it was started with a folder for that, as older releases did not."""
        with self._cluster.node_client(node.name) as client:
            reply = client.admin.command("getParameter", trafficRecordingDirectory=1, check=False)
        if not reply.get("trafficRecordingDirectory"):
            with self._cluster.stopped(node.name):
                pass

    def _start(self, node: Node) -> Recorded:
        with self._cluster.node_client(node.name) as client:
            commands = client.admin.command("listCommands")["commands"]
            start, stop, naming = next((names for names in _SPELLINGS if names[0] in commands), _SPELLINGS[0])
            # The versions with the newer spelling are those that record no command that fails.
            lacks_failures = start == _SPELLINGS[0][0] and node.role == "router"
            if lacks_failures:
                self._log_everything(client)
            change = record(
                client, _CHANGE, RunCommand("admin", {stop: 1}), in_memory=True, maker=self._maker
            )
            try:
                client.admin.command(
                    {start: 1, naming: _file_name(self._run), "maxFileSize": _MAX_FILE_BYTES}
                )
            except OperationFailure as error:
                change.forget()
                raise ShardlabError(f"{node.name} cannot record its requests: {brief(error)}") from error
            client.admin.command("hello")  # Its reply tells the server's time, to which others are relative.
            return Recorded(node.port, _clients_of(client), lacks_failures)

    def _log_everything(self, router: Client) -> None:
        undo = (RunCommand("admin", command) for command in present_logging(router))
        record(router, _LOGGING, *undo, in_memory=True, maker=self._maker)
        for command in LOG_EVERYTHING:
            router.admin.command(command)
        router.admin.command("ping", comment=_mark(self._run, "began"))

    def _known_names(self) -> ReplicaSetNames:
        """Any member that is up can tell."""
        for node in self._cluster.state.topology.nodes:
            if node.role != "router" and not node.is_arbiter:
                with contextlib.suppress(PyMongoError), self._cluster.node_client(node.name) as member:
                    return ReplicaSetNames.read(member)
        raise ShardlabError(f"The audit cannot begin: no member of {self._cluster.name!r} answers.")

    def _nodes(self) -> list[Node]:
        """Those to which clients connect."""
        return [node for node in self._cluster.state.served.entrances if not node.is_arbiter]

    def _file(self) -> Path:
        return self._cluster.state.folder / "capture.json"

    def _beginning(self) -> _Beginning | None:
        """If the capture in progress is this one."""
        stored = self._stored()
        return stored if stored and stored.run == self._run else None

    def _stored(self) -> _Beginning | None:
        file = self._file()
        return msgspec.json.decode(file.read_bytes(), type=_Beginning) if file.exists() else None


def _clients_of(server: Client) -> dict[str, Sender]:
    listing = {"$currentOp": {"localOps": True, "idleConnections": True, "allUsers": True}}
    connections = (found for found in server.admin.aggregate([listing]) if "client" in found)
    return {found["client"]: Sender.of(found.get("clientMetadata", {})) for found in connections}


def _file_name(run: str) -> str:
    return TRAFFIC_PREFIX + run


def _mark(run: str, event: str) -> str:
    return f"shardlab audit {run} {event}"
