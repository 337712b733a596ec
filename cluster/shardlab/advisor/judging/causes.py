"""Why a key's busiest shard is busy. These findings explain a speed-up, and decide nothing. Pure."""

from collections.abc import Iterator
from typing import NamedTuple

from shardlab.advisor.inputs.examples import quoted_title
from shardlab.advisor.model.collection import CollectionModel
from shardlab.advisor.model.demands import Demand
from shardlab.advisor.model.inserts import Inserts
from shardlab.advisor.model.work import Work
from shardlab.advisor.results import Finding
from shardlab.keys.shard_key import ShardKey

NOTABLE = 0.2  # A part of the busiest shard's work. It is twice what two measurements differ by.
DETOUR = "Each read of a view or a time series first asks the primary shard what lies below it."
IN_ORDER = "mongos cuts an ordered batch wherever the shard changes, and sends the pieces one by one."
UNORDERED = "Insert with ordered: false. A failed document then no longer stops the rest."
_UNCOVERED = (
    "today it reads only an index. A shard also needs each document's shard key, to leave out orphans, "
    "and fetches the document if the index lacks a field of the key."
)


class Cause(NamedTuple):
    kind: str
    loss: float  # The part of the busiest shard's work that it adds to an even share.
    text: str


def explained(model: CollectionModel, key: ShardKey, work: Work, *, is_poor: bool) -> Iterator[Finding]:
    """If the key was judged poor, each cause with at least half the worst one's loss is a problem."""
    causes = [*_of_inserts(model, key, work), *_of_reads(model, key, work)]
    worst = max((cause.loss for cause in causes), default=0)
    for kind, loss, text in causes:
        is_problem = is_poor and 2 * loss >= worst
        if kind == "hot-shard" and is_problem:
            yield Finding(kind, "problem", f"One hot shard: {text}")
        elif kind == "hot-shard":
            yield Finding("uneven-writes", "warning", f"Uneven writes: {text}")
        elif is_problem or loss >= NOTABLE:
            yield Finding(kind, "problem" if is_problem else "warning", text)
        elif kind != "hot-reads":
            yield Finding(kind, "note", text)


def uneven_writes(model: CollectionModel, key: ShardKey, inserts: Inserts) -> str:
    """How much of the fresh writes one shard takes, and why."""
    order, shards = model.order(key), len(inserts.shares)
    first = order.columns[0]
    if first.constant_period:
        why = f"{first.name} is a time, constant in this short sample. Its next value starts in one chunk."
    elif first.direction and not first.trend and not key.starts_hashed:
        return (
            f"{first.name} looks like a time or a counter, and is taken to rise, though the order of "
            "the sample does not show that. One shard would then take all fresh writes."
        )
    elif first.direction and not key.starts_hashed:
        why = (
            f"The key is monotonic: it {first.trend} as documents arrive, so new ones all go to one end "
            "of its range."
        )
    elif order.counts.max() / len(order) >= inserts.peak / 2:
        why = "One value takes most of those, and cannot be split."
    elif inserts.roaming > inserts.shares.max() or first.direction:
        why = "Documents that arrive together are close in the key, so each burst goes to one shard."
    else:
        example = "a part of the values rise"
        if len(key.parts) > 1 and key.parts[1][1] != "hashed":
            example = f"{key.fields[1]} rises within a large value of {first.name}"
        why = f"They land at one place in the key's order, as when {example}."
    return f"one of {shards} shards takes {inserts.peak:.0%} of fresh writes. {why}"


def _of_inserts(model: CollectionModel, key: ShardKey, work: Work) -> Iterator[Cause]:
    rows = [row for row, demand in enumerate(model.demands) if demand not in model.filters]
    if not rows or work.inserts is None:
        return
    shards, whole, inserting = len(work.storage), work.load(), work.load(rows)
    if inserting.ordering >= NOTABLE * whole.total:
        yield Cause("ordered-batches", NOTABLE, f"{IN_ORDER} {UNORDERED}")
    above_even = 1 - 1 / (shards * work.inserts.peak)  # The part of the hot shard's inserts that is too much.
    if above_even >= NOTABLE:
        loss = (inserting.busiest() - inserting.total / shards) / whole.busiest()
        yield Cause("hot-shard", loss, uneven_writes(model, key, work.inserts))
    elif model.future(key).takes_turns:
        text = (
            "Its values take turns in the key's order. In production they are taken to write independently."
        )
        yield Cause("takes-turns", 0, text)


def _of_reads(model: CollectionModel, key: ShardKey, work: Work) -> Iterator[Cause]:
    asked = {demand: row for row, demand in enumerate(model.demands) if demand in model.filters}
    if not asked:
        return
    shards, whole = len(work.storage), work.load()
    repeated = {}  # For each demand that asks several shards: what all but the first pay for being asked.
    for demand, row in asked.items():
        total, reach = work.load([row]).total, work.visits[row].sum() / demand.shape.count
        if round(reach) >= 2:
            repeated[demand] = total * (1 - work.reading[row]) * (1 - 1 / reach)
        check = model.orphan_check(demand, key)  # A multiple of the reading, which here includes it.
        checking = total * work.reading[row] * check / (1 + check) / whole.total
        if check > demand.cost.checks and checking >= NOTABLE:
            yield Cause("uncovered", checking, f"{quoted_title(demand.shape)}: {_UNCOVERED}")
    if repeated:
        text = _scatter_text(model, sorted(repeated, key=lambda demand: -repeated[demand]), list(asked))
        yield Cause("scatter", sum(repeated.values()) / shards / whole.busiest(), text)
    reads = work.load(list(asked.values()))
    text = (
        f"Hot reads: one of {shards} shards takes {reads.busiest() / reads.total:.0%} of the work of queries "
        "and updates."
    )
    if any(map(model.detour, asked)):
        text += f" {DETOUR}"
    yield Cause("hot-reads", (reads.busiest() - reads.total / shards) / whole.busiest(), text)


def _scatter_text(model: CollectionModel, worst_first: list[Demand], all_queries: list[Demand]) -> str:
    names = [quoted_title(demand.shape) for demand in worst_first[:3]]
    if len(worst_first) > len(names):
        names.append("others")
    share = sum(demand.work for demand in worst_first) / sum(demand.work for demand in all_queries)
    text = (
        f"Scatter-gather: {max(share, 0.01):.0%} of its queries and updates, by work, ask several or all "
        f"shards ({', '.join(names)})."
    )
    collations = [demand.example.collation or model.schema.collation for demand in worst_first]
    if any(collation and collation["locale"] != "simple" for collation in collations):
        text += " Under a collation, a text value does not tell mongos which shard to ask."
    return text
