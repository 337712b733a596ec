"""A dump's times to live. Restored as they were, they would delete the documents that have aged since."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Literal

import bson
from bson import CodecOptions, DatetimeConversion, DatetimeMS
from msgspec.structs import replace

from shardlab.common.connections import Document, Namespace
from shardlab.data.readers.dumps import Dump
from shardlab.keys.schema import CollectionSchema
from shardlab.sharding.schemas import NEVER_SECONDS

Expired = Literal["keep", "delete"]

_LIFE = "expireAfterSeconds"
_DECODING: CodecOptions[Document] = CodecOptions(
    datetime_conversion=DatetimeConversion.DATETIME_MS, unicode_decode_error_handler="replace"
)


def times_to_live(schema: CollectionSchema) -> list[tuple[str, float]]:
    """The path of each date in a stored document that makes it expire, and after how many seconds."""
    found = [(next(iter(spec["key"])), spec.get(_LIFE)) for spec in schema.indexes]
    found.append(("_id", schema.options.get(_LIFE)))  # Of a clustered collection or a time series.
    newest_in_bucket = schema.time_field and f"control.max.{schema.time_field}"
    return [(newest_in_bucket or path, life) for path, life in found if isinstance(life, int | float)]


def first_with_expired(dump: Dump, names: Iterable[Namespace]) -> Namespace | None:
    """A collection with a document that is past its time. The filter of a partial index is not asked."""
    now = datetime.now(UTC).timestamp()
    lives = {name: found for name in names if (found := times_to_live(dump.collections[name]))}
    for name, _, raw in dump.records(lives) if lives else ():
        document = bson.decode(raw, _DECODING) if isinstance(raw, bytes) else {}
        for path, life in lives[name]:
            if any(int(date) / 1000 + life < now for date in _dates_at(document, path.split("."))):
                return name
    return None


def never_expiring(schema: CollectionSchema) -> CollectionSchema:
    """An index stays a TTL index, so that collMod can give it its time back."""
    options = {name: value for name, value in schema.options.items() if name != _LIFE}
    indexes = [spec | {_LIFE: NEVER_SECONDS} if _LIFE in spec else spec for spec in schema.indexes]
    return replace(schema, options=options, indexes=indexes)


def _dates_at(value: object, steps: list[str]) -> Iterator[DatetimeMS]:
    """Any date in an array makes its document expire."""
    if isinstance(value, list):
        for item in value:
            yield from _dates_at(item, steps)
    elif steps and isinstance(value, dict):
        yield from _dates_at(value.get(steps[0]), steps[1:])
    elif not steps and isinstance(value, DatetimeMS):
        yield value
