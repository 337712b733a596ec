"""`capture`, from its arguments to the file and the result that --json prints."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path

from msgspec import Struct
from pymongo.errors import OperationFailure

from shardlab.advisor.inputs.collections import LEAST_SAMPLE, ServerSource
from shardlab.advisor.inputs.sample import check_sample
from shardlab.capturing.documents import capture_collection
from shardlab.capturing.servers import Server, reach_servers
from shardlab.capturing.tap import ADMIN, Tap, tapped
from shardlab.capturing.windows import MAX_LOG_BYTES, WINDOW_SECONDS, WatchTotals, watch
from shardlab.common import wording
from shardlab.common.connections import Client, connect
from shardlab.common.output_files import is_stream
from shardlab.common.versions import require_version
from shardlab.common.waiting import brief
from shardlab.diagnosis.reading.direct import CLIENT_OPTIONS, shard_access
from shardlab.errors import ShardlabError
from shardlab.progress import SILENT, Progress
from shardlab.sharding.catalog import server_version
from shardlab.sharding.schemas import NOT_ALLOWED
from shardlab.sharding.whereabouts import read_whereabouts
from shardlab.workload.capture_file import (
    CAPTURE,
    CapturedCollection,
    CapturedOperations,
    CaptureManifest,
    CaptureWriter,
    writing_capture,
)
from shardlab.workload.operation import Workload
from shardlab.workload.reading import captured_workload

MAX_SECONDS = 24 * 3600
# With this many, a shape that makes up 0.5% of the operations is seen 99 times in 100.
_ENOUGH_OPERATIONS = 1_000


class CaptureResult(Struct, kw_only=True):
    file: str
    bytes: int
    collections: int
    operations: int
    operations_per_second: float
    transactions: int  # Those that were seen from start to end.
    lacking: list[str]


def capture(
    uri: str,
    out: Path,
    *,
    seconds: int,
    share: float,
    sample: int,
    database: str | None = None,
    lab: str | None = None,
    shard_uris: Sequence[str] = (),
    progress: Progress = SILENT,
) -> CaptureResult:
    """`share` is the part of the time in which all is logged. `lab` names the cluster, if it is a lab."""
    _check(out, seconds, share, sample)
    with ExitStack() as stack:
        client = stack.enter_context(connect(uri, **CLIENT_OPTIONS))
        require_version(client, "capture")
        source = ServerSource(client, "The cluster", database)
        databases = sorted({name.partition(".")[0] for name in source.schemas})
        lacking: list[str] = []
        access = stack.enter_context(shard_access(client, uri, lab, shard_uris))
        servers = reach_servers(access, stack, lacking)
        whereabouts = read_whereabouts(
            client, source.schemas, lambda shard: nullcontext(access.primary(shard))
        )
        writer = stack.enter_context(writing_capture(out))
        operations, workload = _operations(servers, databases, seconds, share, writer, lacking, progress)
        collections = _collections(client, source, sample, workload, writer, lacking, progress)
        writer.finish(
            CaptureManifest(
                version=server_version(client),
                collections=collections,
                together=source.present()[1],
                whereabouts=whereabouts,
                operations=operations,
                lacking=lacking,
            )
        )
    count = round(sum(shape.count for shape in workload.shapes))
    return CaptureResult(
        file=str(out),
        bytes=out.stat().st_size,
        collections=len(collections),
        operations=count,
        operations_per_second=round(count / operations.seconds, 1) if operations.seconds else 0,
        transactions=operations.whole_transactions,
        lacking=lacking,
    )


def _check(out: Path, seconds: int, share: float, sample: int) -> None:
    if not 1 <= seconds <= MAX_SECONDS:
        raise ShardlabError(f"--seconds must be from 1 to {MAX_SECONDS:,}, not {seconds}.")
    if not 0.001 <= share <= 1:
        raise ShardlabError(f"--share must be from 0.001 to 1, not {share:g}.")
    check_sample(sample)
    if is_stream(out):
        raise ShardlabError("--out must name a file, so that only you can read the values in it.")
    CAPTURE.check(out, "--out")


def _operations(
    servers: Sequence[Server],
    databases: list[str],
    seconds: int,
    share: float,
    writer: CaptureWriter,
    lacking: list[str],
    progress: Progress,
) -> tuple[CapturedOperations, Workload]:
    with ExitStack() as files:
        with ExitStack() as settings:
            taps = _taps(servers, databases, settings, lacking, progress)
            if not taps:
                return CapturedOperations(), Workload()
            has_all_servers = not lacking
            progress.say(
                f"For {seconds} s, {', '.join(tap.server.name for tap in taps)} will log every operation "
                f"{share * 100:g}% of the time, in windows of up to {WINDOW_SECONDS} s. A profile filter on "
                "each database does that. It ends by itself with each window, and is then put back."
            )
            logs = {tap.server.name: files.enter_context(tempfile.TemporaryFile()) for tap in taps}
            watched = watch(taps, logs, seconds, share, progress)
        operations = CapturedOperations(
            seconds=watched.seconds,
            transactions=watched.transactions,
            whole_transactions=watched.whole_transactions,
            has_all_servers=has_all_servers,
        )
        for name, log in logs.items():
            log.seek(0)
            operations.logs[name] = writer.add(".jsonl", log)
            log.seek(0)
        lines = {name: map(bytes.decode, log) for name, log in logs.items()}
        workload = captured_workload(lines, operations, databases[0] if len(databases) == 1 else None)
    lacking += _gaps(watched, workload)
    return operations, workload


def _taps(
    servers: Sequence[Server], databases: list[str], stack: ExitStack, lacking: list[str], progress: Progress
) -> list[Tap]:
    taps = []
    for server in servers:
        try:
            tap = stack.enter_context(tapped(server, [*dict.fromkeys([*databases, ADMIN])], progress))
        except OperationFailure as error:
            why = "this user may not run getLog. The role clusterMonitor allows it"
            lacking.append(
                f"The operations on {server.name} are lacking: "
                f"{why if error.code in NOT_ALLOWED else brief(error)}."
            )
            continue
        if refused := [name for name in databases if name not in tap.databases]:
            lacking.append(
                f"The operations of {', '.join(refused)} on {server.name} are lacking: this user may not "
                "set the profile filter. The role dbAdmin on a database allows it."
            )
        elif ADMIN not in tap.databases:
            lacking.append(
                f"Whole transactions and bulkWrite commands on {server.name} are lacking: this user may not "
                "set the profile filter of admin. The role dbAdmin on admin allows it."
            )
        if len(refused) < len(databases):
            taps.append(tap)
    return taps


def _gaps(watched: WatchTotals, workload: Workload) -> list[str]:
    gaps = []
    if (count := round(sum(shape.count for shape in workload.shapes))) < _ENOUGH_OPERATIONS:
        gaps.append(
            f"With {wording.counted(count, 'operation')}, the rarer kinds are probably lacking. Capture "
            "while the application is busy, for more --seconds, or with a larger --share."
        )
    if watched.whole_transactions < watched.transactions / 2:
        gaps.append(
            f"Only {watched.whole_transactions:,} of {watched.transactions:,} transactions were seen whole, "
            f"so long ones are lacking. A window lasts {WINDOW_SECONDS} s at most."
        )
    if watched.lost_lines > watched.lines / 10:
        gaps.append(
            f"The servers forgot {watched.lost_lines:,} log lines before they could be read, so the rate is "
            "an estimate. Capture from a machine that is nearer to them."
        )
    if watched.failures:
        gaps.append(f"{wording.counted(len(watched.failures), 'window')} failed: {watched.failures[0]}")
    if watched.bytes > MAX_LOG_BYTES:
        gaps.append(f"The watch ended early, at the limit of {wording.size(MAX_LOG_BYTES)} of log lines.")
    return gaps


def _collections(
    client: Client,
    source: ServerSource,
    sample: int,
    workload: Workload,
    writer: CaptureWriter,
    lacking: list[str],
    progress: Progress,
) -> list[CapturedCollection]:
    most, collections = max(min(sample, LEAST_SAMPLE), sample // len(source.schemas)), []
    with progress.bar("Sampling the collections", len(source.schemas)) as advance:
        for name, schema in source.schemas.items():
            try:
                collections.append(capture_collection(client, name, schema, most, workload, writer, progress))
            except OperationFailure as error:
                if error.code not in NOT_ALLOWED:
                    raise
                lacking.append(f"{name} is lacking: this user may not read it. The role read allows it.")
            advance(1)
    lacking += dict.fromkeys(note for collection in collections for note in collection.schema.unseen)
    return collections
