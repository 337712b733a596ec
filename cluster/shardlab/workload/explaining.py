"""Explaining one operation on a live cluster, together with the collections that its pipeline joins."""

from msgspec.structs import replace

from shardlab.common.connections import Client, Namespace
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.catalog import find_sharded
from shardlab.sharding.explain import Explanation, Join, RoutingKind, explain_command
from shardlab.sharding.schemas import read_schema
from shardlab.workload.commands import command_of
from shardlab.workload.joins import on_collections
from shardlab.workload.operation import Operation
from shardlab.workload.placement import WorstPlacement
from shardlab.workload.routing import route

_KINDS: dict[str, RoutingKind] = {"targeted": "targeted", "unsharded": "unsharded"}
_BROADCAST = (
    "The query allows several values of the shard key. Outside a transaction, such a write is sent to "
    "every shard as soon as its values lie on two."
)


def explain_operation(client: Client, operation: Operation) -> Explanation:
    """The server's explain names no shards for a join, so joins are judged by the audit's rule."""
    routing = explain_command(client, operation.database, command_of(operation))
    schemas = {
        f"{operation.database}.{entry['name']}": CollectionSchema(options=entry.get("options", {}))
        for entry in client[operation.database].list_collections(filter={"type": "view"})
    }
    # A join compares under the outer collection's collation.
    default = (read_schema(client, Namespace.parse(operation.collection)) or CollectionSchema()).collation
    joins = []
    for joined in on_collections(operation, schemas):
        if joined.via and joined.kind != "insert":
            sharded = find_sharded(client, Namespace.parse(joined.collection))
            judged = route(
                replace(joined, collation=joined.collation or default), sharded.key if sharded else None
            )
            kind = _KINDS.get(judged.outcome, "scatter-gather")
            joins.append(Join(f"${joined.via}", joined.collection, kind, judged.reason))
    if routing.targeted and (wide := next((join for join in joins if join.kind == "scatter-gather"), None)):
        reason = f"{routing.reason} But its {wide.stage} of {wide.collection} asks every shard."
        routing = replace(routing, kind="scatter-gather", reason=reason)
    if routing.targeted and routing.key:
        worst = WorstPlacement({operation.collection: ShardKey.parse(routing.key)})
        if worst.is_broadcast(operation):
            routing = replace(routing, kind="scatter-gather", reason=_BROADCAST)
    return replace(routing, joins=joins)
