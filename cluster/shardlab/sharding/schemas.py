"""Reading a live collection's options and indexes, and making another collection like it."""

from pymongo.errors import OperationFailure

from shardlab.common.connections import Client, Document, Documents, Namespace
from shardlab.keys.indexes import SIMPLE_COLLATION
from shardlab.keys.schema import CollectionSchema
from shardlab.sharding.catalog import BUCKETS

# Unauthorized, and what Atlas's shared tiers answer in its place.
NOT_ALLOWED = (13, 8000)
NEVER_SECONDS = 2**31 - 1
# These tie a collection to its server's storage or keys, or would drop documents from a copy.
_NOT_COPIED = (
    "storageEngine",
    "indexOptionDefaults",
    "encryptedFields",
    "expireAfterSeconds",
    "recordIdsReplicated",
    "autoIndexId",
    "flags",
)


def read_schema(client: Client, namespace: Namespace) -> CollectionSchema | None:
    """None if there is no such collection. What the user may not read is named in `unseen`."""
    database, options, indexes, unseen = client[namespace.database], {}, [], []
    try:
        entry = next(database.list_collections(filter={"name": namespace.collection}), None)
        if entry is None:
            return None
        options = dict(entry.get("options", {}))
    except OperationFailure as error:
        unseen.append(_unseen(error, f"options of {namespace}, such as a collation"))
    try:
        if "viewOn" not in options or "timeseries" in options:
            indexes = [dict(index) for index in namespace.on(client).list_indexes()]
    except OperationFailure as error:
        unseen.append(_unseen(error, f"indexes of {namespace}, of which a unique one may forbid a key"))
    return CollectionSchema(options=options, indexes=indexes, unseen=unseen)


def _unseen(error: OperationFailure, what: str) -> str:
    if error.code not in NOT_ALLOWED:
        raise error
    return f"This user may not read the {what}."


def buckets_namespace(client: Client, series: Namespace) -> Namespace:
    """Where a time series that exists keeps its buckets.

    Up to 8.3 it is a view of another collection. From 9.0 it holds them itself, and so has a UUID. A command
    then reaches them with `rawData`.
    """
    entry = next(client[series.database].list_collections(filter={"name": series.collection}), {})
    is_viewless = "uuid" in entry.get("info", {})
    return series if is_viewless else series._replace(collection=BUCKETS + series.collection)


def under_views(
    client: Client, namespace: Namespace, schema: CollectionSchema | None
) -> tuple[Namespace, list[Document]]:
    """The collection that a view reads in the end, and the stages on the way. A collection gives itself."""
    stages: list[Document] = []
    while schema and "viewOn" in schema.options and not schema.time_field:
        stages = [*schema.options.get("pipeline", []), *stages]
        namespace = Namespace(namespace.database, schema.options["viewOn"])
        schema = read_schema(client, namespace)
    return namespace, stages


def create_like(
    client: Client, namespace: Namespace, schema: CollectionSchema, **options: object
) -> Documents:
    """A collection or view for a trial, in which nothing expires. `options` replace the schema's own."""
    copied = {name: value for name, value in schema.options.items() if name not in _NOT_COPIED}
    if copied.get("validationLevel") == "constraint":  # Only 9.0 has it, and it allows no bypass.
        copied["validationLevel"] = "strict"
    copied |= options
    if schema.time_field:
        refused = ("clusteredIndex", "validator", "validationLevel", "validationAction")
        copied = {name: value for name, value in copied.items() if name not in refused}
        copied["timeseries"] = schema.series_to_create
    client[namespace.database].command({"create": namespace.collection, **copied})
    create_indexes(namespace.on(client), schema)
    return namespace.on(client)


def create_indexes(documents: Documents, schema: CollectionSchema) -> None:
    specs: list[Document] = []
    for index in schema.all_indexes:
        if index.is_id:
            continue
        spec = index.spec()
        spec.pop("storageEngine", None)
        if "expireAfterSeconds" in spec:
            spec["expireAfterSeconds"] = NEVER_SECONDS
        if schema.collation:  # An index listed with no collation has none, but would inherit the default.
            spec.setdefault("collation", SIMPLE_COLLATION)
        specs.append(spec)
    if specs:
        documents.database.command("createIndexes", documents.name, indexes=specs)
