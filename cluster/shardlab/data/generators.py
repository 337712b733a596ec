"""Seeded documents, from a description of each field."""

import itertools
import math
import string
from array import array
from bisect import bisect
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime, time, timedelta
from random import Random
from typing import Annotated, Any, TypeAlias
from uuid import UUID

from bson import Binary, ObjectId, json_util
from bson.errors import BSONError
from msgspec import Meta, Struct

from shardlab.common.connections import Document
from shardlab.data.bson_encoding import MAX_DOCUMENT_BYTES, encode
from shardlab.data.readers.records import Rejection
from shardlab.errors import ShardlabError

START = datetime(2025, 1, 1, tzinfo=UTC)
MAX_ZIPF_VALUES = 30_000_000  # Each has a weight in memory.
_FIELD_BYTES = 7  # Its type, its length and the ends of its name and text.

Positive = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(ge=0, le=1e9)]
Moment = Annotated[Any, Meta(extra_json_schema={"type": "string"}, description="An ISO 8601 date or time")]


class Generator(Struct, tag_field="type", tag=str.lower, forbid_unknown_fields=True, kw_only=True):
    def stream(self, random: Random, count: int) -> Iterator[Any]:
        """The field's values, for at least `count` documents."""
        raise NotImplementedError

    def most_bytes(self) -> int:
        """About the size of its largest value."""
        return 16


class _Numbers(Generator, kw_only=True):
    """With a prefix or digits, numbers become text such as device-00042."""

    prefix: Annotated[str, Meta(max_length=200)] = ""
    digits: Annotated[int, Meta(ge=0, le=40)] = 0

    def most_bytes(self) -> int:
        return 8 + len(self.prefix) + self.digits

    def spelled(self, numbers: Iterator[float]) -> Iterator[Any]:
        if not self.prefix and not self.digits:
            return numbers
        return (self.prefix + str(number).zfill(self.digits) for number in numbers)


class Sequence(_Numbers, kw_only=True):
    """Counts from `start`, and begins again after `cycle` values."""

    start: int = 1
    step: int = 1
    cycle: Positive | None = None

    def stream(self, random: Random, count: int) -> Iterator[Any]:
        return self.spelled(self.start + self.step * (turn % (self.cycle or count)) for turn in range(count))


class Uniform(_Numbers, kw_only=True):
    """Whole numbers from `min` to `max`, both included; floats if either is written with a point."""

    min: int | float = 0
    max: int | float

    def __post_init__(self) -> None:
        if not -(2**63) <= self.min <= self.max < 2**63:
            raise ValueError("`min` and `max` must be 64-bit numbers, with `min` no greater than `max`")

    def stream(self, random: Random, count: int) -> Iterator[Any]:
        low, high = self.min, self.max
        if isinstance(low, int) and isinstance(high, int):
            return self.spelled(random.randint(low, high) for _ in range(count))
        return self.spelled(random.uniform(low, high) for _ in range(count))


class Zipf(_Numbers, kw_only=True):
    """Whole numbers from 1 to `values`, where k comes up in proportion to 1 / k ** exponent."""

    values: Annotated[int, Meta(ge=1, le=10_000_000)]
    exponent: Annotated[float, Meta(ge=0, le=10)] = 1.0

    def stream(self, random: Random, count: int) -> Iterator[Any]:
        weights = (rank**-self.exponent for rank in range(1, self.values + 1))
        totals = array("d", itertools.accumulate(weights))
        return self.spelled(1 + bisect(totals, random.random() * totals[-1]) for _ in range(count))


class Clock(Generator, kw_only=True):
    """Dates `step` seconds apart, from `start` or up to `until`, each early by at most `jitter` seconds."""

    start: Moment = None
    until: Moment = None
    step: Seconds = 1.0
    jitter: Seconds = 0.0

    def __post_init__(self) -> None:
        if self.start is not None and self.until is not None:
            raise ValueError("Give `start` or `until`, not both")
        self.start, self.until = _moment(self.start, "start"), _moment(self.until, "until")

    def stream(self, random: Random, count: int) -> Iterator[Any]:
        try:
            yield from self._dates(random, count)
        except OverflowError:
            raise ShardlabError(
                f"A clock with a `step` of {self.step:g} s runs off the calendar within {count:,} documents."
            ) from None

    def _dates(self, random: Random, count: int) -> Iterator[datetime]:
        first = self.until - timedelta(seconds=self.step * count) if self.until else self.start or START
        for turn in range(count):
            yield first + timedelta(seconds=self.step * turn - self.jitter * random.random())


class ObjectIds(Generator, tag="objectid"):
    """Rising ObjectIds, as one driver makes them."""

    def stream(self, random: Random, count: int) -> Iterator[Any]:
        process = random.randbytes(5)
        for turn in range(count):
            second = int(START.timestamp()) + turn // 100
            yield ObjectId(second.to_bytes(4) + process + (turn % 2**24).to_bytes(3))


class Uuid(Generator):
    """Random (version 4) UUIDs."""

    def stream(self, random: Random, count: int) -> Iterator[Any]:
        return (Binary.from_uuid(UUID(int=random.getrandbits(128), version=4)) for _ in range(count))


