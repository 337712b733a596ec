"""Finding the different answers in a stream of operations: the one check of the audit and of `plan`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardlab.common.connections import Document
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.answers.difference import Difference
from shardlab.workload.answers.documents import WrittenDocuments
from shardlab.workload.answers.new_documents import missing_key, new_document
from shardlab.workload.answers.ordering import Pick, have_a_tie, pick_of, unordered, with_every_match
from shardlab.workload.answers.snapshots import no_snapshot
from shardlab.workload.joins import on_collections
from shardlab.workload.operation import Operation, Workload
from shardlab.workload.placement import WorstPlacement
from shardlab.workload.refusals import moves_document
from shardlab.workload.routing import follows_replacement, goes_by_hash
from shardlab.workload.shapes import detail_of, step_of
from shardlab.workload.updates import changes, replaces

_STATISTICS = ("$collStats", "$indexStats", "$planCacheStats")
# How often documents are searched for a tie for one kind of operation, and how many of them each time.
_TIE_SEARCHES = 100
_TIE_DOCUMENTS = 50


class Effect(NamedTuple):
    """What the server said that a write did. None where the source does not tell, as a log does not."""

    matched: bool | None = None
    inserted: bool | None = None
    inserted_id: object = None  # Of an upsert.
    has_taken_id: bool = False  # It failed, because a document with its _id exists.


NOT_TOLD = Effect()


class Concerns(NamedTuple):
    """What may go wrong with an operation. It is the same for all that differ only in plain values."""

    certain: list[Difference]
    pick: Pick | None = None  # It is wrong if the documents have a tie.
    moves: bool = False  # It surely changes the key.
    unsettles: bool = False  # It may delete a document, or change its key.
    follows_replacement: bool = False


class AnswerCheck:
    """Give it operations on real collections, in the order in which they ran."""

    def __init__(self, placement: WorstPlacement) -> None:
        self._placement = placement
        self.documents = WrittenDocuments()
        self._watched: set[str] = set()  # Collections, databases, and "" for the whole cluster.
        self._searches: Counter[object] = Counter()

    def observer(self, operation: Operation) -> Difference | None:
        """For a pipeline that reads no documents: a change stream, or statistics."""
        stage, options = next(iter(operation.pipeline[0].items()))
        if stage == "$changeStream":
            name = operation.database if operation.collection.endswith(".1") else operation.collection
            self._watched.add("" if options.get("allChangesForCluster") else name)
        is_summed = any(later.keys() & {"$group", "$count"} for later in operation.pipeline)
        if stage in _STATISTICS and operation.collection in self._placement.keys and not is_summed:
            reason = f"{stage} gives a row for each shard, so its first row tells of one shard only."
            fix = f"Add the rows up with a $group after the {stage}."
            return Difference("row-per-shard", operation, reason, fix)
        return None

    def concerns(self, operation: Operation) -> Concerns:
        """For an operation on a sharded collection."""
        placement, collection = self._placement, operation.collection
        key, certain = placement.keys[collection], []
        if operation.kind == "insert":
            return Concerns([])
        pick = pick_of(operation, placement.deciding_fields(collection))
        if pick and placement.place_of(operation) is not None:
            pick = None
        if pick and not pick.sort and (not pick.may_be_lookup or placement.lists_values(operation)):
            certain.append(unordered(operation, pick))
            pick = None
        if goes_by_hash(operation, key, placement.schemas.get(collection)):
            reason = f"It goes by the hash of {key.hashed_field}, and misses the collation's other spellings."
            fix = f"Store {key.hashed_field} in one spelling, and ask for it with the simple collation."
            certain.append(Difference("missed", operation, reason, fix))
        is_delete = operation.kind in ("delete", "findAndModify") and operation.update is None
        return Concerns(
            certain,
            pick,
            moves=moves_document(operation, key.fields),
            unsettles=is_delete or any(changes(operation, field) != "no" for field in key.fields),
            follows_replacement=follows_replacement(operation, key, placement.version),
        )

    def check(self, operation: Operation, concerns: Concerns, effect: Effect = NOT_TOLD) -> list[Difference]:
        key, found = self._placement.keys[operation.collection], list(concerns.certain)
        if concerns.pick and self._has_tie(operation, concerns.pick, key):
            found.append(unordered(operation, concerns.pick))
        if concerns.moves and effect.matched is not False and self._is_watched(operation):
            found.append(_change_events(operation))
        if concerns.follows_replacement and effect.matched is False:
            found.append(_missed_replacement(operation))
        if concerns.unsettles and effect.matched is not False:
            self.documents.unsettle(operation, key)
        if operation.kind == "insert" or operation.upsert or replaces(operation):
            found += self._of_new_document(operation, key, effect)
        return found

    def transaction(self, steps: Sequence[Operation]) -> Difference | None:
        return no_snapshot(steps, self._placement)

    def start_afresh(self, database: str) -> None:
        """When a database passes to another test, the last one's change streams are no concern of it."""
        self._watched = {name for name in self._watched if name.partition(".")[0] != database}
        self._searches.clear()

    def _has_tie(self, operation: Operation, pick: Pick, key: ShardKey) -> bool:
        operation = with_every_match(operation)
        kind = (operation.collection, operation.kind, *operation.filter, *pick.sort)
        if self._searches[kind] >= _TIE_SEARCHES or operation.via:
            return False
        if len(documents := self.documents.candidates(operation, key, _TIE_DOCUMENTS)) < 2:
            return False
        self._searches[kind] += 1
        return have_a_tie(documents, operation, pick, self._placement.deciding_fields(operation.collection))

    def _is_watched(self, operation: Operation) -> bool:
        return not self._watched.isdisjoint((operation.collection, operation.database, ""))

    def _of_new_document(self, write: Operation, key: ShardKey, effect: Effect) -> Iterator[Difference]:
        may_insert = (write.kind == "insert" or write.upsert) and effect.inserted is not False
        if not (may_insert or effect.has_taken_id or (replaces(write) and effect.matched is not False)):
            return
        if (document := new_document(write, key)) is None:
            return
        if missing := missing_key(write, document, key):
            yield missing
        if effect.inserted_id is not None:
            document = document | {"_id": effect.inserted_id}
        if "_id" not in document or not (may_insert or effect.has_taken_id):
            return
        if self._repeats_an_id(write, document, key, effect):
            yield _duplicate_id(write, key)
        if may_insert:
            self.documents.add(write.collection, key, document, write.transaction)

    def _repeats_an_id(self, write: Operation, document: Document, key: ShardKey, effect: Effect) -> bool:
        schema = self._placement.schemas.get(write.collection)
        if key.fields[0] == "_id" or (schema and schema.time_field):  # A time series has no unique _id.
            return False
        earlier = self.documents.namesake(write.collection, key, document)
        if earlier is None:
            # An upsert that asks for nothing but _id and the key can miss a document only by its key.
            return effect.has_taken_id and write.filter.keys() == {"_id", *key.fields}
        if not earlier.has_other_key:
            return False
        # An upsert that was not seen to insert may have found the earlier document, and moved it.
        is_new = write.kind == "insert" or effect.inserted or not moves_document(write, key.fields)
        return bool(is_new and not earlier.is_doubtful) or (effect.has_taken_id and not earlier.is_moved)


