"""What `load` reads, opened and previewed before anything is asked of a server."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import bson

from shardlab.common.connections import Document, Namespace
from shardlab.common.wording import did_you_mean
from shardlab.data.bson_encoding import DECODING
from shardlab.data.expiry import Expired, first_with_expired, never_expiring, times_to_live
from shardlab.data.readers.csv.columns import CsvColumn
from shardlab.data.readers.dumps import open_dump
from shardlab.data.readers.files import open_data
from shardlab.data.readers.records import ReadOptions, Record, Rejection
from shardlab.errors import ShardlabError
from shardlab.keys.fields import field_names, field_value, why_absent
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import SILENT, Advance, Progress

_RECORDS_PREVIEWED = 1000
_BYTES_PREVIEWED = 2**21


class Run(NamedTuple):
    """Numbered records that follow one another. `origin` names their place in messages."""

    origin: str
    namespace: Namespace
    records: Iterable[tuple[int, Record]]


class PreviewedFile:
    """A file or an export."""

    def __init__(self, path: Path, options: ReadOptions, progress: Progress = SILENT) -> None:
        self.path = path
        self.files = open_data(path, options, progress)
        self.size = sum(file.size for file in self.files)
        self.paths = [file.path for file in self.files]
        self.columns = [column for file in self.files for column in file.columns]
        self.warnings = [warning for file in self.files for warning in file.warnings]
        self._first = list(_preview(raw for file in self.files for _, raw in file.records()))

    def check_key(self, key: ShardKey, progress: Progress = SILENT) -> None:
        _check_key(self.path, self._first, key, progress)

    def runs(self, namespace: Namespace, advance: Advance) -> Iterator[Run]:
        return (Run(str(file.path), namespace, enumerate(file.records(advance), 1)) for file in self.files)


class PreviewedDump:
    """All of a dump, or one database or collection of it."""

    def __init__(
        self,
        path: Path,
        *,
        database: str | None = None,
        collection: Namespace | None = None,
        expired: Expired | None = None,
        progress: Progress = SILENT,
    ) -> None:
        self.path = path
        self._dump = dump = open_dump(path)
        self.size = dump.disk_bytes
        self.paths = dump.files
        self.columns: list[CsvColumn] = []
        self.warnings = list(dump.warnings)
        self.left_aside = dump.left_aside
        found = [dumped for dumped in dump.collections if database in (None, dumped.database)]
        if not found:
            known = ", ".join(sorted({dumped.database for dumped in dump.collections}))
            raise ShardlabError(f"{path} has no database {database!r}. It has: {known}.")
        # The name that each collection gets, by its name in the dump.
        if collection is None:
            self._names = {dumped: _checked_name(path, dumped) for dumped in found}
        elif collection in found or len(found) == 1:
            self._names = {collection if collection in found else found[0]: collection}
        else:
            advice = did_you_mean(str(collection), map(str, found))
            raise ShardlabError(
                f"{path} has no collection {collection}.{advice} Leave out --collection to restore all."
            )
        self.schemas: dict[Namespace, CollectionSchema] = {
            name: dump.collections[dumped] for dumped, name in self._names.items()
        }
        self.without_data = {name for dumped, name in self._names.items() if dumped in dump.without_data}
        self._settle_expiry(expired)
        for warning in self.warnings:
            progress.warn(warning)

    def _settle_expiry(self, expired: Expired | None) -> None:
        mortal = {name: schema for name, schema in self.schemas.items() if times_to_live(schema)}
        if expired is None and (aged := first_with_expired(self._dump, self._names)):
            raise ShardlabError(
                f"{self.path} has documents of {aged} that are past its time to live, and MongoDB would "
                "delete them within a minute. Nothing was loaded. Give --expired keep to restore it so that "
                "nothing expires, or --expired delete to restore it as it was."
            )
        for name, schema in mortal.items():
            if expired == "keep":
                self.schemas[name] = never_expiring(schema)
                lives = " and ".join(f"{seconds:.0f} s" for _, seconds in times_to_live(schema))
                self.warnings.append(f"Nothing in {name} will expire. Its time to live was {lives}.")
            else:
                self.warnings.append(f"{name} has a time to live, so MongoDB deletes its documents with age.")

    def check_key(self, key: ShardKey, progress: Progress = SILENT) -> None:
        if len(self.schemas) > 1:
            raise ShardlabError(
                f"{self.path} has {len(self.schemas)} collections, and --key is for one. "
                "Name it with --collection, or restore all and shard them afterwards."
            )
        [(name, schema)] = self.schemas.items()
        if obstacles := schema.obstacles(key, name=str(name)):
            raise ShardlabError(str(obstacles[0]))
        first = _preview(raw for _, raw in self._dump.documents(self._names))
        _check_key(self.path, list(first), key, progress)

    def leave_out(self, name: Namespace, reason: str, progress: Progress) -> None:
        del self.schemas[name], self._names[name]
        self.warnings.append(f"{name} is not restored: {reason}. Load it with --collection, and no --drop.")
        progress.warn(self.warnings[-1])

    def runs(self, advance: Advance) -> Iterator[Run]:
        for dumped, records in groupby(self._dump.records(self._names, advance), itemgetter(0)):
            numbered = ((number, (None, raw)) for _, number, raw in records)
            yield Run(f"{self.path}, {dumped}", self._names[dumped], numbered)


def array_in_key(document: Document, key: ShardKey) -> str | None:
    arrays = (field for field in key.fields if isinstance(field_value(document, field), list))
    return next((_holds_array(field) for field in arrays), None)


def _holds_array(field: str) -> str:
    return f"{field} is an array or lies in one, which a shard key cannot"


def _checked_name(path: Path, namespace: Namespace) -> Namespace:
    try:
        if Namespace.parse(str(namespace)) != namespace:
            raise ShardlabError(f"{namespace.database!r} cannot name a database, since it holds a dot.")
    except ShardlabError as error:
        raise ShardlabError(f"{path}: {error} In a dump, a database's name is that of its folder.") from error
    return namespace


def _preview(records: Iterable[bytes | Rejection]) -> Iterator[Document]:
    size = 0
    for raw in islice(records, _RECORDS_PREVIEWED):
        if isinstance(raw, bytes):
            yield bson.decode(raw, DECODING)
            if (size := size + len(raw)) > _BYTES_PREVIEWED:
                break


def _check_key(path: Path, first: list[Document], key: ShardKey, progress: Progress) -> None:
    """The collection is sharded while it is empty, so the first records stand in for its data."""
    fields = {name for document in first for name in field_names(document)}
    for field in key.fields:
        values = [field_value(document, field) for document in first]
        if values and all(isinstance(value, list) for value in values):
            raise ShardlabError(f"{path}: {_holds_array(field)}. Choose a field with a single value.")
        if field == key.hashed_field and any(type(value) is float and value % 1 for value in values):
            progress.warn(
                f"{field} holds floats, which are truncated before hashing: 2.1 and 2.9 share a hash. "
                "Hash a whole number or a string instead."
            )
        # A field that is not found would count as null in every document, and put them all in one chunk.
        if "." in field and field in fields and all(value is None for value in values):
            raise ShardlabError(f"{path} cannot be sharded on {field!r}. {why_absent(field, first)}")
        if fields and field != "_id" and field not in fields:
            advice = did_you_mean(field, sorted(fields)) or " Check --key against the file."
            raise ShardlabError(f"None of the first records of {path} has a field {field!r}.{advice}")
