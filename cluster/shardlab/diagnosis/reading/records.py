"""A collection's records as a shard stores them: its documents, or the buckets of a time series."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bson.codec_options import CodecOptions, DatetimeConversion
from bson.raw_bson import RawBSONDocument
from pymongo.database import Database

from shardlab.common.connections import Client, Document, Namespace
from shardlab.sharding.catalog import BUCKETS, ShardedCollection

BATCH_DOCUMENTS, BATCH_BYTES = 200, 2 * 1024**2  # The most that is looked up or repaired in one go.
# A cluster's default could be `available`, under which mongos returns orphans too.
_OWNED = {"level": "local"}
_DECODED: CodecOptions[Any] = CodecOptions(datetime_conversion=DatetimeConversion.DATETIME_AUTO)
UNTOUCHED = _DECODED.with_options(document_class=RawBSONDocument)


@dataclass(frozen=True)
class Records:
    """Before 9.0, buckets are a collection of their own. Since then, each command must ask for `rawData`."""

    client: Client
    name: Namespace
    are_buckets: bool = False

    @classmethod
    def of(cls, client: Client, sharded: ShardedCollection) -> "Records":
        return cls(client, sharded.stored_as, sharded.time_series)

    @property
    def options(self) -> Document:
        return {"rawData": True} if self.are_buckets and self.name == users_name(self.name) else {}

    def command(self, command: str, **fields: object) -> Document:
        database = self._database(_DECODED)
        return dict(database.command(self._whole(command, fields), codec_options=_DECODED))

    def find(self, **fields: object) -> Iterator[Document]:
        return self._cursor("find", fields | {"readConcern": _OWNED}, _DECODED)

    def find_exactly(self, **fields: object) -> Iterator[RawBSONDocument]:
        """Each record keeps its bytes, since decoding and encoding again could change a type."""
        return self._cursor("find", fields | {"readConcern": _OWNED}, UNTOUCHED)

    def aggregate(self, pipeline: list[Document], **fields: object) -> Iterator[Document]:
        fields |= {"pipeline": pipeline, "cursor": {}, "allowDiskUse": True, "readConcern": _OWNED}
        return self._cursor("aggregate", fields, _DECODED)

    def count(self, query: Document, limit: int, **fields: object) -> int:
        counted = self.aggregate([{"$match": query}, {"$limit": limit}, {"$count": "records"}], **fields)
        return sum(row["records"] for row in counted)

    def indexes(self) -> list[Document]:
        return list(self._cursor("listIndexes", {}, _DECODED))

    def explain_find(self, **fields: object) -> dict[str, Document]:
        """What each shard that mongos asked did for the query."""
        command = {"explain": self._whole("find", fields), "verbosity": "executionStats"}
        explained = self._database(_DECODED).command(command, codec_options=_DECODED)
        return {part["shardName"]: part for part in explained["executionStats"]["executionStages"]["shards"]}

    def _whole(self, command: str, fields: Document) -> Document:
        return {command: self.name.collection, **fields, **self.options}

    def _database(self, codec: CodecOptions[Any]) -> Database[Any]:
        return self.client.get_database(self.name.database, codec_options=codec)

    def _cursor(self, command: str, fields: Document, codec: CodecOptions[Any]) -> Iterator[Any]:
        with self._database(codec).cursor_command(self._whole(command, fields), codec_options=codec) as rows:
            yield from rows


def users_name(stored: Namespace) -> Namespace:
    return Namespace(stored.database, stored.collection.removeprefix(BUCKETS))


def is_servers_own(stored: Namespace) -> bool:
    """Such as system.views, or the copy that a resharding fills."""
    collection = users_name(stored).collection
    is_copy = stored.collection.startswith(f"{BUCKETS}resharding.")
    return is_copy or collection.startswith("system.") or stored.database in ("admin", "config", "local")
