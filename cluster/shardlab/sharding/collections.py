"""Sharding a collection."""

from collections.abc import Callable

import msgspec

from shardlab.common.connections import Client, Document, Namespace
from shardlab.common.hints import hint
from shardlab.keys.bounds import refusal
from shardlab.keys.indexes import SIMPLE_COLLATION
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import KeyDocument, ShardKey
from shardlab.progress import SILENT, Progress
from shardlab.sharding.balancer import MB, THRESHOLD_IN_CHUNKS, balancer_state, collection_chunk_size
from shardlab.sharding.catalog import ShardedCollection, check_not_being_copied, find_sharded, shard_names
from shardlab.sharding.distribution import Distribution, distribution
from shardlab.sharding.key_checks.index import key_index
from shardlab.sharding.key_checks.obstacles import check_key_fits, check_request
from shardlab.sharding.key_checks.warnings import KeySample, key_warnings, profile_key
from shardlab.sharding.near_names import near_name_warnings
from shardlab.sharding.placing import bounds_to_spread_at, spread_in_runs
from shardlab.sharding.sampling import with_any_date
from shardlab.sharding.schemas import read_schema
from shardlab.sharding.steps import changes
from shardlab.sharding.zones import has_zones


class ShardResult(msgspec.Struct, frozen=True):
    """`warnings` tell why the key may work badly; `notes` why the data lies as it does."""

    collection: str
    key: KeyDocument
    unique: bool
    changed: bool
    index_built: bool
    warnings: list[str]
    notes: list[str]
    distribution: Distribution


def current_key(client: Client, namespace: Namespace) -> ShardKey | None:
    """The collection's shard key, or None if it is not sharded."""
    found = find_sharded(client, namespace)
    return found.key if found else None


def shard_collection(
    client: Client,
    namespace: Namespace,
    key: ShardKey,
    *,
    unique: bool = False,
    presplit: bool = False,
    timeseries: Document | None = None,
    is_lab: bool = False,
    progress: Progress = SILENT,
) -> ShardResult:
    """Shard the collection, building the key's index if it has data. The same key twice changes nothing.

    A key that cannot work raises ShardlabError before anything is changed. `presplit` spreads a
    collection over all shards, without waiting for the balancer. For `is_lab`, see `move_range`.
    `timeseries` holds the options with which to make a missing collection a time series.
    """
    check_request(namespace, key, unique=unique)
    shard_names(client)  # Refuses a server that is no mongos.
    check_not_being_copied(client, namespace)
    warnings: list[str] = []
    index_built = False
    if existing := find_sharded(client, namespace):
        check_same(existing, key, unique=unique)
    else:
        create = time_series_options(client, namespace, timeseries)
        warnings = vet_key(client, namespace, key, unique=unique, progress=progress, create=create)
        if read_schema(client, namespace) is None:
            for warning in near_name_warnings(client, namespace):
                progress.warn(warning)
                warnings.append(warning)
        index_built = shard_vetted(
            client, namespace, key, unique=unique, presplit=presplit, create=create, progress=progress
        )
    bounds = bounds_to_spread_at(client, namespace) if presplit and not has_zones(client, namespace) else []
    if bounds:
        spread_in_runs(client, namespace, bounds, progress, is_lab=is_lab)
    after = distribution(client, namespace)
    return ShardResult(
        collection=str(namespace),
        key=key.document(),
        unique=existing.unique if existing else unique,
        changed=bool(bounds) or not existing,
        index_built=index_built,
        warnings=warnings,
        notes=why_on_one_shard(client, namespace, after, presplit=presplit),
        distribution=after,
    )


def time_series_options(client: Client, namespace: Namespace, timeseries: Document | None) -> Document:
    """The options of `create`, if a time series is asked for and the collection is missing."""
    if timeseries is None:
        return {}
    if not isinstance(timeseries, dict) or not isinstance(timeseries.get("timeField"), str):
        raise refusal('A time series needs its fields, as in {"timeField": "time", "metaField": "device"}.')
    schema = read_schema(client, namespace)
    if schema and (schema.time_field, schema.meta_field) != (
        timeseries["timeField"],
        timeseries.get("metaField"),
    ):
        raise refusal(f"{namespace} exists already, and is not a time series with those fields.")
    return {} if schema else {"timeseries": timeseries}


