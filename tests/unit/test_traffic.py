"""Reading a recording, whatever its framing and however its messages are packed."""

import io
import struct
import zlib

import bson
import pytest

from shardlab.audit.traffic import Recorded, Sender, exchanges_in

RECORDED = Recorded(27017, {})
HELLO = {"hello": 1, "client": {"application": {"name": "web"}, "driver": {"name": "nodejs|Mongoose"}}}
INSERT, DOCUMENTS = {"insert": "c", "$db": "app"}, [{"a": 1}, {"a": 2}]


def message(content, answers=0, kind=2013):
    return struct.pack("<iiii", 16 + len(content), 7, answers, kind) + content


def sections(body, documents=(), flags=0):
    sequence = b"documents\0" + b"".join(map(bson.encode, documents))
    first = b"\1" + struct.pack("<i", 4 + len(sequence)) + sequence if documents else b""
    return struct.pack("<i", flags) + first + b"\0" + bson.encode(body) + (b"SUM!" if flags & 1 else b"")


def read(*messages, before=b"", after=bytes(16)):
    frame = before + b"127.0.0.1:27017\0" + b"127.0.0.1:50000\0" + after
    records = (struct.pack("<i", 4 + len(frame) + len(whole)) + frame + whole for whole in messages)
    return list(exchanges_in([io.BytesIO(b"".join(records))], RECORDED))


@pytest.mark.parametrize(
    "frame", [{}, {"before": b"\2" + bytes(30)}, {"after": b"more fields\0" + bytes(40)}]
)
def test_a_request_meets_its_reply_and_its_sender_in_any_framing(frame):
    reply = message(sections({"ok": 1, "n": 2}), answers=7)
    request = message(sections(INSERT, DOCUMENTS, flags=1))
    (exchange,) = read(b"", message(sections(HELLO)), reply, request, reply, **frame)
    assert exchange[:3] == (
        INSERT | {"documents": DOCUMENTS},
        {"ok": 1, "n": 2},
        Sender("web", "nodejs|Mongoose"),
    )


@pytest.mark.parametrize("compressor", range(4))
def test_compressed_requests_are_read(compressor):
    cramjam = pytest.importorskip("cramjam")
    content = sections(INSERT)
    packed = [bytes, cramjam.snappy.compress_raw, zlib.compress, cramjam.zstd.compress][compressor](content)
    (exchange,) = read(
        message(struct.pack("<iiB", 2013, len(content), compressor) + bytes(packed), kind=2012)
    )
    assert exchange.command == INSERT


@pytest.mark.parametrize("content", [bytes(9), sections(INSERT)[:-3], b"\0\0\0\0\1\xff\xff\xff\xff"])
def test_a_damaged_request_is_reported_as_unread(content):
    assert [exchange.command for exchange in read(message(content))] == [{}]
