"""Documents that were written straight to a shard which does not own their range.

mongos hides them, but `explain` tells how many each shard skipped. A shard counts the orphans that it
has to delete, so any others were never moved there.
"""

import random
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from shardlab.common.connections import Document
from shardlab.common.hints import hint
from shardlab.common.wording import counted
from shardlab.diagnosis.attempts import CannotCheck
from shardlab.diagnosis.reading.counters import Counters
from shardlab.diagnosis.results import Fault
from shardlab.diagnosis.scripts import NEEDS_SHARD_URI, collection_in, connect_to_shard, script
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
    probes = _reads_whole(collection) or not any(each.orphans for each in collection.counters.values())
    if found := _foreign(collection, (collection.census or {}) | collection.counters, probes=probes):
        # A second look, which counts only if no migration was under way.
        before = collection.census_now()
        found &= _foreign(collection, before, probes=probes)
        chunks = list_chunks(collection.client, collection.namespace)
        if _orphans(collection.census_now()) != _orphans(before) or chunks != collection.map.chunks:
            raise CannotCheck(_MOVED)
    for shard, count in sorted(found.items()):
        yield _misplaced(collection, shard, count)
    if len(collection.map.owners) > 1 and not probes:
        raise CannotCheck("Telling them from the orphans that wait there takes a scan: add --thorough.")


def _foreign(collection: ExaminedCollection, counters: dict[str, Counters], *, probes: bool) -> Counter[str]:
    """No query reaches a shard that owns no chunk, so there only its own count tells."""
    owners = collection.map.owners
    outside = Counter(
        {shard: each.owned_documents for shard, each in counters.items() if shard not in owners}
    )
    skipped = _skipped(collection) if probes and len(owners) > 1 else Counter()
    return outside + (skipped - _orphans(counters))


def _orphans(counters: dict[str, Counters]) -> Counter[str]:
    return Counter({shard: each.orphans for shard, each in counters.items()})


def _reads_whole(collection: ExaminedCollection) -> bool:
    return collection.thorough or sum(each.documents for each in collection.counters.values()) <= READ_WHOLE


def _ranges(collection: ExaminedCollection) -> list[tuple[Document, Document]]:
    runs = (list(run) for _, run in groupby(collection.map.chunks, key=lambda chunk: chunk.shard))
    return [(run[0].min, run[-1].max) for run in runs]


def _skipped(collection: ExaminedCollection) -> Counter[str]:
    """Asked for one document of a range, its owner stops at once, and any other shard skips all it has."""
    ranges = _ranges(collection)
    if _reads_whole(collection):
        queries = [collection.in_key_order(ranges[0][0], ranges[-1][1])]
    else:
        if len(ranges) > RANGES_PROBED:  # A missing key goes to the first, and a rising one to the last.
            chosen = random.Random(str(collection.catalog.now))  # The same for the second look.
            ranges = [ranges[0], *chosen.sample(ranges[1:-1], RANGES_PROBED - 2), ranges[-1]]
        queries = [collection.in_key_order(lower, upper) | {"limit": 1} for lower, upper in ranges]
    skipped: Counter[str] = Counter()
    for query in queries:
        explained = collection.stored.database.command("explain", query, verbosity="executionStats")
        for shard in explained["executionStats"]["executionStages"]["shards"]:
            stage = shard["executionStages"]
            while "chunkSkips" not in stage:
                if (stage := stage.get("inputStage")) is None:
                    raise CannotCheck("This server's explain does not say what a shard skipped.")
            skipped[shard["shardName"]] += stage["chunkSkips"]
    return skipped


def _misplaced(collection: ExaminedCollection, shard: str, count: int) -> Fault:
    sharded, name = collection.map.sharded, collection.name
    kept = sharded.namespace._replace(collection=f"{sharded.namespace.collection}_conflicts")
    rewrite = f"""
        direct, routed = {collection_in(sharded.stored_as, "shard")}, {collection_in(sharded.stored_as)}
        assert not shard.config.rangeDeletions.find_one({{'nss': routed.full_name}}), 'Orphans must go first'
        entry = client.config.collections.find_one({{'_id': routed.full_name}})
        chunks = list(client.config.chunks.find({{'uuid': entry['uuid']}}))
        rest = dict.fromkeys({collection.key_index.fields!r}, bson.MinKey())
        ranges = [{{end: rest | each[end] for end in ('min', 'max')}}
                  for each in chunks if each['shard'] != {shard!r}]
        owns_none = len(ranges) == len(chunks)
        for bounds in [{{}}] if owns_none else ranges:
            for document in direct.find(hint=None if owns_none else {collection.key_index.name!r}, **bounds):
                try:
                    routed.insert_one(document)
                except pymongo.errors.DuplicateKeyError:
                    {collection_in(kept)}.insert_one({{'document': document}})
                direct.delete_one({{'_id': {{'$eq': document['_id']}}}})
    """
    connect = connect_to_shard(shard, collection.lab)
    commands = [script("import bson, pymongo", connect, rewrite)]
    if sharded.balanced_by_balancer:
        commands = [hint("balancer off", collection=name), *commands, hint("balancer on", collection=name)]
    return Fault(
        kind="misplaced-documents",
        severity="problem",
        collection=name,
        shard=shard,
        evidence=f"{shard} has {'' if reads_every_range(collection) else 'at least '}"
        f"{counted(count, 'document')} in ranges that it does not own, beyond any that migrations left.",
        cause="They were written straight to the shard, not through mongos, so no query finds them.",
        remedy="Point every client at mongos. Then, with no migration running, insert them again through "
        f"mongos and delete them on the shard. One whose _id is taken goes to {kept}."
        + ("" if collection.lab else NEEDS_SHARD_URI),
        commands=commands,
    )
