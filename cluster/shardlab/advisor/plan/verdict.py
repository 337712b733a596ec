"""The verdict, as a ladder: what indexes gain, what shards then add, and what changed code would. Pure."""

from collections import Counter
from collections.abc import Iterator

from shardlab.advisor.inputs.goal import MOST_SHARDS, ONE_SERVER
from shardlab.advisor.inputs.trust import tells_the_gain
from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.judging.ranking import ABOUT_EQUAL, NOISE
from shardlab.advisor.judging.wording import gain_sentences
from shardlab.advisor.plan.gains import Gains
from shardlab.advisor.plan.results import Memory, Plan, Range, Speedup
from shardlab.advisor.results import Measurement
from shardlab.common.wording import counted, size

_IDLE_CORES = 0.5  # A server that uses fewer cores is idle: any that is worth sharding has several.
_PHRASES = {
    "reshard": "reshard {}",
    "refine": "refine the key of {}",
    "shard": "give {} a shard key",
    "move": "move {} whole to another shard",
    "keep": "keep the key of {}",
    "leave": "leave {} in place",
}


def verdict_lines(plan: Plan, decisions: Decisions, measured: Measurement | None) -> list[str]:
    """`measured` is what the shards alone gained."""
    indexes = list(_indexes(plan))
    return [
        *_change_first(plan),
        *indexes,
        *_decision(plan, decisions, follows=bool(indexes)),
        *_gain(plan, decisions, measured),
        *_memory(plan, decisions),
        *_obstacles(plan, decisions),
    ]


def why_not_yet(decisions: Decisions) -> str:
    """A sentence if the data is small, fits in memory, and leaves the server idle."""
    measure = decisions.measure
    is_size_given, cores = any(measure.goal.sizes), measure.cores_today
    held = measure.sizes.total if is_size_given else measure.bytes_today
    lacks_memory = measure.least_memory_in_all > (measure.goal.memory or 0)
    if decisions.present or held > ONE_SERVER or cores is None or lacks_memory:
        return ""
    gain = measure.database.gain_without_shards
    if cores / gain >= _IDLE_CORES:
        return ""
    load = "the log shows" if gain == 1 else "today's load would then keep"
    larger = "" if is_size_given else " If production is larger, say so with --size."
    return (
        f"Do not shard yet: the data is {size(held)}, and {load} {max(cores / gain, 0.01):.0%} of one core "
        f"at work.{larger}"
    )


def factor_at(curve: list[Speedup], shards: int) -> float:
    return next(point.factor for point in curve if point.shards == shards)


def _change_first(plan: Plan) -> Iterator[str]:
    if (changed := plan.with_changes) and changed.is_written:
        yield f"This plan is for the code after {counted(len(changed.changes), 'change')}, named below."
    elif changed and changed.lifts_limits:
        yield f"Change this first: {changed.changes[0]}"
        yield "Every plan for the code as it stands breaks a limit. The best of them follows."


def _indexes(plan: Plan) -> Iterator[str]:
    count = sum(not index.unique for collection in plan.collections for index in collection.indexes)
    if not count:
        return
    add = "Add 1 index" if count == 1 else f"Add {count} indexes"
    if (gain := plan.without_sharding) is None:
        yield f"{add}. That needs no new server."
        return
    evidence = _evidence(gain.factor, gain.measured)
    yield f"{add}: {gain.factor:.1f} times the load, with no new server ({evidence})."


def _evidence(factor: float, on_sample: float | None) -> str:
    if on_sample is None:
        return "modelled"
    if 1 / NOISE < factor / on_sample < NOISE:
        return "measured"
    return f"for the documents that the log examined; measured {on_sample:.1f} on the sample"


