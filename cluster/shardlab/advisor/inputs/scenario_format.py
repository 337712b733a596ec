"""The scenario file's format. Run as a module, it prints docs/scenario.schema.json."""

import json
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from shardlab.advisor.inputs.expectations import Expectation, KeySpelling
from shardlab.advisor.inputs.experiment import MAX_OPERATIONS, Fleet, Placement
from shardlab.advisor.inputs.sample import MAX_DOCUMENTS, MIN_DOCUMENTS
from shardlab.advisor.inputs.spellings import Query, ScenarioZone, Update
from shardlab.data.generators import Fields, check_fields

Indexes = Annotated[list[KeySpelling], Meta(max_length=30)]


class Backlog(Struct, forbid_unknown_fields=True, kw_only=True):
    """Documents that arrived before all others. Its `fields` replace the scenario's of the same name."""

    documents: Annotated[int, Meta(ge=1, le=MAX_DOCUMENTS)]
    fields: Fields


class TimeSeries(Struct, forbid_unknown_fields=True, kw_only=True, rename="camel", omit_defaults=True):
    """Makes every collection a time series, with these options of createCollection."""

    time_field: str
    meta_field: str | None = None
    granularity: Literal["seconds", "minutes", "hours"] | None = None


class Scenario(Struct, forbid_unknown_fields=True, kw_only=True):
    """A workload, and the shard keys to try on it."""

    format: Literal[1] = 1
    name: Annotated[str, Meta(max_length=100)] = ""
    lesson: str = ""
    collection: str = ""
    seed: int = 1

    documents: Annotated[int, Meta(ge=MIN_DOCUMENTS, le=MAX_DOCUMENTS)] | None = None
    fields: Fields = {}
    backlog: Backlog | None = None
    data: str = ""
    timeseries: TimeSeries | None = None

    keys: Annotated[list[KeySpelling], Meta(min_length=1)] | dict[str, KeySpelling]
    indexes: Indexes = []
    unique: Indexes = []
    zones: Annotated[list[ScenarioZone], Meta(max_length=50)] = []
    queries: Annotated[list[Query], Meta(max_length=MAX_OPERATIONS)] = []
    updates: Annotated[list[Update], Meta(max_length=MAX_OPERATIONS)] = []

    fresh_share: Annotated[float, Meta(ge=0.05, le=0.9)] = 0.2
    chunk_size_mb: Annotated[int, Meta(ge=1, le=1024)] | None = None
    placement: Placement = "by-hand"
    populated: bool = False
    rebalance: bool = False

    projection: Fleet | None = None
    expect: list[Expectation] = []

    def __post_init__(self) -> None:
        check_fields(self.fields)
        if self.backlog:
            check_fields(self.fields | self.backlog.fields)


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(Scenario)}


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
