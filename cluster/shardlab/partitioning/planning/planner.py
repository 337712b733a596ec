"""Making a plan, and falling back to a safer one where the one asked for could lose or repeat a document."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from bson.errors import InvalidBSON
from pymongo import ReadPreference
from pymongo.collection import Collection

from shardlab.common.connections import ShardConnector
from shardlab.keys.shard_key import ShardKey
from shardlab.partitioning.partitions import Cut, KeyIndex, Partition, Partitioner, PartitionPlan, Scan
from shardlab.partitioning.planning.boundaries import ranges
from shardlab.partitioning.planning.indexes import Unusable, find_index
from shardlab.partitioning.planning.key_values import Keys
from shardlab.partitioning.planning.partitioners import Planner
from shardlab.partitioning.planning.shard_access import shard_hosts, shard_key
from shardlab.partitioning.planning.survey import Survey, survey_collection
from shardlab.partitioning.settings import PartitionSettings, require_few_enough

READS_FROM_PRIMARIES = "Reading from primaries: a secondary can lose documents to a migration during a read."
# These choose their own index, or cannot be used in the pipelines that find boundaries.
_UNSPLITTABLE_OPERATORS = {"$text", "$near", "$nearSphere", "$geoNear", "$where"}
_WHY_NOT_A_COLLECTION = {
    None: "does not exist",
    "view": "is a view, which has no index to cut",
    "timeseries": "is a time series, whose indexes hold buckets and not documents",
}


def plan_partitions(
    collection: Collection[Any],
    partitioner: Partitioner = "sample",
    *,
    key: str | Mapping[str, object] | None = None,
    size_mb: float = 64,
    samples_per_partition: int = 10,
    count: int | None = None,
    query: Mapping[str, Any] | None = None,
    shard_connector: ShardConnector | None = None,
) -> PartitionPlan:
    """Cut the documents that match `query` into partitions, each to be read with `read_partition`.

    `key` is `_id` unless given. `count` is for paginate-by-count alone, and 64 unless given.
    `shard_connector` opens a client on a named shard's primary, for split-vector.
    """
    settings = PartitionSettings(partitioner, key, size_mb, samples_per_partition, count)
    return make_plan(collection, settings, query, shard_connector)


def make_plan(
    collection: Collection[Any],
    settings: PartitionSettings,
    query: Mapping[str, Any] | None,
    shard_connector: ShardConnector | None = None,
) -> PartitionPlan:
    survey = survey_collection(collection, query)
    if survey.query:
        # Let the server refuse a bad filter now, and not in every worker.
        survey.explain({"filter": survey.query}, "queryPlanner")
    notes = list(_ignored_settings(settings))
    if survey.through_router and collection.read_preference != ReadPreference.PRIMARY:
        notes.append(READS_FROM_PRIMARIES)
    if settings.partitioner != "single":
        try:
            return _first_safe_plan(survey, settings, shard_connector, notes)
        except Unusable as reason:
            notes.append(f"{reason} It is read as one partition.")
    scan = Scan(str(survey.namespace), survey.query, None, survey.through_router)
    return PartitionPlan(
        scan.collection, "single", None, (Partition(0, None, None, None, (), scan),), tuple(notes)
    )


def _first_safe_plan(
    survey: Survey, settings: PartitionSettings, shard_connector: ShardConnector | None, notes: list[str]
) -> PartitionPlan:
    _require_cuttable(survey)
    reasons: list[str] = []
    for partitioner, key in _attempts(survey, settings, reasons):
        try:
            planner = Planner(Keys(survey, find_index(survey, key)), settings, shard_connector)
            cuts = planner.cuts(partitioner)
        except Unusable as reason:
            reasons.append(str(reason))
            continue
        except InvalidBSON:
            reasons.append(f"A value of {','.join(key.fields)} cannot be decoded, as when it is not UTF-8.")
            continue
        if reasons:
            notes.append(f"{_once_each(reasons)} Using {partitioner} on {','.join(key.fields)} instead.")
        return _assemble(planner.keys, partitioner, cuts, notes + planner.notes)
    raise Unusable(_once_each(reasons))


def _once_each(reasons: list[str]) -> str:
    return " ".join(dict.fromkeys(reasons))


def _ignored_settings(settings: PartitionSettings) -> Iterator[str]:
    if settings.count is not None and settings.partitioner != "paginate-by-count":
        yield f"Only paginate-by-count takes a count: {settings.partitioner} ignores it."
    if settings.key is not None and settings.partitioner == "sharded":
        yield "sharded cuts on the shard key, whatever key is given."


def _require_cuttable(survey: Survey) -> None:
    if survey.kind != "collection":
        raise Unusable(f"{survey.namespace} {_WHY_NOT_A_COLLECTION[survey.kind]}.")
    if operators := _UNSPLITTABLE_OPERATORS.intersection(_names_in(survey.query)):
        raise Unusable(f"A filter with {min(operators)} cannot be combined with index bounds.")
    if survey.collated and survey.query:
        raise Unusable(
            f"{survey.namespace} has a collation, which the filter needs and the bounds must not use."
        )


def _names_in(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _names_in(item)


def _attempts(
    survey: Survey, settings: PartitionSettings, reasons: list[str]
) -> Iterator[tuple[Partitioner, ShardKey]]:
    """The ways to plan, from the one asked for to the last resort."""
    partitioner = settings.partitioner
    if partitioner == "sharded":
        try:
            key = shard_key(survey)
        except Unusable as reason:
            reasons.append(str(reason))
        else:
            if key is None:
                raise Unusable(f"{survey.namespace} is not sharded, so it has no chunks.")
            yield "sharded", key
        partitioner = "sample"
    for key in _keys_to_try(survey, settings):
        yield partitioner, key
        if partitioner == "split-vector":
            yield "sample", key


def _keys_to_try(survey: Survey, settings: PartitionSettings) -> Iterator[ShardKey]:
    yield from dict.fromkeys([settings.wanted_key(), ShardKey.parse("_id")])
    with suppress(Unusable):
        if key := shard_key(survey):
            yield key


def _assemble(keys: Keys, partitioner: Partitioner, cuts: list[Cut], notes: list[str]) -> PartitionPlan:
    survey, index = keys.survey, keys.index
    require_few_enough(len(cuts))
    first_shard = next((cut.shard for cut in cuts if index.starts_at(cut.values)), None)
    hosts = shard_hosts(survey.client) if first_shard else {}
    scan = Scan(str(survey.namespace), survey.query, index, survey.through_router)
    partitions = []
    for number, (lower, upper) in enumerate(ranges(keys.strictly_rising(_inner_cuts(index, cuts)))):
        shard = lower.shard if lower else first_shard
        bounds = [index.named(cut.values) if cut else None for cut in (lower, upper)]
        partitions.append(Partition(number, bounds[0], bounds[1], shard, hosts.get(shard or "", ()), scan))
    return PartitionPlan(scan.collection, partitioner, index.key, tuple(partitions), tuple(notes))


def _inner_cuts(index: KeyIndex, cuts: list[Cut]) -> list[Cut]:
    """Drop cuts at the index's ends, which open ranges cover, and arrays, which $sort orders otherwise."""
    return [
        cut
        for cut in cuts
        if not index.starts_at(cut.values)
        and cut.values[0] != index.last_value
        and not any(isinstance(value, list) for value in cut.values)
    ]
