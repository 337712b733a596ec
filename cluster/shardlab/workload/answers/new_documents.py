"""The document that an insert or an upsert makes, and whether it has the shard key. Pure."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from shardlab.common.connections import Document
from shardlab.keys.fields import field_names, field_value, overlap
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.answers.difference import Difference
from shardlab.workload.operation import Operation
from shardlab.workload.updates import UNKNOWN, equal_value, replaces, written_fields

_SETTING = ("$set", "$setOnInsert")


def new_document(write: Operation, key: ShardKey) -> Document | None:
    """What it inserts if it inserts. None where the server computes the key, or the source does not tell."""
    if write.kind == "insert":
        return write.document
    update = write.update
    if not isinstance(update, Mapping):
        return None
    document: Document = {}
    for field in ("_id", *key.fields, *(name for name in write.filter if not name.startswith("$"))):
        is_copied = not replaces(write) or field == "_id"
        if is_copied and (value := equal_value(write.filter, field)) is not UNKNOWN:
            _put(document, field, value)
    if replaces(write):
        return document | update
    given = {path: value for operator in _SETTING for path, value in update.get(operator, {}).items()}
    computed = set(written_fields(write)) - given.keys()
    if any(overlap(path, field) for path in computed for field in key.fields):
        return None
    for path, value in given.items():
        _put(document, path, value)
    return document


def missing_key(write: Operation, document: Document, key: ShardKey) -> Difference | None:
    """A field that holds null is taken to be meant so."""
    empty = [field for field in key.fields if field_value(document, field) is None and field != "_id"]
    if not empty:
        return None
    names = list(field_names(document))
    if (field := next((field for field in empty if field not in names), None)) is None:
        return None
    if field == key.fields[0]:
        harm = "all such documents count as null and go to one chunk"
    else:
        harm = "such documents count as null there, and cannot be split by it"
    fix = f"Put the field {field} in every document."
    others = {name.lower(): name for name in names if name not in key.fields}
    if near := get_close_matches(field.lower(), others, n=1, cutoff=0.8):
        fix = f"Put the field {field} in every document: this one has {others[near[0]]}."
    return Difference("missing-key", write, f"It writes a document without {field}, and {harm}.", fix)


def _put(document: Document, path: str, value: Any) -> None:
    """Inner documents are copied, since they are the operation's own."""
    name, dot, rest = path.partition(".")
    if dot:
        inner = document.get(name)
        document[name] = dict(inner) if isinstance(inner, Mapping) else {}
        _put(document[name], rest, value)
    else:
        document[name] = value
