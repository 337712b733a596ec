"""A scratch copy of the user's collections: create it, apply a plan, load a sample, run operations, observe.

Every trial of the advisor goes through here. `apply`'s rehearsal is the first two steps, with no data.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import count

from bson import Int64, ObjectId
from msgspec.structs import replace
from pymongo.client_session import ClientSession
from pymongo.errors import ExecutionTimeout, OperationFailure

from shardlab.advisor.inputs.collections import Sampled
from shardlab.advisor.inputs.sample import LAB_BYTES
from shardlab.advisor.lab.cluster import RunningLab
from shardlab.common.connections import Document, Namespace
from shardlab.common.waiting import COLLECTIONS_AT_ONCE, side_by_side
from shardlab.sharding.applying import apply_plan
from shardlab.sharding.explain import Explanation, ShardWork, explain_command, shards_reached, work_on_shards
from shardlab.sharding.plan_file import PlanFile
from shardlab.sharding.scratch import DUPLICATE_KEY, ScratchCopy
from shardlab.workload.commands import command_of
from shardlab.workload.joins import in_databases, on_collections
from shardlab.workload.operation import Operation

FEW_DOCUMENTS = 10
OPERATION_MILLISECONDS = 3000


class LabCopy(ScratchCopy):
    """Its methods take the user's names for collections, and use the copy's own."""

    def __init__(
        self,
        lab: RunningLab,
        sampled: Mapping[str, Sampled],
        database_for: Callable[[str], str] | None = None,
        renamed: Mapping[str, str] | None = None,
    ) -> None:
        """It lies in new scratch databases, unless `database_for` names others.

        `renamed` is by collection.
        """
        super().__init__(lab.client)
        self.lab, self.sampled = lab, sampled
        self.schemas = {name: collection.schema for name, collection in sampled.items()}
        self._database_for, self._renamed = database_for or lab.new_databases(), renamed or {}
        self.unbuilt: dict[str, str] = {}  # Why the lab's server would not create a collection.
        self.loaded: dict[str, list[int]] = {}  # The places in each sample of the documents that it holds.
        self._transaction_numbers = count(2**32)  # Above any that the driver has used in the session.

    def namespace(self, name: str) -> Namespace:
        database, _, collection = name.partition(".")
        return Namespace(self._database_for(database), self._renamed.get(name, collection))

    def create_all(self, names: Iterable[str]) -> None:
        """Empty and unsharded. One that the lab's server refuses is noted in `unbuilt`."""

        def create_one(name: str) -> None:
            try:
                self.create(name, self.schemas[name])
            except OperationFailure as error:
                self.unbuilt[name] = error_name(error)

        side_by_side(
            create_one, [name for name in names if self.namespace(name)], at_once=COLLECTIONS_AT_ONCE
        )

    def apply(self, plan: PlanFile, *, spread: bool = True) -> None:
        """Zones belong to the whole cluster, so none is made. The chunks go where zones would hold them."""
        names = {
            name: str(self.namespace(name))
            for name, planned in plan.collections.items()
            if (planned.key or planned.place) and name not in self.unbuilt
        }
        groups = [
            replace(group, collections=members)
            for group in plan.together
            if len(members := [names[name] for name in group.collections if name in names]) > 1
        ]
        if collections := {names[name]: plan.collections[name] for name in names}:
            apply_plan(
                self.client, PlanFile(collections=collections, together=groups), for_tests=spread, is_lab=True
            )

    def load_samples(self, counts: Mapping[str, int]) -> None:
        """So many random documents of each collection. Every copy gets the same ones."""

        def load_one(name: str) -> None:
            if (sample := self.sampled[name].sample) and name not in self.unbuilt:
                self.loaded[name] = sample.some(counts[name], LAB_BYTES)
                for batch in sample.batches(self.loaded[name]):
                    self.load(name, batch)

        side_by_side(load_one, counts, at_once=COLLECTIONS_AT_ONCE)

    def why_not(self, operation: Operation) -> str:
        """Why the operation cannot be run here, as a phrase. Empty if it can."""
        parts = on_collections(operation, self.schemas)
        if not parts:
            return "reads no documents, so no key bears on it"
        inputs = [part.collection for part in parts if part.via not in ("out", "merge")]
        for name in (operation.collection, *inputs):
            if name not in self.sampled:
                return f"uses {name}, which is not in the data"
            if name in self.unbuilt:
                return f"uses {name}, which the lab could not create: {self.unbuilt[name]}"
        return ""

    def command_for(self, operation: Operation) -> tuple[str, Document]:
        """The database and the command that run it on this copy."""
        here = in_databases(operation, self._database_for)
        command = command_of(here, self._renamed.get(operation.collection))
        command.pop("filemd5", None)  # Only the find that it amounts to can be explained.
        return here.database, command

    def run(
        self,
        operation: Operation,
        session: ClientSession | None = None,
        *,
        batch: list[Document] | None = None,
        to_the_end: bool = False,
    ) -> None:
        """As a driver would send it. Raises OperationFailure for a refusal, also one that is a write error.

        An insert writes `batch` if that is given. A read fetches its first batch, unless `to_the_end`, which
        is for one that is measured.
        """
        if operation.update is not None and not self.schemas[operation.collection].time_field:
            operation = replace(operation, update=_never_idle(operation.update))
        name, command = self.command_for(operation)
        if "filemd5" in operation.options:
            command = {
                "filemd5": operation.filter["files_id"],
                "root": command["find"].removesuffix(".chunks"),
            }
        command["maxTimeMS"] = OPERATION_MILLISECONDS
        if operation.kind == "insert":
            command |= {"documents": batch or command["documents"], "ordered": operation.ordered}
        elif "pipeline" in command or ("find" in command and self.schemas[operation.collection].is_view):
            # A debug build writes a $group to disk whenever it may, which would be measured at five times
            # the cost. No sample needs the disk.
            command["allowDiskUse"] = not to_the_end
        if session is None and _is_retryable(operation):
            session, command["txnNumber"] = self._session, Int64(next(self._transaction_numbers))
        with self._watched():
            self._send(name, command, session or self._session, to_the_end=to_the_end)

    @contextmanager
    def transaction(self) -> Iterator[ClientSession]:
        """It is aborted at the end, unless the block commits it."""
        with self.client.start_session() as session:
            session.start_transaction()
            yield session

    def explain(self, operation: Operation) -> Explanation:
        """What it examines and where. It reads as the operation would, and writes nothing."""
        with self._watched():
            return explain_command(self.client, *self.command_for(operation))

    def work(self, find: Operation) -> list[ShardWork]:
        """What each shard does for a find. It is three times quicker than `explain`."""
        with self._watched():
            return work_on_shards(self.client, *self.command_for(find))

    def reached(self, operation: Operation) -> int | None:
        """How many shards mongos would ask, or None if it does not say."""
        with suppress(OperationFailure), self._watched():
            return len(shards_reached(self.client, *self.command_for(without_output(operation)))) or None
        return None

    def participants(self, session: ClientSession) -> list[Document]:
        """The shards in an open transaction, as its mongos lists them."""
        own = {"lsid.id": session.session_id["id"], "transaction": {"$exists": True}}
        pipeline: list[Document] = [{"$currentOp": {"localOps": True, "idleSessions": True}}, {"$match": own}]
        # The driver picks among several routers at random, and only one of them knows.
        for _ in range(10 * len(self.client.nodes)):
            for found in self.client.admin.aggregate(pipeline):
                return list(found["transaction"].get("participants", ()))
        return []

    @cached_property
    def _session(self) -> ClientSession:
        """For retryable writes. It is never ended, so the driver cannot reuse it with lower numbers."""
        return self.client.start_session(causal_consistency=False)

    def _send(self, name: str, command: Document, session: ClientSession, *, to_the_end: bool) -> None:
        database, collection = self.client[name], next(iter(command.values()))
        reply = database.command(command, session=session, codec_options=self.client.codec_options)
        if errors := reply.get("writeErrors"):
            timed_out = errors[0]["code"] == 50  # MaxTimeMSExpired.
            raise (ExecutionTimeout if timed_out else OperationFailure)(
                errors[0].get("errmsg", ""), errors[0]["code"], errors[0]
            )
        while cursor := reply.get("cursor", {}).get("id"):
            more = {"getMore": cursor, "collection": collection}
            request = more if to_the_end else {"killCursors": collection, "cursors": [cursor]}
            with suppress(OperationFailure):  # With several routers, another than the cursor's may be asked.
                reply = {}
                reply = database.command(request, session=session, codec_options=self.client.codec_options)

    @contextmanager
    def _watched(self) -> Iterator[None]:
        """An error may come from the operation, or from a shard that has died."""
        try:
            yield
        except OperationFailure as error:
            if error.code != DUPLICATE_KEY:
                self.lab.check()
            raise


