"""The operations of one command, each with what the reply says of it. Pure."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from shardlab.audit.traffic import Exchange
from shardlab.common.connections import Document
from shardlab.workload.answers.checking import NOT_TOLD, Effect
from shardlab.workload.commands import operations_in, read_concern_of
from shardlab.workload.comments import as_label
from shardlab.workload.logs.application import is_gridfs_check
from shardlab.workload.operation import Operation

_DUPLICATE_KEY = 11000
_NOTHING_DONE = Effect(matched=None, inserted=False)


class Answered(NamedTuple):
    operation: Operation
    effect: Effect = NOT_TOLD
    error: Document | None = None  # With its `code` and `errmsg`.


def statements_in(exchange: Exchange) -> Iterator[Answered]:
    """For one of OPERATION_COMMANDS. Those after the first error of an ordered batch are among them."""
    command, reply = exchange.command, exchange.reply
    if exchange.name == "find" and is_gridfs_check(str(command["find"]), command):
        return
    known: Document = {"application": exchange.sender.application, "comment": comment_of(command)}
    if exchange.name != "find":
        known["retryable"] = "txnNumber" in command
        known["batched"] = is_batch(command)
    if "autocommit" in command:
        known |= {"transaction": transaction_of(command), "read_concern": read_concern_of(command)}
    operations = operations_in(command, command["$db"], **known)
    errors, has_stopped = _errors(exchange), False
    upserts = {made["index"]: made["_id"] for made in reply.get("upserted", ())}
    for number, operation in enumerate(operations):
        if error := errors.get(number) or exchange.error:
            has_taken_id = error.get("code") == _DUPLICATE_KEY and " index: _id_ " in error.get("errmsg", "")
            yield Answered(operation, _NOTHING_DONE._replace(has_taken_id=has_taken_id), error)
            has_stopped = has_stopped or command.get("ordered", True)
        elif has_stopped:
            yield Answered(operation, _NOTHING_DONE)
        elif not reply or operation.kind not in ("update", "delete", "findAndModify"):
            yield Answered(operation)
        elif number in upserts:
            yield Answered(operation, Effect(matched=False, inserted=True, inserted_id=upserts[number]))
        else:
            yield Answered(operation, _effect(exchange))


def is_batch(command: Document) -> bool:
    return len(command.get("updates") or command.get("ops") or ()) > 1


def transaction_of(command: Document) -> str:
    return f"{bytes(command['lsid']['id']).hex()} {command['txnNumber']}"


def comment_of(command: Document) -> str:
    """Also one that is no text, such as {"file": "app.js", "line": 3}."""
    given = command.get("comment")
    if given is None or isinstance(given, str):
        return as_label(given)
    return as_label(json.dumps(given, ensure_ascii=False, default=str))


def _errors(exchange: Exchange) -> dict[int, Document]:
    if exchange.name == "bulkWrite":
        return {result["idx"]: result for result in _bulk_results(exchange.reply) if not result["ok"]}
    return {error["index"]: error for error in exchange.reply.get("writeErrors", ())}


def _bulk_results(reply: Document) -> list[Document]:
    return list(reply.get("cursor", {}).get("firstBatch", ()))


def _effect(exchange: Exchange) -> Effect:
    reply = exchange.reply
    if exchange.name == "bulkWrite":  # Its totals do not tell which statement did what.
        return Effect(inserted=None if reply.get("nUpserted") else False)
    if summary := reply.get("lastErrorObject"):
        is_new = "upserted" in summary
        return Effect(bool(summary["n"]) and not is_new, is_new, summary.get("upserted"))
    if reply.get("n", 0) <= len(reply.get("upserted", ())):
        return Effect(matched=False, inserted=False)
    is_alone = len(exchange.command.get(f"{exchange.name}s", ())) == 1
    return Effect(matched=True if is_alone else None, inserted=False)