def _decision(plan: Plan, decisions: Decisions, *, follows: bool) -> Iterator[str]:
    if not_yet := why_not_yet(decisions):
        yield not_yet
    if not (decisions.keys or decisions.moved):
        if decisions.uses_shards:
            yield "Shard nothing, and move nothing: the collections are well placed."
        elif tells_the_gain(decisions.measure.workload):
            yield (
                f"Shard nothing: on {plan.for_shards} shards no plan was found that carries more than one "
                "server does."
            )
        else:
            yield "Shard nothing: no key was found that this input shows to be safe and useful."
        return
    counts = Counter("move" if collection.moves else collection.action for collection in plan.collections)
    parts = [
        text.format(counted(counts[action], "collection"))
        for action, text in _PHRASES.items()
        if counts[action]
    ]
    sentence = f"{', '.join(parts[:-1])}, and {parts[-1]}" if len(parts) > 1 else parts[0]
    if not_yet:
        yield f"When the time comes, {sentence}."
    else:
        yield f"Then {sentence}." if follows else f"{sentence[0].upper()}{sentence[1:]}."


def _gain(plan: Plan, decisions: Decisions, measured: Measurement | None) -> Iterator[str]:
    if not plan.speedup:
        return
    shards, first = plan.for_shards, decisions.measure.database.gain_without_shards
    is_second_rung = first > ABOUT_EQUAL
    if decisions.uses_shards:
        because = Gains(decisions).obstacle(MOST_SHARDS) if plan.useful_shards < MOST_SHARDS else ""
        curve = {point.shards: point.factor / first for point in plan.speedup}
        unit = "times as much again" if is_second_rung else "times the load of one server"
        yield from gain_sentences(curve, shards, measured, because, unit)
        if is_second_rung:
            yield f"In all, {shards} shards carry {factor_at(plan.speedup, shards):.1f} times today's load."
    also = " with the new indexes" if is_second_rung else ""
    for name, other in (
        ("The present keys and places carry", plan.present),
        ("Your plan carries", plan.against),
    ):
        if other:
            limits = f", with {counted(len(other.limits), 'limit')} broken" if other.limits else ""
            yield f"{name} {factor_at(other.speedup, shards):.1f} times{also}{limits}."
    if (changed := plan.with_changes) and not changed.is_written:
        yield (
            f"With {counted(len(changed.changes), 'change')} to the code, it is "
            f"{factor_at(changed.speedup, shards):.1f} times (modelled). --with-changes tries that."
        )


def _memory(plan: Plan, decisions: Decisions) -> Iterator[str]:
    """Only if the data is larger than one server's cache, and the working set may be too."""
    memory, shards = plan.memory, plan.for_shards if decisions.uses_shards else 1
    if not (memory and memory.limit):
        return
    if memory.indexes.low + memory.documents.low > memory.limit:
        yield f"One server has too little memory. {memory_text(memory, shards)}"
    elif min(decisions.measure.bytes_today, memory.indexes.high + memory.documents.high) > memory.limit:
        yield (
            f"One server may have too little memory. {memory_text(memory, 1)} "
            'See whether "pages read into cache" in serverStatus keeps rising.'
        )


def memory_text(memory: Memory, shards: int) -> str:
    def spelled(indexes: Range, documents: Range) -> str:
        return f"{_between(indexes)} for indexes, and {_between(documents)} for documents"

    text = f"The working set needs {spelled(memory.indexes, memory.documents)}, with room for writes."
    if shards > 1:
        text += (
            f" The fullest of {shards} shards needs {spelled(memory.shard_indexes, memory.shard_documents)}."
        )
    return f"{text} Each server's cache holds {size(memory.limit)}." if memory.limit else text


def _between(ends: Range) -> str:
    return f"{size(ends.low)} to {size(ends.high)}" if ends.low >= 1 else f"up to {size(ends.high)}"


def _obstacles(plan: Plan, decisions: Decisions) -> Iterator[str]:
    yield plan.input.trust
    if decisions.measure.hides_updates:
        yield (
            "It shows no updates, or not all, so no key rests on a field that could change. "
            "Pin one that never changes with --key, or plan from a capture."
        )
    if broken := [problem for problem in plan.problems if problem.kind == "broken-limit"]:
        yield f"The plan breaks {counted(len(broken), 'limit')}. {broken[0].subject}: {broken[0].effect}"
    if refused := sum(operation.outcome == "refused" for operation in plan.operations):
        yield f"First change {counted(refused, 'operation')} that MongoDB will refuse."
    if share := sum(operation.share for operation in plan.operations if operation.outcome == "not-judged"):
        yield f"Operations with {max(0.01, share):.0%} of the work could not be judged."
