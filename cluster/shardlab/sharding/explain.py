"""Where mongos sends one operation, what it costs there, and why."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import msgspec

from shardlab.common.connections import Client, Document, Namespace
from shardlab.errors import ShardlabError
from shardlab.keys.pipelines import routing_filter
from shardlab.keys.ranges import KeyRanges, is_targeted, key_ranges
from shardlab.keys.shard_key import KeyDocument
from shardlab.sharding.catalog import find_sharded, server_version
from shardlab.sharding.chunks import holders
from shardlab.sharding.schemas import read_schema, under_views

RoutingKind = Literal["targeted", "scatter-gather", "unsharded"]


class ShardWork(msgspec.Struct, frozen=True):
    shard: str
    returned: int
    docs_examined: int
    keys_examined: int
    indexes: list[str]
    in_memory_sort: bool


class Join(msgspec.Struct, frozen=True):
    """Judged by the routing rule, not measured. `reason` is a phrase, as in "lacks user_id"."""

    stage: str
    collection: str
    kind: RoutingKind
    reason: str


class Explanation(msgspec.Struct, frozen=True):
    """`returned` is what a write or a count matches, and for a pipeline what the shards send to be merged."""

    collection: str
    key: KeyDocument | None
    kind: RoutingKind
    reason: str
    shards: list[str]
    returned: int
    docs_examined: int
    keys_examined: int
    in_memory_sort: bool
    work: list[ShardWork]
    joins: list[Join] = []

    @property
    def examined(self) -> int:
        """Documents, or index keys if those are more."""
        return max(self.docs_examined, self.keys_examined)

    @property
    def targeted(self) -> bool:
        return self.kind != "scatter-gather"


def explain_find(
    client: Client,
    namespace: Namespace,
    query: Document,
    *,
    sort: Mapping[str, int] | None = None,
    limit: int | None = None,
) -> Explanation:
    """Runs the query on the shards, but fetches no document."""
    command: Document = {"find": namespace.collection, "filter": query}
    if sort:
        command["sort"] = dict(sort)
    if limit:
        command["limit"] = limit
    return explain_command(client, namespace.database, command)


def explain_update(
    client: Client,
    namespace: Namespace,
    query: Document,
    update: Document | Sequence[Document],
    *,
    multi: bool = False,
) -> Explanation:
    """Changes no document."""
    command = {"update": namespace.collection, "updates": [{"q": query, "u": update, "multi": multi}]}
    return explain_command(client, namespace.database, command)


def explain_command(client: Client, database: str, command: Document) -> Explanation:
    """Explain a find, aggregate, count, distinct or findAndModify, or an update or delete of one statement.

    It reads as the command would, and writes nothing. The server's refusal is raised as OperationFailure.
    """
    verb, name = next(iter(command.items()))
    namespace = Namespace(database, name)
    if verb == "aggregate":  # Its output is left out, so that nothing can be written.
        stages = [stage for stage in command["pipeline"] if not stage.keys() & {"$out", "$merge"}]
        command = command | {"pipeline": stages}
    if (schema := read_schema(client, namespace)) is None:
        raise ShardlabError(f"There is no collection {namespace}. Name one with --collection.")
    statement = command[f"{verb}s"][0] if verb in ("update", "delete") else command
    if schema.time_field and statement is not command and server_version(client) < (8, 0):
        # 7.0 cannot explain a write to a time series. It goes where a find with its filter goes.
        command = {"find": name, "filter": statement["q"]}
    work = work_on_shards(client, database, command)
    base, view_stages = under_views(client, namespace, schema)
    kind: RoutingKind = "unsharded"
    reason = "The collection is not sharded, so one shard holds all of it."
    if sharded := find_sharded(client, base):
        query: Document = next(
            (statement[field] for field in ("filter", "query", "q") if field in statement), {}
        )
        stages = [*view_stages, *command.get("pipeline", [{"$match": query}])]
        collation = statement.get("collation") or schema.collation
        ranges = key_ranges(sharded.key, routing_filter(sharded.key, stages), collation, command.get("let"))
        kind, reason = judge_routing(ranges, len(work), len(holders(client, base)))
        is_many = statement.get("multi") or (verb == "delete" and not statement.get("limit"))
        if is_many and len(work) > 1 and kind == "targeted":
            reason += (
                " Outside a transaction, a write of many documents that needs two shards is sent to all."
            )
    if base != namespace:
        reason = f"{namespace} is a view of {base}. {reason}"
    matched = sum(part.returned for part in work)
    only_one = verb.lower() == "findandmodify" or (verb == "update" and not statement.get("multi"))
    return Explanation(
        collection=str(namespace),
        key=sharded.key.document() if sharded else None,
        kind=kind,
        reason=reason,
        shards=[part.shard for part in work],
        returned=min(matched, 1 if only_one else statement.get("limit") or matched),
        docs_examined=sum(part.docs_examined for part in work),
        keys_examined=sum(part.keys_examined for part in work),
        in_memory_sort=any(part.in_memory_sort for part in work),
        work=work,
    )


def work_on_shards(client: Client, database: str, command: Document) -> list[ShardWork]:
    """One round trip, in which the command is run. It does not ask how the collection is sharded."""
    plan = _explained(client, database, command, "executionStats")
    return sorted(_work(plan), key=lambda part: (len(part.shard), part.shard))


def shards_reached(client: Client, database: str, command: Document) -> list[str]:
    """One round trip, in which the command is planned and not run."""
    plan = _explained(client, database, command, "queryPlanner")
    winner = plan.get("queryPlanner", {}).get("winningPlan", {})
    winner = winner.get("inputStage", {}).get("winningPlan", winner)
    names = plan.get("shards") or [shard["shardName"] for shard in winner.get("shards", [])]
    return sorted(names, key=lambda name: (len(name), name))


def judge_routing(ranges: KeyRanges, reached: int, holders: int) -> tuple[RoutingKind, str]:
    """The kind of routing and its reason, given the shards reached and the shards that hold chunks."""
    cause, everywhere = ranges.reason, "both shards" if reached == 2 else f"all {reached} shards"
    if not is_targeted(ranges.narrows, reached, holders):
        if holders == 1:
            return (
                "scatter-gather",
                f"{cause}. It reaches one shard only because that shard holds every chunk.",
            )
        return "scatter-gather", f"{cause}, so mongos must ask {everywhere}."
    if holders == 1:
        return "targeted", f"{cause}. For now one shard holds every chunk."
    if reached >= holders:
        return "targeted", f"{cause}, but the chunks that may match lie on {everywhere}."
    cause = cause if ranges.narrows else "The query rules out some ranges of the shard key"
    return "targeted", f"{cause}, so mongos asks {reached} of the {holders} shards that hold chunks."


def _explained(client: Client, database: str, command: Document, verbosity: str) -> Document:
    plan: Document = client[database].command(
        "explain", command, verbosity=verbosity, codec_options=client.codec_options
    )
    return plan


def _work(plan: Document) -> Iterator[ShardWork]:
    if "shards" in plan:  # A pipeline, which a query on a view or a time series becomes.
        for shard, part in plan["shards"].items():
            first, *later = part.get("stages", [{"$cursor": part}])
            cursor = first.get("$cursor") or first.get("$geoNearCursor") or {}
            yield _shard_work(shard, cursor.get("executionStats", {}), later)
        return
    if "executionStats" not in plan:
        raise ShardlabError("The server names no shard for this operation. Is it a mongos?")
    stats = plan["executionStats"]
    # A write to one document without the key first looks for it on the shards: that is its real cost.
    for part in stats.get("inputStage", stats)["executionStages"].get("shards", []):
        yield _shard_work(part["shardName"], part, [])


def _shard_work(shard: str, stats: Document, later: list[Document]) -> ShardWork:
    top = stats.get("executionStages", {"stage": "EOF"})
    stages = list(_stages(top))
    # The fast path of an update by _id counts no matches, but reads only the document it matches.
    counts = (
        ("docsExamined",) if top["stage"] == "EXPRESS_UPDATE" else ("nMatched", "nWouldDelete", "nCounted")
    )
    matched = next((top[name] for name in counts if name in top), stats.get("nReturned", 0))

    def total(name: str) -> int:
        return sum(int(stage.get(name, 0)) for stage in (stats, *later))

    return ShardWork(
        shard=shard,
        returned=int(later[-1].get("nReturned", 0) if later else matched),
        docs_examined=total("totalDocsExamined"),
        keys_examined=total("totalKeysExamined"),
        indexes=sorted({stage["indexName"] for stage in stages if "indexName" in stage}),
        # The slot-based engine spells its stages in lower case.
        in_memory_sort=any(stage["stage"].upper() == "SORT" for stage in stages)
        or any("$sort" in stage for stage in later),
    )


def _stages(stage: Document) -> Iterator[Document]:
    yield stage
    children = [child for name, child in stage.items() if name.endswith("Stage") and isinstance(child, dict)]
    for child in children + stage.get("inputStages", []):
        yield from _stages(child)
