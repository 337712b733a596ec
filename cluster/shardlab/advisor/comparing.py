"""`compare` and `scenario`: the plan for one collection, with a closer look at a few of its keys."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from shardlab.advisor.advising import Verdict, model_of
from shardlab.advisor.comparison.findings import learn_from, learn_from_the_balancer
from shardlab.advisor.comparison.probes import check_operation
from shardlab.advisor.comparison.runner import Trials, trial_database
from shardlab.advisor.comparison.verdict import judge
from shardlab.advisor.inputs import sources
from shardlab.advisor.inputs.collections import Sampled
from shardlab.advisor.inputs.examples import examples_for, mismatches
from shardlab.advisor.inputs.experiment import (
    MAX_OPERATIONS,
    Experiment,
    RealCollection,
    check_keys,
    named_keys,
    safe_name,
    workload_of_one,
)
from shardlab.advisor.inputs.goal import DEFAULT_SHARDS, GivenSizes, Goal, parse_size
from shardlab.advisor.inputs.sample import DEFAULT_SAMPLE, DocumentStream, Sample, check_sample, sample_of
from shardlab.advisor.inputs.spellings import parse_query
from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.judging.measure import Measure
from shardlab.advisor.lab.cluster import TrialCluster
from shardlab.advisor.plan.writing import design_of
from shardlab.advisor.results import Comparison
from shardlab.cluster import Cluster
from shardlab.common.connections import APPLICATION_NAME, Namespace, connect
from shardlab.common.hints import DEFAULT_CLUSTER
from shardlab.common.versions import require_version
from shardlab.data.readers.records import ReadOptions
from shardlab.errors import ShardlabError
from shardlab.keys.indexes import Index
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import SILENT, Progress
from shardlab.sharding.catalog import server_version
from shardlab.workload.reading import read_workload

DATABASE = "shardlab_compare"
Spelling = str | Mapping[str, Any]


def compare(
    *,
    file: str | os.PathLike[str] | None = None,
    collection: str | None = None,
    uri: str | None = None,
    keys: Sequence[Spelling] = (),
    queries: Sequence[Spelling] = (),
    indexes: Sequence[Spelling] = (),
    workload: Sequence[str | os.PathLike[str]] = (),
    order_by: str | None = None,
    sample: int = DEFAULT_SAMPLE,
    seed: int = 1,
    for_shards: int = DEFAULT_SHARDS,
    size: str | int | None = None,
    keep_copy: bool = False,
    skip_measurement: bool = False,
    name: str = DEFAULT_CLUSTER,
    lab_uri: str | None = None,
    settings: Mapping[str, Any] | None = None,
    read_options: ReadOptions | None = None,
    read_flags: Sequence[str] = (),
    progress: Progress = SILENT,
) -> Comparison:
    """Judge shard keys on a file or a collection, as the task does.

    `uri` says where to read `collection`. The trials run in the lab called `name`, which is started with
    `settings` if need be, or on `lab_uri`. `read_flags` spell `read_options` in the commands of the result.
    """
    goal = _goal(for_shards, size)
    if len(queries := _listed(queries)) > MAX_OPERATIONS:
        raise ShardlabError(f"{len(queries)} queries are too many: one run takes {MAX_OPERATIONS}.")
    check_keys(given := [ShardKey.parse(key) for key in _listed(keys)])
    written, more_indexes = [*map(parse_query, queries)], [*map(Index.parse, _listed(indexes))]
    check_sample(sample)
    origin = _origin(file, collection, uri)
    logs = [Path(log) for log in _listed(workload)]
    logged = read_workload(logs, progress) if logs else None
    if logged and isinstance(origin, Namespace) and logged.has_merged_databases:
        logged = read_workload(logs, progress, origin.database)
    with ExitStack() as stack:
        version = None
        if isinstance(origin, Path):
            source = sources.file_source(origin, sample, read_options, progress, order_by)
            namespace = Namespace("lab", safe_name(origin.name.partition(".")[0]))
            destination = RealCollection(namespace, origin, tuple(read_flags), elsewhere=lab_uri is not None)
            views = sources.views_beside(origin) if logged else {}
        else:
            address = uri or lab_uri or Cluster.attach(name).uri
            client = stack.enter_context(
                connect(address, serverSelectionTimeoutMS=5000, appname=APPLICATION_NAME)
            )
            require_version(client, "compare")
            source = sources.collection_source(client, origin, sample, order_by, progress)
            destination = RealCollection(origin, elsewhere=bool(uri or lab_uri))
            version = server_version(client)
            views = sources.views_in(client, origin.database) if logged else {}
        own_name, operations, notes = workload_of_one(origin, destination.namespace, written, logged, views)
        for warning in operations.warnings:
            progress.warn(warning)
        if not given:
            notes.append(
                "No --key was given, so the keys were proposed by a search of the fields and queries."
            )
        elif source.current_key and source.current_key not in given:
            given.insert(0, source.current_key)
        if copied := [index for index in source.schema.all_indexes if not index.is_id]:
            notes.append(f"Indexes copied from the source: {'; '.join(map(str, copied))}.")
        experiment = Experiment(
            title=origin.name if isinstance(origin, Path) else str(origin),
            owner="compare",
            database=DATABASE,
            collection=own_name,
            keys=named_keys(given),
            searches=True,
            workload=operations,
            views=views,
            destination=replace(
                destination, current_key=source.current_key, schema=source.schema, cluster=name
            ),
            version=version,
            indexes=more_indexes,
            keeps_copies=keep_copy,
            notes=notes,
            seed=seed,
        )
        return _run(
            experiment, source, goal, TrialCluster(name, settings or {}, lab_uri), skip_measurement, progress
        )


def run_scenario(
    experiment: Experiment,
    source: DocumentStream,
    trial_cluster: TrialCluster,
    *,
    for_shards: int = DEFAULT_SHARDS,
    size: str | int | None = None,
    order_by: str | None = None,
    skip_measurement: bool = False,
    progress: Progress = SILENT,
) -> Comparison:
    """`experiment` and `source` are what `load_scenario` gives."""
    if experiment.zones and trial_cluster.uri:
        raise ShardlabError(
            "This scenario has zones, which belong to the whole cluster, and --lab-uri changes nothing "
            "cluster-wide. Leave out --lab-uri to run it in a lab."
        )
    destination = replace(
        experiment.destination, cluster=trial_cluster.name, elsewhere=bool(trial_cluster.uri)
    )
    if not destination.to_create:  # A `data` file may come with its dump's options and indexes.
        destination = replace(destination, schema=source.schema)
    source = replace(source, order_by=order_by, in_arrival_order=False) if order_by else source
    experiment = replace(experiment, destination=destination)
    return _run(experiment, source, _goal(for_shards, size), trial_cluster, skip_measurement, progress)


def _run(
    experiment: Experiment,
    source: DocumentStream,
    goal: Goal,
    trial_cluster: TrialCluster,
    skip_measurement: bool,
    progress: Progress,
) -> Comparison:
    """Model every key, try a few, choose among those, and measure the choice."""
    name = experiment.collection
    with ExitStack() as stack:
        sample = stack.enter_context(
            sample_of(replace(source, schema=experiment.schema), experiment.seed, progress)
        )
        slips = _slips(experiment, sample, progress)
        lab = stack.enter_context(trial_cluster.open(progress))
        scratch = stack.enter_context(trial_database(lab, experiment))
        for shape in experiment.workload.shapes:
            if shape.name:
                check_operation(lab.desk, shape.name, examples_for(shape, sample, 1)[0])
        progress.say(f"Surveying {len(sample):,} documents")
        sampled = {view: Sampled(schema) for view, schema in experiment.views.items()}
        sampled[name] = Sampled.of(sample, buckets=source.buckets)
        measure = model_of(lab, sampled, experiment.workload, experiment.goal(goal, lab.version)).judge_keys(
            progress
        )
        present = design_of({name: source.current_key} if source.current_key else {}, [])
        candidates, better = keys_to_try(experiment, measure)
        found = {f"found_{collection}": key for collection, key in named_keys(better).items()}
        advice = measure.advice[name]
        may_recommend = any(advice.rating(key) != "poor" for key in candidates.values())
        if may_recommend and experiment.workload.shapes and not skip_measurement:
            lab.start_measuring_shards(measure.goal.version)  # The trials spend much of their time waiting.
        trials = Trials(lab, scratch, experiment, advice, candidates | found)
        record = trials.record
        trials.observe(stack, progress)
        learn_from(record, experiment, advice)
        decisions = Decisions(measure, {name: list(candidates.values())}, present)
        if lab.can_measure(measure.goal.version):
            trials.conclude(progress)  # Or the balancer's work on these shards would be measured too.
        verdict = Verdict(decisions, lab, stack, progress, skip=skip_measurement)
        trials.conclude(progress)
        learn_from_the_balancer(record, advice)
        record.notes = [*sample.notes, *slips, *record.notes, *verdict.notes]
        result = judge(experiment, decisions, record, better, verdict.measured)
    return msgspec.structs.replace(result, date=datetime.now(UTC).isoformat(timespec="seconds"))


def keys_to_try(experiment: Experiment, measure: Measure) -> tuple[dict[str, ShardKey], list[ShardKey]]:
    """The candidates by the names of their collections, and the search's choice if it beats them all."""
    name, now = experiment.collection, experiment.destination.current_key
    advice, present = measure.advice[name], design_of({name: now} if now else {}, [])
    free = Decisions(measure, {}, present)
    best = free.choice(name).key
    if not experiment.keys:
        return named_keys(dict.fromkeys(filter(None, [now, best, *advice.shortlist()]))), []
    among_given = Decisions(measure, {name: list(experiment.keys.values())}, present)
    is_beaten = not among_given.design or not among_given.score.is_near(free.score)
    if best and is_beaten and advice.rating(best) in ("good", "fair"):
        return experiment.keys, [best]
    return experiment.keys, []


