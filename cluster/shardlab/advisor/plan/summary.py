"""The decisions, the measurement and the replay, put together as the result and its verdict. Pure."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from shardlab.advisor.inputs.goal import DATABASE_SIZE, MOST_SHARDS, ONE_SERVER
from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.judging.ranking import ABOUT_EQUAL, useful_shards
from shardlab.advisor.judging.search import Draft
from shardlab.advisor.judging.wording import assumptions, gain_sentences
from shardlab.advisor.model.database import Design
from shardlab.advisor.plan.gains import Gains
from shardlab.advisor.plan.proof import Proof
from shardlab.advisor.plan.reasons import COMMITS, groups_of, work_by_shard
from shardlab.advisor.plan.results import CollectionPlan, Expense, OtherPlan, Plan, Problem, Speedup
from shardlab.advisor.plan.steps import roll_back, roll_out
from shardlab.advisor.results import Action, Measurement, ScalePoint
from shardlab.common.wording import counted, size

_IDLE_CORES = 0.5  # A server that uses fewer cores is idle: any that is worth sharding has several.


def summary(
    decisions: Decisions,
    collections: list[CollectionPlan],
    proof: Proof,
    measured: Measurement | None,
    against: Design | None,
    file_name: str,
    is_cluster: bool,
) -> Plan:
    """The caller adds what only it knows of the source and the lab."""
    measure, design, curve = decisions.measure, decisions.design, decisions.curve(decisions.design)
    total, costs = measure.sizes.total, [collection.cost for collection in collections if collection.cost]
    # Each DATABASE_SIZE of data needs a shard, and one more leaves room to grow.
    to_hold = 1 + math.ceil(total / DATABASE_SIZE) if total > ONE_SERVER else 1
    enough = min(measure.shards, max(useful_shards(curve), to_hold))
    zoned = any(choice.zones and choice != decisions.present.get(name) for name, choice in design.items())
    visits = sum(decisions.work(name).visits.sum() for name in measure.database.demands)
    operations = sum(
        demand.shape.count for demands in measure.database.demands.values() for demand in demands
    )
    curable = [problem for problem in proof.problems if problem.speedup_if_cured]
    curable.sort(key=lambda problem: -(problem.speedup_if_cured or 0))
    plan = Plan(
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        for_shards=measure.shards,
        size_bytes=total,
        sampled_documents=sum(len(collection.sample or ()) for collection in measure.sampled.values()),
        measured=measured,
        collections=collections,
        groups=list(groups_of(decisions)),
        operations=proof.operations,
        transactions=proof.transactions,
        problems=proof.problems,
        index_speedup=proof.index_speedup,
        changes=_first_changes(proof.problems, curable),
        scale=[
            _database_point(decisions, collections, place, curve) for place in range(len(decisions.counts))
        ],
        roll_out=roll_out(collections, file_name, measure.shards, zoned=zoned, is_cluster=is_cluster),
        roll_back=roll_back(collections, measure.goal.version, zoned=zoned, is_cluster=is_cluster),
        skipped=measure.workload.skipped,
        notes=[
            *measure.sizes.notes,
            *measure.workload.warnings,
            *assumptions(decisions),
            *_of_data(decisions),
        ],
        speedup=_points(curve),
        advised_shards=enough if design and not why_not_yet(decisions) else 1,
        useful_shards=useful_shards(curve),
        present=other_plan(decisions, decisions.present) if decisions.present else None,
        against=None if against is None else other_plan(decisions, against),
        commit_work_by_shard=work_by_shard(decisions)[COMMITS].round(4).tolist(),
        shards_per_operation=round(float(visits / (operations or 1)), 2),
        best_change=next(iter(curable), None),
        cost=Expense(
            indexes=[index for cost in costs for index in cost.indexes],
            index_bytes=sum(cost.index_bytes for cost in costs),
            moved_bytes=sum(cost.moved_bytes for cost in costs),
            free_bytes_per_shard=sum(cost.free_bytes_per_shard for cost in costs),
        ),
    )
    plan.verdict_lines = [
        *_indexes_first(plan),
        *_decision(plan, decisions),
        *_gain(plan, decisions, curve),
        *_obstacles(plan, decisions),
    ]
    plan.verdict = " ".join(plan.verdict_lines)
    return plan


def other_plan(decisions: Decisions, design: Design) -> OtherPlan:
    """A design that is scored beside the advised one, with what it would gain by each advised decision."""
    changes: dict[str, Design] = {}  # By the words that describe each.
    for name in decisions.measure.advice:
        choice = decisions.choice(name)
        if not choice.zones:
            changes[f"{name} on {choice.key}" if choice.key else f"{name} left unsharded"] = {name: choice}
    for zones in decisions.zones:
        members = decisions.members(zones)
        named = ", ".join(f"{name} on {key}" for name, key in members.items())
        changes[f"{named}, kept together by zones"] = {name: decisions.design[name] for name in members}
    draft = Draft(decisions.measure, design)
    gains = sorted(((draft.speedup(change), text) for text, change in changes.items()), reverse=True)
    return OtherPlan(
        speedup=_points(decisions.curve(design)),
        limits=[f"{name}: {text}" for name, text in decisions.broken_limits(design)],
        differences=[
            f"With {text}, it would carry {gain:.1f} times the load of one server, against "
            f"{draft.speedup():.1f}."
            for gain, text in gains
            if gain > draft.speedup() * ABOUT_EQUAL
        ],
    )


def why_not_yet(decisions: Decisions) -> str:
    """A sentence if the data is small and the server idle, which only a log of every operation can show."""
    measure, workload = decisions.measure, decisions.measure.workload
    is_size_given = any(measure.goal.sizes)
    held = (
        measure.sizes.total
        if is_size_given
        else sum(collection.bytes for collection in measure.sampled.values())
    )
    if decisions.present or held > ONE_SERVER or not (workload.is_complete and workload.seconds):
        return ""
    logged_seconds = sum(shape.effort.cpu_seconds for shape in workload.shapes)
    modelled_seconds = measure.database.one_server / 1e6  # Work is in microseconds.
    if (cores := (logged_seconds or modelled_seconds) / workload.seconds) >= _IDLE_CORES:
        return ""
    larger = "" if is_size_given else " If production is larger, say so with --size."
    return (
        f"Do not shard yet: the data is {size(held)}, and the log shows {max(cores, 0.01):.0%} of one core "
        f"at work.{larger}"
    )


def _points(curve: dict[int, float]) -> list[Speedup]:
    return [Speedup(shards, round(factor, 4)) for shards, factor in curve.items()]


def _first_changes(problems: Sequence[Problem], curable: Sequence[Problem]) -> list[Problem]:
    """What fails comes first, then the cheapest cure, what cannot last, and what would gain most."""
    kinds = ("refused", "index", "broken-limit", "different-answer")
    urgent = [problem for kind in kinds for problem in problems if problem.kind == kind and problem.remedy]
    by_remedy = {(problem.subject, problem.remedy): problem for problem in (*urgent, *curable)}
    return list(by_remedy.values())[:3]


def _indexes_first(plan: Plan) -> Iterator[str]:
    if plan.index_speedup:
        count = sum(problem.kind == "index" for problem in plan.problems)
        indexes = "1 index" if count == 1 else f"{count} indexes"
        yield (
            f"First add {indexes}: {plan.index_speedup:.1f} times the load (modelled), with no new server."
        )
        yield "Then plan again. What follows is for today's indexes, and the shards may gain less afterwards."


def _decision(plan: Plan, decisions: Decisions) -> Iterator[str]:
    if not_yet := why_not_yet(decisions):
        yield not_yet
    if not decisions.design:
        yield (
            f"Shard nothing: on {plan.for_shards} shards no plan was found that carries more than one "
            "server does."
        )
        return
    counts = Counter(collection.action for collection in plan.collections)
    phrases: dict[Action, str] = {
        "reshard": "reshard {}",
        "refine": "refine the key of {}",
        "shard": "give {} a shard key",
        "keep": "keep the key of {}",
        "leave": "leave {} unsharded",
    }
    parts = [
        text.format(counted(counts[action], "collection"))
        for action, text in phrases.items()
        if counts[action]
    ]
    sentence = f"{', '.join(parts[:-1])}, and {parts[-1]}" if len(parts) > 1 else parts[0]
    yield f"When the time comes, {sentence}." if not_yet else f"{sentence[0].upper()}{sentence[1:]}."


def _gain(plan: Plan, decisions: Decisions, curve: dict[int, float]) -> Iterator[str]:
    if decisions.design:
        because = Gains(decisions).obstacle(MOST_SHARDS) if plan.useful_shards < MOST_SHARDS else ""
        yield from gain_sentences(curve, plan.for_shards, plan.measured, because)
    for name, other in (("The present keys carry", plan.present), ("Your plan carries", plan.against)):
        if other:
            factor = next(point.factor for point in other.speedup if point.shards == plan.for_shards)
            limits = f", with {counted(len(other.limits), 'limit')} broken" if other.limits else ""
            yield f"{name} {factor:.1f} times{limits}."


def _obstacles(plan: Plan, decisions: Decisions) -> Iterator[str]:
    if decisions.measure.hides_updates:
        yield (
            "$queryStats shows no updates, so keys on fields that could change were avoided. "
            "Pin one that never changes with --key, or plan from a capture."
        )
    if not plan.operations:
        yield "With no workload, only inserts were modelled, and nothing was replayed."
    if broken := [problem for problem in plan.problems if problem.kind == "broken-limit"]:
        yield f"The plan breaks {counted(len(broken), 'limit')}. {broken[0].subject}: {broken[0].effect}"
    if refused := sum(operation.outcome == "refused" for operation in plan.operations):
        yield f"First change {counted(refused, 'operation')} that MongoDB will refuse."
    if share := sum(operation.share for operation in plan.operations if operation.outcome == "not-judged"):
        yield f"Operations with {max(0.01, share):.0%} of the work could not be judged."


def _database_point(
    decisions: Decisions, collections: list[CollectionPlan], place: int, curve: dict[int, float]
) -> ScalePoint:
    """The weighted mean of the collections' figures, as if one shard were the busiest for all of them."""
    sizes, shards = decisions.measure.sizes, decisions.counts[place]
    work = {collection.collection: collection.work_share for collection in collections}
    weights: dict[str, dict[str, float]] = {
        "busiest_writes": sizes.growth,
        "peak_writes": sizes.growth,
        "busiest_reads": work,
        "shards_per_read": work,
        "busiest_storage": {**sizes.projected},
    }
    points = {
        collection.collection: collection.scale[place] for collection in collections if collection.scale
    }
    shares = {}
    for figure, weight_of in weights.items():
        # An unsharded collection has no point. Each of its figures is 1, as it all lies on one shard.
        weighted = (getattr(points.get(name), figure, 1) * weight for name, weight in weight_of.items())
        shares[figure] = sum(weighted) / (sum(weight_of.values()) or 1)
    return ScalePoint(shards=shards, speedup=curve[shards], **shares)


def _of_data(decisions: Decisions) -> Iterator[str]:
    """Collections with the same thing to say share a note."""
    said: dict[str, tuple[str, list[str]]] = {}
    for name, advice in decisions.measure.advice.items():
        model, texts, doubts = advice.model, list(advice.arrays), {}
        if key := decisions.choice(name).key:
            texts.append(model.sample.arrival_note)
            texts += [finding.text for finding in advice.of(key).limits if finding.kind == "may-change"]
        if key and any(demand.shape.kind == "insert" for demand in model.demands):
            doubts = advice.doubts("Raise --sample." if model.stride > 1 else "That is all the data given.")
        for kind, text in ({text: text for text in texts} | doubts).items():
            _, names = said.setdefault(kind, (text, []))  # Doubts of one kind share the first one's words.
            names.append(name)
    yield from (f"{', '.join(names)}: {text}" for text, names in said.values())
