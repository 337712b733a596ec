"""The file that `mongodump --archive` writes.

After a magic number come blocks of BSON documents, each block ended by four 0xff bytes. The first block
describes the collections. Each later one starts by naming a collection, and holds some of its documents.
"""

import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import BinaryIO, TypeVar

import bson
import msgspec
from bson.errors import InvalidBSON

from shardlab.common.connections import Namespace
from shardlab.data.bson_encoding import DECODING
from shardlab.data.readers.bson_records import SAVED_AS_TEXT, read_document
from shardlab.data.readers.records import UnreadableError, open_bytes
from shardlab.progress import Advance

MAX_COLLECTIONS = 100_000
_MAX_PRELUDE_BYTES = 2**26
MAGIC = b"\x6d\xe2\x99\x81"
# After a byte-order mark, the first byte of an archive or of gzip, and soon a zero, which no text has.
_AS_TEXT = re.compile(rb"\xff\xfe[m\x1f]\0(?:..){1,9}?\0\0|\xef\xbb\xbf[m\x1f].{1,16}?\0", re.DOTALL)
END_OF_BLOCK = b"\xff" * 4


class _Description(msgspec.Struct):
    db: str
    collection: str
    metadata: str = ""


class _BlockHeader(msgspec.Struct):
    db: str
    collection: str
    EOF: bool = False
    CRC: int = 0


_Part = TypeVar("_Part", _Description, _BlockHeader)


def is_archive(path: Path) -> bool:
    with open_bytes(path) as stream:
        head = stream.read(64)
    if _AS_TEXT.match(head):
        raise UnreadableError(path, None, SAVED_AS_TEXT)
    return head.startswith(MAGIC)


def archive_metadata(path: Path) -> dict[Namespace, str]:
    """The text that a folder would have in each collection's .metadata.json."""
    found: dict[Namespace, str] = {}
    size = 0
    with open_bytes(path) as stream:
        documents = _documents(stream, path)
        next(documents, None)  # The tool's and the server's versions.
        for raw in documents:
            if raw is None:
                return found
            described = _decode(raw, _Description, path)
            found[Namespace(described.db, described.collection)] = described.metadata
            if (size := size + len(raw)) > _MAX_PRELUDE_BYTES or len(found) > MAX_COLLECTIONS:
                limit = f"{MAX_COLLECTIONS:,} collections or 64 MB of their descriptions"
                raise UnreadableError(path, None, f"it has over {limit}. Dump one database at a time")
    raise _cut_short(path, "its list of collections")


def archive_documents(
    path: Path, advance: Advance, ended: set[Namespace]
) -> Iterator[tuple[Namespace, bytes]]:
    """Every document, under its name on the server. `ended` gains each collection that was read whole."""
    from fastcrc import crc64

    checksums: dict[Namespace, int] = {}
    with open_bytes(path, advance) as stream:
        documents = _documents(stream, path)
        for _ in iter(lambda: next(documents, None), None):
            pass
        for first in documents:
            header = _decode(first or b"", _BlockHeader, path)
            namespace = Namespace(header.db, header.collection)
            checksum = checksums.pop(namespace, 0)
            for raw in documents:
                if raw is None:
                    break
                checksum = crc64.xz(raw, checksum)
                yield namespace, raw
            if not header.EOF:
                checksums[namespace] = checksum
            elif header.CRC % 2**64 in (0, checksum):  # Early versions wrote none.
                ended.add(namespace)
            else:
                reason = f"{namespace} does not match its checksum. Dump or copy the archive again"
                raise UnreadableError(path, None, reason)
            if len(checksums) + len(ended) > MAX_COLLECTIONS:
                raise UnreadableError(path, None, f"it has over {MAX_COLLECTIONS:,} collections")
    if checksums:
        raise _cut_short(path, min(checksums))


def require_ended(path: Path, expected: set[Namespace], ended: set[Namespace]) -> None:
    if missing := expected - ended:
        raise _cut_short(path, min(missing))


def _cut_short(path: Path, what: object) -> UnreadableError:
    return UnreadableError(path, None, f"it is cut short before the end of {what}. Dump or copy it again")


def _documents(stream: BinaryIO, path: Path) -> Iterator[bytes | None]:
    """None stands for the end of a block."""
    stream.read(len(MAGIC))
    for number in count(1):
        if not (prefix := stream.read(4)):
            return
        yield None if prefix == END_OF_BLOCK else read_document(stream, prefix, path, number)


def _decode(raw: bytes, kind: type[_Part], path: Path) -> _Part:
    try:
        fields = bson.decode(raw, DECODING)
        return msgspec.convert(fields | ({"CRC": int(fields["CRC"])} if "CRC" in fields else {}), kind)
    except (
        InvalidBSON,
        RecursionError,
        TypeError,
        ValueError,
        OverflowError,
        msgspec.ValidationError,
    ) as error:
        raise UnreadableError(path, None, f"it is damaged ({error}). Dump or copy it again") from error
