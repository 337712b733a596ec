"""Groups of flags that many tasks share."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, TypeVar

from shardlab.cli.command import RUNNING_TASK
from shardlab.cli.flags import FROM_ENVIRONMENT, Heading
from shardlab.common.passwords import without_given_passwords
from shardlab.common.versions import require_version
from shardlab.common.wording import printable
from shardlab.errors import ShardlabError
from shardlab.progress import Advance, Progress, Unit

if TYPE_CHECKING:
    from rich.console import RenderableType

    from shardlab.cluster import Cluster
    from shardlab.common.connections import Client, ShardConnector

T = TypeVar("T")

CollectionFlag = Annotated[str, "The collection, as DATABASE.COLLECTION"]
DEFAULT_COLLECTION = "lab.users"
ShowCommandsFlag = Annotated[
    bool, "Also print the commands that do the same by hand", FROM_ENVIRONMENT, Heading("Output")
]


class _OnTerminal(Progress):
    """Loads the terminal library only when there is something to draw."""

    @cached_property
    def _terminal(self) -> Progress:
        from shardlab.reports.terminal import TerminalProgress

        return TerminalProgress()

    def say(self, message: str) -> None:
        if sys.stderr.isatty():
            self._terminal.say(message)
        else:
            sys.stderr.write(f"{printable(message)}\n")

    def warn(self, message: str) -> None:
        self._terminal.warn(message)

    @contextmanager
    def bar(self, label: str, total: float | None, unit: Unit = "items") -> Iterator[Advance]:
        with self._terminal.bar(label, total, unit) as advance:
            yield advance


@dataclass
class Output:
    json: Annotated[bool, "Print one JSON document; progress goes to stderr", Heading("Output")] = False

    @cached_property
    def progress(self) -> Progress:
        return _OnTerminal()

    @cached_property
    def _further_fields(self) -> dict[str, object]:
        return {}

    def show_commands(self, lines: Sequence[str]) -> None:
        """Call it before the result is shown. With --json they become the result's field `commands`."""
        if self.json:
            self._further_fields["commands"] = list(lines)
        else:
            print(*map(printable, lines), "", sep="\n")

    def show(self, result: T, view: Callable[[T], "RenderableType"]) -> None:
        if self.json:
            from shardlab.reports.json_output import to_json

            print(without_given_passwords(to_json(result, **self._further_fields)))
        else:
            from shardlab.reports.terminal import console

            console().print(view(result))

    def tell(self, result: object, line: str) -> None:
        """For a result that is one line of shardlab's own, which is neither wrapped nor masked."""
        if self.json:
            from shardlab.reports.json_output import to_json

            line = to_json(result, **self._further_fields)
        print(line)


@dataclass
class Lab:
    """A cluster that shardlab started."""

    name: Annotated[str, "The cluster", FROM_ENVIRONMENT, Heading("Which cluster")] = "default"

    def cluster(self) -> "Cluster":
        """The stored cluster, in whatever state it is."""
        from shardlab.cluster import Cluster
        from shardlab.lifecycle.temporary_changes import undo_left_changes

        cluster = Cluster.open(self.name)
        undo_left_changes(cluster.state, _OnTerminal())
        return cluster

    def running_cluster(self) -> "Cluster":
        from shardlab.cluster import Cluster

        return Cluster.attach(self.cluster().name)


@dataclass
class Target(Lab):
    """A lab cluster, or any other by its connection string."""

    uri: Annotated[
        str | None,
        "Connection string of another cluster, or env:VARIABLE; SHARDLAB_URI if there is no lab cluster",
    ] = None

    def connection_string(self) -> str:
        return self.running_cluster().uri if self.uri is None else self.uri

    @contextmanager
    def client(self, *, only_reads: bool = False) -> Iterator["Client"]:
        from shardlab.common.changes.undoing import undo_left_changes
        from shardlab.common.connections import APPLICATION_NAME, connect

        with connect(
            self.connection_string(), appname=APPLICATION_NAME, serverSelectionTimeoutMS=5000
        ) as client:
            if self.uri is not None and (task := RUNNING_TASK.get()):
                require_version(client, task)
            if self.uri is not None and not only_reads:
                undo_left_changes(client, _OnTerminal())
            yield client

    def shard_connector(self) -> "ShardConnector | None":
        """A lab's own way to its shards, whose host names may resolve only inside Docker."""
        return self.running_cluster().shard_client if self.uri is None else None


def check_seconds(seconds: int) -> None:
    if seconds < 1:
        raise ShardlabError(f"--seconds must be 1 or more, not {seconds}.")
