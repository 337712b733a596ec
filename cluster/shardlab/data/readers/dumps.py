"""What mongodump writes, as a folder or as an archive: collections, their schemas and their documents."""

from collections import Counter
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Annotated, NamedTuple
from urllib.parse import unquote_plus

import bson
import msgspec
from bson.errors import BSONError

from shardlab.common.connections import Document, Namespace
from shardlab.data.bson_encoding import MAX_DOCUMENT_BYTES
from shardlab.data.export_manifest import MANIFEST_NAME
from shardlab.data.readers.bson_records import bson_records, checked
from shardlab.data.readers.dump_archive import archive_documents, archive_metadata, is_archive, require_ended
from shardlab.data.readers.json_records import json_value
from shardlab.data.readers.records import Rejection, UnreadableError, open_bytes
from shardlab.errors import ShardlabError
from shardlab.keys.indexes import unknown_options
from shardlab.keys.schema import CollectionSchema
from shardlab.progress import Advance
from shardlab.sharding.catalog import BUCKETS

_DATA, _METADATA = ".bson", ".metadata.json"
# Old servers kept the whole command that made a collection, with its name.
_OLD_OPTIONS = ("create", "usePowerOf2Sizes", "noPadding", "temp")


class Size(NamedTuple):
    documents: int
    bytes: int


class _Metadata(msgspec.Struct, rename="camel"):
    options: Document | None = None
    indexes: list[Document] | None = None
    collection_name: str = ""


# These three only check the parts that shardlab itself reads.
class _Collation(msgspec.Struct):
    locale: str


class _Options(msgspec.Struct, rename="camel"):
    collation: _Collation | None = None
    timeseries: Document = {}
    view_on: str = ""
    pipeline: list[Document] = []


class _Index(msgspec.Struct):
    key: Annotated[Document, msgspec.Meta(min_length=1)]
    name: str = ""
    collation: _Collation = msgspec.field(default_factory=lambda: _Collation("simple"))


class Dump:
    """The users' collections, views and time series in a dump. It can be read any number of times."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.collections: dict[Namespace, CollectionSchema] = {}
        self.left_aside: list[str] = []  # The oplog, and whatever else belongs to MongoDB itself.
        self.warnings: list[str] = []
        self.without_data: set[Namespace] = set()  # Their .bson files are missing.
        self.files: list[Path] = []  # Those that hold documents.
        self._sizes: dict[Namespace, Size] | None = None

    @property
    def disk_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.files)

    def documents(
        self,
        wanted: Container[Namespace] | None = None,
        advance: Advance = lambda amount: None,
        buckets: bool = False,
    ) -> Iterator[tuple[Namespace, bytes]]:
        """One pass, with collections interleaved. A time series has only buckets, given if `buckets`."""
        for namespace, number, raw in self.records(wanted, advance):
            if isinstance(raw, Rejection):
                raise ShardlabError(f"{self.path}, {namespace}, record {number}: {raw.reason}.")
            if buckets or "timeseries" not in self.collections[namespace].options:
                yield namespace, raw

    def records(
        self, wanted: Container[Namespace] | None = None, advance: Advance = lambda amount: None
    ) -> Iterator[tuple[Namespace, int, bytes | Rejection]]:
        """The same with buckets, bad documents, and each document's number in its collection."""
        chosen = {name for name in self.collections if wanted is None or name in wanted}
        counts, sizes = Counter[Namespace](), Counter[Namespace]()
        for namespace, raw in self._read(chosen, advance):
            counts[namespace] += 1
            sizes[namespace] += len(raw) if isinstance(raw, bytes) else 0
            yield namespace, counts[namespace], raw
        if len(chosen) == len(self.collections):
            self._sizes = {name: Size(counts[name], sizes[name]) for name in self.collections}

    def sizes(self, advance: Advance = lambda amount: None) -> dict[Namespace, Size]:
        """A dump does not store these, so they cost a pass unless a whole one was already made."""
        if self._sizes is None:
            for _ in self.records(advance=advance):
                pass
        return self._sizes or {}

    def _read(
        self, chosen: set[Namespace], advance: Advance
    ) -> Iterator[tuple[Namespace, bytes | Rejection]]:
        raise NotImplementedError

    def _add(self, namespace: Namespace, metadata: _Metadata) -> bool:
        if is_servers_own(namespace):
            self.left_aside.append(str(namespace).strip("."))
            return False
        self.collections[namespace] = _schema(metadata)
        if unknown := sorted({name for index in metadata.indexes or () for name in unknown_options(index)}):
            self.warnings.append(
                f"The indexes of {namespace} have options that MongoDB does not know, which are left out: "
                f"{', '.join(unknown)}."
            )
        return True


