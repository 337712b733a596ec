"""Steady writes and reads, one lane of each for every shard, all of them recorded."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from pymongo.errors import OperationFailure, PyMongoError, ServerSelectionTimeoutError

from shardlab.common.connections import Documents
from shardlab.common.waiting import wait_until
from shardlab.drills.history import Event, Read, ReadOutcome, Write, WriteOutcome

LANE = "lane"
_WRITE_INTERVAL = 0.04
_READ_INTERVAL = 0.1
# A lane goes on without an operation that hangs. Otherwise one stuck connection would pass for an outage.
_PATIENCE_SECONDS = 0.5
_STRAGGLER_SECONDS = 3
_RECOVERY_SECONDS = 120


class DrillLoad:
    """Lane N's documents have `lane: N`, and belong to `shards[N]`."""

    def __init__(self, documents: Documents, shards: Sequence[str]) -> None:
        self._documents, self._shards = documents, shards
        self._ids = itertools.count(1)
        self._writes: dict[int, Write] = {}
        self._reads: list[Read] = []
        self._latest: dict[int, Write] = {}
        self._operations: list[threading.Thread] = []
        self._stopping = threading.Event()
        self._began = time.monotonic()
        self.events: list[Event] = []
        self.seconds = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        lanes = [
            threading.Thread(target=self._repeat, args=(operation, lane, interval), daemon=True)
            for lane in range(len(self._shards))
            for operation, interval in ((self._write, _WRITE_INTERVAL), (self._read, _READ_INTERVAL))
        ]
        self._began = time.monotonic()
        try:
            for lane in lanes:
                lane.start()
            yield
        finally:
            self.seconds = self._now()
            self._stopping.set()
            deadline = time.monotonic() + _STRAGGLER_SECONDS
            for thread in itertools.chain(filter(threading.Thread.is_alive, lanes), self._operations):
                thread.join(max(0, deadline - time.monotonic()))

    def switch_to(self, documents: Documents) -> None:
        """As an application that is given another connection string."""
        self._documents = documents

    def note(self, what: str) -> Event:
        self.events.append(Event(round(self._now(), 2), what))
        return self.events[-1]

    def await_writes(self) -> None:
        """Until every shard has acknowledged a write that began after this call."""
        since, lanes = self._now(), range(len(self._shards))
        wait_until(
            lambda: all(lane in self._latest and self._latest[lane].began > since for lane in lanes),
            "every shard to acknowledge a write",
            seconds=_RECOVERY_SECONDS,
        )

    def recorded(self) -> tuple[list[Write], list[Read]]:
        return list(self._writes.copy().values()), self._reads.copy()

    def _now(self) -> float:
        return time.monotonic() - self._began

    def _repeat(self, operation: Callable[[int], None], lane: int, interval: float) -> None:
        while not self._stopping.is_set():
            due = time.monotonic() + interval
            thread = threading.Thread(target=operation, args=(lane,), daemon=True)
            thread.start()
            thread.join(_PATIENCE_SECONDS)
            if thread.is_alive():
                self._operations.append(thread)
            self._stopping.wait(due - time.monotonic())

    def _write(self, lane: int) -> None:
        number, shard, began = next(self._ids), self._shards[lane], self._now()
        # How it stays on record if no answer ever comes.
        self._writes[number] = Write(number, shard, began, began, "indeterminate", "NoAnswer")
        outcome: WriteOutcome = "acknowledged"
        problem = None
        try:
            # An increment shows a second application, which an insert's unique _id would hide.
            self._documents.update_one({LANE: lane, "_id": number}, {"$inc": {"applied": 1}}, upsert=True)
        except PyMongoError as error:
            # When a retry finds no server, the driver raises the first attempt's error and not this one.
            outcome = "failed" if isinstance(error, ServerSelectionTimeoutError) else "indeterminate"
            problem = _name_of(error)
        self._writes[number] = write = Write(number, shard, began, self._now(), outcome, problem)
        if outcome == "acknowledged":
            self._latest[lane] = write

    def _read(self, lane: int) -> None:
        if (latest := self._latest.get(lane)) is None:
            return
        began = self._now()
        outcome: ReadOutcome
        try:
            outcome = "found" if self._documents.find_one({LANE: lane, "_id": latest.id}) else "stale"
        except PyMongoError:
            outcome = "failed"
        self._reads.append(Read(self._shards[lane], began, self._now(), outcome))


def _name_of(error: PyMongoError) -> str:
    if isinstance(error, OperationFailure):
        return str((error.details or {}).get("codeName") or f"{type(error).__name__} {error.code}")
    return type(error).__name__
