"""A key that sends new documents to one end of its range."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise
from typing import Any

from shardlab.advisor.inputs.arrival import spans_a_history
from shardlab.common.connections import Document
from shardlab.diagnosis.remedies import NEW_KEY
from shardlab.diagnosis.results import Fault, Severity
from shardlab.diagnosis.subject import ExaminedCollection
from shardlab.keys.fields import field_value
from shardlab.keys.indexes import SIMPLE_COLLATION
from shardlab.keys.order import sort_key
from shardlab.keys.profile import Trend, trend, trend_of_pairs
from shardlab.keys.times import moment
from shardlab.workload.operation import Workload

# Fewer documents show no trend.
ENOUGH = 20
_NEARLY_ALL = 0.9
_MOST_COUNTED = 10_000
_DORMANT = timedelta(days=30)


@dataclass
class KeyEnds:
    """The ends of a growing collection's key at one moment, to see whether new documents pass them."""

    collection: ExaminedCollection
    documents: int
    ends: dict[Trend, list[Any]]

    @classmethod
    def read(cls, collection: ExaminedCollection) -> "KeyEnds":
        fields, ends = collection.map.sharded.stored_key.fields, {}
        directions: dict[Trend, int] = {"rises": -1, "falls": 1}
        for direction, order in directions.items():
            for last in collection.records.find(
                projection=dict.fromkeys(fields, 1),
                sort=dict.fromkeys(fields, order),
                hint=collection.key_index.name,
                collation=SIMPLE_COLLATION,
                limit=1,
            ):
                ends[direction] = [field_value(last, name) for name in fields]
        return cls(collection, _estimated(collection), ends)

    def passed(self) -> Iterator[Fault]:
        records, fields = self.collection.records, self.collection.map.sharded.stored_key.fields
        added = min(_MOST_COUNTED, _estimated(self.collection) - self.documents)
        for direction, end in self.ends.items() if added >= ENOUGH else ():
            for at, name in enumerate(fields):
                beyond: Document = {
                    field: {"$eq": value} for field, value in zip(fields[:at], end, strict=False)
                }
                beyond[name] = {"$gt" if direction == "rises" else "$lt": end[at]}
                if records.count(beyond, added, collation=SIMPLE_COLLATION) >= _NEARLY_ALL * added:
                    evidence = (
                        f"Of {added:,} documents that came while it was watched, "
                        "nearly all passed the end of the key."
                    )
                    yield _fault(self.collection, at, direction, evidence, "problem")
                    return


def _estimated(collection: ExaminedCollection) -> int:
    return int(collection.records.command("count")["n"])


def rising_faults(collection: ExaminedCollection, workload: Workload | None) -> Iterator[Fault]:
    """From the documents that are there, and from those that a workload shows being inserted."""
    sample, is_inserted_into = (
        collection.sample,
        _is_inserted_into(collection.name, workload) if workload else None,
    )
    if len(sample) < ENOUGH or is_inserted_into is False or (at := _deciding_field(collection)) is None:
        return
    field = collection.key.fields[at]
    # With few values, such as one day's, the inserts show no order, and the stored documents must tell.
    if workload and len(set(inserted := _inserted(collection.name, field, workload))) >= ENOUGH:
        if direction := trend(inserted):
            yield _fault(collection, at, direction, f"It {direction} over the workload's inserts.", "problem")
        return
    is_clock = sum(moment(row.values[at]) is not None for row in sample) >= _NEARLY_ALL * len(sample)
    # A field with few values is a group, such as a tenant, and groups are often loaded one by one.
    if not is_clock and len({row.place[at] for row in sample}) < _NEARLY_ALL * len(sample):
        return
    dated = sorted((time, sort_key(row.id), row.place[at]) for row in sample if (time := moment(row.id)))
    if len(dated) >= _NEARLY_ALL * len(sample):
        direction, ordered_by = trend([place for _, _, place in dated]), "the times in their _id"
    else:
        dated, direction, ordered_by = [], _by_storage(collection, at), "the order in which shards store them"
    if not direction:
        return
    made = [time for time, _, _ in dated]
    evidence = f"In {len(sample):,} sampled documents, it {direction} with {ordered_by}."
    severity: Severity = "problem" if is_clock or is_inserted_into else "warning"
    if made and collection.catalog.now - made[-1] > _DORMANT and not is_inserted_into:
        severity, evidence = "warning", f"{evidence} None of them is from the last {_DORMANT.days} days."
    if not is_clock and not spans_a_history(made):
        if collection.map.sharded.time_series:  # Its sources' first buckets are made one after another.
            return
        severity = "note"
        evidence += " That matters only if later documents go on so: one load in key order looks the same."
    yield _fault(collection, at, direction, evidence, severity)


def _inserted(name: str, field: str, workload: Workload) -> list[Any]:
    """The field's values in order of arrival, where the workload has the documents."""
    shapes = (shape for shape in workload.shapes if (shape.collection, shape.kind) == (name, "insert"))
    examples = next((shape.examples for shape in shapes if shape.has_values), [])
    values = (field_value(example.document or {}, field) for example in examples)
    return [sort_key(value) for value in values if value is not None]


def _is_inserted_into(name: str, workload: Workload) -> bool | None:
    """A log of slow operations alone cannot show that there are no inserts."""
    shapes = [shape for shape in workload.shapes if shape.collection == name]
    if any(shape.kind == "insert" or shape.examples[0].upsert for shape in shapes):
        return True
    return False if shapes and workload.is_complete else None


def _deciding_field(collection: ExaminedCollection) -> int | None:
    """The first whose value varies, unless that one is hashed."""
    for at, (_, kind) in enumerate(collection.key.parts):
        if Counter(row.place[at] for row in collection.sample).most_common(1)[0][1] < _NEARLY_ALL * len(
            collection.sample
        ):
            return None if kind == "hashed" else at
    return None


def _by_storage(collection: ExaminedCollection, at: int) -> Trend | None:
    """Only within a chunk, since a migration keeps the order inside a chunk but not between chunks."""
    rows = {sort_key(row.id): row for row in collection.sample}
    wanted = {"_id": {"$in": [row.id for row in rows.values()]}}
    chunks: dict[int, list[tuple[int, Any]]] = {}
    for stored in collection.records.find(filter=wanted, projection={"_id": 1}, showRecordId=True):
        # A clustered collection is stored in the order of _id, and has no number.
        if isinstance(stored["$recordId"], int) and (row := rows.get(sort_key(stored["_id"]))):
            chunks.setdefault(row.chunk, []).append((stored["$recordId"], row.place[at]))
    return trend_of_pairs((a[1], b[1]) for stored in chunks.values() for a, b in pairwise(sorted(stored)))


def _fault(
    collection: ExaminedCollection, at: int, direction: Trend, evidence: str, severity: Severity
) -> Fault:
    chunks, field = collection.map, collection.key.fields[at]
    ends = [row.chunk for row in collection.sample] or [0, len(chunks.chunks) - 1]
    return Fault(
        kind="rising-key",
        severity=severity,
        collection=collection.name,
        shard=chunks.chunks[max(ends) if direction == "rises" else min(ends)].shard,
        evidence=f"The key is {collection.key}. {evidence}",
        cause=f"{field} {direction} as documents arrive, so new ones all go to the chunk at one end, and "
        "one shard takes every insert however even the data looks.",
        remedy=NEW_KEY,
    )
