"""A sharding plan for a whole database."""

import sys
from pathlib import Path
from typing import Annotated

from shardlab.cli.command import command
from shardlab.cli.flags import INSTEAD_OF_URI, WRITTEN
from shardlab.cli.launch import Launch
from shardlab.cli.options import Output, Target
from shardlab.cli.tasks.advisor import Judging


@command
def plan(
    capture: Annotated[Path | None, "A file that capture wrote", INSTEAD_OF_URI] = None,
    /,
    *,
    dump: Annotated[Path | None, "A mongodump folder or archive, gzipped or not", INSTEAD_OF_URI] = None,
    database: Annotated[str | None, "Plan only this database"] = None,
    workload: Annotated[list[Path], "A server log, a profile or $queryStats; repeatable"],
    key: Annotated[list[str], "Pin a key, as shop.orders=tenant:1,number:1; repeatable"],
    sample: Annotated[int, "Documents to sample in all, but up to 5,000 of each collection"] = 50_000,
    report: Annotated[Path | None, "Also write the plan as one HTML page", WRITTEN] = None,
    out: Annotated[Path | None, "Write the plan file that apply takes", WRITTEN] = None,
    against: Annotated[Path | None, "A plan file of your own, to score beside the advised one"] = None,
    show_values: Annotated[
        bool, "Write split points into the plan file; they are values from the data"
    ] = False,
    details: Annotated[bool, "Also print every problem, reason and assumption"] = False,
    size: Annotated[
        list[str], "The database's size, as 2TB, or a collection's, as shop.orders=500GB; repeatable"
    ],
    memory: Annotated[
        str | None, "Each shard's WiredTiger cache, as 16GB (default: the source's, if known)"
    ] = None,
    with_changes: Annotated[bool, "Give the plan that needs a few changes to the application's code"] = False,
    judging: Judging,
    output: Output,
    target: Target,
    launch: Launch,
) -> None:
    """Choose the indexes, places and shard keys of a whole database, measure them, and show what will break.

    The data comes from a capture, from --dump, or from --uri, which is only read. The work is done in scratch
    databases of the lab, which it starts if need be, or of --lab-uri. The gain is measured on four
    throw-away shards.
    """
    from shardlab.advisor.plan import planner
    from shardlab.common.output_files import REPORT
    from shardlab.reports.masking import recorded_command
    from shardlab.reports.plan import plan_view
    from shardlab.sharding.steps.calls import BY_URI, TaskCall

    if report:
        REPORT.check(report, "--report", [capture, dump, out, against, *workload])
    result = planner.plan(
        capture=capture,
        dump=dump,
        uri=target.uri,
        database=database,
        workload=workload,
        size=size,
        for_shards=judging.for_shards,
        memory=memory,
        with_changes=with_changes,
        keys=key,
        sample=sample,
        out=out,
        against=against,
        show_values=show_values,
        skip_measurement=judging.skip_measurement,
        name=target.name,
        lab_uri=judging.lab_uri,
        settings=launch.settings(),
        progress=output.progress,
    )
    result.command = recorded_command(sys.argv[1:])
    if report:
        from shardlab.reports.html.plan import write_plan_page

        write_plan_page(result, report, output.progress)
    output.show(result, lambda result: plan_view(result, details=details))
    if written := [str(path) for path in (report, out) if path]:
        output.progress.say(f"Wrote {' and '.join(written)}")
    if out and any(not index.unique for collection in result.collections for index in collection.indexes):
        output.progress.say(
            f"To build the indexes: {TaskCall('apply', {'indexes_only': True}, (str(out),), BY_URI)}"
        )
