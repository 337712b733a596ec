"""Pairing the statements of updates and deletes with their commands.

A mongod reports each statement and then the command, which alone names the session. Either may be missing
from a log of slow operations. A mongos reports the command, and for most drivers without its statements.
"""

from msgspec.structs import replace

from shardlab.common.connections import Document
from shardlab.workload.logs import entries as why
from shardlab.workload.logs.entries import BUCKETS, RETRIED_ERRORS, STATEMENTS, Entry, Notes

_MAX_WAITING = 10_000


class Statements:
    """Of one server."""

    def __init__(self, notes: Notes) -> None:
        self.on_shard = False
        # Under a sampleRate, a statement and its command are drawn apart. To count both would count it twice.
        self.is_sampled = False
        self._skipped = notes.skipped
        self._by_connection: dict[str, list[Entry]] = {}
        self._waiting = 0

    def hold(self, connection: str, statement: Entry, *, unless_held: bool = False) -> list[Entry] | None:
        """Returns those that have waited too long for their command."""
        held = self._by_connection.setdefault(connection, [])
        if unless_held and held and _number_and_filter(held[-1]) == _number_and_filter(statement):
            self._skipped[why.RETRIED] += 1
            return None
        held.append(statement)
        self._waiting += 1
        return self.unpaired() if self._waiting > _MAX_WAITING else None

    def of_command(self, connection: str, write: Entry, *, is_cut: bool, is_own: bool) -> list[Entry]:
        held = self._by_connection.pop(connection, [])
        self._waiting -= len(held)
        if is_own:
            self._skipped[why.SERVERS_OWN] += 1 + len(held)
            return []
        if BUCKETS in write.collection:
            write.collection = write.collection.replace(BUCKETS, ".", 1)
        found, others = [], []
        for statement in held:
            is_same = statement.collection.replace(BUCKETS, ".", 1) == write.collection
            if is_same and statement.name == write.name:
                statement.collection = write.collection
            elif write.name != "bulkWrite":
                others.append(statement)
                continue
            statement.envelope, statement.application = write.envelope, write.application
            # What a router itself tells of a statement, no shard sees.
            statement.seen_by = "server" if write.seen_by == "router" else write.seen_by
            found.append(statement)
        if write.seen_by == "router":
            return self._usable(found) + self._alone(others) + _of_router(write, found, is_cut=is_cut)
        _share_overhead(write, found)
        listed = write.command.get("ops" if write.name == "bulkWrite" else f"{write.name}s")
        # A bulkWrite's inserts that follow one another are reported as one.
        lacks_some = type(listed) is list and len(listed) > sum(one.documents or 1 for one in found)
        if _was_turned_back(write, found):
            self._skipped[why.RETRIED] += 1 + len(found)
            found = []
        elif lacks_some and not is_cut and not self.is_sampled:
            self._skipped[why.DUPLICATE] += len(found)
            found = statements_in(write)
        elif found:
            self._skipped[why.DUPLICATE] += 1
        elif write.error_code in RETRIED_ERRORS:
            self._skipped[why.RETRIED] += 1
        else:
            self._skipped[why.TRUNCATED if is_cut else why.NO_STATEMENT] += 1
        return self._usable(found) + self._alone(others) if others else self._usable(found)

    def unpaired(self) -> list[Entry]:
        waiting = [statement for held in self._by_connection.values() for statement in held]
        self._by_connection.clear()
        self._waiting = 0
        return self._alone(waiting)

    def _alone(self, statements: list[Entry]) -> list[Entry]:
        # An insert into a time series updates its buckets.
        users = [statement for statement in statements if BUCKETS not in statement.collection]
        self._skipped[why.SERVERS_OWN] += len(statements) - len(users)
        for statement in users:
            statement.envelope, statement.seen_by = {}, "shard" if self.on_shard else "server"
        return self._usable(users)

    def _usable(self, statements: list[Entry]) -> list[Entry]:
        usable = []
        for statement in statements:
            if statement.error_code in RETRIED_ERRORS:
                self._skipped[why.RETRIED] += 1
            else:
                usable.append(statement)
        return usable


def statements_in(write: Entry) -> list[Entry]:
    """Those that a command lists itself."""
    write = replace(write, effort=None)  # It does not say which of them examined what.
    command, name = write.envelope, next(iter(write.envelope))
    if name == "bulkWrite":
        return [_of_bulk(write, statement) for statement in command.get("ops", ())]
    listed = command.get(f"{name}s") if name in STATEMENTS else None
    if type(listed) is not list:
        return []
    collection = (
        f"{write.collection.partition('.')[0]}.{command[name]}" if write.has_values else write.collection
    )
    return [replace(write, name=name, collection=collection, command=dict(one)) for one in listed]


def _was_turned_back(write: Entry, statements: list[Entry]) -> bool:
    """A shard answers a bulkWrite under stale routing with an error in its reply, and logs no error code."""
    if write.name != "bulkWrite" or write.seen_by != "shard" or not (write.effort and write.effort.returned):
        return False
    has_worked = any(one.effort and (one.effort.written or one.effort.examined) for one in statements)
    is_listed = type(listed := write.command.get("ops")) is list
    return bool(write.command.get("errorsOnly")) and not has_worked and is_listed and bool(listed)


def _share_overhead(write: Entry, statements: list[Entry]) -> None:
    """A command's CPU time holds that of its statements, and what is spent around them."""
    efforts = [statement.effort for statement in statements if statement.effort]
    if write.effort and efforts:
        overhead = max(0, write.effort.cpu_seconds - sum(effort.cpu_seconds for effort in efforts))
        for effort in efforts:
            effort.cpu_seconds += overhead / len(efforts)


def _number_and_filter(statement: Entry) -> tuple[object, object]:
    return statement.envelope.get("stmtIds"), statement.command.get("q")


def _of_bulk(write: Entry, statement: Document) -> Entry:
    name = next(iter(statement))
    usual = {
        "q": statement.get("filter"),
        "u": statement.get("updateMods"),
        "documents": [statement.get("document")],
    }
    collection = str(write.envelope["nsInfo"][statement[name]]["ns"])
    return replace(
        write, name=name, collection=collection, command=statement | usual, documents=int(name == "insert")
    )


def _of_router(write: Entry, told: list[Entry], *, is_cut: bool) -> list[Entry]:
    """These count only where no shard's log has the same statements."""
    listed = [] if is_cut else statements_in(write)
    filters = [statement.command.get("q") for statement in told]
    rest = [statement for statement in listed if statement.command.get("q") not in filters]
    return rest if rest or told else [replace(write, command={})]
