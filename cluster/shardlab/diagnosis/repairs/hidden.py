"""misplaced-documents and metadata: emptying a shard of what mongos hides there, without losing any of it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from bson.raw_bson import RawBSONDocument

from shardlab.common.changes.making import temporary
from shardlab.common.changes.records import RunCommand
from shardlab.common.connections import Client, Document, Namespace
from shardlab.common.wording import counted
from shardlab.diagnosis.checks.hidden import RESTORE, hidden_choices
from shardlab.diagnosis.reading.catalog import is_primary_moving
from shardlab.diagnosis.reading.counters import read_census
from shardlab.diagnosis.reading.records import is_servers_own
from shardlab.diagnosis.reading.shard_copy import HiddenDocument, HiddenTally, ShardCopy
from shardlab.diagnosis.repairs.aside import Aside, unchanged, unchanged_bucket
from shardlab.diagnosis.repairs.job import MAJORITY, RepairJob, refused, written
from shardlab.diagnosis.repairs.local_collections import create_live_step, recreate_steps
from shardlab.diagnosis.repairs.restoring import insert, put_off_inserts
from shardlab.errors import ShardlabError
from shardlab.progress import Progress
from shardlab.sharding.catalog import BUCKETS, check_not_being_copied, find_tracked
from shardlab.sharding.steps.step import PlanStep

# A client that still writes straight to the shard shows within this time, and then nothing is dropped.
_QUIET_SECONDS = 1


def hidden_steps(job: RepairJob) -> list[PlanStep]:
    name, client = job.namespace, job.client
    if is_servers_own(name):
        raise refused(f"{name} is the server's own, and `repair` leaves those alone.")
    shards = [job.request.shard] if job.request.shard else _shards_with(job)
    copies = [
        copy for shard in shards for copy in ShardCopy.all_on(client, job.shards.primary(shard), shard, name)
    ]
    # Asked after the listing, so that no copy that the server is filling can pass for a stray one.
    check_not_being_copied(client, name)
    if is_primary_moving(client, name.database):
        raise refused(f"The database {name.database} is being moved. Wait for that to end.")
    if wrong := [copy.shard for copy in copies if not copy.is_genuine and copy.is_served()]:
        raise refused(
            f"{name} on {wrong[0]} has another UUID than the cluster's, but mongos serves its documents from "
            "there. Back it up, and see CollectionUUIDMismatch in MongoDB's manual."
        )
    tallies = [copy.tally() for copy in copies]
    alone = sum(tally.alone for tally in tallies)
    choices = hidden_choices(name, job.request.shard, counted(alone, "document"))
    restores = bool(alone or job.request.choice) and job.choose(choices) == RESTORE
    steps: list[PlanStep] = []
    for copy, tally in zip(copies, tallies, strict=True):
        if restores and tally.alone:
            steps += create_live_step(job, copy)
        if tally.total:
            steps.append(Clearing.planned(job, copy, tally, restores=restores).step())
        if not copy.is_genuine:
            steps.append(_drop_step(job, copy))
    primary = job.catalog.primaries.get(name.database)
    if primary and primary in shards:
        steps += recreate_steps(job, primary, [copy for copy in copies if copy.shard == primary])
        is_coming = restores and any(copy.shadows_series for copy in copies)
        steps += put_off_inserts(job, primary, is_coming=is_coming)
    return steps


def _shards_with(job: RepairJob) -> list[str]:
    name = job.namespace
    buckets = Namespace(name.database, BUCKETS + name.collection)
    shards = {
        shard for stored in (name, buckets) for shard in read_census(job.client, stored).get(stored, {})
    }
    if not shards:
        raise refused(f"No shard has a collection {name}.")
    return sorted(shards | set(filter(None, [job.catalog.primaries.get(name.database)])))


@dataclass
class Clearing:
    """Each batch is copied aside, then perhaps inserted through mongos, and only then deleted on the shard.

    A run that is killed in between leaves documents that have a twin, and the next run only deletes those.
    """

    job: RepairJob
    copy: ShardCopy
    tally: HiddenTally
    aside: Aside
    restores: bool

    @classmethod
    def planned(cls, job: RepairJob, copy: ShardCopy, tally: HiddenTally, *, restores: bool) -> "Clearing":
        stored = copy.records.name
        job.needs_direct(copy.shard, stored, "remove")
        job.needs(stored, *(["insert"] if restores else []), *(["moveChunk"] if _pauses_moves(copy) else []))
        return cls(job, copy, tally, Aside.planned(job, copy.shard, stored), restores)

    def step(self) -> PlanStep:
        noun = "bucket" if self.copy.records.are_buckets else "document"
        some = counted(self.tally.total, f"hidden {noun}")
        what = f"copy {some} from {self.copy.shard} to {self.aside.name}, "
        if self.restores and not self.copy.shadows_series:
            what += f"insert {self.tally.alone:,} through mongos, "
        return PlanStep(self.copy.namespace, f"{what}and delete them on the shard", self._take, is_long=True)

    def _take(self, client: Client, progress: Progress) -> None:
        with _moves_forbidden(client, self.copy), progress.bar("Clearing", self.tally.total) as advance:
            # A new object reads the chunks again, now that they stand still.
            copy = replace(self.copy, tracked=find_tracked(client, self.copy.namespace))
            for batch in copy.hidden(copy.deletions()):
                self._clear(copy, batch)
                advance(len(batch))
            after = copy.tally()
        if number := after.twinned + after.alone:
            self.job.left.append(
                f"{copy.shard} has {counted(number, 'hidden document')} again: a client still writes "
                "straight to it. Point it at mongos, and run this again."
            )
        if after.unsure:
            self.job.left.append(
                f"{copy.shard} is about to delete a range that holds more than its orphans. Its "
                f"{counted(after.unsure.total(), 'document')} that mongos does not have are now in "
                f"{self.aside.name} too. Some were deleted on purpose, so insert the right ones yourself."
            )

    def _clear(self, copy: ShardCopy, batch: Sequence[HiddenDocument]) -> None:
        tally = self.tally
        leaving = [
            hidden
            for hidden in batch
            if hidden.deletion is None or (hidden.deletion in tally.sure and not hidden.has_twin)
        ]
        doubtful = [hidden for hidden in batch if hidden.deletion in tally.unsure and not hidden.has_twin]
        is_put_off = self.restores and copy.shadows_series
        self.aside.keep([hidden.document for hidden in (*leaving, *doubtful)], to_insert=is_put_off)
        if not leaving:
            return
        documents = [hidden.document for hidden in leaving]
        _check_hidden(copy, documents)
        self.job.counts["already_there"] += sum(hidden.has_twin for hidden in leaving)
        if self.restores and not is_put_off:
            insert(self.job, copy.live, [hidden.document for hidden in leaving if not hidden.has_twin])
        is_collated = "collation" in copy.entry["options"]
        same_as = (
            unchanged_bucket if copy.records.are_buckets else partial(unchanged, is_collated=is_collated)
        )
        deletes = [{"q": same_as(document), "limit": 1} for document in documents]
        # With the UUID, the shard refuses if another collection has taken this name meanwhile.
        same: Document = {} if copy.records.are_buckets else {"collectionUUID": copy.uuid}
        reply = copy.records.command("delete", deletes=deletes, writeConcern=MAJORITY, **same)
        self.job.counts["deleted_on_shard"] += written(reply)["n"]


def _check_hidden(copy: ShardCopy, documents: Sequence[RawBSONDocument]) -> None:
    """The server's own word that none of these is live, whatever shardlab has worked out from the chunks."""
    if copy.is_served():
        asked = copy.live.explain_find(filter={"_id": {"$in": [document["_id"] for document in documents]}})
        if copy.shard not in asked or asked[copy.shard]["nReturned"]:
            raise ShardlabError(f"mongos finds some of them on {copy.shard}, so they were not deleted.")


