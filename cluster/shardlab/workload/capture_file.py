"""The file that `capture` writes: a zip archive of a manifest, the servers' log lines, and documents."""

import io
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Annotated, Any

import bson
import msgspec
from bson.errors import BSONError
from msgspec import Meta, Struct

from shardlab.common.connections import Document
from shardlab.common.output_files import FileKind, written_whole
from shardlab.data.bson_encoding import DECODING
from shardlab.errors import ShardlabError
from shardlab.keys.schema import CollectionSchema
from shardlab.sharding.plan_file import Together
from shardlab.sharding.whereabouts import Whereabouts
from shardlab.workload.logs.records import MAX_RECORD_CHARACTERS

FORMAT = 1
_MANIFEST = "shardlab-capture.bson"
_MAX_MANIFEST_BYTES = 64 * 2**20
_OWNER_ONLY = 0o600
_DAMAGED = (zipfile.BadZipFile, zlib.error, BSONError, KeyError, ValueError, EOFError, NotImplementedError)

_Amount = Annotated[int, Meta(ge=0)]


class CapturedCollection(Struct, kw_only=True):
    name: str  # DATABASE.COLLECTION
    schema: CollectionSchema
    documents: _Amount = 0
    bytes: _Amount = 0
    buckets: int | None = None  # Of a time series.
    key: Document | None = None  # Its present shard key.
    repeats_ids: bool = False  # Whether one _id is on several shards.
    is_in_stored_order: bool = False  # Whether the sample keeps the order of the server's storage.
    sample: str | None = None  # The member of the archive that holds a fair sample of its documents.
    touched: str | None = None  # The member that holds documents that the operations looked for.


class CapturedOperations(Struct, kw_only=True):
    logs: dict[str, str] = {}  # By server, the member of the archive that holds its log lines.
    seconds: Annotated[float, Meta(ge=0)] = 0  # The time that the lines stand for: all windows together.
    transactions: _Amount = 0  # Those that ended in a window.
    whole_transactions: _Amount = 0  # Those of them that also began in it.
    has_all_servers: bool = False


class CaptureManifest(Struct, kw_only=True):
    format: int = FORMAT
    version: tuple[int, int]  # MongoDB's.
    collections: list[CapturedCollection]
    together: list[Together] = []
    whereabouts: Whereabouts = Whereabouts()
    operations: CapturedOperations
    lacking: list[str] = []  # Sentences on what could not be taken.


def is_capture(path: Path) -> bool:
    if path.is_file():
        with suppress(OSError, *_DAMAGED), zipfile.ZipFile(path) as archive:
            return _MANIFEST in archive.namelist()
    return False


CAPTURE = FileKind("capture", is_untouched=is_capture)


class CaptureFile:
    """Reads one. Its members are streamed, so their size costs no memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.exists():
            raise ShardlabError(f"There is no file {path}.")
        if not is_capture(path):
            raise ShardlabError(
                f"{path} is not a whole file of `capture`. Give a dump with --dump, "
                "and a log with --workload."
            )
        with self._member(_MANIFEST) as member:
            fields = bson.decode(member.read(_MAX_MANIFEST_BYTES), DECODING)
            if fields["format"] != FORMAT:
                raise ShardlabError(
                    f"{path} is a capture of format {fields['format']}, and this shardlab reads format "
                    f"{FORMAT}. Upgrade shardlab."
                )
            self.manifest = msgspec.convert(fields, CaptureManifest)

    def lines(self, name: str) -> Iterator[str]:
        with self._member(name) as member, io.TextIOWrapper(member, "utf-8", newline="\n") as text:
            while line := text.readline(MAX_RECORD_CHARACTERS):
                yield line

    def documents(self, name: str | None) -> Iterator[Document]:
        if name:
            with self._member(name) as member:
                yield from bson.decode_file_iter(member, DECODING)

    @contextmanager
    def _member(self, name: str) -> Iterator[IO[bytes]]:
        try:
            with zipfile.ZipFile(self.path) as archive, archive.open(name) as member:
                yield member
        except _DAMAGED as error:
            raise ShardlabError(
                f"{self.path} is damaged ({error}). Copy it again, or capture again."
            ) from error


class CaptureWriter:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive

    def add(self, suffix: str, content: Iterable[bytes]) -> str:
        """Returns the new member's name, for the manifest."""
        name = f"{len(self._archive.namelist())}{suffix}"
        with self._archive.open(name, "w", force_zip64=True) as member:
            member.writelines(content)
        return name

    def finish(self, manifest: CaptureManifest) -> None:
        self._archive.writestr(_MANIFEST, bson.encode(_as_document(manifest)))


@contextmanager
def writing_capture(path: Path) -> Iterator[CaptureWriter]:
    """The file appears only if the block ends well, and only its owner may read it."""
    with written_whole(path, _OWNER_ONLY) as file:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            yield CaptureWriter(archive)
        if path.exists():  # The new file takes the permissions of the one that it replaces.
            path.chmod(_OWNER_ONLY)


def _as_document(value: Any) -> Any:
    """Unlike msgspec's own conversion, this leaves BSON's types as they are."""
    if isinstance(value, Struct):
        return {
            field.encode_name: _as_document(getattr(value, field.name))
            for field in msgspec.structs.fields(value)
        }
    return [_as_document(item) for item in value] if isinstance(value, list) else value
