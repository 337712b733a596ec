"""Why a key's busiest shard is busy. These findings explain a speed-up, and decide nothing. Pure."""

from collections.abc import Iterator
from typing import NamedTuple

from shardlab.advisor.inputs.examples import quoted_title
from shardlab.advisor.model.collection import CollectionModel, Work
from shardlab.advisor.model.costs import REMOTE_JOIN, SHARDED
from shardlab.advisor.results import Finding, Severity
from shardlab.keys.profile import trend
from shardlab.keys.shard_key import ShardKey

# A key is poor with less than this part of the gain that could be had: on 2 shards, over 3 to 1.
POOR = 0.3
_NOTABLE = 0.2  # Of the busiest shard's work. Twice what two runs differ by.
DETOUR = "Each read of a view or a time series first asks the primary shard what lies below it."
IN_ORDER = "mongos cuts an ordered batch wherever the shard changes, and sends the pieces one by one."
UNCOVERED = (
    "today it reads only an index. A shard also needs each document's shard key, to leave out orphans, "
    "and fetches the document if the index lacks a field of the key."
)
UNORDERED = (
    "Insert with ordered: false, as the speed-up assumes. A failed document then no longer stops the rest."
)


class Cause(NamedTuple):
    kind: str
    loss: float  # The part of the busiest shard's work that it adds to an even share.
    text: str
    rules_out: bool = False  # Whatever other keys do.


def is_poor(speedup: float, attainable: float) -> bool:
    return speedup - 1 < POOR * (attainable - 1) and speedup < (1 - _NOTABLE) * attainable


def findings_of(causes: list[Cause], *, poor: bool) -> Iterator[Finding]:
    worst = max((each.loss for each in causes), default=0)
    for each in causes:
        is_problem = each.rules_out or (poor and 2 * each.loss >= worst)
        severity: Severity = "problem" if is_problem else "warning" if each.loss >= _NOTABLE else "note"
        if each.kind == "hot-shard":
            yield (
                Finding(each.kind, "problem", f"One hot shard: {each.text}")
                if is_problem
                else Finding("uneven-writes", "warning", f"Uneven writes: {each.text}")
            )
        elif severity != "note" or each.kind != "hot-reads":
            yield Finding(each.kind, severity, each.text)


def causes_of(model: CollectionModel, key: ShardKey, work: Work) -> list[Cause]:
    return [*_inserts(model, key, work), *_reads(model, key, work)]


def _inserts(model: CollectionModel, key: ShardKey, work: Work) -> Iterator[Cause]:
    shards, inserts = work.rows.shape[1], work.inserts
    own = [place for place, each in enumerate(model.demands) if each not in model.filters]
    if not own or inserts is None:
        return
    if sum(model.demands[place].cost_of_order(inserts) for place in own) >= _NOTABLE * work.total():
        yield Cause("ordered-batches", _NOTABLE, f"{IN_ORDER} {UNORDERED}")
    if 1 - 1 / (shards * inserts.peak) >= _NOTABLE:
        text = f"one of {shards} shards takes {inserts.peak:.0%} of fresh writes. {_why(model, key, work)}"
        loss = (work.busiest(own) - work.total(own) / shards) / work.busiest()
        # Inserts that nobody counted may be any part of the work, so they must spread in their own right.
        is_assumed = any(model.demands[place].origin is None for place in own)
        yield Cause("hot-shard", loss, text, is_assumed and is_poor(1 / inserts.peak, shards))
    elif model.future(key).takes_turns:
        text = (
            "Its values take turns in the key's order. In production they are taken to write independently."
        )
        yield Cause("takes-turns", 0, text)


def _why(model: CollectionModel, key: ShardKey, work: Work) -> str:
    order = model.order(key)
    first = order.columns[0]
    assert work.inserts
    if first.constant_period:
        return f"{first.name} is a time, constant in this short sample. Its next value starts in one chunk."
    if (way := trend(first.direction)) and not key.starts_hashed:
        return (
            f"The key is monotonic: it {way} as documents arrive, so new ones all go to one end of its range."
        )
    if order.counts.max() / len(order) >= work.inserts.peak / 2:
        return "One value takes most of those, and cannot be split."
    if work.inserts.roaming > work.inserts.shares.max() or first.direction:
        return "Documents that arrive together are close in the key, so each burst goes to one shard."
    example = "a part of the values rise"
    if len(key.parts) > 1 and key.parts[1][1] != "hashed":
        example = f"{key.fields[1]} rises within a large value of {first.name}"
    return f"They land at one place in the key's order, as when {example}."


def _reads(model: CollectionModel, key: ShardKey, work: Work) -> Iterator[Cause]:
    shards, busiest = work.rows.shape[1], work.busiest()
    own = {place: each for place, each in enumerate(model.demands) if each in model.filters}
    checking = {}
    for each in own.values():
        check = model.orphan_check(each, key)
        checking[each] = each.shape.count * each.cost.reading * check
        if check > each.cost.checks and (loss := SHARDED * checking[each] / work.total()) >= _NOTABLE:
            yield Cause("uncovered", loss, f"{quoted_title(each.shape)}: {UNCOVERED}")
    # What the shards pay for being asked, beyond the first of them.
    repeats = {
        each: work.total([place])
        - SHARDED
        * (
            each.work
            + checking[each]
            + model.detour(each)
            + each.shape.count * REMOTE_JOIN * bool(each.outer)
        )
        for place, each in own.items()
        if round(work.visits[place].sum() / each.shape.count) >= 2
    }
    if repeats:
        worst = sorted(repeats, key=lambda each: -repeats[each])
        names = ", ".join(quoted_title(each.shape) for each in worst[:3]) + " and others" * (len(worst) > 3)
        share = sum(map(model.weight, worst))
        text = (
            f"Scatter-gather: {max(share, 0.01):.0%} of the queries and updates ask several or all shards "
            f"({names})."
        )
        if model.schema.collation or any(each.example.collation for each in worst):
            text += " Under a collation, a text value does not tell mongos which shard to ask."
        repeated = max(0, sum(repeats.values()))
        divided = shards * (1 - repeated / work.total())  # The speed-up, were all else even.
        yield Cause("scatter", repeated / shards / busiest, text, is_poor(divided, min(shards, 3)))
    if own:
        hottest = work.busiest(list(own))
        share = hottest / work.total(list(own))
        text = f"Hot reads: one of {shards} shards takes {share:.0%} of the work of queries and updates."
        text += f" {DETOUR}" * any(map(model.detour, own.values()))
        yield Cause("hot-reads", (hottest - work.total(list(own)) / shards) / busiest, text)
