"""Spark's filters as MongoDB filters that match at least the same rows. Spark applies its own afterwards."""

import math
from datetime import datetime
from typing import Any

import pyarrow as pa
from bson import ObjectId
from pyspark.sql import datasource as spark

from shardlab.connections import Document
from shardlab.partitioning.arrow_batches import RESCUE_COLUMN

# Never strict: MongoDB rounds a time down to the millisecond.
_FROM = (spark.GreaterThan, spark.GreaterThanOrEqual)
_UP_TO = (spark.LessThan, spark.LessThanOrEqual)
_JSON_STARTS = ("{", "[", "true", "false")


def mongo_filter(given: spark.Filter, schema: pa.Schema) -> Document | None:
    """None where no safe translation is known."""
    if not isinstance(given, (spark.EqualTo, spark.In, *_FROM, *_UP_TO)):
        return None
    if (kind := _type_at(given.attribute, schema)) is None:
        return None
    path = ".".join(given.attribute)
    if isinstance(given, spark.EqualTo | spark.In):
        stored = [
            _stored_as(value, kind)
            for value in (given.value if isinstance(given, spark.In) else [given.value])
        ]
        return {path: {"$in": [form for forms in stored for form in forms]}} if all(stored) else None
    # Strings are left out: a string column also holds ObjectIds and JSON, which MongoDB orders apart.
    if kind == pa.string() or not _stored_as(given.value, kind):
        return None
    if isinstance(given, _UP_TO):
        return {path: {"$lte": given.value}}
    at_least = {path: {"$gte": given.value}}
    # To Spark, NaN is greater than every other number.
    return {"$or": [at_least, {path: math.nan}]} if pa.types.is_floating(kind) else at_least


def _type_at(path: tuple[str, ...], schema: pa.Schema) -> pa.DataType | None:
    if path[0] == RESCUE_COLUMN or any(not step or "." in step or step.startswith("$") for step in path):
        return None
    kind: pa.DataType = pa.struct(list(schema))
    for step in path:
        if not isinstance(kind, pa.StructType) or kind.get_field_index(step) < 0:
            return None
        kind = kind.field(step).type
    return kind


def _stored_as(value: Any, kind: pa.DataType) -> list[Any]:
    """Every stored value that can read as `value`; empty if they cannot be listed."""
    if kind == pa.string() and isinstance(value, str) and not value.startswith(_JSON_STARTS):
        return [value, ObjectId(value)] if ObjectId.is_valid(value) else [value]
    if kind == pa.float64() and isinstance(value, float):
        return [] if math.isnan(value) else [value]
    if pa.types.is_timestamp(kind) and isinstance(value, datetime):
        return [value] if value.tzinfo else []
    if (pa.types.is_integer(kind) or kind == pa.bool_()) and isinstance(value, int):
        return [value]
    return []
