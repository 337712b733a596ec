"""From logs, profiles, query statistics, recordings and captures to one workload."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import chain, islice
from pathlib import Path

import msgspec
from msgspec.structs import replace

from shardlab.common.wording import counted
from shardlab.data.readers.records import open_bytes
from shardlab.data.readers.shell_syntax import shell_advice
from shardlab.errors import ShardlabError
from shardlab.progress import SILENT, Progress
from shardlab.workload.capture_file import CapturedOperations, CaptureFile, is_capture
from shardlab.workload.logs import entries as why
from shardlab.workload.logs.coverage import Period, fully_logged
from shardlab.workload.logs.entries import Notes
from shardlab.workload.logs.formats import format_of, server_log
from shardlab.workload.logs.once import LogSource, each_once
from shardlab.workload.logs.records import MAX_RECORD_CHARACTERS, records_of
from shardlab.workload.logs.tally import Tally
from shardlab.workload.operation import Effort, Shape, Workload

MAX_FILES = 200
# A container's first lines are its entrypoint's, and a server that was upgraded goes on in its old log.
_RECORDS_TRIED = 5_000
_FEWEST_FAIR = 100  # Operations. With fewer, all were logged only for a moment, or while nothing ran.
_DUMPED_PROFILE = "system.profile.bson*"
_OLD_LOG = re.compile(
    rb"^(?:\d{4}-\d\d-\d\dT|\w{3} \w{3} +\d+ )\d\d:\d\d:\d\d\S* +(?:[FEWID]\d? +\S+ +)?\[\S+\] ", re.M
)


def read_workload(
    paths: Sequence[Path], progress: Progress = SILENT, database: str | None = None
) -> Workload:
    """The files may be of any of the formats, gzipped or not. With `database`, the others' are skipped."""
    files = _distinct(paths)
    if captures := [path for path in files if is_capture(path)]:
        if len(files) > 1:
            raise ShardlabError(f"{captures[0]} is a capture, which has a rate of its own. Give it alone.")
        return _read_capture(CaptureFile(captures[0]), database)
    whole, period = _read(files, progress, database)
    if period and not all(path.is_file() for path in files):
        whole.warnings.append(
            "Slow operations from before or after all were logged count like the others. "
            "Give the log as a file, and not through a pipe, to have them left out."
        )
    elif period:
        fair, _ = _read(files, progress, database, period)
        if sum(shape.count for shape in fair.shapes) >= _FEWEST_FAIR and fair.skipped.get(why.ONLY_SLOW):
            return _with_rare_shapes(fair, whole)
    return whole


def _with_rare_shapes(fair: Workload, whole: Workload) -> Workload:
    """A nightly job must be judged too, though it did not run while all was logged. It keeps its rate."""

    def identity(shape: Shape) -> tuple[str, ...]:
        return shape.collection, shape.kind, shape.shape, shape.detail

    known, share = set(map(identity, fair.shapes)), max(1, fair.seconds) / max(1, whole.seconds)
    rare = [
        replace(shape, count=shape.count * share) for shape in whole.shapes if identity(shape) not in known
    ]
    warning = (
        f"The counts are those of the {fair.seconds:,.0f} s in which every operation was logged. "
        "The slow operations from before or after would distort them."
    )
    if rare:
        warning += f" Of those, {counted(len(rare), 'other shape')} stayed in, at a rate for that time."
    shapes = sorted([*fair.shapes, *rare], key=lambda shape: -shape.count)
    warnings, map_keys = [*fair.warnings, warning], fair.map_keys | whole.map_keys
    return replace(fair, shapes=shapes, warnings=warnings, map_keys=map_keys)


