"""What one server reports of its work, in its log or its profile, as entries of operations."""

from datetime import datetime
from functools import lru_cache
from typing import Any

from msgspec import UNSET, Struct, UnsetType, field

from shardlab.common.connections import Document
from shardlab.workload.commands import OPERATION_COMMANDS
from shardlab.workload.logs import entries as why
from shardlab.workload.logs.coverage import Coverage
from shardlab.workload.logs.entries import (
    BUCKETS,
    REDACTED,
    RETRIED_ERRORS,
    STATEMENTS,
    Entry,
    Notes,
)
from shardlab.workload.logs.statements import Statements, statements_in
from shardlab.workload.operation import Effort

_OWN_PLACES = ("admin.$cmd", "config.", "local.")
_STATEMENT_TYPES = {"update": "update", "remove": "delete"}
_WRITES = (*STATEMENTS, "bulkWrite")
# A findAndModify has a field called update, so it comes first.
_NAMES = ("findAndModify", "findandmodify", *sorted(OPERATION_COMMANDS), "getMore", "abortTransaction")
# Only the statements that a $merge makes, one for each document, have this field.
_OF_MERGE = "upsertSupplied"
_FILTERS = frozenset({"filter", "query", "q", "pipeline", "writeCmd"})
_MAX_CURSORS = 50_000

_Found = list[Entry] | None


class _Present(Struct, gc=False):
    """Tells that a field is there, without the cost of reading it."""


class Report(Struct, gc=False, rename="camel"):
    type: str = "command"
    ns: str = ""
    app_name: str = ""
    command: Any = None
    originating_command: Any = None
    cursorid: Any = None
    n_shards: int | None = None
    ninserted: int | None = None
    err_code: int | None = None
    err_msg: str = ""
    is_from_user_connection: bool = True
    duration_millis: float = 0
    locks: _Present | UnsetType | None = UNSET  # Before 8.0, a mongos has none.
    cpu_nanos: float = 0
    docs_examined: int = 0
    keys_examined: int = 0
    nreturned: int = 0
    n_modified: int = 0
    n_upserted: int = 0
    ndeleted: int = 0
    has_upserted: bool = field(default=False, name="upsert")  # Before 5.0.

    def effort(self) -> Effort:
        upserted = self.n_upserted or int(self.has_upserted)
        return Effort(
            operations=1,
            cpu_seconds=self.cpu_nanos / 1e9,
            examined=self.docs_examined,
            keys_examined=self.keys_examined,
            returned=self.nreturned,
            written=(self.ninserted or 0) + self.n_modified + self.ndeleted + upserted,
            upserted=upserted,
        )


@lru_cache(maxsize=10_000)
def is_servers_own(collection: str) -> bool:
    """A time series' buckets are not, since a server may name them in place of the series."""
    name = collection.partition(".")[2]
    is_internal = name.startswith(("system.", "tmp.agg_out.", "enxcol_.")) and BUCKETS not in collection
    return is_internal or collection.startswith(_OWN_PLACES)


@lru_cache(maxsize=10_000)
def _collection(reported: str, given: str) -> tuple[str, bool]:
    """And whether it is the server's own. The reported name may be $cmd, or the collection under a view."""
    collection = reported if given == REDACTED else f"{reported.partition('.')[0]}.{given}"
    return collection, is_servers_own(collection)


