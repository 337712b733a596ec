"""The worst placement that a plan allows. Pure.

Any two values of a shard key may be on different shards, and neither on the database's primary shard.
Only collections that the plan keeps together are sure to have one value of their first field on one shard.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from shardlab.keys.fields import field_value
from shardlab.keys.intervals import EVERYTHING
from shardlab.keys.order import sort_key
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.operation import Operation
from shardlab.workload.refusals import Version, moves_document, names_one_id
from shardlab.workload.routing import Routing, ranges_of, route

# Equal places are surely on one shard. Different places may be on two.
Place = Hashable
NOWHERE = "nowhere"


@dataclass
class WorstPlacement:
    """Every mapping is by DATABASE.COLLECTION."""

    keys: Mapping[str, ShardKey]
    version: Version = (8, 0)
    # A name for the group of each collection that the plan keeps together with others.
    groups: Mapping[str, str] = field(default_factory=dict)
    schemas: Mapping[str, CollectionSchema] = field(default_factory=dict)
    # The `place` of each unsharded collection that the plan gives one.
    places: Mapping[str, int] = field(default_factory=dict)

    def deciding_fields(self, collection: str) -> tuple[str, ...]:
        """The fields of the key whose values decide on which shard a document is."""
        fields = self.keys[collection].fields
        return fields[:1] if collection in self.groups else fields

    def primary_of(self, collection: str) -> Place:
        """Where a collection is made, and where it stays unless it is sharded. A plan may say where."""
        if collection in self.places:
            return "place", self.places[collection]
        return "primary shard", collection.partition(".")[0]

    def place_of(self, operation: Operation) -> Place | None:
        """The one place that it touches, or None if it may touch several."""
        collection = operation.collection
        if (key := self.keys.get(collection)) is None:
            return self.primary_of(collection)
        fields = self.deciding_fields(collection)
        if operation.kind == "insert":
            if operation.document is None:
                return None
            values = [field_value(operation.document, name) for name in fields]
        else:
            allowed = ranges_of(operation, key, self.schemas.get(collection)).intervals[: len(fields)]
            if not all(allowed):  # Nothing can match, and so mongos asks any one shard.
                return NOWHERE
            if any(len(intervals) > 1 or not intervals[0].is_point for intervals in allowed):
                return None
            values = [intervals[0].low for intervals in allowed]
        return self.groups.get(collection, collection), *map(sort_key, values)

    def lists_values(self, operation: Operation) -> bool:
        """Whether its filter names several values of the key, as $in and a range do."""
        collection = operation.collection
        ranges = ranges_of(operation, self.keys[collection], self.schemas.get(collection))
        return ranges.narrows and any(
            intervals != EVERYTHING and (len(intervals) > 1 or not intervals[0].is_point)
            for intervals in ranges.intervals[: len(self.deciding_fields(collection))]
            if intervals
        )

    def route(self, operation: Operation) -> Routing:
        """As `route`, but what depends on where the chunks lie turns out badly."""
        collection = operation.collection
        routing = route(operation, self.keys.get(collection), self.schemas.get(collection), self.version)
        if routing.outcome == "not-judged" and not routing.narrowed:
            return replace(routing, outcome="scatter")
        if routing.outcome in ("unsharded", "refused") or operation.kind == "insert":
            return routing
        if (refusal := routing.refusal) and refusal.if_apart and self._touches_two_places(operation):
            return replace(routing, outcome="refused", reason=refusal.reason)
        if routing.outcome == "targeted" and self.is_broadcast(operation):
            fields = ", ".join(self.deciding_fields(collection))
            reason = f"allows several values of {fields}, and a write that needs two shards is sent to all"
            return replace(routing, outcome="scatter", reason=reason)
        return routing

    def is_broadcast(self, write: Operation) -> bool:
        """Whether it goes to every shard although its filter rules some out.

        Outside a transaction, mongos sends a write of many documents, or of one _id, to one shard or to all.
        """
        if write.kind not in ("update", "delete") or write.transaction:
            return False
        if not (write.multi or (names_one_id(write) and not write.upsert)):
            return False
        ranges = ranges_of(write, self.keys[write.collection], self.schemas.get(write.collection))
        return ranges.narrows and self.place_of(write) is None

    def _touches_two_places(self, write: Operation) -> bool:
        if self.place_of(write) is None:
            return True
        fields = self.deciding_fields(write.collection)
        return moves_document(write, fields) or (write.upsert and write.batched)
