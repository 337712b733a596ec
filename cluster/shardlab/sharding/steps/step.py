"""A step is one change to a cluster, as data. It can be printed, rehearsed in a lab, or carried out.

`apply`, `repair`, a plan's roll-out, the commands that `compare` advises and `--show-commands` are all
lists of steps. `changes` makes the common ones, and `taking` carries out a list.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import msgspec

from shardlab.common.connections import Client, Namespace
from shardlab.common.mongosh import literal
from shardlab.errors import ShardlabError
from shardlab.progress import Progress
from shardlab.sharding.steps.calls import ServerCall, TaskCall


def _left_to_the_user(client: Client, progress: Progress) -> None:
    raise ShardlabError("shardlab only describes this step. Take it yourself.")


@dataclass(frozen=True)
class PlanStep:
    namespace: Namespace | None  # None if it concerns the whole cluster.
    what: str
    # A ServerCall if the step is one command. A function if it must look at the cluster as it goes.
    take: Callable[[Client, Progress], object] = _left_to_the_user
    # MongoDB's names for the privileges that it needs on the collection.
    actions: tuple[str, ...] = ()
    changes_zones: bool = False
    is_long: bool = False  # Its time grows with the data.
    blocks_writes: bool = False
    tasks: tuple[TaskCall, ...] = ()  # The tasks with which a user takes it, in order.
    database_actions: tuple[str, ...] = ()  # The privileges that it needs on the whole database.
    # What a rehearsal takes in its place, if the step names a shard that the lab may lack.
    stand_in: Callable[[Client, Progress], object] | None = None
    # Neighbouring steps of one collection that say so are taken with the balancer kept off it.
    pauses_balancer: bool = False

    def printed(self) -> "PrintedStep":
        return PrintedStep(str(self), [str(task) for task in self.tasks])

    def __str__(self) -> str:
        marks = {"long": self.is_long, "blocks writes at each move": self.blocks_writes}
        shown = ", ".join(mark for mark, applies in marks.items() if applies)
        return f"{self.what} ({shown})" if shown else self.what


class PrintedStep(msgspec.Struct, frozen=True):
    """A step as --json and the pages show it."""

    text: str
    commands: list[str] = []


class SkippedCheck(msgspec.Struct, frozen=True):
    kind: str
    why: str


def for_mongosh(steps: Iterable[PlanStep]) -> list[str]:
    """One line for each step. It is made from the very command that taking the step would send."""
    return [
        step.take.for_mongosh() if isinstance(step.take, ServerCall) else f"// {literal(step.what)}"
        for step in steps
    ]
