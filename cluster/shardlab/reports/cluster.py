"""Terminal views of clusters, their nodes, their snapshots and the machine."""

from itertools import groupby
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.text import Text

from shardlab.common.hints import hint
from shardlab.common.wording import size
from shardlab.reports.terminal import plain, table
from shardlab.topology.spec import series

if TYPE_CHECKING:
    from shardlab.lifecycle.observing.doctor import Diagnosis
    from shardlab.lifecycle.observing.health import NodeHealth
    from shardlab.lifecycle.observing.summary import Summary
    from shardlab.lifecycle.snapshots import Snapshot
    from shardlab.status import Overview

_STYLES = {
    "PRIMARY": "bold green",
    "SECONDARY": "green",
    "ARBITER": "green",
    "ROUTER": "green",
    "stopped": "dim",
}
_VERDICT_STYLES = {"ok": "green", "warning": "yellow", "problem": "bold red"}


def overview_view(overview: "Overview") -> RenderableType:
    from shardlab.reports.distribution import distribution_view

    heading = f"{overview.name}: {overview.condition}" if overview.name else "A cluster given by --uri"
    parts: list[RenderableType] = [plain(heading, "bold"), plain(overview.description)]
    if overview.uri:
        parts += [plain(overview.uri), "", _nodes_view(overview.nodes)]
    if balancer := overview.balancer:
        shards = [
            f"{shard.name} (zones: {', '.join(shard.zones)})" if shard.zones else shard.name
            for shard in overview.shards
        ]
        activity = "off" if not balancer.enabled else "on, in a round" if balancer.in_round else "on"
        parts += ["", plain(f"Shards: {', '.join(shards)}")]
        parts.append(plain(f"Balancer: {activity}; chunk size {balancer.chunk_size_mb} MB"))
    for collection in overview.collections or ():
        parts += ["", distribution_view(collection)]
    if overview.collections == []:
        parts.append(plain("No collection is sharded yet."))
    for resharding in overview.resharding:
        parts += [
            "",
            plain(
                f"{resharding.collection} is being resharded to {resharding.key}: {resharding.state}.",
                "yellow",
            ),
        ]
    if overview.problems:
        parts += ["", *(plain(problem, "yellow") for problem in overview.problems)]
    return Group(*parts)


def clusters_view(summaries: list["Summary"]) -> RenderableType:
    if not summaries:
        return plain(f"There are no clusters. Start one with: {hint('up')}")
    rows = table("Name", "State", "Cluster")
    for summary in summaries:
        rows.add_row(
            plain(summary.name), summary.condition, plain(f"{summary.description}\n{summary.uri}".strip())
        )
    return rows


def snapshots_view(snapshots: list["Snapshot"]) -> RenderableType:
    if not snapshots:
        return plain(f"There are no snapshots. Save one with: {hint('snapshot save NAME')}")
    rows = table("Name", "Saved", ">Size", ">Shards")
    for snapshot in snapshots:
        saved = f"{snapshot.saved.astimezone():%Y-%m-%d %H:%M}"
        rows.add_row(plain(snapshot.name), saved, size(snapshot.bytes), str(len(snapshot.shards)))
    return rows


def diagnosis_view(diagnosis: "Diagnosis") -> RenderableType:
    rows = table("Check", "Result", "Found")
    for check in diagnosis.checks:
        rows.add_row(check.name, plain(check.verdict, _VERDICT_STYLES[check.verdict]), plain(check.detail))
    return rows


def _nodes_view(nodes: list["NodeHealth"]) -> RenderableType:
    is_mixed = len({series(node.version) for node in nodes if node.version}) > 1
    rows = table("Set", "Node", "Address", "State", *["Version"] * is_mixed)
    for replica_set, members in groupby(nodes, key=lambda node: node.replica_set):
        for index, node in enumerate(members):
            label = "" if index else replica_set or "routers"
            rows.add_row(label, node.name, node.address, _state(node), *[node.version] * is_mixed)
    return rows


def _state(node: "NodeHealth") -> Text:
    word = node.role or node.condition
    return plain(word, _STYLES.get(word, "bold red"))
