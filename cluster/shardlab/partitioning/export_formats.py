"""Raw BSON batches, written as JSON Lines or BSON without ever becoming Python objects."""

import re
import struct
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import bsonjs

from shardlab.errors import ShardlabError
from shardlab.progress import Advance

_length_at = struct.Struct("<i").unpack_from
# A stored field with one of these names reads back from Extended JSON as a typed value.
_TYPE_WRAPPER_NAME = re.compile(
    rb"\$(?:oid|date|number(?:Int|Long|Double|Decimal)|binary|uuid|code|symbol|timestamp|regex"
    rb"|regularExpression|dbPointer|minKey|maxKey|undefined)\x00"
)


class Written(NamedTuple):
    documents: int
    doubtful: int = 0  # Documents that the format holds only with a caveat.


Writer = Callable[[Iterable[bytes], Path, Advance], Written]


def write_bson(batches: Iterable[bytes], path: Path, advance: Advance) -> Written:
    documents = 0
    with path.open("wb") as file:
        for batch in batches:
            file.write(batch)
            documents += (count := _count_documents(batch))
            advance(count)
    return Written(documents)


def write_json_lines(batches: Iterable[bytes], path: Path, advance: Advance) -> Written:
    documents = doubtful = 0
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for batch in batches:
            try:
                lines = [bsonjs.dumps(document, bsonjs.CANONICAL) for document in _split(batch)]
            except ValueError as error:
                raise ShardlabError(
                    "A document cannot be written as JSON, as when a string is not UTF-8. Use --format bson."
                ) from error
            file.write("\n".join(lines) + "\n")
            if _TYPE_WRAPPER_NAME.search(batch):
                doubtful += sum(1 for document in _split(batch) if _TYPE_WRAPPER_NAME.search(document))
            documents += len(lines)
            advance(len(lines))
    return Written(documents, doubtful)


def _split(batch: bytes) -> Iterator[bytes]:
    start, size = 0, len(batch)
    while start < size:
        end = start + _length_at(batch, start)[0]
        yield batch[start:end]
        start = end


def _count_documents(batch: bytes) -> int:
    count, start, size = 0, 0, len(batch)
    while start < size:
        start += _length_at(batch, start)[0]
        count += 1
    return count
