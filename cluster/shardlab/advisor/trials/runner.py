"""Runs an experiment on a cluster. `scenario` and `compare` both come through here."""

from bisect import bisect_left
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import replace
from random import Random

from shardlab.advisor.advising import Replayed, advise
from shardlab.advisor.inputs.examples import examples_for, mismatches
from shardlab.advisor.inputs.experiment import MAX_OPERATIONS, Experiment, named_keys
from shardlab.advisor.inputs.sample import Sample
from shardlab.advisor.judging.advice import Advice
from shardlab.advisor.model.collection import CollectionModel
from shardlab.advisor.model.demands import Demand
from shardlab.advisor.model.survey import server_sorter
from shardlab.advisor.trials.context import TrialContext
from shardlab.advisor.trials.probes import check_operation
from shardlab.advisor.trials.records import Record
from shardlab.advisor.trials.trial import Trial
from shardlab.common.connections import Client
from shardlab.common.hints import hint
from shardlab.common.wording import counted
from shardlab.errors import ShardlabError
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import SILENT, Progress
from shardlab.sharding.balancer import BalancerState, balancer_state
from shardlab.sharding.catalog import require_shard, server_version, shard_names
from shardlab.sharding.scratch import SURVEY, Scratch
from shardlab.sharding.zones import add_shard_to_zone
from shardlab.workload.operation import Operation

_MOST_LOGGED_RUN = 20
# A search has the model choose, and the trial check it. So many tell a shard's share to about a point.
_ENOUGH_TO_CHECK = 10_000


def run_experiment(
    client: Client,
    experiment: Experiment,
    sample: Sample,
    progress: Progress = SILENT,
    *,
    may_zone: bool = True,
) -> tuple[Advice, Record]:
    """Model every key, then try a few."""
    balancer = balancer_state(client)
    record = _new_record(client, experiment, sample, balancer)
    scratch = Scratch(client, experiment.database, experiment.owner)
    scratch.claim(list(experiment.keys))
    record.notes += _slips(experiment, sample, progress)
    with ExitStack() as cleanup:
        with scratch.temporary_collection(SURVEY) as rows, ThreadPoolExecutor(max_workers=1) as pool:
            for shape in (each for each in experiment.goal.shapes if each.name):
                check_operation(rows, shape.name, examples_for(shape, sample, 1)[0])
            progress.say(f"Surveying {len(sample):,} documents")
            clearing = pool.submit(scratch.clear, scratch.claim([]))
            advice = advise(
                sample,
                experiment.goal,
                server_sorter(rows),
                Replayed(sample, lambda _: rows),
                server_version(client),
                experiment.schema,
                experiment.fresh_share,
            )
            clearing.result()
        keys, better = _keys_to_try(experiment, advice)
        names = keys | {f"found_{name}": key for name, key in named_keys(better).items()}
        scratch.claim(list(names))
        places = range(len(sample))
        tried = (
            places
            if experiment.keys
            else sorted(Random(0).sample(places, min(len(places), _ENOUGH_TO_CHECK)))
        )
        first_fresh = bisect_left(tried, advice.model.history)
        record.documents, record.fresh = len(tried), tried[first_fresh:]
        record.bytes = sum(map(sample.size, tried))
        context = TrialContext(
            client,
            replace(experiment, keys=names),
            record,
            scratch,
            advice.model,
            advice.limits,
            tried[:first_fresh],
            _runs(advice.model),
            balancer.enabled,
            may_zone,
        )
        trials = [Trial(context, collection, key) for collection, key in names.items()]
        for trial in trials:
            cleanup.callback(trial.gate.open)
        if may_zone:
            cleanup.enter_context(scratch.temporary_zones())
        for zone in experiment.zones:
            for shard in zone.shards:
                add_shard_to_zone(client, shard, scratch.zone(zone.name))
        _run_trials(context, trials, progress)
    record.keys = [trial.record for trial in trials[: len(keys)]]
    record.alternatives = [trial.record for trial in trials[len(keys) :]]
    record.notes = list(dict.fromkeys(record.notes))
    return advice, record


