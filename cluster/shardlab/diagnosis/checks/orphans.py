"""Copies that migrations left behind, and that a shard has still to delete."""

from collections.abc import Iterator

from shardlab.common.wording import counted
from shardlab.diagnosis.reading.counters import read_counters
from shardlab.diagnosis.remedies import repair_command
from shardlab.diagnosis.results import Fault
from shardlab.diagnosis.subject import ExaminedCollection

# Fresh orphans are in order. They get a note only after a move by hand, and if they are enough to puzzle
# someone who then counts.
_NOTICEABLE = 0.1


def orphan_faults(collection: ExaminedCollection) -> Iterator[Fault]:
    moves = collection.map.moves
    for shard, held in sorted((collection.counters | (collection.census or {})).items()):
        expected = moves.given[shard] + moves.unfinished[shard] * collection.most_documents_in_a_move
        if held.orphans > expected and (overdue := _overdue(collection, shard, held.orphans - expected)):
            yield overdue
        elif shard in moves.by_hand and held.orphans and held.orphans >= _NOTICEABLE * collection.documents:
            yield _waiting(collection, shard, held.orphans)


def _waiting(collection: ExaminedCollection, shard: str, orphans: int) -> Fault:
    is_lab = collection.shards.lab is not None
    minutes = collection.catalog.orphan_delay.seconds // 60
    return Fault(
        kind="orphans",
        severity="note",
        collection=collection.name,
        shard=shard,
        evidence=f"{shard} has {counted(orphans, 'orphan')}. They take disk and swell estimated counts.",
        cause="A shard keeps its copy of a moved chunk for a while, for queries that still read it.",
        remedy=f"Nothing is broken: by default their deletion starts {minutes} minutes after the move."
        + (" In the lab, to delete them now:" if is_lab else ""),
        commands=[repair_command("orphans", collection=collection.name, shard=shard)] if is_lab else [],
    )


def _overdue(collection: ExaminedCollection, shard: str, overdue: int) -> Fault | None:
    """Nothing if their number has changed since the first reading: then the shard is at work on them."""
    was = (collection.census or collection.counters)[shard].orphans
    now = (
        collection.census_now()
        if collection.census
        else read_counters(collection.client, collection.namespace)
    )
    if shard not in now or now[shard].orphans != was:
        return None
    return Fault(
        kind="orphans",
        severity="problem" if overdue >= _NOTICEABLE * collection.documents else "warning",
        collection=collection.name,
        shard=shard,
        evidence=f"{shard} has {counted(overdue, 'orphan')} more than recent migrations explain, and they "
        "are not getting fewer.",
        cause="The shard is not deleting what migrations left: an old cursor holds it up, it is busy with "
        "another collection's, or it is set to wait longer or not to delete.",
        remedy="`repair` checks the shard's settings and holds an election there, which ends old cursors and "
        "schedules the deletions again. It holds up writes for some seconds.",
        commands=[repair_command("orphans", collection=collection.name, shard=shard)],
    )
