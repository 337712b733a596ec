"""duplicate-id: leaving one document for each `_id`."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import bson
from bson.raw_bson import RawBSONDocument
from pymongo import DeleteMany, WriteConcern
from pymongo.client_session import ClientSession
from pymongo.read_concern import ReadConcern

from shardlab.common.batches import in_batches
from shardlab.common.connections import Client, Document
from shardlab.common.wording import counted
from shardlab.diagnosis.checks.duplicates import RENUMBER, duplicate_choices
from shardlab.diagnosis.reading.catalog import ChunkMap, Moves, read_chunk_map
from shardlab.diagnosis.reading.records import BATCH_BYTES, BATCH_DOCUMENTS, UNTOUCHED, Records
from shardlab.diagnosis.repairs.aside import Aside, unchanged
from shardlab.diagnosis.repairs.job import RepairJob, refused
from shardlab.errors import ShardlabError
from shardlab.progress import Progress
from shardlab.sharding.schemas import read_schema
from shardlab.sharding.steps.step import PlanStep

_REPEATED: list[Document] = [
    {"$group": {"_id": "$_id", "copies": {"$sum": 1}}},
    {"$match": {"copies": {"$gt": 1}}},
]


def duplicate_steps(job: RepairJob) -> list[PlanStep]:
    sharded, name = job.sharded(), job.namespace
    if sharded.time_series:
        raise refused(f"{name} is a time series, in which _id need not be unique.")
    chunks, records = read_chunk_map(job.client, job.catalog, sharded, Moves()), Records(job.client, name)
    if not (number := sum(row["values"] for row in records.aggregate([*_REPEATED, {"$count": "values"}]))):
        return []
    values = f"{counted(number, 'value')} of _id"
    choice = job.choose(duplicate_choices(name, values, sorted(chunks.owners)))
    keeper = None if choice == RENUMBER else choice.removeprefix("keep-")
    job.needs(name, "remove", *([] if keeper else ["insert"]))
    asides = {shard: Aside.planned(job, shard, name) for shard in chunks.owners}
    schema = read_schema(job.client, name)
    repair = _Deduplication(job, chunks, asides, keeper, number, bool(schema and schema.collation))
    then = f"delete those that are not on {keeper}" if keeper else "give all but one a new _id"
    return [PlanStep(name, f"set the copies of {values} aside, and {then}", repair.take, is_long=True)]


class _Copies(NamedTuple):
    """The documents that have one _id."""

    kept: RawBSONDocument
    others: list[RawBSONDocument]

    def contents(self) -> set[bytes]:
        return {bytes(copy.raw) for copy in (self.kept, *self.others)}

    def size(self) -> int:
        return sum(len(copy.raw) for copy in (self.kept, *self.others))


@dataclass
class _Deduplication:
    job: RepairJob
    chunks: ChunkMap  # As they were when the user chose, whatever the balancer has done since.
    asides: dict[str, Aside]
    keeper: str | None  # The shard whose copy is the right one. None keeps every copy.
    values: int  # How many are repeated.
    is_collated: bool
    left: int = 0  # The values for which nothing could be done.

    def take(self, client: Client, progress: Progress) -> None:
        with progress.bar("Repairing", self.values) as advance:
            for batch in in_batches(self._repeated(client), _Copies.size, BATCH_DOCUMENTS, BATCH_BYTES):
                self._settle(client, batch)
                advance(len(batch))
        if self.left:
            self.job.left.append(
                f"For {counted(self.left, 'value')} of _id nothing was done, since a copy changed meanwhile"
                + (f" or {self.keeper} has none." if self.keeper else ".")
            )

    def _repeated(self, client: Client) -> Iterator[_Copies]:
        """Each value is asked for alone, since under a collation only the server can pair the copies."""
        records = Records(client, self.job.namespace)
        for group in records.aggregate(_REPEATED):
            copies = sorted(
                records.find_exactly(filter={"_id": {"$eq": group["_id"]}}), key=self.chunks.place_of
            )
            if len(copies) < 2:
                continue
            kept = next((copy for copy in copies if self.keeper in (None, self.chunks.owner_of(copy))), None)
            if kept is None:
                self.left += 1
            else:
                yield _Copies(kept, [copy for copy in copies if copy is not kept])

    def _settle(self, client: Client, batch: list[_Copies]) -> None:
        by_shard = defaultdict(list)
        for copy in (copy for copies in batch for copy in copies.others):
            by_shard[self.chunks.owner_of(copy)].append(copy)
        for shard, leaving in by_shard.items():
            self.asides[shard].keep(leaving)
        with client.start_session() as session:
            done = session.with_transaction(
                partial(self._replace, batch),
                read_concern=ReadConcern("snapshot"),
                write_concern=WriteConcern("majority"),
            )
        self.job.counts["deleted" if self.keeper else "renumbered"] += sum(
            len(copies.others) for copies in done
        )
        self.left += len(batch) - len(done)

    def _replace(self, batch: list[_Copies], session: ClientSession) -> list[_Copies]:
        """One transaction, so that no kill and no reader comes between a delete and its insert.

        It passes over a value of which any copy has changed since it was read. Returns the others.
        """
        documents = self.job.namespace.on(session.client)
        wanted = {"_id": {"$in": [copies.kept["_id"] for copies in batch]}}
        present = {
            bytes(copy.raw) for copy in documents.with_options(UNTOUCHED).find(wanted, session=session)
        }
        done = [copies for copies in batch if copies.contents() <= present]
        if leaving := [copy for copies in done for copy in copies.others]:
            deletes = [DeleteMany(unchanged(copy, is_collated=self.is_collated)) for copy in leaving]
            if documents.bulk_write(deletes, ordered=False, session=session).deleted_count != len(leaving):
                raise ShardlabError(
                    "MongoDB matched other documents than were copied, so none of them was deleted."
                )
            if not self.keeper:
                documents.insert_many(_renumbered(leaving), ordered=False, session=session)
        return done


def _renumbered(copies: list[RawBSONDocument]) -> Iterator[Document]:
    for copy in copies:
        former = "former_id"
        while former in copy:
            former = f"former_{former}"
        yield dict(copy) | {"_id": bson.ObjectId(), former: copy["_id"]}
