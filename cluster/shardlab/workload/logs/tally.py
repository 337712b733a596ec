"""Counting entries by shape, and keeping a fair sample of each, in bounded memory."""

from collections.abc import Hashable, Iterable
from datetime import UTC, datetime

from shardlab.errors import ShardlabError
from shardlab.workload.logs import entries as why
from shardlab.workload.logs.application import GRIDFS_SUFFIXES, is_drivers_own, is_tool
from shardlab.workload.logs.counts import Count
from shardlab.workload.logs.entries import Entry, Notes
from shardlab.workload.logs.examples import Examples, packed
from shardlab.workload.logs.outlines import outline_of
from shardlab.workload.logs.shard_parts import owners_of
from shardlab.workload.logs.transactions import Transactions
from shardlab.workload.operation import Effort, Workload
from shardlab.workload.pipelines import reads_documents
from shardlab.workload.shapes import shape_for

MAX_SHAPES = 10_000
ABORTED = "aborted transaction"
NO_DOCUMENTS = "change stream or statistics"
OTHER_DATABASE = "other database"

_EXAMPLES = 1_000
_MAX_OUTLINES = 30_000


class Tally:
    def __init__(self, notes: Notes, database: str | None = None) -> None:
        self._notes = notes
        self._prefix = f"{database}." if database else ""
        self._by_outline: dict[Hashable, Count | str] = {}
        self._by_shape: dict[Hashable, Count] = {}
        self._examples = Examples()
        self._transactions = Transactions(self._examples)
        self._first, self._last = datetime.max.replace(tzinfo=UTC), datetime.min.replace(tzinfo=UTC)
        self.seen_by: set[str] = set()
        self.other_databases: set[str] = set()

    def add(self, entries: Iterable[Entry]) -> None:
        """This runs for most lines of a log, so the usual entry takes a short way through."""
        known, seen_by = self._by_outline.get, self.seen_by
        for entry in entries:
            seen_by.add(entry.seen_by)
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

    def workload(self) -> Workload:
        self._hand_over_parts()
        shapes = [found.finished() for found in self._by_shape.values()]
        shapes = [shape for shape in shapes if shape.count]
        shapes.sort(key=lambda shape: (-shape.count, shape.collection, shape.kind, shape.shape, shape.detail))
        lacks_writes = "router" in self.seen_by and "shard" not in self.seen_by
        return Workload(
            shapes=shapes,
            transactions=self._transactions.shapes(),
            skipped=dict((+self._notes.skipped).most_common()),
            warnings=self._notes.warnings,
            seconds=max(0, (self._last - self._first).total_seconds()),
            is_complete=bool(shapes) and not self._notes.is_partial and not lacks_writes,
        )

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
        if "autocommit" in entry.envelope and entry.is_in_transaction:
            self._transactions.add_step(found.shape, entry)

    def _add_counter(self, found: Count, entry: Entry) -> None:
        counter = entry.envelope["counter"]
        if (more := entry.count - found.counters.get(counter, Effort()).operations) > 0 and entry.effort:
            found.counters[counter] = entry.effort
            found.applications.add(entry.application, more)

    def _hand_over_parts(self) -> None:
        """A shard's pipeline that is no shape of the application's is a part of one."""
        counts = self._by_shape.values()
        routed = {id(found.shape): found for found in counts if found.routed}
        on_shards = {found.shape.collection for found in counts if found.has_parts}
        parts = [found.shape for found in counts if not found.count and found.shape.kind == "aggregate"]
        for part in parts:
            shapes = owners_of(part.examples[0], (found.shape for found in routed.values()), on_shards)
            owners = [routed[id(shape)] for shape in shapes]
            for owner in owners:
                owner.shape.effort.add(part.effort, owner.routed / sum(each.routed for each in owners))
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
        if not entry.collection.startswith(self._prefix):
            if len(self.other_databases) < MAX_SHAPES:
                self.other_databases.add(entry.collection.partition(".")[0])
            return OTHER_DATABASE
        operation = entry.operation()
        if not reads_documents(operation.pipeline):
            return NO_DOCUMENTS
        shape = shape_for(operation)
        identity = (shape.collection, shape.kind, shape.shape, shape.detail)
        if identity not in self._by_shape:
            if len(self._by_shape) >= MAX_SHAPES:
                raise ShardlabError(
                    f"The workload has more than the limit of {MAX_SHAPES:,} shapes. If each tenant has a "
                    "database, choose one with --database. Or give a shorter log."
                )
            shape.has_values = entry.has_values
            if not entry.has_values and "counter" not in entry.envelope:
                self._notes.warn(
                    "The log is redacted, so it tells no values, upserts or transactions, nor what is joined."
                )
            self._by_shape[identity] = Count(shape, self._examples.sample(_EXAMPLES))
        return self._by_shape[identity]
