"""What a workload asks of each real collection, through views and joins too, and at what cost. Pure."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from statistics import fmean

from msgspec.structs import replace

from shardlab.advisor.model import costs
from shardlab.advisor.model.costs import Cost, counted_cost, logged_factors
from shardlab.advisor.model.inserts import Inserts
from shardlab.workload.joins import Schemas, on_collections, plain_lookups
from shardlab.workload.operation import Effort, Operation, Shape
from shardlab.workload.shapes import shape_for

# Where nothing counts the inserts, they are taken to be this share of all work.
ASSUMED_INSERTS = 0.2
_REDUCING = {"$group", "$count", "$facet", "$bucket", "$sortByCount", "$match", "$limit"}


@dataclass(frozen=True, eq=False)
class Demand:
    """One shape's operations on one real collection."""

    shape: Shape
    cost: Cost
    origin: Shape | None  # As the application sent it. None for inserts that are only assumed.
    outer: "Demand | None" = None  # For a join, the read whose documents it starts from.

    @property
    def work(self) -> float:
        """On one unsharded server."""
        return self.shape.count * self.cost.total

    @property
    def example(self) -> Operation:
        return self.shape.examples[0]

    @property
    def grows_with_data(self) -> bool:
        """A join runs once for each document that it starts from, so all its work grows with a scan."""
        return self.outer is not None and self.outer.cost.needed > 1

    def cost_of_order(self, inserts: Inserts) -> float:
        """What its ordered batches cost the shards beyond unordered ones."""
        ordered = self.shape.count * fmean(example.ordered for example in self.shape.examples)
        more = inserts.runs_per_command(self.cost.needed) - inserts.shards_per_command(self.cost.needed)
        return ordered * max(0, more) * (self.cost.fixed + self.cost.commit)


def demands_of(
    shapes: Sequence[Shape],
    schemas: Schemas,
    documents: Mapping[str, int],
    replayed: Callable[[Shape], Effort],
) -> dict[str, list[Demand]]:
    """By collection. `replayed` gives the effort of a shape that no server reported on."""
    parts = [each for shape in shapes if (each := _parts(shape, schemas))]
    split = [_split(origin, own, joins, schemas, documents, replayed) for origin, own, joins in parts]
    # A server reports one time for an operation and its joins.
    fixed = [each[0][1].fixed + each[0][1].commit for each in split]
    counted = [
        (own, sum(cost.total * times for _, cost, times in each) - own)
        for own, each in zip(fixed, split, strict=True)
    ]
    origins = [origin for origin, _, _ in parts]
    found: dict[str, list[Demand]] = defaultdict(list)
    for origin, pieces, factors in zip(origins, split, logged_factors(origins, counted), strict=True):
        first: Demand | None = None
        for shape, cost, times in pieces:
            outer = first if shape.examples[0].via in ("lookup", "graphLookup") else None
            cost = cost.times(factors[1], factors[1]) if first else cost.times(*factors)
            found[shape.collection].append(
                Demand(replace(shape, count=origin.count * times), cost, origin, outer)
            )
            first = first or found[shape.collection][-1]
    return found


def assumed_inserts(name: str, indexes: int, work: float) -> Demand:
    shape = shape_for(Operation(collection=name, kind="insert"))
    cost = counted_cost(shape, Effort(written=1), indexes)
    return Demand(replace(shape, count=work / cost.total), cost, None)


def work_to_assume(demands: Mapping[str, Sequence[Demand]]) -> float:
    asked = sum(each.work for own in demands.values() for each in own)
    return asked * ASSUMED_INSERTS / (1 - ASSUMED_INSERTS) or 1.0


def _parts(shape: Shape, schemas: Schemas) -> tuple[Shape, Shape, list[Shape]] | None:
    """The shape itself, its own operation on a real collection, and its joins and outputs."""
    examples = [on_collections(each, schemas) for each in shape.examples]
    found = []
    for place, part in enumerate(examples[0]):
        alike = [each[place] for each in examples if len(each) == len(examples[0])]
        is_own = part.collection == shape.collection and not place
        has_values = shape.has_values and not part.options.get("on")
        joined = replace(shape_for(part, mask=shape.mask), map_keys=shape.map_keys, has_values=has_values)
        found.append(shape if is_own else replace(joined, examples=alike))
    return (shape, found[0], found[1:]) if found else None


def _split(
    origin: Shape,
    own: Shape,
    joins: list[Shape],
    schemas: Schemas,
    documents: Mapping[str, int],
    replayed: Callable[[Shape], Effort],
) -> list[tuple[Shape, Cost, float]]:
    """Each part, with its cost and how often one operation runs it."""

    def cost_of(shape: Shape, effort: Effort) -> Cost:
        indexes = len(schemas[shape.collection].indexes) if shape.collection in schemas else 0
        return counted_cost(shape, effort, max(1, indexes))

    is_logged = bool(origin.effort.operations)
    whole = cost_of(own, origin.effort if is_logged else replayed(own))
    if not joins:
        return [(own, whole, 1)]
    # A server counts the documents of all the joined collections together.
    matches = [_matches(each, documents.get(own.collection, 0), documents) for each in joins]
    starts = max(1, whole.examined / (1 + sum(matches))) if is_logged else max(1, whole.needed)
    later = dropwhile(lambda stage: "$lookup" not in stage, own.examples[0].pipeline)
    is_reduced = any(stage.keys() & _REDUCING for stage in later)
    starts = min(starts, max(1, documents.get(own.collection, starts) if is_reduced else whole.needed))
    reading = whole.reading / (1 + sum(matches)) if is_logged else whole.reading
    parts = [
        (
            own,
            whole._replace(
                reading=reading, examined=max(starts, whole.examined / (1 + sum(matches))), needed=starts
            ),
            1.0,
        )
    ]
    plain = plain_lookups(own.examples[0].pipeline)
    for place, (join, found) in enumerate(zip(joins, matches, strict=True)):
        example = join.examples[0]
        if example.kind == "insert":
            parts.append((join, cost_of(join, Effort(written=1))._replace(fixed=0, commit=0), starts))
        else:
            times = 1 if example.via == "unionWith" else starts
            is_plain = place < plain and len(example.pipeline) == 1
            each = costs.PLAIN_JOIN if is_plain else costs.LOCAL_JOIN
            fixed = costs.PIPELINE if example.via == "unionWith" else each
            cost = Cost(fixed, reading * found / times, 0, found, found, is_plain_join=is_plain)
            parts.append((join, cost, times))
    return parts


def _matches(join: Shape, outer_documents: int, documents: Mapping[str, int]) -> float:
    """How many documents it finds for each that it starts from."""
    if join.kind == "insert":
        return 0
    by_id = "_id" in join.examples[0].options.get("on", ())
    return 1 if by_id else max(1, documents.get(join.collection, 0) / max(1, outer_documents))


def least_effort(shape: Shape) -> Effort:
    """Of an operation on one document, or of an insert."""
    if shape.kind not in costs.WRITES:
        return Effort(operations=1, examined=1, keys_examined=1, returned=1)
    found, written = int(shape.kind != "insert"), round(max(1, shape.documents / shape.count))
    return Effort(operations=1, examined=found, keys_examined=found, written=written)


def limit_of(operation: Operation) -> int:
    """The most documents that it asks for, or 0 if it names no limit."""
    limits = [operation.limit, *(stage.get("$limit") for stage in operation.pipeline)]
    return next((limit for limit in limits if isinstance(limit, int)), 0)
