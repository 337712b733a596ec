"""A server's recording of its traffic, read as each client's commands with their replies. Pure.

Every version frames its records in its own way. All start with their length, name the connection's two
addresses, and end with a wire message. Only that is relied on, so that a new version is read too.
"""

import re
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC
from typing import IO, NamedTuple

from bson.errors import BSONError

from shardlab.audit.wire import HEADER, KINDS, Message
from shardlab.common.connections import Document
from shardlab.workload.logs.entries import MALFORMED

UNREADABLE = (*MALFORMED, BSONError, struct.error, zlib.error)

_ADDRESS = re.compile(rb"(?:\d+\.\d+\.\d+\.\d+|\[[0-9a-f:.]+\]):\d+")
_MAX_FRAME_BYTES = 400
_HELLOS = ("hello", "isMaster", "ismaster")
# A read that succeeded. Its documents are of no use here, and may be many.
_CURSOR = b"\x03cursor\0"
# No recording lasts so many microseconds, and every date has more milliseconds.
_LEAST_DATE = 10**12


class Sender(NamedTuple):
    application: str = ""
    driver: str = ""  # With the libraries that name themselves, as in "nodejs|Mongoose".

    @classmethod
    def of(cls, metadata: Document) -> "Sender":
        """From what a client says of itself when it connects."""
        return cls(*(str(metadata.get(part, {}).get("name", "")) for part in ("application", "driver")))


class Exchange(NamedTuple):
    command: Document  # Empty if it could not be read.
    reply: Document  # Empty if none was asked for, or none came.
    sender: Sender = Sender()
    time: float = 0  # Of the reply, in seconds since 1970.

    @property
    def name(self) -> str:
        return next(iter(self.command), "")

    @property
    def error(self) -> Document | None:
        """Of the whole command, with its `code` and `errmsg`."""
        return None if self.reply.get("ok", 1) else self.reply


@dataclass(frozen=True)
class Recorded:
    """What is known of a recording beside its files."""

    port: int  # The server's own.
    earlier_clients: Mapping[str, Sender]  # By address: those that connected before it began.
    lacks_failures: bool = False  # Whether it leaves out the commands that fail as a whole.


def exchanges_in(files: Iterable[IO[bytes]], recorded: Recorded) -> Iterator[Exchange]:
    """In the order of their replies."""
    senders = {address.encode(): sender for address, sender in recorded.earlier_clients.items()}
    waiting: dict[bytes, Exchange] = {}  # By the client's address. A connection has one request at a time.
    origin: float | None = None  # When the recording's clock showed zero. A reply to hello tells.
    for client, clock, whole in _messages(files, recorded):
        time = (origin or 0) + clock
        try:
            message = Message.read(whole)
            if HEADER.unpack_from(whole)[2]:
                if request := waiting.pop(client, None):
                    is_plain = message.starts_with(_CURSOR) and request.name != "bulkWrite"
                    reply = {"ok": 1} if is_plain else message.document()
                    yield Exchange(request.command, reply, request.sender, time)
                elif origin is None and (now := message.document().get("localTime")):
                    origin = now.replace(tzinfo=UTC).timestamp() - clock
                continue
            command = message.document()
            if next(iter(command)) in _HELLOS:
                if "client" in command:
                    senders[client] = Sender.of(command["client"])
                continue
        except UNREADABLE:
            yield Exchange({}, {}, time=time)
            continue
        if unanswered := waiting.pop(client, None):
            yield unanswered
        request = Exchange(command, {}, senders.get(client, Sender()), time)
        if message.wants_reply:
            waiting[client] = request
        else:
            yield request
    yield from waiting.values()


def _messages(files: Iterable[IO[bytes]], recorded: Recorded) -> Iterator[tuple[bytes, float, bytes]]:
    """Each with its client's address and its time by the recording's clock."""
    own_port, start = b":%d" % recorded.port, 0
    for file in files:
        while len(length := file.read(4)) == 4:
            record = file.read(max(0, int.from_bytes(length, "little") - 4))
            if not _has_message_at(record, start):
                starts = (at for at in range(_MAX_FRAME_BYTES) if _has_message_at(record, at))
                if (found := next(starts, None)) is None:
                    continue  # It only tells that a connection began or ended.
                start = found
            addresses = _ADDRESS.findall(record, 0, start)
            client = next((address for address in addresses if not address.endswith(own_port)), b"")
            yield client, _clock_of(record, start), record[start:]


def _has_message_at(record: bytes, start: int) -> bool:
    if start + HEADER.size > len(record):
        return False
    length, _, _, kind = HEADER.unpack_from(record, start)
    return length == len(record) - start and kind in KINDS


def _clock_of(record: bytes, start: int) -> float:
    """Before the message are its time and its number. Newer versions count from the recording's start."""
    stamp = int.from_bytes(record[max(0, start - 16) : start - 8], "little")
    if stamp < _LEAST_DATE:
        return stamp / 1e6
    return stamp / 1e3 if stamp < 10 * _LEAST_DATE else 0
