"""`plan`, from its arguments to the result that --json prints."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from shardlab.advisor.advising import CopyPair, Verdict, model_of
from shardlab.advisor.inputs.collections import DumpSource, Sampled, Scratch, ServerSource, Source
from shardlab.advisor.inputs.goal import DEFAULT_SHARDS, GivenSizes, Goal
from shardlab.advisor.inputs.sample import DEFAULT_SAMPLE, DocumentStream, check_sample
from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.judging.measure import Measure
from shardlab.advisor.lab.cluster import TrialCluster
from shardlab.advisor.lab.copy import LabCopy
from shardlab.advisor.lab.replay import Replayer
from shardlab.advisor.plan.proof import prove
from shardlab.advisor.plan.reasons import collection_plans
from shardlab.advisor.plan.results import Plan, PlanInput
from shardlab.advisor.plan.summary import summary
from shardlab.advisor.plan.writing import design_of, file_of
from shardlab.common import wording
from shardlab.common.connections import APPLICATION_NAME, Namespace, connect
from shardlab.common.hints import DEFAULT_CLUSTER
from shardlab.common.output_files import PLAN, is_stream
from shardlab.common.versions import require_version
from shardlab.errors import ShardlabError
from shardlab.keys.fields import field_names
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import SILENT, Progress
from shardlab.sharding.plan_file import PlanFile, Together, read_plan, write_plan
from shardlab.workload.capture_file import CaptureFile
from shardlab.workload.operation import Workload
from shardlab.workload.reading import read_workload
from shardlab.workload.refusals import Version

_Path = str | os.PathLike[str]
_Keys = Mapping[str, str | Mapping[str, object]] | Sequence[str]


def plan(
    *,
    capture: _Path | None = None,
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
    show_values: bool = False,
    skip_measurement: bool = False,
    name: str = DEFAULT_CLUSTER,
    lab_uri: str | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: Progress = SILENT,
) -> Plan:
    """Plan the sharding of a capture, of a mongodump, or of the server at `uri`, which is only read.

    `keys` pins keys by DATABASE.COLLECTION, and `out` names the plan file to write. `size` is the
    database's, or a list that may hold DATABASE.COLLECTION=SIZE too. `against` is a plan file to score.
    With `show_values`, the plan file holds split points, which are values from the data.
    The replay runs in the lab called `name`, which is started with `settings` if need be, or on `lab_uri`.
    """
    goal = Goal(for_shards=for_shards, sizes=GivenSizes.parse(size))
    rival = read_plan(Path(against)) if against else None
    logs = [Path(log) for log in ([workload] if isinstance(workload, str | os.PathLike) else workload)]
    if capture is not None and not logs:
        logs = [Path(capture)]
    check_sample(sample)
    if out is not None:
        PLAN.check(Path(out), "--out", [*logs, *(Path(given) for given in (capture, dump, against) if given)])
    with ExitStack() as stack:
        source = _source(capture, dump, uri, database, stack)
        pinned, rivals = _pinned(keys, source), _keys_in(rival, source)
        for collection in goal.sizes.by_collection:
            _check_name("--size", collection, source)
        operations = _workload(logs, source, database, progress)
        lab = stack.enter_context(TrialCluster(name, settings or {}, lab_uri).open(progress))
        unpacking = LabCopy(lab, {})
        sampled = source.sample(
            sample, stack, lambda series: (lab.client, unpacking.namespace(series)), progress
        )
        given = {"--key": pinned, "--against:": rivals}
        for flag, own in given.items():
            _check_keys(flag, own, sampled)
        wanted = {one: [own[one] for own in given.values() if one in own] for one in pinned | rivals}
        goal = replace(goal, keys=wanted, version=source.version or lab.version)
        measure = model_of(lab, sampled, operations, goal, progress)
        for flag, own in given.items():
            _check_against_data(flag, own, measure)
        present = design_of(*source.present())
        decisions = Decisions(measure, {one: [key] for one, key in pinned.items()}, present, progress)
        verdict = Verdict(decisions, lab, stack, progress, skip=skip_measurement)
        # The copies that were measured serve the replay too, unless the user named the cluster for that.
        copies = None if lab_uri else verdict.copies
        copies = copies or CopyPair(lab, measure, decisions.design, progress, documents=0)
        replayer = Replayer(copies.planned, lambda: copies.unsharded, decisions.keys, copies.lab.version)
        collections = list(collection_plans(decisions))
        result = summary(
            decisions,
            collections,
            prove(replayer, decisions, progress),
            verdict.measured,
            {**present, **design_of(rivals, rival.together)} if rival else None,
            Path(out).name if out and not is_stream(Path(out)) else "plan.yaml",
            source.is_cluster,
        )
        result.source, result.lab_shards = source.name, len(copies.lab.shards)
        result.input = PlanInput(operations.kind)
        result.server_version = copies.lab.client.server_info()["version"]
        result.notes += [
            *verdict.notes,
            *source.notes,
            _version_note(source, copies.lab.version),
            *(f"The lab could not create {one}: {why}." for one, why in copies.planned.unbuilt.items()),
        ]
        why_left = {collection.collection: collection.why for collection in collections}
        split_for = for_shards if show_values else None
        file = file_of(measure, decisions.design, split_for=split_for, present=present, why_left=why_left)
    if out is not None:
        write_plan(file, Path(out), progress)
    return result


def _version_note(source: Source, replayed_on: Version) -> str:
    """What MongoDB refuses depends on its version."""
    lab, own = (".".join(map(str, version)) for version in (replayed_on, source.version or replayed_on))
    if source.version is None:
        return (
            f"Refusals are those of MongoDB {lab}. For another version, plan in a lab with --mongo-version."
        )
    replay = "" if lab == own else f" The replay ran on {lab}, which may refuse other operations."
    return f"The keys and steps are for MongoDB {own}, which the source runs.{replay}"


class _CaptureSource(Source):
    def __init__(self, path: Path, database: str | None) -> None:
        self._file = CaptureFile(path)
        manifest = self._file.manifest
        self._captured = {collection.name: collection for collection in manifest.collections}
        schemas = {Namespace.parse(name): captured.schema for name, captured in self._captured.items()}
        super().__init__(path.name, schemas, database)
        self.version = manifest.version

    def sample(
        self, total: int, stack: ExitStack, scratch: Scratch, progress: Progress
    ) -> dict[str, Sampled]:
        return {
            name: replace(sampled, touched=list(self._file.documents(self._captured[name].touched)))
            for name, sampled in super().sample(total, stack, scratch, progress).items()
        }

    def _streams(
        self, names: list[str], most: int, scratch: Scratch, progress: Progress
    ) -> Iterator[tuple[str, DocumentStream, int | None]]:
        keys, _ = self.present()
        for name in names:
            if (captured := self._captured[name]).sample:
                stream = DocumentStream(
                    name,
                    self._file.documents(captured.sample),
                    most,
                    captured.documents,
                    schema=captured.schema,
                    current_key=keys.get(name),
                    repeats_ids=captured.repeats_ids,
                    order_by=captured.schema.time_field,
                    buckets=captured.buckets,
                    stored="storage" if captured.is_in_stored_order else None,
                )
                yield name, stream, captured.bytes

    def present(self) -> tuple[dict[str, ShardKey], list[Together]]:
        keys = {name: ShardKey.parse(key) for name in self.schemas if (key := self._captured[name].key)}
        return keys, [group for group in self._file.manifest.together if keys.keys() >= {*group.collections}]


def _source(
    capture: _Path | None, dump: _Path | None, uri: str | None, database: str | None, stack: ExitStack
) -> Source:
    if [capture, dump, uri].count(None) != 2:
        raise ShardlabError("Give the data as either --dump FOLDER-OR-ARCHIVE or --uri URI, or as a capture.")
    if capture is not None:
        return _CaptureSource(Path(capture), database)
    if dump is not None:
        return DumpSource(Path(dump), database)
    assert uri is not None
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


def _check_against_data(flag: str, keys: Mapping[str, ShardKey], measure: Measure) -> None:
    for name in keys.keys() & measure.advice.keys():
        if obstacle := measure.advice[name].limits.obstacle(keys[name]):
            raise ShardlabError(f"{flag} {name}={keys[name]} cannot work. {obstacle}")


def _workload(logs: list[Path], source: Source, database: str | None, progress: Progress) -> Workload:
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
