"""Loading the user's own data."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from shardlab.cli.command import Exit, command
from shardlab.cli.options import Output, Target
from shardlab.errors import ShardlabError

if TYPE_CHECKING:
    from shardlab.data.readers.records import ReadOptions
    from shardlab.progress import Progress


@dataclass
class ReadingFlags:
    """How to read a data file, where its name and content do not say."""

    type: Annotated[list[str], "A CSV column's type, as zip=text or day=%d/%m/%y; repeatable"]
    dates: Annotated[Literal["dmy", "mdy"] | None, "Order of CSV dates such as 01/02/2024"] = None
    decimal: Annotated[Literal["point", "comma"] | None, "Decimal mark of CSV numbers"] = None
    separator: Annotated[str | None, "The character between CSV cells, or tab"] = None
    header_line: Annotated[int | None, "The line that names the CSV columns"] = None
    literal_quotes: Annotated[bool, "Quotes in the CSV are ordinary characters"] = False
    format: Annotated[Literal["json", "csv", "tsv", "bson"] | None, "If the file's name does not say"] = None
    encoding: Annotated[str | None, "The text's encoding if not UTF-8, as cp1252 or gbk"] = None

    def options(self) -> "ReadOptions":
        from shardlab.data.readers.records import ReadOptions

        separator = "\t" if self.separator in ("tab", "\\t") else self.separator
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise ShardlabError(f"--separator must be one character, such as ';', or tab, not {separator!r}.")
        if self.header_line is not None and self.header_line < 1:
            raise ShardlabError("--header-line counts from 1.")
        return ReadOptions(
            format=self.format,
            encoding=_known_encoding(self.encoding or "utf-8"),
            separator=separator,
            header_line=self.header_line,
            literal_quotes=self.literal_quotes,
            dates=self.dates,
            decimal=self.decimal,
            types=dict(map(_column_type, self.type)),
        )


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, UnicodeError):
        raise ShardlabError(f"--encoding {name!r} is not known. Try cp1252, latin-1 or utf-16.") from None
    return name


def _column_type(text: str) -> tuple[str, str]:
    column, equals, kind = text.rpartition("=")
    if not equals:
        raise ShardlabError(f"--type takes COLUMN=TYPE, as in zip=text, not {text!r}.")
    return column.strip(), kind if "%" in kind else kind.strip().lower()


@contextmanager
def _room(target: Target, paths: list[Path], progress: "Progress") -> Iterator[None]:
    """Only a lab's own servers are tuned, and not those whose eviction the user has set."""
    from shardlab.data.readers.records import unzipped_size
    from shardlab.data.server_cache import SMALL_LOAD_BYTES, room_for

    with ExitStack() as stack:
        if target.uri is None:
            cluster = target.cluster()
            topology = cluster.state.topology
            holders = topology.shards or topology.replica_sets
            nodes = [node for node in topology.nodes if node.role != "config" or topology.config_shard]
            nodes = [node for node in nodes if node.replica_set and not node.is_arbiter]
            size = sum(map(unzipped_size, paths)) // len(holders)
            clients = [
                stack.enter_context(cluster.node_client(node.name, serverSelectionTimeoutMS=2000))
                for node in nodes
                if size > SMALL_LOAD_BYTES
                and "eviction" not in str((node.parameters, node.arguments)).lower()
            ]
            stack.enter_context(room_for(size, clients, progress))
        yield


@command
def load(
    file: Annotated[Path, "JSON, JSON Lines, CSV, TSV or BSON, gzipped or not; an export; or a mongodump"],
    /,
    *,
    collection: Annotated[
        str | None, "The collection, as DATABASE.COLLECTION; of a dump, only this one"
    ] = None,
    database: Annotated[str | None, "Of a dump, restore only this database"] = None,
    key: Annotated[str | None, "Shard the collection on this key first"] = None,
    drop: Annotated[bool, "Replace the collection, but only once every record is written"] = False,
    reset_schema: Annotated[bool, "With --drop: also remove its indexes, validator and collation"] = False,
    expired: Annotated[
        Literal["keep", "delete"] | None, "What to do with a dump's documents that are past their TTL"
    ] = None,
    reading: ReadingFlags,
    target: Target,
    output: Output,
) -> None:
    """Load a data file into a collection, keeping its types, or restore a dump.

    Bad records are reported with their lines, and the rest are written. Exits 1 unless all were written.
    """
    from shardlab.common.connections import Namespace
    from shardlab.data import loader
    from shardlab.data.readers.dumps import is_dump
    from shardlab.data.readers.files import refuse_table_options
    from shardlab.data.sources import PreviewedDump, PreviewedFile
    from shardlab.keys.shard_key import ShardKey
    from shardlab.reports.load import load_view, shortfall

    if reset_schema and not drop:
        raise ShardlabError("--reset-schema goes with --drop.")
    namespace = None if collection is None else Namespace.parse(collection)
    shard_key = None if key is None else ShardKey.parse(key)
    options, progress = reading.options(), output.progress
    source: PreviewedDump | PreviewedFile
    if is_dump(file):
        refuse_table_options(file, options)
        source = PreviewedDump(
            file, database=database, collection=namespace, expired=expired, progress=progress
        )
        fill = partial(loader.restore, source=source)
    elif namespace is None or database is not None:
        what = "is not a dump" if file.exists() else "does not exist"
        raise ShardlabError(
            f"{file} {what}. A data file needs --collection DATABASE.COLLECTION, and no --database."
        )
    elif expired:
        raise ShardlabError(f"--expired is for a dump, and {file} is not one.")
    else:
        source = PreviewedFile(file, options, progress)
        fill = partial(loader.load, source=source, namespace=namespace)
    if shard_key:
        source.check_key(shard_key, progress)
    with target.client() as client, _room(target, source.paths, progress):
        result = fill(client, key=shard_key, drop=drop, reset_schema=reset_schema, progress=progress)
    output.show(result, load_view)
    if not result.complete:
        raise Exit(shortfall(result), code=130 if result.stopped == loader.INTERRUPTED else 1)
