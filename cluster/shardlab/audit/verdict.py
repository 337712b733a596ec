"""Which operations of a history went to every shard, or were refused, because of sharding. Pure."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from shardlab.audit.allow_list import AllowList
from shardlab.audit.call_sites import Call, CallSites
from shardlab.audit.catalog import CHANGING_COMMANDS, WatchedCatalog
from shardlab.audit.commands import UNSEEN_SHAPE, collection_of, faults_of
from shardlab.audit.findings import AuditFault, AuditReport, Findings, NotSharded
from shardlab.audit.history import (
    MAX_REMEMBERED,
    UNMOVED,
    CommandHistory,
    Doubtful,
    Event,
    FoundNothing,
    LoggedCommand,
    Refused,
    ShardsReached,
    UnseenWrite,
    WideJoin,
)
from shardlab.audit.tenants import shared_name
from shardlab.audit.transactions import TransactionTally
from shardlab.common.connections import APPLICATION_NAME
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.joins import as_written, on_collections
from shardlab.workload.logs.entries import MALFORMED
from shardlab.workload.operation import Operation
from shardlab.workload.refusals import Version
from shardlab.workload.routing import Routing, follows_replacement, route
from shardlab.workload.shapes import shape_of

# A document of a $merge lacks a field to match on, or has an array there.
_MERGE_ERRORS = (51132, 51185)


class _Routed(NamedTuple):
    operation: Operation  # Held, so that no other gets its id.
    parts: list[Operation]
    keys: list[ShardKey | None]
    routings: list[Routing]


def judge(
    history: CommandHistory,
    catalog: WatchedCatalog,
    allow: Sequence[str] = (),
    version: Version = (8, 0),
    sites: CallSites | None = None,
) -> AuditReport:
    """`catalog` is that of the history's start, and is changed as the history goes."""
    judgement, unjudged = _Judgement(catalog, AllowList(allow), version, sites or CallSites()), 0
    for event in history.events:
        try:
            judgement.add(event)
        except MALFORMED:
            # What no rule can read and the server turned down is no operation.
            unjudged += not (isinstance(event, Operation) and event.error_code)
    return judgement.report(history.unreadable + unjudged)


