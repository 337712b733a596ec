"""The shapes of a workload, in the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from shardlab.common.wording import counted
from shardlab.reports.terminal import plain, table
from shardlab.workload.listing import ListedShape, Listing

_SHAPES_SHOWN = 50
_VARIANTS_SHOWN = 3
_TRANSACTIONS_SHOWN = 10


def workload_view(listing: Listing) -> RenderableType:
    return Group(*_shapes(listing), *_transactions(listing), *_summary(listing))


def _shapes(listing: Listing) -> Iterator[RenderableType]:
    if not listing.shapes:
        return
    rows = table(">Count", ">Share", "Kind", "Collection", "Shape")
    for shape in listing.shapes[:_SHAPES_SHOWN]:
        share = f"{shape.count / listing.operations:.1%}"
        described = plain(shape.shape)
        for detail in _details(shape):
            described.append(plain(f"\n  {detail}", "dim"))
        rows.add_row(f"{shape.count:,}", share, shape.kind, plain(shape.collection), described)
    yield rows
    yield from _more(len(listing.shapes) - _SHAPES_SHOWN)


def _details(shape: ListedShape) -> Iterator[str]:
    if shape.documents > shape.count:
        yield counted(shape.documents, "document")
    for variant in shape.variants[:_VARIANTS_SHOWN]:
        if variant.detail:
            yield f"{variant.count:,} × {variant.detail}" if len(shape.variants) > 1 else variant.detail
    if (more := len(shape.variants) - _VARIANTS_SHOWN) > 0:
        yield f"and {more:,} more"
    if senders := [*shape.applications[:_VARIANTS_SHOWN], *shape.comments[:_VARIANTS_SHOWN]]:
        yield f"from {', '.join(senders)}"


def _transactions(listing: Listing) -> Iterator[RenderableType]:
    if not listing.transactions:
        return
    rows = table(">Count", "Transaction")
    for transaction in listing.transactions[:_TRANSACTIONS_SHOWN]:
        steps = (step + " (sometimes)" * (step in transaction.optional_steps) for step in transaction.steps)
        rows.add_row(f"{transaction.count:,}", plain("\n".join(steps)))
    yield rows
    yield from _more(len(listing.transactions) - _TRANSACTIONS_SHOWN)


def _more(count: int) -> Iterator[RenderableType]:
    yield plain(f"And {count:,} rarer; --json lists all.\n" if count > 0 else "", "dim")


def _summary(listing: Listing) -> Iterator[RenderableType]:
    transactions = sum(transaction.count for transaction in listing.transactions)
    yield plain(
        f"{counted(listing.operations, 'operation')} of {counted(len(listing.shapes), 'shape')}, "
        f"and {counted(transactions, 'transaction')}."
    )
    if listing.skipped:
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in listing.skipped.items())
        yield plain(f"Skipped: {reasons}.", "dim")
