"""The examples that are kept of all shapes and transactions, within one limit of memory."""

from collections.abc import Callable
from random import Random

from msgspec import json
from msgspec.structs import replace

from shardlab.common.reservoir import Reservoir
from shardlab.workload.logs.entries import MALFORMED, Entry
from shardlab.workload.operation import Operation

_MOST_EXAMPLES = 1_000  # Of one shape, or one kind of transaction.
_MAX_BYTES = 60 * 2**20  # Once they are unpacked.
_BULK = ("lsid", "$clusterTime", "$client", "shardVersion", "databaseVersion")
_OF_ANY = ("let", "comment")
_OF_TRANSACTION = (*_OF_ANY, "lsid", "txnNumber", "autocommit", "startTransaction", "readConcern")
_DECODER = json.Decoder(Entry)


class Examples:
    """As JSON, they take less room."""

    def __init__(self) -> None:
        self._random = Random(0)
        self._samples: dict[Reservoir[bytes], None] = {}
        self._bytes = 0

    def sample(self) -> Reservoir[bytes]:
        sample = Reservoir[bytes](_MOST_EXAMPLES, self._random)
        self._samples[sample] = None
        return sample

    def merge(self, sample: Reservoir[bytes], other: Reservoir[bytes]) -> None:
        sample.merge(other)
        del self._samples[other]

    def keep(self, sample: Reservoir[bytes], example: bytes) -> None:
        """Once the sample admits it."""
        self._bytes += unpacked_size(example) - unpacked_size(sample.keep(example) or b"")
        if self._bytes > _MAX_BYTES:
            self._thin_out()

    def _thin_out(self) -> None:
        """Halve the largest samples. One that is down to a single example is no longer counted."""
        sizes = [(_size(sample), sample) for sample in self._samples if len(sample) > 1]
        self._bytes = sum(size for size, _ in sizes)
        for size, sample in sorted(sizes, key=lambda pair: -pair[0]):
            if self._bytes > _MAX_BYTES * 0.75:
                sample.shrink(len(sample) // 2)
                self._bytes -= size - _size(sample)


def packed(entry: Entry) -> bytes:
    """On one line, and without the bulk that no operation is made from."""
    command = entry.command.copy()
    for name in _BULK:
        command.pop(name, None)
    if type(command.get("documents")) is list:
        command["documents"] = command["documents"][:1]
    parts = _OF_TRANSACTION if "autocommit" in entry.envelope else _OF_ANY
    envelope = {name: entry.envelope[name] for name in parts if name in entry.envelope}
    return json.encode(replace(entry, command=command, envelope=envelope, copies=None, effort=None))


def unpacked(lines: bytes, name_for: Callable[[str], str]) -> list[Operation]:
    try:
        entries = _DECODER.decode_lines(lines)
        return [replace(entry, collection=name_for(entry.collection)).operation() for entry in entries]
    except MALFORMED:  # Its outline was sound, so one of its values is not.
        return []


def unpacked_size(example: bytes) -> int:
    """Roughly. As Python's objects, each value and each document takes far more than its text."""
    return len(example) + 60 * example.count(b",") + 200 * example.count(b"{")


def _size(sample: Reservoir[bytes]) -> int:
    return sum(map(unpacked_size, sample.items()))
