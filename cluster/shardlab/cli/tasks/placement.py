"""Placing data by hand: chunks, zones and the balancer."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from shardlab.cli.command import command
from shardlab.cli.options import (
    DEFAULT_COLLECTION,
    CollectionFlag,
    Output,
    ShowCommandsFlag,
    Target,
    check_seconds,
)
from shardlab.common.hints import hint
from shardlab.errors import ShardlabError

if TYPE_CHECKING:
    from shardlab.common.connections import Client, Namespace
    from shardlab.sharding.zones import ZoneRange


@command
def chunks(*, collection: CollectionFlag = DEFAULT_COLLECTION, target: Target, output: Output) -> None:
    """List a collection's chunks in key order, each with its shard."""
    from shardlab.common.connections import Namespace
    from shardlab.reports.sharding import layout_view
    from shardlab.sharding.edits.layout_edits import layout

    namespace = Namespace.parse(collection)
    with target.client() as client:
        output.show(layout(client, namespace), layout_view)


@command
def split(
    *,
    collection: CollectionFlag = DEFAULT_COLLECTION,
    at: Annotated[list[str], 'A value of the key to start a chunk at, as {"user_id": 500}; repeatable'],
    parts: Annotated[int | None, "Or cut the collection into this many parts of equal count"] = None,
    target: Target,
    output: Output,
) -> None:
    """Split a collection's chunks by hand. No data moves."""
    from shardlab.common.connections import Namespace
    from shardlab.common.extended_json import parse_document
    from shardlab.reports.sharding import layout_view
    from shardlab.sharding.edits import layout_edits

    namespace, values = Namespace.parse(collection), [parse_document(text, "--at") for text in at]
    if bool(values) == (parts is not None):
        raise ShardlabError("""Say where to split, with either --at '{"user_id": 500}' or --parts 4.""")
    if parts is not None and not 2 <= parts <= layout_edits.MAX_PARTS:
        raise ShardlabError(f"--parts must be from 2 to {layout_edits.MAX_PARTS}, not {parts}.")
    with target.client() as client:
        result = layout_edits.split(client, namespace, at=values, parts=parts, progress=output.progress)
    output.show(result, layout_view)


@command
def move(
    *,
    collection: CollectionFlag = DEFAULT_COLLECTION,
    at: Annotated[str, 'Any value of the key within the chunk, as {"user_id": 500}'],
    to: Annotated[str, "The shard to move the chunk to"],
    force: Annotated[bool, "Move even a jumbo chunk, blocking writes meanwhile"] = False,
    target: Target,
    output: Output,
) -> None:
    """Move one chunk to another shard by hand."""
    from shardlab.common.connections import Namespace
    from shardlab.common.extended_json import parse_document
    from shardlab.reports.sharding import layout_view
    from shardlab.sharding.edits import layout_edits

    namespace, values = Namespace.parse(collection), parse_document(at, "--at")
    with target.client() as client:
        output.show(
            layout_edits.move(client, namespace, values, to, force=force, is_lab=target.uri is None),
            layout_view,
        )


@dataclass
class Pinning:
    """The range that `zone add` pins."""

    value: Annotated[str | None, 'Pin the documents with this value, as {"region": "EU"}'] = None
    min: Annotated[str | None, "Or pin from this value of the key, as JSON"] = None
    max: Annotated[str | None, "Up to, but not including, this one"] = None
    key: Annotated[str | None, "The key that a collection not yet sharded will have"] = None

    def check(self, *, has_range: bool) -> None:
        if not has_range and self != Pinning():
            raise ShardlabError("--value, --min, --max and --key go with `zone add` and a --collection.")
        if has_range and bool(self.value) == bool(self.min or self.max):
            raise ShardlabError("Say what to pin, with either --value, or --min and --max (one may be open).")

    def range_in(self, client: "Client", namespace: "Namespace") -> "ZoneRange":
        from shardlab.common.extended_json import parse_document
        from shardlab.keys.bounds import range_between, range_of_value
        from shardlab.keys.shard_key import ShardKey
        from shardlab.sharding.edits.zone_edits import zone_key
        from shardlab.sharding.zones import ZoneRange

        key = zone_key(client, namespace, ShardKey.parse(self.key) if self.key else None)
        if self.value:
            return ZoneRange(str(namespace), *range_of_value(key, parse_document(self.value, "--value")))
        lower = parse_document(self.min, "--min") if self.min else None
        upper = parse_document(self.max, "--max") if self.max else None
        return ZoneRange(str(namespace), *range_between(key, lower, upper))


