"""Sharding a collection again after a test has dropped it, so that the tests go on running sharded."""

import contextlib
import threading
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import Any

from pymongo import monitoring
from pymongo.errors import PyMongoError

from shardlab.audit.wire import Message
from shardlab.cluster import Cluster
from shardlab.common.connections import APPLICATION_NAME, Namespace
from shardlab.errors import ShardlabError
from shardlab.harness.planned import apply_again
from shardlab.harness.spreading import shard_and_spread
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.plan_file import PlanFile

_CREATING = ("insert", "update", "findAndModify", "findandmodify", "createIndexes")
# How the names of the commands that take a collection away begin, and how far into a message they stand.
_REMOVING, _NAME_BYTES = (b"drop", b"renameCollection"), 40
# PyMongo reports the commands that do the restoring too, which must not wait for themselves.
_IS_RESTORING = ContextVar("is_restoring", default=False)


class Restorer(monitoring.CommandListener):
    """Acts just before the next write, which would have made the collection anyway, and holds that write up.

    Any sooner, a test's own `create_collection` would find it there. Any later would race with the test.
    It hears of commands from PyMongo in this process, or from a relay.
    """

    def __init__(self) -> None:
        self.ways: dict[str, Callable[[], object]] = {}  # To shard each DATABASE.COLLECTION.
        self._dropped: set[str] = set()
        self._restoring = threading.Lock()

    def follow(self, cluster: Cluster, plan: PlanFile, but: Collection[str] = ()) -> None:
        def shard(name: str) -> None:
            with cluster.client(appname=APPLICATION_NAME) as client:
                apply_again(client, plan, name, but)

        self.ways |= {name: partial(shard, name) for name, planned in plan.collections.items() if planned.key}

    def follow_keys(self, cluster: Cluster, keys: Mapping[Namespace, ShardKey]) -> None:
        def shard(namespace: Namespace) -> None:
            with cluster.client(appname=APPLICATION_NAME) as client:
                shard_and_spread(client, namespace, keys[namespace])

        self.ways |= {str(namespace): partial(shard, namespace) for namespace in keys}

    def forget(self, database: str) -> None:
        for collection in self._collections_in(database):
            del self.ways[collection]
            self._dropped.discard(collection)

    def before_message(self, request: Message) -> None:
        """Most requests are passed over without being decoded."""
        start = request.content[:_NAME_BYTES]
        if self._dropped or any(name in start for name in _REMOVING):
            command = request.document()
            self._before(command, command.get("$db", ""))

    def started(self, event: monitoring.CommandStartedEvent) -> None:
        if event.command and not _IS_RESTORING.get():
            self._before(event.command, event.database_name)

    def succeeded(self, event: monitoring.CommandSucceededEvent) -> None:
        pass

    def failed(self, event: monitoring.CommandFailedEvent) -> None:
        pass

    def _before(self, command: Mapping[str, Any], database: str) -> None:
        name = next(iter(command))
        collection = command[name] if name == "renameCollection" else f"{database}.{command[name]}"
        if name == "dropDatabase":
            self._dropped.update(self._collections_in(database))
        elif name in ("drop", "renameCollection") and collection in self.ways:
            self._dropped.add(collection)
        elif command.get("startTransaction"):
            self._restore(self._collections_in(database))
        elif "autocommit" in command:  # Sharding it now would abort the transaction, or wait for it.
            return
        elif name == "bulkWrite":
            self._restore([target["ns"] for target in command.get("nsInfo", ())])
        elif name in _CREATING:
            self._restore([collection])
        if name == "renameCollection":  # It has the name again, and the audit judges whether it has the key.
            self._dropped.discard(command.get("to", ""))

    def _restore(self, collections: list[str]) -> None:
        """In a thread, outside the application's `pymongo.timeout`. The audit tells if it did not work.

        A collection counts as dropped until it is sharded, so that other clients' writes wait too.
        """
        for collection in collections:
            if collection in self._dropped:
                with (
                    self._restoring,
                    ThreadPoolExecutor(1, initializer=partial(_IS_RESTORING.set, True)) as thread,
                ):
                    if collection in self._dropped:
                        with contextlib.suppress(ShardlabError, PyMongoError):
                            thread.submit(self.ways[collection]).result()
                        self._dropped.discard(collection)

    def _collections_in(self, database: str) -> list[str]:
        return [collection for collection in list(self.ways) if collection.startswith(f"{database}.")]
