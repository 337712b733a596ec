"""What `run --record` writes: one line for each operation of an application's tests."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Annotated

import msgspec

from shardlab.common.connections import Document
from shardlab.workload.commands import OPERATION_COMMANDS, read_concern_of
from shardlab.workload.logs.entries import UNREADABLE, Entry, Notes

_FORMAT = 1
# What drivers and routers add to a command says nothing of the application, and may name its user.
_LEFT_OUT = ("lsid", "txnNumber", "autocommit", "startTransaction", "readConcern", "writeConcern", "comment")


class _RecordedLine(msgspec.Struct, omit_defaults=True):
    recording: int
    time: Annotated[datetime, msgspec.Meta(tz=True)]
    collection: str
    name: str
    command: Document
    transaction: int | None = None
    documents: int = 0
    read_concern: str | None = None  # Only on a transaction's first line.


def recognises(record: Document) -> bool:
    return record.get("recording") == _FORMAT


def entries(records: Iterable[str], source: str, notes: Notes) -> Iterator[Entry]:
    notes.is_partial = True  # Tests say nothing of how busy a server is.
    notes.kinds.add("recording")
    for record in records:
        try:
            line = msgspec.json.decode(record, type=_RecordedLine)
        except (ValueError, RecursionError):
            line = None
        if line is None or line.name not in {*OPERATION_COMMANDS, "abortTransaction"}:
            notes.skipped[UNREADABLE] += 1
            continue
        envelope: Document = {"let": line.command.get("let")}
        if line.transaction is not None:
            envelope |= {"lsid": {"id": {"$uuid": f"{source} {line.transaction}"}}, "autocommit": False}
        if line.read_concern:
            envelope |= {"startTransaction": True, "readConcern": {"level": line.read_concern}}
        yield Entry(line.time, line.collection, line.name, line.command, envelope, documents=line.documents)


def recorded_lines(recorded: Iterable[Entry]) -> Iterator[str]:
    numbers: dict[str, int] = {}
    for entry in recorded:
        whole = entry.command | ({"let": entry.envelope["let"]} if entry.envelope.get("let") else {})
        command = {name: value for name, value in whole.items() if name not in _LEFT_OUT and name[:1] != "$"}
        number = numbers.setdefault(entry.transaction, len(numbers) + 1) if entry.transaction else None
        level = read_concern_of(entry.envelope)
        line = _RecordedLine(
            _FORMAT, entry.time, entry.collection, entry.name, command, number, entry.documents, level
        )
        yield msgspec.json.encode(line).decode() + "\n"