def _goal(for_shards: int, size: str | int | None) -> Goal:
    return Goal(for_shards=for_shards, sizes=GivenSizes(None if size is None else parse_size(size), {}))


def _origin(file: str | os.PathLike[str] | None, collection: str | None, uri: str | None) -> Path | Namespace:
    if file is not None and collection is None:
        if uri is not None:
            raise ShardlabError("--uri says where to read a --collection from. With --file, leave it out.")
        return Path(file)
    if file is not None or collection is None:
        raise ShardlabError("Give either --file FILE or --collection DATABASE.COLLECTION.")
    if (namespace := Namespace.parse(collection)).database == DATABASE:
        raise ShardlabError(
            f"{namespace} is in compare's own database, which each run replaces. Name the original data."
        )
    return namespace


def _slips(experiment: Experiment, sample: Sample, progress: Progress) -> list[str]:
    """Queries that compare a field with a kind of value that it never holds."""
    shapes = [shape for shape in experiment.workload.shapes if shape.collection == experiment.collection]
    overview = sample.overview() if shapes else []
    slips = [slip for shape in shapes[:MAX_OPERATIONS] for slip in mismatches(shape, overview)]
    for slip, value in slips:
        progress.warn(f"{slip} Write the value as in {value}.")
    return [slip for slip, _ in slips]


def _listed(given: Any) -> list[Any]:
    """A caller may give one item for a list of them. `list` would take a text letter by letter."""
    return [given] if isinstance(given, str | os.PathLike | Mapping) else list(given)
