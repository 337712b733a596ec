"""The documents that a workload has put into its sharded collections, as far as its writes tell.

They are kept in a temporary SQLite database, so that memory stays flat however many there are.
"""

import sqlite3
import weakref
from decimal import Decimal
from typing import Any, NamedTuple

import bson
from bson import DatetimeConversion, ObjectId

from shardlab.common.connections import Document
from shardlab.keys.fields import field_value
from shardlab.keys.order import sort_key
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.operation import Operation
from shardlab.workload.updates import UNKNOWN, equal_value

_MAX_BYTES = 16_000  # Of a larger document, only the _id and the key are kept.
_ANY_DATE: bson.CodecOptions[Document] = bson.CodecOptions(
    datetime_conversion=DatetimeConversion.DATETIME_AUTO
)
_TABLE = """
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -1000;
CREATE TABLE documents (
    collection, id, first_value, whole_key, body, is_doubtful, is_moved, written_in,
    PRIMARY KEY (collection, id)
);
CREATE INDEX by_value ON documents (collection, first_value) WHERE NOT is_doubtful;
CREATE INDEX uncommitted ON documents (written_in) WHERE written_in IS NOT NULL;
"""


class Namesake(NamedTuple):
    """An earlier document with the same _id."""

    has_other_key: bool
    is_doubtful: bool  # A later write may have deleted it, or changed its key.
    is_moved: bool  # It may have changed its key.


class WrittenDocuments:
    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._database.executescript(_TABLE)

    def namesake(self, collection: str, key: ShardKey, document: Document) -> Namesake | None:
        query = "SELECT whole_key != ?, is_doubtful, is_moved FROM documents WHERE collection = ? AND id = ?"
        given = (_key_of(key, document), collection, _spelled(document["_id"]))
        row = self._database.execute(query, given).fetchone()
        return Namesake(*map(bool, row)) if row else None

    def add(self, collection: str, key: ShardKey, document: Document, transaction: str | None) -> None:
        body = bson.encode(document)
        row = (
            collection,
            _spelled(document["_id"]),
            _spelled(field_value(document, key.fields[0])),
            _key_of(key, document),
            body if len(body) <= _MAX_BYTES else None,
            transaction,
        )
        self._database.execute("REPLACE INTO documents VALUES (?, ?, ?, ?, ?, FALSE, FALSE, ?)", row)

    def unsettle(self, write: Operation, key: ShardKey) -> None:
        """After a delete or a change of the key, any document that the write may have hit is in doubt."""
        where, values = _candidates(write, key)
        marks = "is_doubtful = TRUE" if write.update is None else "is_doubtful = TRUE, is_moved = TRUE"
        self._database.execute(f"UPDATE documents SET {marks} WHERE {where}", values)

    def candidates(self, read: Operation, key: ShardKey, limit: int) -> list[Document]:
        """Those that are surely there, and that have the filter's value of the key's first field."""
        where, values = _candidates(read, key)
        query = f"SELECT body FROM documents WHERE {where} AND body NOT NULL LIMIT {limit}"
        return [bson.decode(body, _ANY_DATE) for (body,) in self._database.execute(query, values)]

    def abort(self, transaction: str) -> None:
        self._database.execute("DELETE FROM documents WHERE written_in = ?", (transaction,))

    def drop(self, collection: str) -> None:
        self._database.execute("DELETE FROM documents WHERE collection = ?", (collection,))


def _candidates(operation: Operation, key: ShardKey) -> tuple[str, list[str]]:
    where, values = "collection = ? AND NOT is_doubtful", [operation.collection]
    for column, field in (("id", "_id"), ("first_value", key.fields[0])):
        if (value := equal_value(operation.filter, field)) is not UNKNOWN:
            where += f" AND {column} = ?"
            values.append(_spelled(value))
    return where, values


def _key_of(key: ShardKey, document: Document) -> str:
    return " ".join(_spelled(field_value(document, field)) for field in key.fields)


def _spelled(value: Any) -> str:
    """The same text for values that the server takes for equal, such as 1 and 1.0."""
    return ascii(value) if type(value) in (str, ObjectId) else _flat(sort_key(value))


def _flat(part: Any) -> str:
    if isinstance(part, tuple):
        return f"({','.join(map(_flat, part))})"
    return str(Decimal(part).normalize()) if isinstance(part, int | float | Decimal) else ascii(part)
