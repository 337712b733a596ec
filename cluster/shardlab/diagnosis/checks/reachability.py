"""Which shards answer. It is asked first, so that no later check waits for one that does not."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import pymongo
from pymongo.errors import OperationFailure, PyMongoError

from shardlab.common.connections import Client
from shardlab.common.hints import hint
from shardlab.common.waiting import wait_until
from shardlab.diagnosis.attempts import Attempts
from shardlab.diagnosis.results import Fault
from shardlab.errors import DeadlineError
from shardlab.sharding.duplicate_ids import SAMPLE_SECONDS
from shardlab.sharding.schemas import NOT_ALLOWED

# mongos notices a dead server at once, and a frozen one after two of its 10 s heartbeats.
_NOTICE_SECONDS = 10
# A router that has just started, or an election, leaves a set without a primary for a moment.
_ELECTION_SECONDS = 2


@dataclass
class Reachability:
    silent: list[str] = field(default_factory=list)

    def why_not(self, needed: set[str]) -> str | None:
        missing = [shard for shard in self.silent if shard in needed]
        return f"{' and '.join(missing)} did not answer." if missing else None


def reach_shards(client: Client, attempts: Attempts, lab: str | None) -> Reachability:
    silent = attempts.make(partial(_silent_shards, client), ["unreachable"])
    found = Reachability(silent or [])
    if not silent and not _all_answer(client) and silent is not None:
        with suppress(DeadlineError):
            probe = partial(attempts.make, partial(_silent_shards, client), ["unreachable"])
            found.silent = wait_until(probe, "mongos to notice", seconds=_NOTICE_SECONDS, interval=0.5)
        if not found.silent:
            attempts.skip(["unreachable"], "A shard was slow to answer, but mongos has a primary for each.")
    attempts.faults += [_fault(shard, shard, lab) for shard in found.silent]
    return found


def silent_sets(client: Client, lab: str | None) -> list[Fault]:
    """For when the config servers, which know the shards' names, cannot be read."""
    names = Attempts().make(partial(_without_primary, client), [])
    return [_fault(name, None, lab) for name in names or []]


def _all_answer(client: Client) -> bool:
    try:
        with pymongo.timeout(SAMPLE_SECONDS):
            client.admin.command("listDatabases", nameOnly=True)  # mongos asks every shard.
    except PyMongoError as error:
        return isinstance(error, OperationFailure) and error.code in NOT_ALLOWED
    return True


def _silent_shards(client: Client) -> list[str]:
    listed = client.admin.command("listShards")["shards"]
    shards = {shard["host"].partition("/")[0]: shard["_id"] for shard in listed}

    def silent() -> list[str]:
        # mongos goes on watching the replica set of a removed shard for a while.
        return [shards[name] for name in _without_primary(client) if name in shards]

    with suppress(DeadlineError):
        wait_until(lambda: not silent(), "a primary", seconds=_ELECTION_SECONDS, interval=0.25)
    return silent()


def _without_primary(client: Client) -> list[str]:
    watched = client.admin.command("connPoolStats")["replicaSets"]
    return sorted(
        name for name, seen in watched.items() if not any(host.get("ismaster") for host in seen["hosts"])
    )


def _fault(name: str, shard: str | None, lab: str | None) -> Fault:
    return Fault(
        kind="unreachable",
        severity="problem",
        shard=shard,
        evidence=f"mongos sees no primary in {name}.",
        cause="Most of its members are down or cut off, so every operation that needs it fails or waits.",
        remedy="Bring its members back. Their logs say why they stopped.",
        commands=[hint("up")] if lab else [],
    )
