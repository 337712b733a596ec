"""system.profile as mongodump saves it, as the records that mongoexport would have written."""

from collections.abc import Iterator
from pathlib import Path

import bson
from bson import json_util

from shardlab.data.bson_encoding import DECODING
from shardlab.data.readers.bson_records import bson_records, checked
from shardlab.data.readers.dump_archive import archive_documents, archive_metadata, is_archive
from shardlab.data.readers.records import UnreadableError
from shardlab.progress import Advance
from shardlab.workload.logs.entries import UNREADABLE, Notes

_PROFILE = "system.profile"


def is_dumped(path: Path) -> bool:
    return path.is_file() and (path.name.removesuffix(".gz").endswith(".bson") or is_archive(path))


def dumped_records(path: Path, notes: Notes, advance: Advance) -> Iterator[str]:
    if not is_archive(path):
        documents = (raw for _, raw in bson_records(path, advance))
    elif any(each.collection == _PROFILE for each in archive_metadata(path)):
        found = archive_documents(path, advance, set())
        documents = (checked(raw) for namespace, raw in found if namespace.collection == _PROFILE)
    else:
        raise UnreadableError(path, None, f"it is a dump with no {_PROFILE}, so it holds no operations")
    for raw in documents:
        if isinstance(raw, bytes):
            yield json_util.dumps(bson.decode(raw, DECODING), json_options=json_util.RELAXED_JSON_OPTIONS)
        else:
            notes.skipped[UNREADABLE] += 1
