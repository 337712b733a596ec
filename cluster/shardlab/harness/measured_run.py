"""`run --measure`: the user's own load, unsharded and under a plan, and what the plan gains."""

import dataclasses
import time
from contextlib import ExitStack
from functools import partial

from msgspec.structs import replace

from shardlab.cluster import Cluster
from shardlab.common.connections import APPLICATION_NAME, Client, Namespace
from shardlab.harness.running import Job, RunResult, run_child, sharded_for
from shardlab.harness.work_meter import PATIENCE_SECONDS, Spent, WorkMeter, speedup_of, stop_debug_spills
from shardlab.progress import Progress
from shardlab.sharding.cut_points import even_cut, shared_cut
from shardlab.sharding.plan_file import PlanFile

_MOST_ROUNDS = 5
_SERVERS_OWN = ("admin", "config", "local")


class _CommandFailed(Exception):
    def __init__(self, code: int) -> None:
        self.code = code


def measure_job(job: Job, cluster: Cluster, progress: Progress) -> RunResult:
    """The cluster must be a throw-away one: each run of the command starts with all its databases dropped."""
    rounds: list[tuple[Spent, Spent]] = []
    with ExitStack() as stack:
        client = stack.enter_context(cluster.client(appname=APPLICATION_NAME))
        meter, deadline = WorkMeter(cluster, stack), time.monotonic() + PATIENCE_SECONDS
        stop_debug_spills(*meter.shards)
        meter.rest()
        try:
            while not rounds or (len(rounds) < _MOST_ROUNDS and time.monotonic() < deadline):
                progress.say(f"Round {len(rounds) + 1}: running the command unsharded")
                unsharded = meter.spent_on(partial(_run, job, cluster, cluster.uri))
                if job.plan and not rounds:
                    job = dataclasses.replace(
                        job, plan=_with_split_points(client, job.plan, len(meter.shards))
                    )
                _empty(client)
                with sharded_for(job, cluster, progress) as uri:
                    progress.say(f"Round {len(rounds) + 1}: running the command sharded")
                    rounds.append((unsharded, meter.spent_on(partial(_run, job, cluster, uri))))
                _empty(client)
                if speedup_of(rounds).is_steady:
                    break
        except _CommandFailed as failure:
            progress.warn(
                "The command failed, so nothing was measured. A refused request would pass for a gain."
            )
            return RunResult(exit_code=failure.code, command_exit_code=failure.code, audit=None)
    return RunResult(exit_code=0, command_exit_code=0, audit=None, measured=speedup_of(rounds))


def _run(job: Job, cluster: Cluster, uri: str) -> None:
    if code := run_child(job, cluster, uri):
        raise _CommandFailed(code)


def _with_split_points(client: Client, plan: PlanFile, shards: int) -> PlanFile:
    """From the data that the unsharded run left, where the plan gives none.

    The plan is applied before there is any data. With guessed split points, a ranged key would leave most of
    it on one shard.
    """
    names = {name: Namespace.parse(name) for name in plan.collections}
    keys = {
        name: key
        for name, planned in plan.collections.items()
        if (key := planned.shard_key)
        and not key.starts_hashed
        and names[name].on(client).find_one() is not None
    }
    groups = []
    for group in plan.together:
        fields = {names[name]: keys[name].fields[0] for name in group.collections if name in keys}
        is_uncut = fields and not group.split_at
        groups.append(replace(group, split_at=shared_cut(client, fields, shards)) if is_uncut else group)
    cut = {
        name: replace(plan.collections[name], split_at=[*even_cut(client, names[name], key, shards).bounds])
        for name, key in keys.items()
        if plan.group_of(name) is None and not plan.collections[name].split_at
    }
    return replace(plan, collections=plan.collections | cut, together=groups)


def _empty(client: Client) -> None:
    for name in client.list_database_names():
        if name not in _SERVERS_OWN:
            client.drop_database(name)
