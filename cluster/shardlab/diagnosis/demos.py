"""Each fault, really made in a lab, so that a learner can try its remedy. They are the tests' faults too."""

import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from threading import Event, Thread

from bson import MaxKey, MinKey

from shardlab.cluster import Cluster
from shardlab.common.connections import Client, Document, Documents, Namespace
from shardlab.common.hints import hint, hints_for
from shardlab.common.wording import did_you_mean
from shardlab.diagnosis.kinds import DemoKind
from shardlab.errors import ShardlabError
from shardlab.keys.shard_key import ShardKey
from shardlab.lifecycle.faults.elections import await_primary
from shardlab.progress import Progress
from shardlab.sharding import balancer, zones
from shardlab.sharding.catalog import receiving_shards, server_version
from shardlab.sharding.chunks import list_chunks, split_at
from shardlab.sharding.collections import shard_collection
from shardlab.topology.spec import ClusterSettings

DEMO_DATABASE = "shardlab_demo"
ORDERS = Namespace(DEMO_DATABASE, "orders")
_ZONE = "shardlab_demo"
_CUSTOMERS = 1200
# With 1 MB chunks, this many bytes in each order are enough for the balancer to act.
_LARGE = 4000


@dataclass
class _Stage:
    lab: Cluster
    client: Client
    shards: list[str]  # The first is the database's primary shard.
    running: ExitStack  # Closed after the diagnosis.
    progress: Progress

    @property
    def orders(self) -> Documents:
        return ORDERS.on(self.client)

    def fill(self, padding: int = 0, customers: Iterable[int] | None = None) -> None:
        shuffled = random.Random(1).sample(range(_CUSTOMERS), _CUSTOMERS)
        self.orders.insert_many(
            {"customer": customer, "notes": "x" * padding} for customer in customers or shuffled
        )

    def shard(self, key: str = "customer:1", *, spread: bool = False) -> None:
        shard_collection(self.client, ORDERS, ShardKey.parse(key), presplit=spread, is_lab=True)

    def even(self) -> None:
        self.fill()
        self.shard(spread=True)

    def small_chunks(self) -> None:
        self.shard()
        balancer.set_collection_chunk_size(self.client, ORDERS, 1)

    def bypassing_mongos(self, shard: str) -> Client:
        return self.running.enter_context(self.lab.node_client(await_primary(self.lab.state, shard).name))


@contextmanager
def demonstration(
    kind: DemoKind, name: str, settings: ClusterSettings, progress: Progress
) -> Iterator[Cluster]:
    """The fault stays after the block, but a load that it needs ends with it."""
    if kind not in _DEMOS:
        raise ShardlabError(
            f"There is no demo {kind!r}.{did_you_mean(kind, _DEMOS)} There are: {', '.join(_DEMOS)}."
        )
    lab = Cluster.up(name, progress=progress, **settings)
    with hints_for(name), lab.client() as client, ExitStack() as running:
        if len(shards := receiving_shards(client)) < 2:
            raise ShardlabError(f"A demo needs two shards. Add one with: {hint('add-shard')}")
        progress.say(f"Making the fault {kind} in the database {DEMO_DATABASE}, which each demo replaces")
        client.drop_database(DEMO_DATABASE)
        zones.remove_zone(client, _ZONE)
        if kind == "draining-stuck":  # On a shard of its own, so that the remedy leaves the lab as it was.
            shards = [lab.add_shard(progress=progress).shard, *shards]
        client.admin.command("enableSharding", DEMO_DATABASE, primaryShard=shards[0])
        _DEMOS[kind](_Stage(lab, client, shards, running, progress))
        yield lab


def _below_threshold(stage: _Stage) -> None:
    stage.fill()
    stage.shard()


def _balancer_off(stage: _Stage) -> None:
    stage.progress.warn("This stops the balancer for the whole lab, until you run the remedy.")
    balancer.stop_balancer(stage.client)
    stage.small_chunks()
    stage.fill(_LARGE)


