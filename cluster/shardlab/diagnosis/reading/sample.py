"""A random sample of one collection's shard key."""

from typing import Any, NamedTuple

from shardlab.common.connections import Client, Document
from shardlab.diagnosis.reading.catalog import ChunkMap, Place, place_of_values
from shardlab.diagnosis.reading.records import Records
from shardlab.keys.shard_key import key_expression
from shardlab.sharding.duplicate_ids import owned_documents
from shardlab.sharding.sampling import sampled

KEY_SAMPLE = 500


class SampledKey(NamedTuple):
    id: Any
    values: list[Any]  # Of the key's fields, before hashing.
    place: Place
    chunk: int


def sample_keys(client: Client, chunks: ChunkMap) -> list[SampledKey]:
    key = chunks.sharded.stored_key
    row = {"values": key_expression((name, 1) for name in key.fields), "place": key_expression(key)}
    pipeline: list[Document] = [{"$sample": {"size": KEY_SAMPLE}}, {"$project": row}]
    stored = owned_documents(client, chunks.sharded.stored_as)
    rows = sampled(stored, pipeline, **Records.of(client, chunks.sharded).options)
    places = (place_of_values(row["place"]) for row in rows)
    return [
        SampledKey(row["_id"], row["values"], place, chunks.chunk_at(place))
        for row, place in zip(rows, places, strict=True)
    ]
