"""The collections to plan for, and a sample of each, from a dump or from a server that is only read."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from random import Random

import bson
import msgspec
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
from shardlab.keys.indexes import Index
from shardlab.keys.order import sort_key
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.keys.times import moment
from shardlab.progress import Progress
from shardlab.sharding.catalog import server_version, users_sharded
from shardlab.sharding.plan_file import Together
from shardlab.sharding.schemas import NOT_ALLOWED, create_like, read_schema
from shardlab.sharding.steps.group_starts import ZONE_PREFIX
from shardlab.sharding.whereabouts import Whereabouts, read_whereabouts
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
    # Documents that a capture's operations looked for. They are no fair sample.
    touched: list[Document] = field(default_factory=list)
    place: int = 0  # The number of the shard that holds it today, or for a sharded one of its primary shard.
    added_indexes: tuple[Index, ...] = ()  # Those in `schema` that the plan adds.

    @classmethod
    def of(cls, sample: Sample, size: int | None = None, buckets: int | None = None) -> "Sampled":
        """`size` is the collection's bytes, if known. `buckets` is given for a time series."""
        size = size or sample.bytes * sample.source_documents // len(sample)
        picks = [sample.document(place) for place in sample.some(PICKS, LAB_BYTES)]
        Random(0).shuffle(picks)
        return cls(
            sample.schema, sample.source_documents, size, sample, buckets or sample.source_documents, picks
        )

    def with_indexes(self, indexes: Sequence[Index]) -> "Sampled":
        specs = [*self.schema.indexes, *(index.spec() for index in indexes)]
        schema = msgspec.structs.replace(self.schema, indexes=specs)
        return replace(self, schema=schema, added_indexes=(*self.added_indexes, *indexes))

    def arrivals(self) -> list[datetime]:
        """When the picked documents were made. Empty if no field tells that."""
        if not (self.sample and self.sample.clock):
            return []
        times = (moment(field_value(document, self.sample.clock)) for document in self.picks)
        return [time for time in times if time]


