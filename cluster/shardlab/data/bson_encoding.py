"""Documents as BSON bytes, within the server's limits."""

import struct
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import bson
from bson import CodecOptions, DatetimeConversion, DBRef, Decimal128
from bson.errors import BSONError

from shardlab.common.connections import Document
from shardlab.data.readers.records import Rejection, excerpt

MAX_DOCUMENT_BYTES = 16 * 2**20
MAX_DEPTH = 180  # The deepest that the server stores. Much deeper, and it refuses the whole batch.
MAX_DECIMAL_DIGITS = 34
DIGITS_OF_A_DOUBLE = 15
TOO_DEEP = Rejection(f"it is nested more than {MAX_DEPTH} deep, which is MongoDB's limit", "too large")

DECODING: CodecOptions[Document] = CodecOptions(
    datetime_conversion=DatetimeConversion.DATETIME_AUTO, unicode_decode_error_handler="replace"
)

_LEAST_BYTES_PER_LEVEL = 7
_DECIMAL_EXPONENT_BIAS = 6176
_int32 = struct.Struct("<i").pack


@dataclass(frozen=True)
class Verbatim:
    """A value of a deprecated BSON type, which pymongo would turn into another."""

    type_byte: bytes
    payload: bytes


def bson_string(text: str) -> bytes:
    data = text.encode() + b"\0"
    return _int32(len(data)) + data


def decimal128(text: str) -> Decimal128:
    """Decimal128(text), at a tenth of the cost for plain digits."""
    negative = text.startswith("-")
    whole, _, fraction = text[negative:].partition(".")
    digits = whole + fraction
    if len(digits) <= MAX_DECIMAL_DIGITS and digits.isdecimal():
        bits = negative << 127 | (_DECIMAL_EXPONENT_BIAS - len(fraction)) << 113 | int(digits)
        return Decimal128.from_bid(bits.to_bytes(16, "little"))
    try:
        return Decimal128(text)
    except ArithmeticError:
        raise ValueError(f"{excerpt(text)} is not a decimal of up to {MAX_DECIMAL_DIGITS} digits") from None


def is_changed_by_double(number: str) -> bool:
    """Whether no way of printing the nearest double gives the number back."""
    if (len(number) <= DIGITS_OF_A_DOUBLE and "e" not in number.lower()) or repr(float(number)) == number:
        return False
    exact, nearest = Decimal(number), float(number)
    digits = len(exact.as_tuple().digits)
    return exact not in (Decimal(repr(nearest)), Decimal(f"{nearest:.{digits - 1}e}"))


def encode(document: Document) -> bytes | Rejection:
    try:
        try:
            raw = bson.encode(document)
        except (OverflowError, BSONError):
            raw = _encode_by_element(document)
    except UnicodeError:
        return Rejection("it holds half of a character, such as \\ud83d alone, which is not UTF-8")
    except (ValueError, OverflowError, BSONError) as error:
        return Rejection(str(error).partition(" | ")[0][:200])
    return within_limits(raw)


def within_limits(raw: bytes) -> bytes | Rejection:
    if len(raw) <= MAX_DEPTH * _LEAST_BYTES_PER_LEVEL:
        return raw
    if len(raw) > MAX_DOCUMENT_BYTES:
        return too_large(len(raw))
    # Every level has one of these two type bytes, so most documents need no closer look.
    if raw.count(3) + raw.count(4) >= MAX_DEPTH and _is_too_deep(bson.decode(raw, DECODING)):
        return TOO_DEEP
    return raw


def too_large(size: int) -> Rejection:
    return Rejection(f"it is {size:,} bytes as BSON, over MongoDB's limit of 16 MB", "too large")


def _is_too_deep(document: Document) -> bool:
    level: list[Any] = [document]
    for _ in range(MAX_DEPTH):
        level = [
            child.as_doc() if isinstance(child, DBRef) else child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list | DBRef)
        ]
    return bool(level)


def _encode_by_element(document: Document) -> bytes:
    body = b"".join([_element(name, value) for name, value in document.items()])
    return _int32(len(body) + 5) + body + b"\0"


def _element(name: str, value: object) -> bytes:
    if "\0" in name:
        raise ValueError(f"the field name {excerpt(name)} holds a NUL, which BSON forbids")
    if isinstance(value, dict):
        value = Verbatim(b"\x03", _encode_by_element(value))
    elif isinstance(value, list):
        value = Verbatim(b"\x04", _encode_by_element({str(index): item for index, item in enumerate(value)}))
    elif type(value) is int and not -(2**63) <= value < 2**63:
        value = decimal128(str(value))
    if isinstance(value, Verbatim):
        return value.type_byte + name.encode() + b"\0" + value.payload
    return bson.encode({name: value})[4:-1]
