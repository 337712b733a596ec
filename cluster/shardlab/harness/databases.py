"""An empty database for each test: an earlier test's, if that can be made as new, or else a new one."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import pymongo
from pymongo.database import Database
from pymongo.errors import InvalidOperation

from shardlab.audit.tenants import Tenant, database_name
from shardlab.cluster import Cluster
from shardlab.common.changes.making import record
from shardlab.common.changes.records import Change, RunCommand
from shardlab.common.connections import APPLICATION_NAME, Document
from shardlab.harness.emptying import Setup, empty, read_setup
from shardlab.harness.unfinished import Unfinished, has_ended, unfinished_work

# A transaction that a test left open holds its database for up to 90 s.
_DROP_SECONDS = 120
# These two bound the files that the servers keep open: for databases on their way out, and for spare ones.
_MAX_WAITING = 20
_MAX_SPARE = 10


class _Reusable(NamedTuple):
    name: str
    recipe: str
    when_new: Setup
    work_before: frozenset[Unfinished]  # What was unfinished when its last test began.


class Databases:
    """Hands them out, and drops each while a later test runs: a drop takes far longer than most tests."""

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
        self._in_use: dict[str, _Reusable] = {}
        self._spare: dict[str, _Reusable] = {}  # By recipe, and the longest unused first.

    def take(self, tenant: Tenant, prepare: Callable[[str], None], recipe: str | None) -> Database[Document]:
        """`prepare` sets up the new database of a given name. Tests with one `recipe` may reuse it."""
        self._begin_drops()
        try:
            self._tests_client.admin.command("ping")
        except InvalidOperation:  # The application under an earlier test closed it.
            self._tests_client = self._cluster.client()
        work = None if recipe is None else unfinished_work(self.own_client)
        if work is None:
            return self._tests_client[self._new(tenant, prepare)]
        recipe = f"{recipe} {tenant.may_scatter}"  # The name tells the audit whether its tests may scatter.
        when_new: Setup | None
        if spare := self._emptied_spare(recipe, work):
            name, when_new = spare.name, spare.when_new
        else:
            name = self._new(tenant._replace(test="reused"), prepare)
            when_new = read_setup(self.own_client[name])
        if when_new:
            self._in_use[name] = _Reusable(name, recipe, when_new, work)
        # The audit reads from this which test has the database now.
        self.own_client[name].command("ping", comment={"shardlab_test": tenant.label})
        return self._tests_client[name]

    def give_back(self, database: str) -> None:
        if reusable := self._in_use.pop(database, None):
            self._spare[reusable.recipe] = reusable
        else:
            self._discard(database)
        if len(self._spare) > _MAX_SPARE:
            self._discard(self._spare.pop(next(iter(self._spare))).name)

    def close(self) -> None:
        self._tests_client.close()
        for spare in self._spare.values():
            self._discard(spare.name)
        with self.own_client:
            self._worker.shutdown(wait=self._is_borrowed, cancel_futures=not self._is_borrowed)
            for drop in self._drops if self._is_borrowed else ():
                drop.result()

    def _emptied_spare(self, recipe: str, work: frozenset[Unfinished]) -> _Reusable | None:
        if not (spare := self._spare.pop(recipe, None)):
            return None
        is_left_alone = has_ended(self.own_client, spare.name, work - spare.work_before)
        if is_left_alone and empty(self.own_client[spare.name], spare.when_new):
            return spare
        self._discard(spare.name)
        return None

    def _new(self, tenant: Tenant, prepare: Callable[[str], None]) -> str:
        name = database_name(tenant)
        if self._is_borrowed:
            drop = RunCommand(name, {"dropDatabase": 1})
            self._changes[name] = record(self.own_client, f"the test database {name}", drop)
        try:
            prepare(name)
        except BaseException:
            self._discard(name)
            raise
        return name

    def _discard(self, database: str) -> None:
        self._discarded.append(database)
        # Otherwise it waits for the next test, so that the end of the run never waits for a needless drop.
        if self._is_borrowed:
            self._begin_drops()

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