def _balancer_window(stage: _Stage) -> None:
    stage.progress.warn("This sets a balancing window for the whole lab, until you run the remedy.")
    start = stage.client.admin.command("hello")["localTime"] - timedelta(hours=3, minutes=20)
    window = {"start": f"{start:%H:%M}", "stop": f"{start + timedelta(minutes=1):%H:%M}"}
    stage.client.config.settings.update_one(
        {"_id": "balancer"}, {"$set": {"activeWindow": window}}, upsert=True
    )
    stage.small_chunks()
    stage.fill(_LARGE)


def _migrations_off(stage: _Stage) -> None:
    stage.small_chunks()
    stage.client.admin.command("setAllowMigrations", str(ORDERS), allowMigrations=False)
    stage.fill(_LARGE)


def _zone_pinned(stage: _Stage) -> None:
    stage.small_chunks()
    zones.add_shard_to_zone(stage.client, stage.shards[0], _ZONE)
    zones.pin_range(stage.client, ORDERS, {"customer": MinKey()}, {"customer": MaxKey()}, _ZONE)
    stage.fill(_LARGE)


def _jumbo(stage: _Stage) -> None:
    stage.small_chunks()
    stage.fill(_LARGE, [7] * _CUSTOMERS)


def _rising_key(stage: _Stage) -> None:
    stage.fill()
    stage.shard("_id:1", spread=True)


def _hot_shard(stage: _Stage) -> None:
    stage.even()
    stage.running.enter_context(newest_customers_read(stage.orders))


@contextmanager
def newest_customers_read(orders: Documents) -> Iterator[None]:
    """An application that asks only for the highest fifth of the customers."""
    done = Event()

    def read() -> None:
        while not done.is_set():
            orders.find_one({"customer": random.randrange(_CUSTOMERS * 4 // 5, _CUSTOMERS)})

    reader = Thread(target=read, daemon=True)
    reader.start()
    try:
        yield
    finally:
        done.set()
        reader.join(timeout=30)


def _primary_shard(stage: _Stage) -> None:
    stage.fill(_LARGE)


def _duplicate_id(stage: _Stage) -> None:
    stage.even()
    for order in list(stage.orders.find({"customer": {"$lt": 5}})):
        stage.orders.insert_one(order | {"customer": _CUSTOMERS + order["customer"]})


def _misplaced_documents(stage: _Stage) -> None:
    stage.even()
    orders = [{"customer": _CUSTOMERS + number} for number in range(40)]
    ORDERS.on(stage.bypassing_mongos(list_chunks(stage.client, ORDERS)[0].shard)).insert_many(orders)


def _orphans(stage: _Stage) -> None:
    stage.fill()
    stage.shard()
    for place, shard in enumerate(stage.shards[1:], start=1):
        bound: Document = {"customer": _CUSTOMERS * place // len(stage.shards)}
        split_at(stage.client, ORDERS, bound)
        stage.client.admin.command(
            "moveRange", str(ORDERS), min=bound, max={"customer": MaxKey()}, toShard=shard
        )


def _index_differs(stage: _Stage) -> None:
    stage.even()
    stage.orders.create_index("status")
    ORDERS.on(stage.bypassing_mongos(stage.shards[1])).drop_index("status_1")


def _draining_stuck(stage: _Stage) -> None:
    stage.fill()
    separate = server_version(stage.client) >= (8, 3)
    stage.client.admin.command("startShardDraining" if separate else "removeShard", stage.shards[0])


def _metadata(stage: _Stage) -> None:
    stage.even()
    stage.bypassing_mongos(stage.shards[1])[DEMO_DATABASE].create_collection("invoices")


_DEMOS: dict[DemoKind, Callable[[_Stage], None]] = {
    "below-threshold": _below_threshold,
    "balancer-off": _balancer_off,
    "balancer-window": _balancer_window,
    "migrations-off": _migrations_off,
    "zone-pinned": _zone_pinned,
    "jumbo": _jumbo,
    "rising-key": _rising_key,
    "hot-shard": _hot_shard,
    "primary-shard": _primary_shard,
    "duplicate-id": _duplicate_id,
    "misplaced-documents": _misplaced_documents,
    "orphans": _orphans,
    "index-differs": _index_differs,
    "draining-stuck": _draining_stuck,
    "metadata": _metadata,
}
