"""One run of reshard-, move- or unshardCollection: following it, hurrying it in a lab, aborting it.

To the server they are one operation, which copies a collection while it stays in use.
"""

import math
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from threading import Event, Thread
from typing import Literal

from pymongo.errors import ConnectionFailure, OperationFailure, PyMongoError

from shardlab.common.changes.making import server_parameters
from shardlab.common.connections import Client, Document, Namespace, ShardConnector
from shardlab.common.waiting import brief, wait_until
from shardlab.errors import DeadlineError, ShardlabError
from shardlab.progress import SILENT, Progress
from shardlab.sharding.catalog import CONFIG_SET, copy_under_way, stored_names

# How long the cluster may give no answer, as in an election, before it is left to finish alone.
_SILENT_SECONDS = 300
_POLL_SECONDS = 0.3
# With these codes mongos reports that it lost a shard's primary, or found none. The copy itself goes on.
_PRIMARY_LOST = frozenset({6, 7, 89, 91, 133, 189, 202, 9001, 10107, 11600, 11602, 13435, 13436})
# A command that has run for longer had reached a primary: mongos looks for one for less than a minute.
_REACHED_SECONDS = 120
LAB_PARAMETERS = {
    # Five minutes by default, to let retryable writes from before the operation finish.
    "reshardingMinimumOperationDurationMillis": 0,
    # With a whole cluster on a laptop's cores, the last step can outlast the default 5 s and abort it all.
    "reshardingCriticalSectionTimeoutMillis": 60_000,
}
_ABORTED_BY = {
    "reshardCollection": "abortReshardCollection",
    "moveCollection": "abortMoveCollection",
    "unshardCollection": "abortUnshardCollection",
}
_SMALL_BACKLOG = 1000
_PHASES = {
    "cloning": "Copying documents to their new shards",
    "applying": "Applying the writes made meanwhile",
    "blocking-writes": "Holding writes back for the switch",
    "committing": "Switching to the copy",
}


