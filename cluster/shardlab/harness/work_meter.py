"""How much a plan divides the work: the shards' CPU time for the same load, unsharded and under the plan.

CPU time counts work and not waiting, so four shards can be measured on a machine with two cores.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from statistics import median, pvariance

import msgspec

from shardlab.cluster import Cluster
from shardlab.common.connections import APPLICATION_NAME, Client
from shardlab.errors import ShardlabError

MEASURED_SHARDS = 4
PATIENCE_SECONDS = 40  # No round begins later. A figure with a wide range is better than more waiting.
_STEADY = 0.06  # A speed-up is steady when its range is within this part of it, on each side.
_STUDENTS_T = (12.7, 4.3, 3.2, 2.8, 2.6, 2.4, 2.4, 2.3, 2.2)  # For 19 in 20, from two rounds on.
_REST_SECONDS = 1  # An idle server's own jobs come round about once a second.
# Gathering these sections of serverStatus would itself show in the figures.
_LEFT_OUT = dict.fromkeys(["wiredTiger", "metrics", "tcmalloc", "locks", "shardingStatistics"], 0)


class Spent(msgspec.Struct, frozen=True):
    """Seconds of CPU time, without what the servers use when idle."""

    shards: list[float]
    routers: float


class MeasuredSpeedup(msgspec.Struct, kw_only=True):
    """Work is given as a share of what the shards did without sharding, which is one server's work."""

    shards: int
    factor: float  # One server's work, divided by the busiest shard's.
    # The true figure lies between these in about 19 runs of 20. After one round, both are `factor`.
    low: float
    high: float
    work_by_shard: list[float]
    total_work: float  # Of all the shards.
    router_work: float
    rounds: int

    @property
    def is_steady(self) -> bool:
        return self.rounds > 1 and self.high - self.factor <= _STEADY * self.factor


class WorkMeter:
    def __init__(self, cluster: Cluster, stack: ExitStack) -> None:
        """It reads each shard's primary and each router, through clients that last until `stack` closes."""
        own = {"appname": APPLICATION_NAME}
        routers = [node.name for node in cluster.state.topology.nodes if node.role == "router"]
        self.shards = [stack.enter_context(cluster.shard_client(name, **own)) for name in cluster.shard_names]
        self._servers = [
            *self.shards,
            *(stack.enter_context(cluster.node_client(name, **own)) for name in routers),
        ]
        self._idle_rates = [0.0] * len(self._servers)

    def rest(self) -> None:
        with self.resting():
            pass

    @contextmanager
    def resting(self) -> Iterator[None]:
        """Learn what the servers use when idle. The block may do anything that does not use the cluster."""
        for shard in self.shards:  # Finish now what loading left to do.
            shard.admin.command("fsync")
        began, before = time.monotonic(), self._totals()
        yield
        time.sleep(max(0, began + _REST_SECONDS - time.monotonic()))
        seconds = time.monotonic() - began
        rates = [(now - then) / seconds for now, then in zip(self._totals(), before, strict=True)]
        shards = len(self.shards)
        self._idle_rates = [median(rates[:shards])] * shards + rates[shards:]  # A job may wake on any one.

    def spent_on(self, load: Callable[[], object]) -> Spent:
        began, before = time.monotonic(), self._totals()
        load()
        seconds = time.monotonic() - began
        readings = zip(self._totals(), before, self._idle_rates, strict=True)
        used = [now - then - idle_rate * seconds for now, then, idle_rate in readings]
        return Spent(used[: len(self.shards)], sum(used[len(self.shards) :]))

    def _totals(self) -> list[float]:
        return [_cpu_seconds(server) for server in self._servers]


def _cpu_seconds(server: Client) -> float:
    usage = server.admin.command({"serverStatus": 1} | _LEFT_OUT)["extra_info"]
    if "user_time_us" not in usage:
        raise ShardlabError("MongoDB reports its CPU time only on Linux. Use --runtime docker.")
    return float(usage["user_time_us"] + usage["system_time_us"]) / 1e6


def stop_debug_spills(*servers: Client) -> None:
    """A debug build, such as conda-forge's 8.0, writes a $group to disk whenever it may.

    Production does not.
    """
    for server in servers:
        if server.admin.command("buildInfo").get("debug"):
            server.admin.command("setParameter", 1, allowDiskUseByDefault=False)


def speedup_of(rounds: Sequence[tuple[Spent, Spent]]) -> MeasuredSpeedup:
    """Each round ran the same load unsharded, and then under the plan.

    The range is the jackknife's: it comes from how much the figure moves when one round is left out.
    """
    one_server, by_shard = _sums(rounds)
    if min(one_server, max(by_shard)) <= 0:
        raise ShardlabError("The shards did too little work to measure. Give them more to do.")
    factor, error = one_server / max(by_shard), 0.0
    if len(rounds) > 1:
        without_one = (
            _sums([*rounds[:left_out], *rounds[left_out + 1 :]]) for left_out in range(len(rounds))
        )
        factors = [alone / max(1e-9, *shards) for alone, shards in without_one]
        student = _STUDENTS_T[min(len(rounds) - 2, len(_STUDENTS_T) - 1)]
        error = student * math.sqrt((len(rounds) - 1) * pvariance(factors))
    return MeasuredSpeedup(
        shards=len(by_shard),
        factor=round(factor, 2),
        low=round(max(0, factor - error), 2),
        high=round(factor + error, 2),
        work_by_shard=[round(max(0, seconds) / one_server, 3) for seconds in by_shard],
        total_work=round(sum(by_shard) / one_server, 3),
        router_work=round(sum(planned.routers for _, planned in rounds) / one_server, 3),
        rounds=len(rounds),
    )


def _sums(rounds: Sequence[tuple[Spent, Spent]]) -> tuple[float, list[float]]:
    by_shard = [sum(seconds) for seconds in zip(*(planned.shards for _, planned in rounds), strict=True)]
    return sum(sum(unsharded.shards) for unsharded, _ in rounds), by_shard
