"""What every file format is read into, before operations are told from their copies."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from msgspec import Struct, json
from msgspec.structs import replace

from shardlab.common.connections import Document
from shardlab.data.bson_encoding import encode
from shardlab.data.readers.json_values import unwrap_fields
from shardlab.workload.commands import operations_in, read_concern_of, statement_operation
from shardlab.workload.comments import as_label, comment_in
from shardlab.workload.logs.coverage import Period, Switch
from shardlab.workload.operation import Effort, InputKind, Operation
from shardlab.workload.pipelines import leading_filter
from shardlab.workload.stand_ins import stand_in, without_values

# Why an entry is skipped.
NOT_AN_OPERATION = "not an operation"
OTHER_COMMAND = "other command"
SERVERS_OWN = "server's own"
TOOLS_OWN = "tool's or driver's own"
DUPLICATE = "duplicate"
GET_MORE = "getMore"
RETRIED = "retried"
FAILED = "failed"
NO_STATEMENT = "write without its statement"
TRUNCATED = "truncated"
TOO_LONG = "too long"
UNREADABLE = "unreadable"
NOT_UTF_8 = "not UTF-8"
ONLY_SLOW = "logged only as slow"

STATEMENTS = ("update", "delete")
REDACTED = "###"
# A capture adds this field to the session of a step whose transaction it did not see whole.
CUT_TRANSACTION = "cut"
BUCKETS = ".system.buckets."
# A router or a driver sends these again: stale routing, a view to resolve, a new primary.
RETRIED_ERRORS = frozenset({63, 150, 249, 343, 13388, 169, 227, 91, 189, 10107, 11600, 11602, 13435, 13436})
# The server did not understand the command, or did not let this user run it.
NEVER_RAN = frozenset({2, 9, 13, 14, 18, 40324, 40415})


class Copies(Struct, gc=False):
    """What all shards have told of one operation. It is complete only when all is read."""

    first: datetime
    by_source: dict[str, int] = {}
    error_code: int | None = None
    error_message: str = ""


class Entry(Struct, gc=False, array_like=True):
    """One operation as one server told of it. Most are only counted, so values stay Extended JSON."""

    time: datetime
    collection: str
    name: str  # Of the command.
    # An update or a delete has one statement here, as in {q: ..., u: ...}. Empty if the server left it out.
    command: Document
    # The command around it, with its session and transaction.
    envelope: Document
    application: str = ""
    shards: int | None = None
    error_code: int | None = None
    # "shard" is what a router passed on, and "server" what a client sent to a mongod itself.
    seen_by: Literal["server", "router", "shard"] = "server"
    is_truncated: bool = False  # So far that a part of its filter is lost.
    documents: int = 0
    has_values: bool = True
    # 0 for a part: a later batch, or a shard's share, of an operation that another entry counts.
    count: int = 1
    copies: Copies | None = None
    error_message: str = ""
    effort: Effort | None = None  # As a mongod reported it. A router's own is left out.

    @property
    def comment(self) -> str:
        get = self.command.get
        given = get("comment") or self.envelope.get("comment")
        if given is None:
            query = get("filter") or get("q") or get("query")
            if query is None and type(stages := get("pipeline")) is list and stages:
                query = stages[0].get("$match")
            given = comment_in(query)
        return as_label(given) if given and self.has_values else ""

    def as_part(self) -> "Entry":
        return replace(self, count=0, effort=self.effort and replace(self.effort, operations=0))

    @property
    def session(self) -> str | None:
        try:
            session = self.envelope["lsid"]["id"]
            return str(session.get("$uuid") or session)
        except MALFORMED:
            return None

    @property
    def transaction(self) -> str | None:
        return f"{self.session} {self.envelope.get('txnNumber')}" if self.is_in_transaction else None

    @property
    def is_in_transaction(self) -> bool:
        """One of the application's: the servers' own have a session within its session."""
        lsid = self.envelope.get("lsid")
        return self.envelope.get("autocommit") is False and type(lsid) is dict and "txnUUID" not in lsid

    @property
    def never_ran(self) -> bool:
        return self.error_code in NEVER_RAN and self.name not in STATEMENTS and not self.shards

    def operation(self) -> Operation:
        """Raises one of MALFORMED for a command that no server would have taken."""
        command = json.decode(json.encode({"let": self.envelope.get("let")} | self.command))
        command = unwrap_fields(command) if self.has_values else command
        shards, error_code = self.shards, self.error_code
        if self.copies:
            shards, error_code = len(self.copies.by_source), self.copies.error_code
        known: Document = {
            "time": self.time,
            "shards": shards or None,
            "error_code": error_code,
            "transaction": self.transaction,
            "read_concern": read_concern_of(self.envelope),
            "application": self.application,
            "comment": self.comment,
        }
        if self.name == "insert":
            documents = command.get("documents")
            document = dict(documents[0]) if isinstance(documents, list) and documents else None
            known["ordered"] = command.get("ordered") is not False
            found = Operation(collection=self.collection, kind="insert", document=document, **known)
        elif self.name in STATEMENTS:
            found = statement_operation(self.collection, self.name, {"q": {}} | command, **known)
        else:
            (found,) = operations_in({self.name: ""} | command, "", **known)
            found = replace(found, collection=self.collection)
        if not isinstance(found.filter, dict) or not isinstance(encode(command), bytes):
            raise ValueError("BSON cannot hold it")
        return found if self.has_values else _with_stand_ins(found)


MALFORMED = (
    ValueError,
    TypeError,
    ArithmeticError,
    LookupError,
    AttributeError,
    StopIteration,
    RecursionError,
)


@dataclass
class Notes:
    """What a reading has to say besides its entries."""

    wants_parts: bool = False  # Whether to hand on the entries that only add to an operation's effort.
    period: Period | None = None  # Of the servers' logs, to read alone.
    logs_all: bool = False  # Whether it is known beforehand that the servers logged every operation.
    kinds: set[InputKind] = field(default_factory=set)  # Of the sources.
    sample_rates: set[float] = field(default_factory=set)  # Those under which operations were logged.
    switches: list[Switch] = field(default_factory=list)
    is_partial: bool = False  # Whether any source lacks operations that ran in its time.
    skipped: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)


def _with_stand_ins(operation: Operation) -> Operation:
    pipeline = [_stage_without_values(stage) for stage in operation.pipeline]
    update = operation.update
    if isinstance(update, dict):
        update = {name: _change_without_values(name, body) for name, body in update.items()}
    return replace(
        operation,
        filter=leading_filter(pipeline) if pipeline else without_values(operation.filter),
        pipeline=pipeline,
        update=update,
        sort={name: way if way in (1, -1) else 1 for name, way in operation.sort.items()},
        limit=operation.limit and 1,
        collation={"locale": "en"} if REDACTED in str(operation.collation) else operation.collation,
        document=None,
        options={},
        comment="",
    )


def _stage_without_values(stage: Document) -> Document:
    name, body = next(iter(stage.items()))
    if name == "$match":
        return {name: without_values(body)}
    if name == "$sample":
        return {name: {"size": 1}}
    return {name: 1} if name in ("$limit", "$skip") else stage


def _change_without_values(name: str, body: Document) -> object:
    if not name.startswith("$"):
        return stand_in(name)
    takes_values = name in ("$set", "$setOnInsert", "$min", "$max", "$push", "$addToSet", "$pull")
    return {path: stand_in(path) if takes_values else name == "$currentDate" or 1 for path in body}
