"""Users' data files, as documents."""

from collections.abc import Iterator
from pathlib import Path

from shardlab.connections import Document
from shardlab.errors import ShardlabError
from shardlab.extended_json import parse_document


def read_documents(path: Path) -> Iterator[Document]:
    """Stream the file's documents in order. A bad record raises ShardlabError, naming its line."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ShardlabError(f"Cannot read {path}: {error.strerror}.") from error
    if text.lstrip().startswith("["):
        yield from parse_document(f'{{"records": {text}}}', str(path))["records"]
        return
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield parse_document(line, f"{path}, line {number}")
