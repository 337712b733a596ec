"""What each kind of workload can tell, and what it cannot. Pure."""

from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from random import Random
from typing import Any

from msgspec.structs import replace

from shardlab.advisor.inputs.collections import Sampled
from shardlab.advisor.model.costs import WRITES
from shardlab.common.connections import Document
from shardlab.keys.fields import field_value
from shardlab.keys.order import sort_key
from shardlab.workload.operation import InputKind, Operation, Shape, Workload
from shardlab.workload.pipelines import leading_filter
from shardlab.workload.stand_ins import without_values
from shardlab.workload.values import known_values, overlaid, with_condition

_TRANSACTION_EXAMPLES = 200  # Enough to fall evenly on 16 shards.
_WHAT_IT_TELLS: dict[InputKind, str] = {
    "full-log": "a full log. It lacks only what ran before or after it.",
    "capture": "a capture: the true mix of its time, but it may lack rare operations.",
    "sampled-log": "a sampled log: the true mix of its time, but it may lack rare operations.",
    "slow-log": "a log of slow operations. It lacks the quick and frequent ones, so it cannot tell a gain.",
    "query-stats": "$queryStats. It has no values, so it cannot show busy ones, and it may lack the writes.",
    "recording": (
        "a recording. Its values were replaced by the data's, and the gains hold only if production has the "
        "same mix of operations."
    ),
    "none": "the data alone. With no workload, it cannot tell a gain or what will break.",
}


def trust_in(workload: Workload) -> str:
    """One or two sentences that name the input."""
    return f"The plan rests on {_WHAT_IT_TELLS[workload.kind if workload.shapes else 'none']}"


def tells_the_gain(workload: Workload) -> bool:
    """Whether it shows a mix of operations that a server could be running."""
    return bool(workload.shapes) and workload.kind != "slow-log"


def hides_updates(workload: Workload) -> bool:
    """Updates are usually quick, and most servers leave them out of $queryStats."""
    if workload.kind == "query-stats":
        return not any(shape.kind in WRITES for shape in workload.shapes)
    return not tells_the_gain(workload)


def as_evidence(workload: Workload, sampled: Mapping[str, Sampled]) -> Workload:
    """A recording keeps its operations, and takes their values from the data.

    It is of tests, which use the same few tenants again and again. Those would pass for production's busiest.
    """
    if workload.kind != "recording":
        return workload
    random = Random(0)
    transactions = [
        replace(
            kind,
            examples=[
                _with_sampled_values(example, sampled, random)
                for example in islice(cycle(kind.examples), _TRANSACTION_EXAMPLES)
            ],
        )
        for kind in workload.transactions
    ]
    return replace(workload, shapes=[*map(_without_values, workload.shapes)], transactions=transactions)


def _without_values(shape: Shape) -> Shape:
    def blank(example: Operation) -> Operation:
        stages = list(example.pipeline)
        for place, stage in enumerate(stages):
            if "$match" not in stage:  # A later filter may be on fields that the data lacks.
                break
            stages[place] = {"$match": without_values(stage["$match"])}
        query = leading_filter(stages) if stages else without_values(example.filter)
        return replace(example, filter=query, pipeline=stages, document=None)

    return replace(shape, examples=[*map(blank, shape.examples)], has_values=False)


def _with_sampled_values(
    steps: Sequence[Operation], sampled: Mapping[str, Sampled], random: Random
) -> list[Operation]:
    """Each value gives way to a sampled document's. Steps that shared a value, such as a tenant, still do."""
    new_values: dict[Any, object] = {}
    changed = []
    for step in steps:
        sample = sampled[step.collection].sample if step.collection in sampled else None
        document = sample.document(random.randrange(len(sample))) if sample else {}
        values: Document = {
            field: new_values.setdefault(sort_key(value), field_value(document, field))
            for field, value in known_values(step).items()
            if field_value(document, field) is not None
        }
        if step.kind == "insert":
            changed.append(replace(step, document=step.document and overlaid(step.document, values)))
        else:
            changed.append(with_condition(step, values))
    return changed
