"""What the application is doing: rates of operations from two readings, and the shapes that run."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from shardlab.common.connections import APPLICATION_NAME, Client, Document, Namespace
from shardlab.diagnosis.reading.counters import Served
from shardlab.workload.commands import operations_in, statement_operation
from shardlab.workload.shapes import shape_of

Reading = dict[Namespace, dict[str, Served]]

WATCH_SECONDS = 2
_POLL_SECONDS = 0.05
# A reading is itself an aggregate and, if mongos merges several shards' answers, a getMore.
_OWN_OPERATIONS = 2
# Below both of these a shard is idle: what little it does says nothing of where load would go.
_IDLE_OPERATIONS, _IDLE_BUSY = 20, 0.1


class Rate(NamedTuple):
    """Each second."""

    operations: float = 0
    busy: float = 0  # Seconds spent in operations.

    @property
    def is_idle(self) -> bool:
        return self.operations < _IDLE_OPERATIONS and self.busy < _IDLE_BUSY


Rates = dict[Namespace, dict[str, Rate]]


@dataclass
class RecentWork:
    """An idle cluster has one interval. A busy one has two, and a fault must show in both."""

    latest: Reading = field(default_factory=dict)
    intervals: list[Rates] = field(default_factory=list)
    # How often each shape was caught running, by shard and collection.
    shapes: dict[tuple[str, str], Counter[str]] = field(default_factory=dict)

    @property
    def is_idle(self) -> bool:
        return all(rate.is_idle for rates in self.intervals for rate in by_shard(rates).values())


def rates_between(before: Reading, after: Reading) -> Rates:
    def rate(first: Served, last: Served) -> Rate:
        seconds = max(_POLL_SECONDS, (last.at - first.at).total_seconds())
        # A restart starts the counters again.
        if (operations := last.operations - first.operations - _OWN_OPERATIONS) <= 0:
            return Rate()
        return Rate(operations / seconds, max(0, last.seconds - first.seconds) / seconds)

    return {
        name: {shard: rate(before[name][shard], last) for shard, last in now.items() if shard in before[name]}
        for name, now in after.items()
        if name in before
    }


def by_shard(rates: Rates) -> dict[str, Rate]:
    totals: dict[str, Rate] = {}
    for shards in rates.values():
        for shard, rate in shards.items():
            so_far = totals.get(shard, Rate())
            totals[shard] = Rate(so_far.operations + rate.operations, so_far.busy + rate.busy)
    return totals


def running_shapes(client: Client) -> dict[tuple[str, str], Counter[str]]:
    """Looks for `WATCH_SECONDS`. A shape is caught about as often as it takes time."""
    wanted = {"active": True, "command": {"$exists": True}, "appName": {"$ne": APPLICATION_NAME}}
    pipeline: list[Document] = [
        {"$currentOp": {"allUsers": True}},
        {"$match": wanted | {"ns": {"$not": {"$regex": r"^(admin|config|local)\.|^$"}}}},
        {"$project": {"shard": 1, "ns": 1, "op": 1, "command": 1}},
        {"$limit": 200},
    ]
    caught: dict[tuple[str, str], Counter[str]] = {}
    for _ in _for_seconds(WATCH_SECONDS):
        for running in client.admin.aggregate(pipeline):
            if shape := _shape(running):
                caught.setdefault((running["shard"], running["ns"]), Counter())[shape] += 1
    return caught


def _for_seconds(seconds: float) -> Iterator[None]:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        yield
        time.sleep(_POLL_SECONDS)


def _shape(running: Document) -> str | None:
    command, name = running["command"], running.get("ns", "")
    if running.get("op") == "insert":
        return "insert"
    with suppress(LookupError, TypeError, AttributeError, StopIteration):  # A long command is cut short.
        if "q" in command:
            operation = statement_operation(name, "update" if "u" in command else "delete", command)
        else:
            operation = operations_in(command, name.partition(".")[0])[0]
        return f"{operation.kind} {shape_of(operation.filter)}"
    return None
