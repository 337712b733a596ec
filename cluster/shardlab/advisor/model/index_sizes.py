"""How large an index is, from the values in a few documents. Pure."""

import re
from collections.abc import Mapping
from datetime import datetime
from hashlib import blake2b
from itertools import islice, pairwise, product, takewhile
from operator import eq
from statistics import fmean
from typing import Any, NamedTuple

import bson

from shardlab.advisor.inputs.collections import Sampled
from shardlab.common.connections import Document
from shardlab.keys.fields import field_names
from shardlab.keys.indexes import Index

_MOST_KEYS = 400  # That are looked at. Long arrays would make it slow.
_UNKNOWN_VALUE = bytes(8)


class Entries(NamedTuple):
    total: float
    key_bytes: float  # Of one entry's values.
    own_bytes: float  # Of those, the ones that are stored: an index leaves out what the entry before shares.


def entries_of(sampled: Sampled, index: Index) -> Entries:
    """A partial index is counted as a whole one."""
    keys: list[tuple[bytes, ...]] = []
    documents = 0
    for document in sampled.picks:
        keys += _keys(document, index)
        documents += 1
        if len(keys) >= _MOST_KEYS:
            break
    if not keys or sampled.schema.time_field:  # A time series has one entry for each bucket.
        size = len(_UNKNOWN_VALUE) * len(index.parts)
        return Entries(sampled.index_entries / max(1, documents), size, size)
    count = sampled.index_entries * len(keys) / documents
    keys = keys[:_MOST_KEYS]
    # First fields that repeat even among these few keys, such as a tenant's name, are nearly always shared.
    shared = sum(len({key[: place + 1] for key in keys}) < 0.99 * len(keys) for place in range(len(keys[0])))
    tails = sorted(b"".join(key[shared:]) for key in keys)
    own = [len(later) - _shared_bytes(earlier, later) for earlier, later in pairwise([b"", *tails])]
    return Entries(count, fmean(sum(map(len, key)) for key in keys), fmean(own))


def key_bytes(value: Any) -> bytes:
    """About as an index writes it: as long, and in the same order among values of one type."""
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, bytes):
        return bytes(value)
    if isinstance(value, bson.ObjectId):
        return value.binary
    if isinstance(value, datetime):
        value = int(bson.DatetimeMS(value))
    if isinstance(value, int):
        return (value + 2**63).to_bytes(9)[1:]
    return b"" if value is None else repr(value).encode()


def _keys(document: Document, index: Index) -> list[tuple[bytes, ...]]:
    columns = []
    for field, kind in index.parts:
        if kind == "text":  # An entry for each word.
            fields = index.options.get("weights") or [field]
            texts = (text for name in fields for text in _values(document, name) if isinstance(text, str))
            values: list[Any] = re.findall(r"\w+", " ".join(texts))
        else:
            values = _values(document, field)
        if not values and (index.options.get("sparse") or kind == "text"):
            return []
        encoded = [*dict.fromkeys(map(key_bytes, values))] or [b""]
        columns.append([_hash(value) for value in encoded] if kind == "hashed" else encoded)
    return list(islice(product(*columns), max(map(len, columns))))


def _values(value: Any, path: str) -> list[Any]:
    """All that lie at a dotted path, through arrays too. `$**` stands for every field."""
    if isinstance(value, list):
        return [found for inner in value for found in _values(inner, path)]
    if not path:
        return [] if value is None else [value]
    if not isinstance(value, Mapping):
        return []
    if path == "$**":
        inner = (found for name in field_names(value) for found in _values(value, name))
        return [found for found in inner if not isinstance(found, Mapping)]
    step, _, rest = path.partition(".")
    return _values(value.get(step), rest)


def _hash(value: bytes) -> bytes:
    return blake2b(value, digest_size=8).digest()


def _shared_bytes(one: bytes, other: bytes) -> int:
    return sum(takewhile(bool, map(eq, one, other)))