def vet_key(
    client: Client,
    namespace: Namespace,
    key: ShardKey,
    *,
    unique: bool,
    progress: Progress,
    create: Document | None = None,
    schema: CollectionSchema | None = None,
    faults: Callable[[KeySample], list[str]] = lambda sample: [],
) -> list[str]:
    """Refuse a key that cannot work on this data, and warn of one that works badly.

    `create` holds the options that a missing collection will get, and `schema` is that of one which is
    about to change. `faults` picks those of the warnings that are reason enough to refuse, for a change
    that is costly to take back.
    """
    documents = with_any_date(namespace.on(client))
    schema = schema or read_schema(client, namespace) or CollectionSchema(options=create or {})
    check_key_fits(documents, schema, key, unique=unique)
    sample = profile_key(documents, key, schema.time_field)
    if found := faults(sample):
        raise refusal(f"{' '.join(found)} To use {key} even so, add --force.")
    warnings = [*schema.unseen, *key_warnings(key, sample)]
    if schema.collation:
        warnings.append(
            f"{namespace} has a default collation, and chunks are in the order of plain bytes. A query on a "
            'string in the key goes to every shard, unless it names the collation {"locale": "simple"}.'
        )
    for warning in warnings:
        progress.warn(warning)
    return warnings


def check_same(existing: ShardedCollection, key: ShardKey, *, unique: bool) -> None:
    namespace = existing.namespace
    if existing.key != key:
        task = "refine" if key.extends(existing.key) else "reshard"
        raise refusal(
            f"{namespace} is already sharded on {existing.key}. "
            f"To change the key, run `{hint(task, collection=namespace, key=key)}`."
        )
    if unique and not existing.unique:
        raise refusal(
            f"{namespace} is already sharded on {key} without --unique, which cannot be added later. "
            "A unique index that starts with the key has the same effect."
        )


def shard_vetted(
    client: Client,
    namespace: Namespace,
    key: ShardKey,
    *,
    unique: bool,
    presplit: bool = False,
    create: Document,
    progress: Progress,
) -> bool:
    """Returns whether it built an index."""
    documents = with_any_date(namespace.on(client))
    if create:
        changes.create(namespace, create).take(client, progress)
    has_data = documents.find_one({}, {"_id": 1}) is not None
    over_zones = presplit and key.hashed_field is not None and not has_data and has_zones(client, namespace)
    schema = read_schema(client, namespace) or CollectionSchema()
    changes.enable_sharding(namespace).take(client, progress)
    with key_index(documents, key, unique=unique, is_new=not has_data, progress=progress) as built:
        changes.shard(namespace, key, schema, unique=unique, over_zones=over_zones).take(client, progress)
    return built


def shard_command(namespace: Namespace, key: ShardKey, *, unique: bool) -> Document:
    options = {"key": key.document(), "unique": unique, "collation": SIMPLE_COLLATION}
    return {"shardCollection": str(namespace), **options}


def why_on_one_shard(client: Client, namespace: Namespace, now: Distribution, *, presplit: bool) -> list[str]:
    holders = [share.shard for share in now.shards if share.chunks]
    if len(holders) > 1 or len(now.shards) == 1:
        return []
    stays = f"{namespace} lies wholly on {holders[0]}"
    if has_zones(client, namespace):
        return [f"{stays}. It has zones, so the balancer places it: {hint('balancer wait')}"]
    if presplit and now.documents:
        return [f"{stays}: nearly all its documents have the same key, so there is nowhere to split it."]
    if not balancer_state(client).enabled:
        return [f"{stays}, and the balancer is off. Turn it on: {hint('balancer on')}"]
    threshold = THRESHOLD_IN_CHUNKS * collection_chunk_size(client, namespace)
    if now.bytes >= threshold * MB:
        return [f"{stays} until the balancer spreads it: {hint('balancer wait', collection=namespace)}"]
    again = hint("shard", collection=namespace, key=ShardKey.parse(now.key), presplit=True)
    smaller = hint("balancer chunk-size", collection=namespace, size_mb=1)
    notes = [
        f"{stays}, and will until it passes {threshold} MB: the balancer moves data only once "
        f"shards differ by {THRESHOLD_IN_CHUNKS} chunk sizes.",
        f"To spread it now: {again}"
        if now.documents
        else f"An empty collection has no values to split at. Once it has data, spread it with: {again}",
    ]
    if threshold > THRESHOLD_IN_CHUNKS:
        notes.append(f"To see the balancer do it from {THRESHOLD_IN_CHUNKS} MB on: {smaller}")
    return notes
