"""A cluster around someone's test command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from shardlab.cli.auditing import Auditing, Testing
from shardlab.cli.command import Exit, command, words_after_dashes
from shardlab.cli.launch import Launch
from shardlab.cli.options import Output
from shardlab.errors import ShardlabError, run_hint

if TYPE_CHECKING:
    from shardlab.cluster import Cluster
    from shardlab.harness.running import Job


@command
def run(
    *,
    shard: Annotated[list[str], "Shard and spread first, as in app.users=user_id:hashed; repeatable"],
    variable: Annotated[list[str], "Another variable to set to the connection string; repeatable"],
    logs: Annotated[Path | None, "Folder for the servers' logs if the command fails"] = None,
    name: Annotated[str | None, "Name for the throw-away or kept cluster"] = None,
    attach: Annotated[str | None, "Use this running cluster instead, and leave it running"] = None,
    measure: Annotated[
        bool, "Run the command unsharded and sharded on 4 shards, and print the speed-up"
    ] = False,
    testing: Testing,
    auditing: Auditing,
    launch: Launch,
    output: Output,
) -> None:
    """Run the command after -- against a throw-away cluster, with MONGODB_URI set.

    The cluster has the ci profile, with one member in each replica set, unless you ask for another.
    The exit code is the command's, or 3 if it succeeded and --fail-on-scatter did not pass.
    """
    import sys
    import uuid
    from contextlib import nullcontext

    from shardlab.cluster import Cluster
    from shardlab.harness.kept import kept_note
    from shardlab.harness.running import (
        CannotRunError,
        Job,
        kept_cluster,
        parse_shardings,
        run_job,
        throw_away_cluster,
    )

    if not (words := words_after_dashes()):
        raise ShardlabError(f"Give the command after --, as in: {run_hint('run -- npm test')}")
    if (auditing.allow or auditing.allow_file) and not auditing.wanted:
        raise ShardlabError("An allow-list is for the audit. Add --audit or --fail-on-scatter.")
    if attach and (name or launch.settings()):
        output.progress.warn(f"{attach!r} is used as it is: the settings for a new cluster do not apply.")
    settings = launch.settings()
    if measure:
        if not (shard or testing.plan):
            raise ShardlabError("--measure compares a plan with no sharding. Add --plan FILE or --shard.")
        if attach or testing.keep or auditing.wanted or auditing.record:
            raise ShardlabError(
                "--measure needs a cluster of its own and nothing else at work on it. Leave out "
                "--attach, --keep, --record and the audit."
            )
        settings = {"shards": 4, **settings}
    # A suite that has the port written in it must reach the relay that shards its dropped collections again.
    is_relayed = (shard or testing.plan) and not (attach or testing.keep or measure or settings.get("bind"))
    try:
        job = Job(
            words=words,
            keys=parse_shardings(shard),
            uri_variables=variable,
            plan=testing.plan_file(),
            watch=auditing.watch(uuid.uuid4().hex),
            fail_on_scatter=auditing.fail_on_scatter,
            logs=logs,
            stdout_to_stderr=output.json,
            port=settings.pop("port", None) if is_relayed else None,
        )
        is_kept = testing.keep and not attach
        if is_kept:
            own = kept_cluster(name, settings, output.progress, job)
        else:
            own = throw_away_cluster(name, settings, output.progress)
        with nullcontext(Cluster.attach(attach)) if attach else own as cluster:
            if measure:
                _measure(job, cluster, output)
                return
            result, watched = run_job(job, cluster, output.progress, is_kept=is_kept)
    except CannotRunError as error:
        from shardlab.common.wording import printable

        raise Exit(printable(str(error)), code=error.exit_code) from None
    if is_kept:
        print(kept_note(cluster.name), file=sys.stderr)
    if output.json:
        output.show(result, str)
    elif result.audit:
        from shardlab.reports.audit import audit_text

        print(audit_text(result.audit), file=sys.stderr)
    try:
        for line in auditing.publish(watched, output.progress.say):
            print(line, file=sys.stderr if output.json else sys.stdout)
    except ShardlabError as error:
        if not result.exit_code:
            raise
        output.progress.warn(str(error))
    if result.exit_code:
        raise Exit(code=result.exit_code)


def _measure(job: "Job", cluster: "Cluster", output: Output) -> None:
    import sys

    from shardlab.harness.measured_run import measure_job
    from shardlab.reports.plan import measured_text

    result = measure_job(job, cluster, output.progress)
    if result.measured:
        print(measured_text(result.measured, cluster.shard_names), file=sys.stderr)
    if output.json:
        output.show(result, str)
    if result.exit_code:
        raise Exit(code=result.exit_code)
