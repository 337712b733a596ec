"""The arguments of `plan`, read and checked against its source."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from shardlab.advisor.inputs.captures import CaptureSource
from shardlab.advisor.inputs.collections import DumpSource, Sampled, ServerSource, Source
from shardlab.advisor.judging.measure import Measure
from shardlab.common import wording
from shardlab.common.connections import APPLICATION_NAME, Namespace, connect
from shardlab.common.versions import require_version
from shardlab.errors import ShardlabError
from shardlab.keys.fields import field_names
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import Progress
from shardlab.sharding.plan_file import PlanFile
from shardlab.workload.operation import Workload
from shardlab.workload.reading import read_workload

AnyPath = str | os.PathLike[str]
Keys = Mapping[str, str | Mapping[str, object]] | Sequence[str]


def open_source(
    capture: AnyPath | None, dump: AnyPath | None, uri: str | None, database: str | None, stack: ExitStack
) -> Source:
    if [capture, dump, uri].count(None) != 2:
        raise ShardlabError("Give the data as either --dump FOLDER-OR-ARCHIVE or --uri URI, or as a capture.")
    if capture is not None:
        return CaptureSource(Path(capture), database)
    if dump is not None:
        return DumpSource(Path(dump), database)
    assert uri is not None
    client = stack.enter_context(connect(uri, serverSelectionTimeoutMS=5000, appname=APPLICATION_NAME))
    require_version(client, "plan")
    return ServerSource(client, "the server at --uri", database)


def pinned_keys(keys: Keys, source: Source) -> dict[str, ShardKey]:
    given = [keys] if isinstance(keys, str) else keys
    pairs = given.items() if isinstance(given, Mapping) else [text.partition("=")[::2] for text in given]
    pinned: dict[str, ShardKey] = {}
    for name, spelled in pairs:
        if not spelled:
            raise ShardlabError(
                f"--key {name} needs a collection and a key, as in shop.orders=tenant:1,number:1."
            )
        check_name("--key", name, source)
        if name in pinned:
            raise ShardlabError(f"--key names {name} twice. Pin one key for it.")
        pinned[name] = ShardKey.parse(spelled)
    return pinned


def keys_in(plan: PlanFile | None, source: Source) -> dict[str, ShardKey]:
    keys = (
        {name: key for name, planned in plan.collections.items() if (key := planned.shard_key)}
        if plan
        else {}
    )
    for name in keys:
        check_name("--against", name, source)
    return keys


def check_name(flag: str, name: str, source: Source) -> None:
    if name not in source.schemas:
        Namespace.parse(name)
        raise ShardlabError(
            f"{flag}: {source.name} has no collection {name}.{wording.did_you_mean(name, source.schemas)}"
        )


def check_keys(flag: str, pinned: Mapping[str, ShardKey], sampled: Mapping[str, Sampled]) -> None:
    """A misspelt field comes first: it would otherwise be blamed on a unique index."""
    for name, key in pinned.items():
        collection, refusal = sampled[name], f"{flag} {name}={key} cannot work."
        documents = collection.sample.overview() if collection.sample else []
        known = {field for document in documents for field in field_names(document)}
        obstacles = collection.schema.reordered_for(key).obstacles(key, name=name)
        if obstacles and known and (absent := [field for field in key.fields if field not in known]):
            raise ShardlabError(
                f"{refusal} No sampled document has {absent[0]}.{wording.did_you_mean(absent[0], known)}"
            )
        if obstacles:
            raise ShardlabError(f"{refusal} {obstacles[0]}")


def check_against_data(flag: str, keys: Mapping[str, ShardKey], measure: Measure) -> None:
    for name in keys.keys() & measure.advice.keys():
        if obstacle := measure.advice[name].limits.obstacle(keys[name]):
            raise ShardlabError(f"{flag} {name}={keys[name]} cannot work. {obstacle}")


def workload_for(logs: list[Path], source: Source, database: str | None, progress: Progress) -> Workload:
    if not logs:
        warning = "With no --workload, the keys were chosen from the data alone, and may suit no query."
        progress.warn(warning)
        return Workload(warnings=[warning])
    workload = read_workload(logs, progress, database)
    for warning in workload.warnings:
        progress.warn(warning)
    if workload.kind == "capture" and not workload.shapes:
        warning = (
            "The capture has no operations, so the keys come from the data alone, and may suit no query."
        )
        progress.warn(warning)
        return Workload(warnings=[*workload.warnings, warning])
    if workload.has_merged_databases:
        raise ShardlabError("The workload has too many collections for one plan. Choose one --database.")
    if not any(shape.collection in source.schemas for shape in workload.shapes):
        used = ", ".join(list(dict.fromkeys(shape.collection for shape in workload.shapes))[:3]) or "none"
        raise ShardlabError(
            f"The workload uses no collection of {source.name}, such as "
            f"{next(iter(source.schemas))}. It uses {used}. "
            "Give a log and data of the same database, under the same name."
        )
    return workload
