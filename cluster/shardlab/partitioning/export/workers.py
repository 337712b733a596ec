"""The processes that write an export's files, one file per partition."""

import functools
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path

from shardlab.common.connections import APPLICATION_NAME, Client, Namespace, connect
from shardlab.errors import ShardlabError
from shardlab.partitioning.export.formats import Writer, Written
from shardlab.partitioning.partitions import Partition
from shardlab.partitioning.reading import read_undecoded
from shardlab.progress import Advance

MAX_WORKERS = 64
_DEFAULT_WORKERS_LIMIT = 8
_PROGRESS_SECONDS = 0.1
_OBJECTS_BETWEEN_COLLECTIONS = 100_000

# Set in each worker by `_start_worker`. The URI may hold a password, so it is never an argument.
_uri: str
_documents_done: "Synchronized[int]"


@dataclass(frozen=True)
class ExportJob:
    namespace: Namespace
    partition: Partition
    path: Path
    writer: Writer


@dataclass(frozen=True)
class Workers:
    count: int
    _pool: ProcessPoolExecutor
    _documents_done: "Synchronized[int]"

    def run(self, jobs: Sequence[ExportJob], advance: Advance) -> list[Written]:
        """Raises the first failure at once."""
        try:
            futures = [self._pool.submit(_run_job, job) for job in jobs]
            pending, shown = set(futures), 0
            while pending:
                finished, pending = wait(pending, _PROGRESS_SECONDS, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                done = self._documents_done.get_obj().value  # No lock: a killed worker may hold it.
                advance(done - shown)
                shown = done
        except BrokenProcessPool as error:
            raise ShardlabError(
                "A worker process was killed, perhaps for want of memory, so the export is incomplete. "
                "Run it again, with fewer --workers."
            ) from error
        return [future.result() for future in futures]


@contextmanager
def start_workers(uri: str, count: int | None = None) -> Iterator[Workers]:
    """Call this before opening a client: with no other thread running, workers fork and import nothing."""
    if count is None:
        # Two per core, since a worker spends much of its time waiting for the next reply.
        count = min(2 * (os.cpu_count() or 1), _DEFAULT_WORKERS_LIMIT)
    can_fork = sys.platform == "linux" and threading.active_count() == 1
    context = multiprocessing.get_context("fork") if can_fork else multiprocessing.get_context("spawn")
    done = context.Value("q", 0)
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(count, context, _start_worker, (uri, done)) as pool:
        try:
            pool.submit(os.getpid)  # The pool starts its processes on the first job.
            yield Workers(count, pool, done)
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
            raise


def _start_worker(uri: str, documents_done: "Synchronized[int]") -> None:
    global _uri, _documents_done
    _uri, _documents_done = uri, documents_done
    # A batch is thousands of objects with no cycles. Collecting in the middle of one doubles its cost.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


@functools.cache
def _client() -> Client:
    return connect(_uri, appname=APPLICATION_NAME)


def _run_job(job: ExportJob) -> Written:
    batches = read_undecoded(job.namespace.on(_client()), job.partition)
    return job.writer(batches, job.path, _count)


def _count(documents: float) -> None:
    with _documents_done.get_lock():
        _documents_done.value += int(documents)