class _Archive(Dump):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.files = [path]
        for namespace, text in sorted(archive_metadata(path).items()):
            self._add(_unbucketed(namespace), _parse(text, f"{path}, the description of {namespace}"))

    def _read(
        self, chosen: set[Namespace], advance: Advance
    ) -> Iterator[tuple[Namespace, bytes | Rejection]]:
        names = {name: name for name in chosen}
        names |= {name._replace(collection=BUCKETS + name.collection): name for name in chosen}
        ended: set[Namespace] = set()
        for stored, raw in archive_documents(self.path, advance, ended):
            if namespace := names.get(stored):
                yield namespace, checked(raw)
        expected = {name for name, schema in self.collections.items() if "viewOn" not in schema.options}
        require_ended(self.path, expected, set(map(_unbucketed, ended)))


class _Folder(Dump):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._files: dict[Namespace, Path] = {}
        databases = _database_folders(path)
        if databases != [path]:
            self.left_aside += sorted(_dump_files(path, _DATA))
        for folder in databases:
            self._add_database(folder)
        self.files = list(self._files.values())

    def _add_database(self, folder: Path) -> None:
        data = {stem.removeprefix(BUCKETS): file for stem, file in _dump_files(folder, _DATA).items()}
        described = _dump_files(folder, _METADATA)
        for stem in sorted(data.keys() | described.keys()):
            metadata = _read_metadata(described[stem]) if stem in described else _Metadata()
            # A name too long for a file is cut short, and is whole only in the metadata.
            name = metadata.collection_name if "%24" in stem else ""
            namespace = Namespace(folder.resolve().name, name or unquote_plus(stem))
            if not self._add(namespace, metadata) or "viewOn" in (metadata.options or {}):
                continue
            if stem in data:
                self._files[namespace] = data[stem]
            else:
                self.without_data.add(namespace)
                self.warnings.append(f"{described[stem]} has no .bson file, so {namespace} is read as empty.")
            if stem not in described:
                self.warnings.append(
                    f"{data[stem]} has no .metadata.json, so its indexes and options are unknown."
                )

    def _read(
        self, chosen: set[Namespace], advance: Advance
    ) -> Iterator[tuple[Namespace, bytes | Rejection]]:
        for namespace, file in self._files.items():
            if namespace in chosen:
                for _, raw in bson_records(file, advance):
                    yield namespace, raw


def is_servers_own(namespace: Namespace) -> bool:
    """With --dumpDbUsersAndRoles, a database's dump holds its users as `$admin.system.users`."""
    database, collection = namespace
    return database in ("", "config", "local") or collection.startswith(("system.", "$admin.system."))


def is_dump(path: Path) -> bool:
    if path.is_dir():
        return not (path / MANIFEST_NAME).exists() and bool(_database_folders(path) or _archive_in(path))
    return path.is_file() and is_archive(path)


