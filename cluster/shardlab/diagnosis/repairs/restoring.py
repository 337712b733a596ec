"""Inserting hidden documents through mongos."""

from collections.abc import Iterator

from bson.raw_bson import RawBSONDocument

from shardlab.common.connections import Client
from shardlab.diagnosis.reading.records import Records
from shardlab.diagnosis.repairs.aside import TO_INSERT, aside_place
from shardlab.diagnosis.repairs.job import MAJORITY, RepairJob, written
from shardlab.keys.order import sort_key
from shardlab.progress import Progress
from shardlab.sharding.catalog import find_tracked
from shardlab.sharding.steps.step import PlanStep

# What the collection's own rules answer: a bad value, an array in the key, the validator, parallel arrays,
# a duplicate key, bad geometry, and an array under a hashed index.
_NOT_ACCEPTED = (2, 61, 121, 171, 11000, 16755, 16766)
_REFUSED_SOME = "A unique index, the validator or the key refused some. They are only among the copies."
_BATCH = 1000


def insert(job: RepairJob, live: Records, documents: list[RawBSONDocument]) -> None:
    if not documents:
        return
    reply = live.command("insert", documents=documents, ordered=False, writeConcern=MAJORITY)
    errors = reply.get("writeErrors", [])
    written(reply | {"writeErrors": [error for error in errors if error["code"] not in _NOT_ACCEPTED]})
    job.counts["restored"] += reply["n"]
    job.counts["not_accepted"] += len(errors)
    if errors and _REFUSED_SOME not in job.notes:
        job.notes.append(_REFUSED_SOME)


def put_off_inserts(job: RepairJob, primary: str, *, is_coming: bool) -> Iterator[PlanStep]:
    """While a time series lacks its view on the primary shard, new measurements go to a plain collection.

    They can be restored only after the view is back, and so from their copies. `is_coming` says that an
    earlier step will make such copies. Otherwise a killed run may have left some.
    """
    name, tracked = job.namespace, find_tracked(job.client, job.namespace)
    if tracked is None or tracked.stored_as == name:
        return
    aside = Records(job.client, aside_place(job, primary, name)[1])
    if not is_coming and not (aside.name.database in job.catalog.primaries and aside.count(TO_INSERT, 1)):
        return
    job.needs(name, "insert")

    def restore(client: Client, progress: Progress) -> None:
        live = Records(client, name)
        while copies := list(aside.find_exactly(filter=TO_INSERT, batchSize=_BATCH, singleBatch=True)):
            documents = [copy["document"] for copy in copies]
            # A time series takes the same _id twice, so a second run must look first.
            wanted = {"_id": {"$in": [document["_id"] for document in documents]}}
            there = {sort_key(twin["_id"]) for twin in live.find(filter=wanted, projection={"_id": 1})}
            insert(job, live, [document for document in documents if sort_key(document["_id"]) not in there])
            done = {"_id": {"$in": [copy["_id"] for copy in copies]}}
            unmark = {"q": done, "u": {"$unset": TO_INSERT}, "multi": True}
            written(aside.command("update", updates=[unmark], writeConcern=MAJORITY))

    yield PlanStep(name, f"insert the measurements from {aside.name} through mongos", restore, is_long=True)
