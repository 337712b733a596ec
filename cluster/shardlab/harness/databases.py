"""One database for each test."""

from concurrent.futures import Future, ThreadPoolExecutor

import pymongo
from pymongo.database import Database
from pymongo.errors import InvalidOperation

from shardlab.audit.tenants import Tenant, database_name
from shardlab.cluster import Cluster
from shardlab.common.changes.making import record
from shardlab.common.changes.records import Change, RunCommand
from shardlab.common.connections import APPLICATION_NAME, Document

# A transaction that a test left open holds its database for up to 90 s.
_DROP_SECONDS = 120
# Bounds the files that the servers keep open when tests end faster than their databases go.
_MAX_WAITING = 20


class Databases:
    """Hands them out, and drops each while the next test runs: a drop takes far longer than most tests."""

    def __init__(self, cluster: Cluster, *, is_borrowed: bool) -> None:
        """Any other cluster is destroyed or cleaned after the run, whatever becomes of these drops."""
        self._cluster = cluster
        self._is_borrowed = is_borrowed
        self._changes: dict[str, Change] = {}
        self._tests_client = cluster.client()
        # Named so that the audit passes over it.
        self.own_client = cluster.client(appname=APPLICATION_NAME)
        self._worker = ThreadPoolExecutor(max_workers=1, thread_name_prefix="shardlab-janitor")
        self._drops: list[Future[None]] = []
        self._discarded: list[str] = []

    def new(self, tenant: Tenant) -> Database[Document]:
        self._begin_drops()
        try:
            self._tests_client.admin.command("ping")
        except InvalidOperation:  # The application under an earlier test closed it.
            self._tests_client = self._cluster.client()
        name = database_name(tenant)
        if self._is_borrowed:
            drop = RunCommand(name, {"dropDatabase": 1})
            self._changes[name] = record(self.own_client, f"the test database {name}", drop)
        return self._tests_client[name]

    def discard(self, database: str) -> None:
        self._discarded.append(database)
        # Otherwise it waits for the next test, so that the end of the run never waits for a needless drop.
        if self._is_borrowed:
            self._begin_drops()

    def close(self) -> None:
        self._tests_client.close()
        with self.own_client:
            self._worker.shutdown(wait=self._is_borrowed, cancel_futures=not self._is_borrowed)
            for drop in self._drops if self._is_borrowed else ():
                drop.result()

    def _begin_drops(self) -> None:
        while self._discarded:
            self._drops.append(self._worker.submit(self._drop, self._discarded.pop()))
        while len(self._drops) > _MAX_WAITING:
            self._drops.pop(0).result()

    def _drop(self, database: str) -> None:
        with pymongo.timeout(_DROP_SECONDS):
            self.own_client.drop_database(database)
        if change := self._changes.pop(database, None):
            change.forget()
