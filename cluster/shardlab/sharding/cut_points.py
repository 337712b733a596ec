"""Where to cut a key's range so that each part holds about the same, judged by the documents themselves."""

from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate, groupby, pairwise
from math import sqrt
from typing import NamedTuple

from shardlab.common.connections import Client, Document, Namespace
from shardlab.keys.bounds import hash_bounds
from shardlab.keys.cuts import even_cuts
from shardlab.keys.order import sort_key
from shardlab.keys.shard_key import ShardKey, key_expression
from shardlab.sharding.sampling import sampled, with_any_date

_SAMPLE = 50_000
# A slice swallows every document that ties with its last, so we ask for small slices and join them here.
_SLICES_PER_PART = 25
# By how much a part may exceed the best that is possible, besides chance, and still count as even.
_TOLERANCE = 0.1


class EvenCut(NamedTuple):
    bounds: list[Document]
    shares: list[float]  # Of the documents, in each of the parts. There is one more part than bounds.


class _Slice(NamedTuple):
    """Documents that are neighbours in the key's order."""

    start: list[object]
    documents: int
    bytes: float


def even_cut(client: Client, namespace: Namespace, key: ShardKey, parts: int) -> EvenCut:
    """Cuts the documents into `parts` of about equal count.

    There are fewer if the key has too few values, and one for an empty collection under a ranged key.
    A key that starts hashed gets equal ranges of hashes, unless a few frequent values make those uneven.
    """
    slices = _slices(client, namespace, key, parts)
    before = [0, *accumulate(piece.documents for piece in slices)]
    starts, total = even_cuts(before, parts), before[-1]
    counts = [before[end] - before[start] for start, end in pairwise([0, *starts, len(slices)])]
    bounds = [dict(zip(key.fields, slices[start].start, strict=True)) for start in starts]
    if key.starts_hashed:
        equal = hash_bounds(key, parts)
        in_equal = _counts_between(slices, equal)
        if is_about(max(in_equal), max(counts)):
            bounds, counts = equal, in_equal
    return EvenCut(bounds, [count / total if total else 1 / len(counts) for count in counts])


def shared_cut(client: Client, fields: Mapping[Namespace, str], parts: int) -> list[object]:
    """Values that cut several collections alike, each by its own field, into `parts` of about equal bytes."""
    slices = [
        piece
        for namespace, field in fields.items()
        for piece in _slices(client, namespace, ShardKey(((field, 1),)), parts)
    ]
    slices.sort(key=lambda piece: sort_key(piece.start))
    by_value = [list(same) for _, same in groupby(slices, lambda piece: sort_key(piece.start))]
    before = [0, *accumulate(sum(piece.bytes for piece in same) for same in by_value)]
    return [by_value[start][0].start[0] for start in even_cuts(before, parts)]


def is_about(count: float, best: float) -> bool:
    """Whether a part with `count` documents is as good as one with `best`."""
    return count <= (1 + _TOLERANCE) * best + 3 * sqrt(best)


def _slices(client: Client, namespace: Namespace, key: ShardKey, parts: int) -> list[_Slice]:
    """In key order. A large collection is sampled: `documents` then counts the sample, `bytes` the whole."""
    documents = with_any_date(namespace.on(client))
    total = documents.estimated_document_count()
    # The server answers a $sample of a twentieth or more by reading everything.
    is_sampled = total > 20 * _SAMPLE
    pipeline: list[Document] = [{"$sample": {"size": _SAMPLE}}] if is_sampled else []
    place = {"$concatArrays": [key_expression(key.parts)]}
    sums = {"documents": {"$sum": 1}, "bytes": {"$sum": "$bytes"}}
    pipeline += [
        {"$project": {"_id": 0, "place": place, "bytes": {"$bsonSize": "$$ROOT"}}},
        {"$bucketAuto": {"groupBy": "$place", "buckets": parts * _SLICES_PER_PART, "output": sums}},
    ]
    scale = total / _SAMPLE if is_sampled else 1
    return [
        _Slice(row["_id"]["min"], row["documents"], row["bytes"] * scale)
        for row in sampled(documents, pipeline)
    ]


def _counts_between(slices: list[_Slice], bounds: list[Document]) -> list[int]:
    places = [sort_key(list(bound.values())) for bound in bounds]
    counts = [0] * (len(bounds) + 1)
    for piece in slices:
        counts[bisect_right(places, sort_key(piece.start))] += piece.documents
    return counts
