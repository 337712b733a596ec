"""The same commands on a replica set and on a sharded cluster, and the audit held to what they did."""

import uuid
from collections import defaultdict
from contextlib import ExitStack, nullcontext
from typing import NamedTuple

from bson import Int64
from pymongo.errors import OperationFailure

from generated_operations import DOCUMENTS
from shardlab.audit.capture import Capture
from shardlab.audit.traffic import Exchange
from shardlab.audit.verdict import Circumstances, judge
from shardlab.common.connections import APPLICATION_NAME, Namespace
from shardlab.harness.spreading import shard_and_spread
from shardlab.keys.shard_key import ShardKey


class Ran(NamedTuple):
    error: str | None
    matched: int | None
    shards: int  # That worked on `c`, by their own counters.


def run_all(cluster, cases, key=None):
    """Each on the same documents. Under a key, also returns a function that audits one case."""
    name = f"differential_{uuid.uuid4().hex[:8]}"
    with ExitStack() as stack:
        client = stack.enter_context(cluster.client(appname="generated"))
        own = stack.enter_context(cluster.client(appname=APPLICATION_NAME, w=1))[name]
        stack.callback(own.client.drop_database, name)
        shards = [stack.enter_context(cluster.shard_client(each)) for each in cluster.shard_names if key]
        if key:
            split_at = None if key.starts_hashed else ["m", b""]
            shard_and_spread(own.client, Namespace(name, "c"), key, split_at=split_at)
        own.c.create_index([("at", "2dsphere")])
        own.c.create_index([("k", "text")])
        own.p.insert_one(DOCUMENTS[1])
        own.p.find_one()
        capture = Capture(cluster)
        if key:
            capture.begin()
            stack.callback(capture.cancel)
        ran, is_changed = [], True
        for number, case in enumerate(cases):
            if is_changed:
                own.c.delete_many({})
                own.c.insert_many(DOCUMENTS)
            before = [_work(shard, name) for shard in shards]
            result = _run(client[name], case, str(number))
            ran.append(
                Ran(*result, sum(_work(shard, name) > was for shard, was in zip(shards, before, strict=True)))
            )
            is_changed = not case.command.keys() & {"find", "count", "distinct"}
        return (ran, _by_case(capture.end(), name)) if key else ran


def _work(shard, database):
    return shard.admin.command("top")["totals"].get(f"{database}.c", {"total": {"count": 0}})["total"][
        "count"
    ]


def _run(database, case, comment):
    command = case.command | {"comment": comment}
    with database.client.start_session() as session:
        if case.way == "retryable":
            session._start_retryable_write()  # Database.command never retries by itself.
            command["txnNumber"] = Int64(session._transaction_id)
        try:
            with session.start_transaction() if case.way == "transaction" else nullcontext():
                reply = database.command(command, session=session)
                if errors := reply.get("writeErrors"):
                    raise OperationFailure(errors[0]["errmsg"], errors[0]["code"])
        except OperationFailure as error:
            return f"{error.code} {str(error).partition(', full error')[0][-150:]}", None
    return None, reply.get("lastErrorObject", reply).get("n")


def _by_case(captured, database):
    exchanges, number = defaultdict(list), None
    for exchange in captured.exchanges():
        if exchange.sender.application == "generated":
            number = exchange.command.get("comment", number)  # A commit has none.
            exchanges[number].append(exchange)
    circumstances = Circumstances(version=captured.version, known=captured.known)

    def audit(number, is_dropped=False):
        before = [Exchange({"drop": "c", "$db": database}, {})] if is_dropped else []
        return judge([*before, *exchanges[str(number)]], captured.catalog(), circumstances)

    return audit


def disagreements(cases, on_replica_set, cluster, key):
    """The servers' own rounds now and then move a shard's counter, so what disagrees is run again."""
    valid = [case for case, plain in zip(cases, on_replica_set, strict=True) if not plain.error]
    suspects = [case for case, _ in _disagreeing(valid, cluster, key)]
    return [f"{key}: {case} {how}" for case, how in _disagreeing(suspects, cluster, key)] if suspects else []


def _disagreeing(cases, cluster, key):
    on_cluster, audit = run_all(cluster, cases, ShardKey.parse(key))
    for number, (case, ran) in enumerate(zip(cases, on_cluster, strict=True)):
        report, by_rules = audit(number), audit(number, is_dropped=True)
        outcomes = _outcomes(report)
        if outcomes not in _right_outcomes(case.command, ran, key) or report.unreadable:
            yield case, f"gave {ran}, and the audit {[(one.outcome, one.reason) for one in report.findings]}"
        elif bool(_outcomes(by_rules)) != bool(outcomes) and not _takes_a_server(case.command, ran, outcomes):
            yield case, f"gave {ran}, and the rules alone {[one.reason for one in by_rules.findings]}"


def _outcomes(report):
    """Different answers have their own test."""
    return {finding.outcome for finding in report.findings} & {"scatter", "refused"}


def _right_outcomes(command, ran, key):
    if ran.error:
        return [{"refused"}, {"refused", "scatter"}]
    # All that a filter names is on one shard here. Another placement may part it, or move a document away.
    may_be_worse = _is_write(command) and (_writes_key(command) or not _names_one_value(command, key))
    worse = [{"refused"}, {"scatter"}] if may_be_worse else []
    if ran.shards > 1:
        # The shard that a document moves to works too, and so does the one from which a join starts.
        has_other_work = (_writes_key(command) and ran.matched) or "'foreignField': 'k'" in repr(command)
        return [{"scatter"}, *worse, *([set()] if has_other_work or "$merge" in repr(command) else [])]
    return [set(), *worse]


def _is_write(command):
    return next(iter(command)) in ("update", "delete", "findAndModify")


def _names_one_value(command, key):
    statement = (command.get("updates") or command.get("deletes") or [command])[0]
    query = statement.get("q", statement.get("query"))
    return "collation" not in statement and all(
        isinstance(query.get(name), str | int) for name in ShardKey.parse(key).fields
    )


def _takes_a_server(command, ran, outcomes):
    """Whether the rules alone may differ. They see neither a batch's documents nor what matches."""
    if outcomes:
        return "insert" in command or ran.matched == 0
    return _writes_key(command) or "$text" in repr(command)


def _writes_key(command):
    updates = [one["u"] for one in command.get("updates", ())] or [command.get("update")]
    return any(
        isinstance(one, dict) and ("'k'" in repr(one) or "$" not in next(iter(one))) for one in updates
    )