def without_output(operation: Operation) -> Operation:
    return replace(
        operation, pipeline=[stage for stage in operation.pipeline if not stage.keys() & {"$out", "$merge"}]
    )


def server_words(error: OperationFailure) -> str:
    details = error.details or {}
    message = str((details.get("writeErrors") or [details])[0].get("errmsg", error))
    return message.rpartition(":: caused by ::")[2].strip().rstrip(".")[:400] + "."


def error_name(error: OperationFailure) -> str:
    """For what is shared, since the server's own words may quote the user's values."""
    details = error.details or {}
    details = (details.get("writeErrors") or [details])[0]
    return f"{details.get('codeName', 'an error')} (code {details.get('code', error.code)})"


def _is_retryable(operation: Operation) -> bool:
    """Drivers make every write of single documents retryable, unless the log shows that this one did not."""
    is_write = operation.kind in ("insert", "update", "delete", "findAndModify")
    return is_write and not operation.multi and operation.retryable is not False


def _never_idle(update: Document | list[Document]) -> Document | list[Document]:
    """A dump made after the log has the new values, and a write that changes nothing counts as a read."""
    mark = {"shardlab_replayed": ObjectId()}
    if isinstance(update, list):
        return [*update, {"$set": mark}]
    if any(name.startswith("$") for name in update):
        return update | {"$set": update.get("$set", {}) | mark}
    return update | mark
