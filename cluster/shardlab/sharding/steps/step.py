"""One step of a plan. A dry run prints it, a rehearsal takes it in a lab, and a real run on the target."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from shardlab.common.connections import Client, Namespace
from shardlab.progress import Progress


@dataclass(frozen=True)
class PlanStep:
    namespace: Namespace
    what: str
    take: Callable[[Client, Progress], object]
    # MongoDB's names for the privileges that it needs on the collection.
    actions: tuple[str, ...] = ()
    changes_zones: bool = False
    is_long: bool = False  # Its time grows with the data.
    blocks_writes: bool = False

    def __str__(self) -> str:
        marks = ["long"] * self.is_long + ["blocks writes at each move"] * self.blocks_writes
        return f"{self.what} ({', '.join(marks)})" if marks else self.what


class SkippedCheck(msgspec.Struct, frozen=True):
    kind: str
    why: str
