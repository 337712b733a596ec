"""BSON's order and a hashed index's hash, for the few constants of a filter. Data is sorted by the server.

Both are checked against a real server in tests/integration/test_key_ranges.py.
"""

import hashlib
import math
import re
import struct
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from functools import cache
from typing import Any
from uuid import UUID

import bson
from bson import Binary, Code, DBRef, Decimal128, Int64, MaxKey, MinKey, ObjectId, Regex, Timestamp
from bson.datetime_ms import DatetimeMS

# The server's own numbers for its types, in their order. They also enter a hash.
MIN, NULL, NUMBER, STRING, OBJECT, ARRAY, BINARY, OBJECT_ID = -1, 5, 10, 15, 20, 25, 30, 35
BOOLEAN, DATE, TIMESTAMP, REGEX, CODE, MAX = 40, 45, 47, 50, 60, 127
_RANKS: tuple[tuple[Any, int], ...] = (
    (type(None), NULL),
    (bool, BOOLEAN),
    (Code, CODE),
    (str, STRING),
    (int | float | Decimal128, NUMBER),
    (ObjectId, OBJECT_ID),
    (datetime | DatetimeMS, DATE),
    (MinKey, MIN),
    (MaxKey, MAX),
    (Mapping | DBRef, OBJECT),
    (list | tuple, ARRAY),
    (bytes | UUID, BINARY),
    (Timestamp, TIMESTAMP),
    (Regex | re.Pattern, REGEX),
)


def type_rank(value: object) -> int:
    value_type: type = type(value)
    return _rank_of(value_type)


@cache
def _rank_of(value_type: type) -> int:
    for kind, rank in _RANKS:
        if issubclass(value_type, kind):
            return rank
    raise TypeError(f"A {value_type.__name__} is not a BSON value")


def sort_key(value: Any) -> tuple[Any, ...]:
    """Sorts as the server does with no collation. Equal values, such as 1 and 1.0, have equal keys."""
    rank = type_rank(value)
    if rank == NUMBER:
        number = value.to_decimal() if isinstance(value, Decimal128) else value
        return (rank, False) if _is_nan(number) else (rank, True, number)
    if rank in (STRING, CODE):
        return rank, str(value)
    if rank in (OBJECT, ARRAY):
        keys = [(name, sort_key(inner)) for name, inner in _members(value)]
        return rank, tuple(
            [(key[0], name, key) for name, key in keys]
        )  # A field's type counts before its name.
    if rank == BINARY:
        data = _binary(value)
        return rank, len(data), data.subtype, bytes(data)
    if rank == DATE:
        return rank, int(DatetimeMS(value) if isinstance(value, datetime) else value)
    if rank == REGEX:
        return rank, _encoded(value)
    return (rank,) if rank in (MIN, NULL, MAX) else (rank, value)


def hashed(value: object) -> Int64:
    """What `$toHashedIndexKey` gives."""
    digest = hashlib.md5(bytes(4) + _hash_input(value, b""), usedforsecurity=False).digest()
    return Int64(struct.unpack_from("<q", digest)[0])


def _hash_input(value: Any, name: bytes) -> bytes:
    rank = type_rank(value)
    head = struct.pack("<i", rank) + name
    if rank == NUMBER:
        return head + struct.pack("<q", _whole(value))
    if rank in (OBJECT, ARRAY):
        members = (_hash_input(inner, field.encode() + b"\0") for field, inner in _members(value))
        return head + b"".join(members) + bytes(4)
    return head + _encoded(_binary(value) if rank == BINARY else value)


def _whole(number: float | Decimal128) -> int:
    exact = number.to_decimal() if isinstance(number, Decimal128) else number
    if _is_nan(exact):
        return 0
    if isinstance(exact, float) and exact == 2**63:  # Kept by the server from an old overflow.
        return -(2**63)
    if not -(2**63) < exact < 2**63:
        return 2**63 - 1 if exact > 0 else -(2**63)
    return round(exact) if isinstance(exact, Decimal) else int(exact)


def _is_nan(number: float | Decimal) -> bool:
    return (
        number.is_nan() if isinstance(number, Decimal) else isinstance(number, float) and math.isnan(number)
    )


def _members(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, list | tuple):
        return [(str(place), inner) for place, inner in enumerate(value)]
    return list((value.as_doc() if isinstance(value, DBRef) else value).items())


def _binary(value: bytes | UUID) -> Binary:
    if isinstance(value, UUID):
        return Binary.from_uuid(value)
    return value if isinstance(value, Binary) else Binary(value)


def _encoded(value: object) -> bytes:
    return bson.encode({"": value})[6:-1]