class Choice(Generator, kw_only=True):
    """One of `values`, evenly or by `weights`."""

    values: Annotated[list[Any], Meta(min_length=1)]
    weights: list[Annotated[float, Meta(ge=0)]] | None = None

    def __post_init__(self) -> None:
        self.values = bson_value(self.values)
        if self.weights is not None and len(self.weights) != len(self.values):
            raise ValueError(f"There are {len(self.values)} `values` but {len(self.weights)} `weights`")
        if self.weights is not None and not 0 < sum(self.weights) < math.inf:
            raise ValueError("`weights` must be finite, and not all zero")

    def stream(self, random: Random, count: int) -> Iterator[Any]:
        totals = list(itertools.accumulate(self.weights)) if self.weights else None
        return (random.choices(self.values, cum_weights=totals)[0] for _ in range(count))

    def most_bytes(self) -> int:
        return max(map(_bytes_of, self.values))


class Constant(Generator, kw_only=True):
    """The same value in every document."""

    value: Any

    def __post_init__(self) -> None:
        self.value = bson_value(self.value)

    def stream(self, random: Random, count: int) -> Iterator[Any]:
        return itertools.repeat(self.value)

    def most_bytes(self) -> int:
        return _bytes_of(self.value)


class Text(Generator, kw_only=True):
    """Random lower-case letters."""

    length: Annotated[int, Meta(ge=1, le=1000)] = 8

    def stream(self, random: Random, count: int) -> Iterator[Any]:
        return ("".join(random.choices(string.ascii_lowercase, k=self.length)) for _ in range(count))

    def most_bytes(self) -> int:
        return self.length


class Padding(Generator, kw_only=True):
    """Filler that brings documents up to their real size."""

    bytes: Annotated[int, Meta(ge=0, le=15_000_000)]

    def stream(self, random: Random, count: int) -> Iterator[Any]:
        return itertools.repeat("x" * self.bytes)

    def most_bytes(self) -> int:
        return self.bytes


class Nested(Generator, kw_only=True):
    """An embedded document."""

    fields: "Fields"

    def stream(self, random: Random, count: int) -> Iterator[Any]:
        return generate(self.fields, count, random.getrandbits(64))

    def most_bytes(self) -> int:
        return _document_bytes(self.fields)


AnyGenerator: TypeAlias = (
    Sequence | Clock | ObjectIds | Uuid | Choice | Uniform | Zipf | Constant | Text | Padding | Nested
)
Fields: TypeAlias = dict[str, AnyGenerator]


def generate(fields: Mapping[str, Generator], count: int, seed: object) -> Iterator[Document]:
    """Each field has its own random stream, so adding one leaves the others' values as they were."""
    check_fields(fields)
    streams = {name: field.stream(Random(f"{seed}/{name}"), count) for name, field in fields.items()}
    for _ in range(count):
        yield {name: next(stream) for name, stream in streams.items()}


def check_fields(fields: Mapping[str, Generator]) -> None:
    """Refuse, before any is made, documents that MongoDB or this machine's memory could not hold."""
    if (size := _document_bytes(fields)) > MAX_DOCUMENT_BYTES:
        raise ShardlabError(
            f"These `fields` make documents of about {size:,} bytes, over MongoDB's limit of 16 MB. "
            "Use less padding or fewer fields."
        )
    if (values := _zipf_values(fields)) > MAX_ZIPF_VALUES:
        raise ShardlabError(
            f"The zipf `fields` have {values:,} `values` in all, over the limit of {MAX_ZIPF_VALUES:,}."
        )


def _document_bytes(fields: Mapping[str, Generator]) -> int:
    return sum(len(name) + _FIELD_BYTES + field.most_bytes() for name, field in fields.items())


def _zipf_values(fields: Mapping[str, Generator]) -> int:
    own = sum(field.values for field in fields.values() if isinstance(field, Zipf))
    return own + sum(_zipf_values(field.fields) for field in fields.values() if isinstance(field, Nested))


def _bytes_of(value: object) -> int:
    raw = encode({"": value})
    if isinstance(raw, Rejection):
        raise ShardlabError(f"A value in `fields` cannot be stored: {raw.reason}.")
    return len(raw)


def field_paths(fields: Mapping[str, Generator]) -> Iterator[str]:
    """Every dotted path that the generators name."""
    for name, field in fields.items():
        yield name
        if isinstance(field, Nested):
            yield from (f"{name}.{path}" for path in field_paths(field.fields))


def bson_value(value: Any) -> Any:
    """A value from YAML as BSON holds it: a day becomes its midnight, and Extended JSON is understood."""
    if isinstance(value, date):
        return _moment(value, "date")
    if isinstance(value, list):
        return [bson_value(inner) for inner in value]
    if not isinstance(value, dict):
        return value
    document = {str(name): bson_value(inner) for name, inner in value.items()}
    if isinstance(document.get("$date"), datetime):
        return document["$date"]
    try:
        return json_util.object_hook(document)
    except (BSONError, TypeError, ValueError, LookupError, ArithmeticError) as error:
        raise ValueError(f"{value} is not valid Extended JSON") from error


def _moment(value: object, name: str) -> datetime | None:
    if value is None:
        return None
    if isinstance(value, date) and not isinstance(value, datetime):
        value = datetime.combine(value, time())
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
    except ValueError:
        raise ValueError(f"Write `{name}` as 2025-01-31 or 2025-01-31T12:00:00Z, not {value}") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
