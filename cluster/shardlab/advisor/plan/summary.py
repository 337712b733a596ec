"""The decisions, the measurement and the replay, put together as the result. Pure."""

import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import numpy as np
from msgspec.structs import replace

from shardlab.advisor.indexes_first import Indexed
from shardlab.advisor.inputs.goal import DATABASE_SIZE, ONE_SERVER
from shardlab.advisor.inputs.trust import tells_the_gain, trust_in
from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.judging.ranking import ABOUT_EQUAL, useful_shards
from shardlab.advisor.judging.search import Draft
from shardlab.advisor.judging.wording import assumptions
from shardlab.advisor.model.database import Design
from shardlab.advisor.plan.cures import Cures, points_of
from shardlab.advisor.plan.proof import Proof
from shardlab.advisor.plan.reasons import COMMITS, groups_of, work_by_shard
from shardlab.advisor.plan.results import (
    CollectionPlan,
    Expense,
    Memory,
    OtherPlan,
    Plan,
    PlanInput,
    Problem,
    Range,
    WithoutSharding,
)
from shardlab.advisor.plan.steps import roll_back, roll_out
from shardlab.advisor.plan.verdict import verdict_lines, why_not_yet
from shardlab.advisor.results import Measurement, ScalePoint


def summary(
    cures: Cures,
    collections: list[CollectionPlan],
    proof: Proof,
    against: Design | None,
    file_name: str,
    is_cluster: bool,
) -> Plan:
    """The caller adds what only it knows of the source and the lab."""
    decisions, measured = cures.decisions, cures.verdict.measured
    measure, design, curve = decisions.measure, decisions.design, decisions.curve(decisions.design)
    total, costs = measure.sizes.total, [collection.cost for collection in collections if collection.cost]
    has_figures = tells_the_gain(measure.workload)
    useful = useful_shards(
        {shards: factor / measure.database.gain_without_shards for shards, factor in curve.items()}
    )
    to_cache = math.ceil(measure.least_memory_in_all / (measure.goal.memory or 1))
    # Each DATABASE_SIZE of data needs a shard, and one more leaves room to grow.
    to_hold = 1 + math.ceil(total / DATABASE_SIZE) if total > ONE_SERVER else 1
    enough = min(measure.shards, max(useful, to_hold, to_cache))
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
        input=PlanInput(measure.workload.kind, trust_in(measure.workload)),
        measured=measured and _of_whole_plan(measured, decisions, cures.indexed),
        without_sharding=_without_sharding(cures.indexed) if has_figures else None,
        with_changes=cures.with_changes,
        memory=_memory(decisions) if has_figures else None,
        collections=collections,
        groups=list(groups_of(decisions)),
        operations=proof.operations,
        transactions=proof.transactions,
        problems=proof.problems,
        changes=_first_changes(proof.problems, curable),
        scale=[
            _database_point(decisions, collections, place, curve)
            for place in range(len(decisions.counts))
            if has_figures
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
        speedup=points_of(curve) if has_figures else [],
        advised_shards=enough if decisions.uses_shards and not why_not_yet(decisions) else 1,
        useful_shards=useful,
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
    plan.verdict_lines = verdict_lines(plan, decisions, measured)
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
    draft, has_figures = Draft(decisions.measure, design), tells_the_gain(decisions.measure.workload)
    gains = sorted(((draft.speedup(change), text) for text, change in changes.items()), reverse=True)
    return OtherPlan(
        speedup=points_of(decisions.curve(design)) if has_figures else [],
        limits=[f"{name}: {text}" for name, text in decisions.broken_limits(design)],
        differences=[
            f"With {text}, it would carry {gain:.1f} times the load of one server, against "
            f"{draft.speedup():.1f}."
            for gain, text in gains
            if has_figures and gain > draft.speedup() * ABOUT_EQUAL
        ],
    )


def _without_sharding(indexed: Indexed) -> WithoutSharding:
    factor = round(indexed.measure.database.gain_without_shards, 2)
    return WithoutSharding(factor=factor, measured=indexed.measured.factor if indexed.measured else None)


def _of_whole_plan(shards: Measurement, decisions: Decisions, indexed: Indexed) -> Measurement:
    """The shards raced a server that has the new indexes and code. This is their gain over today's."""
    first = decisions.measure.database.gain_without_shards
    if indexed.measured:  # Their gain on the sample takes the place of the one for production.
        first *= indexed.measured.factor / indexed.measure.database.gain_without_shards
    return replace(
        shards,
        **{name: round(getattr(shards, name) * first, 2) for name in ("factor", "low", "high", "modelled")},
        **{name: round(getattr(shards, name) / first, 3) for name in ("total_work", "router_work")},
        work_by_shard=[round(share / first, 3) for share in shards.work_by_shard],
    )


def _memory(decisions: Decisions) -> Memory:
    measure = decisions.measure
    by_shard = np.zeros((measure.shards, 2, 2))  # Of indexes and of documents, the low and the high end.
    for name, working_set in measure.working_sets.items():
        shares = measure.database.storage(name, decisions.choice(name), measure.shards)
        by_shard += np.multiply.outer(shares, working_set)
    fullest = by_shard[by_shard.sum(axis=(1, 2)).argmax()]
    indexes, documents, shard_indexes, shard_documents = (
        Range(round(low), round(high)) for low, high in (*by_shard.sum(axis=0), *fullest)
    )
    return Memory(
        limit=measure.goal.memory,
        indexes=indexes,
        documents=documents,
        shard_indexes=shard_indexes,
        shard_documents=shard_documents,
    )


def _first_changes(problems: Sequence[Problem], curable: Sequence[Problem]) -> list[Problem]:
    """What fails comes first, then what cannot last, and what would gain most."""
    kinds = ("refused", "unique-order", "broken-limit", "different-answer")
    urgent = [problem for kind in kinds for problem in problems if problem.kind == kind and problem.remedy]
    by_remedy = {(problem.subject, problem.remedy): problem for problem in (*urgent, *curable)}
    return list(by_remedy.values())[:3]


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
