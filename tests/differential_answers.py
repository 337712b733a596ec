"""The same programs on a replica set, on a badly placed collection, and audited on an ordinary one."""

import uuid
from contextlib import contextmanager

from pymongo.errors import PyMongoError

from generated_programs import DOCUMENTS, VALUES
from shardlab.audit.capture import Capture
from shardlab.audit.verdict import Circumstances, judge
from shardlab.common.connections import APPLICATION_NAME, Namespace
from shardlab.harness.spreading import shard_and_spread
from shardlab.keys.shard_key import ShardKey


def run_programs(cluster, programs):
    with _database(cluster) as (own, database):
        return [_run(program, own, database) for program in programs]


def missed_differences(programs, on_replica_set, cluster, key):
    """Those that differ and have no finding; how many differ; and how many have no finding."""
    key = ShardKey.parse(key)
    # Every value of the key starts a chunk, and chunks are dealt to the shards in turn.
    apart = [{"k": value, "n": n} for value in VALUES for n in range(3)] if "n" in key.fields else [*VALUES]
    with _database(cluster, key, apart) as (own, database):
        sharded = [_run(program, own, database) for program in programs]
    reports = _audits(programs, cluster, key)
    differing = [number for number, answers in enumerate(sharded) if answers != on_replica_set[number]]
    missed = [
        f"{programs[number]} gave {sharded[number]}, and not {on_replica_set[number]}"
        for number in differing
        if not reports[number].findings
    ]
    return missed, len(differing), sum(report.verdict == "passed" for report in reports)


def _audits(programs, cluster, key):
    """With the split that `run` makes, all of the values are on one shard."""
    with _database(cluster, key) as (own, database):
        capture, by_program = Capture(cluster), []
        capture.begin()
        try:
            for program in programs:
                own.command("ping", comment="next")
                _run(program, own, database)
            captured = capture.end()
            for exchange in captured.exchanges():
                if exchange.command.get("comment") == "next":
                    by_program.append([])
                if by_program:
                    by_program[-1].append(exchange)
        finally:
            capture.cancel()
    circumstances = Circumstances(version=captured.version, known=captured.known)
    return [judge(exchanges, captured.catalog(), circumstances) for exchanges in by_program]


@contextmanager
def _database(cluster, key=None, split_at=None):
    """As shardlab's own client sees it, and as the application's does."""
    name = f"answers_{uuid.uuid4().hex[:8]}"
    with cluster.client(appname=APPLICATION_NAME) as own, cluster.client(timeoutMS=60_000) as client:
        if key:
            shard_and_spread(own, Namespace(name, "c"), key, split_at=split_at)
        own[name].old.insert_one({})
        try:
            yield own[name], client[name]
        finally:
            own.drop_database(name)


def _run(program, own, database):
    """Each step's answer, and then the data."""
    own.c.delete_many({})
    own.c.insert_many(DOCUMENTS)
    answers = []
    for function, *arguments in program:
        try:
            answers.append(function(database, *arguments))
        except PyMongoError as error:
            answers.append(f"error {getattr(error, 'code', error)}")
    if "'new'" in repr(program):
        own.new.drop()
    return [*answers, sorted(own.c.find(), key=repr)]
