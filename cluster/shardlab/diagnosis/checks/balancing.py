"""Why the balancer has not evened a collection out: it may not, it fails, it need not, or it is at it."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from shardlab.common.connections import Document
from shardlab.common.hints import hint
from shardlab.common.wording import counted, size
from shardlab.diagnosis.reading.catalog import ClusterCatalog
from shardlab.diagnosis.remedies import following, repair_command
from shardlab.diagnosis.results import Fault, Severity
from shardlab.diagnosis.subject import ExaminedCollection
from shardlab.sharding.balancer import MB, THRESHOLD_IN_CHUNKS

# The balancer tries again every 10 s, so older failures are of a cause that has gone.
_RECENT = timedelta(minutes=10)
# One move can fail by chance, as in an election.
_KEEPS_FAILING = 2
# With this many chunks' worth on each shard, the balancer's threshold leaves little unevenness.
_CHUNKS_PER_SHARD = 8
# Findings that make a shard refuse a chunk, and how.
_REFUSALS = {
    "index-differs": "The receiving shard lacks one of the indexes",
    "duplicate-id": "The receiving shard has a document with the same _id",
    "misplaced-documents": "The receiving shard has misplaced documents in the range",
    "orphans": "The receiving shard has not deleted its old copy of the range",
}


def pending_moves(collection: ExaminedCollection) -> str | None:
    """A sentence, if the balancer has work. This is its rule, as clusterMonitor may not ask it."""
    catalog, chunks, held = collection.catalog, collection.map, collection.bytes
    for start, chunk in zip(chunks.starts, chunks.chunks, strict=True):
        allowed = catalog.shards_in(zone := chunks.zone_at(start))
        if zone and allowed and chunk.shard not in allowed:
            return f"{chunk.shard} holds a chunk of the zone {zone!r}, and is not in that zone."
    for shard in sorted(held, key=held.__getitem__, reverse=True):
        if held[shard] - held[collection.emptiest] < chunks.threshold_bytes:
            break
        for zone in collection.zones_on(shard):
            if any(held[shard] - held[other] >= chunks.threshold_bytes for other in catalog.shards_in(zone)):
                return collection.spread
    return None


def cluster_switches(catalog: ClusterCatalog, collections: Sequence[ExaminedCollection]) -> Iterator[Fault]:
    waiting = [
        collection
        for collection in collections
        if collection.map.sharded.balanced_by_balancer and pending_moves(collection)
    ]
    waits = " ".join(
        f"{collection.name} waits for it: {pending_moves(collection)}" for collection in waiting[:3]
    )
    waits = waits or "No collection is seen to wait for it now."
    then = [hint("balancer wait")] if waiting else []
    if not catalog.balancer.enabled:
        yield Fault(
            kind="balancer-off",
            severity="problem" if waiting else "warning",
            evidence=f"balancerStatus says that it is off. {waits}",
            cause="The balancer was stopped for the whole cluster, so no chunk moves.",
            remedy="Turn it on, unless a backup or maintenance is under way.",
            commands=[hint("balancer on"), *then],
        )
    if window_is_shut(catalog):
        # A window that has let chunks move in the last day does what it was set for.
        severity: Severity = "note"
        if waiting:
            has_moved = any(collection.map.moves.last_success for collection in collections)
            severity = "warning" if has_moved else "problem"
        yield Fault(
            kind="balancer-window",
            severity=severity,
            evidence=f"Its window is {spelled_windows(catalog.windows)}, and it is "
            f"{catalog.now:%H:%M} UTC. {waits}",
            cause="The balancer may run only in its window, which is shut if the config servers keep UTC.",
            remedy="Wait for the window. If it is too short for the data that arrives, widen or remove it.",
            commands=[repair_command("balancer-window"), *then] if severity == "problem" else [],
        )


def window_is_shut(catalog: ClusterCatalog) -> bool:
    return bool(catalog.windows) and not any(_is_open(window, catalog.now) for window in catalog.windows)


def _is_open(window: Document, now: datetime) -> bool:
    def minutes(text: object) -> int:
        # The server reads two numbers and ignores the rest, such as seconds.
        hour, minute = re.findall(r"^\s*(\d+):\s*(\d+)", str(text))[0]
        return 60 * int(hour) + int(minute)

    try:
        start, stop, time = minutes(window["start"]), minutes(window["stop"]), 60 * now.hour + now.minute
    except (LookupError, TypeError):
        return False  # The balancer does not run with settings that it cannot read.
    began = now - timedelta(days=1) if time <= stop < start else now
    inside = start <= time <= stop if start <= stop else time >= start or time <= stop
    return inside and window.get("day", f"{began:%A}") == f"{began:%A}"


def spelled_windows(windows: list[Document]) -> str:
    return ", ".join(
        f"{window.get('day', 'daily')} {window.get('start')}–{window.get('stop')}" for window in windows
    )


def collection_switches(collection: ExaminedCollection) -> Iterator[Fault]:
    sharded, pending = collection.map.sharded, pending_moves(collection)
    severity: Severity = "problem" if pending else "warning"
    waits = pending or "It is not seen to need a move now."
    then = [hint("balancer wait", collection=collection.name)] if pending else []
    if not sharded.balanced_by_balancer and collection.lacks_key_index:
        yield Fault(
            kind="balancer-off",
            severity=severity,
            collection=collection.name,
            evidence=f"The collection is marked noBalance, and its shard key has no index. {waits}",
            cause="The server turns balancing off for a collection whose key has no index, also after "
            "someone has turned it on.",
            remedy="Build the index first, and then turn it on.",
            commands=[
                repair_command("index-differs", collection=collection.name),
                hint("balancer on", collection=collection.name),
                *then,
            ],
        )
    elif not sharded.balanced_by_balancer:
        yield Fault(
            kind="balancer-off",
            severity=severity,
            collection=collection.name,
            evidence=f"The collection is marked noBalance. {waits}",
            cause="Balancing was turned off for this collection, so the balancer passes it over.",
            remedy="Turn it on, unless its chunks are placed by hand.",
            commands=[hint("balancer on", collection=collection.name), *then],
        )
    if not sharded.may_migrate:
        yield Fault(
            kind="migrations-off",
            severity=severity,
            collection=collection.name,
            evidence=f"The collection is marked permitMigrations: false. {waits}",
            cause="setAllowMigrations forbade its migrations, so no chunk moves, even by hand.",
            remedy="Allow them again, unless a tool such as mongosync still needs them off.",
            commands=[repair_command("migrations-off", collection=collection.name), *then],
        )
    elif sharded.forbidding_flags and collection.namespace not in collection.catalog.copies:
        yield Fault(
            kind="migrations-off",
            severity="warning",
            collection=collection.name,
            evidence=f"The collection is marked allowMigrations: false. {waits}",
            cause="The server forbids migrations while it changes a collection, as in collMod or a refine.",
            remedy="If this stays, that change is stuck: look for it in $currentOp on the primary shard.",
        )


def unevenness(collection: ExaminedCollection, found: Sequence[Fault]) -> Iterator[Fault]:
    """`found` are the collection's other faults, which may already explain it."""
    catalog, kinds = collection.catalog, {fault.kind for fault in found}
    if collection.namespace in catalog.copies:
        return
    if not (pending := pending_moves(collection)):
        below = collection.is_uneven and collection.gap < collection.map.threshold_bytes
        if below and not kinds & {"jumbo", "zone-pinned"}:
            yield _below_threshold(collection)
    elif catalog.balancer.enabled and not window_is_shut(catalog):
        if kinds & {"jumbo", "balancer-off", "migrations-off"}:
            return
        failures = [move for move in collection.map.moves.failures if catalog.now - move["time"] < _RECENT]
        if len(failures) >= _KEEPS_FAILING:
            yield _failing(collection, pending, failures, found)
        elif collection.is_uneven or not collection.map.moves.last_success:  # Keeping up is its daily work.
            yield _at_work(collection, pending)


