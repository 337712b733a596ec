"""A collection's spread over the shards, as bars."""

from rich.console import Group, RenderableType

from shardlab.common.wording import counted, size
from shardlab.keys.shard_key import ShardKey
from shardlab.reports.terminal import plain, share_bar, table
from shardlab.sharding.distribution import Distribution, ShardShare

_BAR = 10


def distribution_view(spread: Distribution) -> RenderableType:
    """Each bar is the shard's share of the whole. Fits 80 columns."""
    bars = table("Shard", ">Buckets" if spread.time_series else ">Documents", "", ">Bytes", "", ">Chunks", "")
    for share in spread.shards:
        bars.add_row(
            plain(share.shard),
            f"{share.documents:,}",
            share_bar(share.documents, spread.documents, _BAR),
            size(share.bytes),
            share_bar(share.bytes, spread.bytes, _BAR),
            f"{share.chunks:,}",
            share_bar(share.chunks, spread.chunks, _BAR),
        )
    title = plain(spread.collection, "bold") + plain(f"  key {ShardKey.parse(spread.key)}", "not bold")
    troubles = [plain(line, "yellow") for share in spread.shards for line in _troubles(share)]
    return Group(title, bars, *troubles)


def _troubles(share: ShardShare) -> list[str]:
    lines = []
    if share.jumbo_chunks:
        lines.append(f"{share.shard} has {counted(share.jumbo_chunks, 'jumbo chunk')}: too big to move.")
    if share.orphans:
        lines.append(f"{share.shard} has {counted(share.orphans, 'orphan')}: moved away, not yet deleted.")
    return lines
