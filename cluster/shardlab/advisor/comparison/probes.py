"""The record of a trial, and the probes that fill it: its queries' costs, its zones and its chunks."""

from collections.abc import Sequence

import pymongo
from bson.errors import BSONError
from msgspec import Struct
from msgspec.structs import replace
from pymongo.errors import OperationFailure

from shardlab.advisor.inputs.examples import title_of
from shardlab.advisor.inputs.spellings import ScenarioZone
from shardlab.advisor.lab.copy import LabCopy, server_words, without_output
from shardlab.advisor.results import ChunkSpan, PerShard, QueryCost, ZoneCheck
from shardlab.common.connections import Client, Documents, Namespace
from shardlab.common.extended_json import short_text
from shardlab.errors import ShardlabError
from shardlab.keys.indexes import SIMPLE_COLLATION
from shardlab.keys.shard_key import ShardKey, key_expression
from shardlab.sharding.chunks import Chunk
from shardlab.sharding.explain import explain_command
from shardlab.workload.commands import command_of
from shardlab.workload.joins import in_databases
from shardlab.workload.operation import Operation, Shape

_QUERY_SECONDS = 300
_LONGEST_FILTER = 500
# ShardKeyNotFound, ImmutableField, InvalidOptions, IllegalOperation, and a multi-update of the key.
_REFUSED_UNDER_THIS_KEY = (61, 66, 72, 20, 31025)
# IndexNotFound and NoQueryExecutionPlans: $text or $near, with no index of that kind.
_NEEDS_AN_INDEX = (27, 291)


class KeyRecord(Struct, kw_only=True):
    key: ShardKey
    collection: str | None = None
    obstacle: str | None = None  # Why the key could not be tried.
    history_bytes: PerShard = {}
    writes_over_time: list[PerShard] = []
    chunks: list[ChunkSpan] = []
    oversized_bytes: list[int] = []  # Of each value that is too large to move, largest first.
    flagged_chunks: int = 0  # Marked jumbo by the balancer itself.
    splits_by_hand: int = 0
    moves_by_hand: int = 0
    migrations: int | None = None
    queries: list[QueryCost] = []
    zones: list[ZoneCheck] = []
    follows_model: bool = False  # Whether its chunks were laid out as the model's are.

    @property
    def fresh_writes(self) -> PerShard:
        return {shard: sum(part[shard] for part in self.writes_over_time) for shard in self.history_bytes}


class Record(Struct, kw_only=True):
    server_version: str
    shards: list[str]
    chunk_size_mb: int
    documents: int
    fresh: Sequence[int] = ()  # The places in the sample of the fresh writes.
    source_documents: int
    bytes: int
    keys: list[KeyRecord] = []
    notes: list[str] = []

    @property
    def fresh_documents(self) -> int:
        return len(self.fresh)


def check_operation(empty: Documents, name: str, operation: Operation) -> None:
    """Have the server parse an operation that the user wrote, before any time is spent on loading."""
    command = command_of(in_databases(_portable(operation), lambda _: empty.database.name), empty.name)
    try:
        empty.database.command("explain", command, verbosity="queryPlanner")
    except OperationFailure as error:
        if error.code not in _NEEDS_AN_INDEX:
            raise ShardlabError(f'MongoDB cannot run "{name}": {server_words(error)}') from error
    except (BSONError, OverflowError) as error:
        raise ShardlabError(f'"{name}" holds a value that BSON cannot: {error}.') from error


def query_cost(copy: LabCopy, shape: Shape, runs: list[Operation], weight: float) -> QueryCost:
    """Raises OperationFailure if the operation cannot run here, whatever the key."""
    costs = [_run(copy, _portable(operation)) for operation in runs]
    median = sorted(costs, key=lambda run: (run.shards, run.docs_examined, run.returned))[len(costs) // 2]
    title, reached = title_of(shape), [cost.shards for cost in costs]
    return replace(median, name=shape.name or title, title=title, weight=weight, runs=reached)


def _run(copy: LabCopy, operation: Operation) -> QueryCost:
    refusal = None
    with pymongo.timeout(_QUERY_SECONDS):
        try:
            routing = copy.explain(operation)
        except OperationFailure as error:
            if operation.kind in ("find", "aggregate") or error.code not in _REFUSED_UNDER_THIS_KEY:
                raise
            refusal = server_words(error)
            routing = copy.explain(replace(operation, kind="find", options={}))
    return QueryCost(
        name="",
        filter=short_text(operation.filter, _LONGEST_FILTER),
        weight=0,
        targeted=routing.targeted,
        shards=len(routing.shards),
        shard_names=routing.shards,
        returned=routing.returned,
        docs_examined=routing.docs_examined,
        in_memory_sort=routing.in_memory_sort,
        refusal=refusal,
    )


def _portable(operation: Operation) -> Operation:
    """The operation without its $out or $merge, and without naming an index that the copy may lack."""
    options = {name: value for name, value in operation.options.items() if name not in ("hint", "min", "max")}
    return replace(without_output(operation), options=options)


def zone_check(client: Client, namespace: Namespace, zone: ScenarioZone) -> ZoneCheck:
    """Every shard tests every document it owns: mongos cannot route an $expr over an array of fields."""
    place = [{"$ifNull": [f"${field}", None]} for field in zone.fields]
    tests = {"$eq": zone.match} if zone.match else {"$gte": zone.min, "$lt": zone.max}
    inside = [{test: [place, {"$literal": list(bound.values())}]} for test, bound in tests.items()]
    command = {
        "find": namespace.collection,
        "filter": {"$expr": {"$and": inside}},
        "collation": SIMPLE_COLLATION,
    }
    found = explain_command(client, namespace.database, command)
    misplaced = sum(work.returned for work in found.work if work.shard not in zone.shards)
    return ZoneCheck(zone=zone.name, shards=zone.shards, documents=found.returned, misplaced=misplaced)


def chunk_sizes(documents: Documents, key: ShardKey, chunks: list[Chunk]) -> list[tuple[int, int]]:
    """Each chunk's documents and bytes. The dataSize command would count a neighbour's orphans too."""
    branches = [
        {"case": {"$lt": ["$place", {"$literal": list(chunk.max.values())}]}, "then": number}
        for number, chunk in enumerate(chunks)
    ]
    chunk_number = {"$switch": {"branches": branches, "default": len(chunks) - 1}}
    rows = documents.aggregate(
        [
            {"$replaceWith": {"place": key_expression(key.parts), "size": {"$bsonSize": "$$ROOT"}}},
            {"$group": {"_id": chunk_number, "documents": {"$sum": 1}, "bytes": {"$sum": "$size"}}},
        ],
        collation=SIMPLE_COLLATION,
    )
    sizes = {row["_id"]: (int(row["documents"]), int(row["bytes"])) for row in rows}
    return [sizes.get(number, (0, 0)) for number in range(len(chunks))]
