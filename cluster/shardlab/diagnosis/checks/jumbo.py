"""Values of the shard key that have too many documents to move, and so cannot be spread."""

from collections import Counter
from collections.abc import Iterator
from math import trunc
from typing import Any, NamedTuple

from shardlab.common.connections import Document
from shardlab.common.extended_json import spell
from shardlab.common.wording import counted, size
from shardlab.diagnosis.reading.catalog import Place, place_of
from shardlab.diagnosis.reading.sample import KEY_SAMPLE
from shardlab.diagnosis.remedies import NEW_KEY, repair_command
from shardlab.diagnosis.results import Fault
from shardlab.diagnosis.subject import ExaminedCollection
from shardlab.keys.fields import field_value
from shardlab.keys.indexes import SIMPLE_COLLATION
from shardlab.keys.shard_key import ShardKey, key_expression

_CANDIDATES = 3
# A value that is sampled less often can be there by chance.
_SEEN = 3
# A value with this share of the documents is sampled that often 19 times in 20.
SURE_SHARE = 6.3 / KEY_SAMPLE


class _Value(NamedTuple):
    values: list[Any]
    place: Place


def jumbo_faults(collection: ExaminedCollection) -> Iterator[Fault]:
    """Without a sample, it goes by the server's flags alone."""
    flagged = [chunk for chunk in collection.map.chunks if chunk.jumbo]
    flags = f"The server has flagged {counted(len(flagged), 'chunk') if flagged else 'no chunk yet'} as jumbo"
    if flagged and not collection.sample:
        yield _fault(collection, f"{flags}.", [], shard=flagged[0].shard)
    if not collection.sample:
        return
    most = collection.most_documents_in_a_move
    sampled = Counter(row.place for row in collection.sample)
    large = _too_large(collection, sampled, most) if collection.documents > most else []
    top, top_count = sampled.most_common(1)[0]
    if large:
        share = sampled[large[0].place] / len(collection.sample)
        evidence = (
            f"With the chunk size set to {size(collection.map.chunk_bytes)}, no range of over {most:,} "
            f"documents can move, and {counted(len(large), 'value')} of the key had more."
        )
        evidence += f" The largest has about {share:.0%} of the collection." if share >= 0.01 else ""
        evidence += f" {flags}."
        yield _fault(collection, evidence, large, is_problem=bool(flagged) or collection.is_uneven)
    elif flagged:
        yield _stale_flags(collection, flags)
    elif collection.is_uneven and top_count > max(len(collection.sample) / 2, 10 * _SEEN):
        value = next(_Value(row.values, top) for row in collection.sample if row.place == top)
        evidence = (
            f"{collection.spread} About {top_count / len(collection.sample):.0%} of the documents share one "
            f"value of the key, which will be too large to move at {most:,} documents."
        )
        yield _fault(collection, evidence, [value], is_problem=False)


def _too_large(collection: ExaminedCollection, sampled: Counter[Place], most: int) -> list[_Value]:
    """The sample only proposes. A count that stops at the limit decides."""
    values = {row.place: row.values for row in collection.sample}
    likely = max(_SEEN, most / 2 * len(collection.sample) / collection.documents)
    proposed = [
        _Value(values[place], place) for place, seen in sampled.most_common(_CANDIDATES) if seen >= likely
    ]
    if not collection.lacks_key_index:
        proposed += _first_in_flagged(collection)
    if collection.thorough:
        proposed += _counted_in_full(collection, most)
    key, distinct = collection.map.sharded.stored_key, {value.place: value for value in proposed}
    return [
        value
        for value in distinct.values()
        if collection.records.count(_filter(key, value.values), most + 1, collation=SIMPLE_COLLATION) > most
    ]


def _first_in_flagged(collection: ExaminedCollection) -> Iterator[_Value]:
    """The server flags a chunk when its first value alone is too large."""
    sharded = collection.map.sharded
    for chunk in [chunk for chunk in collection.map.chunks if chunk.jumbo][:_CANDIDATES]:
        query = collection.in_key_order(chunk.min, chunk.max) | {"limit": 1}
        query["projection"] = dict.fromkeys(sharded.stored_key.fields, 1)
        for document in collection.records.find(**query):
            yield _value(
                sharded.stored_key, [field_value(document, name) for name in sharded.stored_key.fields]
            )


def _counted_in_full(collection: ExaminedCollection, most: int) -> Iterator[_Value]:
    key = collection.map.sharded.stored_key
    values = key_expression((name, 1) for name in key.fields)
    pipeline: list[Document] = [
        {
            "$group": {
                "_id": {"place": key_expression(key)},
                "count": {"$sum": 1},
                "values": {"$first": {"all": values}},
            }
        },
        {"$match": {"count": {"$gt": most}}},
        {"$sort": {"count": -1}},
        {"$limit": _CANDIDATES},
    ]
    for row in collection.records.aggregate(pipeline, collation=SIMPLE_COLLATION):
        yield _value(key, row["values"]["all"])


def _value(key: ShardKey, values: list[Any]) -> _Value:
    return _Value(values, place_of(key, values))


def _filter(key: ShardKey, values: list[Any]) -> Document:
    query: Document = {}
    for (name, kind), value in zip(key.parts, values, strict=True):
        query[name] = {"$eq": value}
        if kind == "hashed" and isinstance(value, float) and abs(value) < 2**53 and value % 1:
            whole = trunc(value)  # Floats are truncated before hashing.
            query[name] = {"$gte" if whole > 0 else "$gt": whole - (whole <= 0)}
            query[name] |= {"$lte" if whole < 0 else "$lt": whole + (whole >= 0)}
    return query


def _fault(
    collection: ExaminedCollection,
    evidence: str,
    large: list[_Value],
    *,
    is_problem: bool = True,
    shard: str | None = None,
) -> Fault:
    chunks = collection.map
    return Fault(
        kind="jumbo",
        severity="problem" if is_problem else "warning",
        collection=collection.name,
        shard=shard or chunks.chunks[chunks.chunk_at(large[0].place)].shard,
        evidence=evidence,
        quoted=[spell(dict(zip(collection.key.fields, value.values, strict=True))) for value in large],
        cause=f"Documents with one value of {collection.key} must share a chunk, so they stay on one shard.",
        remedy=NEW_KEY,
    )


def _stale_flags(collection: ExaminedCollection, flags: str) -> Fault:
    return Fault(
        kind="jumbo",
        severity="problem" if collection.is_uneven else "warning",
        collection=collection.name,
        shard=next(chunk.shard for chunk in collection.map.chunks if chunk.jumbo),
        evidence=f"{flags}, but no value was found that is too large now.",
        cause="The flag stays after a chunk has shrunk, and the balancer never moves a flagged chunk.",
        remedy="Clear the flags. The server sets one again if it still cannot move the chunk.",
        commands=[repair_command("jumbo", collection=collection.name)],
    )
