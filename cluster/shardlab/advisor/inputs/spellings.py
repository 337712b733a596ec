"""How a scenario file and --query spell operations and zones."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from shardlab.common.connections import Document
from shardlab.common.extended_json import parse_document, spell
from shardlab.data.generators import bson_value
from shardlab.errors import ShardlabError
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.commands import pipeline_operation
from shardlab.workload.operation import Operation, Shape
from shardlab.workload.shapes import shape_for
from shardlab.workload.stand_ins import is_stand_in

_QUERY_OPTIONS = (
    "name",
    "sort",
    "limit",
    "weight",
    "update",
    "upsert",
    "multi",
    "collation",
    "pipeline",
    "delete",
)


class _Spelling(Struct, forbid_unknown_fields=True, kw_only=True):
    name: str = ""
    filter: dict[str, Any] = {}
    weight: Annotated[float, Meta(gt=0, le=1e12)] = 1.0
    collation: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        self.filter = bson_value(self.filter)
        if not isinstance(self.filter, dict):
            raise ValueError("`filter` must map fields to conditions")
        if self.collation is not None and not isinstance(self.collation.get("locale"), str):
            raise ValueError("`collation` needs a locale, as in {locale: en, strength: 2}")
        list(sampled_fields(self.filter))  # This raises an error if a {$sample: ...} is written wrongly.
        options = {"$collation": self.collation} | self._options()
        self.name = self.name or spell(
            self.filter | {name: value for name, value in options.items() if value}
        )
        try:
            self.shape("")
        except (TypeError, AttributeError, KeyError, IndexError, StopIteration) as error:
            raise ValueError(
                f"MongoDB cannot run {self.name}: an operator holds a wrong kind of value"
            ) from error

    def shape(self, collection: str) -> Shape:
        operation = replace(self._operation(collection), collation=self.collation)
        has_values = not any(sampled_fields([operation.filter, operation.pipeline]))
        return replace(shape_for(operation, self.weight), name=self.name, has_values=has_values)

    def _options(self) -> Document:
        """What, beside the filter, tells two unnamed operations apart."""
        raise NotImplementedError

    def _operation(self, collection: str) -> Operation:
        raise NotImplementedError


class Query(_Spelling, kw_only=True):
    """A find, or a `pipeline`. {$sample: FIELD} stands for that field of a document picked from the data."""

    sort: dict[str, Literal[1, -1]] = {}
    limit: Annotated[int, Meta(ge=1, le=2**31 - 1)] | None = None
    pipeline: list[dict[str, Any]] = []

    def __post_init__(self) -> None:
        self.pipeline = bson_value(self.pipeline)
        super().__post_init__()

    def _options(self) -> Document:
        return {"$sort": self.sort, "$limit": self.limit, "$pipeline": self.pipeline}

    def _operation(self, collection: str) -> Operation:
        if not self.pipeline:
            return Operation(
                collection=collection, kind="find", filter=self.filter, sort=self.sort, limit=self.limit
            )
        first = {"$match": self.filter, "$sort": self.sort, "$limit": self.limit}
        return pipeline_operation(
            collection, [{name: body} for name, body in first.items() if body] + self.pipeline
        )


class Update(_Spelling, kw_only=True):
    """An `update` or a `delete` of one document, or of `many`. It is explained, not applied."""

    update: dict[str, Any] | list[dict[str, Any]] = {}
    delete: bool = False
    sort: dict[str, Literal[1, -1]] = {}  # Takes the first document in this order, as findAndModify does.
    many: bool = False
    upsert: bool = False

    def __post_init__(self) -> None:
        self.update = bson_value(self.update)
        if self.delete and (self.update or self.upsert):
            raise ValueError("`delete` goes with neither `update` nor `upsert`")
        if self.sort and self.many:
            raise ValueError("`sort` picks one document, and so does not go with a write of many")
        has_only_operators = not isinstance(self.update, dict) or all(
            name.startswith("$") and isinstance(body, dict) for name, body in self.update.items()
        )
        if not (self.update or self.delete) or not has_only_operators:
            raise ValueError("`update` must hold update operators, as in {$set: {status: paid}}")
        list(sampled_fields(self.update))  # This raises an error if a {$sample: ...} is written wrongly.
        super().__post_init__()

    def _options(self) -> Document:
        return {
            "$update": self.update,
            "$delete": self.delete,
            "$sort": self.sort,
            "$upsert": self.upsert,
            "$multi": self.many,
        }

    def _operation(self, collection: str) -> Operation:
        return Operation(
            collection=collection,
            kind="findAndModify" if self.sort else "delete" if self.delete else "update",
            filter=self.filter,
            sort=self.sort,
            update=self.update or None,
            multi=self.many,
            upsert=self.upsert,
        )


class ScenarioZone(Struct, forbid_unknown_fields=True, kw_only=True):
    """Documents that belong on `shards`: those equal to `match`, or those from `min` up to `max`."""

    name: Annotated[str, Meta(min_length=1, max_length=60)]
    shards: Annotated[list[str], Meta(min_length=1)]
    match: dict[str, Any] = {}
    min: dict[str, Any] = {}
    max: dict[str, Any] = {}

    def __post_init__(self) -> None:
        self.match, self.min, self.max = bson_value([self.match, self.min, self.max])
        self.shards = list(dict.fromkeys(self.shards))
        if bool(self.match) == bool(self.min) or list(self.min) != list(self.max):
            raise ValueError("A zone needs either `match`, or `min` and `max` with the same fields")

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(self.match or self.min)

    def fits(self, key: ShardKey) -> bool:
        """A zone is a range of the key, so the key must start with the zone's fields, unhashed."""
        leads = key.parts[: len(self.fields)] == tuple((field, 1) for field in self.fields)
        # A `match` becomes a range over the key's next field, so the key must have one.
        return leads and (not self.match or len(key.parts) > len(self.fields))


def parse_query(query: str | Mapping[str, Any], collection: str = "") -> Shape:
    """Read --query: a filter, which may also hold $name, $sort, $update and the other options."""
    text = query if isinstance(query, str) else spell(query)
    document = parse_document(text, "--query")
    options = {name: document.pop(f"${name}") for name in _QUERY_OPTIONS if f"${name}" in document}
    writes = "update" in options or "delete" in options
    unfit_options = {"limit", "pipeline"} if writes else {"upsert", "multi"}
    if odd := sorted(unfit_options & options.keys()):
        raise ShardlabError(
            f"--query {text}: ${odd[0]} {'does not go with' if writes else 'needs'} $update or $delete."
        )
    if "multi" in options:
        options["many"] = options.pop("multi")
    try:
        spelling = msgspec.convert({"filter": document, **options}, Update if writes else Query)
    except msgspec.ValidationError as error:
        message = str(error).replace("`$.many", "`$multi").replace("`$.", "`$")
        raise ShardlabError(f"--query {text}: {message}.") from error
    shape: Shape = spelling.shape(collection)
    return shape


def sampled_fields(template: Any) -> Iterator[str]:
    """The fields that a filter takes from a sampled document."""
    if is_stand_in(template):
        field, plus = template["$sample"], template.get("plus", 0)
        if (
            not isinstance(field, str)
            or type(plus) not in (int, float)
            or template.keys() - {"$sample", "plus"}
        ):
            raise ValueError("Write a sampled value as {$sample: FIELD} or {$sample: FIELD, plus: NUMBER}")
        yield field
    elif isinstance(template, dict | list):
        for child in template.values() if isinstance(template, dict) else template:
            yield from sampled_fields(child)
