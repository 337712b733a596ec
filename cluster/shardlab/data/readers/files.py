"""Users' data files, as documents."""

from collections.abc import Iterator
from pathlib import Path

import bson

from shardlab.common.connections import Document
from shardlab.data.bson_encoding import DECODING
from shardlab.data.export_manifest import check_exported_file, read_manifest, whole_export_files
from shardlab.data.readers.bson_records import bson_records
from shardlab.data.readers.csv.columns import CsvColumn
from shardlab.data.readers.csv.layout import find_layout
from shardlab.data.readers.csv.records import Table
from shardlab.data.readers.dumps import is_dump, schema_beside
from shardlab.data.readers.json_records import json_records
from shardlab.data.readers.records import (
    Format,
    ReadOptions,
    Record,
    Rejection,
    UnreadableError,
    check_encoding,
    place,
)
from shardlab.errors import ShardlabError
from shardlab.progress import SILENT, Advance, Progress
from shardlab.sharding.catalog import BUCKETS

_FORMATS: dict[str, Format] = {
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".bson": "bson",
}
_MOST_COLUMNS_NAMED = 50


class DataFile:
    """One file, which can be read any number of times. Opening a table surveys all of it."""

    def __init__(self, path: Path, options: ReadOptions, progress: Progress) -> None:
        self.path = path
        self.size = path.stat().st_size
        self.format = options.format or _format_of(path)
        self._encoding = options.encoding
        self._table: Table | None = None
        if self.format not in ("csv", "tsv"):
            refuse_table_options(path, options)
            if self.format == "json":
                with progress.bar(f"Checking the encoding of {path.name}", self.size, "bytes") as advance:
                    check_encoding(path, options.encoding, advance)
        elif layout := find_layout(path, options, "\t" if self.format == "tsv" else ","):
            with progress.bar(f"Choosing column types for {path.name}", self.size, "bytes") as advance:
                self._table = Table(layout, advance)
        self.columns: list[CsvColumn] = self._table.columns if self._table else []
        self.warnings: list[str] = self._table.warnings if self._table else []

    def records(self, advance: Advance = lambda amount: None) -> Iterator[Record]:
        if self.format == "json":
            return json_records(self.path, self._encoding, advance)
        if self.format == "bson":
            return bson_records(self.path, advance)
        return self._table.records(advance) if self._table else iter(())


def open_data(path: Path, options: ReadOptions, progress: Progress) -> list[DataFile]:
    """The file at `path`, or every file of the export there."""
    if is_dump(path):
        raise ShardlabError(f"{path} is a whole dump. Name one collection's .bson file instead.")
    if path.is_dir():
        paths = whole_export_files(path)
    elif path.is_file():
        check_exported_file(path)
        if _holds_buckets(path):
            raise ShardlabError(
                f"{path} holds a time series packed in buckets, not its measurements. "
                "Load the dump's folder, or export the collection with mongoexport."
            )
        paths = [path]
    elif path.exists():
        raise ShardlabError(f"{path} is a pipe or a device, which can be read only once. Save it as a file.")
    else:
        raise ShardlabError(f"Cannot read {path}: there is no such file.")
    files = [DataFile(file, options, progress) for file in paths]
    # Only a manifest can vouch that having no records is not the mark of a failed export.
    if not _is_exported(path):
        _check_first_record(files[0])
    for file in files:
        for warning in file.warnings:
            progress.warn(warning)
    return files


def _holds_buckets(path: Path) -> bool:
    """From 9.0 on, a time series' buckets have its own name, so only the metadata beside them tells."""
    schema = schema_beside(path) if ".bson" in path.suffixes else None
    return path.name.startswith(BUCKETS) or bool(schema and schema.time_field)


def _check_first_record(file: DataFile) -> None:
    records = file.records()
    first = next(records, None)
    if first is None:
        raise ShardlabError(f"{file.path} holds no records.")
    _, raw = first
    if file.format == "json" and not isinstance(raw, Rejection) and _has_ended(records):
        file.warnings += _wrapped_records(file.path, bson.decode(raw, DECODING))


def _has_ended(records: Iterator[Record]) -> bool:
    try:
        return next(records, None) is None
    except UnreadableError:
        return False  # The real read reports it, in its place among the records.


def _wrapped_records(path: Path, only: Document) -> Iterator[str]:
    """Warnings about {"data": [...]}, as web services answer. It may truly be one document."""
    for name, value in only.items():
        if isinstance(value, list) and len(value) > 1 and all(isinstance(item, dict) for item in value):
            yield (
                f"{path} is read as one document, whose field {name!r} holds {len(value):,} objects. "
                "If those are the records, save that array alone."
            )


def _is_exported(path: Path) -> bool:
    return path.is_dir() or (path.name.startswith("part-") and read_manifest(path.parent) is not None)


def read_documents(
    path: Path, options: ReadOptions | None = None, progress: Progress = SILENT
) -> Iterator[Document]:
    """Stream the documents in order, with dates in UTC. A bad record raises ShardlabError, naming its line.

    Pass `progress`: it is told the CSV columns' types, and warned of those in doubt.
    """
    for file in open_data(path, options or ReadOptions(), progress):
        if file.columns:
            progress.say(f"Column types: {_types(file.columns)}. To change one: --type COLUMN=TYPE")
        for number, (line, raw) in enumerate(file.records(), 1):
            if isinstance(raw, Rejection):
                raise ShardlabError(f"{file.path}, {place(line, number)}: {raw.reason}.")
            yield bson.decode(raw, DECODING)


def _types(columns: list[CsvColumn]) -> str:
    named = ", ".join(f"{column.name}={column.type}" for column in columns[:_MOST_COLUMNS_NAMED])
    return f"{named}, …" if len(columns) > _MOST_COLUMNS_NAMED else named


def _format_of(path: Path) -> Format:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in _FORMATS:
        raise ShardlabError(
            f"{path} is not named as a file that shardlab reads: {', '.join(_FORMATS)}, or one of them "
            "with .gz. Convert or rename it, or give its --format."
        )
    return _FORMATS[suffix]


def refuse_table_options(path: Path, options: ReadOptions) -> None:
    if options != ReadOptions(format=options.format, encoding=options.encoding):
        raise ShardlabError(
            f"{path} carries its own types and layout. --type, --dates, --decimal, --separator, "
            "--header-line and --literal-quotes are for CSV and TSV."
        )
