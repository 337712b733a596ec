"""system.profile as mongodump saves it, as the records that mongoexport would have written."""

from collections.abc import Iterator
from pathlib import Path

import bson
from bson import json_util
from bson.errors import InvalidBSON

from shardlab.data.bson_encoding import DECODING
from shardlab.data.readers.bson_records import bson_records, checked
from shardlab.data.readers.dump_archive import archive_documents, archive_metadata, is_archive
from shardlab.data.readers.records import UnreadableError
from shardlab.progress import Advance
from shardlab.workload.logs.entries import NOT_UTF_8, UNREADABLE, Notes

_PROFILE = "system.profile"
_STRICT = DECODING.with_options(unicode_decode_error_handler="strict")


def is_dumped(path: Path) -> bool:
    return path.is_file() and (path.name.removesuffix(".gz").endswith(".bson") or is_archive(path))


def dumped_records(path: Path, notes: Notes, advance: Advance) -> Iterator[str]:
    if not is_archive(path):
        documents = (raw for _, raw in bson_records(path, advance))
    elif any(metadata.collection == _PROFILE for metadata in archive_metadata(path)):
        found = archive_documents(path, advance, set())
        documents = (checked(raw) for namespace, raw in found if namespace.collection == _PROFILE)
    else:
        raise UnreadableError(path, None, f"it is a dump with no {_PROFILE}, so it holds no operations")
    for raw in documents:
        if isinstance(raw, bytes):
            try:
                yield json_util.dumps(bson.decode(raw, _STRICT), json_options=json_util.RELAXED_JSON_OPTIONS)
            except InvalidBSON:
                notes.skipped[NOT_UTF_8] += 1
        else:
            notes.skipped[UNREADABLE] += 1