@dataclass(frozen=True)
class CollectionCopy:
    client: Client
    command: Literal["reshardCollection", "moveCollection", "unshardCollection"]
    # As config.collections has it: a time series goes by the name of its buckets.
    namespace: Namespace
    label: str
    documents: int
    connect: ShardConnector | None
    seconds: float | None = None  # Only a limit that the user gave: a large collection takes days.
    progress: Progress = SILENT
    is_hurried: bool = False  # The cluster is a lab that has LAB_PARAMETERS already.
    _stopping: Event = field(default_factory=Event, init=False)

    def run(self, **arguments: object) -> None:
        """It returns or raises only when the server's work has ended, unless its message says otherwise."""
        running: Future[object] = Future()

        def send() -> None:
            try:
                running.set_result(self._send({self.command: str(self.namespace), **arguments}))
            except Exception as error:
                running.set_exception(error)

        with self._lab_parameters():
            Thread(target=send, daemon=True).start()
            self._see_through(running, may_abort=True)
        running.result()

    def _send(self, command: Document) -> bool:
        """After a lost primary the same command is sent again, which joins the copy that is under way.

        False if it was told to stop meanwhile, and so does not know the outcome.
        """
        lost_at = None
        while not self._stopping.is_set():
            sent_at = time.monotonic()
            try:
                self.client.admin.command(command)
                return True
            except PyMongoError as error:
                if not _is_lost_primary(error):
                    raise
                if lost_at is None or time.monotonic() - sent_at > _REACHED_SECONDS:
                    lost_at = time.monotonic()
                    self.progress.warn("A primary was lost. The copy goes on once there is a new one.")
                if time.monotonic() - lost_at > _SILENT_SECONDS:
                    raise ShardlabError(
                        f"No primary has answered for {_SILENT_SECONDS} s: {brief(error)}. The copy of "
                        f"{self.namespace} was not aborted. To follow it, run this command again."
                    ) from error
            self._stopping.wait(1)
        return False

    def finish_earlier_run(self, *keys: Document) -> bool:
        """The server goes on when shardlab is killed. Follow a run of this command, to one of `keys`."""
        earlier = copy_under_way(self.client, self.namespace)
        # 7.0 can only reshard, so it records no provenance.
        if earlier is None or earlier.get("provenance", "reshardCollection") != self.command:
            return False
        if keys and [*earlier["reshardingKey"].items()] not in ([*key.items()] for key in keys):
            return False
        self.progress.say("Finishing an earlier run")
        with self._lab_parameters():
            # Outside a lab it may be someone else's.
            self._see_through(None, may_abort=self.connect is not None)
        return True

    def _see_through(self, running: Future[object] | None, *, may_abort: bool) -> None:
        try:
            if self._follow(running):
                return
        except KeyboardInterrupt:
            self.progress.warn(self._stop(running, may_abort=may_abort) or "It was too late to abort it.")
            raise
        if outcome := self._stop(running, may_abort=may_abort):
            raise DeadlineError(
                f"Gave up after {self.seconds:g} s waiting for {self.namespace} to be copied. {outcome}"
            )

    def _stop(self, running: Future[object] | None, *, may_abort: bool) -> str | None:
        """Says what became of the operation, or nothing if it was past aborting, and is done."""
        if not may_abort:
            return "This command did not begin it, so the server goes on."
        was_aborted = False
        self._stopping.set()

        def has_ended() -> bool:
            nonlocal was_aborted
            was_aborted |= self._tell(_ABORTED_BY[self.command])
            return (running is None or running.done()) and not copy_under_way(self.client, self.namespace)

        self.progress.say(f"Aborting {self.command}")
        wait_until(has_ended, f"{self.command} to be aborted", seconds=120, interval=0.2)
        if running and running.exception() is None:
            has_failed = was_aborted and not running.result()
        else:
            has_failed = was_aborted or running is not None
        return f"It was aborted, and {self.namespace} is as it was." if has_failed else None

    @contextmanager
    def _lab_parameters(self) -> Iterator[None]:
        if self.connect is None:
            self.progress.say("No setting of this cluster is changed, so the server takes 5 minutes or more.")
            yield
            return
        with self.connect(CONFIG_SET) as primary, server_parameters(primary, LAB_PARAMETERS):
            yield

    def _follow(self, running: Future[object] | None) -> bool:
        """False if the user's limit came first."""
        told: set[str] = set()
        copied = 0
        deadline = time.monotonic() + (self.seconds or math.inf)
        with self.progress.bar(self.label, self.documents) as advance:
            while time.monotonic() < deadline:
                if running and not running.done():
                    wait([running], timeout=_POLL_SECONDS)
                else:
                    time.sleep(_POLL_SECONDS)
                if running and running.done():
                    return True
                phase, recipients = self._phase(), self._recipients()
                if running is None and phase == "ended":
                    return True
                if phase in _PHASES.keys() - told:
                    told.add(phase)
                    self.progress.say(_PHASES[phase])
                if (now := min(_total(recipients, "documentsCopied"), self.documents)) > copied:
                    advance(now - copied)
                    copied = now
                backlog = _total(recipients, "oplogEntriesFetched") - _total(
                    recipients, "oplogEntriesApplied"
                )
                if (self.connect or self.is_hurried) and phase == "applying" and backlog < _SMALL_BACKLOG:
                    # The server itself looks only every 30 s whether it can finish.
                    self._tell("commitReshardCollection")
        return False

    def _phase(self) -> str:
        def read() -> str:
            return str((copy_under_way(self.client, self.namespace) or {}).get("state", "ended"))

        try:
            return wait_until(
                read, "an answer", seconds=_SILENT_SECONDS, interval=1, retry_on=(PyMongoError,)
            )
        except DeadlineError as error:
            raise ShardlabError(
                f"{error} The copy of {self.namespace} was not aborted. To follow it, run this command again."
            ) from error

    def _recipients(self) -> list[Document]:
        """Only for the progress bar and a lab's hurry, so a user who may not see them loses nothing."""
        ours = {"ns": {"$in": stored_names(self.namespace)}, "recipientState": {"$exists": True}}
        with suppress(PyMongoError):
            return list(self.client.admin.aggregate([{"$currentOp": {"allUsers": True}}, {"$match": ours}]))
        return []

    def _tell(self, command: str) -> bool:
        """A refusal means that the operation has not begun, or is past the point; the caller asks again."""
        with suppress(OperationFailure, ConnectionFailure):
            # A time series may be moved under its own name, but the operation goes by its buckets'.
            copy = copy_under_way(self.client, self.namespace) or {}
            return bool(self.client.admin.command(command, copy.get("ns", str(self.namespace))))
        return False


def _is_lost_primary(error: PyMongoError) -> bool:
    return isinstance(error, ConnectionFailure) or getattr(error, "code", None) in _PRIMARY_LOST


def _total(recipients: list[Document], counter: str) -> int:
    return sum(int(recipient.get(counter, 0)) for recipient in recipients)
