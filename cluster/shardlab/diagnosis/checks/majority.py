"""A replica set whose majority lags behind its primary.

mongos shows no member's state. So the check reads from a shard, and then asks for a majority read that
is at least as new. The shard answers that only once most of its members have caught up.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pymongo
from bson import ObjectId
from pymongo.errors import PyMongoError

from shardlab.common.connections import Client, Document, Namespace
from shardlab.common.hints import hint
from shardlab.diagnosis.reading.catalog import ChunkMap, ClusterCatalog, place_of
from shardlab.diagnosis.reading.records import Records
from shardlab.diagnosis.results import Fault
from shardlab.keys.indexes import SIMPLE_COLLATION

_LAG_SECONDS = 5
_HASHES_TRIED = 200


class ShardProbe(NamedTuple):
    """A cheap query that mongos sends to one shard, or if it is not `is_aimed`, to others as well."""

    name: Namespace
    filter: Document
    is_aimed: bool = True


def shard_probes(
    catalog: ClusterCatalog, databases: Iterable[str], maps: Sequence[ChunkMap]
) -> dict[str, ShardProbe]:
    """A shard that has none holds nothing of these databases."""
    probes = {
        catalog.primaries[name]: ShardProbe(Namespace(name, "shardlab_absent"), {}) for name in databases
    }
    for chunks in maps:
        key = chunks.sharded.key
        if chunks.owners <= probes.keys() or chunks.sharded.time_series:
            continue
        for values in _key_values(chunks):
            query = {"_id": ObjectId()} | {
                name: {"$eq": value} for name, value in zip(key.fields, values, strict=True)
            }
            owner = chunks.chunks[chunks.chunk_at(place_of(key, values))].shard
            probes.setdefault(owner, ShardProbe(chunks.sharded.namespace, query))
    for chunks in maps:
        for owner in sorted(chunks.owners):
            probes.setdefault(owner, ShardProbe(chunks.sharded.namespace, {}, is_aimed=False))
    return probes


def _key_values(chunks: ChunkMap) -> Iterator[list[object]]:
    """Values from all over the key. A hash cannot be turned back, so some numbers are tried in its place."""
    hashed = chunks.sharded.key.hashed_field
    for chunk in {chunk.shard: chunk for chunk in chunks.chunks}.values():
        for number in range(_HASHES_TRIED if hashed else 1):
            yield [number if name == hashed else value for name, value in chunk.min.items()]


def majority_faults(client: Client, shard: str, probe: ShardProbe, lab: str | None) -> Iterator[Fault]:
    def read(concern: Document) -> Document:
        query = {"filter": probe.filter, "limit": 1, "singleBatch": True, "collation": SIMPLE_COLLATION}
        return Records(client, probe.name).command("find", **query, readConcern=concern)

    newest = read({"level": "local"})["operationTime"]
    try:
        with pymongo.timeout(_LAG_SECONDS):
            read({"level": "majority", "afterClusterTime": newest})
        return
    except PyMongoError as error:
        if not error.timeout:
            raise
    with pymongo.timeout(_LAG_SECONDS / 2):  # A shard that is slow in everything proves nothing.
        read({"level": "local", "afterClusterTime": newest})
    yield Fault(
        kind="majority-lag",
        severity="problem",
        shard=shard,
        evidence=f"After {_LAG_SECONDS} s, a majority of {shard} still lacked what its primary had written."
        + ("" if probe.is_aimed else f" It may also be another shard of {probe.name}."),
        cause="Its secondaries are down or behind, perhaps with an arbiter keeping the primary in office. "
        "Majority writes wait, and so does every migration and schema change.",
        remedy="Bring the secondaries back, or find what slows them: replSetGetStatus there shows each one.",
        commands=[hint("up")] if lab else [],
    )
