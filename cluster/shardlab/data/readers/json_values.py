"""Extended JSON's wrappers, such as {"$oid": ...}, as BSON values: canonical, relaxed and legacy.

bson.json_util is several times slower, drops the deprecated types, and lets wrong values through. bsonjs
reads 30 February as 1 March, and refuses older spellings and documents over 100 levels deep.
"""

import base64
import math
import uuid
from collections.abc import Callable
from datetime import datetime
from typing import Any

import msgspec
from bson import Binary, Code, DatetimeMS, Decimal128, Int64, MaxKey, MinKey, ObjectId, Regex, Timestamp
from bson.errors import BSONError

from shardlab.common.connections import Document
from shardlab.data.bson_encoding import (
    DIGITS_OF_A_DOUBLE,
    Verbatim,
    bson_string,
    decimal128,
    is_changed_by_double,
)
from shardlab.data.readers.records import excerpt


class WrapperError(ValueError):
    """A wrapper whose content is not of its type."""


def unwrap_fields(document: Document) -> Document:
    """Replace every wrapper inside `document`, in place."""
    for name, value in document.items():
        kind = type(value)
        if kind is dict:
            document[name] = _unwrap(value)
        elif kind is list:
            _unwrap_items(value)
    return document


def finite_float(text: str) -> float:
    number = float(text)
    if math.isinf(number) and "inf" not in str(text).lower():
        raise ValueError(f"{excerpt(text)} is too large for a double")
    return number


def exact_number(text: str) -> float | Decimal128:
    """A double, or a decimal if a double would change the number."""
    number = float(text)
    if len(text) <= DIGITS_OF_A_DOUBLE and 0 < abs(number) < math.inf:
        return number
    # Most long numbers are doubles that a program printed. msgspec prints one several times faster than repr.
    if msgspec.json.encode(number) == text.encode():
        return number
    number = finite_float(text)
    return decimal128(text) if is_changed_by_double(text) else number


def _unwrap_items(items: list[Any]) -> None:
    for index, item in enumerate(items):
        kind = type(item)
        if kind is dict:
            items[index] = _unwrap(item)
        elif kind is list:
            _unwrap_items(item)


def _unwrap(value: Document) -> object:
    try:
        if len(value) == 1:
            for name in value:
                if convert := _ONE_FIELD.get(name):
                    return convert(value[name])
        elif not _ONE_FIELD_NAMES.isdisjoint(value) or "$regex" in value:
            return _several_fields(value)
    except WrapperError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, BSONError) as error:
        name = next(name for name in value if name.startswith("$"))
        raise WrapperError(f"{excerpt(str(value[name]))} is not a valid {name}: {str(error)[:120]}") from None
    return unwrap_fields(value)


def _several_fields(value: Document) -> object:
    if value.keys() == {"$binary", "$type"}:
        subtype = value["$type"]
        # Old exports wrote subtypes from 0x80 up as negative 32-bit numbers.
        return _bytes(value["$binary"], (subtype if type(subtype) is int else int(subtype, 16)) & 0xFF)
    if value.keys() == {"$code", "$scope"}:
        return Code(value["$code"], unwrap_fields(value["$scope"]))
    if value.keys() == {"$regex", "$options"} and type(value["$regex"]) is str:
        return _regex({"pattern": value["$regex"], "options": value["$options"]})
    if _ONE_FIELD_NAMES.isdisjoint(value):
        return unwrap_fields(value)
    raise ValueError("its object has other fields too")


def _whole(value: Any, limit: int = 2**31) -> int:
    number = int(value)
    if type(value) is not str and (number != value or type(value) is bool):
        raise ValueError("it is not a whole number")
    if not -limit <= number < limit:
        raise ValueError("it is out of range")
    return number


def _int64(value: Any) -> Int64:
    # Up to 18 digits always fit.
    return Int64(value if type(value) is str and len(value) <= 18 else _whole(value, 2**63))


def _date(value: Any) -> datetime | DatetimeMS:
    if type(value) is str:
        return datetime.fromisoformat(value)
    if type(value) is dict and len(value) == 1:
        value = value["$numberLong"]
    return DatetimeMS(_whole(value, 2**63))


def _object_id(value: str) -> ObjectId:
    if value is None:  # ObjectId would make up a new one.
        raise ValueError("it is null")
    return ObjectId(value)


def _bytes(text: str, subtype: int) -> Binary:
    return Binary(base64.b64decode(text, validate=True), subtype)


def _regex(value: Document) -> "Regex[str]":
    if unknown := set(value["options"]) - set("ilmsux"):
        raise ValueError(f"BSON has no option {min(unknown)!r}")
    return Regex(value["pattern"], value["options"])


def _pointer(value: Document) -> Verbatim:
    return Verbatim(b"\x0c", bson_string(value["$ref"]) + _object_id(value["$id"]["$oid"]).binary)


_ONE_FIELD: dict[str, Callable[[Any], object]] = {
    "$oid": _object_id,
    "$date": _date,
    "$numberInt": _whole,
    "$numberLong": _int64,
    "$numberDouble": finite_float,
    "$numberDecimal": decimal128,
    "$binary": lambda value: _bytes(value["base64"], int(value["subType"], 16)),
    "$uuid": lambda value: Binary.from_uuid(uuid.UUID(value)),
    "$regularExpression": _regex,
    "$timestamp": lambda value: Timestamp(_whole(value["t"], 2**32), _whole(value["i"], 2**32)),
    "$code": Code,
    "$minKey": lambda value: MinKey(),
    "$maxKey": lambda value: MaxKey(),
    "$symbol": lambda value: Verbatim(b"\x0e", bson_string(value)),
    "$undefined": lambda value: Verbatim(b"\x06", b""),
    "$dbPointer": _pointer,
}
_ONE_FIELD_NAMES = frozenset(_ONE_FIELD)
