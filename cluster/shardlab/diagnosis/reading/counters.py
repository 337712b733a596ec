"""Each shard's own counters for one collection: its size, and the operations that it has served."""

import re
from datetime import datetime
from typing import NamedTuple

from pymongo.errors import OperationFailure

from shardlab.common.connections import Client, Document, Namespace
from shardlab.diagnosis.reading.records import users_name

_NOT_FOUND = 26
_STORAGE: Document = {"storageStats": {}}
_SIZES = [
    f"storageStats.{name}"
    for name in ("count", "size", "numOrphanDocs", "timeseries", "storageSize", "freeStorageSize")
]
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
    file_bytes: int = 0
    free_bytes: int = 0  # Inside the file.

    @property
    def owned_documents(self) -> int:
        return max(0, self.documents - self.orphans)

    @property
    def owned_bytes(self) -> int:
        return self.bytes * self.owned_documents // max(1, self.documents)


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
    names: object = str(within)
    if not isinstance(within, Namespace):
        names = {"$regex": rf"^{re.escape(within)}\." if within else r"^(?!(admin|config|local)\.)"}
    stage = {"$_internalAllCollectionStats": {"stats": _STORAGE}}
    pipeline: list[Document] = [stage, {"$match": {"ns": names}}, _NEEDED]
    census: Census = {}
    for row in client.admin.aggregate(pipeline):
        census.setdefault(Namespace(*row["ns"].split(".", 1)), {})[row["shard"]] = _counters(row)
    # Before 9.0, a time series is also listed under the user's name wherever its view is.
    for stored, counters in list(census.items()):
        if (view := users_name(stored)) != stored and view in census:
            census[view] = {shard: held for shard, held in census[view].items() if shard not in counters}
    return {name: counters for name, counters in census.items() if counters}


def _counters(row: Document) -> Counters:
    stored = row["storageStats"]
    return Counters(
        documents=int(stored.get("count", stored.get("timeseries", {}).get("bucketCount", 0))),
        bytes=int(stored["size"]),
        orphans=max(0, int(stored.get("numOrphanDocs", 0))),
        file_bytes=int(stored.get("storageSize", 0)),
        free_bytes=int(stored.get("freeStorageSize", 0)),
    )
