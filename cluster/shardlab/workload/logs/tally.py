"""Counting entries by shape, and keeping a fair sample of each, in bounded memory."""

from collections.abc import Hashable, Iterable
from datetime import UTC, datetime

from msgspec.structs import replace

from shardlab.workload.logs import entries as why
from shardlab.workload.logs.application import GRIDFS_SUFFIXES, is_drivers_own, is_tool
from shardlab.workload.logs.counts import Count
from shardlab.workload.logs.coverage import Period
from shardlab.workload.logs.entries import Entry, Notes
from shardlab.workload.logs.examples import Examples, packed
from shardlab.workload.logs.outlines import outline_of
from shardlab.workload.logs.shape_table import ShapeTable
from shardlab.workload.logs.shard_parts import owners_of
from shardlab.workload.logs.transactions import TransactionKinds
from shardlab.workload.operation import OTHER_DATABASES, Effort, InputKind, Operation, Workload
from shardlab.workload.pipelines import reads_documents

ABORTED = "aborted transaction"
NO_DOCUMENTS = "change stream or statistics"
OTHER_DATABASE = "other database"

_KINDS: tuple[InputKind, ...] = ("slow-log", "sampled-log", "full-log", "query-stats", "recording")
_MAX_NAMED = 100
_MAX_OUTLINES = 10_000


