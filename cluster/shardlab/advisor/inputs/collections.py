"""The collections to plan for, and a sample of each, from a dump or from a server that is only read."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from random import Random

import bson
from bson.raw_bson import RawBSONDocument
from pymongo.errors import OperationFailure

from shardlab.advisor.inputs.sample import (
    CODEC,
    LAB_BYTES,
    PICKS,
    DocumentStream,
    KeptDocuments,
    Sample,
    sample_of,
)
from shardlab.advisor.inputs.sources import collection_source
from shardlab.common.connections import Client, Document, Namespace
from shardlab.common.wording import did_you_mean
from shardlab.data.destinations import bucket_sink
from shardlab.data.readers.dumps import is_servers_own, open_dump
from shardlab.errors import ShardlabError
from shardlab.keys.fields import field_value
from shardlab.keys.order import sort_key
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.keys.times import moment
from shardlab.progress import Progress
from shardlab.sharding.catalog import server_version, users_sharded
from shardlab.sharding.plan_file import Together
from shardlab.sharding.schemas import NOT_ALLOWED, create_like, read_schema
from shardlab.sharding.steps.laying_out import ZONE_PREFIX
from shardlab.sharding.zones import stored_ranges
from shardlab.workload.refusals import Version

MAX_COLLECTIONS = 500
# However many collections share the sample, each needs this much to tell 16 shards apart.
LEAST_SAMPLE = 5000

# Names a collection that does not exist yet, in a scratch database of the lab.
Scratch = Callable[[str], tuple[Client, Namespace]]


@dataclass(frozen=True)
class Sampled:
    """One collection of the source: its rules, its size, and a sample of its documents."""

    schema: CollectionSchema
    documents: int = 0
    bytes: int = 0
    sample: Sample | None = None  # None for a view, and with no documents.
    index_entries: int = 0  # In each index: one for each document, or for each bucket of a time series.
    picks: list[Document] = field(default_factory=list)  # Few enough to keep in memory.

    @classmethod
    def of(cls, sample: Sample, size: int | None = None, buckets: int | None = None) -> "Sampled":
        """`size` is in bytes, where the source tells it."""
        size = size or sample.bytes * sample.source_documents // len(sample)
        picks = [sample.document(place) for place in sample.some(PICKS, LAB_BYTES)]
        Random(0).shuffle(picks)
        return cls(
            sample.schema, sample.source_documents, size, sample, buckets or sample.source_documents, picks
        )

    def arrivals(self) -> list[datetime]:
        """When some of the documents were made, if they tell."""
        if not (self.sample and self.sample.clock):
            return []
        return [time for each in self.picks if (time := moment(field_value(each, self.sample.clock)))]


class Source:
    def __init__(self, name: str, schemas: dict[Namespace, CollectionSchema], database: str | None) -> None:
        self.name, self.notes = name, list[str]()
        self.version: Version | None = None  # Of the source's server, where it is known.
        self.schemas = {
            str(each): schemas[each]
            for each in sorted(schemas)
            # Queryable Encryption keeps its own state in these.
            if database in (None, each.database) and not each.collection.startswith("enxcol_.")
        }
        if not self.schemas:
            databases = sorted({each.database for each in schemas})
            instead = f" It has {', '.join(databases)}.{did_you_mean(database or '', databases)}"
            where = f" in the database {database}" if database else ""
            raise ShardlabError(f"{name} has no collections{where}.{instead if databases else ''}")
        if len(self.schemas) > MAX_COLLECTIONS:
            raise ShardlabError(
                f"{name} has {len(self.schemas):,} collections, and a plan takes {MAX_COLLECTIONS} at most. "
                "Plan one database at a time with --database, or dump fewer collections."
            )

    def sample(
        self, total: int, stack: ExitStack, scratch: Scratch, progress: Progress
    ) -> dict[str, Sampled]:
        """About `total` documents in all. The samples last until `stack` closes."""
        found = {name: Sampled(schema) for name, schema in self.schemas.items()}
        real = [name for name, each in found.items() if not each.schema.is_view]
        most = max(min(total, LEAST_SAMPLE), total // max(1, len(real)))
        for name, stream, size in self._streams(real, most, scratch, progress):
            sample = stack.enter_context(sample_of(stream, 1, least=1))
            found[name] = Sampled.of(sample, size, stream.buckets)
        self.notes += dict.fromkeys(note for each in found.values() for note in each.schema.unseen)
        return found

    def _streams(
        self, names: list[str], most: int, scratch: Scratch, progress: Progress
    ) -> Iterator[tuple[str, DocumentStream, int | None]]:
        """Each collection's documents, with its bytes where they are known."""
        raise NotImplementedError

    def present(self) -> tuple[dict[str, ShardKey], list[Together]]:
        """The keys that it has, and the groups that an earlier plan's zones hold together."""
        return {}, []


