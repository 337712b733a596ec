"""The steps that apply a key, shown in two ways: as shardlab's own task, and for mongosh."""

from dataclasses import replace
from pathlib import Path

from shardlab.advisor.comparison.placement import zone_range
from shardlab.advisor.inputs.experiment import Experiment
from shardlab.advisor.results import CommandText
from shardlab.common.hints import DEFAULT_CLUSTER
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.steps import changes
from shardlab.sharding.steps.calls import BY_URI, TaskCall
from shardlab.sharding.steps.step import PlanStep, for_mongosh


def applying(key: ShardKey, experiment: Experiment) -> list[CommandText]:
    """Nothing if the key is already in place."""
    if experiment.destination.current_key == key:
        return []
    steps = [*_preparing(key, experiment), _keying(key, experiment)]
    note = "  # with URI set to the source's connection string" if experiment.destination.elsewhere else ""
    shell = [CommandText("shell", f"{task}{note}") for step in steps for task in step.tasks]
    return [*shell, CommandText("mongosh", "\n".join(for_mongosh(steps)))]


def _preparing(key: ShardKey, experiment: Experiment) -> list[PlanStep]:
    destination = experiment.destination
    namespace, schema, present = destination.namespace, destination.schema, destination.current_key
    steps = [changes.create(namespace, schema.options)] if destination.to_create else []
    steps += [changes.build_index(namespace, index) for index in experiment.indexes_to_build(key)]
    builds_its_own_index = present is not None and not key.extends(present)  # A reshard does.
    if not builds_its_own_index and (index := schema.index_to_build(key, unique=experiment.is_unique(key))):
        steps.append(changes.build_index(namespace, index))
    for zone in experiment.zones if present is None else ():
        steps += [changes.add_to_zone(shard, zone.name) for shard in zone.shards]
        steps.append(changes.pin(namespace, *zone_range(zone, key), zone.name))
    return steps


def _keying(key: ShardKey, experiment: Experiment) -> PlanStep:
    """The last step. Its task also builds the key's index."""
    destination = experiment.destination
    namespace, schema, present = destination.namespace, destination.schema, destination.current_key
    if present is None:
        task, step = "shard", changes.shard(namespace, key, schema)
    elif key.extends(present):
        task, step = "refine", changes.refine(namespace, key)
    else:
        task, step = "reshard", changes.reshard(namespace, key, schema)
    if experiment.zones or destination.to_create:  # No single task does that too.
        return step
    flags: dict[str, object] = {"collection": namespace, "key": key.spelled()}
    cluster = BY_URI if destination.elsewhere else destination.cluster or DEFAULT_CLUSTER
    if destination.file:
        call = TaskCall("load", flags, (_path(destination.file), *destination.file_flags), cluster)
    else:
        unique = {"unique": True} if task == "shard" and experiment.is_unique(key) else {}
        call = TaskCall(task, flags | unique, cluster=cluster)
    return replace(step, tasks=(call,))


def _path(file: Path) -> str:
    return f"./{file}" if str(file).startswith("-") else str(file)
