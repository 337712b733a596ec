"""Clusters that stay up between test runs. One run at a time has one, and finds it as it was when new."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
from filelock import BaseFileLock, FileLock, Timeout
from pymongo.errors import OperationFailure, PyMongoError

from shardlab.cluster import Cluster
from shardlab.common.connections import APPLICATION_NAME, Client
from shardlab.common.folders import home_folder
from shardlab.common.hints import hint
from shardlab.common.waiting import side_by_side
from shardlab.errors import ShardlabError
from shardlab.harness.lease import with_ci_profile
from shardlab.lifecycle.deployment import runtime_of
from shardlab.lifecycle.starting.new_cluster import plan_cluster
from shardlab.lifecycle.starting.ports import USUAL_PORTS, save_with_ports
from shardlab.lifecycle.state import cluster_folder, locked, read_state, write_whole
from shardlab.lifecycle.temporary_changes import undo_left_changes
from shardlab.progress import SILENT, Progress
from shardlab.topology.spec import check_name, read_spec

_SERVERS_DATABASES = {"admin", "config", "local"}
_DROP_MILLISECONDS = 60_000
# Long enough to send a drop, which the cluster then finishes by itself.
_SEND_MILLISECONDS = 30
_CHANGED_SETTINGS = {
    "$or": [{"_id": {"$ne": "balancer"}}, {"stopped": True}, {"activeWindow": {"$exists": True}}]
}


class _Notes(msgspec.Struct):
    cluster_id: str | None = None  # None while it is being made.
    when_new: str = ""
    run: str | None = None  # The one that has it, or that was killed with it.
    set_aside: bool = False  # It may hold another program's data, so no run has it again.


@dataclass(frozen=True)
class Claim:
    """The right to one kept cluster, until `release` or the end of this process."""

    name: str
    _lock: BaseFileLock

    @classmethod
    def take(cls, settings: Mapping[str, Any], name: str | None = None) -> "Claim":
        """Other settings give another name, and a run that overlaps another takes the next number."""
        spec = read_spec(**with_ci_profile(settings))
        if spec.port in USUAL_PORTS:
            raise ShardlabError(
                f"A kept cluster is emptied before each run, and other programs look for their own MongoDB "
                f"on port {spec.port}. Choose another --port, or leave it out."
            )
        first = name or f"kept-{_digest(spec)[:6]}"
        for number in count(1):
            free = check_name(first if number == 1 else f"{first}-{number}")
            path = _notes_file(free).with_suffix(".lock")
            path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(Timeout):
                (lock := FileLock(path, thread_local=False)).acquire(timeout=0)
                if not _is_set_aside(free):
                    break
                lock.release()
        return cls(free, lock)

    def release(self) -> None:
        self._lock.release()


def start_or_clean(name: str, settings: Mapping[str, Any], run: str, progress: Progress = SILENT) -> Cluster:
    """Under a claim. The first of a run's processes to ask does the work."""
    settings = with_ci_profile(settings)
    with locked(name, progress):
        notes = _notes_of(name)
        if notes and notes.run == run and notes.cluster_id:
            return Cluster.attach(name)
        if notes and notes.cluster_id and _has_been_cleaned(name, settings, notes, progress):
            _save(name, msgspec.structs.replace(notes, run=run))
            return Cluster(name)
        if notes:
            progress.say(f"Making {name!r} anew, since its nodes, users or settings have changed")
            Cluster(name).destroy()
        _save(name, _Notes())
        spec = read_spec(**settings)
        save_with_ports(plan_cluster(name, spec, None, progress), spec.port, usual=False)
        cluster = Cluster.up(name, progress=progress, **settings)
        with cluster.client(appname=APPLICATION_NAME) as client:
            _save(name, _Notes(cluster.state.id, _lasting_state(cluster, client, settings), run))
        return cluster


def hand_back(cluster: Cluster, run: str) -> bool:
    """Begin to drop the run's databases, so that the next run need not wait. False if it never had it."""
    try:
        notes = _notes_of(cluster.name)
    except ShardlabError:
        return False
    if notes is None or notes.run != run:
        return False
    with suppress(PyMongoError), cluster.client(appname=APPLICATION_NAME, timeoutMS=2000) as client:
        _end_sessions(client)
        side_by_side(lambda name: _begin_drop(cluster, name), _users_databases(client))
    _save(cluster.name, msgspec.structs.replace(notes, run=None))
    return True


