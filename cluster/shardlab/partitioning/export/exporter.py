"""Exporting a plan's partitions to a folder, which is marked whole only once it is."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from shardlab.common.connections import Document, Documents, ShardConnector
from shardlab.data.export_manifest import (
    MANIFEST_NAME,
    PARTIAL_SUFFIX,
    ExportedFile,
    ExportFormat,
    Manifest,
    read_manifest,
    write_manifest,
)
from shardlab.errors import ShardlabError
from shardlab.partitioning.export.formats import Writer, Written, write_bson, write_json_lines
from shardlab.partitioning.export.workers import ExportJob, Workers
from shardlab.partitioning.partitions import Partitioner
from shardlab.partitioning.planning.planner import make_plan
from shardlab.partitioning.planning.survey import Survey, survey_collection
from shardlab.partitioning.settings import PartitionSettings
from shardlab.progress import SILENT, Progress

_LOCK_NAME = "_export.lock"
_UNFINISHED_PART = re.compile(rf"part-\d+\.(jsonl|bson|parquet){re.escape(PARTIAL_SUFFIX)}")


class ExportResult(msgspec.Struct, frozen=True):
    collection: str
    out: str
    format: ExportFormat
    partitioner: Partitioner
    partitions: int
    workers: int
    documents: int
    bytes: int
    seconds: float
    notes: list[str]
    files: tuple[ExportedFile, ...]


def check_destination(folder: Path, format: ExportFormat) -> None:
    """Only a new folder, an empty one or an interrupted export may be written to."""
    if format == "parquet" and find_spec("pyarrow") is None:
        raise ShardlabError("Parquet needs pyarrow. Install it with: pip install 'shardlab[parquet]'")
    if not folder.exists():
        return
    if not folder.is_dir():
        raise ShardlabError(f"{folder} is a file, and an export is a folder of files. Name a new folder.")
    manifest = read_manifest(folder)
    if manifest and manifest.complete:
        raise ShardlabError(f"{folder} already holds a whole export. Name a new folder, or delete that one.")
    for path in folder.iterdir():
        if not _is_left_by_export(path, manifest):
            raise ShardlabError(f"{folder} is not empty: it holds {path.name}. Name a new or empty folder.")


def _is_left_by_export(path: Path, manifest: Manifest | None) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    size = path.stat().st_size
    if path.name == _LOCK_NAME:
        return not size
    if path.name == MANIFEST_NAME + PARTIAL_SUFFIX:
        with suppress(msgspec.DecodeError):
            return not size or msgspec.json.decode(path.read_bytes(), type=Manifest) is not None
    if manifest is None:
        return False
    is_listed = any((file.name, file.bytes) == (path.name, size) for file in manifest.files)
    return is_listed or path.name == MANIFEST_NAME or _UNFINISHED_PART.fullmatch(path.name) is not None


def export_collection(
    collection: Documents,
    settings: PartitionSettings,
    query: Document | None,
    *,
    folder: Path,
    format: ExportFormat,
    workers: Workers,
    shard_connector: ShardConnector | None = None,
    progress: Progress = SILENT,
) -> ExportResult:
    started = time.perf_counter()
    survey = survey_collection(collection, query)
    if survey.kind is None:
        raise ShardlabError(f"There is no collection {survey.namespace} to export. Check --collection.")
    plan = make_plan(collection, settings, query, shard_connector)
    writer = _writer(survey, format)
    jobs = [
        ExportJob(survey.namespace, part, folder / f"part-{part.index:05}.{format}{PARTIAL_SUFFIX}", writer)
        for part in plan.partitions
    ]
    total = survey.count if survey.kind == "collection" and not query else None
    manifest = Manifest(complete=False, collection=plan.collection, format=format)
    with _claimed(folder, manifest), progress.bar(f"Exporting {plan.collection}", total) as advance:
        written = workers.run(jobs, advance)
        files = _kept_files(jobs, written)
        _publish(folder, msgspec.structs.replace(manifest, files=files))
    notes = list(plan.notes)
    if rescued := sum(part.rescued for part in written):
        notes.append(
            f"{rescued:,} of the documents have a value that does not fit the inferred schema. "
            "It is in the column _rescued."
        )
    return ExportResult(
        collection=plan.collection,
        out=str(folder),
        format=format,
        partitioner=plan.partitioner,
        partitions=len(jobs),
        workers=min(workers.count, len(jobs)),
        documents=sum(file.documents for file in files),
        bytes=sum(file.bytes for file in files),
        seconds=round(time.perf_counter() - started, 3),
        notes=notes,
        files=files,
    )


def _writer(survey: Survey, format: ExportFormat) -> Writer:
    if format != "parquet":
        return write_bson if format == "bson" else write_json_lines
    from shardlab.partitioning.arrow.schema import infer_schema, sample_documents, with_rescue_column
    from shardlab.partitioning.export.parquet import write_parquet

    return partial(write_parquet, with_rescue_column(infer_schema(sample_documents(survey))))


@contextmanager
def _claimed(folder: Path, incomplete: Manifest) -> Iterator[None]:
    """Keep other exports out, mark the folder incomplete and clear what an interrupted export left."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK_NAME).acquire(blocking=False)
    except Timeout:
        raise ShardlabError(f"Another export is writing to {folder}. Name a different folder.") from None
    with lock:
        try:
            check_destination(folder, incomplete.format)
            for path in folder.glob("part-*"):
                path.unlink()
            write_manifest(folder, incomplete)
            yield
        finally:
            (folder / _LOCK_NAME).unlink(missing_ok=True)


def _kept_files(jobs: list[ExportJob], written: list[Written]) -> tuple[ExportedFile, ...]:
    """Empty ones go, unless there would be none left."""
    nothing = not any(part.documents for part in written)
    files: list[ExportedFile] = []
    for job, part in zip(jobs, written, strict=True):
        if part.documents or (nothing and not files):
            files.append(ExportedFile(job.path.stem, part.documents, job.path.stat().st_size))
        else:
            job.path.unlink()
    return tuple(files)


def _publish(folder: Path, manifest: Manifest) -> None:
    """Give the files their real names. Listing them first lets a later export know them as its own."""
    if taken := [file.name for file in manifest.files if os.path.lexists(folder / file.name)]:
        raise ShardlabError(f"{taken[0]} was put in {folder} meanwhile. Move it, and export again.")
    write_manifest(folder, manifest)
    for file in manifest.files:
        (folder / (file.name + PARTIAL_SUFFIX)).rename(folder / file.name)
    write_manifest(folder, msgspec.structs.replace(manifest, complete=True))
