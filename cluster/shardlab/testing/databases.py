"""One database for each test. Its name tells the audit, and a reader of the logs, which test had it."""

import re
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import pymongo

from shardlab.connections import Client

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


class Janitor:
    """Drops databases while the next test runs: a drop takes every shard, and far longer than most tests."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._worker = ThreadPoolExecutor(max_workers=1, thread_name_prefix="shardlab-janitor")
        self._drops: list[Future[None]] = []

    def discard(self, database: str) -> None:
        self._drops.append(self._worker.submit(self._drop, database))
        if len(self._drops) > _MAX_WAITING:
            self._drops.pop(0).result()

    def finish(self) -> None:
        self._worker.shutdown()
        for drop in self._drops:
            drop.result()

    def abandon(self) -> None:
        """For a cluster that is about to be destroyed."""
        self._worker.shutdown(wait=False, cancel_futures=True)

    def _drop(self, database: str) -> None:
        with pymongo.timeout(_DROP_SECONDS):
            self._client.drop_database(database)
