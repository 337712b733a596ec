"""Files of BSON documents end to end, as mongodump writes them. The bytes pass through untouched."""

from codecs import BOM_UTF16_LE
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import BinaryIO

import bson
from bson.errors import InvalidBSON

from shardlab.data.bson_encoding import DECODING, MAX_DOCUMENT_BYTES, too_large, within_limits
from shardlab.data.readers.records import Record, Rejection, UnreadableError, open_bytes
from shardlab.progress import Advance

SAVED_AS_TEXT = (
    "a shell has saved this dump as text, as PowerShell's > does with UTF-16, and its bytes cannot be "
    "recovered. Dump it again with --archive=FILE or --out=FOLDER, and no > or |"
)
_EMPTY_DOCUMENT_BYTES = 5
_MAX_CREDIBLE_BYTES = 4 * MAX_DOCUMENT_BYTES


def bson_records(path: Path, advance: Advance) -> Iterator[Record]:
    with open_bytes(path, advance) as stream:
        # The last two bytes of a size are zero, and each has become two.
        if (head := stream.peek(10)).startswith(BOM_UTF16_LE) and head[7:10] == bytes(3):
            raise UnreadableError(path, None, SAVED_AS_TEXT)
        for number in count(1):
            if not (prefix := stream.read(4)):
                return
            yield None, checked(read_document(stream, prefix, path, number))


def read_document(stream: BinaryIO, prefix: bytes, path: Path, number: int) -> bytes:
    """The document whose first four bytes, its size, were just read."""
    size = int.from_bytes(prefix, "little")
    if len(prefix) == 4 and not _EMPTY_DOCUMENT_BYTES <= size <= _MAX_CREDIBLE_BYTES:
        reason = f"record {number} is not BSON: the file is damaged, or is in another format"
        raise UnreadableError(path, None, reason)
    if len(prefix) < 4 or len(raw := prefix + stream.read(size - 4)) < size or raw[-1]:
        raise UnreadableError(path, None, f"record {number} is cut short. Dump or copy the file again")
    return raw


def checked(raw: bytes) -> bytes | Rejection:
    if len(raw) > MAX_DOCUMENT_BYTES:
        return too_large(len(raw))
    try:
        bson.decode(raw, DECODING)
    except (InvalidBSON, RecursionError) as error:
        return Rejection(f"not valid BSON: {error}")
    return within_limits(raw)
