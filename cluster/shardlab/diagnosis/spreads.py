"""Each collection's data, work and chunks, as the result shows them."""

from collections import Counter
from collections.abc import Mapping
from itertools import groupby

from shardlab.common.connections import Namespace
from shardlab.common.extended_json import spell
from shardlab.diagnosis.reading.activity import RecentWork
from shardlab.diagnosis.reading.counters import Counters
from shardlab.diagnosis.results import ChunkRun, CollectionSpread
from shardlab.diagnosis.subject import ExaminedCollection


def spread_of(
    name: Namespace,
    sharded: ExaminedCollection | None,
    held: Mapping[str, Counters],
    activity: RecentWork,
    modelled: Mapping[str, float],
) -> CollectionSpread:
    rates = activity.intervals[-1].get(name, {}) if activity.intervals else {}
    return CollectionSpread(
        collection=str(name),
        key=sharded.key.document() if sharded else None,
        bytes={shard: counters.owned_bytes for shard, counters in held.items()},
        operations_per_second={shard: round(rate.operations, 1) for shard, rate in rates.items()},
        busy={shard: round(rate.busy, 4) for shard, rate in rates.items()},
        modelled_work={shard: round(share, 4) for shard, share in modelled.items()},
        sampled=len(sharded.sample) if sharded else 0,
        runs=_runs(sharded) if sharded else [],
    )


def _runs(collection: ExaminedCollection) -> list[ChunkRun]:
    chunks = collection.map.chunks
    weights = Counter(row.chunk for row in collection.sample) or Counter(range(len(chunks)))
    total, runs = weights.total(), []
    for (shard, jumbo), run in groupby(enumerate(chunks), key=lambda pair: (pair[1].shard, pair[1].jumbo)):
        places = [place for place, _ in run]
        share = sum(weights[place] for place in places) / total
        runs.append(ChunkRun(shard, len(places), round(share, 4), jumbo, spell(chunks[places[0]].min)))
    return runs
