"""What a design gains and what that rests on, in the words that `compare` and `plan` share. Pure."""

from collections.abc import Iterator, Mapping

from shardlab.advisor.inputs.goal import MOST_SHARDS
from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.judging.ranking import ABOUT_EQUAL, NOISE, useful_shards
from shardlab.advisor.model.demands import ASSUMED_INSERTS
from shardlab.advisor.results import Measurement


def gain_sentences(
    curve: Mapping[int, float],
    shards: int,
    measured: Measurement | None,
    because: str = "",
    unit: str = "times the load of one server",
) -> Iterator[str]:
    """`curve` is what the shards gain, by their number. `because` tells why it levels off."""
    if measured:
        yield (
            f"Measured on {measured.shards} real shards: {measured.factor:.1f} {unit} "
            f"({measured.low:.1f} to {measured.high:.1f}; the model expected {measured.modelled:.1f})."
        )
    if measured and not 1 / NOISE < curve[measured.shards] / measured.factor < NOISE:
        yield (
            "With the work that the sample cannot show, scaled from the log, it is "
            f"{curve[measured.shards]:.1f}."
        )
    useful = useful_shards(curve)
    more = f"More than {useful} shards add little" if useful > 1 else "A second shard adds little"
    ending = f"{more}, because {because}." if because else f"{more}."
    if useful == MOST_SHARDS:
        ending = f"More shards still help, up to {useful}."
    if measured and measured.shards == shards:
        yield ending
    else:
        yield f"Modelled on {shards} shards: {curve[shards]:.1f} {'times' if measured else unit}. {ending}"
    if curve[shards] < ABOUT_EQUAL:
        yield "That spreads the data, but not the work."


def measurement_notes(measured: Measurement) -> Iterator[str]:
    yield (
        f"The measurement replayed {measured.requests:,} requests, which stand for "
        f"{measured.replayed_work:.0%} of the work. Under the plan, all shards together did "
        f"{measured.total_work:.2f} times one server's work, and the router {measured.router_work:.2f} times."
    )
    if measured.scaled:
        yield (
            "These read far more documents than the sample has, so their cost was scaled from the workload: "
            f"{'; '.join(measured.scaled)}."
        )
    if measured.corrected:
        yield "The model was off by over a tenth, so its costs were corrected by timing each kind of request."
    if not measured.is_steady:
        yield "The measurement did not become steady. A quieter machine would give a narrower range."


def assumptions(decisions: Decisions) -> Iterator[str]:
    """What was taken for granted about the workload."""
    measure, workload = decisions.measure, decisions.measure.workload
    logged = [shape for shape in workload.shapes if not shape.name]  # Only written-down shapes have names.
    if workload.shapes and measure.assumes_inserts:
        yield f"Nothing counts the inserts, so they were taken to be {ASSUMED_INSERTS:.0%} of the work."
    if not logged:
        return
    if any(shape.effort.cpu_seconds for shape in logged):
        basis = "the log's CPU times"
    elif any(shape.effort.examined for shape in logged):
        basis = "the documents that the workload examined"
    else:
        basis = "a replay on a part of the sample"
    yield (
        f"The model's costs come from {basis}. The mix of operations was taken to stay the same as the "
        "data grows."
    )
    if not all(shape.has_values for shape in logged):
        yield (
            "Some operations came without values. They took them from the sample, which cannot show busy "
            "ones."
        )
    if not workload.transactions and not workload.is_complete:
        yield "The workload shows no transactions. $queryStats never does, so use a log if there are any."
    tied = [
        f"{name}.{field} from {'.'.join(source)}"
        for (name, field), source in measure.linking.assumed.items()
        if (key := decisions.choice(name).key) and key.fields[0] == field
    ]
    if tied:
        yield f"The log lacks the documents that transactions insert. They were given {'; '.join(tied)}."
    for name in decisions.keys:
        work, demands = decisions.work(name), measure.database.demands.get(name, ())
        # Sharding cannot halve an operation's total work. Only the index that comes with the key can.
        if any(work.load([row]).total < demand.work / 2 for row, demand in enumerate(demands)):
            yield (
                f"{name}: the key's index ends a scan. That part of the gain needs only the index, and no "
                "shards."
            )
