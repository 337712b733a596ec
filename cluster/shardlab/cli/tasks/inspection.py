"""Looking at clusters and at the machine."""

from typing import Annotated

from shardlab.cli.command import Exit, command
from shardlab.cli.flags import INSTEAD_OF_URI
from shardlab.cli.options import Lab, Output, Target
from shardlab.errors import ShardlabError


@command
def status(
    *,
    watch: Annotated[bool, "Keep showing roles, operations, lag and migrations", INSTEAD_OF_URI] = False,
    target: Target,
    output: Output,
) -> None:
    """Show the nodes and their roles, the balancer, and how each sharded collection is spread."""
    if watch:
        if target.uri is not None:
            raise ShardlabError("--watch asks every node, so it needs a lab cluster and cannot take --uri.")
        from shardlab.reports.live import watch_cluster

        watch_cluster(target.cluster(), as_json=output.json)
        return
    from shardlab.reports.cluster import overview_view
    from shardlab.status import foreign_overview, lab_overview

    if target.uri is None:
        output.show(lab_overview(target.cluster().state), overview_view)
    else:
        with target.client() as client:
            output.show(foreign_overview(client), overview_view)


@command
def clusters(*, lab: Lab, output: Output) -> None:
    """List every stored cluster."""
    from shardlab.lifecycle.observing.summary import all_summaries
    from shardlab.reports.cluster import clusters_view

    output.show(all_summaries(), clusters_view)


@command
def logs(
    node: Annotated[str, "A node, such as shard1-a or mongos1"],
    /,
    *,
    lines: Annotated[int, "How many of the last lines; 0 for all"] = 50,
    follow: Annotated[bool, "Keep printing until the node stops"] = False,
    raw: Annotated[bool, "Print MongoDB's own JSON lines"] = False,
    lab: Lab,
    output: Output,
) -> None:
    """Print a node's log."""
    from shardlab.lifecycle.deployment import runtime_of
    from shardlab.reports.log_lines import readable

    if lines < 0:
        raise ShardlabError(f"--lines must be 0 or more, not {lines}.")
    if follow and output.json:
        raise ShardlabError("--json is one document, so it cannot follow. Use --follow --raw.")
    state = lab.cluster().state
    found = runtime_of(state).log_lines(state.topology.node(node), last=lines or None, follow=follow)
    if output.json:
        output.show({"node": node, "lines": list(found)}, str)
        return
    for line in found:
        print(line if raw else readable(line), flush=follow)


@command
def doctor(*, lab: Lab, output: Output) -> None:
    """Check the Docker engine, CPU, kernel, memory, disk and open files."""
    from shardlab.lifecycle.observing.doctor import diagnose
    from shardlab.reports.cluster import diagnosis_view

    diagnosis = diagnose()
    output.show(diagnosis, diagnosis_view)
    if not diagnosis.healthy:
        raise Exit(code=1)
