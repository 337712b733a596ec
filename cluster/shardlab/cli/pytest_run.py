"""One pytest run: what its processes share, and how it ends. Like the plugin, it imports its work late."""

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pytest

from shardlab.cli.pytest_listening import Listening
from shardlab.cli.pytest_options import (
    DEFAULT_LOGS,
    PytestSettings,
    is_audit_asked_for,
    picks_some_tests,
    read_settings,
)
from shardlab.errors import ShardlabError

if TYPE_CHECKING:
    from shardlab.harness.kept import Claim
    from shardlab.harness.session import Session, SessionOutcome


@dataclass
class PytestRun:
    """What all of a run's processes agree on, and what its first process learns."""

    id: str = field(default_factory=lambda: os.urandom(4).hex())
    owner_pid: int = field(default_factory=os.getpid)
    kept: str | None = None  # The name of the kept cluster.
    maker: str | None = None  # The first process, as the one to undo the run's temporary changes.
    claim: "Claim | None" = None
    # Each SHARDLAB_HOME in which a worker may have left a cluster. A fixture can move it; "" is unmoved.
    workers_homes: set[str] = field(default_factory=set)
    outcomes: list["SessionOutcome"] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)  # For the end of the summary.
    has_failed: bool = False


RUN = pytest.StashKey[PytestRun]()
LISTENING = pytest.StashKey[Listening]()


def session_of(config: pytest.Config) -> "Session":
    from shardlab.harness.session import Session

    run, settings = config.stash[RUN], read_settings(config)
    claim_if_kept(run, settings)
    return Session(
        run=run.id,
        owner_pid=run.owner_pid,
        settings=settings.launch.settings(),
        attach=settings.source.attach,
        uri=settings.source.uri,
        kept=run.kept,
        reuses_databases=not settings.source.new_databases,
        plan=settings.testing.plan_file(),
        watch=settings.auditing.watch(run.id, run.maker, "--shardlab-"),
        logs=settings.source.logs or config.rootpath / DEFAULT_LOGS,
    )


def claim_if_kept(run: PytestRun, settings: PytestSettings) -> None:
    if settings.testing.keep and not (run.kept or settings.source.attach or settings.source.uri):
        from shardlab.harness.kept import Claim

        run.claim = Claim.take(settings.launch.settings())
        run.kept = run.claim.name


def close_session(shared: "Session", session: pytest.Session) -> "SessionOutcome":
    config = session.config
    sites = config.stash[LISTENING].call_sites(config.invocation_params.dir) if shared.watch.audit else None
    return shared.close(tests_failed=session.testsfailed > 0, sites=sites)


def conclude(session: pytest.Session, run: PytestRun) -> None:
    """Writes the audit's files, and decides whether the run fails."""
    config = session.config
    if not (run.outcomes or is_audit_asked_for(config)) or config.getoption("collectonly"):
        return
    try:
        auditing = read_settings(config).auditing
    except ShardlabError as error:
        run.lines.append(f"shardlab: {error}")
        run.has_failed = True
        return
    # Having nothing to judge is no failure where someone runs a few tests.
    is_excused = picks_some_tests(config)
    seen = [outcome.watched for outcome in run.outcomes if outcome.watched.audit or outcome.watched.problem]
    for watched in seen:
        is_passed = watched.passes or (is_excused and watched.had_nothing_to_judge)
        run.has_failed |= auditing.fail_on_scatter and not is_passed
        run.has_failed |= bool(auditing.record and watched.problem)
    if not seen:
        if not auditing.wanted or is_excused or session.exitstatus != pytest.ExitCode.OK:
            return
        from shardlab.harness.watching import Watched

        problem = "The audit did not pass: no test used shardlab's cluster, so it watched nothing."
        seen, run.has_failed = [Watched(problem=problem)], auditing.fail_on_scatter
        run.lines.append(problem)
    try:
        annotations = auditing.publish(seen[0], run.lines.append, "--shardlab-")
        run.lines += annotations
    except ShardlabError as error:
        run.lines.append(f"shardlab: {error}")
        run.has_failed = True
