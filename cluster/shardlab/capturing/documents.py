"""One collection's part of a capture: its rules, its size, a fair sample, and the documents in use."""

from collections.abc import Iterator, Mapping
from random import Random

import bson
from pymongo.errors import ExecutionTimeout

from shardlab.advisor.inputs.sample import CODEC, LAB_BYTES, sample_of
from shardlab.advisor.inputs.sources import collection_source
from shardlab.common.connections import Client, Document, Namespace
from shardlab.keys.order import sort_key
from shardlab.keys.schema import CollectionSchema
from shardlab.progress import Progress
from shardlab.workload.capture_file import CapturedCollection, CaptureWriter
from shardlab.workload.operation import Workload

_MAX_TOUCHED = 500
_LOOKUP_MILLISECONDS = 200


def capture_collection(
    client: Client,
    name: str,
    schema: CollectionSchema,
    most: int,
    workload: Workload,
    writer: CaptureWriter,
    progress: Progress,
) -> CapturedCollection:
    """The touched documents are kept apart, since among the others they would make busy values look large."""
    namespace = Namespace(*name.split(".", 1))
    if schema.is_view or namespace.on(client).find_one({}, {"_id": 1}) is None:
        return CapturedCollection(name=name, schema=schema)
    stream = collection_source(client, namespace, most, progress=progress)
    with sample_of(stream, 1, least=1) as sample:
        captured = CapturedCollection(
            name=name,
            schema=stream.schema,
            documents=sample.source_documents,
            bytes=sample.bytes * sample.source_documents // len(sample),
            buckets=stream.buckets,
            key=dict(stream.current_key.parts) if stream.current_key else None,
            repeats_ids=stream.repeats_ids,
            is_in_stored_order=stream.stored is not None,
            sample=writer.add(".bson", map(sample.raw, range(len(sample)))),
        )
    if not schema.time_field:
        captured.touched = writer.add(".bson", _touched(client, namespace, schema, workload))
    return captured


def _touched(
    client: Client, namespace: Namespace, schema: CollectionSchema, workload: Workload
) -> Iterator[bytes]:
    """One document for each of some filters. Only an index is asked, so that no lookup scans."""
    indexed = {"_id", *(index.fields[0] for index in schema.all_indexes)}
    filters = {
        sort_key(values): values
        for shape in workload.shapes
        if shape.collection == str(namespace) and shape.has_values
        for example in shape.examples
        if indexed & (values := _equalities(example.filter)).keys()
    }
    documents, size = namespace.on(client).with_options(codec_options=CODEC), 0
    for values in Random(0).sample(list(filters.values()), min(_MAX_TOUCHED, len(filters))):
        try:
            document = documents.find_one(values, max_time_ms=_LOOKUP_MILLISECONDS)
        except ExecutionTimeout:  # The index does not serve after all, as a partial one may not.
            return
        if document is not None:
            yield (encoded := bson.encode(document))
            if (size := size + len(encoded)) > LAB_BYTES:
                return


def _equalities(query: Document) -> Document:
    return {
        field: value
        for field, value in query.items()
        if not field.startswith("$") and not isinstance(value, Mapping | bson.Regex)
    }
