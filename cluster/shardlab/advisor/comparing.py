"""`compare` and `scenario`, from their arguments to the result that --json prints."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from shardlab.advisor.advising import used_fields
from shardlab.advisor.inputs import sources
from shardlab.advisor.inputs.experiment import Experiment, RealCollection, safe_name
from shardlab.advisor.inputs.goal import DEFAULT_SHARDS, Goal, parse_size
from shardlab.advisor.inputs.question import Question, Spelling, source_namespace
from shardlab.advisor.inputs.sample import DEFAULT_SAMPLE, DocumentStream, Sample, check_sample, sample_of
from shardlab.advisor.judging.verdict import judge
from shardlab.advisor.lab.cluster import TrialCluster
from shardlab.advisor.results import Comparison
from shardlab.advisor.trials.runner import run_experiment
from shardlab.cluster import Cluster
from shardlab.common.connections import APPLICATION_NAME, Namespace, connect
from shardlab.common.hints import DEFAULT_CLUSTER
from shardlab.common.versions import require_version
from shardlab.data.readers.records import ReadOptions
from shardlab.errors import ShardlabError
from shardlab.progress import SILENT, Progress
from shardlab.workload.reading import read_workload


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
    goal = Goal(for_shards=for_shards, size=None if size is None else parse_size(size))
    question = Question.parse(_listed(keys), _listed(queries), _listed(indexes), goal, seed)
    trial_cluster = TrialCluster(name, settings or {}, lab_uri)
    check_sample(sample)
    if (file is None) == (collection is None):
        raise ShardlabError("Give either --file FILE or --collection DATABASE.COLLECTION.")
    if file is not None and uri is not None:
        raise ShardlabError("--uri says where to read a --collection from. With --file, leave it out.")
    origin = Path(file) if file is not None else source_namespace(collection or "")
    logs = [Path(each) for each in _listed(workload)]
    logged = read_workload(logs, progress) if logs else None
    if logged and isinstance(origin, Namespace) and logged.has_merged_databases:
        logged = read_workload(logs, progress, origin.database)
    with ExitStack() as stack:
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
            views = sources.views_in(client, origin.database) if logged else {}
        if logged:
            question = question.with_workload(logged, origin, views, progress)
        destination = replace(destination, current_key=source.current_key, schema=source.schema, cluster=name)
        documents = stack.enter_context(sample_of(source, seed, progress, used_fields(question.goal.shapes)))
        return _run(question.experiment(destination), documents, trial_cluster, progress)


def run_scenario(
    experiment: Experiment,
    source: DocumentStream,
    trial_cluster: TrialCluster,
    *,
    for_shards: int = DEFAULT_SHARDS,
    size: str | int | None = None,
    order_by: str | None = None,
    progress: Progress = SILENT,
) -> Comparison:
    """`experiment` and `source` are what `load_scenario` gives."""
    if experiment.zones and trial_cluster.uri:
        raise ShardlabError(
            "This scenario has zones, which belong to the whole cluster, and --lab-uri changes nothing "
            "cluster-wide. Leave out --lab-uri to run it in a lab."
        )
    goal = replace(experiment.goal, for_shards=for_shards, size=None if size is None else parse_size(size))
    destination = replace(
        experiment.destination, cluster=trial_cluster.name, elsewhere=trial_cluster.uri is not None
    )
    if not destination.to_create:  # A `data` file may come with its dump's options and indexes.
        destination = replace(destination, schema=source.schema)
    source = replace(source, order_by=order_by, find_order=True) if order_by else source
    with sample_of(source, experiment.seed, progress) as sample:
        return _run(replace(experiment, goal=goal, destination=destination), sample, trial_cluster, progress)


def _listed(given: Any) -> list[Any]:
    """One text or mapping would otherwise be taken letter by letter."""
    return [given] if isinstance(given, str | os.PathLike | Mapping) else list(given)


def _run(
    experiment: Experiment, sample: Sample, trial_cluster: TrialCluster, progress: Progress
) -> Comparison:
    with trial_cluster.database(experiment.database, progress) as (client, database):
        experiment = replace(experiment, database=database)
        advice, record = run_experiment(client, experiment, sample, progress, may_zone=not trial_cluster.uri)
    if trial_cluster.uri:
        record.notes.append("The trials ran in a scratch database, which was then dropped.")
        for trial in (*record.keys, *record.alternatives):
            trial.collection = None
    date = datetime.now(UTC).isoformat(timespec="seconds")
    return msgspec.structs.replace(judge(experiment, advice, record), date=date)
