"""A better key for one live collection, for `diagnose`. It only reads, and needs no lab."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

from shardlab.advisor.inputs.collections import LEAST_SAMPLE, Sampled
from shardlab.advisor.inputs.experiment import workload_of_one
from shardlab.advisor.inputs.goal import MOST_SHARDS, Goal
from shardlab.advisor.inputs.sample import sample_of
from shardlab.advisor.inputs.sources import collection_source, views_in
from shardlab.advisor.inputs.spellings import parse_query
from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.judging.measure import Measure
from shardlab.advisor.plan.writing import design_of
from shardlab.common.connections import Client, Namespace
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.balancer import collection_chunk_size
from shardlab.sharding.catalog import server_version
from shardlab.workload.operation import Shape, Workload
from shardlab.workload.refusals import WRITES_WITHOUT_KEY, Version
from shardlab.workload.stand_ins import stand_in


@dataclass(frozen=True)
class NewKey:
    key: ShardKey | None  # None keeps the collection as it is.
    action: Literal["refine", "reshard", "keep"]
    why: str
    # The kinds of write that MongoDB would refuse. Empty with a workload, which the key then fits.
    refused: list[str]


def advise_key(
    client: Client, namespace: Namespace, workload: Workload | None, shards: int, faults: Collection[str] = ()
) -> NewKey:
    """Choose by the model and the search that `compare` and `plan` use.

    `faults` are the kinds of fault that were seen on the real cluster, such as "jumbo". They outweigh what
    the model thinks of the present key, so only keys that may cure them are considered.
    """
    source = collection_source(client, namespace, LEAST_SAMPLE)
    name, present, version = str(namespace), source.current_key, server_version(client)
    logged = workload if workload and any(shape.collection == name for shape in workload.shapes) else None
    views = views_in(client, namespace.database) if logged else {}
    _, operations, _ = workload_of_one(
        namespace, namespace, [] if logged else _reads_by(present), logged, views
    )
    goal = Goal(for_shards=max(2, min(MOST_SHARDS, shards)), version=version, only=name)
    if present:
        goal = replace(goal, chunk_size_mb=collection_chunk_size(client, namespace))
    with sample_of(source, 1, least=1) as sample:
        sampled = {view: Sampled(schema) for view, schema in views.items()} | {name: Sampled.of(sample)}
        measure = Measure(sampled, operations, goal).judge_keys()
        advice = measure.advice[name]
        cures = [option.key for option in advice.ranked if _may_cure(option.key, present, faults)]
        as_now = design_of({name: present} if present else {}, [])
        key = Decisions(measure, {name: cures} if faults else {}, as_now).keys.get(name)
        if (
            key is None
            or key == present
            or advice.of(key).broken
            or (advice.rating(key) == "poor" and not faults)
        ):
            return NewKey(None, "keep", "The advisor finds no key that is worth the change.", [])
    basis = "this workload" if logged else "the data alone, since no workload shows its operations"
    return NewKey(
        key,
        "refine" if present and key.extends(present) else "reshard",
        f"{key} is the advisor's choice for {basis}.",
        [] if logged else _kinds_refused(key, version),
    )


def _may_cure(key: ShardKey, present: ShardKey | None, faults: Collection[str]) -> bool:
    """Further fields can split a jumbo value. Only another start can spread a hot range of the key."""
    if present is None:
        return True
    starts_anew = key.parts[0] != present.parts[0]
    if "jumbo" not in faults:
        return starts_anew
    # A jumbo value makes its shard hot, so splitting it may cure both. It cannot cure a key that rises.
    adds_a_field = any(field not in present.fields for field in key.fields)
    return adds_a_field and (starts_anew or "rising-key" not in faults)


def _reads_by(key: ShardKey | None) -> list[Shape]:
    """With no workload, the best guess is that the application reads by the fields of its key."""
    return [parse_query({field: stand_in(field) for field in key.fields})] if key else []


def _kinds_refused(key: ShardKey, version: Version) -> list[str]:
    whole = " and ".join(key.fields)
    kinds = [f"An updateMany with upsert whose filter does not give one value of {whole}."]
    if version < WRITES_WITHOUT_KEY:
        kinds += [
            f"An upsert or a findAndModify whose filter lacks one value of {whole}.",
            f"An update or a delete of one document whose filter has neither _id nor one value of {whole}.",
        ]
    if changeable := " or ".join(field for field in key.fields if field != "_id"):
        kinds.append(f"An update of many documents that changes {changeable}.")
    return kinds