def _keys_to_try(experiment: Experiment, advice: Advice) -> tuple[dict[str, ShardKey], list[ShardKey]]:
    """The candidates, and the search's winner if it is better than them all."""
    if not experiment.keys:
        present = [key for key in [experiment.destination.current_key] if key]
        return named_keys(dict.fromkeys([*present, *advice.shortlist()])), []
    best, given = advice.winner, map(advice.of, experiment.keys.values())
    is_better = best and not any(advice.is_near(each, best) for each in given)
    return experiment.keys, [best.key] if best and is_better else []


def _runs(model: CollectionModel) -> dict[Demand, list[Operation]]:
    """Every operation that the user wrote, and the most frequent of a log's."""
    written = [each for each in model.filters if each.shape.name]
    logged = sorted(
        (each for each in model.filters if not each.shape.name), key=lambda each: -each.shape.count
    )
    return {each: examples_for(each.shape, model.sample) for each in (*written, *logged[:_MOST_LOGGED_RUN])}


def _slips(experiment: Experiment, sample: Sample, progress: Progress) -> list[str]:
    overview = sample.overview() if experiment.goal.shapes else []
    own = [each for each in experiment.goal.shapes if each.collection in ("", experiment.goal.collection)]
    slips = [slip for shape in own[:MAX_OPERATIONS] for slip in mismatches(shape, overview)]
    for slip, value in slips:
        progress.warn(f"{slip} Write the value as in {value}.")
    return [slip for slip, _ in slips]


def _new_record(client: Client, experiment: Experiment, sample: Sample, balancer: BalancerState) -> Record:
    notes = list(sample.notes)
    if not balancer.enabled and (experiment.placement == "balancer" or experiment.rebalance):
        notes.append("The balancer is off and was left so: no migrations were counted.")
    return Record(
        server_version=client.server_info()["version"],
        shards=_usable_shards(client, experiment),
        chunk_size_mb=experiment.chunk_size_mb or balancer.chunk_size_mb,
        documents=len(sample),
        source_documents=sample.source_documents,
        bytes=sample.bytes,
        notes=notes,
    )


def _usable_shards(client: Client, experiment: Experiment) -> list[str]:
    if len(shards := shard_names(client)) < 2:
        raise ShardlabError(
            "This cluster has one shard, so every key would look the same. Add another with "
            f"`{hint('add-shard')}`, or use a new cluster: --name NAME --shards 2"
        )
    for zone in experiment.zones:
        for shard in zone.shards:
            require_shard(client, shard)
    return shards


def _run_trials(context: TrialContext, trials: list[Trial], progress: Progress) -> None:
    possible = [trial for trial in trials if not trial.record.obstacle]
    label = f"Replaying them under {counted(len(possible), 'key')}"
    with progress.bar(label, len(possible) * context.record.documents) as advance:
        _together(context, possible, lambda trial: trial.prepare(advance))
        # The balancer sleeps 10 s between rounds. Trials that need it go first, and wait as others load.
        first = [trial for trial in possible if trial.tests_jumbo_chunks]
        if first or context.experiment.rebalance or context.experiment.placement == "balancer":
            progress.say("This includes waiting for the balancer, which wakes every 10 s")
        _together(context, first, lambda trial: trial.measure(advance))

        def finish(trial: Trial) -> None:
            if trial not in first:
                trial.measure(advance)
            trial.conclude()

        _together(context, possible, finish)


def _together(context: TrialContext, trials: list[Trial], step: Callable[[Trial], None]) -> None:
    """Unlike `side_by_side`, a failure or Ctrl-C stops the other trials, which may have minutes to go."""
    with ThreadPoolExecutor(max_workers=max(1, len(trials))) as pool:
        try:
            for finished in as_completed([pool.submit(trial.attempt, step) for trial in trials]):
                finished.result()
        except BaseException:
            context.stop.set()
            raise
