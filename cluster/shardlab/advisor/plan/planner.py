"""`plan`, from its arguments to the result that --json prints."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from shardlab.advisor.advising import CopyPair, model_of
from shardlab.advisor.indexes_first import with_useful_indexes
from shardlab.advisor.inputs.collections import Source
from shardlab.advisor.inputs.goal import DEFAULT_SHARDS, GivenSizes, Goal, parse_size
from shardlab.advisor.inputs.sample import DEFAULT_SAMPLE, check_sample
from shardlab.advisor.inputs.trust import tells_the_gain
from shardlab.advisor.lab.cluster import TrialCluster
from shardlab.advisor.lab.copy import LabCopy
from shardlab.advisor.lab.replay import Replayer
from shardlab.advisor.model.database import KeyChoice
from shardlab.advisor.plan.arguments import (
    AnyPath,
    Keys,
    check_against_data,
    check_keys,
    check_name,
    keys_in,
    open_source,
    pinned_keys,
    workload_for,
)
from shardlab.advisor.plan.cures import cures_after
from shardlab.advisor.plan.proof import prove
from shardlab.advisor.plan.reasons import collection_plans
from shardlab.advisor.plan.results import Plan
from shardlab.advisor.plan.summary import summary
from shardlab.advisor.plan.writing import design_of, file_of
from shardlab.common.hints import DEFAULT_CLUSTER
from shardlab.common.output_files import PLAN, is_stream
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import SILENT, Progress
from shardlab.sharding.plan_file import PlanFile, read_plan, write_plan
from shardlab.workload.refusals import Version


def plan(
    *,
    capture: AnyPath | None = None,
    dump: AnyPath | None = None,
    uri: str | None = None,
    database: str | None = None,
    workload: AnyPath | Sequence[AnyPath] = (),
    size: str | int | Sequence[str | int] | Mapping[str, str | int] | None = None,
    for_shards: int = DEFAULT_SHARDS,
    memory: str | int | None = None,
    with_changes: bool = False,
    keys: Keys = (),
    sample: int = DEFAULT_SAMPLE,
    out: AnyPath | None = None,
    against: AnyPath | None = None,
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
    `memory` is each shard's cache. `with_changes` gives the plan that needs changes to the code.
    With `show_values`, the plan file holds split points, which are values from the data.
    The replay runs in the lab called `name`, which is started with `settings` if need be, or on `lab_uri`.
    """
    cache = None if memory is None else parse_size(memory, "--memory")
    goal = Goal(for_shards=for_shards, sizes=GivenSizes.parse(size))
    rival = read_plan(Path(against)) if against else None
    logs = [Path(log) for log in ([workload] if isinstance(workload, str | os.PathLike) else workload)]
    if capture is not None and not logs:
        logs = [Path(capture)]
    check_sample(sample)
    if out is not None:
        PLAN.check(Path(out), "--out", [*logs, *(Path(given) for given in (capture, dump, against) if given)])
    with ExitStack() as stack:
        source = open_source(capture, dump, uri, database, stack)
        pinned, rivals = pinned_keys(keys, source), keys_in(rival, source)
        for collection in goal.sizes.by_collection:
            check_name("--size", collection, source)
        operations = workload_for(logs, source, database, progress)
        lab = stack.enter_context(TrialCluster(name, settings or {}, lab_uri).open(progress))
        version = source.version or lab.version
        if can_measure := not skip_measurement and tells_the_gain(operations):
            lab.start_measuring_shards(version)
        unpacking = LabCopy(lab, {})
        sampled = source.sample(
            sample, stack, lambda series: (lab.client, unpacking.namespace(series)), progress
        )
        given = {"--key": pinned, "--against:": rivals}
        for flag, own in given.items():
            check_keys(flag, own, sampled)
        wanted = {one: [own[one] for own in given.values() if one in own] for one in pinned | rivals}
        if cache is None and not any(goal.sizes):  # With --size, the plan is for other servers than these.
            cache = source.whereabouts.cache_bytes
        goal = replace(goal, keys=wanted, version=version, memory=cache)

        today = model_of(lab, sampled, operations, goal)
        indexed = with_useful_indexes(today, lab, stack, progress, skip_measurement=not can_measure)
        measure = indexed.measure.judge_keys(progress)
        for flag, own in given.items():
            check_against_data(flag, own, measure)
        present = measure.places_today | design_of(*source.present())
        cures = cures_after(
            indexed,
            pinned,
            present,
            stack,
            progress,
            with_changes=with_changes,
            skip_measurement=skip_measurement,
        )
        decisions, verdict = cures.decisions, cures.verdict

        # The copies that were measured serve the replay too, unless the user named the cluster for that.
        copies = None if lab_uri else verdict.copies
        copies = copies or CopyPair(lab, decisions.measure, decisions.design, progress, documents=0)
        replayer = Replayer(copies.planned, lambda: copies.unsharded, decisions.keys, copies.lab.version)
        collections = list(collection_plans(decisions))
        result = summary(
            cures,
            collections,
            prove(replayer, decisions, indexed.indexes, progress),
            present | _design_in(rival, rivals) if rival else None,
            Path(out).name if out and not is_stream(Path(out)) else "plan.yaml",
            source.is_cluster,
        )
        result.source, result.lab_shards = source.name, len(copies.lab.shards)
        result.server_version = copies.lab.client.server_info()["version"]
        result.notes += [
            *verdict.notes,
            *source.notes,
            _version_note(source, copies.lab.version),
            *(f"The lab could not create {one}: {why}." for one, why in copies.planned.unbuilt.items()),
        ]
        why_left = {collection.collection: collection.why for collection in collections}
        file = file_of(
            decisions.measure,
            decisions.design,
            for_shards,
            with_values=show_values,
            present=present,
            why_left=why_left,
        )
        if cures.with_changes and with_changes:
            file.input += f" It needs these changes to the code: {' '.join(cures.with_changes.changes)}"
    if out is not None:
        write_plan(file, Path(out), progress)
    return result


def _design_in(plan: PlanFile, keys: Mapping[str, ShardKey]) -> dict[str, KeyChoice]:
    placed = {name: KeyChoice(place=own.place - 1) for name, own in plan.collections.items() if own.place}
    return placed | design_of(keys, plan.together)


def _version_note(source: Source, replayed_on: Version) -> str:
    """What MongoDB refuses depends on its version."""
    lab, own = (".".join(map(str, version)) for version in (replayed_on, source.version or replayed_on))
    if source.version is None:
        return (
            f"Refusals are those of MongoDB {lab}. For another version, plan in a lab with --mongo-version."
        )
    replay = "" if lab == own else f" The replay ran on {lab}, which may refuse other operations."
    return f"The keys and steps are for MongoDB {own}, which the source runs.{replay}"