class Source:
    """A dump or a server, with the schemas of the collections to plan for."""

    def __init__(self, name: str, schemas: dict[Namespace, CollectionSchema], database: str | None) -> None:
        self.name, self.notes = name, list[str]()
        self.version: Version | None = None  # Of the source's server, where it is known.
        self.whereabouts = Whereabouts()
        self.schemas = {
            str(namespace): schemas[namespace]
            for namespace in sorted(schemas)
            # Queryable Encryption keeps its own state in these.
            if database in (None, namespace.database) and not namespace.collection.startswith("enxcol_.")
        }
        if not self.schemas:
            databases = sorted({namespace.database for namespace in schemas})
            instead = f" It has {', '.join(databases)}.{did_you_mean(database or '', databases)}"
            where = f" in the database {database}" if database else ""
            raise ShardlabError(f"{name} has no collections{where}.{instead if databases else ''}")
        if len(self.schemas) > MAX_COLLECTIONS:
            raise ShardlabError(
                f"{name} has {len(self.schemas):,} collections, and a plan takes {MAX_COLLECTIONS} at most. "
                "Plan one database at a time with --database, or dump fewer collections."
            )

    @property
    def is_cluster(self) -> bool:
        """Whether it is known to be a sharded cluster."""
        return bool(self.whereabouts.shards)

    def sample(
        self, total: int, stack: ExitStack, scratch: Scratch, progress: Progress
    ) -> dict[str, Sampled]:
        """About `total` documents in all. The samples last until `stack` closes."""
        found = {name: Sampled(schema) for name, schema in self.schemas.items()}
        real = [name for name, sampled in found.items() if not sampled.schema.is_view]
        most = max(min(total, LEAST_SAMPLE), total // max(1, len(real)))
        for name, stream, size in self._streams(real, most, scratch, progress):
            sample = stack.enter_context(sample_of(stream, 1, least=1))
            found[name] = Sampled.of(sample, size, stream.buckets)
        self.notes += dict.fromkeys(note for sampled in found.values() for note in sampled.schema.unseen)
        # Shards that hold none of these collections come last, so one server's data is always on shard 0.
        places = self.whereabouts.places
        in_use = [shard for shard in self.whereabouts.shards if shard in map(places.get, found)]
        return {
            name: replace(sampled, place=in_use.index(places[name]) if name in places else 0)
            for name, sampled in found.items()
        }

    def _streams(
        self, names: list[str], most: int, scratch: Scratch, progress: Progress
    ) -> Iterator[tuple[str, DocumentStream, int | None]]:
        """Each collection's documents, with its bytes where they are known."""
        raise NotImplementedError

    def present(self) -> tuple[dict[str, ShardKey], list[Together]]:
        """The source's shard keys today, and the groups that an earlier plan's zones hold together."""
        return {}, []


class ServerSource(Source):
    def __init__(self, client: Client, name: str, database: str | None) -> None:
        self._client = client
        try:
            databases = [database] if database else client.list_database_names()
            namespaces = [
                Namespace(database_name, collection)
                for database_name in databases
                if not is_servers_own(Namespace(database_name, "any"))
                and not database_name.startswith("shardlab_plan_")
                for collection in client[database_name].list_collection_names(authorizedCollections=True)
            ]
        except OperationFailure as error:
            if error.code not in NOT_ALLOWED:
                raise
            raise ShardlabError(
                "This user may not list the collections. Name one database with --database, "
                "and give the user the `read` role on it."
            ) from error
        schemas = {
            namespace: read_schema(client, namespace)
            for namespace in namespaces
            if not is_servers_own(namespace)
        }
        super().__init__(
            name, {namespace: schema for namespace, schema in schemas.items() if schema}, database
        )
        self.version = server_version(client)
        self.whereabouts = read_whereabouts(client, self.schemas)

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
        keys: dict[str, ShardKey] = {}
        zone_starts: dict[str, list[object]] = defaultdict(list)
        with suppress(OperationFailure):  # Sampling has said what this user may not read.
            keys = {
                str(sharded.namespace): sharded.key
                for sharded in users_sharded(self._client)
                if str(sharded.namespace) in self.schemas
            }
            for name in keys:
                for pinned in stored_ranges(self._client, Namespace(*name.split(".", 1))):
                    if pinned["tag"].startswith(ZONE_PREFIX):
                        zone_starts[name].append(next(iter(pinned["min"].values())))
        return keys, _groups_zoned_alike(keys, zone_starts)


def _groups_zoned_alike(keys: dict[str, ShardKey], zone_starts: dict[str, list[object]]) -> list[Together]:
    """Collections are together if their zones start at the same values of their keys' first fields."""
    groups = {
        sort_key(starts): [name for name in zone_starts if zone_starts[name] == starts]
        for starts in zone_starts.values()
    }
    together = []
    for names in groups.values():
        if len(names) > 1:
            # The first zone starts at MinKey, which is no split point.
            split_at = [] if keys[names[0]].starts_hashed else zone_starts[names[0]][1:]
            together.append(Together(collections=names, split_at=split_at))
    return together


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
            for namespace, raws in kept.items():
                name, total, buckets = str(namespace), raws.seen, None
                schema = self.schemas[name]
                documents: Iterator[Document] = (bson.decode(raw, CODEC) for raw in raws)
                if schema.time_field:  # The dump holds buckets, so the measurements must be estimated.
                    documents, in_kept_buckets = _unpacked(iter(raws), schema, most, *scratch(name))
                    buckets = raws.seen
                    total = in_kept_buckets * buckets // len(raws.table())
                stream = DocumentStream(
                    name, documents, most, total, schema=schema, order_by=schema.time_field, buckets=buckets
                )
                yield name, stream, sizes[namespace]


def _unpacked(
    buckets: Iterator[bytes], schema: CollectionSchema, most: int, client: Client, namespace: Namespace
) -> tuple[Iterator[Document], int]:
    """Only a server can open a time series' buckets. Returns some measurements, and the count of all."""
    documents = create_like(client, namespace, schema)
    bucket_sink(client, namespace).insert([*map(RawBSONDocument, buckets)])
    count = documents.count_documents({})
    wanted = 2 * most  # $sampleRate picks by chance, so asking for just enough could give too few.
    found = documents.aggregate([{"$match": {"$sampleRate": min(1, wanted / max(1, count))}}])
    return found, count
