"""MongoDB's wire messages, as its driver specifications define them. Pure."""

import struct
import zlib
from typing import NamedTuple

import bson
from bson import DatetimeConversion

from shardlab.common.connections import Document

# A message's length, its id, the id of the request that it answers, and its kind.
HEADER = struct.Struct("<iiii")
_REPLY, _QUERY, _COMPRESSED, _MESSAGE = 1, 2004, 2012, 2013
KINDS = (_REPLY, _QUERY, _COMPRESSED, _MESSAGE)
_HAS_CHECKSUM, _WANTS_NO_REPLY = 1, 2
_SNAPPY, _ZLIB, _ZSTD = 1, 2, 3
_LENGTH = struct.Struct("<i")
_LENIENT: bson.CodecOptions[Document] = bson.CodecOptions(
    datetime_conversion=DatetimeConversion.DATETIME_AUTO, unicode_decode_error_handler="replace"
)


class Message(NamedTuple):
    kind: int
    content: bytes  # What follows the header, and is no longer compressed.

    @classmethod
    def read(cls, whole: bytes) -> "Message":
        kind = HEADER.unpack_from(whole)[3]
        if kind != _COMPRESSED:
            return cls(kind, whole[HEADER.size :])
        kind, _, compressor = struct.unpack_from("<iiB", whole, HEADER.size)
        return cls(kind, _decompressed(whole[HEADER.size + 9 :], compressor))

    @property
    def wants_reply(self) -> bool:
        """A write with w: 0 does not."""
        return self.kind != _MESSAGE or not self.content[0] & _WANTS_NO_REPLY

    def starts_with(self, field: bytes) -> bool:
        """Whether its document begins so, which is far quicker to tell than to decode it."""
        return self.content.startswith(field, 9)

    def document(self) -> Document:
        """A command with its sequences of documents put in, or a reply."""
        content = self.content
        if self.kind == _QUERY:  # Only a connection's first hello is still sent so.
            return _document_at(content, content.index(b"\0", 4) + 9)
        if self.kind == _REPLY:
            return _document_at(content, 20)
        body: Document = {}
        sequences: Document = {}
        position, end = 4, len(content) - (4 if content[0] & _HAS_CHECKSUM else 0)
        while position < end:
            is_sequence, start = content[position], position + 1
            position = start + _LENGTH.unpack_from(content, start)[0]
            if position <= start:
                raise ValueError("A section of the message has no length")
            if is_sequence:
                name, _, documents = content[start + 4 : position].partition(b"\0")
                sequences[name.decode()] = bson.decode_all(documents, _LENIENT)
            else:
                body = bson.decode(content[start:position], _LENIENT)
        body.update(sequences)
        return body


def _document_at(content: bytes, start: int) -> Document:
    return bson.decode(content[start : start + _LENGTH.unpack_from(content, start)[0]], _LENIENT)


def _decompressed(data: bytes, compressor: int) -> bytes:
    if compressor in (_SNAPPY, _ZSTD):
        import cramjam

        decompress = cramjam.snappy.decompress_raw if compressor == _SNAPPY else cramjam.zstd.decompress
        return bytes(decompress(data))
    return zlib.decompress(data) if compressor == _ZLIB else data
