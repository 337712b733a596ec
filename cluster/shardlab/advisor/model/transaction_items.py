"""Which part of the modelled work each kind of transaction causes. Pure."""

from collections import Counter, defaultdict
from statistics import fmean

from shardlab.advisor.model.database import Database, Item
from shardlab.workload.operation import Shape, TransactionShape, Workload
from shardlab.workload.shapes import step_of


def in_transactions(shape: Shape, workload: Workload) -> float:
    """The part of its operations that belong to one of the workload's kinds of transaction."""
    if not workload.transactions:
        return 0
    return fmean(bool(example.transaction) for example in shape.examples)


def items_by_kind(workload: Workload, database: Database) -> list[dict[Item, float]]:
    """For each kind of transaction, the model's items that it causes, with the part that is its own.

    An item is a demand, or a kind's number, which stands for its commits. If two kinds send the same
    update equally often, and nothing else sends it, each has half of that demand.
    """
    demands_by_step: dict[str, dict[Item, float]] = defaultdict(dict)
    for shape, demands in database.by_shape():
        demands_by_step[step_of(shape.examples[0])] |= dict.fromkeys(
            demands, in_transactions(shape, workload)
        )
    sent_by_kind = [_steps_sent(kind) for kind in workload.transactions]
    totals: dict[str, float] = defaultdict(float)
    for sent in sent_by_kind:
        for step, count in sent.items():
            totals[step] += count
    found = []
    for number, sent in enumerate(sent_by_kind):
        items: dict[Item, float] = {number: 1.0}
        for step, count in sent.items():
            for demand, part_in_transactions in demands_by_step[step].items():
                items[demand] = part_in_transactions * count / totals[step]
        found.append(items)
    return found


def _steps_sent(kind: TransactionShape) -> dict[str, float]:
    """How often transactions of this kind send each step in the whole workload, judged by some examples."""
    examples = kind.some(100)
    steps = Counter(step_of(operation) for example in examples for operation in example)
    return {step: count * kind.count / len(examples) for step, count in steps.items()}