def _pauses_moves(copy: ShardCopy) -> bool:
    tracked = copy.tracked
    return tracked is not None and not tracked.unsplittable and tracked.may_migrate


@contextmanager
def _moves_forbidden(client: Client, copy: ShardCopy) -> Iterator[None]:
    """Also moves by hand, which could otherwise make a hidden document live just before it is deleted."""
    if not copy.tracked or not _pauses_moves(copy):
        yield
        return
    switch = {"setAllowMigrations": str(copy.tracked.stored_as)}
    allow = RunCommand("admin", switch | {"allowMigrations": True})
    with temporary(client, f"the pause of migrations for {copy.namespace}", allow):
        client.admin.command(switch | {"allowMigrations": False, "maxTimeMS": 120_000})
        yield


def _drop_step(job: RepairJob, copy: ShardCopy) -> PlanStep:
    job.needs_direct(copy.shard, copy.namespace, "dropCollection")

    def drop(client: Client, progress: Progress) -> None:
        time.sleep(_QUIET_SECONDS)
        direct = copy.records.client
        if copy.uuid not in [
            now.uuid for now in ShardCopy.all_on(client, direct, copy.shard, copy.namespace)
        ]:
            return
        if copy.is_served() or copy.records.count({}, 1):
            raise ShardlabError("It is in use again. Point every client at mongos.")
        same: Document = {} if copy.records.are_buckets else {"collectionUUID": copy.uuid}
        direct[copy.namespace.database].command(
            "drop", copy.namespace.collection, writeConcern=MAJORITY, **same
        )
        job.counts["collections_dropped"] += 1

    return PlanStep(copy.namespace, f"drop the empty stray collection on {copy.shard}", drop)
