"""An export of $queryStats: shapes and their counts, with no values."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from shardlab.common.connections import Document
from shardlab.workload.commands import OPERATION_COMMANDS
from shardlab.workload.logs.entries import (
    BUCKETS,
    MALFORMED,
    OTHER_COMMAND,
    SERVERS_OWN,
    UNREADABLE,
    Entry,
    Notes,
)
from shardlab.workload.logs.records import plain_numbers
from shardlab.workload.logs.server_reports import is_servers_own
from shardlab.workload.operation import Effort

_TIMELESS = datetime.min.replace(tzinfo=UTC)
_NEGATED = {"$eq": "$ne", "$in": "$nin"}


def recognises(record: Document) -> bool:
    return isinstance(record.get("key"), dict) and "queryShape" in record["key"]


def entries(records: Iterable[str], source: str, notes: Notes) -> Iterator[Entry]:
    notes.is_partial = True
    notes.kinds.add("query-stats")
    notes.warn(
        f"{source}: $queryStats has no values and no transactions, and versions before 9.0 leave out writes. "
        "9.0 counts only 1% of the operations by default. Add a log or a profile."
    )
    for record in records:
        try:
            entry = _entry(msgspec.json.decode(plain_numbers(record)))
        except MALFORMED:
            notes.skipped[UNREADABLE] += 1
            continue
        if entry.name not in OPERATION_COMMANDS:
            notes.skipped[OTHER_COMMAND] += entry.count
        elif is_servers_own(entry.collection) or BUCKETS in entry.collection:
            notes.skipped[SERVERS_OWN] += entry.count
        else:
            yield entry


def _entry(record: Document) -> Entry:
    key, metrics = record["key"], record["metrics"]
    metrics = metrics | metrics.get("queryExec", {})  # Later versions put them in groups.
    shape = key["queryShape"]
    name, place = str(shape["command"]), shape["cmdNs"]
    command = {name: ""} | shape
    for part in shape.keys() & {"filter", "query", "q"}:
        command[part] = _as_written(shape[part])
    if "pipeline" in shape:
        stages = shape["pipeline"]
        command["pipeline"] = [
            {"$match": _as_written(one["$match"])} if "$match" in one else one for one in stages
        ]
    count = _whole(metrics["execCount"])
    cpu, examined, keys, returned = (
        _whole(metrics.get(name, {}).get("sum", 0))
        for name in ("cpuNanos", "docsExamined", "keysExamined", "docsReturned")
    )
    effort = Effort(operations=count, cpu_seconds=cpu / 1e9, examined=examined, keys_examined=keys)
    effort.returned = returned
    # A counter only grows, so of two exports of it the later holds the earlier.
    counter = f"{key} {metrics.get('firstSeenTimestamp')}"
    return Entry(
        _TIMELESS,
        f"{place['db']}.{place.get('coll', '$cmd')}",
        name,
        command,
        {"counter": counter},
        application=str(key.get("client", {}).get("application", {}).get("name", "")),
        has_values=False,
        count=count,
        effort=effort,
    )


def _whole(number: Any) -> int:
    """mongosh may print a 64-bit integer as its two halves, each with a sign."""
    return max(0, int(number["low"] % 2**32 + (number["high"] << 32) if isinstance(number, dict) else number))


def _as_written(query: Document) -> Document:
    """The server spells {a: 1, b: {$ne: 2}} as an $and of two clauses, and $ne as a $not."""
    written: Document = {}
    for name, value in query.items():
        if name in ("$or", "$nor"):
            written[name] = [_as_written(clause) for clause in value]
        elif name == "$and":
            for clause in map(_as_written, value):
                _merge(written, clause)
        else:
            _merge(written, {name: _condition(value)})
    return written


def _condition(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if isinstance(inner := value.get("$not"), dict) and len(inner) == 1:
        operator, operand = next(iter(inner.items()))
        if operator in (*_NEGATED, "$exists"):
            return {_NEGATED.get(operator, operator): operand}
    if "$elemMatch" in value:
        return {"$elemMatch": _as_written(value["$elemMatch"])}
    return {name: operand for name, operand in value.items() if name != "$options"}


def _merge(written: Document, clause: Document) -> None:
    for name, value in clause.items():
        if name not in written:
            written[name] = value
        elif isinstance(value, dict) and not name.startswith("$") and written[name].keys().isdisjoint(value):
            written[name] |= value
        else:
            written.setdefault("$and", []).append({name: value})
