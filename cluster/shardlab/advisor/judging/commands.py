"""The commands that apply a key. Names come from users' data, so each is quoted for its language."""

import json
import shlex
from pathlib import Path

from bson import json_util

from shardlab.advisor.inputs.experiment import Experiment
from shardlab.advisor.results import CommandText
from shardlab.advisor.trials.placement import zone_range
from shardlab.common.connections import Document
from shardlab.common.hints import DEFAULT_CLUSTER, hint, hints_for
from shardlab.keys.indexes import SIMPLE_COLLATION, Index
from shardlab.keys.shard_key import ShardKey


def applying(key: ShardKey, experiment: Experiment) -> list[CommandText]:
    """Two ways to the same end: shardlab's own task, and mongosh. None if the key is already in place."""
    if experiment.destination.current_key == key:
        return []
    mongosh = CommandText("mongosh", "\n".join(_mongosh_lines(key, experiment)))
    if experiment.zones or experiment.destination.to_create:
        return [mongosh]
    return [CommandText("shell", _shell_line(key, experiment)), mongosh]


def _shell_line(key: ShardKey, experiment: Experiment) -> str:
    destination = experiment.destination
    if destination.file:
        task = shlex.join(["load", _path(destination.file), *destination.file_flags])
    else:
        task = (
            "shard"
            if not destination.current_key
            else "refine"
            if key.extends(destination.current_key)
            else "reshard"
        )
    unique = {"unique": True} if task == "shard" and experiment.is_unique(key) else {}
    # A connection string may hold a password, and reports get shared.
    with hints_for(None if destination.elsewhere else destination.cluster or DEFAULT_CLUSTER):
        line = hint(task, collection=destination.namespace, key=key.spelled(), **unique)
    if destination.elsewhere:
        return f'{line.removesuffix("URI")}"$URI"  # with URI set to the source\'s connection string'
    return line


def _path(file: Path) -> str:
    return f"./{file}" if str(file).startswith("-") else str(file)


def _mongosh_lines(key: ShardKey, experiment: Experiment) -> list[str]:
    namespace, spelled = experiment.destination.namespace, json.dumps(key.document())
    name = json.dumps(str(namespace))
    documents = (
        f"db.getSiblingDB({json.dumps(namespace.database)}).getCollection({json.dumps(namespace.collection)})"
    )
    lines = [_create_index(documents, index) for index in experiment.indexes_to_build(key)]
    schema, present = experiment.destination.schema, experiment.destination.current_key
    if experiment.destination.to_create:
        arguments = f"{json.dumps(namespace.collection)}, {json.dumps(schema.options)}"
        lines.insert(0, f"db.getSiblingDB({json.dumps(namespace.database)}).createCollection({arguments})")
    # A shard key compares bytes, and under a default collation MongoDB wants that said.
    options = f", false, {json.dumps({'collation': SIMPLE_COLLATION})}" if schema.collation else ""
    if present and not key.extends(present):
        return [*lines, f"sh.reshardCollection({name}, {spelled}{options})"]
    if index := schema.index_to_build(key, unique=experiment.is_unique(key)):
        lines.append(_create_index(documents, index))
    if present:
        return [*lines, f'db.adminCommand({{"refineCollectionShardKey": {name}, "key": {spelled}}})']
    for zone in experiment.zones:
        lower, upper = map(_javascript, zone_range(zone, key))
        lines += [f"sh.addShardToZone({json.dumps(shard)}, {json.dumps(zone.name)})" for shard in zone.shards]
        lines.append(f"sh.updateZoneKeyRange({name}, {lower}, {upper}, {json.dumps(zone.name)})")
    return [*lines, f"sh.shardCollection({name}, {spelled}{options})"]


def _create_index(documents: str, index: Index) -> str:
    renamed = {"name": index.name} if index.name != Index(index.parts).name else {}
    given = ({"unique": True} if index.unique else {}) | renamed | index.options
    listed = ", ".join(f"{name}: {json.dumps(value)}" for name, value in given.items())
    options = f", {{{listed}}}" if given else ""
    return f"{documents}.createIndex({json.dumps(dict(index.parts))}{options})"


def _javascript(bound: Document) -> str:
    return f"EJSON.deserialize({json_util.dumps(bound, json_options=json_util.RELAXED_JSON_OPTIONS)})"
