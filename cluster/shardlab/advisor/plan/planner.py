"""`plan`, from its arguments to the result that --json prints."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from shardlab.advisor.inputs.collections import DumpSource, Sampled, ServerSource, Source
from shardlab.advisor.inputs.goal import DEFAULT_SHARDS, Goal
from shardlab.advisor.inputs.sample import DEFAULT_SAMPLE, check_sample
from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.judging.measure import Measure
from shardlab.advisor.judging.search import best_design
from shardlab.advisor.lab.cluster import TrialCluster
from shardlab.advisor.lab.copy import LabCopy
from shardlab.advisor.lab.replay import Replayer
from shardlab.advisor.model.sizes import GivenSizes
from shardlab.advisor.model.survey import server_sorter
from shardlab.advisor.plan.proof import prove
from shardlab.advisor.plan.reasons import collection_plans
from shardlab.advisor.plan.results import Plan
from shardlab.advisor.plan.summary import summary
from shardlab.advisor.plan.verdict import verdict_of
from shardlab.advisor.plan.writing import design_of, file_of
from shardlab.common import wording
from shardlab.common.connections import APPLICATION_NAME, Namespace, connect
from shardlab.common.hints import DEFAULT_CLUSTER, hint
from shardlab.common.output_files import PLAN, is_stream
from shardlab.common.versions import require_version
from shardlab.errors import ShardlabError
from shardlab.keys.fields import field_names
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import SILENT, Progress
from shardlab.sharding.catalog import server_version, shard_names
from shardlab.sharding.plan_file import PlanFile, read_plan, write_plan
from shardlab.workload.operation import Workload
from shardlab.workload.reading import read_workload

_Path = str | os.PathLike[str]
_Keys = Mapping[str, str | Mapping[str, object]] | Sequence[str]


def plan(
    *,
    dump: _Path | None = None,
    uri: str | None = None,
    database: str | None = None,
    workload: _Path | Sequence[_Path] = (),
    size: str | int | Sequence[str | int] | Mapping[str, str | int] | None = None,
    for_shards: int = DEFAULT_SHARDS,
    keys: _Keys = (),
    sample: int = DEFAULT_SAMPLE,
    out: _Path | None = None,
    against: _Path | None = None,
    name: str = DEFAULT_CLUSTER,
    lab_uri: str | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: Progress = SILENT,
) -> Plan:
    """Plan the sharding of a mongodump, or of the server at `uri`, which is only read.

    `keys` pins keys by DATABASE.COLLECTION, and `out` names the plan file to write. `size` is the
    database's, or a list that may hold DATABASE.COLLECTION=SIZE too. `against` is a plan file to score.
    The replay runs in the lab called `name`, which is started with `settings` if need be, or on `lab_uri`.
    """
    Goal(for_shards=for_shards)  # Checks it.
    sizes, rival = GivenSizes.parse(size), read_plan(Path(against)) if against else None
    trial_cluster = TrialCluster(name, settings or {}, lab_uri)
    logs = [Path(each) for each in ([workload] if isinstance(workload, str | os.PathLike) else workload)]
    check_sample(sample)
    if out is not None:
        PLAN.check(Path(out), "--out", [*logs, *(Path(each) for each in (dump, against) if each)])
    with ExitStack() as stack:
        source = _source(dump, uri, database, stack)
        pinned = _pinned(keys, source)
        rivals = _keys_in(rival, source)
        for each in sizes.by_collection:
            _check_name("--size", each, source)
        operations = _workload(logs, source, database, progress)
        client, _ = stack.enter_context(trial_cluster.database("shardlab_plan", progress))
        if (shards := len(shard_names(client))) < 2:
            raise ShardlabError(
                f"The lab has one shard, so nothing could reach two. Add another with `{hint('add-shard')}`."
            )
        desk = LabCopy(client, stack, {})  # For work on the samples.
        sampled = source.sample(sample, stack, lambda each: (client, desk.namespace(each)), progress)
        _check_keys("--key", pinned, sampled)
        _check_keys("--against:", rivals, sampled)
        wanted = {each: [own[each] for own in (pinned, rivals) if each in own] for each in pinned | rivals}
        version, sorter = server_version(client), server_sorter(desk.documents("shardlab.survey"))
        probes = LabCopy(client, stack, {}).documents
        measure = Measure(sampled, operations, sizes, for_shards, wanted, sorter, probes, version, progress)
        for flag, given in (("--key", pinned), ("--against:", rivals)):
            for each in given.keys() & measure.advice.keys():
                if obstacle := measure.advice[each].limits.obstacle(given[each]):
                    raise ShardlabError(f"{flag} {each}={given[each]} cannot work. {obstacle}")
        present = design_of(*source.present())
        decisions = Decisions(measure, best_design(measure, pinned, present), pinned, present)
        collections = list(collection_plans(decisions))
        file = file_of(decisions, collections)
        progress.say("Building the plan in the lab")
        copy = LabCopy(client, stack, sampled)
        copy.create()
        copy.apply(file)
        copy.load()
        chosen = {each: choice.key for each, choice in decisions.design.items() if choice.key}
        proof = prove(Replayer(copy, stack, sampled, chosen, version), decisions, shards, progress)
        file_name = Path(out).name if out and not is_stream(Path(out)) else "plan.yaml"
        result = summary(decisions, collections, proof, file_name, version)
        result.source, result.lab_shards, result.server_version = (
            source.name,
            shards,
            client.server_info()["version"],
        )
        result.against = decisions.scored({**present, **design_of(rivals, rival.together)}) if rival else None
        result.verdict = verdict_of(result, decisions)
        result.notes += [
            *source.notes,
            f"Refusals are those of MongoDB {result.server_version}. For another version, plan in a lab "
            "with --mongo-version.",
            *(f"The lab could not create {each}: {why}." for each, why in copy.unbuilt.items()),
        ]
    if out is not None:
        write_plan(file, Path(out), progress)
    return result


def _source(dump: _Path | None, uri: str | None, database: str | None, stack: ExitStack) -> Source:
    if dump is not None and uri is None:
        return DumpSource(Path(dump), database)
    if uri is None or dump is not None:
        raise ShardlabError("Give the data as either --dump FOLDER-OR-ARCHIVE or --uri URI.")
    client = stack.enter_context(connect(uri, serverSelectionTimeoutMS=5000, appname=APPLICATION_NAME))
    require_version(client, "plan")
    return ServerSource(client, "the server at --uri", database)


def _pinned(keys: _Keys, source: Source) -> dict[str, ShardKey]:
    given = [keys] if isinstance(keys, str) else keys
    pairs = given.items() if isinstance(given, Mapping) else [each.partition("=")[::2] for each in given]
    pinned: dict[str, ShardKey] = {}
    for name, spelled in pairs:
        if not spelled:
            raise ShardlabError(
                f"--key {name} needs a collection and a key, as in shop.orders=tenant:1,number:1."
            )
        _check_name("--key", name, source)
        if name in pinned:
            raise ShardlabError(f"--key names {name} twice. Pin one key for it.")
        pinned[name] = ShardKey.parse(spelled)
    return pinned


def _keys_in(plan: PlanFile | None, source: Source) -> dict[str, ShardKey]:
    keys = {name: key for name, each in plan.collections.items() if (key := each.shard_key)} if plan else {}
    for name in keys:
        _check_name("--against", name, source)
    return keys


def _check_name(flag: str, name: str, source: Source) -> None:
    if name not in source.schemas:
        Namespace.parse(name)
        raise ShardlabError(
            f"{flag}: {source.name} has no collection {name}.{wording.did_you_mean(name, source.schemas)}"
        )


def _check_keys(flag: str, pinned: Mapping[str, ShardKey], sampled: Mapping[str, Sampled]) -> None:
    """A misspelt field comes first: it would otherwise be blamed on a unique index."""
    for name, key in pinned.items():
        each, refusal = sampled[name], f"{flag} {name}={key} cannot work."
        documents = each.sample.overview() if each.sample else []
        known = {field for document in documents for field in field_names(document)}
        obstacles = each.schema.obstacles(key, name=name)
        if obstacles and known and (absent := [field for field in key.fields if field not in known]):
            raise ShardlabError(
                f"{refusal} No sampled document has {absent[0]}.{wording.did_you_mean(absent[0], known)}"
            )
        if obstacles:
            raise ShardlabError(f"{refusal} {obstacles[0]}")


def _workload(logs: list[Path], source: Source, database: str | None, progress: Progress) -> Workload:
    if not logs:
        warning = "With no --workload, the keys were chosen from the data alone, and may suit no query."
        progress.warn(warning)
        return Workload(warnings=[warning])
    workload = read_workload(logs, progress, database)
    for warning in workload.warnings:
        progress.warn(warning)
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
