"""Carrying out a plan: one list of the steps still missing is checked, and then printed or taken."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from typing import Literal

import msgspec
from pymongo.errors import OperationFailure

from shardlab.common.connections import Client, Namespace, ShardConnector
from shardlab.common.hints import DEFAULT_CLUSTER, hint
from shardlab.common.versions import require_version
from shardlab.common.waiting import COLLECTIONS_AT_ONCE, brief, side_by_side
from shardlab.errors import ShardlabError
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import KeyDocument, ShardKey
from shardlab.progress import SILENT, Progress
from shardlab.sharding.catalog import is_router, server_version
from shardlab.sharding.chunks import holders
from shardlab.sharding.distribution import Distribution, distribution
from shardlab.sharding.near_names import near_name_warnings
from shardlab.sharding.plan_file import PlanFile, check_plan
from shardlab.sharding.schemas import buckets_namespace
from shardlab.sharding.steps.group_starts import group_starts
from shardlab.sharding.steps.laying_out import Arrangement, Manner
from shardlab.sharding.steps.places import Places, Relocation
from shardlab.sharding.steps.preparing import Preparation
from shardlab.sharding.steps.privileges import Privileges
from shardlab.sharding.steps.rehearsal import LabStarter, rehearse
from shardlab.sharding.steps.step import PlanStep, SkippedCheck
from shardlab.sharding.steps.taking import take_steps
from shardlab.sharding.steps.target import TargetCollection


class AppliedCollection(msgspec.Struct, frozen=True):
    collection: str
    action: Literal["shard", "leave"]
    key: KeyDocument | None
    steps: list[str]  # None are left when the plan is applied again.
    warnings: list[str]
    distribution: Distribution | None
    shard: str | None = None  # For one that has a place: where it lies, unless this is a dry run.


class AppliedPlan(msgspec.Struct, frozen=True):
    """In a dry run the steps are those still to take, and nothing has changed."""

    changed: bool
    dry_run: bool
    collections: list[AppliedCollection]
    not_checked: list[SkippedCheck] = []
    indexes_only: bool = False


@dataclass(frozen=True)
class _Job:
    target: TargetCollection
    key: ShardKey | None
    is_view_of_buckets: bool
    has_place: bool
    own_steps: list[PlanStep]
    relocation: Relocation  # Its steps may concern the whole database.
    warnings: list[str]

    @property
    def steps(self) -> list[PlanStep]:
        return [*self.relocation.first, *self.own_steps, *self.relocation.moves]


def apply_plan(
    client: Client,
    plan: PlanFile,
    *,
    spread: bool = False,
    for_tests: bool = False,
    is_lab: bool = False,
    expects_data: bool = False,
    indexes_only: bool = False,
    dry_run: bool = False,
    start_lab: LabStarter | None = None,
    connect: ShardConnector | None = None,
    progress: Progress = SILENT,
) -> AppliedPlan:
    """Nothing is dropped, unsharded or resharded. If any part cannot work, nothing is changed.

    Empty collections are laid out at once, and with `spread` so is data, which the balancer would move
    otherwise. `for_tests` spreads too, guesses split points where there are none, and makes no zones.
    With `is_lab` or `for_tests`, moves leave no orphans: see `move_range`. With `expects_data`, a cluster
    that has none of the collections is taken for the wrong one. With `start_lab`, the steps are first
    rehearsed in that lab. With a lab's `connect`, a collection with data reaches its place in seconds.
    """
    check_plan(plan)
    plan, is_cluster = plan.indexes_alone() if indexes_only else plan, is_router(client)
    if is_cluster:
        require_version(client, "shard", "On a sharded cluster, apply")
    else:
        plan = _for_one_server(plan)
    targets, problems = {}, list[str]()
    for name in plan.collections:
        with _noting_problem(name, problems):
            targets[name] = TargetCollection.read(client, Namespace.parse(name), is_in_cluster=is_cluster)
    if expects_data and not problems and all(target.schema is None for target in targets.values()):
        raise _wrong_cluster(client, plan)
    starts: dict[str, list[object]] = {}
    for group in plan.together:
        if targets.keys() >= set(group.collections):
            with _noting_problem(group.collections[0], problems):
                found = group_starts(client, plan, group, targets, for_tests=for_tests)
                starts |= dict.fromkeys(group.collections, found)
    privileges, unlisted = _privileges(client)
    manner = Manner(spread or for_tests, for_tests, is_lab or for_tests, privileges.may_pause_balancer())
    places, jobs = Places(client, plan, targets, manner, connect), []
    for name, target in targets.items():
        with _noting_problem(name, problems):
            job = _job(client, plan, target, starts.get(name), places.relocation(target), manner)
            if target.sharded and not (job.key or indexes_only):
                undo = hint("unshard", collection=name)
                job.warnings.append(f"The plan leaves it unsharded, but it is sharded. To undo that: {undo}")
            jobs.append(job)
    not_checked = [
        SkippedCheck("schema", why) for job in jobs if job.target.schema for why in job.target.schema.unseen
    ]
    work = [(job.target, job.steps) for job in jobs if job.steps]
    problems += [
        why for job in jobs for why in privileges.lacking(job.steps, time_series=job.is_view_of_buckets)
    ]
    not_checked += unlisted
    if work and not start_lab:
        not_checked.append(SkippedCheck("rehearsal", "No server has judged the steps: that was left out."))
    elif work and start_lab and not problems:
        problems, skipped = rehearse(client, work, start_lab, progress)
        not_checked += skipped
        if problems:
            problems.append("If the target has a feature that a lab lacks, add --skip-rehearsal.")
    if problems:
        raise ShardlabError("\n".join(["The plan cannot be applied, so nothing was changed.", *problems]))
    if not dry_run:
        _take(jobs, client, progress, for_tests=for_tests)
    done = [_outcome(client, job, dry_run=dry_run) for job in jobs]
    return AppliedPlan(bool(work) and not dry_run, dry_run, done, not_checked, indexes_only)


def _for_one_server(plan: PlanFile) -> PlanFile:
    if plan.needs_shards:
        has_indexes = any(planned.indexes for planned in plan.collections.values())
        raise ShardlabError(
            "This server is not a mongos, so it has no shards. Connect to a sharded cluster's router, "
            f"or start one: {hint('up', DEFAULT_CLUSTER)}"
            + (
                "\nTo build only the plan's indexes on this server, add --indexes-only."
                if has_indexes
                else ""
            )
        )
    return plan.without_places()


def _privileges(client: Client) -> tuple[Privileges, list[SkippedCheck]]:
    try:
        return Privileges.read(client), []
    except OperationFailure as error:
        return Privileges(None), [
            SkippedCheck("privileges", f"The server does not list them: {brief(error)}")
        ]


def _take(jobs: list[_Job], client: Client, progress: Progress, *, for_tests: bool) -> None:
    """A database is created before any collection would do so elsewhere, and is placed before it is sharded.

    Moving its primary shard copies every collection's indexes, and so is quicker while it has few. Only a
    test's collections are sharded side by side: on a cluster in use, each step is load enough.
    """
    placed = [job for job in jobs if job.has_place]
    first = [
        *(step for job in jobs for step in job.relocation.first),
        *(step for job in placed for step in job.own_steps),
        *(step for job in placed for step in job.relocation.moves),
    ]
    others = [job.own_steps for job in jobs if not job.has_place]
    if for_tests:
        take_steps(first, client, progress)
        side_by_side(lambda steps: take_steps(steps, client, progress), others, at_once=COLLECTIONS_AT_ONCE)
    else:
        take_steps([*first, *chain.from_iterable(others)], client, progress)


@contextmanager
def _noting_problem(name: str, problems: list[str]) -> Iterator[None]:
    """Lets the checks go on, so that the user hears of every problem at once."""
    try:
        yield
    except (ShardlabError, OperationFailure) as error:
        problem = brief(error).removesuffix(" Nothing was changed.")
        problems.append(problem if name in problem else f"{name}: {problem}")


def _wrong_cluster(client: Client, plan: PlanFile) -> ShardlabError:
    first = Namespace.parse(next(iter(plan.collections)))
    sentences = [
        f"This cluster has none of the plan's collections, such as {first}. Nothing was changed.",
        *near_name_warnings(client, first),
        "Check --uri, and the database's name in the plan. To create them all empty, add --create.",
    ]
    return ShardlabError(" ".join(sentences))


def _job(
    client: Client,
    plan: PlanFile,
    target: TargetCollection,
    starts: list[object] | None,
    relocation: Relocation,
    manner: Manner,
) -> _Job:
    wanted = plan.collections[str(target.namespace)]
    preparation = Preparation(client, target, wanted)
    warnings, steps, schema = preparation.warnings(), list(preparation.steps()), preparation.schema
    if target.schema is None and not manner.for_tests:
        warnings += near_name_warnings(client, target.namespace, but=plan.collections)
    if key := wanted.shard_key:
        arrangement = Arrangement(client, target, schema, key, wanted.split_at, starts, manner)
        steps += arrangement.steps()
        warnings += arrangement.warnings()
    is_view_of_buckets, has_place = _is_view_of_buckets(client, target, schema), wanted.place is not None
    return _Job(target, key, is_view_of_buckets, has_place, steps, relocation, warnings + relocation.warnings)


def _is_view_of_buckets(client: Client, target: TargetCollection, schema: CollectionSchema) -> bool:
    """Then privileges on its chunks are given on the buckets. From 9.0 on, a time series is no view."""
    if schema.time_field is None:
        return False
    if target.schema is None:
        return server_version(client) < (9, 0)
    return buckets_namespace(client, target.namespace) != target.namespace


def _outcome(client: Client, job: _Job, *, dry_run: bool) -> AppliedCollection:
    namespace, key, after = job.target.namespace, job.key, None
    if key and not dry_run:
        with suppress(OperationFailure):  # The work is done, also if this user may not measure it.
            after = distribution(client, namespace)
    action: Literal["shard", "leave"] = "shard" if key else "leave"
    steps = [str(step) for step in job.steps]
    shard = holders(client, namespace)[0] if job.has_place and not (dry_run or job.target.sharded) else None
    return AppliedCollection(
        str(namespace), action, key.document() if key else None, steps, job.warnings, after, shard
    )