class Tally:
    def __init__(self, notes: Notes, database: str | None = None) -> None:
        self._notes = notes
        self._prefix = f"{database}." if database else ""
        self._by_outline: dict[Hashable, Count | str] = {}
        self._examples = Examples()
        self._table = ShapeTable(self._examples, notes)
        self._transactions = TransactionKinds(self._examples, self._table)
        self._first, self._last = datetime.max.replace(tzinfo=UTC), datetime.min.replace(tzinfo=UTC)
        self._has_grown = False
        self._observers: list[Operation] = []
        self.seen_by: set[str] = set()
        self.other_databases: set[str] = set()

    def add(self, entries: Iterable[Entry]) -> None:
        """This runs for most lines of a log, so the usual entry takes a short way through."""
        known, seen_by = self._by_outline.get, self.seen_by
        for entry in entries:
            seen_by.add(entry.seen_by)
            if self._table.kept_apart is not None and entry.collection.startswith(self._prefix):
                entry = replace(entry, collection=self._table.name_for(entry.collection))
            try:
                is_usual = not (entry.error_code or entry.is_truncated) and entry.command
                found = known((outline_of(entry), entry.application)) if is_usual else None
                if found is None:
                    found = self._count_for(entry)
                comment = entry.comment
            except why.MALFORMED:
                found = why.UNREADABLE
            if isinstance(found, str):
                self._notes.skipped[found] += entry.count
            elif "counter" in entry.envelope:
                self._add_counter(found, entry)
            elif entry.count:
                self._add_operation(found, entry, comment)
            elif entry.effort:
                found.shape.effort.add(entry.effort)
                found.has_parts = True
            if self._has_grown:
                self._make_room()

    def exceeds(self, period: Period) -> bool:
        return self._first < period.start or self._last > period.end

    def workload(self) -> Workload:
        self._table.find_maps()
        self._hand_over_parts()
        shapes = [found.finished(self._table.name_for) for found in self._table if found.operations]
        for shape in shapes:
            shape.map_keys = self._table.map_keys.get(shape.collection.partition(".")[2], shape.map_keys)
        shapes.sort(key=lambda shape: (-shape.count, shape.collection, shape.kind, shape.shape, shape.detail))
        lacks_writes = "router" in self.seen_by and "shard" not in self.seen_by
        return Workload(
            kind=self._kind(),
            shapes=shapes,
            transactions=self._transactions.shapes(),
            observers=self._observers,
            skipped=dict((+self._notes.skipped).most_common()),
            warnings=self._notes.warnings,
            seconds=max(0, (self._last - self._first).total_seconds()),
            is_complete=bool(shapes) and not self._notes.is_partial and not lacks_writes,
            map_keys=self._table.map_keys,
        )

    def _kind(self) -> InputKind:
        """A log decides over the other sources, and the least fair log over the other logs."""
        kinds = set(self._notes.kinds)
        if min(self._notes.sample_rates, default=1) < 1:
            kinds.add("sampled-log")
        return next((kind for kind in _KINDS if kind in kinds), "none")

    def _make_room(self) -> None:
        self._has_grown = False
        for part in (self._table, self._transactions):
            if part.is_crowded:
                part.make_room()
                self._by_outline.clear()

    def _add_operation(self, found: Count, entry: Entry, comment: str) -> None:
        found.count += 1
        found.documents += entry.documents
        found.applications.add(entry.application)
        if comment:
            found.commented += 1
            found.comments.add(comment)
        if entry.effort:
            found.shape.effort.add(entry.effort)
        elif entry.seen_by == "router":
            found.routed += 1
        if entry.time > self._last:
            self._last = entry.time
        if entry.time < self._first:
            self._first = entry.time
        if entry.has_values and found.sample.admits():
            self._examples.keep(found.sample, packed(entry))
        is_step = "autocommit" in entry.envelope and entry.is_in_transaction
        if is_step and why.CUT_TRANSACTION not in entry.envelope["lsid"]:
            self._transactions.add_step(found.shape, entry)
            self._has_grown = True

    def _add_counter(self, found: Count, entry: Entry) -> None:
        counter = entry.envelope["counter"]
        if (more := entry.count - found.counters.get(counter, Effort()).operations) > 0 and entry.effort:
            found.counters[counter] = entry.effort
            found.applications.add(entry.application, more)

    def _hand_over_parts(self) -> None:
        """A shard's pipeline that is no shape of the application's is a part of one."""
        counts = list(self._table)
        routed = {id(found.shape): found for found in counts if found.routed}
        on_shards = {found.shape.collection for found in counts if found.has_parts}
        parts = [found.shape for found in counts if not found.count and found.shape.kind == "aggregate"]
        for part in parts:
            shapes = owners_of(part.examples[0], (found.shape for found in routed.values()), on_shards)
            owners = [routed[id(shape)] for shape in shapes]
            for owner in owners:
                owner.shape.effort.add(part.effort, owner.routed / sum(other.routed for other in owners))
                owner.has_parts = True

    def _count_for(self, entry: Entry) -> Count | str:
        """Or else the reason to skip it."""
        if entry.name == "abortTransaction":
            return ABORTED if self._transactions.abort(entry) else why.OTHER_COMMAND
        if is_tool(entry.application) or is_drivers_own(entry):
            return why.TOOLS_OWN
        if entry.is_truncated or not entry.command or entry.never_ran:
            return why.TRUNCATED if entry.is_truncated else why.FAILED if entry.command else why.NO_STATEMENT
        outline = (outline_of(entry), entry.application)
        found = self._by_outline.get(outline) or self._count_by_shape(entry)
        if len(self._by_outline) > _MAX_OUTLINES:
            self._by_outline.clear()
        # An outline does not tell a driver's read of a whole bucket from the application's.
        if entry.command.get("filter") or not entry.collection.endswith(GRIDFS_SUFFIXES):
            self._by_outline[outline] = found
        return found

    def _count_by_shape(self, entry: Entry) -> Count | str:
        if not entry.collection.startswith((self._prefix, f"{OTHER_DATABASES}.")):
            if len(self.other_databases) < _MAX_NAMED:
                self.other_databases.add(entry.collection.partition(".")[0])
            return OTHER_DATABASE
        operation = entry.operation()
        if not reads_documents(operation.pipeline):
            if len(self._observers) < _MAX_NAMED:
                self._observers.append(operation)
            return NO_DOCUMENTS
        if not entry.has_values and "counter" not in entry.envelope:
            self._notes.warn(
                "The log is redacted, so it tells no values, upserts or transactions, nor what is joined."
            )
        self._has_grown = True
        return self._table.count_for(operation, entry)
