"""Each operation once, though a router, several shards, a profile and a retry may all tell of it."""

import heapq
from collections.abc import Hashable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from shardlab.workload.commands import OPERATION_COMMANDS
from shardlab.workload.logs import entries as why
from shardlab.workload.logs.entries import STATEMENTS, Copies, Entry, Notes
from shardlab.workload.refusals import MOVES_TO_ANOTHER_SHARD

_COMPARED = 50_000  # Among how many of the last entries to look for another server's copy of one.
# How far apart two servers may report one operation: clocks differ, and one shard ends before another.
_APART = timedelta(seconds=10)
# A profile's entry and the log's are written within this time.
_GIVING_WAY = timedelta(milliseconds=20)
_MAX_SESSIONS = 5_000


class LogSource(NamedTuple):
    format: str
    entries: Iterator[Entry]
    gives_way: bool = False  # Whether another format tells more of the same operation.


def each_once(sources: Sequence[LogSource], notes: Notes) -> Iterator[Entry]:
    """In the order of time."""
    entries = sources[0].entries if len(sources) == 1 else _Merger(sources, notes).entries()
    return _without_retries(entries, notes)


def _without_retries(entries: Iterable[Entry], notes: Notes) -> Iterator[Entry]:
    """A driver sends a write again under its first number. A router moves a document in two more writes."""
    last_writes: dict[str | None, Entry] = {}
    moves: set[tuple[str | None, str]] = set()
    for entry in entries:
        envelope = entry.envelope
        if "txnNumber" not in envelope or not entry.has_values or not entry.count:
            yield entry
        elif "autocommit" in envelope:
            if entry.error_code == MOVES_TO_ANOTHER_SHARD:
                moves |= {(entry.transaction, "delete"), (entry.transaction, "insert")}
            if moves and entry.seen_by == "shard" and (step := (entry.transaction, entry.name)) in moves:
                moves.remove(step)
                notes.skipped[why.SERVERS_OWN] += 1
            else:
                yield entry
        else:
            last = last_writes.get(session := entry.session)
            if (
                last
                and last.envelope["txnNumber"] == envelope["txnNumber"]
                and (reason := _repeat(entry, last))
            ):
                notes.skipped[reason] += 1
                if reason == why.DUPLICATE and notes.wants_parts:
                    yield entry.as_part()
                continue
            if len(last_writes) > _MAX_SESSIONS:
                last_writes.clear()
            last_writes[session] = entry
            yield entry


def _repeat(entry: Entry, last: Entry) -> str | None:
    """Both have one number. So have the statements of one command, and the parts that a router deals out."""
    if entry.envelope is last.envelope or (entry.name, entry.collection) != (last.name, last.collection):
        return None
    if "insert" in entry.envelope and "stmtIds" in entry.envelope:
        return why.DUPLICATE
    parts = ("stmtIds", "updates", "deletes", "documents", "query", "update")
    is_same = all(entry.envelope.get(part) == last.envelope.get(part) for part in parts)
    is_listed = type(entry.envelope.get(f"{entry.name}s")) is list
    if (
        is_same
        and entry.time > last.time
        and (is_listed or entry.name not in STATEMENTS or entry.command == last.command)
    ):
        return why.RETRIED
    return None