class ServerSource(Source):
    def __init__(self, client: Client, name: str, database: str | None) -> None:
        self._client = client
        try:
            databases = [database] if database else client.list_database_names()
            namespaces = [
                Namespace(each, collection)
                for each in databases
                if not is_servers_own(Namespace(each, "any")) and not each.startswith("shardlab_plan_")
                for collection in client[each].list_collection_names(authorizedCollections=True)
            ]
        except OperationFailure as error:
            if error.code not in NOT_ALLOWED:
                raise
            raise ShardlabError(
                "This user may not list the collections. Name one database with --database, "
                "and give the user the `read` role on it."
            ) from error
        schemas = {each: read_schema(client, each) for each in namespaces if not is_servers_own(each)}
        super().__init__(name, {each: schema for each, schema in schemas.items() if schema}, database)
        self.version = server_version(client)

    def _streams(
        self, names: list[str], most: int, scratch: Scratch, progress: Progress
    ) -> Iterator[tuple[str, DocumentStream, int | None]]:
        with progress.bar("Sampling the collections", len(names)) as advance:
            for name in names:
                namespace = Namespace(*name.split(".", 1))
                if namespace.on(self._client).find_one({}, {"_id": 1}) is not None:
                    yield name, collection_source(self._client, namespace, most, progress=progress), None
                advance(1)

    def present(self) -> tuple[dict[str, ShardKey], list[Together]]:
        keys, starts = {}, defaultdict(list)
        with suppress(OperationFailure):  # Sampling has said what this user may not read.
            found = (each for each in users_sharded(self._client) if str(each.namespace) in self.schemas)
            keys = {str(each.namespace): each.key for each in found}
            for name in keys:
                for pinned in stored_ranges(self._client, Namespace(*name.split(".", 1))):
                    if pinned["tag"].startswith(ZONE_PREFIX):
                        starts[name].append(next(iter(pinned["min"].values())))
        groups = {sort_key(own): [name for name in starts if starts[name] == own] for own in starts.values()}
        return keys, [
            Together(collections=names, split_at=[] if keys[names[0]].starts_hashed else starts[names[0]][1:])
            for names in groups.values()
            if len(names) > 1
        ]


class DumpSource(Source):
    def __init__(self, path: Path, database: str | None) -> None:
        self._dump = open_dump(path)
        super().__init__(path.name or str(path), self._dump.collections, database)
        self.notes += self._dump.warnings

    def _streams(
        self, names: list[str], most: int, scratch: Scratch, progress: Progress
    ) -> Iterator[tuple[str, DocumentStream, int | None]]:
        wanted = {Namespace(*name.split(".", 1)) for name in names}
        with tempfile.TemporaryFile(prefix="shardlab-") as file:
            kept: dict[Namespace, KeptDocuments] = defaultdict(lambda: KeptDocuments(file, most, Random(1)))
            sizes = Counter[Namespace]()
            with progress.bar(f"Sampling {self.name}", self._dump.disk_bytes, "bytes") as advance:
                for namespace, raw in self._dump.documents(wanted, advance, buckets=True):
                    sizes[namespace] += len(raw)
                    if kept[namespace].admits():
                        kept[namespace].keep(raw)
            for namespace, own in kept.items():
                name, total, buckets = str(namespace), own.seen, None
                schema = self.schemas[name]
                documents: Iterator[Document] = (bson.decode(raw, CODEC) for raw in own)
                if schema.time_field:
                    documents, count = _unpacked(iter(own), schema, most, *scratch(name))
                    total, buckets = count * own.seen // len(own.table()), own.seen
                stream = DocumentStream(
                    name, documents, most, total, schema=schema, order_by=schema.time_field, buckets=buckets
                )
                yield name, stream, sizes[namespace]


def _unpacked(
    buckets: Iterator[bytes], schema: CollectionSchema, most: int, client: Client, namespace: Namespace
) -> tuple[Iterator[Document], int]:
    """Only a server can open a time series' buckets. Returns some measurements, and how many they hold."""
    documents = create_like(client, namespace, schema)
    bucket_sink(client, namespace).insert([*map(RawBSONDocument, buckets)])
    count = documents.count_documents({})
    found = documents.aggregate([{"$match": {"$sampleRate": min(1, 2 * most / max(1, count))}}])
    return found, count
