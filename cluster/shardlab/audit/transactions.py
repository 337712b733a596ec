"""Which of a run's transactions crossed shards. Pure."""

import msgspec

from shardlab.audit.history import TransactionEnd
from shardlab.audit.tenants import shared_name, tenant_of
from shardlab.workload.operation import Operation
from shardlab.workload.shapes import shape_of


class CrossShardTransaction(msgspec.Struct, kw_only=True):
    steps: list[str]
    commit: str  # MongoDB's word for how it commits. Only twoPhaseCommit writes to several shards.
    count: int = 0
    tests: list[str] = []


class WatchedTransactions(msgspec.Struct, kw_only=True):
    """Those that committed. Crossing shards is slow but not wrong, so it fails no audit."""

    count: int = 0
    cross_shard: int = 0
    crossing: list[CrossShardTransaction] = []


class TransactionTally:
    def __init__(self) -> None:
        # Each open transaction's distinct steps, in order, with their databases.
        self._open: dict[str, dict[str, str]] = {}
        self._committed = 0
        self._crossing: dict[tuple[str, ...], CrossShardTransaction] = {}

    def add_step(self, step: Operation) -> None:
        if step.transaction:
            name = f"{step.kind} {shared_name(step.collection)} {shape_of(step.filter)}"
            self._open.setdefault(step.transaction, {})[name] = step.database

    def end(self, end: TransactionEnd) -> None:
        if not (steps := self._open.pop(end.transaction, None)) or end.commit is None:
            return
        self._committed += 1
        if end.shards > 1:
            fresh = CrossShardTransaction(steps=list(steps), commit=end.commit)
            crossing = self._crossing.setdefault((end.commit, *steps), fresh)
            crossing.count += 1
            tenant = tenant_of(next(iter(steps.values())))
            if tenant and tenant.test not in crossing.tests:
                crossing.tests.append(tenant.test)

    def result(self) -> WatchedTransactions:
        found = sorted(self._crossing.values(), key=lambda one: -one.count)
        return WatchedTransactions(
            count=self._committed, cross_shard=sum(one.count for one in found), crossing=found
        )
