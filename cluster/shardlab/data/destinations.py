"""The collections that a load fills.

One that is to be replaced is left alone while a copy is filled, and the server then swaps them in one step.
So of two loads that replace one collection at once, the later stays, and it is whole.
"""

import json
import uuid
from contextlib import ExitStack
from typing import Literal

from bson import json_util
from pymongo.errors import OperationFailure

from shardlab.common.changes.making import scratch_collection, temporary
from shardlab.common.changes.records import RunCommand
from shardlab.common.connections import Client, Document, Namespace
from shardlab.common.versions import require_version
from shardlab.common.waiting import brief
from shardlab.data.readers.dumps import is_servers_own
from shardlab.data.writer import Sink
from shardlab.errors import ShardlabError
from shardlab.keys.indexes import SIMPLE_COLLATION
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import Progress
from shardlab.sharding.balancer import MB, set_collection_balancing, set_collection_chunk_size
from shardlab.sharding.catalog import ShardedCollection, find_sharded, find_tracked, server_version
from shardlab.sharding.collections import shard_collection
from shardlab.sharding.schemas import NOT_ALLOWED, buckets_namespace, create_like, read_schema
from shardlab.sharding.zones import pin_command, stored_ranges

Kind = Literal["collection", "view", "time series"]

# `create_like` leaves these out of a copy for a trial.
_RESTORED_TOO = ("expireAfterSeconds", "storageEngine", "indexOptionDefaults", "encryptedFields")
_HAS_ZONE_RANGES = 125
RESET_ADVICE = "To replace it without its indexes, validator and collation, add --reset-schema."


def kind_of(schema: CollectionSchema) -> Kind:
    return "time series" if schema.time_field else "view" if "viewOn" in schema.options else "collection"


def can_be_replaced(client: Client, namespace: Namespace) -> bool:
    """A sharded cluster neither drops nor renames a collection in admin."""
    return namespace.database != "admin" or client.admin.command("hello").get("msg") != "isdbgrid"


def bucket_sink(client: Client, series: Namespace) -> Sink:
    """Where the documents that a dump has for a time series are inserted."""
    buckets = buckets_namespace(client, series)
    return Sink(buckets.on(client), raw_data=buckets == series)


