"""Faults and migrations under load."""

from typing import Annotated, Literal

from shardlab.cli.command import Exit, command
from shardlab.cli.launch import Launch
from shardlab.cli.options import Lab
from shardlab.cli.tasks.advisor import Presentation
from shardlab.drills.settings import DrillName, DrillSettings

DRILL_FAILED = 2


@command
def drill(
    kind: Annotated[DrillName, "The drill"],
    /,
    *,
    write_concern: Annotated[Literal["majority", "1"], "The writes' w"] = "majority",
    retry_writes: Annotated[Literal["on", "off"], "The driver's retryable writes"] = "on",
    election_timeout: Annotated[float | None, "Seconds, 1 to 60; if not given, the shard's own 10"] = None,
    hold: Annotated[float, "Seconds that the fault stays, after any election"] = 3,
    shard: Annotated[str | None, "The shard to strike; the first if not given"] = None,
    to: Annotated[str | None, "For upgrade, the version to go to; the next if not given"] = None,
    lab: Lab,
    launch: Launch,
    output: Presentation,
) -> None:
    """Break or migrate the cluster under load, and count lost writes and downtime.

    Starts the cluster if none is running. Exits 2 if a majority write is lost or any is applied twice.
    Faults are healed; the cluster stays converted or upgraded.
    To see writes really lost: drill rollback --write-concern 1
    """
    from shardlab.cluster import Cluster
    from shardlab.drills.preconditions import fit_drill
    from shardlab.drills.runner import run_drill
    from shardlab.reports.drill import drill_view, headline

    settings = DrillSettings(
        name=kind,
        write_concern=write_concern,
        retry_writes=retry_writes == "on",
        election_timeout=election_timeout,
        hold=hold,
        shard=shard,
        to_version=to,
    )
    output.check_report(launch.spec)
    start, settings = fit_drill(lab.name, launch.settings(), settings)
    cluster = Cluster.up(lab.name, progress=output.progress, **start)
    result = run_drill(cluster, settings, output.progress)
    if output.report:
        from shardlab.reports.html.drill import write_drill

        write_drill(result, output.report)
        output.progress.say(f"Wrote {output.report}")
    output.show(result, drill_view)
    if result.verdict in ("violated", "unknown"):
        raise Exit(f"The drill failed. {headline(result)}", code=DRILL_FAILED)
