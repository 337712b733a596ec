"""What happened during a run, from the entries of the servers' logs. Pure, and one event at a time."""

import json
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

from msgspec.structs import replace

from shardlab.audit.catalog import CHANGING_COMMANDS
from shardlab.audit.failures import DOUBTFUL, FAILURE, sharding_reason
from shardlab.audit.repeats import likeness
from shardlab.common.connections import APPLICATION_NAME, Document
from shardlab.data.readers.json_values import unwrap_fields
from shardlab.workload.commands import OPERATION_COMMANDS, operations_in, pipeline_operation
from shardlab.workload.comments import as_label
from shardlab.workload.logs.application import is_drivers_own
from shardlab.workload.logs.entries import MALFORMED, STATEMENTS, WIDE_JOIN, Entry
from shardlab.workload.operation import Operation
from shardlab.workload.refusals import MOVES_TO_ANOTHER_SHARD

ALSO_READ = CHANGING_COMMANDS | {"createIndexes", "convertToCapped", "transaction", WIDE_JOIN}

# An entry waits behind so many others for what other servers have to say of it.
_WAITING = 1000
MAX_REMEMBERED = 2000
_SLOWEST_MOVE = timedelta(seconds=60)
UNMOVED = "a write that moves a document to another shard must be alone in its batch"
# A router's search for one document to write is a pipeline, which takes neither $where nor $near.
_NOT_IN_A_PIPELINE = "not allowed in this context"


class Refused(NamedTuple):
    """An operation that failed, by the server's word, because of sharding."""

    operation: Operation
    reason: str


class Doubtful(NamedTuple):
    """Writes of which some may have failed, for a reason that no server logged."""

    operations: list[Operation]


class FoundNothing(NamedTuple):
    """An update for which its shard had no document to look at."""

    operation: Operation


class UnseenWrite(NamedTuple):
    """A router logs a write without its statements, and no shard's log has told of this one."""

    operation: Operation  # With no filter.
    is_refused: bool


class WideJoin(NamedTuple):
    """A $lookup's query for one document, with that document's values, which went to several shards."""

    query: Operation


class LoggedCommand(NamedTuple):
    """One that changes collections or indexes, or any that was refused."""

    document: Document
    application: str = ""
    comment: str = ""
    refusal: str = ""


class ShardsReached(NamedTuple):
    """A read of shardlab's own, which shows how far a collection is spread."""

    collection: str
    shards: int


class TransactionEnd(NamedTuple):
    transaction: str
    shards: int
    commit: str | None  # The router's word, such as twoPhaseCommit. None if it was aborted.


Event = (
    Operation
    | Refused
    | Doubtful
    | FoundNothing
    | UnseenWrite
    | WideJoin
    | LoggedCommand
    | ShardsReached
    | TransactionEnd
)


@dataclass
class CommandHistory:
    events: Iterable[Event] = ()
    # Operations whose filter the server cut short, or that cannot be read. Known once the events have passed.
    unreadable: int = 0


def is_applications(entry: Entry) -> bool:
    if entry.name not in OPERATION_COMMANDS or entry.application == APPLICATION_NAME:
        return False
    return not ((entry.never_ran and _NOT_IN_A_PIPELINE not in entry.error_message) or is_drivers_own(entry))


def history_of(entries: Iterable[Entry]) -> CommandHistory:
    def events() -> Iterator[Event]:
        known: dict[Hashable, Operation] = {}
        for entry, refusal in _Settling().with_refusals(entries):
            try:
                if event := _event(entry, refusal, known):
                    yield event
            except MALFORMED:
                history.unreadable += 1

    history = CommandHistory(events())
    return history


class _Settling:
    """Whether an operation was refused may show only later: on another shard, or on the router."""

    def __init__(self) -> None:
        self._waiting: deque[Entry] = deque()
        self._refusals: dict[int, str] = {}  # By the id of a waiting entry.
        self._transactions: dict[tuple[str | None, object], None] = {}

    def with_refusals(self, entries: Iterable[Entry]) -> Iterator[tuple[Entry, str | None]]:
        waiting = self._waiting
        for entry in entries:
            if entry.name == "transaction":
                self._note_transaction(entry)
            if entry.name != FAILURE or not self._is_told(entry):
                waiting.append(entry)
            while len(waiting) > _WAITING:
                if self._is_unmoved(waiting[0]) and entry.time - waiting[0].time < _SLOWEST_MOVE:
                    break
                yield self._next()
        while waiting:
            yield self._next()

    def _next(self) -> tuple[Entry, str | None]:
        entry = self._waiting.popleft()
        refusal = self._refusals.pop(id(entry), None) or _reason_in(entry)
        return entry, UNMOVED if not refusal and self._is_unmoved(entry) else refusal

    def _is_told(self, failure: Entry) -> bool:
        """Whether an operation's own entry bears the failure, or now does."""
        name = next(iter(failure.envelope))
        # Times are in whole milliseconds.
        start = failure.time - timedelta(milliseconds=failure.command["milliseconds"] + 2)
        own = []
        for entry in reversed(self._waiting):
            if entry.time < start:
                break
            is_same = name in (entry.name, "bulkWrite") and entry.name in OPERATION_COMMANDS
            if is_same and entry.session == failure.session and entry.comment == failure.comment:
                own.append(entry)
        if any(entry.is_refused or _reason_in(entry) for entry in own):
            return True
        if len(own) == 1:
            self._refusals[id(own[0])] = failure.error_message
        return len(own) == 1

    def _note_transaction(self, summary: Entry) -> None:
        number = summary.envelope.get("lsid", {}).get("txnNumber", summary.envelope.get("txnNumber"))
        self._transactions[summary.session, number] = None
        if len(self._transactions) > 4 * _WAITING:
            del self._transactions[next(iter(self._transactions))]

    def _is_unmoved(self, entry: Entry) -> bool:
        """A router makes a transaction of such a write. In a batch it gives up instead, and logs nothing."""
        if (entry.copies or entry).error_code != MOVES_TO_ANOTHER_SHARD or "autocommit" in entry.envelope:
            return False
        number = entry.envelope.get("txnNumber")
        return number is not None and (entry.session, number) not in self._transactions


