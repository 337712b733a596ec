"""A workload without its values, as the `workload` task shows it."""

from itertools import groupby
from math import ceil

from msgspec import Struct

from shardlab.workload.operation import InputKind, Kind, Shape, Workload


class Variant(Struct):
    detail: str
    count: int


class ListedShape(Struct):
    """All operations of one kind with one filter. Its variants differ in their sort, stages or update."""

    collection: str
    kind: Kind
    shape: str
    count: int
    variants: list[Variant]
    documents: int  # That its inserts wrote.
    has_values: bool
    applications: list[str] = []
    comments: list[str] = []


class ListedTransaction(Struct):
    count: int
    steps: list[str]
    optional_steps: list[str] = []  # Those of the steps that only some of them run.


class Listing(Struct):
    kind: InputKind
    operations: int
    shapes: list[ListedShape]
    transactions: list[ListedTransaction]
    skipped: dict[str, int]
    warnings: list[str]


def listing_of(workload: Workload) -> Listing:
    alike = groupby(sorted(workload.shapes, key=_identity), _identity)
    shapes = sorted((_listed(list(group)) for _, group in alike), key=lambda shape: -shape.count)
    return Listing(
        kind=workload.kind,
        operations=sum(shape.count for shape in shapes),
        shapes=shapes,
        transactions=[
            ListedTransaction(one.count, one.steps, one.optional_steps) for one in workload.transactions
        ],
        skipped=workload.skipped,
        warnings=workload.warnings,
    )


def _identity(shape: Shape) -> tuple[str, Kind, str]:
    return shape.collection, shape.kind, shape.shape


def _listed(variants: list[Shape]) -> ListedShape:
    return ListedShape(
        *_identity(variants[0]),
        count=sum(ceil(shape.count) for shape in variants),
        variants=[Variant(shape.detail, ceil(shape.count)) for shape in variants],
        documents=sum(shape.documents for shape in variants),
        has_values=all(shape.has_values for shape in variants),
        applications=list(dict.fromkeys(name for shape in variants for name in shape.applications)),
        comments=list(dict.fromkeys(comment for shape in variants for comment in shape.comments)),
    )
