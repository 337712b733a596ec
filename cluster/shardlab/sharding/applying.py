"""Carrying out a plan: one list of the steps still missing is checked, and then printed or taken."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

import msgspec
from pymongo.errors import OperationFailure

from shardlab.common.connections import Client, Namespace
from shardlab.common.waiting import brief
from shardlab.errors import ShardlabError
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import KeyDocument, ShardKey
from shardlab.progress import SILENT, Progress
from shardlab.sharding.catalog import server_version, shard_names
from shardlab.sharding.distribution import Distribution, distribution
from shardlab.sharding.near_names import near_name_warnings
from shardlab.sharding.plan_file import PlanFile, check_plan
from shardlab.sharding.schemas import buckets_namespace
from shardlab.sharding.steps.group_starts import ZONE_PREFIX as ZONE_PREFIX
from shardlab.sharding.steps.group_starts import group_starts
from shardlab.sharding.steps.laying_out import Arrangement, Manner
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


class AppliedPlan(msgspec.Struct, frozen=True):
    """In a dry run the steps are those still to take, and nothing has changed."""

    changed: bool
    dry_run: bool
    collections: list[AppliedCollection]
    not_checked: list[SkippedCheck] = []


@dataclass(frozen=True)
class _Job:
    target: TargetCollection
    key: ShardKey | None
    is_view_of_buckets: bool
    steps: list[PlanStep]
    warnings: list[str]


def apply_plan(
    client: Client,
    plan: PlanFile,
    *,
    spread: bool = False,
    for_tests: bool = False,
    is_lab: bool = False,
    expects_data: bool = False,
    dry_run: bool = False,
    start_lab: LabStarter | None = None,
    progress: Progress = SILENT,
) -> AppliedPlan:
    """Nothing is dropped, unsharded or resharded. If any part cannot work, nothing is changed.

    Empty collections are laid out at once, and with `spread` so is data, which the balancer would move
    otherwise. `for_tests` spreads too, guesses split points where there are none, and makes no zones.
    With `is_lab` or `for_tests`, moves leave no orphans: see `move_range`. With `expects_data`, a cluster
    that has none of the collections is taken for the wrong one. With `start_lab`, the steps are first
    rehearsed in that lab.
    """
    check_plan(plan)
    shard_names(client)  # Refuses a server that is no mongos.
    targets, problems = {}, list[str]()
    for name in plan.collections:
        with _noting_problem(name, problems):
            targets[name] = TargetCollection.read(client, Namespace.parse(name))
    if expects_data and not problems and all(target.schema is None for target in targets.values()):
        raise _wrong_cluster(client, plan)
    starts: dict[str, list[object]] = {}
    for group in plan.together:
        if targets.keys() >= set(group.collections):
            with _noting_problem(group.collections[0], problems):
                found = group_starts(client, plan, group, targets, for_tests=for_tests)
                starts |= dict.fromkeys(group.collections, found)
    manner, jobs = Manner(spread or for_tests, for_tests, is_lab or for_tests), []
    for name, target in targets.items():
        with _noting_problem(name, problems):
            jobs.append(_job(client, plan, target, starts.get(name), manner))
    not_checked = [
        SkippedCheck("schema", why) for job in jobs if job.target.schema for why in job.target.schema.unseen
    ]
    work = [(job.target, job.steps) for job in jobs if job.steps]
    try:
        privileges = Privileges.read(client)
        problems += [
            why for job in jobs for why in privileges.lacking(job.steps, time_series=job.is_view_of_buckets)
        ]
    except OperationFailure as error:
        not_checked.append(SkippedCheck("privileges", f"The server does not list them: {brief(error)}"))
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
        take_steps([step for job in jobs for step in job.steps], client, progress)
    done = [_outcome(client, job, dry_run=dry_run) for job in jobs]
    return AppliedPlan(bool(work) and not dry_run, dry_run, done, not_checked)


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
    client: Client, plan: PlanFile, target: TargetCollection, starts: list[object] | None, manner: Manner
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
    return _Job(target, key, _is_view_of_buckets(client, target, schema), steps, warnings)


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
    return AppliedCollection(
        str(namespace), action, key.document() if key else None, steps, job.warnings, after
    )
