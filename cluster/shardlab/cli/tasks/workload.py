"""What an application asks of its database."""

from pathlib import Path
from typing import Annotated

from shardlab.cli.command import command
from shardlab.cli.options import Output


@command
def workload(
    files: Annotated[
        list[Path], "JSON logs, exports of system.profile or $queryStats, recordings, or a capture"
    ],
    /,
    *,
    database: Annotated[str | None, "Only this database"] = None,
    output: Output,
) -> None:
    """List the shapes of an application's operations, with their counts and without their values.

    The files may be gzipped. For a sharded cluster, give the logs of its routers and of its shards.
    """
    from shardlab.reports.workload import workload_view
    from shardlab.workload.listing import listing_of
    from shardlab.workload.reading import read_workload

    listing = listing_of(read_workload(files, output.progress, database))
    output.show(listing, workload_view)
    for warning in listing.warnings:
        output.progress.warn(warning)
