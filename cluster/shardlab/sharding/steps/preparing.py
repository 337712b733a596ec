"""The steps that one collection of a plan still needs. It only reads, and refuses what the data forbids."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from shardlab.common.connections import Client, Document, Documents
from shardlab.common.hints import hint
from shardlab.keys.bounds import refusal
from shardlab.keys.indexes import Index
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import SILENT
from shardlab.sharding.catalog import check_not_being_copied
from shardlab.sharding.collections import check_same, vet_key
from shardlab.sharding.key_checks.index import index_for_key, multikey_indexes
from shardlab.sharding.key_checks.obstacles import array_paths, check_index_fits, check_request
from shardlab.sharding.plan_file import PlannedCollection, as_bson
from shardlab.sharding.sampling import with_any_date
from shardlab.sharding.steps import changes
from shardlab.sharding.steps.step import PlanStep
from shardlab.sharding.steps.target import TargetCollection


@dataclass(frozen=True)
class Preparation:
    """Creating, indexing and sharding. Where the data then lies is decided in `laying_out`."""

    client: Client
    target: TargetCollection
    plan: PlannedCollection

    def warnings(self) -> list[str]:
        """Refuses a key that cannot work."""
        namespace, sharded, key = self.target.namespace, self.target.sharded, self.plan.shard_key
        if key is None:
            undo = hint("unshard", collection=namespace)
            return (
                [f"The plan leaves it unsharded, but it is sharded. To undo that: {undo}"] if sharded else []
            )
        check_request(namespace, key, unique=self.plan.unique)
        if sharded:
            check_same(sharded, key, unique=self.plan.unique)
            return []
        create = as_bson(self.plan.create)
        return vet_key(self.client, namespace, key, unique=self.plan.unique, progress=SILENT, create=create)

    def steps(self) -> Iterator[PlanStep]:
        namespace, key = self.target.namespace, self.plan.shard_key
        if self.target.schema:
            check_not_being_copied(self.client, namespace)
        elif options := as_bson(self.plan.create):
            yield changes.create(namespace, options)
        schema, multikey = self.schema, set()
        for index in self._missing_indexes():
            self._check_index(index)
            if self._holds_arrays(index):
                multikey.add(index.name)
            schema = replace(schema, indexes=[*schema.indexes, self._as_built(index)])
            yield changes.build_index(namespace, index, is_long=self.target.has_data)
        if key and not self.target.sharded:
            yield from self._shard(
                key, schema, multikey | multikey_indexes(self._documents, self.schema, key)
            )

    @cached_property
    def schema(self) -> CollectionSchema:
        """As it is, or as it will be created."""
        return self.target.schema or CollectionSchema(options=as_bson(self.plan.create))

    @property
    def _documents(self) -> Documents:
        return with_any_date(self.target.namespace.on(self.client))

    def _shard(self, key: ShardKey, schema: CollectionSchema, multikey: set[str]) -> Iterator[PlanStep]:
        namespace, unique, has_data = self.target.namespace, self.plan.unique, self.target.has_data
        for obstacle in schema.obstacles(key, unique=unique, name=str(namespace)):
            raise refusal(str(obstacle))
        if index := index_for_key(schema, key, multikey, unique=unique, is_new=not has_data):
            yield changes.build_index(namespace, index, is_long=self.target.has_data)
        yield changes.shard(namespace, key, schema, unique=unique)

    def _missing_indexes(self) -> list[Index]:
        """An index inherits the collection's collation, so one with the same fields is the one wanted."""
        present = {
            (index.parts, unique) for index in self.schema.all_indexes for unique in (False, index.unique)
        }
        wanted = {index.parts: index for index in self.plan.wanted_indexes if not index.is_id}
        return [index for index in wanted.values() if (index.parts, index.unique) not in present]

    def _as_built(self, index: Index) -> Document:
        return index.spec() | ({"collation": self.schema.collation} if self.schema.collation else {})

    def _check_index(self, index: Index) -> None:
        namespace, schema, sharded = self.target.namespace, self.schema, self.target.sharded
        if "viewOn" in schema.options or (index.unique and schema.time_field):
            raise refusal(f"{namespace} is a view or a time series, and cannot have the index {index}.")
        for twin in schema.all_indexes:
            if index.name == twin.name or index.parts == twin.parts:
                raise refusal(
                    f"{namespace} has the index {twin.name}, which is in the way of {index}. Drop it."
                )
        key = self.plan.shard_key or (sharded.key if sharded else None)
        for obstacle in CollectionSchema(indexes=[self._as_built(index)]).obstacles(key, name="The plan"):
            raise refusal(str(obstacle))
        if self.target.has_data:
            check_index_fits(self._documents, schema, index)

    def _holds_arrays(self, index: Index) -> bool:
        key = self.plan.shard_key
        may_serve = key and self.target.has_data and not self.target.sharded and index.supports(key)
        return bool(key and may_serve and array_paths(self._documents, index.fields[len(key.fields) :]))
