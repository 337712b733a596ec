"""The user's collections as scratch databases in the lab: the only place where anything is replayed."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from random import Random

from bson import ObjectId
from msgspec.structs import replace
from pymongo.client_session import ClientSession
from pymongo.errors import BulkWriteError, DuplicateKeyError, ExecutionTimeout, OperationFailure

from shardlab.advisor.inputs.collections import Sampled
from shardlab.advisor.trials.probes import error_name
from shardlab.common.changes.making import scratch_database
from shardlab.common.connections import Client, Document, Documents, Namespace
from shardlab.common.waiting import side_by_side
from shardlab.keys.fields import field_value
from shardlab.sharding.applying import apply_plan
from shardlab.sharding.chunks import list_chunks
from shardlab.sharding.explain import shards_reached
from shardlab.sharding.plan_file import PlanFile
from shardlab.sharding.schemas import create_like
from shardlab.workload.commands import command_of
from shardlab.workload.joins import in_databases
from shardlab.workload.operation import Operation
from shardlab.workload.routing import routed_filter
from shardlab.workload.values import matching_values, overlaid

DUPLICATE_KEY = 11000
_OPERATION_MILLISECONDS = 3000
# These cost a query or a write for each document, and a few show as much as all.
_COSTLY_STAGES, _FEW_DOCUMENTS = {"$lookup", "$graphLookup", "$facet", "$merge"}, 10
_ATTEMPTS = 4


class LabCopy:
    """Takes the user's names, and uses its own. Its databases are dropped when `stack` closes."""

    def __init__(self, client: Client, stack: ExitStack, sampled: Mapping[str, Sampled]) -> None:
        self.client, self._stack, self._sampled = client, stack, sampled
        self._prefix, self._names = f"shardlab_plan_{uuid.uuid4().hex[:8]}", dict[str, str]()
        self._random = Random(0)
        self.unbuilt: dict[str, str] = {}  # Why the lab's server would not create a collection.
        self.holders: dict[str, int] = {}  # How many shards hold a sharded collection's chunks.

    def database(self, name: str) -> str:
        if name not in self._names:
            scratch = f"{self._prefix}_{len(self._names)}"
            self._stack.enter_context(scratch_database(self.client, scratch))
            self._names[name] = scratch
        return self._names[name]

    def namespace(self, name: str) -> Namespace:
        database, _, collection = name.partition(".")
        return Namespace(self.database(database), collection)

    def create(self) -> None:
        """Every collection and view, empty and unsharded."""

        def create_one(name: str) -> None:
            each = self._sampled[name]
            # Made-up documents need not pass a validator, which has no bearing on sharding.
            unchecked = {"validationLevel": "off"} if "validator" in each.schema.options else {}
            try:
                create_like(self.client, places[name], each.schema, **unchecked)
            except OperationFailure as error:
                self.unbuilt[name] = error_name(error)

        places = {name: self.namespace(name) for name in self._sampled}
        side_by_side(create_one, list(places))

    def apply(self, plan: PlanFile) -> None:
        """Zones belong to the whole cluster, so none is made. The chunks go where zones would hold them."""
        names = {name: str(self.namespace(name)) for name in plan.collections if name not in self.unbuilt}
        sharded = [name for name in names if plan.collections[name].key]
        groups = [
            replace(group, collections=members)
            for group in plan.together
            if (members := [names[name] for name in group.collections if name in names])
        ]
        if sharded:
            collections = {names[name]: plan.collections[name] for name in sharded}
            apply_plan(self.client, PlanFile(collections=collections, together=groups), for_tests=True)
        for name in sharded:
            self.holders[name] = len(
                {chunk.shard for chunk in list_chunks(self.client, self.namespace(name))}
            )

    def load(self) -> None:
        def load_one(name: str) -> None:
            each = self._sampled[name]
            # A sample of a live collection may hold two documents with one unique value.
            with suppress(BulkWriteError):
                if each.sample:
                    self.documents(name).insert_many(each.sample.overview(), ordered=False)

        side_by_side(load_one, [name for name in self._sampled if name not in self.unbuilt])

    def documents(self, name: str) -> Documents:
        return self.namespace(name).on(self.client)

    def provide(self, operation: Operation, holding: Document | None = None) -> bool:
        """Make a document for the operation to find, unless there is one with the values of `holding`."""
        documents, query = self.documents(operation.collection), routed_filter(operation)

        def has_match() -> bool:
            wanted = {"$and": [query, *({field: {"$eq": value}} for field, value in (holding or {}).items())]}
            options = {"collation": operation.collation, "max_time_ms": _OPERATION_MILLISECONDS}
            return documents.find_one(wanted, {"_id": 1}, **options) is not None

        with suppress(OperationFailure):  # The replay itself tells what is wrong with the filter.
            if has_match():
                return True
            values = matching_values(query) | (holding or {})
            self._put(documents, self.document_with(operation.collection, values))
            return has_match()
        return False

    def document_with(self, name: str, values: Document) -> Document:
        """A sampled document that had as many of the values as any, or at least their fields."""

        def agreement(document: Document) -> float:
            held = [(field_value(document, field), value) for field, value in values.items()]
            return sum(2 if own == value else own is not None for own, value in held) + self._random.random()

        return overlaid(max(self._sampled[name].picks or [{}], key=agreement), values)

    def make_room(self, operation: Operation) -> None:
        """Delete the documents whose unique values the insert would repeat."""
        documents, new = (
            self.documents(operation.collection),
            {"_id": ObjectId(), **(operation.document or {})},
        )
        with suppress(OperationFailure):
            if not self._sampled[operation.collection].schema.time_field and self._put(documents, new):
                documents.delete_many({"_id": {"$eq": new["_id"]}})

    def _put(self, documents: Documents, document: Document) -> bool:
        for _ in range(_ATTEMPTS):
            try:
                return documents.insert_one(document).acknowledged
            except DuplicateKeyError as error:
                if not (taken := (error.details or {}).get("keyValue")):
                    break
                documents.delete_many({field: {"$eq": value} for field, value in taken.items()})
        return False

    def run(self, operation: Operation, session: ClientSession | None = None) -> None:
        """Raises OperationFailure for a refusal, also one that the reply holds as a write error."""
        here = in_databases(operation, self.database)
        if here.update is not None and not self._sampled[operation.collection].schema.time_field:
            here = replace(here, update=_never_idle(here.update))
        stages = here.pipeline
        if costly := [place for place, stage in enumerate(stages) if stage.keys() & _COSTLY_STAGES]:
            here = replace(
                here, pipeline=[*stages[: costly[0]], {"$limit": _FEW_DOCUMENTS}, *stages[costly[0] :]]
            )
        database, command = self.client[here.database], command_of(here)
        command["maxTimeMS"] = _OPERATION_MILLISECONDS
        reply = database.command(command, session=session, codec_options=self.client.codec_options)
        if errors := reply.get("writeErrors"):
            failure = ExecutionTimeout if errors[0]["code"] == 50 else OperationFailure
            raise failure(errors[0].get("errmsg", ""), errors[0]["code"], errors[0])
        if cursor := reply.get("cursor", {}).get("id"):
            database.command("killCursors", next(iter(command.values())), cursors=[cursor], session=session)

    def reached(self, operation: Operation) -> int | None:
        """How many shards mongos would ask, or None if it does not say."""
        reading = [stage for stage in operation.pipeline if not stage.keys() & {"$out", "$merge"}]
        here = in_databases(replace(operation, pipeline=reading), self.database)
        with suppress(OperationFailure):
            return len(shards_reached(self.client, here.database, command_of(here))) or None
        return None

    @contextmanager
    def transaction(self) -> Iterator[ClientSession]:
        """It is aborted at the end, and so leaves the sample as it was."""
        with self.client.start_session() as session:
            session.start_transaction()
            yield session

    def participants(self, session: ClientSession) -> list[Document]:
        """The shards in an open transaction, as its mongos lists them."""
        own = {"lsid.id": session.session_id["id"], "transaction": {"$exists": True}}
        pipeline: list[Document] = [{"$currentOp": {"localOps": True, "idleSessions": True}}, {"$match": own}]
        # The driver picks among several routers at random, and only one of them knows.
        for _ in range(10 * len(self.client.nodes)):
            for found in self.client.admin.aggregate(pipeline):
                return list(found["transaction"].get("participants", ()))
        return []

    def takes_an_id_twice(self, name: str) -> bool:
        """Whether two documents were stored with one _id."""
        documents, identity = self.documents(name), ObjectId()
        for document in self._sampled[name].picks[:_FEW_DOCUMENTS]:
            with suppress(OperationFailure):
                documents.delete_many({"_id": {"$eq": document.get("_id")}})
                documents.insert_one(document | {"_id": identity})
        return documents.count_documents({"_id": identity}) > 1


def _never_idle(update: Document | list[Document]) -> Document | list[Document]:
    """A dump made after the log has the new values, and a write that changes nothing counts as a read."""
    mark = {"shardlab_replayed": ObjectId()}
    if isinstance(update, list):
        return [*update, {"$set": mark}]
    if any(name.startswith("$") for name in update):
        return update | {"$set": update.get("$set", {}) | mark}
    return update | mark
