"""Sharding a collection again after a test has dropped it, so that the server judges it too."""

import contextlib
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from pymongo import monitoring
from pymongo.errors import PyMongoError

from shardlab.cluster import Cluster
from shardlab.common.connections import APPLICATION_NAME
from shardlab.errors import ShardlabError
from shardlab.harness.planned import apply_again
from shardlab.sharding.plan_file import PlanFile

_WRITES = ("insert", "update", "findAndModify")


class Restorer(monitoring.CommandListener):
    """Acts just before the next write, which would have made the collection anyway, and holds that write up.

    Any sooner, a test's own `create_collection` would find it there. Any later would race with the test.
    """

    def __init__(self) -> None:
        self.ways: dict[str, Callable[[], object]] = {}  # To shard each DATABASE.COLLECTION.
        self._dropped: set[str] = set()

    def follow(self, cluster: Cluster, plan: PlanFile, but: Collection[str] = ()) -> None:
        def shard(name: str) -> None:
            with cluster.client(appname=APPLICATION_NAME) as client:
                apply_again(client, plan, name, but)

        self.ways |= {name: partial(shard, name) for name, each in plan.collections.items() if each.key}

    def forget(self, database: str) -> None:
        for collection in self._collections_in(database):
            del self.ways[collection]
            self._dropped.discard(collection)

    def started(self, event: monitoring.CommandStartedEvent) -> None:
        name = event.command_name
        collection = f"{event.database_name}.{event.command.get(name)}"
        if name == "dropDatabase":
            self._dropped.update(self._collections_in(event.database_name))
        elif name == "drop" and collection in self.ways:
            self._dropped.add(collection)
        elif collection in self._dropped and (name in _WRITES or "autocommit" in event.command):
            self._dropped.discard(collection)
            # A transaction would be aborted by it, or would keep it waiting.
            if "autocommit" not in event.command:
                self._restore(self.ways[collection])

    def succeeded(self, event: monitoring.CommandSucceededEvent) -> None:
        pass

    def failed(self, event: monitoring.CommandFailedEvent) -> None:
        pass

    def _restore(self, shard: Callable[[], object]) -> None:
        """In a thread, outside the application's `pymongo.timeout`. The audit tells if it did not work."""
        with ThreadPoolExecutor(1) as thread, contextlib.suppress(ShardlabError, PyMongoError):
            thread.submit(shard).result()

    def _collections_in(self, database: str) -> list[str]:
        return [collection for collection in list(self.ways) if collection.startswith(f"{database}.")]