class _Judgement:
    def __init__(self, catalog: WatchedCatalog, allow: AllowList, version: Version, sites: CallSites) -> None:
        self._catalog = catalog
        self._allow = allow
        self._version = version
        self._has_sites = bool(sites)
        self._passed: Counter[str] = Counter()
        self._findings = Findings(allow, sites)
        self._transactions = TransactionTally()
        self._not_sharded: dict[tuple[str, ShardKey, str], NotSharded] = {}
        self._routed: dict[int, _Routed] = {}  # By the operation's id, under the present catalog.

    def add(self, event: Event) -> None:
        if isinstance(event, Operation):
            self._add_operation(event)
        elif isinstance(event, Refused):
            self._add_operation(*event)
        elif isinstance(event, Doubtful):
            for write in event.operations:
                routing = self._route(write).routings[0]
                if routing.outcome == "refused" and write.collection not in self._catalog.lost:
                    self._add_operation(write, routing.reason)
        elif isinstance(event, FoundNothing):
            self._add_unmatched(event.operation)
        elif isinstance(event, UnseenWrite):
            self._add_unseen(*event)
        elif isinstance(event, WideJoin):
            self._add_wide_join(event.query)
        elif isinstance(event, LoggedCommand):
            self._add_command(event)
        elif isinstance(event, ShardsReached):
            self._catalog.note_reach(*event)
        else:
            self._transactions.end(event)

    def report(self, unreadable: int) -> AuditReport:
        findings = self._findings.listed()
        standing = [finding for finding in findings if not finding.allowed]
        not_judged = unreadable + sum(one.count for one in standing if one.outcome == "not-judged")
        caught = any(finding.outcome != "not-judged" for finding in standing)
        blind = not_judged or not (self._passed["targeted"] or any(finding.key for finding in findings))
        return AuditReport(
            verdict="failed" if caught else "unknown" if blind else "passed",
            findings=findings,
            targeted=self._passed["targeted"],
            unsharded=self._passed["unsharded"],
            unreadable=unreadable,
            not_judged=not_judged,
            transactions=self._transactions.result(),
            unused_patterns=self._allow.unused(),
            not_sharded=list(self._not_sharded.values()),
        )

    def _add_operation(self, operation: Operation, refusal: str | None = None) -> None:
        catalog = self._catalog
        self._transactions.add_step(operation)
        _, parts, keys, routings = self._routed.get(id(operation)) or self._route(operation)
        if len(parts) == 1:
            catalog.note_reach(parts[0].collection, operation.shards)
        culprit = _culprit(parts, routings) if operation.error_code or refusal else None
        if refusal and culprit is None:
            shape = shape_of(operation.filter)
            self._find(
                AuditFault(
                    operation.via or operation.kind, operation.collection, shape, "refused", None, refusal
                ),
                operation,
            )
        for place, (part, key, routing) in enumerate(zip(parts, keys, routings, strict=True)):
            if key is None:
                self._passed["unsharded"] += part.kind != "insert"
                continue
            error = (operation.error_code, refusal) if place == culprit else (None, None)
            seen = self._observed(part, key, routing, *error)
            if seen.outcome == "targeted":
                self._passed["targeted"] += part.kind != "insert"
                continue
            named = operation if part.via in (None, "mapReduce") else part
            view = "" if named.collection == part.collection else f"reads {shared_name(part.collection)} and "
            verb, shape = named.via or named.kind, shape_of(named.filter)
            self._find(
                AuditFault(
                    verb, named.collection, shape, seen.outcome, key, view + seen.reason, named.filter
                ),
                operation,
            )

    def _route(self, operation: Operation) -> _Routed:
        catalog = self._catalog
        parts = on_collections(operation, catalog.schemas)
        keys = [catalog.keys.get(part.collection) for part in parts]
        routings = [
            route(part, key, catalog.schemas.get(part.collection), self._version)
            for part, key in zip(parts, keys, strict=True)
        ]
        if len(self._routed) > MAX_REMEMBERED:
            self._routed.clear()
        routed = self._routed[id(operation)] = _Routed(operation, parts, keys, routings)
        return routed

    def _observed(
        self, part: Operation, key: ShardKey, routing: Routing, error: int | None, refusal: str | None
    ) -> Routing:
        if cause := self._catalog.lost.get(part.collection):
            collection = shared_name(part.collection)
            fresh = NotSharded(collection=collection, key=key.document(), cause=cause)
            self._not_sharded.setdefault((collection, key, cause), fresh).operations += 1
            # Only the documents could tell whether the value is a new one.
            if routing.outcome == "targeted" and routing.refusal and _may_rekey(part, routing):
                return Routing(outcome="not-judged", reason=f"may be refused: {routing.refusal.reason}")
            return routing
        if part.via == "merge" and error in _MERGE_ERRORS and "on" not in part.options:
            refusal = "$merge needs one value of the shard key in every document"
        # A bulkWrite gives all its statements the error of the one that would move.
        if refusal and (refusal != UNMOVED or _may_rekey(part, routing)):
            reason = routing.refusal.reason if routing.refusal else refusal
            return Routing(outcome="refused", reason=reason)
        # A test's few documents may well lie on one shard, so a low count of shards is no proof. It decides
        # only where the optimiser may have made more of the key than the rule can tell.
        is_computed = "$expr" in part.filter or any("$match" in stage for stage in part.pipeline[1:])
        is_open = is_computed and f"'${key.fields[0]}'" in repr([part.filter, part.pipeline])
        is_open = is_open or "$text" in part.filter
        return routing.observed(part.shards, self._catalog.holders.get(part.collection, 0) * is_open, error)

    def _add_unmatched(self, update: Operation) -> None:
        key = self._catalog.keys.get(update.collection)
        if (
            key
            and update.collection not in self._catalog.lost
            and follows_replacement(update, key, self._version)
        ):
            reason = (
                "went only to the shard of its new key, and found nothing; give the old key in the filter"
            )
            shape = shape_of(update.filter)
            self._transactions.add_step(update)
            self._find(
                AuditFault(update.kind, update.collection, shape, "not-judged", key, reason, update.filter),
                update,
            )
        else:
            self._add_operation(update)

    def _add_unseen(self, write: Operation, is_refused: bool) -> None:
        key, seen = self._catalog.keys.get(write.collection), (write.kind, write.collection, UNSEEN_SHAPE)
        call = Call(write.kind, write.collection)
        if is_refused:
            reason = "needs the shard key; mongos does not log a filter that it refuses"
            self._findings.add(
                AuditFault(*seen, "refused", key, reason), write.application, write.comment, call
            )
        elif key:
            reason = "has a filter that no server logged"
            self._findings.add(
                AuditFault(*seen, "not-judged", key, reason), write.application, write.comment, call
            )
        else:
            self._passed["unsharded"] += 1

    def _add_wide_join(self, query: Operation) -> None:
        """A join that gives the key has passed. But a variable that is missing, or an array, gives none."""
        key, written = self._catalog.keys.get(query.collection), as_written(query)
        if route(written, key).outcome == "targeted" and route(query, key).outcome == "scatter":
            reason = "gives the key, but for some documents its variable is missing or is an array"
            fault = AuditFault(
                "lookup", query.collection, shape_of(written.filter), "scatter", key, reason, written.filter
            )
            self._findings.add(fault, query.application, query.comment, Call("lookup", query.collection))

    def _add_command(self, command: LoggedCommand) -> None:
        name, by_shardlab = next(iter(command.document)), command.application == APPLICATION_NAME
        for fault in () if by_shardlab else faults_of(command, self._catalog):
            collection = collection_of(command.document)
            call = Call(name, collection if "." in collection else "")
            self._findings.add(fault, command.application, command.comment, call)
        if name in CHANGING_COMMANDS and not command.refusal:
            self._catalog.follow(command.document, by_shardlab=by_shardlab)
            self._routed.clear()

    def _find(self, fault: AuditFault, sent: Operation) -> None:
        self._findings.add(fault, sent.application, sent.comment, Call.of(sent) if self._has_sites else None)


def _may_rekey(write: Operation, routing: Routing) -> bool:
    return routing.changes_key != "no" or write.upsert


def _culprit(parts: list[Operation], routings: list[Routing]) -> int | None:
    """The server gives one error for all the parts. It is that of one on a sharded collection, if any."""
    sharded = [place for place, routing in enumerate(routings) if routing.outcome != "unsharded"]
    return min(
        sharded, key=lambda place: (not routings[place].refusal, parts[place].via != "merge"), default=None
    )
