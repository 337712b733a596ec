"""Whether a transaction's reads see one moment. Pure.

On a replica set they always do. On a cluster, each shard starts its part when the first read reaches it,
unless the read concern is "snapshot".
"""

from collections.abc import Hashable, Sequence

from shardlab.keys.order import sort_key
from shardlab.workload.answers.difference import Difference
from shardlab.workload.joins import on_collections
from shardlab.workload.operation import Operation
from shardlab.workload.placement import NOWHERE, Place, WorstPlacement
from shardlab.workload.refusals import names_one_id

_READS = ("find", "aggregate", "count", "distinct")
_REASON = (
    "Its transaction reads documents that may be on several shards, and each shard shows its own moment. "
    "A sum can then miss a transfer, or count it twice."
)
_FIX = 'Start the transaction with the read concern "snapshot".'


def no_snapshot(steps: Sequence[Operation], placement: WorstPlacement) -> Difference | None:
    """`steps` are one transaction's operations, in order."""
    if not steps or steps[0].read_concern in (None, "snapshot"):
        return None
    reads = [step for step in steps if step.kind in _READS]
    # Had anyone changed a document since it was read, the transaction's own write of it would conflict.
    written = {_target(step) for step in steps if step.kind not in (*_READS, "insert")}
    if all(_reads_one(read) and _target(read) in written for read in reads):
        return None
    places: set[Place | None] = set()
    on_sharded = []
    for read in reads:
        parts = on_collections(read, placement.schemas)
        places.update(_place(part, parts[0], placement) for part in parts if part.kind != "insert")
        if any(part.collection in placement.keys for part in parts):
            on_sharded.append(read)
    if None in places or len(places - {NOWHERE}) > 1:
        return Difference("no-snapshot", (on_sharded or reads)[0], _REASON, _FIX)
    return None


def _place(read: Operation, outer: Operation, placement: WorstPlacement) -> Place | None:
    if read.via and read.collection in placement.keys:
        return placement.place_of(outer) if _stays_beside(read, outer, placement) else None
    place = placement.place_of(read)
    # One document is on one shard, wherever that is.
    return _target(read) if place is None and _reads_one(read) else place


def _stays_beside(join: Operation, outer: Operation, placement: WorstPlacement) -> bool:
    """Whether it joins collections that are kept together, on the field that keeps them so."""
    group = placement.groups.get(join.collection)
    if group is None or group != placement.groups.get(outer.collection):
        return False
    (inner_field,), (outer_field,) = map(placement.deciding_fields, (join.collection, outer.collection))
    return bool(join.options.get("on", {}).get(inner_field) == outer_field)


def _reads_one(read: Operation) -> bool:
    return names_one_id(read) or (read.kind == "find" and read.limit == 1 and not read.sort)


def _target(operation: Operation) -> Hashable:
    return operation.collection, sort_key(dict(sorted(operation.filter.items())))
