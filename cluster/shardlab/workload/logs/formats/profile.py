"""An export of system.profile."""

from collections.abc import Iterable, Iterator

import msgspec

from shardlab.common.connections import Document
from shardlab.workload.logs.entries import MALFORMED, UNREADABLE, Entry, Notes
from shardlab.workload.logs.records import plain_numbers, time_of
from shardlab.workload.logs.server_reports import Report, ServerReports

GIVES_WAY = True  # Only a log tells which statements were in a transaction.


def recognises(record: Document) -> bool:
    return {"op", "ns", "ts"} <= record.keys() and not record.keys().isdisjoint(("millis", "command"))


def entries(records: Iterable[str], source: str, notes: Notes) -> Iterator[Entry]:
    server = ServerReports(source, notes, has_write_commands=False)
    for record in records:
        try:
            fields = msgspec.json.decode(plain_numbers(record))
            kind = "msg" if fields["op"] == "bulkWrite" else fields["op"]  # As the log names its statements.
            renamed = {"type": kind, "durationMillis": fields.get("millis", 0), "locks": None}
            report, time = msgspec.convert(fields | renamed, Report, strict=False), time_of(fields["ts"])
        except MALFORMED:
            notes.skipped[UNREADABLE] += 1
            continue
        for entry in server.take(report, time, "conn") or ():
            if entry.is_in_transaction:
                notes.warn(
                    f"{source}: a profile does not say which updates and deletes were in a transaction. "
                    "Unless a log of the same time is given too, the transactions lack them."
                )
            yield entry
    yield from server.finish()
