"""What a workload asks of each real collection, through views and joins too, and at what cost. Pure."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from statistics import fmean
from typing import NamedTuple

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
        """What the shards spend on this demand's ordered batches, beyond what unordered ones would cost."""
        ordered = self.shape.count * fmean(example.ordered for example in self.shape.examples)
        more = inserts.runs_per_command(self.cost.needed) - inserts.shards_per_command(self.cost.needed)
        return ordered * max(0, more) * (self.cost.fixed + self.cost.commit)


class _Part(NamedTuple):
    """What an operation does to one collection: its main read or write, a join, or an output."""

    shape: Shape
    cost: Cost
    times: float  # How often one operation runs it.


def demands_of(
    shapes: Sequence[Shape],
    schemas: Schemas,
    documents: Mapping[str, int],
    replayed: Callable[[Shape], Effort],
) -> dict[str, list[Demand]]:
    """By collection. `replayed` gives the effort of a shape that no server reported on."""
    origins, parts_by_origin = [], []
    for origin in shapes:
        if real_shapes := _real_shapes(origin, schemas):
            main, *joins = real_shapes
            origins.append(origin)
            parts_by_origin.append(_parts(origin, main, joins, schemas, documents, replayed))
    factors = logged_factors(origins, [_fixed_and_rest(parts) for parts in parts_by_origin])
    found: dict[str, list[Demand]] = defaultdict(list)
    for origin, parts, (for_fixed, for_documents) in zip(origins, parts_by_origin, factors, strict=True):
        first: Demand | None = None
        for shape, cost, times in parts:
            outer = first if shape.examples[0].via in ("lookup", "graphLookup") else None
            # A join's fixed cost is paid for each document, so it takes the factor for documents.
            corrected = cost.times(for_documents if first else for_fixed, for_documents)
            demand = Demand(replace(shape, count=origin.count * times), corrected, origin, outer)
            found[shape.collection].append(demand)
            first = first or demand
    return found


def examined_by(origin: Shape, demands: Sequence[Demand]) -> float:
    """The documents that one operation examines. Only a server's report counts those of its joins."""
    effort = origin.effort
    return max(effort.examined, effort.keys_examined) / max(1, effort.operations) or demands[0].cost.examined


def assumed_inserts(name: str, indexes: int, work: float) -> Demand:
    shape = shape_for(Operation(collection=name, kind="insert"))
    cost = counted_cost(shape, Effort(written=1), indexes)
    return Demand(replace(shape, count=work / cost.total), cost, None)


def work_to_assume(demands: Mapping[str, Sequence[Demand]]) -> float:
    """The work of the assumed inserts. With no other work any amount will do, so it is then 1."""
    asked = sum(demand.work for of_collection in demands.values() for demand in of_collection)
    return asked * ASSUMED_INSERTS / (1 - ASSUMED_INSERTS) or 1.0


def _fixed_and_rest(parts: Sequence[_Part]) -> tuple[float, float]:
    """One operation's fixed cost, and all its other cost. A server reports one time for it and its joins."""
    main = parts[0].cost
    fixed = main.fixed + main.commit
    return fixed, sum(part.cost.total * part.times for part in parts) - fixed


def _real_shapes(shape: Shape, schemas: Schemas) -> list[Shape]:
    """The shape's main operation on a real collection, such as below a view, then its joins and outputs."""
    examples = [on_collections(example, schemas) for example in shape.examples]
    found = []
    for place, part in enumerate(examples[0]):
        if place == 0 and part.collection == shape.collection:
            found.append(shape)
            continue
        alike = [parts[place] for parts in examples if len(parts) == len(examples[0])]
        has_values = shape.has_values and not part.options.get("on")
        derived = shape_for(part, mask=shape.mask)
        found.append(replace(derived, map_keys=shape.map_keys, has_values=has_values, examples=alike))
    return found


def _parts(
    origin: Shape,
    main: Shape,
    joins: list[Shape],
    schemas: Schemas,
    documents: Mapping[str, int],
    replayed: Callable[[Shape], Effort],
) -> list[_Part]:
    """Shares out an operation's cost among its main part, which comes first, and its joins and outputs."""
    is_logged = bool(origin.effort.operations)
    whole = _cost_of(main, origin.effort if is_logged else replayed(main), schemas)
    if not joins:
        return [_Part(main, whole, 1)]
    pipeline = main.examples[0].pipeline
    matches = [_matches(join, documents.get(main.collection, 0), documents) for join in joins]
    # A server counts the documents of all the collections together: each main document and its matches.
    counted_per_document = 1 + sum(matches)
    examined = whole.examined / counted_per_document
    reading = whole.reading / counted_per_document if is_logged else whole.reading
    # The joins start from no more documents than are returned, unless a later stage such as $group makes
    # few out of many. Then only the collection's size bounds them.
    starts = max(1, examined if is_logged else whole.needed)
    later_stages = dropwhile(lambda stage: "$lookup" not in stage, pipeline)
    is_reduced = any(stage.keys() & _REDUCING for stage in later_stages)
    most_starts = documents.get(main.collection, starts) if is_reduced else whole.needed
    starts = min(starts, max(1, most_starts))

    parts = [_Part(main, whole._replace(reading=reading, examined=max(starts, examined), needed=starts), 1.0)]
    plain_count = plain_lookups(pipeline)
    for place, (join, matched) in enumerate(zip(joins, matches, strict=True)):
        example = join.examples[0]
        if example.kind == "insert":  # An output, as of $merge, writes each document.
            writing = _cost_of(join, Effort(written=1), schemas)._replace(fixed=0, commit=0)
            parts.append(_Part(join, writing, starts))
            continue
        is_plain = place < plain_count and len(example.pipeline) == 1
        times, fixed = starts, costs.PLAIN_JOIN if is_plain else costs.LOCAL_JOIN
        if example.via == "unionWith":  # It runs once, as a pipeline of its own.
            times, fixed = 1, costs.PIPELINE
        cost = Cost(fixed, reading * matched / times, 0, matched, matched, is_plain_join=is_plain)
        parts.append(_Part(join, cost, times))
    return parts


def _cost_of(shape: Shape, effort: Effort, schemas: Schemas) -> Cost:
    schema = schemas.get(shape.collection)
    return counted_cost(shape, effort, schema.index_count if schema else 1)


def _matches(join: Shape, outer_documents: int, documents: Mapping[str, int]) -> float:
    """How many documents the join finds for each document that it starts from."""
    if join.kind == "insert":
        return 0
    by_id = "_id" in join.examples[0].options.get("on", ())
    return 1 if by_id else max(1, documents.get(join.collection, 0) / max(1, outer_documents))


def least_effort(shape: Shape) -> Effort:
    """Of an operation on one document, or of an insert."""
    if shape.kind not in costs.WRITES:
        return Effort(operations=1, examined=1, keys_examined=1, returned=1)
    found = 0 if shape.kind == "insert" else 1
    written = round(max(1, shape.documents / shape.count))
    return Effort(operations=1, examined=found, keys_examined=found, written=written)


def limit_of(operation: Operation) -> int:
    """The most documents that it asks for, or 0 if it names no limit."""
    limits = [operation.limit, *(stage.get("$limit") for stage in operation.pipeline)]
    return next((limit for limit in limits if isinstance(limit, int)), 0)
