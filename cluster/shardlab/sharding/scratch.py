"""Collections that shardlab makes to try something on: copies of the user's, and those of an experiment."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from msgspec.structs import replace
from pymongo.errors import BulkWriteError

from shardlab.common.changes.making import scratch_collection, scratch_zones
from shardlab.common.changes.undoing import remove_zones
from shardlab.common.connections import Client, Document, Documents, Namespace
from shardlab.common.waiting import side_by_side
from shardlab.errors import ShardlabError
from shardlab.keys.schema import CollectionSchema
from shardlab.sharding.schemas import create_like

DUPLICATE_KEY = 11000


class ScratchCopy:
    """Collections that are like the user's. In a throw-away lab they have the user's own names."""

    def __init__(self, client: Client) -> None:
        self.client = client

    def namespace(self, name: str) -> Namespace:
        return Namespace(*name.split(".", 1))

    def documents(self, name: str) -> Documents:
        return self.namespace(name).on(self.client)

    def create(self, name: str, schema: CollectionSchema) -> None:
        """With its options and indexes. A validator is not enforced: it has no bearing on sharding, and
        made-up or old documents need not pass it."""
        unchecked = {"validationLevel": "off"} if "validator" in schema.options else {}
        create_like(self.client, self.namespace(name), schema, **unchecked)

    def load(self, name: str, documents: Sequence[Mapping[str, Any]]) -> None:
        """One that repeats a unique value is left out: a sample of a live collection can hold such a pair."""
        try:
            self.documents(name).insert_many(documents, ordered=False)  # type: ignore[arg-type]
        except BulkWriteError as error:
            if any(failure["code"] != DUPLICATE_KEY for failure in error.details["writeErrors"]):
                raise


class Scratch:
    """The collections and zones of an experiment, which may stay. A mark tells them from the user's."""

    def __init__(self, client: Client, database: str, owner: str) -> None:
        self._client, self._database, self._owner = client, client[database], owner
        self.database = database
        # A comment in the validator: the mark is made with the collection and goes with it.
        self._mark = f"Made by shardlab {owner}, which replaces it on its next run."
        self._zone_prefix = f"shardlab:{database}:"

    def claim(self, wanted: list[str]) -> list[str]:
        """The collections that the last run left. Refuses if a wanted name is someone else's."""
        existing = {entry["name"]: entry.get("options", {}) for entry in self._database.list_collections()}
        own = [name for name, options in existing.items() if self._is_own(name, options)]
        if taken := [name for name in wanted if name in existing and name not in own]:
            raise ShardlabError(
                f"{self._database.name}.{taken[0]} exists, and {self._owner} did not make it, so nothing was "
                "changed. Rename or drop that collection, or use another cluster with --name."
            )
        return own

    def clear(self, own: list[str]) -> None:
        self.remove_zones()
        side_by_side(self.drop, own)

    def marked(self, schema: CollectionSchema) -> CollectionSchema:
        if schema.time_field:  # It can have no validator, so an index that nothing uses bears the mark.
            mark = {"key": {"shardlab_mark": 1}, "name": self._mark, "hidden": True}
            return replace(schema, indexes=[mark, *schema.indexes])
        validator = schema.options.get("validator", {}) | {"$comment": self._mark}
        return replace(schema, options=schema.options | {"validator": validator})

    def _is_own(self, name: str, options: Document) -> bool:
        if "timeseries" in options and not name.startswith("system."):
            return self._mark in self._database[name].index_information()
        return bool(options.get("validator", {}).get("$comment") == self._mark)

    def drop(self, name: str) -> None:
        self._database.drop_collection(name)

    def zone(self, name: str) -> str:
        """Zones belong to the whole cluster, so an experiment's have names that no user's would."""
        return self._zone_prefix + name

    def remove_zones(self) -> None:
        remove_zones(self._client, lambda zone: zone.startswith(self._zone_prefix))

    def temporary_zones(self) -> AbstractContextManager[object]:
        """Every `zone` goes when the block ends, or after a kill."""
        return scratch_zones(self._client, self._zone_prefix)

    def temporary_collection(self, name: str) -> AbstractContextManager[object]:
        """A claimed name's collection goes when the block ends, or after a kill."""
        return scratch_collection(self._client, Namespace(self._database.name, name))
