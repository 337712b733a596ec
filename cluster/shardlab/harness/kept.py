"""Clusters that stay up between test runs. One run at a time has one, and finds it as it was when new."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import msgspec
from filelock import BaseFileLock, FileLock, Timeout
from pymongo.errors import OperationFailure, PyMongoError

from shardlab import __version__
from shardlab.cluster import Cluster
from shardlab.common.connections import APPLICATION_NAME, Client
from shardlab.common.hints import hint
from shardlab.common.waiting import side_by_side
from shardlab.errors import ShardlabError
from shardlab.harness.emptying import empty, read_setup, users_databases
from shardlab.harness.kept_notes import KeptNotes, Prepared, notes_file, notes_of, save_notes
from shardlab.harness.lease import with_ci_profile
from shardlab.harness.older_files import is_set_aside, reminders
from shardlab.lifecycle.deployment import runtime_of
from shardlab.lifecycle.starting.new_cluster import plan_cluster
from shardlab.lifecycle.starting.ports import USUAL_PORTS, save_with_ports
from shardlab.lifecycle.state import locked
from shardlab.lifecycle.temporary_changes import undo_left_changes
from shardlab.progress import SILENT, Progress
from shardlab.topology.spec import check_name, read_spec

_DROP_MILLISECONDS = 60_000
# Long enough to send a drop, which the cluster then finishes by itself.
_SEND_MILLISECONDS = 30
_CHANGED_SETTINGS = {
    "$or": [{"_id": {"$ne": "balancer"}}, {"stopped": True}, {"activeWindow": {"$exists": True}}]
}


class RunPreparation(NamedTuple):
    """What a run does to its cluster first, such as applying a plan. One `recipe` gives one result."""

    recipe: str
    apply: Callable[[Cluster], None]

    @property
    def digest(self) -> str:
        """Another release may place the chunks in another way."""
        return _digest([self.recipe, __version__])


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
            path = notes_file(free).with_suffix(".lock")
            path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(Timeout):
                (lock := FileLock(path, thread_local=False)).acquire(timeout=0)
                if not is_set_aside(free):
                    break
                lock.release()
        return cls(free, lock)

    def release(self) -> None:
        self._lock.release()


def start_or_clean(
    name: str,
    settings: Mapping[str, Any],
    run: str,
    progress: Progress = SILENT,
    preparation: RunPreparation | None = None,
) -> Cluster:
    """Under a claim. The first of a run's processes to ask does the work."""
    settings = with_ci_profile(settings)
    with locked(name, progress):
        notes = notes_of(name)
        if notes and notes.run == run and notes.cluster_id:
            return Cluster.attach(name)
        recipe = preparation.digest if preparation else None
        cleaned = _cleaned(name, settings, notes, recipe, progress) if notes and notes.cluster_id else None
        if notes and not cleaned:
            progress.say(f"Making {name!r} anew, since its nodes, users or settings have changed")
            Cluster(name).destroy()
        notes, cluster = cleaned or _started(name, settings, progress), Cluster(name)
        if preparation and not notes.prepared:
            save_notes(name, notes)  # A preparation may fail half-way, and the next run then drops all.
            preparation.apply(cluster)
            notes.prepared = _prepared(cluster, settings, preparation)
        save_notes(name, msgspec.structs.replace(notes, run=run))
        return cluster


def _started(name: str, settings: Mapping[str, Any], progress: Progress) -> KeptNotes:
    save_notes(name, KeptNotes())
    spec = read_spec(**settings)
    save_with_ports(plan_cluster(name, spec, None, progress), spec.port, usual=False)
    cluster = Cluster.up(name, progress=progress, **settings)
    with cluster.client(appname=APPLICATION_NAME) as client:
        return KeptNotes(cluster.state.id, _lasting_state(cluster, client, settings))


def _prepared(cluster: Cluster, settings: Mapping[str, Any], preparation: RunPreparation) -> Prepared | None:
    with cluster.client(appname=APPLICATION_NAME) as client:
        databases = {}
        for database in users_databases(client):
            if not (setup := read_setup(client[database])):
                return None
            databases[database] = setup
        return Prepared(preparation.digest, _lasting_state(cluster, client, settings), databases)


def hand_back(cluster: Cluster, run: str) -> bool:
    """Begin to drop the run's databases, so that the next run need not wait. False if it never had it."""
    try:
        notes = notes_of(cluster.name)
    except ShardlabError:
        return False
    if notes is None or notes.run != run:
        return False
    with suppress(PyMongoError), cluster.client(appname=APPLICATION_NAME, timeoutMS=2000) as client:
        _end_sessions(client)
        side_by_side(lambda name: _begin_drop(cluster, name), _databases_to_drop(client, notes.prepared))
    save_notes(cluster.name, msgspec.structs.replace(notes, run=None))
    return True


def kept_note(name: str) -> str:
    kept = f"Kept the cluster {name!r} for the next run. To remove it: {hint('destroy', name)}"
    return "\n".join([kept, *reminders(notes_file(name).parent)])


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


def _cleaned(
    name: str, settings: Mapping[str, Any], notes: KeptNotes, recipe: str | None, progress: Progress
) -> KeptNotes | None:
    """The notes after cleaning: with `prepared` if the result of `recipe` is still there, and empty.

    None where more than its databases has changed: then a new cluster is surer than any repair.
    """
    cluster = Cluster(name)
    prepared = notes.prepared if notes.prepared and notes.prepared.recipe == recipe else None
    try:
        state = cluster.state
        if any(node.condition != "running" for node in runtime_of(state).states().values()):
            Cluster.up(name, progress=progress)
        undo_left_changes(state, progress)
        options = {"socketTimeoutMS": _DROP_MILLISECONDS, "serverSelectionTimeoutMS": 5000}
        with cluster.client(appname=APPLICATION_NAME, **options) as client:
            # A plan's zones last too, and suit only the same plan.
            if _lasting_state(cluster, client, settings) != (
                prepared.lasting_state if prepared else notes.when_new
            ):
                return None
            _end_sessions(client)
            if prepared and not all(
                empty(client[database], setup) for database, setup in prepared.databases.items()
            ):
                prepared = None
            side_by_side(client.drop_database, _databases_to_drop(client, prepared))
    except (PyMongoError, ShardlabError):
        return None
    return msgspec.structs.replace(notes, prepared=prepared)


def _databases_to_drop(client: Client, prepared: Prepared | None) -> set[str]:
    return users_databases(client) - set(prepared.databases if prepared else ())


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
