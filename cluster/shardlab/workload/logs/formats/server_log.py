"""The JSON log of a mongod or a mongos, from 4.4 on."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

import msgspec

from shardlab.common.connections import Document
from shardlab.workload.logs.coverage import Switch
from shardlab.workload.logs.entries import NOT_AN_OPERATION, ONLY_SLOW, UNREADABLE, Entry, Notes
from shardlab.workload.logs.server_reports import Report, ServerReports

_OPERATION = "51803"
_TRANSACTION = 51805
# A router's assertion, at a level of detail that the audit turns on, is all it tells of a write it refuses.
_ASSERTION = 23074
_ASIDES = re.compile(rf'"id": ?(?:{_TRANSACTION}|{_ASSERTION})')
# It catches others again by itself, such as that a collation keeps it from choosing one shard.
_REFUSALS = re.compile(
    r"(?:ShardKeyNotFound|InvalidOptions): "
    r"(?:Failed to target|A single delete|A \{multi:false\}|Shard key cannot|Expected replacement)"
)


class LogTime(msgspec.Struct, gc=False):
    date: Annotated[datetime, msgspec.Meta(tz=True)] = msgspec.field(name="$date")


class _Line(msgspec.Struct, gc=False):
    t: LogTime
    id: int
    attr: Report
    ctx: str = "conn"
    svc: str = ""
    truncated: Any = None


class _Timed(msgspec.Struct):
    t: LogTime


class _Aside(msgspec.Struct):
    t: LogTime
    id: int
    ctx: str
    attr: Document


def recognises(record: Document) -> bool:
    return {"t", "msg"} <= record.keys() and "id" in record


def entries(records: Iterable[str], source: str, notes: Notes, *, is_router: bool = False) -> Iterator[Entry]:
    """Before 8.0, a router's log does not say whose it is until an operation has reached a shard."""
    server = ServerReports(source, notes, is_router=is_router)
    decode, others = msgspec.json.Decoder(_Line, strict=False).decode, 0
    period = notes.period
    for record in records:
        if _OPERATION in record:
            try:
                if (line := decode(record)).id == 51803:
                    if period and not period.start <= line.t.date <= period.end:
                        notes.skipped[ONLY_SLOW] += 1
                    elif found := server.take(line.attr, line.t.date, line.ctx, line.truncated, line.svc):
                        yield from found
                    continue
            except (ValueError, RecursionError):
                if re.search(rf'"id": ?{_OPERATION}\b', record):
                    notes.skipped[UNREADABLE] += 1
                    continue
        if notes.also and _ASIDES.search(record):
            yield from _aside(record, server)
        if '"slow' in record and (logs_all := server.coverage.note_settings(record)) is not None:
            with suppress(ValueError):
                notes.switches.append(Switch(msgspec.json.decode(record, type=_Timed).t.date, logs_all))
        if record[-1] == "}" or record.rstrip().endswith("}"):
            others += 1
        else:
            notes.skipped[UNREADABLE] += 1
    notes.skipped[NOT_AN_OPERATION] += others
    yield from server.finish()


def _aside(record: str, server: ServerReports) -> Iterator[Entry]:
    try:
        line = msgspec.json.decode(record, type=_Aside)
    except ValueError:
        return
    if line.id == _TRANSACTION:
        yield Entry(
            line.t.date, "", "transaction", line.attr, line.attr.get("parameters", {}), seen_by="router"
        )
    elif _REFUSALS.match(str(line.attr.get("error"))):
        server.note_refusal(line.ctx)