class Destination:
    """`schema` is a dump's. A file has none, so a collection that it replaces keeps its own options and
    indexes, unless `reset_schema`. Nothing is changed before `open`.
    """

    def __init__(
        self,
        client: Client,
        namespace: Namespace,
        schema: CollectionSchema | None,
        *,
        drop: bool,
        reset_schema: bool = False,
    ) -> None:
        if is_servers_own(namespace):
            raise ShardlabError(
                f"{namespace} belongs to MongoDB itself. Name a collection in a database of your own."
            )
        if drop and not can_be_replaced(client, namespace):
            raise ShardlabError(
                f"A sharded cluster cannot replace {namespace}, as it is in admin. Leave out --drop."
            )
        self._client = client
        self.namespace = self.filled = namespace
        self._old = read_schema(client, namespace)
        self.replaces = drop and self._old is not None
        kept = _schema_to_keep(namespace, self._old) if drop and schema is None and not reset_schema else None
        self.keeps_schema = kept is not None
        self._schema = schema or kept or CollectionSchema()
        self.kind = kind_of(self._schema)
        self._drop = drop
        self._old_sharding = (
            _sharding_of(client, namespace) if self.replaces and self.kind != "view" else None
        )
        self.key: ShardKey | None = None
        self.indexes: list[str] = []
        self.failures: list[str] = []
        self._is_indexed = False
        if self._old_sharding:
            require_version(client, "shard", "Replacing a sharded collection")
        if self._old and (schema or drop):
            self._check_alike(self._old)

    def open(self, stack: ExitStack, key: ShardKey | None, *, aside: bool, progress: Progress) -> None:
        """With `aside`, the documents go to a copy that the stack drops, unless it was put in place.

        With no `key`, the copy takes that of the collection that it replaces.
        """
        if self.kind == "view":
            return
        if aside:
            if self.kind == "time series" and self._old is None:
                # It cannot be renamed; only its buckets can, and only over those of another.
                self._create()
                stack.push(lambda failure, *_: self._drop_if_empty() if failure else None)
            self.filled = self.namespace._replace(collection=f"shardlab_load_{uuid.uuid4().hex[:12]}")
            stack.enter_context(scratch_collection(self._client, self.filled))
        if aside or (self._old is None and self._schema != CollectionSchema()):
            self._create()
        elif self._old and self._schema.indexes and self._old.options != self._schema.options:
            progress.warn(f"{self.namespace} exists, and keeps its own options. --drop takes the dump's.")
        self.key = key or (self._old_sharding.key if self._old_sharding else None)
        if self.key:
            self.build_indexes(progress)  # One of them may serve the key, under a name of its own.
        if self.key and aside:
            self._shard_copy(self.key, progress, is_asked=key is not None)
        elif self.key:
            shard_collection(self._client, self.filled, self.key, progress=progress)

    def _shard_copy(self, key: ShardKey, progress: Progress, *, is_asked: bool) -> None:
        client, old = self._client, self._old_sharding
        progress.say(f"Sharding the new {self.namespace} on {key}{'' if is_asked else ', as the old one is'}")
        ranges = stored_ranges(client, self.namespace)
        if self._fits(ranges):  # The copy's documents then go straight to their zones' shards.
            for pinned in ranges:
                client.admin.command(pin_command(pinned) | {"updateZoneKeyRange": self._stored(self.filled)})
        else:
            progress.warn(
                f"The zone ranges of {self.namespace} are in another key, and go with the old data."
            )
        try:
            result = shard_collection(
                client, self.filled, key, unique=bool(old and old.key == key and old.unique)
            )
        except (ShardlabError, OperationFailure) as error:
            advice = "" if is_asked else f" {key} is the key that it has now. To change that, give --key."
            if is_asked and self.keeps_schema:
                advice = f" {RESET_ADVICE}"
            raise ShardlabError(self.named(brief(error)) + advice) from error
        if old and old.chunk_size_bytes:
            set_collection_chunk_size(client, self.filled, old.chunk_size_bytes // MB)
        if old and not old.balanced_by_balancer:
            set_collection_balancing(client, self.filled, enabled=False)
        for warning in result.warnings if is_asked and not self.replaces else ():
            progress.warn(self.named(warning))

    def _fits(self, ranges: list[Document]) -> bool:
        """Whether zone ranges hold for the new collection. They may have been pinned before any key."""
        if self.key is None or self._old_sharding:
            return self._old_sharding is None or self._old_sharding.key == self.key
        return all(tuple(pinned["min"]) == self.key.fields for pinned in ranges)

    def _stored(self, namespace: Namespace) -> str:
        return str(buckets_namespace(self._client, namespace) if self.kind == "time series" else namespace)

    def _drop_if_empty(self) -> None:
        """Another load may have filled it meanwhile."""
        if self.namespace.on(self._client).find_one({}, {"_id": 1}) is None:
            self.namespace.on(self._client).drop()

    @property
    def has_kept_rules(self) -> bool:
        """Whether it keeps anything of the old collection that a record could break."""
        has_indexes = any(not index.is_id for index in self._schema.all_indexes)
        return self.keeps_schema and (has_indexes or bool(self._schema.options))

    @property
    def sink(self) -> Sink:
        if self.kind == "time series":
            return bucket_sink(self._client, self.filled)
        options = self._schema.options
        # A dump's documents may be older than its validator, so they need not pass it. A file's must.
        is_dumps = not self.keeps_schema and (self.replaces or self._old is None)
        unvalidated = is_dumps and "validator" in options and options.get("validationLevel") != "constraint"
        return Sink(self.filled.on(self._client), bool(options.get("capped")), unvalidated)

    def build_indexes(self, progress: Progress) -> None:
        # An index listed with no collation has none, but would inherit the collection's.
        simple = {"collation": SIMPLE_COLLATION} if self._schema.collation else {}
        specs = [simple | index.spec() for index in self._schema.all_indexes if not index.is_id]
        if specs and not self._is_indexed:
            progress.say(f"Building the indexes of {self.namespace}")
            self._build(specs)
        self._is_indexed = True

    def put_in_place(self) -> None:
        if self.kind == "view" and self._old is None:
            self._create()
        elif self.kind == "view" and self.replaces:
            definition = {name: self._schema.options.get(name, []) for name in ("viewOn", "pipeline")}
            self._client[self.namespace.database].command(
                {"collMod": self.namespace.collection, **definition}
            )
        elif self.filled != self.namespace:
            over = self._drop or self.kind == "time series"
            self._rename(self._stored(self.filled), self._stored(self.namespace), over=over)

    def named(self, message: str) -> str:
        """The server's message, with the name that the user knows."""
        return message.replace(self.filled.collection, self.namespace.collection)

    def _check_alike(self, old: CollectionSchema) -> None:
        if kind_of(old) != self.kind:
            fault = f"is a {kind_of(old)}, which MongoDB cannot turn into a {self.kind}"
        elif self.kind == "view" and old.options.get("collation") != self._schema.options.get("collation"):
            fault = "has other collation options than the dump, which MongoDB cannot change"
        elif old.series_to_create != self._schema.series_to_create:
            fault = "has other timeseries options than the dump, which MongoDB cannot change"
        else:
            return
        raise ShardlabError(f"{self.namespace} {fault} in one step. Drop it yourself, or use another name.")

    def _create(self) -> None:
        options = self._schema.options
        kept = {name: options[name] for name in _RESTORED_TOO if name in options}
        if options.get("validationLevel") == "constraint" and server_version(self._client) >= (9, 0):
            kept["validationLevel"] = "constraint"
        try:
            create_like(self._client, self.filled, CollectionSchema(options=options), **kept)
        except OperationFailure as error:
            raise ShardlabError(
                f"MongoDB refused to create {self.namespace}: {self.named(brief(error))}."
            ) from error

    def _build(self, specs: list[Document]) -> None:
        """Together, which reads the data once, or else each that can be."""
        try:
            self._client[self.filled.database].command("createIndexes", self.filled.collection, indexes=specs)
            self.indexes += [spec["name"] for spec in specs]
        except OperationFailure as error:
            if len(specs) == 1:
                reason = self.named(brief(error))
                self.failures.append(
                    f"The index {specs[0]['name']} of {self.namespace} was not built: {reason}."
                )
                return
            for spec in specs:
                self._build([spec])

    def _rename(self, new: str, old: str, *, over: bool) -> None:
        client, rename = self._client, {"renameCollection": new, "to": old, "dropTarget": over}
        try:
            client.admin.command(rename)
            return
        except OperationFailure as error:
            if error.code != _HAS_ZONE_RANGES or not (ranges := stored_ranges(client, self.namespace)):
                raise
        # The server renames over no zone range, so they are unpinned meanwhile. If they do not fit the new
        # key, they are put back only while the old collection is still there.
        stay = self._fits(ranges)
        tracked = None if stay else find_tracked(client, self.namespace)
        same = {"_id": old, "uuid": tracked.uuid} if tracked else None
        steps = [
            RunCommand("admin", _as_json(pin_command(pinned)), same and _as_json(same)) for pinned in ranges
        ]
        with temporary(client, f"the removal of the zone ranges of {old}", *steps) as change:
            for pinned in ranges:
                client.admin.command(pin_command(pinned) | {"zone": None})
            client.admin.command(rename)
            if not stay:
                change.forget()


def _schema_to_keep(namespace: Namespace, old: CollectionSchema | None) -> CollectionSchema | None:
    if old is None or kind_of(old) != "collection":
        return None
    if old.unseen:
        raise ShardlabError(f"{old.unseen[0]} So they would be lost, and nothing was changed. {RESET_ADVICE}")
    return old


def _sharding_of(client: Client, namespace: Namespace) -> ShardedCollection | None:
    if client.admin.command("hello").get("msg") != "isdbgrid":
        return None
    try:
        return find_sharded(client, namespace)
    except OperationFailure as error:
        if error.code not in NOT_ALLOWED:
            raise
    if client[namespace.database].command("collStats", namespace.collection).get("sharded"):
        raise ShardlabError(
            f"{namespace} is sharded, and this user may not read its key and zones in the database config, "
            "so they would be lost. Nothing was changed. Load as a user who also has the role clusterManager."
        )
    return None


def _as_json(document: Document) -> Document:
    text = json_util.dumps(document, json_options=json_util.CANONICAL_JSON_OPTIONS)
    return json.loads(text)  # type: ignore[no-any-return]