def kept_note(name: str) -> str:
    lines = [f"Kept the cluster {name!r} for the next run. To remove it: {hint('destroy', name)}"]
    for other in (path.stem for path in _notes_file(name).parent.glob("*.json")):
        with suppress(ShardlabError):
            if (notes := _notes_of(other)) and notes.set_aside:
                lines.append(
                    f"{other!r} was kept on MongoDB's usual port, and may hold another program's data. It "
                    f"was stopped, and not emptied. To start it: {hint('up', other)}; to remove it: "
                    f"{hint('destroy', other)}"
                )
    return "\n".join(lines)


def _is_set_aside(name: str) -> bool:
    """An earlier release kept clusters on the usual port. One that is seen to be empty is destroyed."""
    try:
        notes = _notes_of(name)
    except ShardlabError:  # It is the user's own, which the run refuses when it starts.
        return False
    if notes is None or notes.set_aside:
        return notes is not None
    cluster = Cluster(name)
    if set(USUAL_PORTS).isdisjoint(cluster.state.topology.ports.values()):
        return False
    if notes.cluster_id is None or _is_seen_to_be_empty(cluster):
        cluster.destroy()
        return False
    cluster.down()
    _save(name, msgspec.structs.replace(notes, set_aside=True))
    return True


def _is_seen_to_be_empty(cluster: Cluster) -> bool:
    # While it is stopped, what answers on its port is someone else's server.
    if any(node.condition != "running" for node in runtime_of(cluster.state).states().values()):
        return False
    with suppress(PyMongoError), cluster.client(appname=APPLICATION_NAME, timeoutMS=10_000) as client:
        return not _users_databases(client)
    return False


def _end_sessions(client: Client) -> None:
    """A transaction that a run left open would hold up a drop for a minute."""
    with suppress(OperationFailure):  # The command may end its own session too.
        client.admin.command("killAllSessions", [])


def _begin_drop(cluster: Cluster, database: str) -> None:
    with (
        cluster.client(appname=APPLICATION_NAME, socketTimeoutMS=_SEND_MILLISECONDS) as client,
        suppress(PyMongoError),
    ):
        client.drop_database(database)


def _has_been_cleaned(name: str, settings: Mapping[str, Any], notes: _Notes, progress: Progress) -> bool:
    """False where more than its databases has changed: then a new cluster is surer than any repair."""
    cluster = Cluster(name)
    try:
        state = cluster.state
        if any(node.condition != "running" for node in runtime_of(state).states().values()):
            Cluster.up(name, progress=progress)
        undo_left_changes(state, progress)
        options = {"socketTimeoutMS": _DROP_MILLISECONDS, "serverSelectionTimeoutMS": 5000}
        with cluster.client(appname=APPLICATION_NAME, **options) as client:
            if _lasting_state(cluster, client, settings) != notes.when_new:
                return False
            _end_sessions(client)
            side_by_side(client.drop_database, _users_databases(client))
    except (PyMongoError, ShardlabError):
        return False
    return True


def _users_databases(client: Client) -> set[str]:
    return set(client.list_database_names()) - _SERVERS_DATABASES


def _lasting_state(cluster: Cluster, client: Client, settings: Mapping[str, Any]) -> str:
    """What tests may change that outlasts their databases."""
    state = cluster.state
    return _digest(
        [
            read_spec(**settings),
            (state.topology, state.software, state.generation),
            list(client.config.shards.find({}, {"tags": 1, "draining": 1}).sort("_id")),
            list(client.config.settings.find(_CHANGED_SETTINGS).sort("_id")),
            list(client.admin.system.users.find().sort("_id")),
            list(client.admin.system.roles.find().sort("_id")),
        ]
    )


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def _notes_of(name: str) -> _Notes | None:
    """None if there is no such cluster. One that the user made is refused, since all its data would go."""
    if (state := read_state(cluster_folder(name))) is None:
        return None
    with suppress(OSError, msgspec.DecodeError):
        notes = msgspec.json.decode(_notes_file(name).read_bytes(), type=_Notes)
        if notes.cluster_id == state.id or (notes.cluster_id is None and state.phase != "ready"):
            return notes
    raise ShardlabError(
        f"A cluster named {name!r} exists already, and --keep did not make it. It would lose its databases, "
        f"so use another name, or remove it: {hint('destroy', name)}"
    )


def _save(name: str, notes: _Notes) -> None:
    _notes_file(name).parent.mkdir(parents=True, exist_ok=True)
    write_whole(_notes_file(name), msgspec.json.encode(notes))


def _notes_file(name: str) -> Path:
    return home_folder() / "kept" / f"{name}.json"
