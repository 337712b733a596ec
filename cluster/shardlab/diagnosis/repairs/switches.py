"""balancer-window, migrations-off and jumbo: settings and flags that keep chunks from moving."""

from shardlab.common.connections import Client, Namespace
from shardlab.common.hints import hint
from shardlab.common.wording import counted
from shardlab.diagnosis.checks.balancing import spelled_windows
from shardlab.diagnosis.reading.records import Records
from shardlab.diagnosis.repairs.job import MAJORITY, RepairJob, written
from shardlab.progress import Progress
from shardlab.sharding.chunks import chunks_of
from shardlab.sharding.steps.step import PlanStep

_SETTINGS = Namespace("config", "settings")


def window_steps(job: RepairJob) -> list[PlanStep]:
    if not job.catalog.windows:
        return []
    job.needs(_SETTINGS, "update")

    def remove(client: Client, progress: Progress) -> None:
        change = {"q": {"_id": "balancer"}, "u": {"$unset": {"activeWindow": "", "activeWindowDOW": ""}}}
        written(Records(client, _SETTINGS).command("update", updates=[change], writeConcern=MAJORITY))
        job.counts["windows_removed"] += len(job.catalog.windows)

    return [PlanStep(None, f"remove the balancer's window, {spelled_windows(job.catalog.windows)}", remove)]


def migration_steps(job: RepairJob) -> list[PlanStep]:
    if (sharded := job.sharded()).may_migrate:
        job.notes.append(f"Its migrations are allowed. If they fail, this says why: {hint('diagnose')}")
        return []
    job.needs(sharded.stored_as, "moveChunk")

    def allow(client: Client, progress: Progress) -> None:
        client.admin.command(
            "setAllowMigrations", str(sharded.stored_as), allowMigrations=True, maxTimeMS=120_000
        )
        job.counts["collections_allowed"] += 1

    return [PlanStep(sharded.namespace, "allow its migrations", allow)]


def jumbo_steps(job: RepairJob) -> list[PlanStep]:
    sharded = job.sharded()
    job.notes.append(
        f"This only clears flags. A value that is too large takes a new key: see {hint('diagnose')}"
    )
    if not (flagged := [chunk for chunk in chunks_of(job.client, sharded) if chunk.jumbo]):
        return []
    job.needs(sharded.stored_as, "clearJumboFlag")

    def clear(client: Client, progress: Progress) -> None:
        for chunk in flagged:
            bounds = [sharded.stored(chunk.min), sharded.stored(chunk.max)]
            client.admin.command("clearJumboFlag", str(sharded.stored_as), bounds=bounds)
            job.counts["flags_cleared"] += 1

    return [PlanStep(sharded.namespace, f"clear the jumbo flag of {counted(len(flagged), 'chunk')}", clear)]
