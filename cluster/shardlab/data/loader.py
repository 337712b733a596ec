"""Loading a user's file or dump into collections."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice

import bson
import msgspec
from bson import ObjectId
from bson.raw_bson import RawBSONDocument
from pymongo.errors import OperationFailure

from shardlab.common.connections import Client, Document, Namespace
from shardlab.common.signals import uninterrupted
from shardlab.common.versions import require_version
from shardlab.common.waiting import COLLECTIONS_AT_ONCE, brief, side_by_side
from shardlab.data.bson_encoding import DECODING, MAX_DOCUMENT_BYTES, too_large
from shardlab.data.destinations import RESET_ADVICE, Destination, Kind, can_be_replaced
from shardlab.data.readers.csv.columns import CsvColumn
from shardlab.data.readers.records import ProblemKind, Rejection, UnreadableError, place
from shardlab.data.sources import PreviewedDump, PreviewedFile, Run, array_in_key
from shardlab.data.writer import Batch, WriteCounts, WriteProblem, Writer
from shardlab.errors import ShardlabError
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import KeyDocument, ShardKey
from shardlab.progress import SILENT, Advance, Progress
from shardlab.sharding.catalog import shard_names
from shardlab.sharding.collections import why_on_one_shard
from shardlab.sharding.distribution import distribution

INTERRUPTED = "Interrupted."

_BATCH_BYTES = 2**21
_BATCH_DOCUMENTS = 10_000
_QUICK_TO_INDEX = 10_000  # Documents.
_ID_NAME = b"_id\0"


class Loaded(msgspec.Struct, frozen=True, kw_only=True):
    collection: str
    kind: Kind
    written: int  # For a time series, buckets.
    indexes: list[str]
    dropped: bool


class LoadResult(msgspec.Struct, frozen=True, kw_only=True):
    """The fields of `load --json`. Every record read is written, not written or unconfirmed."""

    source: str
    collection: str | None  # None if there are several.
    key: KeyDocument | None
    dropped: bool
    written: int
    not_written: int
    not_written_by_kind: dict[ProblemKind, int]
    unconfirmed: int
    stopped: str | None  # Why the load ended before the file did.
    problems: list[WriteProblem]
    columns: list[CsvColumn]
    warnings: list[str]
    collections: list[Loaded]
    not_built: list[str]  # Why an index of a dump is missing.
    left_aside: list[str]

    @property
    def complete(self) -> bool:
        return not (self.not_written or self.stopped or self.not_built)


def load(
    client: Client,
    source: PreviewedFile,
    namespace: Namespace,
    *,
    key: ShardKey | None = None,
    drop: bool = False,
    reset_schema: bool = False,
    progress: Progress = SILENT,
) -> LoadResult:
    """Write every good record, and report the others. A replacement is whole or does not happen."""
    destinations = [Destination(client, namespace, None, drop=drop, reset_schema=reset_schema)]
    if destinations[0].replaces and namespace.on(client).count_documents({}, limit=2) > 1:
        _refuse_wrapped_records(source, namespace)
    return _fill(client, source, partial(source.runs, namespace), destinations, key, progress, drop=drop)


def restore(
    client: Client,
    source: PreviewedDump,
    *,
    key: ShardKey | None = None,
    drop: bool = False,
    reset_schema: bool = False,
    progress: Progress = SILENT,
) -> LoadResult:
    """The same for a dump's collections, with their options and indexes, and its views."""
    if drop and len(source.schemas) > 1:
        for name in [name for name in source.schemas if not can_be_replaced(client, name)]:
            source.leave_out(name, "a sharded cluster cannot replace a collection in admin", progress)
    destinations = [
        # Without its .metadata.json, a dump says no more of a collection than a file does.
        Destination(
            client,
            name,
            None if drop and schema == CollectionSchema() else schema,
            drop=drop,
            reset_schema=reset_schema,
        )
        for name, schema in source.schemas.items()
    ]
    if emptied := [
        destination.namespace
        for destination in destinations
        if destination.replaces and destination.namespace in source.without_data
    ]:
        raise ShardlabError(
            f"{source.path} has no .bson file for {emptied[0]}, which was therefore not dropped. "
            "Copy the whole dump, or remove that collection's .metadata.json."
        )
    return _fill(client, source, source.runs, destinations, key, progress, drop=drop)


