"""The decisions and the replay, put together as the result, with all that was assumed. Pure."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime

from shardlab.advisor.inputs.goal import DEFAULT_HORIZON, ONE_SERVER
from shardlab.advisor.judging.advice import useful_shards
from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.model.database import COMMITS
from shardlab.advisor.model.demands import ASSUMED_INSERTS
from shardlab.advisor.plan.proof import Proof
from shardlab.advisor.plan.reasons import groups_of
from shardlab.advisor.plan.results import CollectionPlan, Expense, Plan
from shardlab.advisor.plan.steps import roll_back, roll_out
from shardlab.advisor.plan.verdict import why_not_yet
from shardlab.advisor.results import ScalePoint
from shardlab.workload.refusals import Version


def summary(
    decisions: Decisions, collections: list[CollectionPlan], proof: Proof, file_name: str, version: Version
) -> Plan:
    """The caller adds the verdict, and what only it knows of the source and the lab."""
    measure, design = decisions.measure, decisions.design
    total, costs = measure.sizes.total, [each.cost for each in collections if each.cost]
    useful = useful_shards(lambda shards: measure.load(design, shards).speedup)
    to_hold = 1 + math.ceil(total / DEFAULT_HORIZON) * (total > ONE_SERVER)
    enough = min(measure.shards, max(useful, to_hold))
    zoned = any(each.zones and each != decisions.present.get(name) for name, each in design.items())
    parts = [part for name, part in decisions.load.parts.items() if name != COMMITS]
    operations = sum(each.shape.count for own in measure.database.demands.values() for each in own)
    curable = [each for each in proof.problems if each.speedup_if_cured]
    return Plan(
        source="",
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        command="",
        server_version="",
        lab_shards=0,
        for_shards=measure.shards,
        size_bytes=total,
        sampled_documents=sum(len(each.sample or ()) for each in measure.sampled.values()),
        verdict="",
        collections=collections,
        groups=list(groups_of(decisions)),
        operations=proof.operations,
        transactions=proof.transactions,
        problems=proof.problems,
        scale=[_whole(decisions, collections, place) for place in range(len(decisions.counts))],
        roll_out=roll_out(collections, file_name, measure.shards, zoned=zoned),
        roll_back=roll_back(collections, version, zoned=zoned),
        skipped=measure.workload.skipped,
        notes=[
            *measure.sizes.notes,
            *measure.workload.warnings,
            *_of_workload(decisions),
            *_of_data(decisions),
        ],
        speedup=decisions.scored(design).speedup,
        advised_shards=enough if any(each.key for each in collections) and not why_not_yet(decisions) else 1,
        useful_shards=useful,
        present=decisions.scored(decisions.present) if decisions.present else None,
        commit_work_by_shard=decisions.load.by_collection()[COMMITS].round(4).tolist(),
        shards_per_operation=round(float(sum(each.visits.sum() for each in parts) / (operations or 1)), 2),
        best_change=max(curable, key=lambda each: each.speedup_if_cured or 0, default=None),
        cost=Expense(
            indexes=[index for each in costs for index in each.indexes],
            index_bytes=sum(each.index_bytes for each in costs),
            moved_bytes=sum(each.moved_bytes for each in costs),
            free_bytes_per_shard=sum(each.free_bytes_per_shard for each in costs),
        ),
    )


def _whole(decisions: Decisions, collections: list[CollectionPlan], place: int) -> ScalePoint:
    """Its shares are as if one shard were the busiest for every collection."""
    measure, shards = decisions.measure, decisions.counts[place]
    work = {each.collection: each.work_share for each in collections}
    weights = dict.fromkeys(("busiest_writes", "peak_writes"), measure.sizes.growth)
    weights |= {
        "busiest_reads": work,
        "shards_per_read": work,
        "busiest_storage": {**measure.sizes.projected},
    }
    points = {each.collection: each.scale[place] for each in collections if each.scale}
    shares = {
        figure: sum(getattr(points.get(name), figure, 1) * by[name] for name in by) / (sum(by.values()) or 1)
        for figure, by in weights.items()
    }
    return ScalePoint(shards=shards, speedup=measure.load(decisions.design, shards).speedup, **shares)


def _of_workload(decisions: Decisions) -> Iterator[str]:
    measure, shapes = decisions.measure, decisions.measure.workload.shapes
    if not shapes:
        return
    if any(each.effort.cpu_seconds for each in shapes):
        basis = "the log's CPU times"
    elif any(each.effort.examined for each in shapes):
        basis = "the documents that the workload examined"
    else:
        basis = "a replay on a part of the sample"
    yield f"Costs come from {basis}. The mix of operations was taken to stay the same as the data grows."
    if measure.assumes_inserts:
        yield f"The workload counts no inserts, so they were taken to be {ASSUMED_INSERTS:.0%} of the work."
    if not all(shape.has_values for shape in shapes):
        yield (
            "Some operations came without values. They took them from the sample, which cannot show busy "
            "ones."
        )
    if not measure.workload.transactions and not measure.workload.is_complete:
        yield "The workload shows no transactions. $queryStats never does, so use a log if there are any."
    tied = [
        f"{name}.{field} from {'.'.join(source)}"
        for (name, field), source in measure.linking.assumed.items()
        if (key := decisions.choice(name).key) and key.fields[0] == field
    ]
    if tied:
        yield f"The log lacks the documents that transactions insert. They were given {'; '.join(tied)}."
    for name, choice in decisions.design.items():
        rows = decisions.load.parts[name].rows.sum(axis=1) + decisions.load.parts[name].roaming
        if choice.key and any(
            2 * row < each.work for row, each in zip(rows, measure.database.demands[name], strict=True)
        ):
            yield (
                f"{name}: the key's index ends a scan. That part of the gain needs only the index, and no "
                "shards."
            )


def _of_data(decisions: Decisions) -> Iterator[str]:
    """Collections with the same thing to say share a note."""
    said: dict[str, tuple[str, list[str]]] = {}
    for name, advice in decisions.measure.advice.items():
        sample, key = advice.model.sample, decisions.choice(name).key
        texts, doubts = list(advice.arrays), {}
        if key:
            texts += [
                sample.arrival_note,
                *(each.text for each in advice.of(key).limits if each.kind == "may-change"),
            ]
        if key and any(each.shape.kind == "insert" for each in advice.model.demands):
            doubts = advice.doubts(
                "Raise --sample." if advice.model.stride > 1 else "That is all the data given."
            )
        for kind, text in (dict(zip(texts, texts, strict=True)) | doubts).items():
            said.setdefault(kind, (text, []))[1].append(name)
    yield from (f"{', '.join(names)}: {text}" for text, names in said.values())
