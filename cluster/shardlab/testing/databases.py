"""One database for each test. Its name tells the audit, and a reader of the logs, which test had it."""

import re
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import pymongo
from pymongo.database import Database
from pymongo.errors import InvalidOperation

from shardlab.cluster import Cluster
from shardlab.connections import Document
from shardlab.lifecycle.access import APPLICATION_NAME

_MAX_NAME = 63
_NAME = re.compile(r"lab_(ok_)?[0-9a-f]{12}_(\w*)")
# A transaction that a test left open holds its database for up to 90 s.
_DROP_SECONDS = 120
# Bounds the files that the servers keep open when tests end faster than their databases go.
_MAX_WAITING = 20


class Tenant(NamedTuple):
    test: str
    may_scatter: bool


def database_name(tenant: Tenant) -> str:
    test = re.sub(r"[^A-Za-z0-9]+", "_", tenant.test).strip("_")
    return f"lab_{'ok_' if tenant.may_scatter else ''}{uuid.uuid4().hex[:12]}_{test}"[:_MAX_NAME]


def tenant_of(database: str) -> Tenant | None:
    parts = _NAME.fullmatch(database)
    return Tenant(parts[2], may_scatter=bool(parts[1])) if parts else None


class Databases:
    """Hands them out, and drops each while the next test runs: a drop takes far longer than most tests."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._tests_client = cluster.client()
        # Named so that the audit passes over it.
        self.own_client = cluster.client(appname=APPLICATION_NAME)
        self._worker = ThreadPoolExecutor(max_workers=1, thread_name_prefix="shardlab-janitor")
        self._drops: list[Future[None]] = []

    def new(self, tenant: Tenant) -> Database[Document]:
        try:
            self._tests_client.admin.command("ping")
        except InvalidOperation:  # The application under an earlier test closed it.
            self._tests_client = self._cluster.client()
        return self._tests_client[database_name(tenant)]

    def discard(self, database: str) -> None:
        self._drops.append(self._worker.submit(self._drop, database))
        if len(self._drops) > _MAX_WAITING:
            self._drops.pop(0).result()

    def close(self, *, finish_drops: bool) -> None:
        """A cluster that is about to be destroyed needs no more drops."""
        self._tests_client.close()
        with self.own_client:
            self._worker.shutdown(wait=finish_drops, cancel_futures=not finish_drops)
            for drop in self._drops if finish_drops else ():
                drop.result()

    def _drop(self, database: str) -> None:
        with pymongo.timeout(_DROP_SECONDS):
            self.own_client.drop_database(database)