def differences_in(workload: Workload, placement: WorstPlacement) -> list[Difference]:
    """One for each kind of difference and shape of operation, judged by the workload's examples."""
    check = AnswerCheck(placement)
    found = [check.observer(operation) for operation in workload.observers]
    # Where the examples lack some of the deletes, a second use of an _id proves nothing.
    partly_seen: set[str] = set()
    examples = [(example, shape) for shape in workload.shapes for example in shape.examples]
    for example, shape in sorted(examples, key=lambda pair: pair[0].time.timestamp() if pair[0].time else 0):
        for part in on_collections(example, placement.schemas):
            if part.collection in placement.keys:
                concerns = check.concerns(part)
                found += check.check(part, concerns)
                if concerns.unsettles and shape.count > len(shape.examples):
                    partly_seen.add(part.collection)
    found += [check.transaction(steps) for kind in workload.transactions for steps in kind.examples]
    distinct: dict[object, Difference] = {}
    for difference in filter(None, found):
        operation = difference.operation
        if difference.kind != "duplicate-id" or operation.collection not in partly_seen:
            mask = workload.mask(operation.collection)
            identity = (difference.kind, step_of(operation, mask), detail_of(operation, mask))
            distinct.setdefault(identity, difference)
    return list(distinct.values())


def _duplicate_id(write: Operation, key: ShardKey) -> Difference:
    fields = ", ".join(field for field in key.fields if field != "_id")
    reason = (
        f"It writes one _id under two values of {fields}. A replica set refuses the second, "
        "but two shards keep one each."
    )
    fix = f"Shard on a key that starts with _id, as in _id:hashed, or make {fields} a part of the _id."
    return Difference("duplicate-id", write, reason, fix)


def _change_events(write: Operation) -> Difference:
    reason = (
        "It changes the shard key while a change stream watches. If the document moves to another shard, "
        "the stream gets a delete and an insert in place of the update, and documentKey holds the key too."
    )
    fix = (
        "Delete the document and insert it anew in one transaction, so that the events are always the same, "
        "and read only documentKey._id. Or shard on fields that never change."
    )
    return Difference("change-events", write, reason, fix)


def _missed_replacement(write: Operation) -> Difference:
    reason = "Before 7.1 it goes only to the shard of its new key, and it found nothing there."
    return Difference("missed", write, reason, "Give the document's present shard key in the filter.")
