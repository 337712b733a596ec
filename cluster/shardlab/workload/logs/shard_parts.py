"""Which of a router's shapes a shard's pipeline is a part of.

A router rewrites a pipeline and sends the shards its first stages, and it turns a read of a view into a
pipeline on the collection beneath. The match is by structure, since the servers' clocks differ.
"""

from collections.abc import Iterable, Iterator

from shardlab.common.connections import Document
from shardlab.workload.operation import Operation, Shape

_READS = ("find", "aggregate", "count", "distinct")


def owners_of(part: Operation, routed: Iterable[Shape], on_shards: set[str]) -> list[Shape]:
    """The likeliest, or several that are equally so. `on_shards` are the collections that shards named."""
    fields, stages = set(_fields(part.filter)), _stages(part)
    ranked: dict[tuple[bool, int, bool, int], list[Shape]] = {}
    for shape in routed:
        whole = shape.examples[0]
        is_pipeline = shape.collection == part.collection and shape.kind == "aggregate"
        is_view = shape.collection not in on_shards and shape.kind in _READS
        own = set(_fields(whole.filter))
        if (is_pipeline or (is_view and whole.database == part.database)) and own <= fields:
            rank = (is_pipeline and own == fields, len(own), is_pipeline, len(stages & _stages(whole)))
            ranked.setdefault(rank, []).append(shape)
    return ranked[max(ranked)] if ranked else []


def _fields(query: Document) -> Iterator[str]:
    for name, value in query.items():
        if name in ("$and", "$or", "$nor"):
            yield from (field for clause in value for field in _fields(clause))
        elif not name.startswith("$"):
            yield name


def _stages(operation: Operation) -> set[str]:
    return {name for stage in operation.pipeline for name in stage}
