"""Copying a new cluster's initial data into the cache, while it runs."""

import contextlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pymongo
from pymongo.errors import OperationFailure, PyMongoError

from shardlab.common.connections import Client
from shardlab.common.waiting import brief, side_by_side
from shardlab.errors import ShardlabError
from shardlab.lifecycle.data_copies import draft_in, export_members
from shardlab.lifecycle.deployment import access_to
from shardlab.lifecycle.starting.initial_data import discard_least_used
from shardlab.lifecycle.state import State
from shardlab.progress import Progress
from shardlab.topology.nodes import CONFIG_SET, Node

_CALL_SECONDS = 60
_REHEARSAL = "shardlab_rehearsal"


def capture(state: State, entry: Path, progress: Progress) -> None:
    """Copy a cluster that has just become ready. Failing to is no reason to fail `up`."""
    try:
        with (
            access_to(state).client(state.topology.router_nodes[0]) as router,
            pymongo.timeout(_CALL_SECONDS),
        ):
            side_by_side(lambda step: step(router), [_rehearse_sharding, _shard_sessions])
            router.config.mongos.delete_many({})  # Routers sign in again every ten seconds.
        with draft_in(entry.parent) as draft:
            with _writes_locked(state) as clients:
                if not all(
                    _is_untouched(clients[node.name]) for node in state.topology.members_of(CONFIG_SET)
                ):
                    return
                export_members(state, draft)
            if not entry.exists():
                draft.rename(entry)
        discard_least_used(entry.parent)
    except (OSError, PyMongoError, ShardlabError) as error:
        progress.warn(
            f"The next start will not be faster, as the initial data was not cached: {brief(error)}"
        )


def release_locks(state: State, running: Sequence[Node]) -> None:
    """A run that was killed while it copied leaves members locked against writes."""

    def unlock(node: Node) -> None:
        with contextlib.suppress(PyMongoError), access_to(state).client(node, timeoutMS=2000) as client:
            _unlock(client)

    side_by_side(unlock, [node for node in running if node.role != "router"])


def drop_rehearsal(state: State) -> None:
    with access_to(state).client(state.topology.router_nodes[0]) as router, pymongo.timeout(_CALL_SECONDS):
        if router.config.databases.find_one({"_id": _REHEARSAL}):
            router.drop_database(_REHEARSAL)


def _rehearse_sharding(router: Client) -> None:
    """A cluster's first shardCollection creates a dozen internal collections on every member."""
    router.admin.command("shardCollection", f"{_REHEARSAL}.collection", key={"_id": "hashed"})
    router.drop_database(_REHEARSAL)


def _shard_sessions(router: Client) -> None:
    """The servers would do this themselves at their next start, competing with the user's first commands."""
    router.admin.command("shardCollection", "config.system.sessions", key={"_id": 1})
    router.config.system.sessions.create_index("lastUse", name="lsidTTLIndex", expireAfterSeconds=1800)


@contextmanager
def _writes_locked(state: State) -> Iterator[dict[str, Client]]:
    """Files copied while every member is locked are what a power cut at that moment would have left."""
    access = access_to(state)
    with ExitStack() as stack:
        clients = {
            node.name: stack.enter_context(access.client(node, timeoutMS=_CALL_SECONDS * 1000))
            for node in state.topology.data_nodes
        }
        stack.callback(side_by_side, _unlock, clients.values())
        side_by_side(lambda client: client.admin.command("fsync", lock=True), clients.values())
        yield clients


def _unlock(client: Client) -> None:
    with contextlib.suppress(OperationFailure):  # Refused when it is not locked.
        client.admin.command("fsyncUnlock")


def _is_untouched(config_server: Client) -> bool:
    """An application that was waiting on the port may have got in first, and its data must not be cached."""
    places = (config_server.config.databases, config_server.config.settings, config_server.admin.system.users)
    return not any(place.find_one() for place in places)