def open_dump(path: Path) -> Dump:
    """An archive, a dump's folder, or one database's folder within it; gzipped or not."""
    if not path.exists():
        raise ShardlabError(f"Cannot read {path}: there is no such file or folder.")
    if not is_dump(path):
        raise ShardlabError(
            f"{path} is not a dump. Name the folder that `mongodump --out` wrote, or the file of "
            "`mongodump --archive`. Unpack a tar or zip file first."
        )
    archive = _archive_in(path) if path.is_dir() else path
    dump = _Archive(archive) if archive else _Folder(path)
    if not dump.collections:
        is_profile = any(name.endswith(".system.profile") for name in dump.left_aside)
        advice = " This one holds a profile, which `workload` and --workload read." * is_profile
        raise ShardlabError(
            f"{path} holds no collections but MongoDB's own. Dump a database of your own.{advice}"
        )
    return dump


def schema_beside(path: Path) -> CollectionSchema | None:
    """The schema that mongodump wrote next to a .bson file, if it is there."""
    stem = path.name.removesuffix(".gz").removesuffix(_DATA).removeprefix(BUCKETS)
    files = (path.with_name(stem + _METADATA + suffix) for suffix in ("", ".gz"))
    return next((_schema(_read_metadata(file)) for file in files if file.is_file()), None)


def _unbucketed(namespace: Namespace) -> Namespace:
    return namespace._replace(collection=namespace.collection.removeprefix(BUCKETS))


def _archive_in(folder: Path) -> Path | None:
    """Given a folder, `mongodump --archive` names the file itself."""
    files = (folder / "archive", folder / "archive.gz")
    return next((file for file in files if file.is_file() and is_archive(file)), None)


def _database_folders(path: Path) -> list[Path]:
    def holds_collections(folder: Path) -> bool:
        return folder.is_dir() and bool(_dump_files(folder, _DATA) or _dump_files(folder, _METADATA))

    if _dump_files(path, _METADATA):
        return [path]
    return sorted(filter(holds_collections, path.glob("*"))) or [path] * holds_collections(path)


def _dump_files(folder: Path, suffix: str) -> dict[str, Path]:
    """By the name before the suffix. macOS adds the files that start with a dot when it copies."""
    files: dict[str, Path] = {}
    for file in (*folder.glob(f"[!.]*{suffix}"), *folder.glob(f"[!.]*{suffix}.gz")):
        stem = file.name.removesuffix(".gz").removesuffix(suffix)
        if stem in files:
            raise ShardlabError(f"{folder} mixes two dumps: {files[stem].name} and {file.name}. Remove one.")
        if file.is_file():
            files[stem] = file
    return files


def _read_metadata(path: Path) -> _Metadata:
    with open_bytes(path) as stream:
        text = stream.read(MAX_DOCUMENT_BYTES + 1)
    if len(text) > MAX_DOCUMENT_BYTES:
        raise UnreadableError(path, None, "it is over 16 MB, which no collection's metadata is")
    try:
        return _parse(text.decode(), str(path))
    except UnicodeError:
        raise UnreadableError(
            path, None, "it is not mongodump's metadata, which is UTF-8. Dump it again"
        ) from None


def _parse(text: str, what: str) -> _Metadata:
    try:
        metadata = msgspec.convert(json_value(text or "{}"), _Metadata)
        bson.encode(msgspec.structs.asdict(metadata))
        msgspec.convert([metadata.options or {}, metadata.indexes or []], tuple[_Options, list[_Index]])
    except (
        ValueError,
        AttributeError,
        OverflowError,
        RecursionError,
        BSONError,
        msgspec.ValidationError,
    ) as error:
        raise ShardlabError(f"{what} is not mongodump's metadata ({error}). Dump it again.") from error
    return metadata


def _schema(metadata: _Metadata) -> CollectionSchema:
    # Before 4.4 each index named its collection, which later servers refuse.
    indexes = [{k: v for k, v in index.items() if k != "ns"} for index in metadata.indexes or []]
    options = {name: value for name, value in (metadata.options or {}).items() if name not in _OLD_OPTIONS}
    return CollectionSchema(options=options, indexes=indexes)
