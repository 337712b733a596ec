"""Which of a run's commands can fail, scatter or answer differently because of sharding. Pure."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from shardlab.audit.allow_list import AllowList
from shardlab.audit.call_sites import Call, CallSites
from shardlab.audit.catalog import CHANGING_COMMANDS, WatchedCatalog
from shardlab.audit.commands import collection_of, faults_of
from shardlab.audit.failures import ReplicaSetNames, command_reason
from shardlab.audit.findings import AuditFault, AuditReport, Findings, NotSharded
from shardlab.audit.operations import OperationJudge, Part
from shardlab.audit.statements import Answered, comment_of, statements_in, transaction_of
from shardlab.audit.tenants import Tenancy, shared_name, tenant_of
from shardlab.audit.traffic import UNREADABLE, Exchange, Sender
from shardlab.audit.transactions import OpenTransaction, TransactionTally
from shardlab.common.connections import APPLICATION_NAME
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.plan_file import PlanFile
from shardlab.workload.answers.checking import AnswerCheck
from shardlab.workload.commands import OPERATION_COMMANDS
from shardlab.workload.logs.entries import NEVER_RAN
from shardlab.workload.logs.server_reports import is_servers_own
from shardlab.workload.operation import Operation
from shardlab.workload.pipelines import reads_documents
from shardlab.workload.placement import WorstPlacement
from shardlab.workload.refusals import Version
from shardlab.workload.shapes import shape_of

_WRITE_COMMANDS = ("insert", "update", "delete", "findAndModify", "bulkWrite")
_CREATES = "creates the collection in a transaction that may write to two shards"
_CREATES_FIX = "Create the collection before the transaction starts."


@dataclass(frozen=True, kw_only=True)
class Circumstances:
    """What the audit knows beside the commands."""

    version: Version = (8, 0)
    known: ReplicaSetNames = field(default_factory=ReplicaSetNames)
    allow: Sequence[str] = ()
    sites: CallSites | None = None  # None where none could have been heard of.
    plan: PlanFile | None = None


def judge(
    exchanges: Iterable[Exchange], catalog: WatchedCatalog, circumstances: Circumstances | None = None
) -> AuditReport:
    """`catalog` is that of the run's start, and is changed as the run goes."""
    judgement, unreadable = _Judgement(catalog, circumstances or Circumstances()), 0
    for exchange in exchanges:
        try:
            judgement.add(exchange)
        except UNREADABLE:
            # What no rule can read and the server turned down is no operation.
            unreadable += not (exchange.error or exchange.reply.get("writeErrors"))
    return judgement.report(unreadable)