def captured_workload(
    logs: Mapping[str, Iterator[str]], captured: CapturedOperations, database: str | None
) -> Workload:
    """`logs` are each server's lines. The counts are those seen, and `seconds` is the time of the windows."""
    notes = Notes(wants_parts=True, logs_all=True, is_partial=not captured.has_all_servers)
    tally = Tally(notes, database)
    if sources := [LogSource("log", server_log.entries(lines, name, notes)) for name, lines in logs.items()]:
        tally.add(each_once(sources, notes))
    if truncated := notes.skipped[why.TRUNCATED]:
        notes.warn(f"Operations whose filter the server cut short are left out: {truncated:,}.")
    workload = tally.workload()
    for transaction in workload.transactions:  # The whole ones stand for those that a window cut, too.
        transaction.count = round(
            transaction.count * captured.transactions / max(1, captured.whole_transactions)
        )
    return replace(workload, kind="capture", seconds=captured.seconds)


def _read_capture(file: CaptureFile, database: str | None) -> Workload:
    captured = file.manifest.operations
    databases = {collection.name.partition(".")[0] for collection in file.manifest.collections}
    if database is None and len(databases) == 1:
        (database,) = databases
    logs = {server: file.lines(member) for server, member in captured.logs.items()}
    workload = captured_workload(logs, captured, database)
    workload.warnings += file.manifest.lacking
    return workload


def _scaled(workload: Workload, sample_rates: set[float]) -> Workload:
    """A log under a sampleRate, as if the servers had logged all."""
    lowest, highest = min(sample_rates), max(sample_rates)
    if lowest == highest and lowest > 0:
        told = f"The log is sampled, at a sampleRate of {lowest:g}, so counts are scaled by {1 / lowest:.3g}."
        for shape in workload.shapes:
            effort = Effort()
            effort.add(shape.effort, 1 / lowest)
            shape.count, shape.documents = round(shape.count / lowest), round(shape.documents / lowest)
            shape.effort = effort
    else:
        told = (
            f"The log is sampled at several rates, from {lowest:g} to {highest:g}, so its counts are not "
            "scaled, and its proportions may be wrong."
        )
    warning = f"{told} It lacks rare operations and whole transactions. `capture` sees transactions whole."
    return replace(workload, transactions=[], warnings=[*workload.warnings, warning])


def _read(
    files: list[Path], progress: Progress, database: str | None, period: Period | None = None
) -> tuple[Workload, Period | None]:
    """With it comes the period in which all was logged, if some operations lie outside that."""
    notes = Notes(wants_parts=True, period=period)
    tally = Tally(notes, database)
    size = sum(path.stat().st_size for path in files)
    with progress.bar("Reading the workload", size or None, "bytes") as advance, ExitStack() as stack:
        opened = ((path, stack.enter_context(closing(records_of(path, notes, advance)))) for path in files)
        sources = [source for path, records in opened if (source := _source(path, records, notes))]
        if sources:
            tally.add(each_once(sources, notes))
    _warn_of_gaps(tally.seen_by, notes)
    workload = tally.workload()
    if not workload.shapes and tally.other_databases:
        others = ", ".join(sorted(tally.other_databases)[:10])
        notes.warn(f"No operation is on {database}. There are some on: {others}.")
    elif not workload.shapes:
        notes.warn(
            "No operation of an application was found. By default a server logs only those that take over "
            "100 ms. To log all: db.setProfilingLevel(0, {slowms: -1})"
        )
    if min(notes.sample_rates, default=1) < 1 and workload.shapes:
        workload = _scaled(workload, notes.sample_rates)
    full = fully_logged(notes.switches)
    return workload, full if full and tally.exceeds(full) else None


def _distinct(paths: Sequence[Path]) -> list[Path]:
    files: dict[Path, Path] = {}
    for path in map(Path, paths):
        if path.is_dir():
            if not (dumped := sorted([*path.glob(_DUMPED_PROFILE), *path.glob(f"*/{_DUMPED_PROFILE}")])):
                raise ShardlabError(f"{path} is a folder. Name the files in it, as in {path / '*.log'}.")
            files |= {file.resolve(): file for file in dumped}
            continue
        if not path.exists():
            raise ShardlabError(f"There is no file {path}.")
        files.setdefault(path.resolve(), path)
    if len(files) > MAX_FILES:
        raise ShardlabError(
            f"A workload is read from at most {MAX_FILES} files. Join each server's with cat."
        )
    return list(files.values())


