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


def recognises(record: Document) -> bool:
    return {"t", "msg"} <= record.keys() and "id" in record


def entries(records: Iterable[str], source: str, notes: Notes) -> Iterator[Entry]:
    server = ServerReports(source, notes)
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
        if '"slow' in record and (logs_all := server.coverage.note_settings(record)) is not None:
            with suppress(ValueError):
                notes.switches.append(Switch(msgspec.json.decode(record, type=_Timed).t.date, logs_all))
        if record[-1] == "}" or record.rstrip().endswith("}"):
            others += 1
        else:
            notes.skipped[UNREADABLE] += 1
    notes.skipped[NOT_AN_OPERATION] += others
    yield from server.finish()
