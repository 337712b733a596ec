"""`diagnose` beside `status`, as collections and chunks multiply, and what it reads as the data grows."""

from random import Random

from benchmarks.figures import Figures
from benchmarks.machine import SHARDLAB, cost_of, seconds_for
from shardlab import Cluster
from shardlab.common.connections import Client, Namespace
from shardlab.progress import Progress
from shardlab.sharding.chunks import spread

_COLLECTIONS = (25, 100)
_CHUNKS, _DOCUMENTS = 100, 1000  # In each collection.
_SIZES = (100_000, 1_000_000)
_EXAMINED = "documents and keys examined"


def diagnose(runs: int, progress: Progress) -> Figures:
    figures = Figures(f"diagnose on two native shards; each collection has {_CHUNKS} chunks")
    with Cluster.start(runtime="native", profile="ci") as cluster, cluster.client() as client:
        made = 0
        for wanted in _COLLECTIONS:
            progress.say(f"Making {wanted} collections")
            for number in range(made, made := wanted):
                _with_many_chunks(cluster, client, Namespace("many", f"things{number}"))
            assert client.config.chunks.count_documents({}) >= wanted * _CHUNKS
            for _ in range(runs):
                figures.record(
                    f"status, {wanted}", {"seconds": seconds_for(SHARDLAB, "status", "--name", cluster.name)}
                )
                seconds, peak = cost_of(SHARDLAB, "diagnose", "--name", cluster.name)
                figures.record(f"diagnose, {wanted}", {"seconds": seconds, "peak MB": peak})
        client.drop_database("many")
        for documents in _SIZES:
            progress.say(f"Loading {documents:,} documents")
            figures.record(f"{documents:,} documents", {_EXAMINED: _examined(cluster, client, documents)})
    few, many = _COLLECTIONS
    figures.compare(f"diagnose, {many}", "seconds", [f"status, {many}"], at_most=10)
    figures.hold(f"diagnose, {many}", "peak MB", at_most=200)
    figures.compare(f"diagnose, {many}", "seconds", [f"diagnose, {few}"], at_most=many / few)
    # A sample's cursor meets some documents twice, so the count varies by chance.
    figures.compare(f"{_SIZES[1]:,} documents", _EXAMINED, [f"{_SIZES[0]:,} documents"], at_most=1.5)
    return figures


def _with_many_chunks(cluster: Cluster, client: Client, namespace: Namespace) -> None:
    cluster.shard(str(namespace), "tenant:1")
    # Otherwise the server joins neighbouring chunks on a shard again.
    client.admin.command("configureCollectionBalancing", str(namespace), enableAutoMerger=False)
    spread(client, namespace, [{"tenant": _DOCUMENTS // 2}])
    for bound in set(range(0, _DOCUMENTS, _DOCUMENTS // _CHUNKS)) - {0, _DOCUMENTS // 2}:
        client.admin.command("split", str(namespace), middle={"tenant": bound})
    tenants = Random(1).sample(range(_DOCUMENTS), _DOCUMENTS)
    namespace.on(client).insert_many(({"tenant": each} for each in tenants), ordered=False)


def _examined(cluster: Cluster, client: Client, documents: int) -> int:
    def so_far() -> int:
        total = 0
        for shard in cluster.shard_names:
            with cluster.shard_client(shard) as direct:
                counts = direct.admin.command("serverStatus")["metrics"]["queryExecutor"]
                total += counts["scanned"] + counts["scannedObjects"]
        return total

    client.drop_database("large")
    cluster.shard("large.things", "tenant:hashed")
    random = Random(1)
    client.large.things.insert_many(
        ({"tenant": random.randrange(documents)} for _ in range(documents)), ordered=False
    )
    before = so_far()
    seconds_for(SHARDLAB, "diagnose", "--name", cluster.name)
    return so_far() - before
