"""`run`: one command against one cluster."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import msgspec

from shardlab.cluster import Cluster
from shardlab.common.connections import APPLICATION_NAME, Namespace
from shardlab.common.signals import uninterrupted
from shardlab.errors import ShardlabError
from shardlab.harness import CALL_SITES_FOLDER
from shardlab.harness.child import run_command
from shardlab.harness.kept import Claim, RunPreparation, hand_back, start_or_clean
from shardlab.harness.lease import check_logs_folder, save_logs, with_ci_profile
from shardlab.harness.watching import Watch, Watched
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import SILENT, Progress
from shardlab.topology.nodes import LOOPBACK

if TYPE_CHECKING:
    from shardlab.audit.call_sites import CallSites
    from shardlab.audit.findings import AuditReport
    from shardlab.harness.work_meter import MeasuredSpeedup
    from shardlab.sharding.plan_file import PlanFile

AUDIT_FAILED = 3
_NOT_EXECUTABLE = 126
_NOT_FOUND = 127


class CannotRunError(ShardlabError):
    """Carries the exit code that a shell would give."""

    def __init__(self, program: str, why: str, *, exists: bool) -> None:
        super().__init__(f"Cannot run {program!r}: {why}.")
        self.exit_code = _NOT_EXECUTABLE if exists else _NOT_FOUND


class RunResult(msgspec.Struct, frozen=True):
    exit_code: int
    command_exit_code: int
    audit: "AuditReport | None"
    measured: "MeasuredSpeedup | None" = None


@dataclass(frozen=True, kw_only=True)
class Job:
    words: Sequence[str]
    keys: Mapping[Namespace, ShardKey] = field(default_factory=dict)
    uri_variables: Sequence[str] = ()
    plan: "PlanFile | None" = None
    watch: Watch
    fail_on_scatter: bool = False
    logs: Path | None = None
    stdout_to_stderr: bool = False
    port: int | None = None  # For the relay, where the command knows the cluster's address beforehand.

    def __post_init__(self) -> None:
        program = self.words[0]
        if shutil.which(program) is None:
            exists = "/" in program and Path(program).exists()
            why = "it is not an executable file" if exists else "there is no such command"
            if " " in program and not exists:
                why += ". Give each word on its own, or use a shell: sh -c '...'"
            raise CannotRunError(program, why, exists=exists)
        if self.logs:
            check_logs_folder(self.logs, "--logs")
        for name in self.uri_variables:
            if not re.fullmatch(r"[^=\s]+", name):
                raise ShardlabError(f"--variable takes only a name, such as DATABASE_URL, not {name!r}.")


def parse_shardings(texts: Sequence[str]) -> dict[Namespace, ShardKey]:
    keys = {}
    for text in texts:
        collection, equals, key = text.partition("=")
        if not equals:
            raise ShardlabError(
                f"--shard takes COLLECTION=KEY, as in app.users=user_id:hashed, not {text!r}."
            )
        keys[Namespace.parse(collection)] = ShardKey.parse(key)
    return keys


@contextmanager
def throw_away_cluster(
    name: str | None, settings: Mapping[str, Any], progress: Progress
) -> Iterator[Cluster]:
    cluster = Cluster.start(name, progress=progress, **with_ci_profile(settings))
    try:
        yield cluster
    finally:
        with uninterrupted():
            cluster.destroy()


@contextmanager
def kept_cluster(
    name: str | None, settings: Mapping[str, Any], progress: Progress, job: Job | None = None
) -> Iterator[Cluster]:
    """It has the job's collections, sharded and empty."""
    preparation = None
    if job and (job.plan or job.keys):
        preparation = RunPreparation(
            repr((job.plan, job.keys)), lambda cluster: _shard(job, cluster, progress)
        )
    claim, run = Claim.take(settings, name), uuid.uuid4().hex
    with ExitStack() as stack:
        stack.callback(claim.release)
        cluster = start_or_clean(claim.name, settings, run, progress, preparation)
        stack.callback(hand_back, cluster, run)
        yield cluster


@contextmanager
def sharded_for(job: Job, cluster: Cluster, progress: Progress, *, is_kept: bool = False) -> Iterator[str]:
    """Shard what the job asks for, and give the connection string on which it stays sharded.

    A kept cluster has the job's collections already.
    """
    if not (job.plan or job.keys):
        yield cluster.uri
        return
    from shardlab.harness.relay import kept_sharded

    if not is_kept:
        _shard(job, cluster, progress)
    with kept_sharded(cluster, job.plan, job.keys, (LOOPBACK, job.port or 0)) as uri:
        yield uri


def run_job(
    job: Job, cluster: Cluster, progress: Progress = SILENT, *, is_kept: bool = False
) -> tuple[RunResult, Watched]:
    with ExitStack() as stack:
        uri = stack.enter_context(sharded_for(job, cluster, progress, is_kept=is_kept))
        stack.callback(job.watch.cancel, cluster)
        job.watch.begin(cluster)
        sites = Path(stack.enter_context(TemporaryDirectory(prefix="shardlab-"))) if job.watch.audit else None
        code = run_child(job, cluster, uri, sites)
        if code and job.logs:
            progress.say(save_logs(cluster, job.logs))
        watched = job.watch.finish(cluster, _call_sites_in(sites) if sites else None, job.plan)
    if watched.recorded:
        progress.say(watched.recorded)
    if watched.problem:
        progress.warn(watched.problem)
    fails = job.fail_on_scatter and not watched.passes
    own_code = AUDIT_FAILED if fails else int(job.watch.record is not None and not watched.recorded)
    return RunResult(exit_code=code or own_code, command_exit_code=code, audit=watched.audit), watched


def _call_sites_in(folder: Path) -> "CallSites":
    from shardlab.audit.call_sites import CallSites

    return CallSites.decode(map(Path.read_bytes, folder.iterdir()), Path.cwd())


def _shard(job: Job, cluster: Cluster, progress: Progress) -> None:
    from shardlab.harness.planned import apply_for_tests
    from shardlab.harness.spreading import shard_and_spread

    with cluster.client(appname=APPLICATION_NAME) as client:
        if job.plan:
            progress.say("Applying the plan")
            apply_for_tests(client, job.plan, but=[*map(str, job.keys)])
        for namespace, key in job.keys.items():
            progress.say(f"Sharding {namespace} on {key}")
            shard_and_spread(client, namespace, key)


def run_child(job: Job, cluster: Cluster, uri: str, sites: Path | None = None) -> int:
    variables = dict.fromkeys(("MONGODB_URI", *job.uri_variables), uri)
    # So that shardlab's tasks and its pytest plugin, run by the command, use this same cluster.
    variables |= dict.fromkeys(("SHARDLAB_NAME", "SHARDLAB_ATTACH"), cluster.name)
    if sites:
        variables[CALL_SITES_FOLDER] = str(sites)
    if "SHARDLAB_URI" in os.environ:
        variables["SHARDLAB_URI"] = ""
    try:
        return run_command(job.words, variables, stdout_to_stderr=job.stdout_to_stderr)
    except OSError as error:
        raise CannotRunError(job.words[0], str(error.strerror), exists=True) from error
