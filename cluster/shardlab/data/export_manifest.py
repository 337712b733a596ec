"""How a whole export is told from an interrupted or damaged one.

An export writes its manifest first, marked incomplete, and marks it complete last of all.
"""

from pathlib import Path
from typing import Literal

import msgspec

from shardlab.errors import ShardlabError

MANIFEST_NAME = "_manifest.json"  # Parquet readers skip names that start with an underscore.
MANIFEST_VERSION = 1
PARTIAL_SUFFIX = ".partial"  # Every data file has it until all of them are written.

ExportFormat = Literal["jsonl", "bson", "parquet"]


class ExportedFile(msgspec.Struct, frozen=True):
    name: str
    documents: int
    bytes: int


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    version: int = MANIFEST_VERSION
    complete: bool
    collection: str
    format: ExportFormat
    files: tuple[ExportedFile, ...] = ()


class _Versioned(msgspec.Struct):
    version: int


def write_manifest(folder: Path, manifest: Manifest) -> None:
    draft = folder / (MANIFEST_NAME + PARTIAL_SUFFIX)
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
    draft.replace(folder / MANIFEST_NAME)


def read_manifest(folder: Path) -> Manifest | None:
    """The folder's manifest, complete or not; None if it has none."""
    path = folder / MANIFEST_NAME
    if not path.is_file():
        return None
    text = path.read_bytes()
    try:
        version = msgspec.json.decode(text, type=_Versioned).version
        if version != MANIFEST_VERSION:
            raise ShardlabError(
                f"{path} has format version {version}, and this shardlab reads version {MANIFEST_VERSION}. "
                "Upgrade shardlab."
            )
        return msgspec.json.decode(text, type=Manifest)
    except msgspec.DecodeError as error:
        raise ShardlabError(f"{path} is not an export's manifest: {error}. Export again.") from error


def whole_export_files(folder: Path) -> list[Path]:
    """The data files of the export in `folder`, in order. Refuses anything but a whole export."""
    manifest = read_manifest(folder)
    if manifest is None:
        raise ShardlabError(f"{folder} is not an export: it has no {MANIFEST_NAME}. Name a file instead.")
    _refuse_incomplete(folder, manifest)
    if manifest.format == "parquet":
        raise ShardlabError(
            f"{folder} holds Parquet, which is not read back. Export as jsonl or bson instead."
        )
    return [_intact(folder, file) for file in manifest.files]


def check_exported_file(path: Path) -> None:
    """Refuse one file of an interrupted or damaged export. Any other file passes."""
    if not path.name.startswith("part-") or (manifest := read_manifest(path.parent)) is None:
        return
    _refuse_incomplete(path.parent, manifest)
    for file in manifest.files:
        if file.name == path.name:
            _intact(path.parent, file)


def _refuse_incomplete(folder: Path, manifest: Manifest) -> None:
    if not manifest.complete:
        raise ShardlabError(
            f"The export in {folder} was interrupted or is still running, so it lacks documents. "
            "Export again, or wait for it to finish."
        )


def _intact(folder: Path, file: ExportedFile) -> Path:
    path = folder / file.name
    if path.name != file.name or not path.is_file() or path.stat().st_size != file.bytes:
        raise ShardlabError(
            f"The export in {folder} is damaged: {file.name} is missing or is not the {file.bytes:,} bytes "
            "that were written. Copy or export it again."
        )
    return path
