"""Inserting BSON in batches while the next ones are read, and accounting for every record."""

import time
from collections import Counter, deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import msgspec
from bson.raw_bson import RawBSONDocument
from pymongo import WriteConcern
from pymongo.errors import BulkWriteError, OperationFailure, PyMongoError

from shardlab.common.connections import Document, Documents
from shardlab.common.waiting import brief
from shardlab.data.readers.records import ProblemKind
from shardlab.sharding.schemas import NOT_ALLOWED

MAX_PROBLEMS_KEPT = 1000
_IN_FLIGHT = 2  # The server works on one batch while it waits for another to replicate.
_PATIENCE_SECONDS = 300

_KINDS: dict[int, ProblemKind] = {11000: "duplicate key", 10334: "too large", 15: "too large"}
# mongos reports a shard that failed as an error on each document, which may even so have been written.
_SHARD_FAILURES = frozenset(
    {6, 7, 50, 64, 82, 83, 89, 91, 133, 189, 202, 262, 9001, 10107, 11600, 11601, 11602, 13435, 13436}
)
# Refusals of the login, the collection, the write concern or the disk, which every record would meet.
_NO_RECORDS_FAULT = frozenset({*NOT_ALLOWED, 18, 20, 26, 73, 79, 100, 166, 391, 14031})


class WriteProblem(msgspec.Struct, frozen=True):
    """A record that was not written."""

    file: str
    line: int | None
    record: int
    kind: ProblemKind
    reason: str


@dataclass(frozen=True)
class Sink:
    """Where documents are inserted, and how."""

    collection: Documents
    in_order: bool = False
    unvalidated: bool = False
    raw_data: bool = False  # The documents are buckets, for a time series of MongoDB 9.0.

    def insert(self, documents: list[RawBSONDocument]) -> None:
        collection = self.collection
        if not collection.write_concern.acknowledged:
            collection = collection.with_options(write_concern=WriteConcern(w=1))
        if not self.raw_data:
            collection.insert_many(
                documents, ordered=False, bypass_document_validation=self.unvalidated or None
            )
            return
        # PyMongo's insert_many has no rawData.
        concern = (
            {"writeConcern": collection.write_concern.document} if collection.write_concern.document else {}
        )
        command = {"insert": collection.name, "documents": documents, "ordered": False, "rawData": True}
        reply = collection.database.command(command | concern)
        unreplicated = [reply["writeConcernError"]] if "writeConcernError" in reply else []
        if reply.get("writeErrors") or unreplicated:
            raise BulkWriteError(
                {"writeErrors": reply.get("writeErrors", []), "writeConcernErrors": unreplicated}
            )


@dataclass
class Batch:
    """Documents of one file, with the line and record number of each."""

    file: str
    documents: list[RawBSONDocument] = field(default_factory=list)
    places: list[tuple[int | None, int]] = field(default_factory=list)

    def halves(self) -> list["Batch"]:
        middle = len(self.documents) // 2
        return [
            Batch(self.file, self.documents[part], self.places[part])
            for part in (slice(middle), slice(middle, None))
        ]


@dataclass
class WriteCounts:
    written: int = 0
    unconfirmed: int = 0
    rejected: Counter[ProblemKind] = field(default_factory=Counter)
    problems: list[WriteProblem] = field(default_factory=list)
    stopped: str | None = None

    def reject(self, problem: WriteProblem) -> None:
        self.rejected[problem.kind] += 1
        if len(self.problems) < MAX_PROBLEMS_KEPT:
            self.problems.append(problem)

    def stop(self, reason: str) -> None:
        self.stopped = self.stopped or reason

    def add(self, other: "WriteCounts") -> None:
        self.written += other.written
        self.unconfirmed += other.unconfirmed
        self.rejected += other.rejected
        self.problems += other.problems[: MAX_PROBLEMS_KEPT - len(self.problems)]
        self.stopped = self.stopped or other.stopped


class Writer:
    """Call `finish` before reading `tally` for the last time."""

    def __init__(self) -> None:
        self.tally = WriteCounts()
        self.written = Counter[str]()  # By the sink's full name.
        self._deadline = 0.0
        self._threads = ThreadPoolExecutor(_IN_FLIGHT)
        self._pending: deque[tuple[Future[WriteCounts], Sink, int]] = deque()

    def write(self, sink: Sink, batch: Batch) -> None:
        if batch.documents:
            self._pending.append((self._threads.submit(_insert, sink, batch), sink, len(batch.documents)))
            self._deadline = time.monotonic() + _PATIENCE_SECONDS
        self._wait(leaving=0 if sink.in_order else _IN_FLIGHT)

    def finish(self) -> None:
        self._wait(leaving=0)
        self._threads.shutdown(wait=False)

    def _wait(self, leaving: int) -> None:
        while len(self._pending) > leaving:
            future, sink, count = self._pending[0]
            try:
                outcome = future.result(max(0, self._deadline - time.monotonic()))
            except TimeoutError:
                outcome = WriteCounts(
                    unconfirmed=count, stopped=f"MongoDB gave no answer in {_PATIENCE_SECONDS} s."
                )
            self._pending.popleft()
            self.tally.add(outcome)
            self.written[sink.collection.full_name] += outcome.written


def _insert(sink: Sink, batch: Batch) -> WriteCounts:
    try:
        sink.insert(batch.documents)
    except BulkWriteError as error:
        return account(batch, dict(error.details))
    except PyMongoError as error:
        if not isinstance(error, OperationFailure) or error.code in _SHARD_FAILURES:
            return WriteCounts(unconfirmed=len(batch.documents), stopped=f"MongoDB failed: {brief(error)}.")
        if error.code in NOT_ALLOWED and sink.unvalidated:
            return _insert(replace(sink, unvalidated=False), batch)
        if error.code in _NO_RECORDS_FAULT:
            return WriteCounts(stopped=f"MongoDB refused: {brief(error)}.")
        return _sift(sink, batch, error)
    return WriteCounts(written=len(batch.documents))


def _sift(sink: Sink, batch: Batch, error: OperationFailure) -> WriteCounts:
    """The server refuses a whole message, and writes none of it, for one record that it cannot parse."""
    tally = WriteCounts()
    if len(batch.documents) == 1:
        kind = _KINDS.get(error.code or 0, "refused")
        tally.reject(WriteProblem(batch.file, *batch.places[0], kind, brief(error)[:300]))
        return tally
    for half in batch.halves():
        if not tally.stopped:
            tally.add(_insert(sink, half))
    return tally


def account(batch: Batch, reply: Document) -> WriteCounts:
    """What became of each document of a batch that had errors."""
    tally = WriteCounts()
    messages: dict[int, str] = {}
    for error in reply["writeErrors"]:
        # The server blanks its messages once a reply has a megabyte of them.
        message = error.get("errmsg") or messages.get(error["code"], f"error {error['code']}")
        messages.setdefault(error["code"], message.partition(" dup key:")[0])
        if error["code"] in _SHARD_FAILURES:
            tally.unconfirmed += 1
            tally.stop(f"A shard failed: {message}.")
        else:
            line, record = batch.places[error["index"]]
            tally.reject(
                WriteProblem(batch.file, line, record, _KINDS.get(error["code"], "refused"), message[:300])
            )
    accepted = len(batch.documents) - len(reply["writeErrors"])
    if concern_errors := reply["writeConcernErrors"]:
        tally.unconfirmed += accepted
        tally.stop(f"The writes were not replicated: {concern_errors[0]['errmsg']}.")
    else:
        tally.written = accepted
    return tally
