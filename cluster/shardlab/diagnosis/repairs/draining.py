"""draining-stuck: ending a shard's removal on a cluster in use. The balancer moves the ordinary chunks."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from shardlab.common.connections import Client
from shardlab.common.hints import hint
from shardlab.common.waiting import wait_until
from shardlab.common.wording import counted
from shardlab.diagnosis.checks.draining import balancer_obstacles
from shardlab.diagnosis.reading.counters import read_census
from shardlab.diagnosis.reading.leaving import CONFIG_SHARD, ShardHoldings
from shardlab.diagnosis.reading.records import is_servers_own, users_name
from shardlab.diagnosis.reading.shard_copy import ShardCopy
from shardlab.diagnosis.repairs.job import RepairJob, refused
from shardlab.diagnosis.repairs.moves import collection_step, database_steps
from shardlab.errors import DeadlineError, ShardlabError
from shardlab.progress import Progress
from shardlab.sharding.catalog import ShardedCollection
from shardlab.sharding.chunks import Chunk, chunks_of, move_range
from shardlab.sharding.steps.step import PlanStep
from shardlab.sharding.zones import zone_of

# From here on, other commands tell a removal's state and end it.
_SEPARATE_COMMANDS = (8, 3)


def draining_steps(job: RepairJob) -> list[PlanStep]:
    shard, catalog = job.shard, job.catalog
    if shard not in catalog.shards:
        job.notes.append(f"{shard} has been removed.")
        return []
    if shard in catalog.receiving:
        raise refused(f"{shard} is not draining, and `repair` begins no removal.")
    left = ShardHoldings.read(job.client, catalog, shard)
    if left.sole_zones:
        raise refused(
            f"{shard} is the only shard in the zone {left.sole_zones[0]!r}. Add one that may hold that data, "
            f"with `{hint('zone add', zone=left.sole_zones[0], shard='SHARD')}`."
        )
    for obstacle, command in balancer_obstacles(catalog, left).items():
        raise refused(f"Its chunks cannot leave, since {obstacle}. First run `{command}`.")
    steps = [step for collection in left.with_jumbo for step in _jumbo_steps(job, collection)]
    similar = [other for other in catalog.nearest_to(shard) if _is_as_near(job, other)]
    steps += [
        collection_step(job, moved.namespace, similar[turn % len(similar)])
        for turn, moved in enumerate(left.moved_here)
    ]
    destinations = {database: similar[turn % len(similar)] for turn, database in enumerate(left.databases)}
    return [*steps, *database_steps(job, destinations, shard=shard), _ending_step(job)]


def _is_as_near(job: RepairJob, other: str) -> bool:
    zones = job.catalog.zones
    return set(zones[other]) == set(zones[job.catalog.nearest_to(job.shard)[0]])


def _jumbo_steps(job: RepairJob, sharded: ShardedCollection) -> Iterator[PlanStep]:
    job.needs(sharded.stored_as, "moveChunk")
    chunks = chunks_of(job.client, sharded)
    held = Counter(chunk.shard for chunk in chunks)
    for chunk in chunks:
        if not chunk.jumbo or chunk.shard != job.shard:
            continue
        zone = zone_of(job.client, sharded, chunk.min, chunk.max)
        if not (allowed := job.catalog.shards_in(zone)):
            raise refused(f"No shard is in the zone {zone!r}, which a chunk of {sharded.namespace} needs.")
        to = min(allowed, key=held.__getitem__)
        held[to] += 1
        yield _jumbo_step(job, sharded, chunk, to)


def _jumbo_step(job: RepairJob, sharded: ShardedCollection, chunk: Chunk, to: str) -> PlanStep:
    def move(client: Client, progress: Progress) -> None:
        progress.say(f"Moving a jumbo chunk of {sharded.namespace} to {to}")
        move_range(client, sharded.namespace, chunk.min, chunk.max, to, force=True)
        job.counts["chunks_moved"] += 1

    return PlanStep(sharded.namespace, f"move a jumbo chunk to {to}", move, is_long=True, blocks_writes=True)


def _ending_step(job: RepairJob) -> PlanStep:
    shard, seconds = job.shard, job.request.seconds
    job.needs(None, "transitionToDedicatedConfigServer" if shard == CONFIG_SHARD else "removeShard")

    def end(client: Client, progress: Progress) -> None:
        progress.say(f"Waiting up to {seconds} s for {shard} to be empty")

        def has_ended() -> bool:
            left = ShardHoldings.read(client, job.catalog, shard)
            if left.chunks or left.moved_here or left.databases:
                return False
            _check_nothing_hidden(job)
            return _ask_to_end(client, shard, job.catalog.version)

        with suppress(DeadlineError):
            wait_until(has_ended, f"{shard} to drain", seconds=seconds, interval=1)
            job.counts["shards_removed"] += 1
            return
        chunks = counted(ShardHoldings.read(client, job.catalog, shard).chunks, "chunk")
        job.left.append(
            f"{shard} is still draining, with {chunks} left. The server may also wait for its orphans to be "
            "deleted. Run this again later."
        )

    what = f"wait for the balancer to empty {shard}, and end its removal"
    return PlanStep(None, what, end, is_long=True)


def _check_nothing_hidden(job: RepairJob) -> None:
    """The server lets a shard go with whatever was written straight to it."""
    shard = job.shard
    for stored, counters in read_census(job.client, None).items():
        if shard in counters and counters[shard].owned_documents and not is_servers_own(stored):
            name = users_name(stored)
            copies = ShardCopy.all_on(job.client, job.shards.primary(shard), shard, name)
            if any(copy.tally().total for copy in copies):
                cure = hint("repair misplaced-documents", collection=name, shard=shard)
                raise ShardlabError(f"{shard} has documents of {name} that mongos hides. First run `{cure}`.")


def _ask_to_end(client: Client, shard: str, version: tuple[int, int]) -> bool:
    if shard == CONFIG_SHARD:
        remove, status, commit = (
            "transitionToDedicatedConfigServer",
            "getTransitionToDedicatedConfigServerStatus",
            "commitTransitionToDedicatedConfigServer",
        )
    else:
        remove, status, commit = "removeShard", "shardDrainingStatus", "commitShardRemoval"
    argument = 1 if shard == CONFIG_SHARD else shard
    if version < _SEPARATE_COMMANDS:
        return bool(client.admin.command(remove, argument)["state"] == "completed")
    if client.admin.command(status, argument)["state"] != "drainingComplete":
        return False
    client.admin.command(commit, argument)
    return True
