"""One run of `repair`: look again, check the privileges, and then list or take the steps."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from pymongo.errors import OperationFailure

from shardlab.common.changes.undoing import undo_left_changes
from shardlab.common.connections import Client, connect
from shardlab.common.versions import require_version
from shardlab.common.waiting import brief
from shardlab.diagnosis.kinds import RepairKind
from shardlab.diagnosis.reading.catalog import read_catalog
from shardlab.diagnosis.reading.direct import CLIENT_OPTIONS, shard_access
from shardlab.diagnosis.repairs.disk import compaction_steps, orphan_steps
from shardlab.diagnosis.repairs.draining import draining_steps
from shardlab.diagnosis.repairs.duplicates import duplicate_steps
from shardlab.diagnosis.repairs.hidden import hidden_steps
from shardlab.diagnosis.repairs.indexes import index_steps
from shardlab.diagnosis.repairs.job import RepairJob, RepairRequest, Undecided, refused
from shardlab.diagnosis.repairs.moves import primary_shard_steps
from shardlab.diagnosis.repairs.switches import jumbo_steps, migration_steps, window_steps
from shardlab.diagnosis.results import FaultChoice, RepairResult
from shardlab.errors import ShardlabError
from shardlab.progress import SILENT, Progress
from shardlab.sharding.catalog import require_shard, shard_names
from shardlab.sharding.schemas import NOT_ALLOWED
from shardlab.sharding.steps.step import PlanStep
from shardlab.sharding.steps.taking import take_steps


class _Planner(NamedTuple):
    steps: Callable[[RepairJob], list[PlanStep]]
    flags: tuple[str, ...]  # Any other is refused, since ignoring it could widen what the user asked for.


_PLANNERS: dict[RepairKind, _Planner] = {
    "misplaced-documents": _Planner(hidden_steps, ("collection", "shard", "choice")),
    "metadata": _Planner(hidden_steps, ("collection", "shard", "choice")),
    "duplicate-id": _Planner(duplicate_steps, ("collection", "choice")),
    "index-differs": _Planner(index_steps, ("collection", "index", "choice")),
    "draining-stuck": _Planner(draining_steps, ("shard", "choice")),
    "balancer-window": _Planner(window_steps, ()),
    "migrations-off": _Planner(migration_steps, ("collection",)),
    "jumbo": _Planner(jumbo_steps, ("collection",)),
    "primary-shard": _Planner(primary_shard_steps, ("database", "to", "choice")),
    "orphans": _Planner(orphan_steps, ("collection", "shard")),
    "unused-disk": _Planner(compaction_steps, ("collection", "shard")),
}


def repair(
    request: RepairRequest,
    uri: str,
    *,
    lab: str | None = None,
    shard_uris: Sequence[str] = (),
    dry_run: bool = False,
    progress: Progress = SILENT,
) -> RepairResult:
    """`lab` names the lab cluster that `uri` belongs to, if it does."""
    planner = _PLANNERS[request.kind]
    for flag in ("collection", "shard", "choice", "index", "database", "to"):
        if getattr(request, flag) is not None and flag not in planner.flags:
            raise refused(f"`repair {request.kind}` takes no --{flag}.")
    with connect(uri, **CLIENT_OPTIONS) as client, shard_access(client, uri, lab, shard_uris) as shards:
        require_version(client, "repair")
        shard_names(client)  # Refuses a server that is no mongos.
        if request.shard is not None and not _was_removed(client, request):
            require_shard(client, request.shard)
        if not dry_run:
            undo_left_changes(client, progress)
        choices: list[FaultChoice] = []
        try:
            with _naming_roles():
                job = RepairJob(request, shards, read_catalog(client, None))
                steps = planner.steps(job)
        except Undecided as undecided:
            if not dry_run:
                raise _must_choose(undecided.choices) from None
            steps, choices = [], undecided.choices
        if steps and job.lacking:
            raise ShardlabError("\n".join(["Nothing was changed.", *dict.fromkeys(job.lacking)]))
        if not dry_run:
            take_steps(steps, client, progress)
    return RepairResult(
        kind=request.kind,
        dry_run=dry_run,
        changed=bool(steps) and not dry_run,
        steps=[f"{step.namespace or 'The cluster'}: {step}" for step in steps],
        choices=choices,
        counts=dict(+job.counts),
        set_aside_in=job.set_aside_in,
        notes=job.notes,
        left=job.left,
    )


@contextmanager
def _naming_roles() -> Iterator[None]:
    """Privileges to write are checked by their list. Those to read show when a read is refused."""
    try:
        yield
    except OperationFailure as error:
        if error.code not in NOT_ALLOWED:
            raise
        raise refused(
            f"MongoDB refused a read: {brief(error).partition(' to execute')[0]}. To look, a user needs the "
            "roles clusterMonitor and read, through mongos and on a shard that is reached directly."
        ) from error


def _was_removed(client: Client, request: RepairRequest) -> bool:
    """Then a second run has nothing to do, while a mistyped name is still an error."""
    ended = {"what": "removeShard", "details.shard": request.shard}
    return request.kind == "draining-stuck" and client.config.changelog.find_one(ended) is not None


def _must_choose(choices: Sequence[FaultChoice]) -> ShardlabError:
    lines = ["This fault has more than one reading, so nothing was changed. Pick one:"]
    for choice in choices:
        lines += [f"{choice.name}: {choice.effect}", *(f"  {command}" for command in choice.commands)]
    return ShardlabError("\n".join(lines))
