"""One way in which an operation answers differently once its collection is sharded."""

from typing import Literal

from msgspec import Struct

from shardlab.workload.operation import Operation

DifferenceKind = Literal[
    "no-snapshot", "duplicate-id", "unordered", "change-events", "missing-key", "row-per-shard", "missed"
]


class Difference(Struct, frozen=True):
    """`reason` and `fix` are whole sentences, and hold no values of the data."""

    kind: DifferenceKind
    operation: Operation
    reason: str
    fix: str
