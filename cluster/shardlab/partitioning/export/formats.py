"""Raw BSON batches, written as JSON Lines or BSON without ever becoming Python objects."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import bson
import bsonjs

from shardlab.common.extended_json import short_text
from shardlab.data.bson_encoding import DECODING
from shardlab.data.readers.json_records import json_document
from shardlab.errors import ShardlabError
from shardlab.partitioning.raw_cursor import Batch
from shardlab.progress import Advance

# A stored field with one of these names reads back from Extended JSON as a typed value.
_TYPE_WRAPPER_NAME = re.compile(
    rb"\$(?:oid|date|number(?:Int|Long|Double|Decimal)|binary|uuid|code|symbol|timestamp|regex"
    rb"|regularExpression|dbPointer|minKey|maxKey|undefined)\x00"
)


class Written(NamedTuple):
    documents: int
    rescued: int = 0  # Documents with a value that does not fit Parquet's schema.


Writer = Callable[[Iterable[Batch], Path, Advance], Written]


def write_bson(batches: Iterable[Batch], path: Path, advance: Advance) -> Written:
    documents = 0
    with path.open("wb") as file:
        for batch in batches:
            file.write(b"".join(batch))
            documents += len(batch)
            advance(len(batch))
    return Written(documents)


def write_json_lines(batches: Iterable[Batch], path: Path, advance: Advance) -> Written:
    documents = 0
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for batch in batches:
            try:
                lines = [bsonjs.dumps(bytes(document), bsonjs.CANONICAL) for document in batch]
            except ValueError as error:
                raise ShardlabError(
                    "A document cannot be written as JSON, as when a string is not UTF-8. Use --format bson."
                ) from error
            if _TYPE_WRAPPER_NAME.search(b"".join(batch)):
                _check_that_they_read_back(batch, lines)
            file.write("\n".join(lines) + "\n")
            documents += len(lines)
            advance(len(lines))
    return Written(documents)


def _check_that_they_read_back(batch: Batch, lines: list[str]) -> None:
    """The pattern also finds harmless text, such as "$date" as a value, so the reader of `load` decides."""
    for document, line in zip(batch, lines, strict=True):
        if not (name := _TYPE_WRAPPER_NAME.search(document)):
            continue
        if json_document(line) != document:
            identity = short_text(bson.decode(document, DECODING).get("_id"))
            raise ShardlabError(
                f"The document with _id {identity} has a field named like a type of Extended JSON, such as "
                f"{name[0][:-1].decode()}, so it would not load back from JSON. Use --format bson."
            )
