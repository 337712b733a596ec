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
from shardlab.common.changes.making import server_parameters
from shardlab.common.waiting import side_by_side
from shardlab.common.wording import counted
from shardlab.errors import ShardlabError
from shardlab.keys.shard_key import ShardKey
from shardlab.lifecycle.state import cluster_folder
from shardlab.progress import Progress
from shardlab.sharding.balancer import BalancerState, balancer_state
from shardlab.sharding.catalog import CONFIG_SET, require_shard
from shardlab.sharding.scratch import Scratch
from shardlab.sharding.zones import add_shard_to_zone
from shardlab.workload.operation import Operation

_MOST_LOGGED_RUN = 20
# In a search the model chooses, and the trial only checks it. This many documents are enough to tell a
# shard's share to about one percentage point.
_ENOUGH_TO_CHECK = 10_000
# The balancer would rest for a second after each migration. That changes when chunks move, and not which.
_QUICK_BALANCER = {"balancerMigrationsThrottlingMs": 50}
_WAITING = "Waiting for the balancer, which wakes every 10 s"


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


class Trials:
    """`observe` gives all that bears on the choice of a key. `conclude` adds what the balancer did since.

    The balancer sleeps 10 s between its rounds, so there is time for other work between the two.
    """

    def __init__(
        self,
        lab: RunningLab,
        scratch: Scratch,
        experiment: Experiment,
        advice: Advice,
        keys: Mapping[str, ShardKey],
    ) -> None:
        """`keys` are by the name of the collection that tries each. An earlier run's are replaced."""
        scratch.clear(scratch.claim(list(keys)))
        balancer, sample = balancer_state(lab.client), advice.model.sample
        tried = list(range(len(sample))) if experiment.keys else sample.some(_ENOUGH_TO_CHECK, SAMPLE_BYTES)
        first_fresh = bisect_left(tried, advice.model.history)
        self.record = _new_record(lab, experiment, sample, balancer, tried, first_fresh)
        self._context = TrialContext(
            lab,
            experiment,
            self.record,
            scratch,
            advice,
            tried[:first_fresh],
            _runs(advice.model),
            balancer.enabled,
        )
        self._trials = [Trial(self._context, collection, key) for collection, key in keys.items()]
        self._keeps_copies = experiment.keeps_copies and lab.cluster is not None
        if lab.cluster and not self._keeps_copies:
            for collection in keys:
                lab.stack.enter_context(scratch.temporary_collection(collection))

    def observe(self, stack: ExitStack, progress: Progress) -> None:
        """Its zones and its hold on the balancer last until `stack` closes."""
        possible = [trial for trial in self._trials if not trial.record.obstacle]
        self._set_up_the_lab(stack)
        label = f"Replaying them under {counted(len(possible), 'key')}"
        with progress.bar(label, len(possible) * self.record.documents) as advance:
            self._together(possible, lambda trial: trial.prepare(advance))
            self._together(possible, Trial.place)
            if self._context.experiment.placement == "balancer":
                progress.say(_WAITING)

            def observe(trial: Trial) -> None:
                trial.observe(advance)
                trial.call_the_balancer()

            # Those that need the balancer go first, so that it can wake while the others load.
            self._together([trial for trial in possible if trial.tests_jumbo_chunks], observe)
            self._together([trial for trial in possible if not trial.tests_jumbo_chunks], observe)
        self.record.keys = [trial.record for trial in self._trials]

    def conclude(self, progress: Progress) -> None:
        """It may be called again."""
        if any(trial.gate.is_waiting for trial in self._trials):
            progress.say(_WAITING)
        self._together(self._trials, Trial.conclude)
        if not self._keeps_copies:
            self.record.notes.append("The trials ran on copies of the data, which were then dropped.")
            for trial in self.record.keys:
                trial.collection = None
        self.record.notes = list(dict.fromkeys(self.record.notes))

    def _set_up_the_lab(self, stack: ExitStack) -> None:
        lab, experiment, scratch = self._context.lab, self._context.experiment, self._context.scratch
        stack.callback(side_by_side, lambda trial: trial.gate.open(), self._trials)
        if lab.cluster:
            stack.enter_context(scratch.temporary_zones())
        if lab.cluster and (experiment.rebalance or experiment.placement == "balancer"):
            primary = stack.enter_context(lab.cluster.shard_client(CONFIG_SET))
            stack.enter_context(server_parameters(primary, _QUICK_BALANCER))
        for zone in experiment.zones:
            for shard in zone.shards:
                add_shard_to_zone(lab.client, shard, scratch.zone(zone.name))

    def _together(self, trials: list[Trial], step: Callable[[Trial], None]) -> None:
        """Unlike `side_by_side`, a failure or Ctrl-C stops the other trials, which may have minutes to go."""
        with ThreadPoolExecutor(max_workers=max(1, len(trials))) as pool:
            try:
                for finished in as_completed([pool.submit(trial.attempt, step) for trial in trials]):
                    finished.result()
            except BaseException:
                self._context.stop.set()
                raise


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
