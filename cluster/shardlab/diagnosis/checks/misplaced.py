"""Documents on a shard that does not own their range.

mongos hides them, but `explain` tells how many each shard skipped. A shard counts the orphans that it
has to delete, so any others were never moved there.
"""

import random
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from shardlab.common.connections import Document
from shardlab.diagnosis.attempts import CannotCheck
from shardlab.diagnosis.checks.hidden import hidden_faults
from shardlab.diagnosis.reading.counters import Counters
from shardlab.diagnosis.results import Fault
from shardlab.diagnosis.subject import ExaminedCollection
from shardlab.sharding.chunks import list_chunks
from shardlab.sharding.duplicate_ids import READ_WHOLE

RANGES_PROBED = 12
_MOVED = "Chunks moved during the check. Run it again."


def reads_every_range(collection: ExaminedCollection) -> bool:
    return _reads_whole(collection) or len(_ranges(collection)) <= RANGES_PROBED


def misplaced_faults(collection: ExaminedCollection) -> Iterator[Fault]:
    if collection.counters.keys() != collection.map.owners:
        raise CannotCheck(_MOVED)
    # A probe would read all the orphans in its range.
    probes = _reads_whole(collection) or not any(held.orphans for held in collection.counters.values())
    if found := _foreign(collection, (collection.census or {}) | collection.counters, probes=probes):
        # A second look, which counts only if no migration was under way.
        before = collection.census_now()
        found &= _foreign(collection, before, probes=probes)
        chunks = list_chunks(collection.client, collection.namespace)
        if _orphans(collection.census_now()) != _orphans(before) or chunks != collection.map.chunks:
            raise CannotCheck(_MOVED)
    for shard, count in sorted(found.items()):
        yield from hidden_faults(
            collection.shards,
            collection.namespace,
            shard,
            count,
            "in ranges that it does not own, beyond the orphans that it knows of",
            is_fast_count=shard not in collection.map.owners,
        )
    if len(collection.map.owners) > 1 and not probes:
        raise CannotCheck("Telling them from the orphans that wait there takes a scan: add --thorough.")


def _foreign(collection: ExaminedCollection, counters: dict[str, Counters], *, probes: bool) -> Counter[str]:
    """No query reaches a shard that owns no chunk, so there only its own count tells."""
    owners = collection.map.owners
    outside = Counter(
        {shard: held.owned_documents for shard, held in counters.items() if shard not in owners}
    )
    skipped = _skipped(collection) if probes and len(owners) > 1 else Counter()
    return outside + (skipped - _orphans(counters))


def _orphans(counters: dict[str, Counters]) -> Counter[str]:
    return Counter({shard: held.orphans for shard, held in counters.items()})


def _reads_whole(collection: ExaminedCollection) -> bool:
    return collection.thorough or sum(held.documents for held in collection.counters.values()) <= READ_WHOLE


def _ranges(collection: ExaminedCollection) -> list[tuple[Document, Document]]:
    runs = (list(run) for _, run in groupby(collection.map.chunks, key=lambda chunk: chunk.shard))
    return [(run[0].min, run[-1].max) for run in runs]


def _skipped(collection: ExaminedCollection) -> Counter[str]:
    """Asked for one document of a range, its owner stops at once, and any other shard skips all it has."""
    ranges = _ranges(collection)
    queries: list[Document]
    if _reads_whole(collection) and collection.lacks_key_index:
        queries = [{"projection": {"_id": 1}}]
    elif _reads_whole(collection):
        queries = [collection.in_key_order(ranges[0][0], ranges[-1][1])]
    else:
        if len(ranges) > RANGES_PROBED:  # A missing key goes to the first, and a rising one to the last.
            chosen = random.Random(str(collection.catalog.now))  # The same for the second look.
            ranges = [ranges[0], *chosen.sample(ranges[1:-1], RANGES_PROBED - 2), ranges[-1]]
        queries = [collection.in_key_order(lower, upper) | {"limit": 1} for lower, upper in ranges]
    skipped: Counter[str] = Counter()
    for query in queries:
        for shard, explained in collection.records.explain_find(**query).items():
            stage = explained["executionStages"]
            while "chunkSkips" not in stage:
                if (stage := stage.get("inputStage")) is None:
                    raise CannotCheck("This server's explain does not say what a shard skipped.")
            skipped[shard] += stage["chunkSkips"]
    return skipped
