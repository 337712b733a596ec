"""A better key for one collection that is sharded already. It only reads, and needs no lab."""

from dataclasses import dataclass
from typing import Literal

from shardlab.advisor.advising import advise, least_effort, used_fields
from shardlab.advisor.inputs.goal import MOST_SHARDS, Goal
from shardlab.advisor.inputs.sample import sample_of
from shardlab.advisor.inputs.sources import collection_source
from shardlab.advisor.inputs.spellings import parse_query
from shardlab.advisor.judging.limits import REFUSED
from shardlab.advisor.model.survey import local_sorter
from shardlab.common.connections import Client, Namespace
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.catalog import server_version
from shardlab.workload.operation import Shape, Workload
from shardlab.workload.refusals import WRITES_WITHOUT_KEY, Version
from shardlab.workload.stand_ins import stand_in

_SAMPLE = 5000


@dataclass(frozen=True)
class NewKey:
    key: ShardKey | None  # None keeps the present key.
    action: Literal["refine", "reshard", "keep"]
    why: str
    refused: list[str]  # The writes that MongoDB would refuse under the key.


def advise_key(client: Client, namespace: Namespace, workload: Workload | None, shards: int) -> NewKey:
    source = collection_source(client, namespace, _SAMPLE)
    name, present, version = str(namespace), source.current_key, server_version(client)
    logged = [shape for shape in workload.shapes if shape.collection == name] if workload else []
    goal = Goal(
        collection=name,
        shapes=logged or _reads_by(present, name),
        for_shards=max(2, min(MOST_SHARDS, shards)),
    )
    with sample_of(source, 1, used=used_fields(logged), least=1) as sample:
        advice = advise(sample, goal, local_sorter, least_effort, version)
        best = advice.ranked[0]
        if best.key == present or not best.recommendable:
            return NewKey(None, "keep", "The advisor finds no key that is worth the change.", [])
        refused = [finding.text for finding in best.broken if finding.kind == REFUSED]
    basis = "this workload" if logged else "the data alone, since no workload shows its operations"
    return NewKey(
        best.key,
        "refine" if present and best.key.extends(present) else "reshard",
        f"{best.key} is the advisor's choice for {basis}.",
        refused if logged else _kinds_refused(best.key, version),
    )


def _reads_by(key: ShardKey | None, name: str) -> list[Shape]:
    """With no workload, the best guess is that the application reads by the fields of its key."""
    return [parse_query({field: stand_in(field) for field in key.fields}, name)] if key else []


def _kinds_refused(key: ShardKey, version: Version) -> list[str]:
    whole = " and ".join(key.fields)
    kinds = [f"An upsert of many documents whose filter lacks one value of {whole}."]
    if version < WRITES_WITHOUT_KEY:
        kinds += [
            f"An upsert or a findAndModify whose filter lacks one value of {whole}.",
            f"An update or a delete of one document whose filter has neither _id nor one value of {whole}.",
        ]
    if changeable := " or ".join(field for field in key.fields if field != "_id"):
        kinds.append(f"An update of many documents that changes {changeable}.")
    return kinds