@command
def zone(
    action: Annotated[Literal["list", "add", "remove"], "What to do"],
    /,
    *,
    zone: Annotated[str | None, "The zone's name"] = None,
    shard: Annotated[list[str], "A shard to add to the zone, or remove from it; repeatable"],
    collection: Annotated[str | None, "The collection whose range to pin, or whose ranges to unpin"] = None,
    pinning: Pinning,
    show_commands: ShowCommandsFlag = False,
    target: Target,
    output: Output,
) -> None:
    """Pin ranges of a shard key to shards.

    zone add --zone EU --shard shard1 --collection app.users --value '{"region": "EU"}'

    The balancer then moves the data. `zone remove` with only --zone removes the whole zone.
    """
    from shardlab.common.connections import Namespace
    from shardlab.reports.sharding import zones_view
    from shardlab.sharding.edits.zone_edits import add_zone, trim_zone
    from shardlab.sharding.steps.step import for_mongosh
    from shardlab.sharding.zones import ZoneList, list_zones

    namespace = None if collection is None else Namespace.parse(collection)
    pinning.check(has_range=action == "add" and namespace is not None)
    if action == "list" and (zone or shard or namespace):
        raise ShardlabError("`zone list` shows every zone, and takes no --zone, --shard or --collection.")
    if action != "list" and not zone:
        raise ShardlabError(f"`zone {action}` needs the zone's name, as in --zone EU.")
    with target.client() as client:
        commands = ["sh.status()"]
        if zone and action == "add":
            pinned = pinning.range_in(client, namespace) if namespace else None
            commands = for_mongosh(add_zone(client, zone, shard, pinned))
            if namespace:
                output.progress.say(f"The balancer moves the data. To wait: {hint('balancer wait')}")
        elif zone:
            commands = for_mongosh(trim_zone(client, zone, shard, namespace))
        if show_commands:
            output.show_commands(commands)
        output.show(ZoneList(list_zones(client)), zones_view)


@command
def balancer(
    action: Annotated[Literal["status", "on", "off", "wait", "chunk-size"], "What to do"],
    /,
    *,
    collection: Annotated[str | None, "Act on this collection alone, not on the whole cluster"] = None,
    size_mb: Annotated[int | None, "For chunk-size: the new size, from 1 to 1024"] = None,
    seconds: Annotated[int, "For wait: give up after this long"] = 300,
    target: Target,
    output: Output,
) -> None:
    """Show the balancer, turn it on or off, wait for it, or set the chunk size."""
    from shardlab.common.connections import Namespace
    from shardlab.reports.sharding import balancer_view
    from shardlab.sharding import balancer as balancing
    from shardlab.sharding.catalog import require_sharded, shard_names, users_sharded

    namespace = None if collection is None else Namespace.parse(collection)
    if (action == "chunk-size") != (size_mb is not None):
        raise ShardlabError("chunk-size and --size-mb go together, as in: balancer chunk-size --size-mb 1")
    if size_mb is not None:
        balancing.check_chunk_size(size_mb)
    check_seconds(seconds)
    with target.client() as client:
        shard_names(client)
        chosen = [require_sharded(client, namespace)] if namespace else users_sharded(client)
        if action == "wait":
            deadline = time.monotonic() + seconds
            for sharded in chosen:
                if namespace or sharded.balanced_by_balancer:
                    output.progress.say(f"Waiting for the balancer to finish with {sharded.namespace}")
                    left = max(1, round(deadline - time.monotonic()))
                    balancing.wait_until_balanced(client, sharded.namespace, seconds=left)
        elif action != "status":
            _set_balancer(client, namespace, enabled=action == "on", size_mb=size_mb)
        output.show(
            balancing.balancer_report(client, [sharded.namespace for sharded in chosen]), balancer_view
        )


def _set_balancer(
    client: "Client", namespace: "Namespace | None", *, enabled: bool, size_mb: int | None
) -> None:
    from shardlab.sharding import balancer as balancing

    if namespace and size_mb:
        balancing.set_collection_chunk_size(client, namespace, size_mb)
    elif size_mb:
        balancing.set_cluster_chunk_size(client, size_mb)
    elif namespace:
        balancing.set_collection_balancing(client, namespace, enabled=enabled)
    elif enabled:
        balancing.start_balancer(client)
    else:
        balancing.stop_balancer(client)
