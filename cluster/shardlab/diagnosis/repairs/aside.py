"""The copies that are made before anything is deleted.

Each shard has a database for them, whose primary shard it is. So a copy lies where its document lay, and
no data leaves its zone. mongos shows them, and shardlab never deletes them.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from bson.raw_bson import RawBSONDocument

from shardlab.common.connections import Document, Namespace
from shardlab.diagnosis.reading.records import Records, users_name
from shardlab.diagnosis.repairs.job import MAJORITY, RepairJob, written
from shardlab.errors import ShardlabError
from shardlab.sharding.catalog import primary_shard

ASIDE_PREFIX = "shardlab_aside_"
TO_INSERT = {"to_insert": True}


@dataclass
class Aside:
    job: RepairJob
    shard: str
    records: Records

    @classmethod
    def planned(cls, job: RepairJob, shard: str, source: Namespace) -> "Aside":
        host, name = aside_place(job, shard, source)
        job.needs(name, "find", "insert", "update")
        if name.database not in job.catalog.primaries:
            job.needs(Namespace(name.database, ""), "enableSharding")
        return cls(job, host, Records(job.client, name))

    @property
    def name(self) -> Namespace:
        return self.records.name

    def keep(self, documents: Sequence[RawBSONDocument], *, to_insert: bool = False) -> None:
        """Returns once a majority has each document, and it has been read back byte for byte.

        `to_insert` marks copies that a later step inserts, also if that is a step of a later run.
        """
        if not documents:
            return
        if str(self.name) not in self.job.set_aside_in:
            if primary_shard(self.job.client, self.name.database) is None:
                self.job.client.admin.command("enableSharding", self.name.database, primaryShard=self.shard)
            self.job.set_aside_in.append(str(self.name))
        # A document's hash is its _id here, so that a second run makes no second copy.
        wanted = {hashlib.sha256(document.raw).hexdigest(): document for document in documents}
        about: Document = {"kind": self.job.request.kind, "at": datetime.now(UTC)}
        about |= TO_INSERT if to_insert else {}
        updates = [
            {"q": {"_id": digest}, "u": about | {"document": document}, "upsert": True}
            for digest, document in wanted.items()
        ]
        written(self.records.command("update", updates=updates, writeConcern=MAJORITY))
        copies = self.records.find_exactly(filter={"_id": {"$in": list(wanted)}})
        if {copy["_id"]: _inner_bytes(copy) for copy in copies} != {
            digest: bytes(document.raw) for digest, document in wanted.items()
        }:
            raise ShardlabError(
                f"The copies in {self.name} differ from their documents, so none was deleted."
            )
        self.job.counts["set_aside"] += len(documents)


def aside_place(job: RepairJob, shard: str, source: Namespace) -> tuple[str, Namespace]:
    """A draining shard takes no new database, so then the most similar shard does."""
    host = job.catalog.nearest_to(shard)[0]
    database = (ASIDE_PREFIX + re.sub(r"[^A-Za-z0-9_-]", "_", host))[:63]
    return host, Namespace(database, str(users_name(source)))


def _inner_bytes(copy: RawBSONDocument) -> bytes:
    """Cut out of the outer bytes, since a driver decodes a document with $ref and $id as a reference."""
    raw = bytes(copy.raw)
    start = raw.index(b"\x03document\x00") + len(b"\x03document\x00")
    return raw[start : start + int.from_bytes(raw[start : start + 4], "little")]


def unchanged_bucket(bucket: RawBSONDocument) -> Document:
    """Like `unchanged`. From 8.3 on, an expression may not hold a bucket's compressed columns."""
    return {name: {"$eq": bucket[name]} for name in ("_id", "control", "data")}


def unchanged(document: RawBSONDocument, *, is_collated: bool) -> Document:
    """A filter that matches this document only while it is as it was copied."""
    same: list[Document] = [{"$eq": ["$$ROOT", {"$literal": document}]}]
    if is_collated:  # Then $eq may ignore case, which a hash does not.
        same.append({"$eq": [{"$toHashedIndexKey": "$$ROOT"}, {"$toHashedIndexKey": {"$literal": document}}]})
    return {"_id": {"$eq": document["_id"]}, "$expr": {"$and": same}}
