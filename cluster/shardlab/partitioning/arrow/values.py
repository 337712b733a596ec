"""BSON values as Arrow values: exactly, or not at all. Arrow's own conversions truncate in silence."""

import math
import struct
from collections.abc import Callable, Iterable
from datetime import date, datetime, time
from decimal import Context, Decimal, DecimalException, Inexact, InvalidOperation
from functools import partial
from typing import Any

import pyarrow as pa
from bson import Binary, Decimal128, Int64, ObjectId, json_util

from shardlab.errors import ShardlabError

Convert = Callable[[Any], Any]

_WHOLE_NUMBERS = (int, Int64)  # Compared with type(), since a bool is an int too.


class Unfit(Exception):
    """The value cannot be held exactly by the type."""


def converter(kind: pa.DataType, *, inferred: bool) -> Convert:
    """Raises Unfit. A given struct selects its fields; an inferred one must hold all that a value has."""
    convert = _nested(kind, inferred) or _scalar(kind)
    return lambda value: None if value is None else convert(value)


def fits(values: Iterable[Any], kind: pa.DataType) -> bool:
    convert = converter(kind, inferred=True)
    try:
        for value in values:
            convert(value)
    except Unfit:
        return False
    return True


def canonical_json(value: object) -> str:
    return json_util.dumps(value, json_options=json_util.CANONICAL_JSON_OPTIONS, ensure_ascii=False)


def _nested(kind: pa.DataType, inferred: bool) -> Convert | None:
    if isinstance(kind, pa.StructType):
        return partial(
            _struct, {field.name: converter(field.type, inferred=inferred) for field in kind}, inferred
        )
    if isinstance(kind, pa.MapType) and kind.key_type == pa.string():
        entry = converter(kind.item_type, inferred=inferred)
        return lambda value: [(name, entry(inner)) for name, inner in _only((dict,), value).items()]
    if isinstance(kind, pa.ListType):
        item = converter(kind.value_type, inferred=inferred)
        return lambda value: [item(inner) for inner in _only((list,), value)]
    return None


def _scalar(kind: pa.DataType) -> Convert:
    if pa.types.is_signed_integer(kind):
        return partial(_integer, 2 ** (kind.bit_width - 1))
    if isinstance(kind, pa.Decimal128Type):
        exact = Context(prec=kind.precision, traps=[Inexact, InvalidOperation])
        return partial(_decimal, Decimal(1).scaleb(-kind.scale), exact)
    if pa.types.is_timestamp(kind):
        return partial(_only, (datetime,))
    plain: dict[pa.DataType, Convert] = {
        pa.string(): _text,
        pa.float64(): _double,
        pa.float32(): _single,
        pa.bool_(): partial(_only, (bool,)),
        pa.binary(): lambda value: bytes(_only((bytes, Binary), value)),
        pa.date32(): _day,
    }
    if kind not in plain:
        raise ShardlabError(f"No BSON value can be read as {kind}. Use a string, which holds any value.")
    return plain[kind]


def _only(types: tuple[type, ...], value: Any) -> Any:
    if type(value) not in types:
        raise Unfit
    return value


def _struct(fields: dict[str, Convert], inferred: bool, value: Any) -> dict[str, Any]:
    if type(value) is not dict or (inferred and not value.keys() <= fields.keys()):
        raise Unfit
    return {name: convert(value.get(name)) for name, convert in fields.items()}


def _text(value: Any) -> str:
    return str(value) if type(value) in (str, ObjectId) else canonical_json(value)


def _integer(limit: int, value: Any) -> int:
    whole = type(value) in _WHOLE_NUMBERS or (type(value) is float and value.is_integer())
    if not whole or not -limit <= value < limit:
        raise Unfit
    return int(value)


def _double(value: Any) -> float:
    if type(value) is float or (type(value) in _WHOLE_NUMBERS and float(value) == value):
        return float(value)
    raise Unfit


def _single(value: Any) -> float:
    number = _double(value)
    try:
        if math.isnan(number) or struct.unpack("<f", struct.pack("<f", number))[0] == number:
            return number
    except OverflowError:
        pass
    raise Unfit


def _decimal(last_place: Decimal, exact: Context, value: Any) -> Decimal:
    number = value.to_decimal() if type(value) is Decimal128 else Decimal(_only(_WHOLE_NUMBERS, value))
    if not number.is_finite():
        raise Unfit
    try:
        return number.quantize(last_place, context=exact)
    except DecimalException:
        raise Unfit from None


def _day(value: Any) -> date:
    moment: datetime = _only((datetime,), value)
    if moment.time() != time():
        raise Unfit
    return moment.date()
