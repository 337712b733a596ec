"""Terminal views of sharding, changing a key, routing, chunks, zones and the balancer."""

from bson import MaxKey, MinKey
from rich.console import Group, RenderableType

from shardlab.common.connections import Document
from shardlab.common.extended_json import spell
from shardlab.common.wording import counted
from shardlab.errors import run_hint
from shardlab.keys.shard_key import ShardKey
from shardlab.reports.distribution import distribution_view
from shardlab.reports.terminal import plain, table
from shardlab.sharding.applying import AppliedPlan
from shardlab.sharding.balancer import BalancerReport, CollectionBalance
from shardlab.sharding.collections import ShardResult
from shardlab.sharding.edits.layout_edits import ChunkListing
from shardlab.sharding.explain import Explanation
from shardlab.sharding.rekeying.key_change import KeyChange
from shardlab.sharding.zones import ZoneList

_CHUNKS_SHOWN = 40
_PENDING = {
    "chunksImbalance": "has data to move",
    "zoneViolation": "has data outside its zone",
    "draining": "is on a draining shard",
    "defragmentingChunks": "is merging chunks",
}


def shard_view(result: ShardResult) -> RenderableType:
    key = f"{ShardKey.parse(result.key)}{' (unique)' if result.unique else ''}"
    if result.changed:
        summary = f"{result.collection} is sharded on {key}."
    else:
        summary = f"{result.collection} is already sharded on {key}. Nothing changed."
    notes = [plain(note) for note in ("", *result.notes)] if result.notes else []
    return Group(plain(summary, "green"), "", distribution_view(result.distribution), *notes)


def applied_view(applied: AppliedPlan) -> RenderableType:
    rows = table("Collection", "Key", "To do" if applied.dry_run else "Done", "Shards")
    for collection in applied.collections:
        holders = (
            [share.shard for share in collection.distribution.shards if share.chunks]
            if collection.distribution
            else []
        )
        holders += [collection.shard] if collection.shard else []
        keyless = "as it is" if applied.indexes_only else "left unsharded"
        key = str(ShardKey.parse(collection.key)) if collection.key else keyless
        rows.add_row(
            *map(
                plain,
                (collection.collection, key, "\n".join(collection.steps) or "nothing", ", ".join(holders)),
            )
        )
    if applied.dry_run and applied.not_checked:
        summary = "The plan passes the checks that could be made. Nothing changed."
    elif applied.dry_run:
        summary = "The plan can be applied. Nothing changed."
    elif applied.indexes_only:
        summary = (
            "The plan's indexes are built." if applied.changed else "The plan's indexes are there already."
        )
    else:
        summary = (
            "The plan is applied." if applied.changed else "The plan is in place already. Nothing changed."
        )
    warnings = [
        plain(f"{collection.collection}: {text}", "yellow")
        for collection in applied.collections
        for text in collection.warnings
    ]
    warnings += [plain(f"Not checked ({check.kind}): {check.why}", "yellow") for check in applied.not_checked]
    waiting = [
        collection.collection
        for collection in applied.collections
        if collection.distribution
        and sum(bool(share.chunks) for share in collection.distribution.shards)
        == 1
        < len(collection.distribution.shards)
    ]
    note = (
        f"On one shard until they have data that the balancer, or --presplit, spreads: {', '.join(waiting)}."
    )
    return Group(rows, *warnings, *[plain(note)] * bool(waiting), "", plain(summary, "green"))


def key_change_view(change: KeyChange) -> RenderableType:
    key = ShardKey.parse(change.after.key)
    if not change.changed:
        summary = f"{change.collection} is already sharded on {key}. Nothing changed."
        return Group(plain(summary, "green"), "", distribution_view(change.after))
    if change.method == "refine":
        summary = f"Refined the key to {key}. No document moved; chunks can now split on the added fields."
    else:
        summary = f"Resharded {counted(change.after.documents, 'document')} to {key} in {change.seconds:g} s."
    return Group(
        *("Before", distribution_view(change.before), ""),
        *("After", distribution_view(change.after), ""),
        plain(summary, "green"),
    )


def routing_view(routing: Explanation) -> RenderableType:
    work = table("Shard", ">Found", ">Docs examined", ">Keys examined", "Read through")
    for part in routing.work:
        way = ", ".join(part.indexes) or ("a collection scan" if part.docs_examined else "")
        work.add_row(
            plain(part.shard),
            *(f"{count:,}" for count in (part.returned, part.docs_examined, part.keys_examined)),
            plain(way + (", then sorted in memory" if part.in_memory_sort else "")),
        )
    verdict = f"{routing.kind.capitalize()}: reaches {', '.join(routing.shards)}"
    key = f"  key {ShardKey.parse(routing.key)}" if routing.key else ""
    return Group(
        plain(verdict, "bold green" if routing.targeted else "bold yellow"),
        plain(routing.reason),
        "",
        plain(routing.collection, "bold") + plain(key, "not bold"),
        work,
        *(
            plain(f"{join.stage} of {join.collection}, not measured: {join.kind}. It {join.reason}.")
            for join in routing.joins
        ),
    )


def layout_view(layout: ChunkListing) -> RenderableType:
    chunks = table("From", "Up to", "Shard")
    for chunk in layout.chunks[:_CHUNKS_SHOWN]:
        shard = plain(f"{chunk.shard} (jumbo)", "yellow") if chunk.jumbo else plain(chunk.shard)
        chunks.add_row(plain(_bound(chunk.min)), plain(_bound(chunk.max)), shard)
    parts = [plain(layout.summary, "green"), plain("")] if layout.summary else []
    more = len(layout.chunks) - _CHUNKS_SHOWN
    footnotes = [f"And {counted(more, 'more chunk')}; --json lists them all."] if more > 0 else []
    if hashed := ShardKey.parse(layout.distribution.key).hashed_field:
        footnotes.append(f"The bounds of {hashed} are hashes, not its values.")
    return Group(*parts, distribution_view(layout.distribution), "", chunks, *map(plain, footnotes))


def zones_view(listed: ZoneList) -> RenderableType:
    if not listed.zones:
        return plain(f"There are no zones. See: {run_hint('zone --help')}")
    rows = table("Zone", "Shards", "Collection", "From", "Up to")
    for zone in listed.zones:
        ranges = [(span.collection, _bound(span.min), _bound(span.max)) for span in zone.ranges]
        for pinned in ranges or [("no range yet", "", "")]:
            rows.add_row(*map(plain, (zone.name, ", ".join(zone.shards), *pinned)))
    return rows


def balancer_view(report: BalancerReport) -> RenderableType:
    state = ("on, and in a round" if report.in_round else "on") if report.enabled else "off"
    summary = plain(f"The balancer is {state}. The cluster's chunk size is {report.chunk_size_mb} MB.")
    if not report.collections:
        return summary
    rows = table("Collection", ">Chunk size", "State")
    for collection in report.collections:
        rows.add_row(
            plain(collection.collection), f"{collection.chunk_size_mb} MB", plain(_balance(collection))
        )
    return Group(summary, "", rows)


def _balance(collection: CollectionBalance) -> str:
    state = (
        _PENDING.get(collection.pending, collection.pending)
        if collection.pending
        else "balanced: nothing to move"
    )
    return state if collection.enabled else f"balancing off; {state}"


def _bound(bound: Document) -> str:
    ends = {MinKey: "MinKey", MaxKey: "MaxKey"}
    return ", ".join(ends.get(type(value)) or spell(value) for value in bound.values())
