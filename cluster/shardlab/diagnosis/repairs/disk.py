"""orphans and unused-disk: having a shard give up the room that it no longer needs."""

from collections.abc import Iterator

from pymongo.errors import PyMongoError

from shardlab.common.connections import Client, Document
from shardlab.common.waiting import wait_until
from shardlab.common.wording import counted
from shardlab.diagnosis.reading.counters import read_census
from shardlab.diagnosis.reading.shard_copy import ShardCopy
from shardlab.diagnosis.repairs.aside import Aside
from shardlab.diagnosis.repairs.job import RepairJob, refused
from shardlab.errors import DeadlineError
from shardlab.lifecycle.scaling import delete_orphans_now
from shardlab.progress import Progress
from shardlab.sharding.catalog import tracked_with
from shardlab.sharding.steps.step import PlanStep

_ELECTION_SECONDS = 60


def orphan_steps(job: RepairJob) -> list[PlanStep]:
    """The shard deletes them itself. shardlab only has it schedule that again."""
    shard, name, lab = job.shard, job.sharded().namespace, job.shards.lab
    direct = job.shards.primary(shard)
    if not (orphans := _orphans(job)):
        return []
    settings = direct.admin.command(
        "getParameter", 1, orphanCleanupDelaySecs=1, disableResumableRangeDeleter=1
    )
    if settings["disableResumableRangeDeleter"]:
        raise refused(f"{shard} runs with disableResumableRangeDeleter. Restart its members without that.")
    job.needs(None, "replSetStateChange", on_shard=shard)
    delay = 0 if lab else settings["orphanCleanupDelaySecs"]

    def elect(client: Client, progress: Progress) -> None:
        if lab:
            delete_orphans_now(lab.state, shard)
        else:
            _hold_election(direct, shard)
        job.counts["elections"] += 1
        if delay >= job.request.seconds:
            job.notes.append(
                f"{shard} starts to delete them in {delay:,} s, which is its orphanCleanupDelaySecs."
            )
        elif not lab:
            _await_deletion(job)

    what = f"hold an election on {shard}, so that it deletes {counted(orphans, 'orphan')}"
    # An election schedules the deletions of all collections.
    uuids = direct.config.rangeDeletions.distinct("collectionUuid")
    copies = [
        copy
        for tracked in tracked_with(job.client, uuids)
        for copy in ShardCopy.all_on(job.client, direct, shard, tracked.namespace)
    ]
    return [*(step for copy in copies for step in _rescue_step(job, copy)), PlanStep(name, what, elect)]


def _orphans(job: RepairJob) -> int:
    """A task that has counted none still bars its range, and so counts as one."""
    copies = ShardCopy.all_on(job.client, job.shards.primary(job.shard), job.shard, job.namespace)
    return sum(max(1, deletion.orphans) for copy in copies for deletion in copy.deletions())


def _rescue_step(job: RepairJob, copy: ShardCopy) -> Iterator[PlanStep]:
    """What a client wrote straight into a range that is due for deletion would go with the orphans."""
    tally = copy.tally()
    if not (ranges := tally.sure | tally.unsure.keys()):
        return
    aside = Aside.planned(job, copy.shard, copy.namespace)

    def rescue(client: Client, progress: Progress) -> None:
        for batch in copy.hidden(list(ranges)):
            aside.keep([hidden.document for hidden in batch if hidden.deletion and not hidden.has_twin])

    yield PlanStep(
        copy.namespace, f"copy what lies among the orphans and is none to {aside.name}", rescue, is_long=True
    )


def _hold_election(direct: Client, shard: str) -> None:
    """Only a set of one member is forced, since with more that could roll writes back."""
    is_alone = len(direct.admin.command("hello")["hosts"]) == 1
    direct.admin.command("replSetStepDown", 1 if is_alone else _ELECTION_SECONDS, force=is_alone)
    wait_until(
        lambda: direct.admin.command("hello").get("primary"),
        f"{shard} to have a primary",
        seconds=_ELECTION_SECONDS,
        interval=0.25,
        retry_on=(PyMongoError,),
    )


def _await_deletion(job: RepairJob) -> None:
    def are_gone() -> bool:
        census = read_census(job.client, stored).get(stored, {})
        return job.shard not in census or not census[job.shard].orphans

    stored = job.sharded().stored_as
    try:
        wait_until(
            are_gone, "the deletion", seconds=job.request.seconds, interval=0.5, retry_on=(PyMongoError,)
        )
    except DeadlineError:
        job.left.append(f"{job.shard} still has orphans. Its log says what the range deleter waits for.")


def compaction_steps(job: RepairJob) -> list[PlanStep]:
    """One member at a time, and the primary last. `compact` is not replicated."""
    shard, name = job.shard, job.namespace
    if not (copies := ShardCopy.all_on(job.client, job.shards.primary(shard), shard, name)):
        raise refused(f"{shard} has no collection {name}.")
    stored = copies[0].records.name
    job.needs_direct(shard, stored, "compact")
    # From 8.0 on, the server skips a file with under 20 MB to free, unless it is told otherwise.
    options: Document = {"freeSpaceTargetMB": 1} if job.catalog.version >= (8, 0) else {}

    def step(member: str, direct: Client) -> PlanStep:
        def compact(client: Client, progress: Progress) -> None:
            progress.say(f"Compacting {name} on {member}")
            reply = direct[name.database].command("compact", stored.collection, force=True, **options)
            job.counts["bytes_freed"] += max(0, reply.get("bytesFreed", 0))

        return PlanStep(name, f"compact it on {member}", compact, is_long=True)

    return [step(member, direct) for member, direct in job.shards.members(shard).items()]
