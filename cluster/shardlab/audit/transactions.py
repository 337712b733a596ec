"""A run's transactions under the worst placement: which may cross shards, and what then goes wrong. Pure."""

from dataclasses import dataclass, field

import msgspec

from shardlab.audit.tenants import Tenancy, shared_name
from shardlab.workload.operation import Operation
from shardlab.workload.placement import NOWHERE, Place, WorstPlacement
from shardlab.workload.shapes import shape_of

_WRITES = ("insert", "update", "delete", "findAndModify")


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


@dataclass
class OpenTransaction:
    id: str
    steps: list[Operation] = field(default_factory=list)
    # Each collection that it made, with the write that made it. A command such as create has none.
    created: dict[str, Operation | None] = field(default_factory=dict)

    def commit(self, placement: WorstPlacement) -> str | None:
        """How it commits if it crosses shards, and None if it cannot cross them."""
        written = {placement.place_of(step) for step in self.steps if step.kind in _WRITES}
        written |= {placement.primary_of(collection) for collection in self.created}
        if _are_several(written):
            return "twoPhaseCommit"
        if _are_several(
            written | {placement.place_of(step) for step in self.steps if step.kind not in _WRITES}
        ):
            return "singleWriteShard" if written else "readOnly"
        return None


class TransactionTally:
    def __init__(self, tenancy: Tenancy) -> None:
        self._tenancy = tenancy
        self._committed = 0
        self._crossing: dict[tuple[str, ...], CrossShardTransaction] = {}

    def add(self, steps: list[Operation], commit: str | None) -> None:
        self._committed += 1
        if commit and steps:
            names = (f"{step.kind} {shared_name(step.collection)} {shape_of(step.filter)}" for step in steps)
            fresh = CrossShardTransaction(steps=list(dict.fromkeys(names)), commit=commit)
            crossing = self._crossing.setdefault((commit, *fresh.steps), fresh)
            crossing.count += 1
            if (test := self._tenancy.of(steps[0].database)) and test not in crossing.tests:
                crossing.tests.append(test)

    def result(self) -> WatchedTransactions:
        found = sorted(self._crossing.values(), key=lambda crossing: -crossing.count)
        crossed = sum(crossing.count for crossing in found)
        return WatchedTransactions(count=self._committed, cross_shard=crossed, crossing=found)


def _are_several(places: set[Place | None]) -> bool:
    return None in places or len(places - {NOWHERE}) > 1
