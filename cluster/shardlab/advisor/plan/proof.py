"""The whole replay: every shape and every transaction, and what they show."""

from typing import NamedTuple

from msgspec.structs import replace

from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.lab.replay import Replayer
from shardlab.advisor.plan.gains import Gains
from shardlab.advisor.plan.problems import Examiner, operation_result
from shardlab.advisor.plan.results import OperationResult, Problem, TransactionResult, Transactions
from shardlab.advisor.plan.transactions import ACCEPT, TransactionReplayer
from shardlab.progress import Progress
from shardlab.workload.operation import Shape
from shardlab.workload.shapes import shape_for, step_of

# How many examples are replayed: in all, and the least and the most of one shape.
_OPERATIONS, _TRANSACTIONS = (500, 2, 10), (200, 3, 100)


class Proof(NamedTuple):
    operations: list[OperationResult]
    transactions: Transactions
    problems: list[Problem]


def prove(replayer: Replayer, decisions: Decisions, lab_shards: int, progress: Progress) -> Proof:
    shapes, groups = decisions.measure.workload.shapes, decisions.measure.workload.transactions
    together, gains = TransactionReplayer(replayer, decisions), Gains(decisions)
    runs, transactions = {}, []
    with progress.bar("Replaying the workload", len(shapes) + len(groups)) as advance:
        for kind in range(len(groups)):
            transactions.append(together.replay(kind, _each_of(len(groups), *_TRANSACTIONS)))
            advance(1)
        for place in sorted(range(len(shapes)), key=lambda place: _harm(shapes[place])):
            runs[place] = replayer.replay(shapes[place], _each_of(len(shapes), *_OPERATIONS))
            advance(1)
    total = sum(shape.count for shape in shapes)
    results = [
        operation_result(shape, runs[place], total, _modelled_reach(shape, decisions))
        for place, shape in enumerate(shapes)
    ]
    repeated = {
        name: replayer.copy.takes_an_id_twice(name)
        for name in replayer.copy.holders
        if any(each.is_id for each in replayer.schemas[name].unenforced(replayer.keys[name]))
    }
    examiner = Examiner(decisions, replayer.keys)
    problems = [*examiner.of_uniqueness(repeated), *gains.problems(), *decisions.blocked.values()]
    for place, shape in enumerate(shapes):
        for found in examiner.of_operation(shape, results[place], runs[place]):
            found.speedup_if_cured = (
                gains.of_shape(shape) if found.kind in ("scatter", "fan-out", "wide") else None
            )
            problems.append(found)
    for kind, result in enumerate(transactions):
        senders = {"applications": groups[kind].applications, "comments": groups[kind].comments}
        distinct = {step_of(each): each for each in groups[kind].examples[0]}
        steps = [replace(shape_for(each), **senders) for each in distinct.values()]
        for found in examiner.of_transaction(result, steps, lab_shards):
            has_cure = found.kind == "cross-shard" and found.remedy != ACCEPT
            found.speedup_if_cured = gains.of_transaction(kind) if has_cure else None
            problems.append(found)
    problems.sort(key=lambda each: -each.share)
    return Proof(results, _summed(transactions), problems)


def _each_of(shapes: int, total: int, least: int, most: int) -> int:
    return max(least, min(most, total // shapes))


def _harm(shape: Shape) -> tuple[bool, bool]:
    """Reads go before writes, and what may empty a collection goes last."""
    return shape.kind == "delete" or any(
        "$out" in stage for stage in shape.examples[0].pipeline
    ), shape.kind in ("update", "findAndModify")


def _modelled_reach(shape: Shape, decisions: Decisions) -> float | None:
    """The mean number of shards for the shape's own operation, without its joins."""
    for name, demands in decisions.measure.database.demands.items():
        for row, each in enumerate(demands if decisions.choice(name).key and shape.kind != "insert" else ()):
            if each.origin is shape and each.example.via in (None, "mapReduce"):
                return round(float(decisions.load.parts[name].visits[row].sum() / each.shape.count), 3)
    return None


def _summed(shapes: list[TransactionResult]) -> Transactions:
    counts = (name for name in Transactions.__struct_fields__ if name != "shapes")
    return Transactions(
        **{name: sum(getattr(each, name) for each in shapes) for name in counts}, shapes=shapes
    )
