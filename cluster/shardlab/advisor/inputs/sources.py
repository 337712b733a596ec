"""The user's own data, from a file or a collection. A collection is only ever read."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace
from pymongo.errors import OperationFailure, PyMongoError

from shardlab.advisor.inputs.arrival import find_arrival
from shardlab.advisor.inputs.sample import CODEC, MIN_DOCUMENTS, PICKS, SAMPLE_BYTES, DocumentStream
from shardlab.common.connections import Client, Document, Documents, Namespace
from shardlab.common.hints import hint
from shardlab.data.readers.dumps import open_dump, schema_beside
from shardlab.data.readers.files import read_documents
from shardlab.data.readers.records import ReadOptions
from shardlab.errors import ShardlabError
from shardlab.keys.order import sort_key
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import SILENT, Progress
from shardlab.sharding.collections import current_key
from shardlab.sharding.duplicate_ids import find_duplicate_ids
from shardlab.sharding.schemas import NOT_ALLOWED, read_schema

_READ_MILLISECONDS = 30 * 60 * 1000
# $sample jumps to random documents only when asked for under 5% of them; otherwise it reads them all.
_MOST_AT_ONCE = 0.04
_READ_WHOLE_UP_TO = 3  # A collection of up to this many times the sample's size is simply read whole.
_FEW_ORPHANS = 0.05  # Of the documents: too few to bend a sample.
_NO_NEW_DOCUMENT = 28799  # The error of a $sample that keeps meeting documents that it has returned.
_ATTEMPTS = 5  # Sampling ends after this many rounds in a row with no new document.


def file_source(
    path: Path, sample: int, options: ReadOptions | None, progress: Progress, order_by: str | None = None
) -> DocumentStream:
    if not path.exists():
        raise ShardlabError(f"There is no file {path}.")
    schema = schema_beside(path) or CollectionSchema()
    if schema.time_field:
        raise ShardlabError(
            f"{path} holds the packed buckets of a time series. Restore the dump with `load`, "
            "and name the collection with --collection."
        )
    documents = read_documents(path, options, progress)
    return DocumentStream(str(path), documents, sample, schema=schema, order_by=order_by, stored="the file")


def collection_source(
    client: Client,
    namespace: Namespace,
    sample: int,
    order_by: str | None = None,
    progress: Progress = SILENT,
) -> DocumentStream:
    """Reads from the members that the client's read preference names."""
    documents = namespace.on(client).with_options(codec_options=CODEC)
    if documents.find_one() is None:
        raise ShardlabError(f"{namespace} is empty or does not exist. Name a collection that has documents.")
    schema, key, has_repeats = _described(client, namespace)
    order_by = order_by or schema.time_field
    if computed := schema.time_field or "viewOn" in schema.options:
        kind = "time series" if schema.time_field else "view"
        progress.warn(f"{namespace} is a {kind}, so the server may read all of it to count and sample it.")
    held = _held(documents)
    total = held.documents
    if held.bytes > SAMPLE_BYTES:
        sample = min(sample, max(MIN_DOCUMENTS, SAMPLE_BYTES * total // held.bytes))
    # A sharded collection keeps no order of its own.
    stored = None if key else "storage"
    sampled = total > _READ_WHOLE_UP_TO * sample
    if not sampled:
        found = _read(documents, [])
    elif held.orphans > _FEW_ORPHANS * total:
        progress.warn(
            f"{namespace} has {held.orphans:,} orphans, and MongoDB's own sampling would favour the shards "
            f"that hold them. So the server will scan all {total:,} documents."
        )
        found = _scanned(documents, sample, total)
    elif not computed and (order_by or key or _tells_its_order(documents, total)):
        found, stored = _random(documents, sample, total), None
    else:
        if not computed:
            progress.warn(
                f"No field of {namespace} tells when a document arrived, so the server will scan all "
                f"{total:,} to keep their order. To avoid that, stop now and pass --order-by FIELD."
            )
        found = _scanned(documents, sample, total)
    return DocumentStream(
        str(namespace),
        found,
        sample,
        total if sampled else None,
        schema=schema,
        current_key=key,
        repeats_ids=has_repeats,
        order_by=order_by,
        stored=stored,
        buckets=held.buckets,
    )


def _described(client: Client, namespace: Namespace) -> tuple[CollectionSchema, ShardKey | None, bool]:
    """The collection's schema, its present key, and whether the same _id is on several of its shards."""
    schema, key = read_schema(client, namespace) or CollectionSchema(), None
    try:
        key = current_key(client, namespace)
    except OperationFailure as error:
        if error.code not in NOT_ALLOWED:
            raise
        unseen = (
            f"This user may not read the cluster's catalog, so whether {namespace} is sharded is not known."
        )
        schema = replace(schema, unseen=[*schema.unseen, unseen])
    may_repeat = key and key.fields != ("_id",) and not schema.time_field
    has_repeats, notes = _repeated_ids(client, namespace) if may_repeat else (False, [])
    return replace(schema, unseen=[*schema.unseen, *notes]), key, has_repeats


class _Held(NamedTuple):
    documents: int  # Without the orphans.
    orphans: int = 0
    bytes: int = 0  # 0 where the server does not tell.
    buckets: int | None = None  # Of a time series.


def _held(documents: Documents) -> _Held:
    """By the server's own counts, which takes no scan."""
    count = documents.estimated_document_count(maxTimeMS=_READ_MILLISECONDS)
    try:
        shards = [row["storageStats"] for row in _read(documents, [{"$collStats": {"storageStats": {}}}])]
    except OperationFailure:  # A view has no such figures, and a user may lack the right to them.
        return _Held(count)
    if series := [shard["timeseries"] for shard in shards if "timeseries" in shard]:
        return _Held(count, buckets=sum(int(shard["bucketCount"]) for shard in series))
    orphans = sum(int(shard.get("numOrphanDocs", 0)) for shard in shards)
    return _Held(count - orphans, orphans, sum(int(shard["size"]) for shard in shards))


def views_beside(path: Path) -> dict[str, CollectionSchema]:
    """The views of the dump that the file is a part of."""
    found = open_dump(path.parent).collections if schema_beside(path) else {}
    return {str(name): schema for name, schema in found.items() if schema.is_view}


def views_in(client: Client, database: str) -> dict[str, CollectionSchema]:
    with suppress(OperationFailure):  # Reading the collection itself says what this user may not see.
        found = client[database].list_collections(filter={"type": "view"})
        return {f"{database}.{view['name']}": CollectionSchema(options=view["options"]) for view in found}
    return {}


def _repeated_ids(client: Client, namespace: Namespace) -> tuple[bool, list[str]]:
    """Whether resharding would meet an _id twice, and what to say of that."""
    try:
        repeats = find_duplicate_ids(client, namespace)
    except PyMongoError:
        return False, [f"Whether an _id of {namespace} is on several shards could not be checked."]
    if not repeats.found:
        return False, []
    cure = hint("diagnose", database=namespace.database)
    return True, [
        f"The same _id is on several shards of {namespace}. Mend that before any resharding: {cure}"
    ]


def _tells_its_order(documents: Documents, total: int) -> bool:
    pilot = list(_random(documents, min(PICKS, total // 10), total))
    return find_arrival(pilot, total, own_ids=True, stored=None).field is not None


def _scanned(documents: Documents, wanted: int, total: int) -> Iterator[Document]:
    """Random documents in their stored order. It asks for a tenth more, as luck decides how many come."""
    return _read(documents, [{"$match": {"$sampleRate": min(1, 1.1 * wanted / total)}}])


def _random(documents: Documents, wanted: int, total: int) -> Iterator[Document]:
    """Distinct random documents in no order, drawn in rounds that are small enough to need no scan."""
    seen: set[object] = set()
    failures = 0
    while len(seen) < wanted and failures < _ATTEMPTS:
        before = len(seen)
        asked = max(wanted - before, 20)  # A round of only one or two might bring nothing but repeats.
        size = max(1, min(asked, int(_MOST_AT_ONCE * total)))
        try:
            for document in _read(documents, [{"$sample": {"size": size}}]):
                if len(seen) < wanted and (identity := sort_key(document.get("_id"))) not in seen:
                    seen.add(identity)
                    yield document
        except OperationFailure as error:
            if error.code != _NO_NEW_DOCUMENT:
                raise
        failures = 0 if len(seen) > before else failures + 1


def _read(documents: Documents, pipeline: list[Document]) -> Iterator[Document]:
    with documents.aggregate(pipeline, maxTimeMS=_READ_MILLISECONDS) as cursor:
        yield from cursor
