"""Trying a few keys side by side in the lab, each on a collection of its own."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager

from filelock import FileLock, Timeout

from shardlab.advisor.comparison.probes import Record
from shardlab.advisor.comparison.trial import Trial, TrialContext
from shardlab.advisor.inputs.examples import examples_for
from shardlab.advisor.inputs.experiment import Experiment, safe_name
from shardlab.advisor.inputs.sample import SAMPLE_BYTES, Sample
from shardlab.advisor.judging.advice import Advice
from shardlab.advisor.lab.cluster import RunningLab
from shardlab.advisor.model.collection import CollectionModel
from shardlab.advisor.model.demands import Demand
from shardlab.common.waiting import side_by_side
from shardlab.common.wording import counted
from shardlab.errors import ShardlabError
from shardlab.keys.shard_key import ShardKey
from shardlab.lifecycle.state import cluster_folder
from shardlab.progress import Progress
from shardlab.sharding.balancer import BalancerState, balancer_state
from shardlab.sharding.catalog import require_shard
from shardlab.sharding.scratch import Scratch
from shardlab.sharding.zones import add_shard_to_zone
from shardlab.workload.operation import Operation

_MOST_LOGGED_RUN = 20
# In a search the model chooses, and the trial only checks it. This many documents are enough to tell a
# shard's share to about one percentage point.
_ENOUGH_TO_CHECK = 10_000


@contextmanager
def trial_database(lab: RunningLab, experiment: Experiment) -> Iterator[Scratch]:
    """In a lab, the experiment's own database, which no other run is using. Elsewhere, a scratch database."""
    for shard in (shard for zone in experiment.zones for shard in zone.shards):
        require_shard(lab.client, shard)
    if lab.cluster is None:
        yield Scratch(lab.client, lab.new_databases()(experiment.database), experiment.owner)
        return
    lock = FileLock(cluster_folder(lab.cluster.name) / f"{safe_name(experiment.database)}.experiment.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise ShardlabError(
            f"Another experiment is using the database {experiment.database} on this cluster. "
            "Let it finish, or use another cluster with --name."
        ) from None
    try:
        scratch = Scratch(lab.client, experiment.database, experiment.owner)
        scratch.claim(list(experiment.keys))
        yield scratch
    finally:
        lock.release()


def run_trials(
    lab: RunningLab,
    scratch: Scratch,
    experiment: Experiment,
    advice: Advice,
    keys: Mapping[str, ShardKey],
    progress: Progress,
) -> Record:
    """`keys` are by the name of the collection that tries each. An earlier run's collections are replaced."""
    scratch.clear(scratch.claim(list(keys)))
    balancer, sample = balancer_state(lab.client), advice.model.sample
    tried = list(range(len(sample))) if experiment.keys else sample.some(_ENOUGH_TO_CHECK, SAMPLE_BYTES)
    first_fresh = bisect_left(tried, advice.model.history)
    record = _new_record(lab, experiment, sample, balancer, tried, first_fresh)
    context = TrialContext(
        lab, experiment, record, scratch, advice, tried[:first_fresh], _runs(advice.model), balancer.enabled
    )
    trials = [Trial(context, collection, key) for collection, key in keys.items()]
    keeps_copies = experiment.keeps_copies and lab.cluster is not None
    if lab.cluster and not keeps_copies:
        for collection in keys:
            lab.stack.enter_context(scratch.temporary_collection(collection))
    with ExitStack() as cleanup:
        cleanup.callback(side_by_side, lambda trial: trial.gate.open(), trials)
        if lab.cluster:
            cleanup.enter_context(scratch.temporary_zones())
        for zone in experiment.zones:
            for shard in zone.shards:
                add_shard_to_zone(lab.client, shard, scratch.zone(zone.name))
        _run_all(context, trials, progress)
    record.keys = [trial.record for trial in trials]
    if not keeps_copies:
        record.notes.append("The trials ran on copies of the data, which were then dropped.")
        for trial in record.keys:
            trial.collection = None
    record.notes = list(dict.fromkeys(record.notes))
    return record


def _runs(model: CollectionModel) -> dict[Demand, list[Operation]]:
    """Every operation that the user wrote, and those of a log's that are the most work."""
    written = [demand for demand in model.filters if demand.shape.name]
    logged = sorted(
        (demand for demand in model.filters if not demand.shape.name), key=lambda demand: -demand.work
    )
    return {
        demand: examples_for(demand.shape, model.sample) for demand in (*written, *logged[:_MOST_LOGGED_RUN])
    }


def _new_record(
    lab: RunningLab,
    experiment: Experiment,
    sample: Sample,
    balancer: BalancerState,
    tried: list[int],
    first_fresh: int,
) -> Record:
    notes = []
    if not balancer.enabled and (experiment.placement == "balancer" or experiment.rebalance):
        notes.append("The balancer is off and was left so: no migrations were counted.")
    return Record(
        server_version=lab.client.server_info()["version"],
        shards=lab.shards,
        chunk_size_mb=experiment.chunk_size_mb or balancer.chunk_size_mb,
        documents=len(tried),
        fresh=tried[first_fresh:],
        source_documents=sample.source_documents,
        bytes=int(sample.sizes[tried].sum()),
        notes=notes,
    )


def _run_all(context: TrialContext, trials: list[Trial], progress: Progress) -> None:
    possible = [trial for trial in trials if not trial.record.obstacle]
    label = f"Replaying them under {counted(len(possible), 'key')}"
    with progress.bar(label, len(possible) * context.record.documents) as advance:
        _together(context, possible, lambda trial: trial.prepare(advance))
        _together(context, possible, Trial.place)
        # The balancer sleeps 10 s between rounds. Trials that need it go first, and wait as others load.
        first = [trial for trial in possible if trial.tests_jumbo_chunks]
        if first or context.experiment.rebalance or context.experiment.placement == "balancer":
            progress.say("This includes waiting for the balancer, which wakes every 10 s")
        _together(context, first, lambda trial: trial.observe(advance))

        def finish(trial: Trial) -> None:
            if trial not in first:
                trial.observe(advance)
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