def _failing(
    collection: ExaminedCollection, pending: str, failures: list[Document], found: Sequence[Fault]
) -> Fault:
    last = failures[0]
    error = collection.map.moves.error
    causes = (fault for kind in _REFUSALS for fault in found if fault.kind == kind)
    # An index finding names only the first of its shards.
    known = next(
        (fault for fault in causes if fault.kind == "index-differs" or fault.shard in (None, last.get("to"))),
        None,
    )
    cause = _REFUSALS[known.kind] if known else "The shards give up each move"
    remedy = (
        f"Cure the {known.kind} finding."
        if known
        else 'Search the logs of both shards for "migrat" to see why.'
    )
    failing = Fault(
        kind="migrations-off",
        severity="problem",
        collection=collection.name,
        shard=last.get("to"),
        evidence=f"{pending} The last {counted(len(failures), 'move')} failed, the latest from "
        f"{last.get('from')} to {last.get('to')} at {last['time']:%H:%M} UTC.",
        quoted=[error] if error else [],
        cause=f"{cause}, so the balancer's moves keep failing.",
        remedy=f"{remedy} The balancer then tries again by itself.",
    )
    return following(failing, known, hint("balancer wait", collection=collection.name)) if known else failing


def _at_work(collection: ExaminedCollection, pending: str) -> Fault:
    last, windows = collection.map.moves.last_success, collection.catalog.windows
    moved = f"A chunk last moved at {last:%H:%M} UTC." if last else "No chunk has moved in the last day."
    window = (
        f" Its window is {spelled_windows(windows)}, by the config servers' own clock." if windows else ""
    )
    return Fault(
        kind="balancing",
        severity="note",
        collection=collection.name,
        evidence=f"{pending} {moved}{window}",
        cause="The balancer has work left here, and nothing was seen that stops it.",
        remedy="Wait for it.",
        commands=[hint("balancer wait", collection=collection.name)],
    )


def _below_threshold(collection: ExaminedCollection) -> Fault:
    name, remedy, commands = collection.name, "Nothing is broken: it evens out as it grows.", []
    smaller = max(1, sum(collection.bytes.values()) // len(collection.bytes) // _CHUNKS_PER_SHARD // MB)
    if len(collection.map.owners) == 1 and not collection.map.pinned:
        remedy += " To spread it now, which holds up its writes meanwhile:"
        unique = {"unique": True} if collection.map.sharded.unique else {}
        commands = [hint("shard", collection=name, key=collection.key.spelled(), **unique, presplit=True)]
    elif collection.gap >= THRESHOLD_IN_CHUNKS * smaller * MB:
        remedy += " To have the balancer act now, give it smaller chunks:"
        commands = [
            hint("balancer chunk-size", collection=name, size_mb=smaller),
            hint("balancer wait", collection=name),
        ]
    return Fault(
        kind="below-threshold",
        severity="note",
        collection=name,
        shard=collection.fullest,
        evidence=collection.spread,
        cause=f"The shards differ by {size(collection.gap)}, and the balancer acts only from "
        f"{size(collection.map.threshold_bytes)}, which is {THRESHOLD_IN_CHUNKS} chunk sizes.",
        remedy=remedy,
        commands=commands,
    )
