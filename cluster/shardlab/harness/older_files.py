"""Clusters that an earlier release kept on MongoDB's usual port, perhaps with other programs' data."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from pymongo.errors import PyMongoError

from shardlab.cluster import Cluster
from shardlab.common.connections import APPLICATION_NAME
from shardlab.common.hints import hint
from shardlab.errors import ShardlabError
from shardlab.harness.emptying import users_databases
from shardlab.harness.kept_notes import notes_of, save_notes
from shardlab.lifecycle.deployment import runtime_of
from shardlab.lifecycle.starting.ports import USUAL_PORTS


def is_set_aside(name: str) -> bool:
    """Such a cluster is stopped and never used again. One that is seen to be empty is destroyed."""
    try:
        notes = notes_of(name)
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
    save_notes(name, msgspec.structs.replace(notes, set_aside=True))
    return True


def _is_seen_to_be_empty(cluster: Cluster) -> bool:
    # While it is stopped, what answers on its port is someone else's server.
    if any(node.condition != "running" for node in runtime_of(cluster.state).states().values()):
        return False
    with suppress(PyMongoError), cluster.client(appname=APPLICATION_NAME, timeoutMS=10_000) as client:
        return not users_databases(client)
    return False


def reminders(notes_folder: Path) -> Iterator[str]:
    for name in (path.stem for path in notes_folder.glob("*.json")):
        with suppress(ShardlabError):
            if (notes := notes_of(name)) and notes.set_aside:
                yield (
                    f"{name!r} was kept on MongoDB's usual port, and may hold another program's data. It "
                    f"was stopped, and not emptied. To start it: {hint('up', name)}; to remove it: "
                    f"{hint('destroy', name)}"
                )
