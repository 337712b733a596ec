"""The steps that one collection of a plan still needs. It only reads, and refuses what the data forbids."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from shardlab.common.connections import Client, Document, Documents
from shardlab.keys.bounds import refusal
from shardlab.keys.indexes import Index
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import SILENT
from shardlab.sharding.catalog import check_not_being_copied, copy_under_way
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
            if self.plan.place and self.schema.is_view:
                raise refusal(f"{namespace} is a view, so give `place` to the collection under it.")
            return []
        check_request(namespace, key, unique=self.plan.unique)
        if sharded:
            check_same(sharded, key, unique=self.plan.unique)
            return []
        schema = self.schema.with_plain([old.name for old in self._reordered])
        warnings = vet_key(
            self.client, namespace, key, unique=self.plan.unique, progress=SILENT, schema=schema
        )
        return warnings + [
            f"The unique index {new} takes over from {old.name}, which stays as a plain index. An "
            f"application that declares {old} as unique then gets error 86, often as it starts. "
            f"Declare {new} in its place."
            for old, new in self._reordered.items()
        ]

    def steps(self) -> Iterator[PlanStep]:
        namespace, key = self.target.namespace, self.plan.shard_key
        if self.target.schema:
            self._check_not_being_copied()
        elif (options := as_bson(self.plan.create)) or self.plan.place:
            yield changes.create(namespace, options)
        schema, multikey = self.schema, set()
        for wanted in {index.parts: index for index in self.plan.wanted_indexes if not index.is_id}.values():
            if (index := schema.index_to_add(wanted)) is None:
                continue
            if hidden := schema.hidden_twin(wanted):
                schema = _with_unhidden(schema, hidden)
                multikey |= {hidden.name} if self._holds_arrays(index) else set()
                yield changes.unhide_index(namespace, hidden)
                continue
            self._check_index(index)
            if self._holds_arrays(index):
                multikey.add(index.name)
            schema = replace(schema, indexes=[*schema.indexes, self._as_built(index)])
            yield changes.build_index(namespace, index, is_long=self.target.has_data)
        if key and not self.target.sharded:
            schema = schema.with_plain([old.name for old in self._reordered])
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
        # Every build has ended by now, so the new unique indexes keep out what the old ones did.
        for old in self._reordered:
            yield changes.make_index_plain(namespace, old)
        yield changes.shard(namespace, key, schema, unique=unique)

    @cached_property
    def _reordered(self) -> dict[Index, Index]:
        """Each unique index whose order forbids the key, and the plan's unique index on the same fields."""
        key = self.plan.shard_key
        names = self.schema.reorderings(key) if key else {}
        return {
            old: new
            for old in self.schema.all_indexes
            for new in self.plan.wanted_indexes
            if key and old.name in names and new.unique and set(new.fields) == set(old.fields)
            if new.fields[: len(key.fields)] == key.fields
        }

    def _check_not_being_copied(self) -> None:
        """A move to its place, which a killed run left going, is no obstacle: `places` follows it."""
        if not self.target.is_in_cluster:
            return
        copy = copy_under_way(self.client, self.target.namespace) or {}
        if not (self.plan.place and copy.get("provenance") == "moveCollection"):
            check_not_being_copied(self.client, self.target.namespace)

    def _as_built(self, index: Index) -> Document:
        return index.spec() | ({"collation": self.schema.collation} if self.schema.collation else {})

    def _check_index(self, index: Index) -> None:
        namespace, schema, sharded = self.target.namespace, self.schema, self.target.sharded
        if "viewOn" in schema.options or (index.unique and schema.time_field):
            raise refusal(f"{namespace} is a view or a time series, and cannot have the index {index}.")
        key = self.plan.shard_key or (sharded.key if sharded else None)
        for obstacle in CollectionSchema(indexes=[self._as_built(index)]).obstacles(key, name="The plan"):
            raise refusal(str(obstacle))
        if self.target.has_data:
            check_index_fits(self._documents, schema, index)

    def _holds_arrays(self, index: Index) -> bool:
        key = self.plan.shard_key
        may_serve = key and self.target.has_data and not self.target.sharded and index.supports(key)
        return bool(key and may_serve and array_paths(self._documents, index.fields[len(key.fields) :]))


def _with_unhidden(schema: CollectionSchema, index: Index) -> CollectionSchema:
    indexes = [spec | {"hidden": False} if spec["name"] == index.name else spec for spec in schema.indexes]
    return replace(schema, indexes=indexes)
