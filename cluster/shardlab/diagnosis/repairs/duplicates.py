"""duplicate-id: leaving one document for each `_id`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import bson
from bson.raw_bson import RawBSONDocument
from pymongo import WriteConcern
from pymongo.client_session import ClientSession
from pymongo.read_concern import ReadConcern

from shardlab.common.connections import Client, Document
from shardlab.common.wording import counted
from shardlab.diagnosis.checks.duplicates import RENUMBER, duplicate_choices
from shardlab.diagnosis.reading.catalog import ChunkMap, Moves, read_chunk_map
from shardlab.diagnosis.reading.records import Records
from shardlab.diagnosis.repairs.aside import Aside, unchanged
from shardlab.diagnosis.repairs.job import RepairJob, refused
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
    repair = _Deduplication(job, chunks, asides, keeper, is_collated=bool(schema and schema.collation))
    then = f"delete those that are not on {keeper}" if keeper else "give all but one a new _id"
    return [PlanStep(name, f"set the copies of {values} aside, and {then}", repair.take, is_long=True)]


@dataclass
class _Deduplication:
    job: RepairJob
    chunks: ChunkMap  # As they were when the user chose, whatever the balancer has done since.
    asides: dict[str, Aside]
    keeper: str | None  # The shard whose copy is the right one. None keeps every copy.
    is_collated: bool

    def take(self, client: Client, progress: Progress) -> None:
        records, left = Records(client, self.job.namespace), 0
        for group in records.aggregate(_REPEATED):
            copies = sorted(
                records.find_exactly(filter={"_id": {"$eq": group["_id"]}}), key=self.chunks.place_of
            )
            kept = next((copy for copy in copies if self.keeper in (None, self.chunks.owner_of(copy))), None)
            if len(copies) > 1 and (kept is None or not self._settle(client, kept, copies)):
                left += 1
        if left:
            self.job.left.append(
                f"For {counted(left, 'value')} of _id nothing was done, since a copy changed meanwhile"
                + (f" or {self.keeper} has none." if self.keeper else ".")
            )

    def _settle(self, client: Client, kept: RawBSONDocument, copies: list[RawBSONDocument]) -> bool:
        others = [copy for copy in copies if copy is not kept]
        for copy in others:
            self.asides[self.chunks.owner_of(copy)].keep([copy])
        with client.start_session() as session:
            is_done = session.with_transaction(
                partial(self._replace, kept, others),
                read_concern=ReadConcern("snapshot"),
                write_concern=WriteConcern("majority"),
            )
        self.job.counts["deleted" if self.keeper else "renumbered"] += len(others) if is_done else 0
        return is_done

    def _replace(self, kept: RawBSONDocument, others: list[RawBSONDocument], session: ClientSession) -> bool:
        """One transaction, so that no kill and no reader comes between a delete and its insert."""
        documents = self.job.namespace.on(session.client)
        filters = [unchanged(copy, is_collated=self.is_collated) for copy in (kept, *others)]
        if any(documents.count_documents(query, session=session) != 1 for query in filters):
            return False
        for query in filters[1:]:
            documents.delete_many(query, session=session)
        for document in () if self.keeper else _renumbered(others):
            documents.insert_one(document, session=session)
        return True


def _renumbered(copies: list[RawBSONDocument]) -> Iterator[Document]:
    for copy in copies:
        former = "former_id"
        while former in copy:
            former = f"former_{former}"
        yield dict(copy) | {"_id": bson.ObjectId(), former: copy["_id"]}
