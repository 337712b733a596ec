"""Why a sharded cluster is uneven."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from shardlab.cli.command import Exit, command
from shardlab.cli.flags import INSTEAD_OF_URI, WRITTEN
from shardlab.cli.launch import Launch
from shardlab.cli.options import Output, Target
from shardlab.diagnosis.kinds import DemoKind

if TYPE_CHECKING:
    from shardlab.topology.spec import ClusterSettings

PROBLEM_FOUND, NOT_ALL_CHECKED = 3, 4


@command
def diagnose(
    *,
    database: Annotated[str | None, "Check only this database's collections"] = None,
    workload: Annotated[list[Path], "A capture, log, profile or $queryStats, to model the load; repeatable"],
    thorough: Annotated[bool, "Scan every document, where it would otherwise take a sample"] = False,
    allow: Annotated[
        list[str], "Accept a finding, or a check that cannot be made, as KIND or KIND:DB.COLL; repeatable"
    ],
    shard_uri: Annotated[
        list[str], "A shard's own connection string, to count documents that mongos hides; repeatable"
    ],
    demo: Annotated[DemoKind | None, "First make this fault in the lab", INSTEAD_OF_URI] = None,
    report: Annotated[Path | None, "Also write the result as one HTML page", WRITTEN] = None,
    show_values: Annotated[bool, "Leave values from the data in the HTML page"] = False,
    target: Target,
    output: Output,
    launch: Launch,
) -> None:
    """Find why a sharded cluster is uneven, and print the commands that cure it.

    Only reads. Exits 3 if it finds a problem, and else 4 if it could not make a check.
    """
    from shardlab.common.output_files import REPORT
    from shardlab.diagnosis import diagnosing
    from shardlab.reports.diagnosis import print_findings

    if report:
        REPORT.check(report, "--report", workload)
    result = diagnosing.diagnose(
        uri=target.uri,
        name=target.name,
        database=database,
        workload=workload,
        thorough=thorough,
        allow=allow,
        shard_uris=shard_uri,
        demo=demo,
        settings=cast("ClusterSettings", launch.settings()),
        progress=output.progress,
    )
    if report:
        from shardlab.reports.html.diagnosis import write_diagnosis

        write_diagnosis(result, report, output.progress, show_values=show_values)
        output.progress.say(f"Wrote {report}")
    if output.json:
        output.show(result, str)
    else:
        print_findings(result)
    if demo:
        from shardlab.common.hints import hint
        from shardlab.diagnosis.demos import DEMO_DATABASE

        output.progress.say(
            f"After the cure, check it: {hint('diagnose', target.name, database=DEMO_DATABASE)}"
        )
    if result.has_problem:
        raise Exit(code=PROBLEM_FOUND)
    if not result.is_complete:
        raise Exit(code=NOT_ALL_CHECKED)
