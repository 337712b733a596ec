"""The shards' CPU time. It counts work and not waiting, so four shards may share two cores."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from pymongo import MongoClient

from shardlab.common.connections import Document

_IDLE_SECONDS = 2
# Gathering these sections would itself show in the figures.
_LEFT_OUT = dict.fromkeys(["wiredTiger", "metrics", "tcmalloc", "locks", "shardingStatistics"], 0)


def stop_debug_spills(*servers: MongoClient[Document]) -> None:
    """conda-forge has debug builds, which spill a $group to disk whenever they may. Production does not."""
    for server in servers:
        server.admin.command("setParameter", 1, allowDiskUseByDefault=False)


@dataclass
class ShardCpu:
    shards: Sequence[MongoClient[Document]]
    idle_rate: float = 0

    def calibrate(self) -> None:
        """Finish what loading left to do, then see what a shard uses while nothing is asked of it."""
        for shard in self.shards:
            shard.admin.command("fsync")
        began, before = time.monotonic(), self._totals()
        time.sleep(_IDLE_SECONDS)
        used = [now - then for now, then in zip(self._totals(), before, strict=True)]
        # The lowest, since a background job may wake on any of them.
        self.idle_rate = min(used) / (time.monotonic() - began)

    def working_seconds(self) -> list[float]:
        """A clock for each shard that stands still while the shard is idle."""
        return [total - self.idle_rate * time.monotonic() for total in self._totals()]

    def _totals(self) -> list[float]:
        usage = [shard.admin.command({"serverStatus": 1} | _LEFT_OUT)["extra_info"] for shard in self.shards]
        return [(each["user_time_us"] + each["system_time_us"]) / 1e6 for each in usage]
