"""Trials of the rules about the balancer."""

from bson import ObjectId

from shardlab.common.connections import Client, Namespace
from shardlab.rules.context import Bench, Observation, Untestable, by_shard
from shardlab.sharding.balancer import balancer_state, is_balanced, set_collection_balancing
from shardlab.sharding.catalog import CONFIG_SET
from shardlab.sharding.chunks import split_at
from shardlab.sharding.distribution import distribution

# Over the three 1 MB chunks by which shards must differ.
_WAVE_MB = 4


def counts_or_sizes(bench: Bench) -> Observation:
    many = bench.with_small_chunks("many_chunks", "k:1")
    many.on(bench.client).insert_many({"k": n} for n in range(100))
    for bound in range(10, 100, 10):
        split_at(bench.client, many, {"k": bound})
    heavy = bench.with_small_chunks("heavy_chunk", "k:1", bench.one_range_per_shard("k", 1000))
    bench.fill(heavy, _WAVE_MB, lambda n: {"k": -n})
    counts = [
        {s.shard: s.chunks for s in distribution(bench.client, collection).shards}
        for collection in (many, heavy)
    ]
    evens_counts, evens_sizes = (not is_balanced(bench.client, collection) for collection in (many, heavy))
    return Observation(
        evens_counts,
        f"The balancer called {by_shard(counts[0])} tiny chunks {_judged(evens_counts)}, and "
        f"{by_shard(counts[1])} chunks with {_WAVE_MB} MB in one {_judged(evens_sizes)}.",
        {"uneven_counts_need_balancing": evens_counts, "uneven_sizes_need_balancing": evens_sizes},
    )


def _judged(needs_balancing: bool) -> str:
    return "unbalanced" if needs_balancing else "balanced"


def where_balancer_runs(bench: Bench) -> Observation:
    if bench.connect is None:
        raise Untestable("It takes a look inside each node, which shardlab has only in a cluster it started.")
    found = {"mongos": _runs_balancer(bench.client)}
    for replica_set in (CONFIG_SET, *bench.shards):
        with bench.connect(replica_set) as primary:
            found[f"{replica_set}'s primary"] = _runs_balancer(primary)
    hosts = [node for node, runs in found.items() if runs]
    return Observation(
        hosts == [f"{CONFIG_SET}'s primary"],
        f"Of mongos and the primaries, the Balancer thread ran on {' and '.join(hosts) or 'none'}.",
        {"balancer_thread": found},
    )


def _runs_balancer(node: Client) -> bool:
    threads = {"$currentOp": {"allUsers": True, "idleConnections": True, "localOps": True}}
    return any(node.admin.aggregate([threads, {"$match": {"desc": "Balancer"}}]))


def ranged_object_ids(bench: Bench) -> Observation:
    if not balancer_state(bench.client).enabled:
        raise Untestable("The balancer is off, and this command leaves it so.")
    namespace = bench.with_small_chunks("object_ids", "_id:1")
    first = _wave(bench, namespace, _WAVE_MB)
    set_collection_balancing(bench.client, namespace, enabled=True)
    bench.wait(lambda: is_balanced(bench.client, namespace), "the balancer to even out the ObjectIds")
    set_collection_balancing(bench.client, namespace, enabled=False)
    balanced = bench.owned(namespace)
    second = _wave(bench, namespace, _WAVE_MB)
    again = not is_balanced(bench.client, namespace)
    return Observation(
        sum(count > 0 for count in second.values()) == 1 and again,
        f"Inserts went {by_shard(first)} to the shards. Once balanced to {by_shard(balanced)}, new ones went "
        f"{by_shard(second)}, which left the collection {_judged(again)}.",
        {"first_inserts": first, "balanced": balanced, "later_inserts": second, "unbalanced_again": again},
    )


def _wave(bench: Bench, namespace: Namespace, megabytes: int) -> dict[str, int]:
    """Insert new ObjectIds, and count how many each shard took."""
    before = bench.owned(namespace)
    bench.fill(namespace, megabytes, lambda n: {"_id": ObjectId()})
    return {shard: count - before[shard] for shard, count in bench.owned(namespace).items()}