def _reason_in(entry: Entry) -> str | None:
    told = entry.copies or entry
    if told.error_code in (None, MOVES_TO_ANOTHER_SHARD):
        return None
    return sharding_reason(told.error_code, told.error_message)


def _event(entry: Entry, refusal: str | None, known: dict[Hashable, Operation]) -> Event | None:
    command = entry.command
    if entry.name in OPERATION_COMMANDS:
        return _of_operation(entry, refusal, known)
    if entry.name == FAILURE:
        return LoggedCommand(
            unwrap_fields(entry.envelope), entry.application, _comment(entry), entry.error_message
        )
    if entry.name == DOUBTFUL:
        sent = {"application": entry.application, "retryable": "txnNumber" in entry.envelope}
        operations = operations_in(unwrap_fields(entry.envelope), "", **sent)
        return Doubtful([replace(each, comment=_comment(entry)) for each in operations])
    if entry.name == "transaction":
        commit = command.get("commitType", "") if command.get("terminationCause") == "committed" else None
        shards = command.get("numParticipants", 0)
        return TransactionEnd(entry.transaction, shards, commit) if entry.transaction else None
    if entry.name == WIDE_JOIN:
        return _of_wide_join(entry) if entry.application != APPLICATION_NAME else None
    if entry.name in ALSO_READ and entry.seen_by == "router":
        return LoggedCommand(unwrap_fields(command), entry.application, _comment(entry))
    return None


def _of_operation(entry: Entry, refusal: str | None, known: dict[Hashable, Operation]) -> Event | None:
    if entry.application == APPLICATION_NAME and entry.seen_by == "router" and entry.name == "aggregate":
        return ShardsReached(entry.collection, entry.shards or 0)
    # What a client reads from a shard itself is not routed.
    if not (refusal or is_applications(entry)) or (
        entry.seen_by == "server" and entry.name not in STATEMENTS
    ):
        return None
    if entry.application == APPLICATION_NAME:
        return None
    if entry.is_truncated:
        raise ValueError("The server cut its filter short")
    if not entry.command:
        kind: Any = entry.name
        write = Operation(
            collection=entry.collection, kind=kind, application=entry.application, comment=_comment(entry)
        )
        return UnseenWrite(write, entry.is_refused or refusal is not None)
    operation = _operation(entry, known)
    if refusal:
        return Refused(operation, refusal)
    is_unmatched = entry.name == "update" and entry.effort and not entry.effort.examined
    return FoundNothing(operation) if is_unmatched and not operation.error_code else operation


def _operation(entry: Entry, known: dict[Hashable, Operation]) -> Operation:
    """The very same object for a repeat, so that it is read and routed only once."""
    envelope, told = entry.envelope, entry.copies or entry
    sent: dict[str, Any] = {"comment": _comment(entry)}
    if envelope and entry.name != "find" and entry.seen_by != "server":
        batch = envelope.get("updates") or envelope.get("ops") or ()  # A log gives only a long one's size.
        sent["batched"] = (batch if isinstance(batch, int) else len(batch)) > 1
        sent["retryable"] = "txnNumber" in envelope
    if told.error_code or entry.is_refused or entry.is_in_transaction:
        return replace(entry.operation(), **sent)
    shards = len(entry.copies.by_source) if entry.copies else entry.shards
    like = (likeness(entry), shards, repr(envelope.get("let")), *sent.values())
    if (operation := known.get(like)) is None:
        if len(known) > MAX_REMEMBERED:
            known.clear()
        operation = known[like] = replace(entry.operation(), **sent)
    return operation


def _comment(entry: Entry) -> str:
    """Also one that is no text, such as {"file": "app.js", "line": 3}."""
    given = entry.envelope.get("comment")
    return entry.comment or ("" if given in (None, "") else as_label(json.dumps(given, ensure_ascii=False)))


def _of_wide_join(entry: Entry) -> WideJoin:
    command = entry.command
    sent = unwrap_fields({"let": command["let"], "pipeline": command["pipeline"]})
    values = {name: one["$literal"] for name, one in sent["let"].items() if isinstance(one, dict)}
    query = pipeline_operation(
        entry.collection,
        sent["pipeline"],
        collation=command.get("collation"),
        options={"let": values},
        application=entry.application,
        comment=_comment(entry),
    )
    return WideJoin(query)
