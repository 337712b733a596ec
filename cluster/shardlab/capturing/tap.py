"""Making one server log every operation for a moment, and reading those lines from its memory.

The switch is each database's profile filter, and not slowms, because a filter can name the time at which it
ends. So the server stops by itself, even if shardlab is killed or its machine is lost.
"""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta

from bson import CodecOptions, json_util
from pymongo.errors import OperationFailure, PyMongoError

from shardlab.capturing.servers import Server
from shardlab.common.changes.making import temporary
from shardlab.common.changes.records import RunCommand, recorded_changes
from shardlab.common.changes.undoing import LEFT_SECONDS, addresses_of, attempt, perform, undo
from shardlab.common.connections import Client, Document
from shardlab.common.waiting import brief
from shardlab.errors import ShardlabError
from shardlab.progress import Progress
from shardlab.sharding.schemas import NOT_ALLOWED

_CHANGE = "the profile filter of a capture"
_KEEP_LEVEL = -1
_NO_FILTER = "unset"
_ANY_TEXT: CodecOptions[Document] = CodecOptions(unicode_decode_error_handler="replace")
# Commits and bulkWrite commands are logged under this database.
ADMIN = "admin"


class Tap:
    """`usual` holds, by database, a filter for what the server logs anyway. `reset` puts its own back."""

    def __init__(self, server: Server, usual: dict[str, Document], reset: Sequence[RunCommand]) -> None:
        self.server, self._usual, self._reset = server, usual, reset
        self._lines_written = 0
        self._clock_ahead = self._round_trip = 0.0

    @property
    def databases(self) -> set[str]:
        return set(self._usual)

    @property
    def seconds_to_open(self) -> float:
        """A generous guess."""
        return 0.05 + len(self._usual) * (0.005 + 2 * self._round_trip)

    def read_clock(self) -> None:
        """The quickest of a few answers tells best how far the server's clock is from ours."""
        answers = []
        for _ in range(5):
            sent = time.time()
            told = self.server.client.admin.command("hello")["localTime"].replace(tzinfo=UTC).timestamp()
            took = time.time() - sent
            answers.append((took, told - sent - took / 2))
        self._round_trip, self._clock_ahead = min(answers)

    def its_time(self, ours: float) -> datetime:
        return datetime.fromtimestamp(0, UTC) + timedelta(seconds=ours + self._clock_ahead)

    def open(self, start: float, end: float) -> None:
        """Have every operation logged that ends between these times."""
        window = {"ts": {"$gte": self.its_time(start), "$lt": self.its_time(end)}}
        for database, usual in self._usual.items():
            self.server.client[database].command("profile", _KEEP_LEVEL, filter={"$or": [window, usual]})

    def close(self) -> None:
        """Even a filter whose time is over costs the server a little for each operation."""
        for step in self._reset:
            perform(self.server.client, step)

    def new_lines(self) -> tuple[list[str], int]:
        """The lines since the last call, and how many more the server has already forgotten."""
        reply = self.server.client.admin.command("getLog", "global", codec_options=_ANY_TEXT)
        written = max(0, reply["totalLinesWritten"] - self._lines_written)
        self._lines_written = reply["totalLinesWritten"]
        lines = reply["log"][-written:] if written else []
        return lines, written - len(lines)


@contextmanager
def tapped(server: Server, databases: Sequence[str], progress: Progress) -> Iterator[Tap]:
    """Leaves out a database whose filter this user may not set. Raises OperationFailure without getLog."""
    _undo_left_filters(server.client, progress)
    server.client.admin.command("getLog", "*")
    usual, reset = {}, []
    for database in databases:
        try:
            settings = server.client[database].command("profile", _KEEP_LEVEL)
            command = {"profile": _KEEP_LEVEL, "filter": settings.get("filter", _NO_FILTER)}
            server.client[database].command(command)  # This changes nothing, and shows that the user may.
        except OperationFailure as error:
            if error.code not in NOT_ALLOWED:
                raise
            continue
        usual[database] = settings.get("filter") or _slow_operations(settings)
        spelled = json_util.dumps(command, json_options=json_util.RELAXED_JSON_OPTIONS)
        reset.append(RunCommand(database, json.loads(spelled)))
    with ExitStack() as undoing:
        undoing.enter_context(temporary(server.client, _CHANGE, *reset, in_memory=True))
        tap = Tap(server, usual, reset)
        tap.read_clock()
        yield tap
        try:
            undoing.close()
        except PyMongoError as error:  # What was captured before the server went away is still good.
            progress.warn(f"The next capture will check the profile filter of {server.name}: {brief(error)}")


def _slow_operations(settings: Document) -> Document:
    slow: Document = {"millis": {"$gte": settings["slowms"]}}
    return slow if settings["sampleRate"] >= 1 else slow | {"$sampleRate": settings["sampleRate"]}


def _undo_left_filters(client: Client, progress: Progress) -> None:
    addresses = set(addresses_of(client))
    for change in recorded_changes():
        if change.what != _CHANGE or addresses.isdisjoint(change.addresses):
            continue
        if not change.is_left:
            raise ShardlabError("Another capture of this cluster is running. Wait until it ends.")
        attempt(change, lambda left: undo(client, left, LEFT_SECONDS), progress)
