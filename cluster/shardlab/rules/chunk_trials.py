"""Trials of the rules about chunks, and where documents lie."""

from itertools import pairwise

from bson import MaxKey, MinKey
from pymongo.errors import OperationFailure

from shardlab.common.connections import Document
from shardlab.common.wording import counted
from shardlab.rules.context import (
    UNAUTHORIZED,
    Bench,
    Observation,
    Untestable,
    answer,
    by_shard,
    refusal_code,
)
from shardlab.sharding.catalog import primary_shard
from shardlab.sharding.chunks import list_chunks, move_range, split_at
from shardlab.sharding.zones import add_shard_to_zone, pin_range

_GROWTH_MB = 5


def growing_chunk(bench: Bench) -> Observation:
    namespace = bench.with_small_chunks("growing", "k:1")
    bench.fill(namespace, _GROWTH_MB, lambda n: {"k": n})
    grown = list_chunks(bench.client, namespace)
    elsewhere = next(shard for shard in bench.shards if shard != grown[0].shard)
    move_range(bench.client, namespace, grown[0].min, None, elsewhere, is_lab=True)
    moved = list_chunks(bench.client, namespace)
    return Observation(
        len(grown) > 1,
        f"With a chunk size of 1 MB, {_GROWTH_MB} MB lay in {counted(len(grown), 'chunk')}. "
        f"A migration then made {len(moved)}.",
        {"chunks_after_growth": len(grown), "chunks_after_move": len(moved)},
    )


def chunks_tile_the_key(bench: Bench) -> Observation:
    namespace = bench.sharded("tiled", "k:1", [{"k": 25}, {"k": 50}])
    documents = namespace.on(bench.client)
    documents.insert_many({"k": n} for n in range(100))
    split_at(bench.client, namespace, {"k": 75})
    chunks = list_chunks(bench.client, namespace)
    edges = [{"k": MinKey()}, *(edge for chunk in chunks for edge in (chunk.min, chunk.max)), {"k": MaxKey()}]
    seams = sum(lower != upper for lower, upper in list(pairwise(edges))[::2])
    found = [
        document["k"]
        for chunk in chunks
        for document in documents.find({"$expr": _within(chunk.min["k"], chunk.max["k"])})
    ]
    once = sum(found.count(n) == 1 for n in range(100))
    return Observation(
        seams == 0 and once == 100,
        f"After splits and moves, {len(chunks)} chunks had {seams} gaps or overlaps, "
        f"and {once} of 100 documents were in exactly one.",
        {"chunks": len(chunks), "gaps_or_overlaps": seams, "in_exactly_one": once},
    )


def _within(lower: object, upper: object) -> Document:
    return {"$and": [{"$gte": ["$k", lower]}, {"$lt": ["$k", upper]}]}


def one_frequent_value(bench: Bench) -> Observation:
    """Cuts the value's chunk as narrow as it can be, and then asks the server to split and to move it."""
    namespace = bench.with_small_chunks("frequent", "centre:1")
    bench.fill(namespace, 3, lambda n: {"centre": 1})
    for edge in (1, 2):
        split_at(bench.client, namespace, {"centre": edge})
    chunk = list_chunks(bench.client, namespace)[1]
    elsewhere = next(shard for shard in bench.shards if shard != chunk.shard)
    split = refusal_code(lambda: bench.client.admin.command("split", str(namespace), find=chunk.min))
    move = refusal_code(
        lambda: move_range(bench.client, namespace, chunk.min, chunk.max, elsewhere, is_lab=True)
    )
    owned = bench.owned(namespace)
    return Observation(
        split is not None and sum(count > 0 for count in owned.values()) == 1,
        f"3 MB with one key value lay {by_shard(owned)} on the shards, in a 1 MB chunk. "
        f"Splitting it was {answer(split)}, and moving it {answer(move)}.",
        {"documents": owned, "split_error": split, "move_error": move},
    )


def direct_write(bench: Bench) -> Observation:
    if bench.connect is None:
        raise Untestable("shardlab writes straight to a shard only in a cluster that it started.")
    namespace = bench.sharded("direct", "k:hashed")
    try:
        with bench.connect(bench.shards[0]) as shard:
            namespace.on(shard).insert_many({"k": n} for n in range(100))
    except OperationFailure as error:
        if error.code != UNAUTHORIZED:
            raise
        happened = f"{bench.shards[0]} {answer(error.code)} the write: it takes directShardOperations."
        return Observation(False, happened, {"written": 0, "error": error.code})
    visible = len(list(namespace.on(bench.client).find()))
    return Observation(
        visible < 100,
        f"Of 100 documents written straight to {bench.shards[0]}, {visible} were visible through mongos.",
        {"written": 100, "visible": visible},
    )


def zoned_range(bench: Bench) -> Observation:
    primary = primary_shard(bench.client, bench.database)
    # Not the shard on which the collection would have started anyway.
    home = next(shard for shard in bench.shards if shard != primary)
    add_shard_to_zone(bench.client, home, bench.zone)
    pin_range(bench.client, bench.namespace("zoned"), {"k": 0}, {"k": 100}, bench.zone)
    namespace = bench.sharded("zoned", "k:1")
    namespace.on(bench.client).insert_many({"k": n} for n in range(100))
    owned = bench.owned(namespace)
    return Observation(
        owned[home] == 100,
        f"With their range in a zone (a tag) of {home}, {owned[home]} of 100 documents lay there.",
        {"zone_shard": home, "documents": owned},
    )
