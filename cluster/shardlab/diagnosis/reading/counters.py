"""Each shard's own counters for one collection: its size, and the operations that it has served."""

from datetime import datetime
from typing import NamedTuple

from pymongo.errors import OperationFailure

from shardlab.common.connections import Client, Document, Namespace

_NOT_FOUND = 26


class Counters(NamedTuple):
    """Operations and their seconds are since the server started."""

    at: datetime
    documents: int  # Orphans too.
    bytes: int
    orphans: int
    operations: int
    seconds: float

    @property
    def owned_documents(self) -> int:
        return max(0, self.documents - self.orphans)

    @property
    def owned_bytes(self) -> int:
        return self.bytes * self.owned_documents // max(1, self.documents)


def read_counters(client: Client, namespace: Namespace) -> dict[str, Counters]:
    """For the shards that own a part of the collection. It examines no document."""
    sizes = [f"storageStats.{name}" for name in ("count", "size", "numOrphanDocs", "timeseries.bucketCount")]
    pipeline: list[Document] = [
        {"$collStats": {"latencyStats": {}, "storageStats": {}}},
        {"$project": dict.fromkeys(["shard", "localTime", "latencyStats", *sizes], 1)},
    ]
    try:
        rows = list(namespace.on(client).aggregate(pipeline))
    except OperationFailure as error:
        if error.code != _NOT_FOUND:
            raise
        return {}  # It was dropped meanwhile.
    found = {}
    for row in rows:
        stored = row["storageStats"]
        served = [row["latencyStats"][kind] for kind in ("reads", "writes", "commands")]
        found[row["shard"]] = Counters(
            at=row["localTime"],
            documents=int(stored.get("count", stored.get("timeseries", {}).get("bucketCount", 0))),
            bytes=int(stored["size"]),
            orphans=max(0, int(stored.get("numOrphanDocs", 0))),
            operations=sum(each["ops"] for each in served),
            seconds=sum(each["latency"] for each in served) / 1e6,
        )
    return found
