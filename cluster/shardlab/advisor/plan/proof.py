"""The whole replay: every shape and every transaction, and what they show."""

from collections.abc import Sequence
from typing import NamedTuple

from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.lab.replay import Replayer
from shardlab.advisor.model.demands import Demand
from shardlab.advisor.plan.gains import Gains
from shardlab.advisor.plan.problems import Examiner, operation_result
from shardlab.advisor.plan.results import OperationResult, Problem, TransactionResult, Transactions
from shardlab.advisor.plan.transactions import ACCEPT, TransactionReplayer
from shardlab.progress import Progress
from shardlab.workload.operation import Shape

# How many examples are replayed: in all, and the least and the most of one shape.
_OPERATIONS, _TRANSACTIONS = (500, 2, 10), (200, 3, 100)


class Proof(NamedTuple):
    operations: list[OperationResult]
    transactions: Transactions
    problems: list[Problem]


def prove(replayer: Replayer, decisions: Decisions, progress: Progress) -> Proof:
    measure = decisions.measure
    shapes, groups = measure.workload.shapes, measure.workload.transactions
    together, gains = TransactionReplayer(replayer, decisions), Gains(decisions)
    runs, transactions = {}, []
    with progress.bar("Replaying the workload", len(shapes) + len(groups)) as advance:
        for kind in range(len(groups)):
            transactions.append(together.replay(kind, _each_of(len(groups), *_TRANSACTIONS)))
            advance(1)
        for place in sorted(range(len(shapes)), key=lambda place: _harm(shapes[place])):
            runs[place] = replayer.replay(shapes[place], _each_of(len(shapes), *_OPERATIONS))
            advance(1)
    repeated = {
        name: replayer.takes_an_id_twice(name)
        for name, key in replayer.keys.items()
        if name not in replayer.copy.unbuilt
        and any(index.is_id for index in measure.schemas[name].unenforced(key))
    }
    examiner, results = Examiner(decisions, gains, replayer.keys), []
    problems = [*examiner.of_answers(), *examiner.of_uniqueness(repeated), *gains.problems()]
    for place, shape in enumerate(shapes):
        demands = gains.demands_of([shape])
        results.append(operation_result(shape, runs[place], gains.share(demands), _reach(demands, decisions)))
        for found in examiner.of_operation(shape, results[-1], runs[place]):
            if found.remedy and found.kind in ("scatter", "fan-out", "wide"):
                found.speedup_if_cured = gains.if_spread(demands)
            problems.append(found)
    for kind, result in enumerate(transactions):
        share = sum(gains.share([item]) * part for item, part in measure.transaction_items[kind].items())
        for found in examiner.of_transaction(result, groups[kind], share, len(replayer.copy.lab.shards)):
            if found.kind == "cross-shard" and found.remedy != ACCEPT:
                found.speedup_if_cured = gains.if_spread([kind])
            problems.append(found)
    problems.sort(key=lambda problem: -problem.share)
    return Proof(results, _summed(transactions), problems)


def _each_of(shapes: int, total: int, least: int, most: int) -> int:
    return max(least, min(most, total // shapes))


def _harm(shape: Shape) -> tuple[bool, bool]:
    """Reads go before writes, and what may empty a collection goes last."""
    return shape.kind == "delete" or any(
        "$out" in stage for stage in shape.examples[0].pipeline
    ), shape.kind in ("update", "findAndModify")


def _reach(demands: Sequence[Demand], decisions: Decisions) -> float | None:
    """By the model, the mean number of shards that a shape's own operation asks, without its joins."""
    for demand in demands:
        name, is_own = demand.shape.collection, demand.example.via in (None, "mapReduce")
        if is_own and name in decisions.design and demand.shape.kind != "insert":
            row = decisions.measure.database.demands[name].index(demand)
            return round(float(decisions.work(name).visits[row].sum() / demand.shape.count), 3)
    return None


def _summed(shapes: list[TransactionResult]) -> Transactions:
    counts = (name for name in Transactions.__struct_fields__ if name != "shapes")
    return Transactions(
        **{name: sum(getattr(each, name) for each in shapes) for name in counts}, shapes=shapes
    )