def _refuse_wrapped_records(source: PreviewedFile, namespace: Namespace) -> None:
    """A web service answers {"data": [...]}, which is one document, and must not replace many."""
    records = (raw for run in source.runs(namespace, lambda amount: None) for _, (_, raw) in run.records)
    try:
        first = list(islice(records, 2))
    except UnreadableError:
        return  # The real read reports it.
    if len(first) > 1 or not first or isinstance(first[0], Rejection) or source.files[0].format != "json":
        return
    only = bson.decode(first[0], DECODING)
    if "_id" not in only and _wraps_records(only):
        raise ShardlabError(
            f"{source.path} is one document that seems to wrap the records, so {namespace} was not dropped "
            "or changed. Save the records alone, as an array or one to a line. If it really is one "
            "document, give it an _id."
        )


def _wraps_records(document: Document) -> bool:
    """Whether it holds an array of objects at any depth, even an empty one, or is a mapping of objects."""
    values = list(document.values())
    objects = [value for value in values if isinstance(value, dict)]
    arrays = [value for value in values if isinstance(value, list)]
    if len(objects) == len(values) > 1 or any(map(_wraps_records, objects)):
        return True
    return any(all(isinstance(item, dict) for item in array) for array in arrays)


def _fill(
    client: Client,
    source: PreviewedFile | PreviewedDump,
    runs: Callable[[Advance], Iterator[Run]],
    destinations: list[Destination],
    key: ShardKey | None,
    progress: Progress,
    *,
    drop: bool,
) -> LoadResult:
    if key:
        shard_names(client)  # Refuses a server that is no mongos, while there is still nothing to undo.
        require_version(client, "shard", "--key")
    only = destinations[0].namespace if len(destinations) == 1 else None
    replacing = any(destination.replaces for destination in destinations)
    writer = Writer()
    tally = writer.tally
    with ExitStack() as stack:
        for destination in destinations:
            destination.open(stack, key, aside=drop, progress=progress)
        if only and not key and (kept := destinations[0].key):
            try:
                source.check_key(kept, progress)
            except (
                ShardlabError
            ) as doubt:  # MongoDB takes a missing field as null, and refuses the rest itself.
                progress.warn(f"{only} keeps its key {kept}, since no --key is given. {doubt}")
        try:
            label = f"Loading {source.path.name}" + (f" into {only}" if only else "")
            with progress.bar(label, source.size, "bytes") as advance:
                _write(runs(advance), destinations, writer, all_or_nothing=replacing)
        except UnreadableError as error:
            tally.stop(str(error))
        except KeyboardInterrupt:
            if replacing:
                progress.say("Nothing was replaced")
                raise
            tally.stop(INTERRUPTED)
        finally:
            writer.finish()
        if not tally.stopped and not (replacing and tally.rejected):
            _build_indexes(destinations, writer, progress)
        if replacing:
            _require_whole(destinations, tally)
        if drop or not tally.stopped:  # Where there was nothing to replace, a part is kept, as in any load.
            _put_in_place(destinations, progress)
    key = destinations[0].key if only else key
    if key and only and tally.written and not tally.stopped:
        for note in why_on_one_shard(client, only, distribution(client, only), presplit=False):
            progress.say(note)
    return LoadResult(
        source=str(source.path),
        collection=str(only) if only else None,
        key=key.document() if key else None,
        dropped=replacing,
        written=tally.written,
        not_written=tally.rejected.total(),
        not_written_by_kind=dict(tally.rejected),
        unconfirmed=tally.unconfirmed,
        stopped=tally.stopped,
        problems=[_named(problem, destinations) for problem in sorted(tally.problems, key=_position)],
        columns=source.columns,
        warnings=source.warnings,
        collections=[_loaded(destination, writer) for destination in destinations],
        not_built=[failure for destination in destinations for failure in destination.failures],
        left_aside=source.left_aside if isinstance(source, PreviewedDump) else [],
    )


def _build_indexes(destinations: list[Destination], writer: Writer, progress: Progress) -> None:
    """Small collections share their wait for the disk. A long build runs alone, where Ctrl-C reaches it."""
    small = [
        destination for destination in destinations if _loaded(destination, writer).written <= _QUICK_TO_INDEX
    ]
    side_by_side(lambda destination: destination.build_indexes(progress), small, at_once=COLLECTIONS_AT_ONCE)
    for destination in destinations:  # It passes over those that are done.
        destination.build_indexes(progress)


