"""What a sharded collection refuses and an unsharded one allows. Pure; tests hold it to real servers."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from shardlab.keys.fields import field_value
from shardlab.keys.indexes import SIMPLE_COLLATION
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.operation import Operation
from shardlab.workload.updates import Change, changes, equal_value, has_equality, replaces, saves_whole

Version = tuple[int, ...]

SHARD_KEY_NOT_FOUND = 61
MOVES_TO_ANOTHER_SHARD = 283
NO_INDEX_TO_MERGE_ON = 51190
# Beside the first: a key changed without the whole key, and a sharded collection where a stage allows none.
_SHARDING_ERRORS = (SHARD_KEY_NOT_FOUND, 31025, 28769)
# These have other causes too, so they count only where a refusal was foreseen.
_WIDER_ERRORS = (20, 72, 263, NO_INDEX_TO_MERGE_ON, 6638800)
_NOT_ONE_VALUE = 54
_NOT_IN_A_PIPELINE = (2, 5626500)
# From here on, mongos finds the one document first and then writes to its shard.
WRITES_WITHOUT_KEY = (7, 1)
_GRIDFS_KEYS = ((("files_id", 1),), (("files_id", 1), ("n", 1)))
_JOINS_IN_TRANSACTIONS = (8, 0)
# Adding the key to `on` is not enough: the fields of `on` then need a unique index of their own.
MERGE_REMEDY = "leave out `on`, so that it matches on _id and the shard key"


class Refusal(NamedTuple):
    reason: str
    # False where it depends on the data: on where the chunks lie, or on whether a value really differs.
    always: bool = True
    codes: tuple[int, ...] = ()  # Its errors, where they usually mean something else.
    # Whether only the placement decides: it is refused once the values that it touches are on two shards.
    if_apart: bool = False
    fix: str = ""  # A sentence, where the reason does not say what to do.


def refusal_of(
    operation: Operation,
    key: ShardKey,
    version: Version,
    *,
    narrowed: bool,
    changes_key: Change,
    collated: bool = False,
) -> Refusal | None:
    """Of several, one that is certain."""
    if operation.kind == "insert":
        return _of_insert(operation, key)
    if "filemd5" in operation.options and key.parts not in _GRIDFS_KEYS:
        return Refusal("filemd5 needs the key files_id:1 or files_id:1,n:1", codes=(20,))
    if operation.transaction and operation.kind == "distinct":
        return Refusal("a transaction cannot run distinct on a sharded collection")
    if operation.transaction and operation.via and version < _JOINS_IN_TRANSACTIONS:
        return Refusal("before 8.0, a transaction cannot join a sharded collection")
    if operation.kind not in ("update", "delete", "findAndModify"):
        return None
    missing = ", ".join(field for field in key.fields if not _names_one(operation, field, collated=collated))
    found = [*_of_new_key(operation, key, changes_key)]
    if missing and (refusal := _without_whole_key(operation, key, version, missing, narrowed, changes_key)):
        found.insert(0, refusal)
    return min(found, key=lambda refusal: (not refusal.always, not refusal.if_apart), default=None)


def is_sharding_error(code: int | None, foreseen: Refusal | None) -> bool:
    return code in _SHARDING_ERRORS or (foreseen is not None and code in (*_WIDER_ERRORS, *foreseen.codes))


def moves_document(operation: Operation, fields: Iterable[str]) -> bool:
    """Whether it surely gives one of the fields a new value. A whole save may repeat the old one."""
    return any(
        changes(operation, field) == "yes"
        and (has_equality(operation.filter, field) or not saves_whole(operation, usual_fields=0))
        for field in fields
    )


def names_one_id(operation: Operation) -> bool:
    """A router sends such a write to every shard, and trusts that only one has the document."""
    is_collated = (operation.collation or SIMPLE_COLLATION)["locale"] != "simple"
    return _names_one(operation, "_id", collated=is_collated)


def _names_one(operation: Operation, field: str, *, collated: bool) -> bool:
    """Under a collation, one text is equal to many."""
    is_text = isinstance(equal_value(operation.filter, field), str)
    return has_equality(operation.filter, field) and not (collated and is_text)


def _of_new_key(operation: Operation, key: ShardKey, changes_key: Change) -> Iterator[Refusal]:
    if array := next((field for field in key.fields if _writes_array(operation, field)), None):
        yield Refusal(f"{array} would hold an array, which a shard key cannot", codes=(_NOT_ONE_VALUE,))
    if operation.multi and changes_key == "yes":
        yield Refusal("an update of many documents cannot change the shard key")
    elif (changes_key != "no" or _inserts_another_key(operation, key)) and not operation.multi:
        # Only against a value in the filter is a written one known to be new.
        differs = any(
            changes(operation, one) == "yes" for one in key.fields if has_equality(operation.filter, one)
        )
        if operation.retryable is False:
            yield Refusal("a change of the shard key needs a retryable write or a transaction", differs)
        elif operation.batched:
            reason = "a write that moves a document to another shard must be alone in its batch"
            moves = moves_document(operation, key.fields) or _inserts_another_key(operation, key)
            yield Refusal(reason, always=False, if_apart=moves, fix="Send it alone, and not in a bulk write.")


def _inserts_another_key(operation: Operation, key: ShardKey) -> bool:
    written = operation.update.get("$setOnInsert", {}) if isinstance(operation.update, Mapping) else {}
    given = [field for field in key.fields if field in written and has_equality(operation.filter, field)]
    return operation.upsert and any(written[field] != equal_value(operation.filter, field) for field in given)


def _without_whole_key(
    operation: Operation, key: ShardKey, version: Version, missing: str, narrowed: bool, changes_key: Change
) -> Refusal | None:
    if operation.multi:
        return Refusal(f"an upsert with multi needs one value of {missing}") if operation.upsert else None
    is_plain = operation.kind != "findAndModify" and not operation.upsert
    if version >= WRITES_WITHOUT_KEY:
        if (operator := _unfit_operator(operation.filter)) and not (is_plain and names_one_id(operation)):
            reason = f"a write of one document with {operator} needs one value of {missing}"
            return Refusal(reason, not narrowed, _NOT_IN_A_PIPELINE, if_apart=True)
        return None
    if operation.kind == "findAndModify":
        if not narrowed or changes_key != "yes":
            reason = f"before 7.1, findAndModify needs one value of {missing}"
            return Refusal(reason, always=not narrowed, if_apart=True)
    elif operation.upsert:
        return Refusal(f"before 7.1, an upsert needs one value of {missing}")
    if changes_key != "no":
        certain = changes_key == "yes" or not _carries_key(operation, key)
        return Refusal(f"before 7.1, a change of the shard key needs one value of {missing}", certain)
    if names_one_id(operation) or replaces(operation):
        return None
    reason = f"before 7.1, a write of one document needs _id or one value of {missing}"
    return Refusal(reason, always=not narrowed, if_apart=True)


def _unfit_operator(query: object) -> str | None:
    """A router looks for the one document with a pipeline, which takes none of these."""
    if isinstance(query, list):
        return next(filter(None, map(_unfit_operator, query)), None)
    if not isinstance(query, Mapping):
        return None
    found = query.keys() & {"$where", "$near", "$nearSphere"}
    return min(found) if found else _unfit_operator(list(query.values()))


def _of_insert(operation: Operation, key: ShardKey) -> Refusal | None:
    if operation.via == "out":
        return Refusal("$out cannot write to a sharded collection")
    if operation.via == "merge":
        on = operation.options.get("on", key.fields)
        missing = [field for field in key.fields if field not in ([on] if isinstance(on, str) else on)]
        reason = f"$merge must match on {', '.join(missing)} too; {MERGE_REMEDY}"
        return Refusal(reason) if missing else None
    arrays = [field for field in key.fields if isinstance(field_value(operation.document or {}, field), list)]
    return Refusal(f"{arrays[0]} holds an array, which a shard key cannot") if arrays else None


def _carries_key(operation: Operation, key: ShardKey) -> bool:
    document = operation.update
    return not isinstance(document, Mapping) or all(
        field_value(document, one) is not None for one in key.fields
    )


def _writes_array(operation: Operation, field: str) -> bool:
    update = operation.update
    if not isinstance(update, Mapping):
        return False
    if replaces(operation):
        return isinstance(field_value(update, field), list)
    pushed = {**update.get("$push", {}), **update.get("$addToSet", {})}
    written = update.get("$set", {}) | {path: [] for path in pushed}
    within = (
        field_value({"": value}, field[len(path) :])
        for path, value in written.items()
        if f"{field}.".startswith(f"{path}.")
    )
    return any(isinstance(value, list) for value in within)
