"""primary-shard: moving what the balancer never moves, which is unsharded collections and databases."""

from collections.abc import Iterator, Mapping

from shardlab.common.connections import Client, Namespace
from shardlab.diagnosis.checks.databases import ONLINE, primary_choices
from shardlab.diagnosis.reading.counters import read_census
from shardlab.diagnosis.reading.leaving import moved_with_primary
from shardlab.diagnosis.reading.records import users_name
from shardlab.diagnosis.repairs.job import RepairJob, refused
from shardlab.progress import Progress
from shardlab.sharding.catalog import require_receiving
from shardlab.sharding.rekeying.unsharding import unshard
from shardlab.sharding.steps.step import PlanStep


def primary_shard_steps(job: RepairJob) -> list[PlanStep]:
    database, to = job.request.database, job.request.to
    if database is None or to is None:
        raise refused("`repair primary-shard` needs --database, and --to for its new primary shard.")
    if database not in job.catalog.primaries:
        raise refused(f"The cluster has no database {database!r}.")
    require_receiving(job.client, to)
    if job.catalog.primaries[database] == to:
        return []
    return list(database_steps(job, {database: to}, database=database, to=to))


def database_steps(job: RepairJob, destinations: Mapping[str, str], /, **flags: object) -> Iterator[PlanStep]:
    """`destinations` has each database's new primary shard. `flags` are those of the choices' commands."""
    choices = primary_choices(job.client, job.catalog, job.request.kind, list(destinations), **flags)
    is_online = bool(choices) and job.choose(choices) == ONLINE
    for database, to in destinations.items():
        names = moved_with_primary(job.client, database)
        for stored, counters in read_census(job.client, database).items():
            if to in counters and users_name(stored) in names:
                raise refused(
                    f"{to} has a stray {users_name(stored)}. First cure what `diagnose` says of it."
                )
        if is_online:
            yield from (collection_step(job, name, to) for name in names)
        yield _primary_step(job, database, to, fails_writes=bool(names) and not is_online)


def collection_step(job: RepairJob, name: Namespace, to: str) -> PlanStep:
    job.needs(name, "moveCollection")
    lab = job.shards.lab

    def move(client: Client, progress: Progress) -> None:
        job.notes += unshard(
            client, name, to, connect=lab.shard_client if lab else None, progress=progress
        ).notes
        job.counts["collections_moved"] += 1

    return PlanStep(name, f"move it to {to}", move, is_long=True)


def _primary_step(job: RepairJob, database: str, to: str, *, fails_writes: bool) -> PlanStep:
    job.needs(Namespace(database, ""), "moveChunk")

    def move(client: Client, progress: Progress) -> None:
        progress.say(f"Moving the database {database} to {to}")
        client.admin.command("movePrimary", database, to=to)
        job.counts["databases_moved"] += 1

    cost = ", while writes to its unsharded collections fail" if fails_writes else ""
    return PlanStep(
        Namespace(database, "*"), f"make {to} its primary shard{cost}", move, is_long=fails_writes
    )