class ServerReports:
    def __init__(self, source: str, notes: Notes, *, has_write_commands: bool = True) -> None:
        self._source = source
        self._notes = notes
        self._has_write_commands = has_write_commands
        self._statements = Statements(notes)
        self._is_router = False  # Before 8.0, a router's log tells so only once an operation reaches a shard.
        self._cursors: dict[object, None] = {}
        self.coverage = Coverage(notes.logs_all)

    def take(
        self, report: Report, time: datetime, connection: str, cut: Any = None, service: str = ""
    ) -> _Found:
        """`cut` is the log's note of where it cut the command. `service` is R for a router, from 8.0."""
        command = report.command
        if type(command) is not dict or not command or "$truncated" in command:
            if report.type != "insert":
                is_cut = type(command) is dict and command and not is_servers_own(report.ns)
                return self._skip(why.TRUNCATED if is_cut else why.OTHER_COMMAND)
            command = {"insert": None}
        if (name := next(iter(command))) not in OPERATION_COMMANDS or name == "update":
            name = next(iter(command := _name_first(command)))
        entry = Entry(
            time, report.ns, name, command, command, report.app_name, report.n_shards, report.err_code
        )
        entry.error_message = report.err_msg
        if service == "R" or (report.locks is UNSET and (self._is_router or report.n_shards is not None)):
            self._is_router, entry.seen_by = True, "router"
        else:
            entry.effort = report.effort()
        try:
            if report.type != "command" and (
                report.type in _STATEMENT_TYPES or (report.type == "msg" and str(command[name])[:1].isdigit())
            ):
                return self._statement(entry, report, connection, cut)
            if name in OPERATION_COMMANDS:
                return self._command(entry, report, connection, cut)
            return self._other(entry, report, connection, cut)
        except why.MALFORMED:
            return self._skip(why.UNREADABLE)

    def finish(self) -> list[Entry]:
        self._notes.is_partial |= self.coverage.is_partial
        self._notes.sample_rates |= self.coverage.sample_rates
        self._notes.kinds.add("slow-log" if self.coverage.has_only_slow else "full-log")
        if self.coverage.has_only_slow:
            self._notes.warn(
                f"{self._source} seems to hold only slow operations, which are no fair sample: the quick and "
                "frequent ones are missing. For some busy minutes, log all of them with "
                "db.setProfilingLevel(0, {slowms: -1}) on each server, and then set slowms back."
            )
        if self._is_router and self._statements.on_shard:
            self._notes.warn(
                f"{self._source} mixes the lines of a router and of a shard, so operations count twice. "
                "Give each server's log as a file of its own."
            )
        return self._statements.unpaired()

    def _statement(self, entry: Entry, report: Report, connection: str, cut: Any) -> _Found:
        if is_servers_own(entry.collection) or connection[:4] != "conn" or _OF_MERGE in entry.command:
            return self._skip(why.SERVERS_OWN)
        self.coverage.note_operation(entry.time, report.duration_millis)
        command = entry.command
        entry.name = _STATEMENT_TYPES.get(report.type, entry.name)
        entry.has_values = REDACTED not in (command.get("multi"), command.get("limit"))
        entry.documents = report.ninserted or 0
        if report.type == "msg" and "filter" in command:
            command["q"], command["u"] = command.pop("filter"), command.pop("updateMods", None)
        if entry.name != "insert":
            entry.is_truncated = "q" not in command or (bool(cut) and _has_lost_its_filter(command, cut))
        found = self._statements.hold(connection, entry)
        return found if self._has_write_commands else self._statements.unpaired()

    def _command(self, entry: Entry, report: Report, connection: str, cut: Any) -> _Found:
        command, name = entry.command, entry.name
        given = command[name]
        if given == REDACTED:
            entry.has_values = False
        entry.collection, is_internal = _collection(
            entry.collection, given if type(given) is str else REDACTED
        )
        if (is_internal and name != "bulkWrite") or connection[:4] != "conn":
            return self._skip(why.SERVERS_OWN)
        is_own = not report.is_from_user_connection
        if "$configTime" in command or "shardVersion" in command or (cut and self._statements.on_shard):
            self._statements.on_shard, entry.seen_by = True, "shard"
            is_own = is_own or (not cut and _is_step_of_another(command))
        elif "lsid" not in command:
            is_own = is_own or (not entry.application and _is_mirrored(command))
        if name in _WRITES:
            self._statements.is_sampled = self.coverage.sample_rate < 1
            return self._statements.of_command(connection, entry, is_cut=bool(cut), is_own=is_own)
        if report.cursorid is not None:
            self._remember(report.cursorid)
        # From 9.0 on, a command reaches a time series' buckets under the series' own name, with `rawData`.
        is_on_buckets = BUCKETS in entry.collection or command.get("rawData") is True
        if is_own or (is_on_buckets and not (name == "insert" and entry.seen_by == "shard")):
            return self._skip(why.SERVERS_OWN)
        if entry.error_code in RETRIED_ERRORS:
            return self._skip(why.RETRIED)
        if name == "insert":
            entry.collection = entry.collection.replace(BUCKETS, ".", 1)
            entry.documents = report.ninserted or 0
        elif cut:
            entry.is_truncated = _has_lost_its_filter(command, cut)
        self.coverage.note_operation(entry.time, report.duration_millis)
        return [entry]

    def _other(self, entry: Entry, report: Report, connection: str, cut: Any) -> _Found:
        name, command, origin = entry.name, entry.command, report.originating_command
        # From 7.1 on, a router that writes one document without its key first asks every shard for it.
        if name == "_clusterQueryWithoutShardKey":
            self._is_router, entry.seen_by, entry.effort = True, "server", None
            if cut and _has_lost_its_filter(command, cut):
                return self._skip(why.TRUNCATED)
            entry.envelope = command["writeCmd"]
            if statements := statements_in(entry):
                return self._statements.hold(connection, statements[0], unless_held=True)
        if name == "abortTransaction":
            if report.locks is UNSET or "$client" in command:
                entry.seen_by = "shard" if "$client" in command else "router"
            return [entry]
        is_plain = entry.application and (report.ns == "admin.$cmd" or not is_servers_own(report.ns))
        if name != "getMore" or is_servers_own(report.ns):
            is_own = name.startswith(("_", "repl")) or (is_servers_own(report.ns) and not is_plain)
            return self._skip(why.SERVERS_OWN if is_own else why.OTHER_COMMAND)
        cursor = report.cursorid or command[name]
        if not origin or next(iter(origin := _name_first(origin))) not in ("find", "aggregate"):
            return self._skip(why.GET_MORE)
        entry.name, entry.command, entry.envelope = next(iter(origin)), origin, origin
        cut = cut and {"command": cut.get("originatingCommand")}
        if cursor in self._cursors:
            self._skip(why.GET_MORE)
            return self._later_batch(entry, cut) if self._notes.wants_parts and entry.effort else None
        # The first batch was too quick for the log, or came before its start.
        self._remember(cursor)
        return self._command(entry, report, connection, cut)

    def _later_batch(self, entry: Entry, cut: Any) -> _Found:
        command, given = entry.command, entry.command[entry.name]
        entry.has_values = given != REDACTED
        entry.collection, _ = _collection(entry.collection, given if type(given) is str else REDACTED)
        if "$configTime" in command or "shardVersion" in command:
            entry.seen_by = "shard"
            if _is_step_of_another(command):
                return None
        return None if cut and _has_lost_its_filter(command, cut) else [entry.as_part()]

    def _remember(self, cursor: object) -> None:
        self._cursors[cursor] = None
        if len(self._cursors) > 2 * _MAX_CURSORS:
            self._cursors = dict.fromkeys(list(self._cursors)[_MAX_CURSORS:])

    def _skip(self, reason: str) -> _Found:
        self._notes.skipped[reason] += 1
        return None


