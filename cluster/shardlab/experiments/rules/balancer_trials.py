"""Trials of the rules about the balancer."""

from bson import ObjectId

from shardlab.connections import Document, Namespace
from shardlab.experiments.rules.bench import Bench, Observation, Untestable, by_shard
from shardlab.sharding.balancer import balancer_state, is_balanced, set_collection_balancing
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
    counts = [{s.shard: s.chunks for s in distribution(bench.client, each).shards} for each in (many, heavy)]
    evens_counts, evens_sizes = (not is_balanced(bench.client, each) for each in (many, heavy))
    return Observation(
        evens_counts,
        f"The balancer called {by_shard(counts[0])} tiny chunks {_judged(evens_counts)}, and "
        f"{by_shard(counts[1])} chunks with {_WAVE_MB} MB in one {_judged(evens_sizes)}.",
        {"uneven_counts_need_balancing": evens_counts, "uneven_sizes_need_balancing": evens_sizes},
    )


def _judged(needs_balancing: bool) -> str:
    return "unbalanced" if needs_balancing else "balanced"


def where_balancer_runs(bench: Bench) -> Observation:
    """Gives it something to move, and reads who signed the round."""
    _require_balancer(bench)
    began = bench.client.admin.command("hello")["localTime"]
    namespace = bench.with_small_chunks("to_balance", "k:1")
    bench.fill(namespace, _WAVE_MB, lambda n: {"k": n})
    set_collection_balancing(bench.client, namespace, enabled=True)
    since: Document = {"what": "balancer.round", "time": {"$gte": began}}
    signer = bench.wait(lambda: bench.client.config.actionlog.find_one(since), "a balancer round")["server"]
    plan = bench.client.config.command("explain", {"find": "shards"}, verbosity="queryPlanner")
    served_by = plan["queryPlanner"]["winningPlan"]["shards"][0]["serverInfo"]
    primary = f"{served_by['host']}:{served_by['port']}"
    return Observation(
        signer == primary,
        f"A round of balancing was logged by {signer}; the config primary is {primary}.",
        {"round_logged_by": signer, "config_primary": primary},
    )


def ranged_object_ids(bench: Bench) -> Observation:
    _require_balancer(bench)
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


def _require_balancer(bench: Bench) -> None:
    if not balancer_state(bench.client).enabled:
        raise Untestable("The balancer is off, and this command leaves it so.")