class _Comparison:
    """Sources that each tell of the same thing n times, at about the same time, tell of n things."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._new: dict[int, Copies] = {}
        self._old: dict[int, Copies] = {}

    def add(self, entry: Entry, identity: Hashable, source: str) -> Copies | None:
        """None if another source has told of it already."""
        key = hash(identity)
        copies = self._new.get(key) or self._old.get(key)
        if copies is None or abs(entry.time - copies.first) > _APART:
            if len(self._new) > self._limit:
                self._old, self._new = self._new, {}
            copies = self._new[key] = Copies(entry.time)
        most = max(copies.by_source.values(), default=0)
        copies.by_source[source] = copies.by_source.get(source, 0) + 1
        if not copies.error_code:
            copies.error_code, copies.error_message = entry.error_code, entry.error_message
        return copies if copies.by_source[source] > most else None


class _Merger:
    """Reads and inserts are a router's, where its log covers the time, and statements are the shards'."""

    def __init__(self, sources: Sequence[LogSource], notes: Notes) -> None:
        self._sources = sources
        self._notes = notes
        self._has_formats = len({source.format for source in sources}) > 1
        self._has_log = not all(source.gives_way for source in sources)
        self._among_servers, self._among_formats = _Comparison(_COMPARED), _Comparison(_COMPARED)
        # Of each source's next entry. At the same instant, a shard's comes before its router's.
        self._heads: list[tuple[datetime, bool, int, Entry]] = []
        self._routers: set[int] = set()
        self._last_told: dict[str, datetime] = {}
        self._hosts: set[str] = set()
        self._inserted: dict[tuple[str | None, str], object] = {}

    def entries(self) -> Iterator[Entry]:
        for number in range(len(self._sources)):
            self._advance(number)
        latest: dict[int, datetime] = {}
        while self._heads:
            time, _, number, entry = heapq.heappop(self._heads)
            is_alone = all(abs(head[0] - time) > _APART for head in self._heads)
            is_alone = is_alone and all(
                abs(time - told) > _APART for other, told in latest.items() if other != number
            )
            latest[number] = time
            self._advance(number)
            self._last_told["router" if number in self._routers else entry.seen_by] = time
            if not is_alone and self._is_same_line(entry, number):
                self._notes.skipped[why.DUPLICATE] += entry.count
            elif entry.count and not self._is_copy(entry, number):
                yield entry
            else:
                self._notes.skipped[why.DUPLICATE] += entry.count
                if self._is_part(entry, number):
                    yield entry.as_part()
        if len(self._hosts) > len(self._routers):
            self._notes.is_partial = True
            self._notes.warn(
                f"The shards served {len(self._hosts)} routers, and not all of their logs were given, so "
                "reads and inserts are undercounted. Give every router's log."
            )

    def _advance(self, number: int) -> None:
        if (entry := next(self._sources[number].entries, None)) is not None:
            if entry.seen_by == "router":
                self._routers.add(number)
            time = entry.time + _GIVING_WAY if self._sources[number].gives_way else entry.time
            heapq.heappush(self._heads, (time, number in self._routers, number, entry))

    def _is_same_line(self, entry: Entry, number: int) -> bool:
        """Two copies of one server's file may overlap. Only CPU time tells two shards' lines apart."""
        cpu = entry.effort and entry.effort.cpu_seconds
        if entry.name not in OPERATION_COMMANDS or "counter" in entry.envelope:
            return False
        if entry.seen_by == "shard" and not cpu:
            return False
        identity = (self._sources[number].format, entry.time, cpu, _identity(entry))
        return self._among_servers.add(entry, identity, str(number)) is None

    def _is_part(self, entry: Entry, number: int) -> bool:
        """Whether an entry that does not count still tells of work that no other does."""
        if self._sources[number].gives_way and self._has_log:
            return False
        return self._notes.wants_parts and (entry.seen_by == "shard" or not entry.count)

    def _is_copy(self, entry: Entry, number: int) -> bool:
        is_statement = entry.name in STATEMENTS or "bulkWrite" in entry.envelope
        if entry.seen_by == "shard" and not is_statement and self._is_routed(entry.time):
            self._learn_from(entry)
            return True
        if entry.seen_by == "router" and is_statement:
            return entry.shards != 0 and self._is_near("shard", entry.time)
        if entry.seen_by == "router" and entry.name == "insert":
            documents = self._inserted.pop((entry.session, entry.collection), None)
            entry.command = {"documents": documents} | entry.command
        if entry.name not in OPERATION_COMMANDS or "counter" in entry.envelope:
            return False
        if entry.seen_by == "shard":
            entry.copies = self._among_servers.add(entry, _identity(entry), str(number))
            if entry.copies is None:
                return True
        if not self._has_formats:
            return False
        # Each format spells values in its own way.
        fields = entry.command.get("filter") or entry.command.get("q")
        rough = (entry.collection, entry.name, *(fields if type(fields) is dict else ()))
        return self._among_formats.add(entry, rough, self._sources[number].format) is None

    def _is_routed(self, time: datetime) -> bool:
        is_next = any(is_router and abs(head - time) < _APART for head, is_router, *_ in self._heads)
        return is_next or self._is_near("router", time)

    def _is_near(self, role: str, time: datetime) -> bool:
        return role in self._last_told and abs(time - self._last_told[role]) < _APART

    def _learn_from(self, copy: Entry) -> None:
        """Only a shard tells what was inserted, and which router sent it."""
        client = copy.envelope.get("$client")
        if isinstance(client, dict) and isinstance(router := client.get("mongos"), dict):
            self._hosts.add(str(router.get("host")))
        if copy.name == "insert" and isinstance(documents := copy.command.get("documents"), list):
            if len(self._inserted) > _MAX_SESSIONS:
                self._inserted.clear()
            self._inserted[copy.session, copy.collection] = documents[:1]


def _identity(entry: Entry) -> Hashable:
    parts = [entry.command.get(name) for name in ("q", "u", "filter", "query", "pipeline", "documents")]
    return entry.collection, entry.name, entry.session, repr([entry.envelope.get("txnNumber"), parts])
