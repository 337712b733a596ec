"""Making a collection that is missing: on the primary shard, or in the cluster as a whole."""

from collections.abc import Iterator, Sequence

from shardlab.common.connections import Client, Document, Namespace
from shardlab.diagnosis.reading.indexes import as_listed
from shardlab.diagnosis.reading.records import Records
from shardlab.diagnosis.reading.shard_copy import ShardCopy
from shardlab.diagnosis.repairs.job import MAJORITY, RepairJob, refused
from shardlab.keys.indexes import Index
from shardlab.keys.schema import CollectionSchema
from shardlab.progress import Progress
from shardlab.sharding.catalog import ShardedCollection, find_tracked, primary_shard
from shardlab.sharding.chunks import holders
from shardlab.sharding.schemas import read_schema
from shardlab.sharding.steps.step import PlanStep


def recreate_steps(job: RepairJob, primary: str, copies: Sequence[ShardCopy]) -> Iterator[PlanStep]:
    """listCollections asks only the primary shard, so that needs the collection even with no chunk of it.

    `copies` are the primary shard's, of which earlier steps drop all but the genuine one.
    """
    name, direct = job.namespace, job.shards.primary(primary)
    if (tracked := find_tracked(job.client, name)) is None:
        return
    is_missing = not any(copy.is_genuine for copy in copies)
    if is_missing and primary in holders(job.client, name):
        raise refused(
            f"{name} is gone from {primary}, which should hold documents of it. That takes a backup."
        )

    def recreate(client: Client, progress: Progress) -> None:
        # Only an oplog entry can name a new collection's UUID. mongorestore --preserveUUID does the same.
        create = {"create": tracked.stored_as.collection, **_options_on_owner(client, tracked)}
        entry = {"op": "c", "ns": f"{name.database}.$cmd", "ui": tracked.uuid, "o": create}
        direct.admin.command("applyOps", [entry], writeConcern=MAJORITY)
        job.counts["collections_made"] += 1

    def add_view(client: Client, progress: Progress) -> None:
        options = _creatable(_options_on_owner(client, tracked))
        direct[name.database].command("create", name.collection, **options, writeConcern=MAJORITY)

    if is_missing:
        job.needs_direct(primary, None, "applyOps", "useUUID", "forceUUID")
        job.needs(tracked.stored_as, "listIndexes")
        yield PlanStep(name, f"make it on {primary}, empty, with the cluster's UUID and options", recreate)
    view = {"name": name.collection, "type": "timeseries"}
    if tracked.stored_as != name and (
        is_missing or not direct[name.database].list_collection_names(filter=view)
    ):
        job.needs_direct(primary, name, "createCollection")
        yield PlanStep(name, f"make the view on {primary} through which the time series is read", add_view)


def _options_on_owner(client: Client, tracked: ShardedCollection) -> Document:
    for row in Records.of(client, tracked).aggregate([{"$listCatalog": {}}]):
        options: Document = row["md"]["options"]
        if options.pop("uuid") == tracked.uuid:
            return options
    raise refused(f"No shard that holds {tracked.namespace} has it under the cluster's UUID.")


def create_live_step(job: RepairJob, copy: ShardCopy) -> Iterator[PlanStep]:
    """Restored documents need a collection with the stray one's rules, if the cluster has none."""
    name, options = copy.namespace, copy.entry["options"]
    tracked, schema = copy.tracked, read_schema(job.client, name)
    if tracked or schema:
        if copy.records.are_buckets and not copy.is_genuine:
            live = _options_on_owner(job.client, tracked) if tracked else schema.options if schema else {}
            if live.get("timeseries") != options["timeseries"]:
                raise refused(
                    f"The buckets on {copy.shard} do not fit {name}, so they can only be set aside."
                )
        return
    job.needs(name, "createCollection", "createIndex")
    if name.database not in job.catalog.primaries:
        job.needs(Namespace(name.database, ""), "enableSharding")
    # With the stray's shard as its primary, the database would take all of that shard's strays for live.
    if not (others := [shard for shard in job.catalog.nearest_to(copy.shard) if shard != copy.shard]):
        raise refused(f"There is no other shard to take {name}.")
    listed = map(Index.from_spec, name.on(copy.records.client).list_indexes())
    indexes = [
        as_listed(index.spec(), is_series=copy.records.are_buckets) for index in listed if not index.is_id
    ]

    def create(client: Client, progress: Progress) -> None:
        if primary_shard(client, name.database) is None:
            client.admin.command("enableSharding", name.database, primaryShard=others[0])
        client[name.database].command("create", name.collection, **_creatable(options))
        if indexes:
            client[name.database].command("createIndexes", name.collection, indexes=indexes)
        job.counts["collections_made"] += 1

    yield PlanStep(
        name, f"make it through mongos, with the options and indexes that it has on {copy.shard}", create
    )


def _creatable(options: Document) -> Document:
    """The server lists more of a time series than `create` takes."""
    if "timeseries" not in options:
        return options
    series = CollectionSchema(options=options).series_to_create
    kept = {
        name: options[name]
        for name in ("collation", "expireAfterSeconds", "storageEngine")
        if name in options
    }
    return kept | {"timeseries": series}