class _Judgement:
    def __init__(self, catalog: WatchedCatalog, circumstances: Circumstances) -> None:
        self._catalog = catalog
        self._circumstances = circumstances
        self._places: dict[str, int] = {}
        self._noted_databases: set[str] = set()
        self._placement = WorstPlacement(
            catalog.keys, circumstances.version, catalog.groups, catalog.schemas, self._places
        )
        self._answers = AnswerCheck(self._placement)
        self._operations = OperationJudge(catalog, self._placement, self._answers)
        self._allow = AllowList(circumstances.allow)
        self._tenancy = Tenancy()
        self._findings = Findings(self._allow, circumstances.sites, self._tenancy)
        self._counts: Counter[str] = Counter()
        self._not_sharded: dict[tuple[str, ShardKey, str], NotSharded] = {}
        self._open: dict[str, tuple[OpenTransaction, Sender]] = {}  # By session.
        self._transactions = TransactionTally(self._tenancy)
        for collection in catalog.keys:
            self._note_group(collection)

    def add(self, exchange: Exchange) -> None:
        name = next(iter(exchange.command))
        if exchange.sender.application == APPLICATION_NAME:
            self._follow_own(exchange)
            return
        transaction = self._transaction_of(exchange) if "autocommit" in exchange.command else None
        if name in OPERATION_COMMANDS:
            for statement in statements_in(exchange):
                self._add_statement(statement, exchange.sender, transaction)
        elif transaction and name in ("commitTransaction", "abortTransaction"):
            self._end_transaction(transaction, exchange)
        else:
            self._add_command(exchange, transaction)

    def report(self, unreadable: int) -> AuditReport:
        for transaction, sender in self._open.values():
            self._give_up(transaction, sender)
        findings = self._findings.listed()
        # A run that was sharded only until its set-up dropped the collections has shown next to nothing.
        was_unsharded = sum(lost.operations for lost in self._not_sharded.values())
        plan = self._circumstances.plan
        only_places = (
            plan and not self._catalog.keys and not any(planned.key for planned in plan.collections.values())
        )
        is_blind = unreadable or self._counts["placed" if only_places else "sharded"] <= was_unsharded
        has_failed = any(not finding.allowed for finding in findings)
        return AuditReport(
            verdict="failed" if has_failed else "unknown" if is_blind else "passed",
            findings=findings,
            sharded=self._counts["sharded"],
            targeted=self._counts["targeted"],
            unsharded=self._counts["unsharded"],
            unreadable=unreadable,
            not_judged=unreadable,
            transactions=self._transactions.result(),
            unused_patterns=self._allow.unused(),
            not_sharded=list(self._not_sharded.values()),
            lacks_plugin=self._findings.lacks_plugin(),
        )

    def _add_statement(
        self, statement: Answered, sender: Sender, transaction: OpenTransaction | None
    ) -> None:
        operation, error = statement.operation, statement.error
        self._note_places(operation.database)
        parts = self._operations.parts_of(operation)
        culprit, refusal = self._operations.refusal_in(statement, parts) or (None, None)
        if refusal and not culprit:
            verb, shape = operation.via or operation.kind, shape_of(operation.filter)
            self._find(
                AuditFault(verb, operation.collection, shape, "refused", None, refusal), operation, sender
            )
        if not refusal and (
            (error and error.get("code") in NEVER_RAN) or is_servers_own(operation.collection)
        ):
            return
        if transaction:
            transaction.steps.append(operation)
        if operation.pipeline and not reads_documents(operation.pipeline) and not error:
            self._count_sharded(operation.collection)
            if difference := self._answers.observer(operation):
                self._find(self._operations.fault_of(difference), operation, sender)
        for part in parts:
            self._note_creation(statement, part, transaction)
            is_counted = part.operation.kind != "insert"
            if part.concerns is None:
                self._counts["unsharded"] += is_counted
                self._counts["placed"] += part.operation.collection in self._places
                continue
            self._count_sharded(part.operation.collection)
            faults = list(self._operations.faults_of(statement, part, refusal if part is culprit else None))
            self._counts["targeted"] += is_counted and not faults
            for fault in faults:
                self._find(fault, operation, sender)

    def _note_creation(self, statement: Answered, part: Part, transaction: OpenTransaction | None) -> None:
        collection = part.operation.collection
        inserts = part.operation.kind == "insert" or part.operation.upsert
        if inserts and statement.effect.inserted is not False and collection not in self._catalog.existing:
            is_planned = collection in self._catalog.planned or collection in self._places
            if transaction and not is_planned:  # Production has the planned ones.
                transaction.created.setdefault(collection, statement.operation)
            else:
                self._catalog.existing.add(collection)

    def _count_sharded(self, collection: str) -> None:
        catalog = self._catalog
        if collection not in catalog.lost:
            self._counts["sharded"] += collection in catalog.keys
        elif collection in catalog.existing:  # One that is not there answers the same, sharded or not.
            name, key, cause = shared_name(collection), catalog.keys[collection], catalog.lost[collection]
            fresh = NotSharded(collection=name, key=key.document(), cause=cause)
            self._not_sharded.setdefault((name, key, cause), fresh).operations += 1

    def _add_command(self, exchange: Exchange, transaction: OpenTransaction | None) -> None:
        command, collection = exchange.command, collection_of(exchange.command)
        refusal = command_reason(exchange, self._circumstances.known)
        call = Call(exchange.name, collection if "." in collection else "")
        for fault in faults_of(command, self._catalog, refusal, has_failed=bool(exchange.error)):
            self._findings.add(fault, exchange.sender, comment_of(command), call)
        if exchange.name in ("createIndexes", "dropIndexes"):
            self._count_sharded(collection)
        if transaction and exchange.name in ("create", "createIndexes"):
            if collection not in self._catalog.existing:
                transaction.created.setdefault(collection, None)
        else:
            self._follow_catalog(exchange)

    def _follow_own(self, exchange: Exchange) -> None:
        """What shardlab does is not judged. But it makes collections, and may fill and empty them."""
        comment = exchange.command.get("comment")
        if isinstance(comment, dict) and (test := comment.get("shardlab_test")):
            self._tenancy.note(exchange.command["$db"], test)
            self._answers.start_afresh(exchange.command["$db"])
            self._catalog.hand_on(exchange.command["$db"])
            self._operations.forget()
        self._follow_catalog(exchange)
        for statement in statements_in(exchange) if exchange.name in _WRITE_COMMANDS else ():
            for part in self._operations.parts_of(statement.operation):
                self._note_creation(statement, part, None)
                if part.concerns:
                    self._answers.check(statement.operation, part.concerns, statement.effect)

    def _follow_catalog(self, exchange: Exchange) -> None:
        if exchange.name not in CHANGING_COMMANDS or exchange.error:
            return
        catalog, target = self._catalog, exchange.command[exchange.name]
        before = set(catalog.existing)
        catalog.follow(exchange.command, by_shardlab=exchange.sender.application == APPLICATION_NAME)
        replaced = {exchange.command["to"]} if exchange.name == "renameCollection" else set()
        for collection in (before - catalog.existing) | replaced:
            self._answers.documents.drop(collection)
        if isinstance(target, str) and target in catalog.keys:
            self._note_group(target)
        self._operations.forget()

    def _note_group(self, collection: str) -> None:
        """A test's own database has the plan's collections too, unless a marker gives one another key."""
        if (plan := self._circumstances.plan) is None:
            return
        database, _, name = collection.partition(".")
        for number, group in enumerate(plan.together):
            for member in group.collections:
                is_copy = tenant_of(database) is not None and member.partition(".")[2] == name
                is_as_planned = plan.collections[member].shard_key == self._catalog.keys[collection]
                if (member == collection or is_copy) and is_as_planned:
                    self._catalog.groups[collection] = f"group {number} of the plan"

    def _note_places(self, database: str) -> None:
        """The plan's count, wherever the collections lie now. A test's own database has them too."""
        if database in self._noted_databases or (plan := self._circumstances.plan) is None:
            return
        self._noted_databases.add(database)
        for member, planned in plan.collections.items():
            if planned.place:
                self._places[member] = planned.place
                if tenant_of(database) is not None:
                    self._places[f"{database}.{member.partition('.')[2]}"] = planned.place

    def _transaction_of(self, exchange: Exchange) -> OpenTransaction:
        identity = transaction_of(exchange.command)
        session = identity.partition(" ")[0]
        if session in self._open and self._open[session][0].id != identity:
            self._give_up(*self._open.pop(session))
        return self._open.setdefault(session, (OpenTransaction(identity), exchange.sender))[0]

    def _end_transaction(self, transaction: OpenTransaction, exchange: Exchange) -> None:
        del self._open[transaction.id.partition(" ")[0]]
        commit = transaction.commit(self._placement)
        if exchange.name == "commitTransaction" and commit == "twoPhaseCommit" and transaction.created:
            for collection, write in transaction.created.items():
                self._find_creation(collection, write, exchange.sender)
        elif exchange.error:
            self._add_command(exchange, None)
        if exchange.name == "abortTransaction" or exchange.error:
            self._give_up(transaction, exchange.sender)
        elif transaction.steps or transaction.created:  # A driver may send its commit twice.
            self._check_reads(transaction, exchange.sender)
            self._catalog.existing.update(transaction.created)
            self._transactions.add(transaction.steps, commit)

    def _give_up(self, transaction: OpenTransaction, sender: Sender) -> None:
        """Its writes are undone, but the application has seen what it read."""
        self._check_reads(transaction, sender)
        self._answers.documents.abort(transaction.id)

    def _check_reads(self, transaction: OpenTransaction, sender: Sender) -> None:
        if difference := self._answers.transaction(transaction.steps):
            self._find(self._operations.fault_of(difference), difference.operation, sender)

    def _find_creation(self, collection: str, write: Operation | None, sender: Sender) -> None:
        verb, shape = (write.kind, shape_of(write.filter)) if write else ("command", "{create: ?}")
        key = self._catalog.keys.get(collection)
        fault = AuditFault(verb, collection, shape, "refused", key, _CREATES, fix=_CREATES_FIX)
        if write:
            self._find(fault, write, sender)
        else:
            self._findings.add(fault, sender, "", Call("create", collection))

    def _find(self, fault: AuditFault, sent: Operation, sender: Sender) -> None:
        self._findings.add(fault, sender, sent.comment, Call.of(sent) if self._circumstances.sites else None)
