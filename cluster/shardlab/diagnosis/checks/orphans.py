"""Copies that migrations left behind, and that a shard has still to delete."""

from collections.abc import Iterator
from datetime import timedelta

from shardlab.common.wording import counted
from shardlab.diagnosis.attempts import CannotCheck
from shardlab.diagnosis.reading.counters import read_counters
from shardlab.diagnosis.results import Fault
from shardlab.diagnosis.scripts import NEEDS_SHARD_URI, connect_to_shard, script
from shardlab.diagnosis.subject import ExaminedCollection
from shardlab.sharding.distribution import Distribution, distribution

# Fresh orphans are in order. They get a note only if they are enough to puzzle someone who counts.
_NOTICEABLE = 0.1
_TIME_TO_DELETE = timedelta(minutes=15)


def orphan_faults(collection: ExaminedCollection, spread: Distribution | None) -> Iterator[Fault]:
    catalog, moves = collection.catalog, collection.map.moves
    # The default of orphanCleanupDelaySecs, which mongos cannot read.
    delay = timedelta(minutes=60 if catalog.version >= (8, 2) else 15)
    shares = spread.shards if spread else []
    counts = {each.shard: each.orphans for each in shares} | {
        s: c.orphans for s, c in collection.counters.items()
    }
    for shard, orphans in counts.items():
        last = moves.last_by_shard.get(shard)
        if orphans <= 0:
            continue
        if last and catalog.now - last < delay + _TIME_TO_DELETE:
            if orphans >= _NOTICEABLE * collection.documents:
                yield _waiting(collection, shard, orphans, f"{last + delay:%H:%M} UTC")
        elif _orphans_now(collection, shard) >= orphans:  # Otherwise they are being deleted.
            since = f"since {last:%H:%M} UTC" if last else "for over a day"
            yield _stuck(collection, shard, orphans, since, is_problem=last is None)
    if spread is None and len(collection.map.owners) < len(catalog.shards):
        raise CannotCheck("The shards that own none of its chunks could not be asked.")


def _orphans_now(collection: ExaminedCollection, shard: str) -> int:
    if shard in collection.counters:
        now = read_counters(collection.client, collection.namespace)
        return now[shard].orphans if shard in now else 0
    shares = distribution(collection.client, collection.namespace).shards
    return sum(each.orphans for each in shares if each.shard == shard)


def _waiting(collection: ExaminedCollection, shard: str, orphans: int, due: str) -> Fault:
    return Fault(
        kind="orphans",
        severity="note",
        collection=collection.name,
        shard=shard,
        evidence=f"{shard} has {counted(orphans, 'orphan')}. They take disk and swell estimated counts.",
        cause="A shard keeps its copy of a moved chunk for a while, for queries that still read it.",
        remedy=f"Nothing is broken yet: by default they go at about {due}."
        + (" In the lab, to delete them now:" if collection.lab else ""),
        commands=_delete_in_lab(collection.lab, shard) if collection.lab else [],
    )


def _stuck(
    collection: ExaminedCollection, shard: str, orphans: int, since: str, *, is_problem: bool
) -> Fault:
    restart = """
        shard.admin.command('setParameter', disableResumableRangeDeleter=False)
        shard.admin.command('replSetStepDown', 60)
    """
    lab = collection.lab
    return Fault(
        kind="orphans",
        severity="problem" if is_problem else "warning",
        collection=collection.name,
        shard=shard,
        evidence=f"{shard} has {counted(orphans, 'orphan')}, and they are not getting fewer. "
        "It has taken part in "
        f"no migration of this collection {since}.",
        cause="The shard is not deleting what migrations left: an old cursor holds it up, it is busy with "
        "another collection's, or it is set to wait longer or not to delete.",
        remedy="On the shard, check orphanCleanupDelaySecs and disableResumableRangeDeleter. "
        "An election there "
        "ends old cursors and schedules the deletions again; it holds up writes for some seconds."
        + ("" if lab else NEEDS_SHARD_URI),
        commands=_delete_in_lab(lab, shard) if lab else [script(connect_to_shard(shard, None), restart)],
    )


def _delete_in_lab(lab: str, shard: str) -> list[str]:
    delete = f"""
        from shardlab import Cluster
        from shardlab.lifecycle.scaling import delete_orphans_now
        delete_orphans_now(Cluster.attach({lab!r}).state, {shard!r})
    """
    return [script(delete)]
