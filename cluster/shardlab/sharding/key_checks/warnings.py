"""What makes a possible shard key a poor one: measured on a sample, then judged by a pure function."""

from dataclasses import dataclass, field
from typing import Any

from bson import ObjectId

from shardlab.common.connections import Document, Documents
from shardlab.common.extended_json import spell
from shardlab.common.wording import counted
from shardlab.keys.fields import why_absent
from shardlab.keys.order import sort_key
from shardlab.keys.profile import DOMINANT_SHARE, KeyProfile, names_a_time, profile_of, scarcity
from shardlab.keys.shard_key import ShardKey, key_expression

SAMPLE = 10_000
# Fewer documents than this show neither a trend nor a frequent value.
_ENOUGH = 20


@dataclass(frozen=True)
class KeySample:
    documents: int = 0
    profile: KeyProfile | None = None
    absent: dict[str, str] = field(default_factory=dict)  # Fields with no value, each with advice.
    starts_with_object_id: bool = False


def key_warnings(key: ShardKey, sample: KeySample) -> list[str]:
    if sample.absent:
        return absences(sample)
    profile = sample.profile
    found = (
        profile and _crowding(key, profile, sample.documents),
        _hot_end(key, sample),
        profile and _truncation(key, profile),
    )
    return [warning for warning in found if warning]


def absences(sample: KeySample) -> list[str]:
    return [
        f"None of the {counted(sample.documents, 'document')} examined has a value for {name}, so all "
        f"count as null there, and the field cannot tell them apart. {advice}"
        for name, advice in sample.absent.items()
    ]


def why_it_cannot_spread(key: ShardKey, sample: KeySample) -> list[str]:
    """Those of the warnings that mean jumbo chunks, or a field that is probably misspelt."""
    crowding = sample.profile and _crowding(key, sample.profile, sample.documents)
    return absences(sample) or ([crowding] if crowding else [])


def _crowding(key: ShardKey, profile: KeyProfile, documents: int) -> str | None:
    cure, values = f"Add a field with many values, as in {key},_id:1.", profile.unhashed_cardinality
    if scarcity(values, documents):
        return (
            f"{key} has few values: {values} in {counted(documents, 'document')}. One value "
            f"cannot be split, so the data can use at most {counted(values, 'shard')}, and its "
            f"chunks will grow too big to move (jumbo). {cure}"
        )
    if documents >= _ENOUGH and profile.top_share >= DOMINANT_SHARE:
        return (
            f"{profile.top_share:.0%} of the documents share one value of the key, "
            f"{profile.top_value}. They cannot be split, and will become a jumbo chunk. {cure}"
        )
    return None


def _hot_end(key: ShardKey, sample: KeySample) -> str | None:
    if key.starts_hashed:
        return None
    first, measured = key.fields[0], sample.profile if sample.documents >= _ENOUGH else None
    if measured and (direction := measured.trend):
        cause = f"{first} {direction} as documents arrive"
    elif first == "_id" and (sample.starts_with_object_id or not sample.documents):
        cause = f"ObjectIds in {first} rise with time"
    elif not measured and names_a_time(first):
        cause = f"By its name {first} is a time, which only rises"
    else:
        return None
    return (
        f"{cause}, so every insert goes to the chunk at one end of the range: one hot shard, and endless "
        f"balancing. Use {first}:hashed, or put a field with many values before it."
    )


def _truncation(key: ShardKey, profile: KeyProfile) -> str | None:
    if profile.cardinality == profile.unhashed_cardinality:
        return None
    return (
        f"{key.hashed_field} holds floats, which are truncated before hashing: 2.1 and 2.9 share a hash. "
        f"Here {counted(profile.unhashed_cardinality, 'value')} of the key become {profile.cardinality:,}. "
        "Hash a whole number or a string instead."
    )


def profile_key(documents: Documents, key: ShardKey, time_field: str | None = None) -> KeySample:
    """Documents arrived in the order in which they are stored, or in a time series, that of their times."""
    row = {
        "_id": 0,
        "values": key_expression((name, 1) for name in key.fields),
        "place": key_expression(key.parts),
        "bytes": {"$bsonSize": "$$ROOT"},
        "time": f"${time_field}" if time_field else {"$literal": None},
    }
    # $sample would save the scan, which the check for arrays makes anyway, but it loses the stored order.
    rate = min(1.0, SAMPLE / max(1, documents.estimated_document_count()))
    rows = list(
        documents.find({"$sampleRate": rate}, row, limit=2 * SAMPLE, show_record_id=not time_field or None)
    )
    if not rows:
        return KeySample()
    rows.sort(key=lambda found: sort_key(found.get("$recordId", found["time"])))
    absent = [
        name for at, name in enumerate(key.fields) if all(found["values"][at] is None for found in rows)
    ]
    return KeySample(
        documents=len(rows),
        profile=_profile(key, rows),
        absent={name: why_absent(name, documents.find(limit=_ENOUGH)) for name in absent},
        starts_with_object_id=isinstance(rows[-1]["values"][0], ObjectId),
    )


def _numbered(keys: list[Any]) -> list[int]:
    """Numbers that sort, and are equal, as the keys do."""
    numbers = {key: number for number, key in enumerate(sorted(set(keys)))}
    return [numbers[key] for key in keys]


def _profile(key: ShardKey, rows: list[Document]) -> KeyProfile:
    values, places = (_numbered([sort_key(row[name]) for row in rows]) for name in ("values", "place"))
    return profile_of(
        places,
        values,
        [row["bytes"] for row in rows],
        [None in row["values"] for row in rows],
        len(rows) * 4 // 5,
        lambda place: spell(dict(zip(key.fields, rows[place]["values"], strict=True))),
    )
