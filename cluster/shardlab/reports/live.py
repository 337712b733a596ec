"""`status --watch`: the cluster's activity, redrawn every second."""

from collections import Counter
from contextlib import suppress
from itertools import groupby

import msgspec
from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from shardlab.cluster import Cluster
from shardlab.common.wording import counted
from shardlab.lifecycle.observing.activity import Activity, NodeActivity, ShardActivity, samples
from shardlab.reports.operations import role_text
from shardlab.reports.terminal import console, plain, share_bar, table

_BAR = 16
# Lines other than nodes and migrations: title, headers, rules and gaps.
_FRAME_LINES = 10


def watch_cluster(cluster: Cluster, *, as_json: bool) -> None:
    """Until Ctrl-C, which is how it is meant to end."""
    screen, donated = console(), Counter[str]()
    with suppress(KeyboardInterrupt):
        if as_json:
            for activity in samples(cluster.name):
                print(msgspec.json.encode(activity).decode(), flush=True)
            return
        with Live(console=screen, auto_refresh=False) as live:
            for activity in samples(cluster.name):
                donated.update({shard.shard: shard.ranges_donated for shard in activity.shards})
                if screen.is_terminal:
                    live.update(activity_view(activity, donated, screen.height), refresh=True)
                else:
                    screen.print(activity_view(activity, donated), "")


def activity_view(activity: Activity, donated: Counter[str], height: int | None = None) -> RenderableType:
    """A line for each node, or for each replica set if the nodes would not fit `height` lines."""
    needed = _FRAME_LINES + len(activity.nodes) + len(activity.migrations)
    fits = height is None or needed <= height
    title = plain(activity.name, "bold") + plain(f"  {activity.at.astimezone():%H:%M:%S}", "not bold")
    moves = [
        plain(
            f"Moving a range of {migration.collection}: {migration.source} → {migration.destination}", "cyan"
        )
        for migration in activity.migrations
    ]
    tally = ", ".join(f"{counted(count, 'range')} from {shard}" for shard, count in donated.items() if count)
    return Group(
        title + plain("  Ctrl-C to stop", "dim not bold"),
        _by_node(activity) if fits else _by_set(activity),
        "",
        *(moves or [plain("No migration is running.", "dim")]),
        *([plain(f"Moved while watching: {tally}")] if tally else []),
    )


def _by_node(activity: Activity) -> Table:
    rows = table("Set", "Node", "Role", ">Lag", ">Writes/s", ">Reads/s", "Share of ops")
    for name, members in groupby(activity.nodes, key=lambda node: node.replica_set):
        for index, node in enumerate(members):
            rows.add_row(
                plain("" if index else name or "routers", "bold"),
                plain(node.name),
                role_text(node.role, node.condition),
                _lag(node.lag_seconds),
                _rate(node.writes_per_second),
                _rate(node.reads_per_second),
                "" if index else _share(activity.shards, name),
            )
    return rows


def _by_set(activity: Activity) -> Table:
    rows = table("Set", "Members", ">Lag", ">Writes/s", ">Reads/s", "Share of ops")
    for name, group in groupby(activity.nodes, key=lambda node: node.replica_set):
        members = list(group)
        rows.add_row(
            plain(name or "routers", "bold"),
            Text(" ").join(map(_in_short, members)),
            _lag(max((node.lag_seconds for node in members if node.lag_seconds is not None), default=None)),
            _rate(sum(node.writes_per_second or 0 for node in members)),
            _rate(sum(node.reads_per_second or 0 for node in members)),
            _share(activity.shards, name),
        )
    return rows


def _in_short(node: NodeActivity) -> Text:
    text = role_text(node.role, node.condition)
    return text[:3] if node.role in ("PRIMARY", "SECONDARY") else text


def _share(shards: list[ShardActivity], name: str | None) -> Text:
    rates = {shard.shard: shard.operations_per_second or 0 for shard in shards}
    return share_bar(rates[name], sum(rates.values()), _BAR) if name in rates else Text()


def _rate(per_second: float | None) -> Text:
    return Text() if per_second is None else plain(f"{per_second:,.0f}", "" if per_second else "dim")


def _lag(seconds: float | None) -> Text:
    return Text() if seconds is None else plain(f"{seconds:.1f} s", "yellow" if seconds >= 1 else "dim")