def _loaded(destination: Destination, writer: Writer) -> Loaded:
    return Loaded(
        collection=str(destination.namespace),
        kind=destination.kind,
        written=writer.written[destination.sink.collection.full_name],
        indexes=destination.indexes,
        dropped=destination.replaces,
    )


def _named(problem: WriteProblem, destinations: list[Destination]) -> WriteProblem:
    for destination in destinations:
        problem = msgspec.structs.replace(problem, reason=destination.named(problem.reason))
    return problem


def _position(problem: WriteProblem) -> tuple[str, int]:
    return problem.file, problem.record


def _require_whole(destinations: list[Destination], tally: WriteCounts) -> None:
    fault = tally.stopped or next(
        (failure for destination in destinations for failure in destination.failures), None
    )
    if first := min(tally.problems, key=_position, default=None):
        fault = f"{first.file}, {place(first.line, first.record)}: {first.reason.rstrip('.')}."
    if fault:
        for destination in destinations:
            fault = destination.named(fault)
        kept = [destination.namespace for destination in destinations if destination.replaces]
        outcome = f"{kept[0]} was not dropped" if len(kept) == 1 else "No collection was dropped"
        advice = "Correct that, or load into another collection."
        if any(destination.has_kept_rules for destination in destinations):
            advice += f" {RESET_ADVICE}"
        raise ShardlabError(f"{fault} {outcome} or changed. {advice}")


def _put_in_place(destinations: list[Destination], progress: Progress) -> None:
    replaced: list[str] = []
    with uninterrupted(progress):
        # Time series are the likeliest to be refused, and a view may need what it reads.
        for destination in sorted(
            destinations,
            key=lambda destination: ("time series", "collection", "view").index(destination.kind),
        ):
            try:
                destination.put_in_place()
            except OperationFailure as error:
                others = f" Already replaced: {', '.join(replaced)}." if replaced else ""
                why = destination.named(brief(error))
                raise ShardlabError(
                    f"MongoDB refused to replace {destination.namespace}: {why}.{others}"
                ) from error
            if destination.replaces:
                replaced.append(str(destination.namespace))


def _write(
    runs: Iterator[Run],
    destinations: list[Destination],
    writer: Writer,
    *,
    all_or_nothing: bool,
) -> None:
    sinks = {destination.namespace: destination.sink for destination in destinations}
    keys = {
        destination.namespace: destination.key
        for destination in destinations
        if all_or_nothing and destination.kind == "collection"
    }
    for run in runs:
        for batch in _batches(run, writer.tally, keys.get(run.namespace)):
            writer.write(sinks[run.namespace], batch)
            if writer.tally.stopped or (all_or_nothing and writer.tally.rejected):
                return


def _batches(run: Run, tally: WriteCounts, key: ShardKey | None) -> Iterator[Batch]:
    batch, size = Batch(run.origin), 0
    try:
        for number, (line, raw) in run.records:
            if type(raw) is bytes and raw[5:9] != _ID_NAME:
                raw = _with_id(raw)
            if key and type(raw) is bytes and (reason := array_in_key(bson.decode(raw, DECODING), key)):
                raw = Rejection(reason, "refused")
            if isinstance(raw, Rejection):
                tally.reject(WriteProblem(batch.file, line, number, raw.kind, raw.reason))
                continue
            batch.documents.append(RawBSONDocument(raw))
            batch.places.append((line, number))
            size += len(raw)
            if size >= _BATCH_BYTES or len(batch.places) == _BATCH_DOCUMENTS:
                yield batch
                batch, size = Batch(batch.file), 0
    except UnreadableError as error:
        tally.stop(str(error))
    yield batch


def _with_id(raw: bytes) -> bytes | Rejection:
    """mongos cannot route by an _id that is not there yet, and pymongo adds none to encoded documents."""
    if _ID_NAME in raw and _has_id(raw):
        return raw
    element = b"\x07" + _ID_NAME + ObjectId().binary
    size = len(raw) + len(element)
    return too_large(size) if size > MAX_DOCUMENT_BYTES else size.to_bytes(4, "little") + element + raw[4:]


def _has_id(raw: bytes) -> bool:
    # Names such as user_id end the same way; a real _id follows a type byte, which no letter is.
    at = raw.find(_ID_NAME)
    while at >= 0 and 0x20 <= raw[at - 1] < 0x7F:
        at = raw.find(_ID_NAME, at + 1)
    return at >= 0 and "_id" in bson.decode(raw, DECODING)