def _name_first(command: Document) -> Document:
    """A tool may have put the fields in another order."""
    name = next((known for known in _NAMES if known in command), next(iter(command)))
    return {name: None} | command


def _has_lost_its_filter(command: Document, cut: Document) -> bool:
    if not (where := cut.get("command")):
        return False
    fields = where.get("truncated", where)  # Older servers have no such level.
    return not _FILTERS.isdisjoint(fields) or _FILTERS.isdisjoint(command)


def _is_step_of_another(command: Document) -> bool:
    """A shard's share of a join, a merge, a migration, or a write that a router does in steps."""
    if "$client" not in command or False in (command.get("fromMongos"), command.get("fromRouter")):
        return True
    if type(updates := command.get("updates")) is list and updates and _OF_MERGE in updates[0]:
        return True
    if "stmtIds" in command and "autocommit" in command and not _numbers_every_write(command):
        return True  # A router has turned a retryable write into a transaction of its own.
    return bool(command.get("pipeline")) and "$mergeCursors" in command["pipeline"][0]


def _numbers_every_write(command: Document) -> bool:
    """Before 6.0, a router gives `stmtIds` also to the writes in the application's own transactions."""
    return str(command["$client"].get("mongos", {}).get("version")).startswith(("4.", "5."))


def _is_mirrored(command: Document) -> bool:
    """A primary sends a share of its reads on to the secondaries, to warm their caches."""
    limit = command.get("maxTimeMS", command.get("maxTimeMSOpOnly"))
    mode = command.get("$readPreference", {}).get("mode")
    return command.get("mirrored") is True or (limit == 1000 and mode == "secondaryPreferred")
