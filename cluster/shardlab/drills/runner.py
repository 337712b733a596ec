"""Running a drill: prepare, load, break, heal, read back. Only a migration stays."""

import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from msgspec.structs import replace
from pymongo import WriteConcern
from pymongo.errors import PyMongoError
from pymongo.read_concern import ReadConcern

from shardlab.cluster import Cluster
from shardlab.common.changes.making import record
from shardlab.common.changes.records import RunCommand
from shardlab.common.connections import Client, Documents, Namespace
from shardlab.common.signals import uninterrupted
from shardlab.common.waiting import side_by_side, wait_until
from shardlab.drills.checker import DrillResult, judge
from shardlab.drills.history import History
from shardlab.drills.load import LANE, DrillLoad
from shardlab.drills.preconditions import lanes_of
from shardlab.drills.scripts import SCRIPTS, Stage
from shardlab.drills.settings import DrillSettings
from shardlab.keys.schema import CollectionSchema
from shardlab.lifecycle.deployment import access_to
from shardlab.lifecycle.observing.summary import summarise
from shardlab.lifecycle.scaling import next_shard_name
from shardlab.lifecycle.state import State, locked
from shardlab.lifecycle.temporary_changes import borrow_election_timeout, election_timeout, suspend_balancer
from shardlab.progress import SILENT, Progress
from shardlab.sharding.balancer import set_collection_balancing
from shardlab.sharding.chunks import spread
from shardlab.sharding.schemas import create_like
from shardlab.sharding.scratch import Scratch

DATABASE = "shardlab_drill"
# Of ordinary service, before the fault and after the healing.
_CALM_SECONDS = 1.5
_CALL_SECONDS = 120
# Longer than mongos itself waits for a primary, so that its own answer is what gets recorded.
_OPERATION_MILLISECONDS = 30_000


def run_drill(cluster: Cluster, settings: DrillSettings, progress: Progress = SILENT) -> DrillResult:
    """The cluster must be whole, as `Cluster.up` leaves it, and the settings from `fit_drill`."""
    with locked(cluster.name, progress):
        state = cluster.state
        shard = settings.shard or lanes_of(state.topology)[0]
        if settings.strikes_a_shard and settings.election_timeout is None:
            settings = replace(settings, election_timeout=election_timeout(state, shard) / 1000)
        progress.say(f"Preparing the {settings.name} drill")
        with _collection(cluster, progress) as namespace:
            history = _record(cluster, namespace, settings, shard, progress)
    return judge(history, settings, summarise(state, "running").description)


def _client(cluster: Cluster) -> Client:
    """A new one for each step, since a conversion changes the connection string."""
    return cluster.client(socketTimeoutMS=_CALL_SECONDS * 1000)


@contextmanager
def _collection(cluster: Cluster, progress: Progress) -> Iterator[Namespace]:
    # A name of its own, out of reach of a write that an earlier drill left hanging.
    namespace = Namespace(DATABASE, f"writes_{uuid.uuid4().hex[:8]}")
    with _client(cluster) as client:
        scratch = Scratch(client, DATABASE, "drill")
        side_by_side(scratch.drop, scratch.claim([namespace.collection]))
        drop = RunCommand(DATABASE, {"drop": namespace.collection})
        change = record(client, f"the scratch collection {namespace}", drop)
        create_like(client, namespace, scratch.marked(CollectionSchema()))
    try:
        yield namespace
    finally:
        with uninterrupted(progress), _client(cluster) as client:
            namespace.on(client).drop()
            change.forget()
            if not client[DATABASE].list_collection_names():
                client.drop_database(DATABASE)


def _record(
    cluster: Cluster, namespace: Namespace, settings: DrillSettings, shard: str, progress: Progress
) -> History:
    state = cluster.state
    lanes = shards = lanes_of(state.topology)
    if state.topology.router_nodes:
        with _client(cluster) as client:
            lanes = _lay_out_lanes(client, namespace, state, with_new_shard=settings.name == "scale-out")
    concern = WriteConcern(1 if settings.write_concern == "1" else "majority")
    with ExitStack() as clients:

        def application() -> Documents:
            client = cluster.client(
                retryWrites=settings.retry_writes, socketTimeoutMS=_OPERATION_MILLISECONDS, maxPoolSize=None
            )
            return namespace.on(clients.enter_context(client)).with_options(write_concern=concern)

        load = DrillLoad(application(), lanes)
        _perform(Stage(cluster, application, namespace, load, settings, shard, progress))
        writes, reads = load.recorded()
    with _client(cluster) as client:
        applied = _read_back(client, namespace)
    shards = [*shards, *lanes[len(shards) :]]
    return History(
        shards=shards, seconds=load.seconds, writes=writes, reads=reads, events=load.events, applied=applied
    )


def _lay_out_lanes(client: Client, namespace: Namespace, state: State, *, with_new_shard: bool) -> list[str]:
    """Return each lane's shard."""
    client.admin.command("shardCollection", str(namespace), key={LANE: 1})
    set_collection_balancing(client, namespace, enabled=False)
    count = len(state.topology.shards)
    chunks = spread(client, namespace, [{LANE: lane} for lane in range(1, count + with_new_shard)])
    # Every router and shard learns the routing now, and not in the middle of the fault.
    for router in state.topology.router_nodes:
        with access_to(state).client(router, socketTimeoutMS=_CALL_SECONDS * 1000) as through_router:
            namespace.on(through_router).find_one()
    return [chunk.shard for chunk in chunks[:count]] + ([next_shard_name(state)] if with_new_shard else [])


def _perform(stage: Stage) -> None:
    state, settings = stage.cluster.state, stage.settings
    with ExitStack() as load:
        try:
            if settings.election_timeout:
                borrow_election_timeout(
                    state, state.topology.set_of(stage.shard), round(settings.election_timeout * 1000)
                )
            if settings.name == "scale-out":
                suspend_balancer(state)  # Or the user's data would flow to a shard that is about to go.
            load.enter_context(stage.load.running())
            stage.load.await_writes()
            time.sleep(_CALM_SECONDS)
            SCRIPTS[settings.name](stage)
        finally:
            with uninterrupted(stage.progress):
                _heal(stage, state)
        stage.load.await_writes()
        time.sleep(_CALM_SECONDS)


def _heal(stage: Stage, original: State) -> None:
    extra = [shard for shard in stage.cluster.shard_names if shard not in lanes_of(original.topology)]
    stage.note(f"Healing: draining and removing {extra[0]}" if extra else "Healing")
    for shard in extra:
        stage.cluster.remove_shard(shard)
    stage.cluster.heal()
    stage.note("Every node serves again")


def _read_back(client: Client, namespace: Namespace) -> dict[int, int]:
    """Two documents for one write count as two applications."""

    def read() -> list[Counter[int]]:
        # Once this is acknowledged, all that came before it is visible to a majority read.
        client.admin.command("appendOplogNote", data={"shardlab": "drill"}, writeConcern={"w": "majority"})
        applied: Counter[int] = Counter()
        for document in namespace.on(client).with_options(read_concern=ReadConcern("majority")).find():
            applied[document["_id"]] += document["applied"]
        return [applied]  # In a list, since finding nothing is an answer too.

    what = "the writes to be read back"
    return dict(wait_until(read, what, seconds=_CALL_SECONDS, interval=0.5, retry_on=(PyMongoError,))[0])
