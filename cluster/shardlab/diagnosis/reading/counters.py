"""Each shard's own counters for one collection: its size, and the operations that it has served."""

import re
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple, TypeVar

from pymongo.errors import OperationFailure

from shardlab.common.connections import Client, Document, Namespace
from shardlab.sharding.catalog import BUCKETS

T = TypeVar("T")

_NOT_FOUND = 26
_STORAGE: Document = {"storageStats": {}}
_SIZES = [f"storageStats.{name}" for name in ("count", "size", "numOrphanDocs", "timeseries")]
_FILE_SIZES = ["storageStats.storageSize", "storageStats.freeStorageSize"]
_NEEDED: Document = {"$project": dict.fromkeys(["ns", "shard", *_SIZES], 1)}


class Served(NamedTuple):
    """Since the server started."""

    at: datetime
    operations: int
    writes: int
    seconds: float


class Counters(NamedTuple):
    documents: int  # Orphans too.
    bytes: int
    orphans: int

    @property
    def owned_documents(self) -> int:
        return max(0, self.documents - self.orphans)

    @property
    def owned_bytes(self) -> int:
        return self.bytes * self.owned_documents // max(1, self.documents)


class FileSize(NamedTuple):
    bytes: int
    free_bytes: int  # Inside the file.


# By the stored name, and then by shard.
Census = dict[Namespace, dict[str, Counters]]


def read_counters(client: Client, namespace: Namespace) -> dict[str, Counters]:
    """For the shards that own a part of the collection. It examines no document."""
    return {
        row["shard"]: _counters(row) for row in _rows(client, namespace, {"$collStats": _STORAGE}, _NEEDED)
    }


def read_served(client: Client, namespace: Namespace) -> dict[str, Served]:
    """Apart from the sizes, which take long enough to count as work themselves."""
    return {
        row["shard"]: Served(
            at=row["localTime"],
            operations=sum(kind["ops"] for kind in row["latencyStats"].values()),
            writes=row["latencyStats"]["writes"]["ops"],
            seconds=sum(kind["latency"] for kind in row["latencyStats"].values()) / 1e6,
        )
        for row in _rows(client, namespace, {"$collStats": {"latencyStats": {}}})
    }


def _rows(client: Client, namespace: Namespace, *pipeline: Document) -> list[Document]:
    try:
        return list(namespace.on(client).aggregate(list(pipeline)))
    except OperationFailure as error:
        if error.code != _NOT_FOUND:
            raise
        return []  # It was dropped meanwhile.


def read_census(client: Client, within: Namespace | str | None) -> Census:
    """A collection's, a database's or all sizes, on every shard, whether it should have any or not.

    This is the stage behind $shardedDataDistribution, which leaves out what mongos does not know of.
    """
    return _on_every_shard(client, within, _SIZES, _counters)


def read_file_sizes(client: Client, database: str | None) -> dict[Namespace, dict[str, FileSize]]:
    """Apart from the census, since the server leaves these out if it is asked for the counts too."""

    def size(row: Document) -> FileSize:
        return FileSize(
            int(row["storageStats"]["storageSize"]), int(row["storageStats"].get("freeStorageSize", 0))
        )

    return _on_every_shard(client, database, _FILE_SIZES, size)


def _on_every_shard(
    client: Client, within: Namespace | str | None, fields: list[str], convert: Callable[[Document], T]
) -> dict[Namespace, dict[str, T]]:
    names: object = str(within)
    if not isinstance(within, Namespace):
        names = {"$regex": rf"^{re.escape(within)}\." if within else r"^(?!(admin|config|local)\.)"}
    pipeline: list[Document] = [
        {"$_internalAllCollectionStats": {"stats": _STORAGE}},
        {"$match": {"ns": names}},
        {"$project": dict.fromkeys(["ns", "shard", *fields], 1)},
    ]
    rows = {
        (Namespace(*row["ns"].split(".", 1)), row["shard"]): row for row in client.admin.aggregate(pipeline)
    }
    found: dict[Namespace, dict[str, T]] = {}
    for (name, shard), row in rows.items():
        # Before 9.0, a time series is listed twice: as its buckets, and as its view.
        if (name._replace(collection=BUCKETS + name.collection), shard) not in rows:
            found.setdefault(name, {})[shard] = convert(row)
    return found


def _counters(row: Document) -> Counters:
    stored = row["storageStats"]
    return Counters(
        documents=int(stored.get("count", stored.get("timeseries", {}).get("bucketCount", 0))),
        bytes=int(stored["size"]),
        orphans=max(0, int(stored.get("numOrphanDocs", 0))),
    )