def _source(path: Path, records: Iterator[str], notes: Notes) -> LogSource | None:
    unreadable, undecoded, tried = notes.skipped[why.UNREADABLE], notes.skipped[why.NOT_UTF_8], 0
    for record in islice(records, _RECORDS_TRIED):
        with suppress(ValueError, RecursionError):
            if format := format_of(msgspec.json.decode(record, type=dict)):
                notes.skipped[why.UNREADABLE] += tried
                entries = format.entries(chain([record], records), str(path), notes)
                return LogSource(str(format), entries, getattr(format, "GIVES_WAY", False))
        tried += 1
    if not tried and notes.skipped[why.NOT_UTF_8] > undecoded:
        raise ShardlabError(
            f"{path} is not UTF-8 text. Use the file as the server wrote it, or save it as UTF-8."
        )
    if not tried and notes.skipped[why.UNREADABLE] == unreadable and not notes.skipped[why.TOO_LONG]:
        notes.warn(
            f"{path} is empty. $queryStats stays empty until the parameter internalQueryStatsRateLimit is "
            "set, as to -1, and system.profile until db.setProfilingLevel(2)."
        )
        return None
    raise ShardlabError(f"{path} {_what_it_is(path)}")


def _what_it_is(path: Path) -> str:
    head = b""
    if path.is_file():
        with open_bytes(path) as stream:
            head = stream.read(MAX_RECORD_CHARACTERS + 1)
    if _OLD_LOG.search(head[:100_000]):
        return (
            "is a plain-text log, as MongoDB wrote before 4.4. Its values cannot be read back reliably. "
            "Use the JSON log of 4.4 or later, or export system.profile with mongoexport."
        )
    if len(head) > MAX_RECORD_CHARACTERS and b"\n" not in head:
        return f"has a line over the limit of {MAX_RECORD_CHARACTERS // 2**20} MB."
    advice = shell_advice(head[:200].decode(errors="replace").lstrip("[{ \r\n")) if head[:1] in b"[{" else ""
    return f"is not a MongoDB JSON log, an export of system.profile or $queryStats, or a recording{advice}."


def _warn_of_gaps(seen_by: set[str], notes: Notes) -> None:
    skipped = notes.skipped
    if "shard" in seen_by and "router" not in seen_by:
        notes.warn(
            "This is what shards saw. Add the routers' logs: a shard sees only its part of a pipeline, and "
            "no filter of a write to one document that lacks the shard key."
        )
    if skipped[why.NO_STATEMENT] and "router" in seen_by and "shard" not in seen_by:
        notes.warn(
            "Updates and deletes that mongos logged without their filters are left out: "
            f"{skipped[why.NO_STATEMENT]:,}. Add the shards' logs of the same time."
        )
    if skipped[why.TRUNCATED]:
        notes.warn(
            f"Entries whose filter the server cut short are left out: {skipped[why.TRUNCATED]:,}. "
            "For a log, the parameter maxLogSizeKB raises the limit."
        )
    if skipped[why.UNREADABLE]:
        notes.warn(f"Lines that are damaged, or are not JSON, are left out: {skipped[why.UNREADABLE]:,}.")
    if skipped[why.NOT_UTF_8]:
        notes.warn(
            f"Entries with bytes that are not UTF-8 are left out: {skipped[why.NOT_UTF_8]:,}. "
            "Use the file as the server wrote it, or save it as UTF-8."
        )
    if skipped[why.TOO_LONG]:
        notes.warn(f"Lines over the limit of {MAX_RECORD_CHARACTERS // 2**20} MB are left out.")
