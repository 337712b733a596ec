"""What `diagnose` and `repair` return, and print with --json."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from shardlab.diagnosis.kinds import FaultKind, RepairKind
from shardlab.keys.shard_key import KeyDocument
from shardlab.sharding.steps.step import SkippedCheck

Severity = Literal["problem", "warning", "note"]


class FaultChoice(Struct, frozen=True):
    """One way to cure a fault, with a cost that only the user can accept."""

    name: str
    effect: str
    commands: list[str]


class Fault(Struct, frozen=True, kw_only=True):
    """`commands` are safe to run unread, in order, in a POSIX shell. With `choices` there are none."""

    kind: FaultKind
    severity: Severity
    collection: str | None = None
    shard: str | None = None
    evidence: str
    # Values from the data, and a server's own words, which can hold some. No other field has any.
    quoted: list[str] = []
    cause: str
    remedy: str
    commands: list[str] = []
    choices: list[FaultChoice] = []
    allowed: bool = False  # By --allow.


class NotChecked(SkippedCheck, frozen=True):
    collections: list[str]  # Empty when the whole check was left out.
    allowed: bool = False


class ChunkRun(Struct, frozen=True):
    """Neighbouring chunks on one shard. `share` is of the sampled documents, or of chunks if none were."""

    shard: str
    chunks: int
    share: float
    jumbo: bool
    min: str


class CollectionSpread(Struct, frozen=True, kw_only=True):
    """Each mapping is by shard, and is empty if it could not be read."""

    collection: str
    key: KeyDocument | None  # None for one that is not sharded.
    bytes: dict[str, int]
    operations_per_second: dict[str, float]
    busy: dict[str, float]  # Seconds spent in operations, each second.
    modelled_work: dict[str, float] = {}  # Shares of all the work in --workload.
    sampled: int = 0
    runs: list[ChunkRun] = []


class ClusterDiagnosis(Struct, frozen=True, kw_only=True):
    findings: list[Fault]  # Worst first.
    not_checked: list[NotChecked]
    passed: list[FaultKind]  # Checked everywhere, and not found.
    limits: list[str]  # What the checks that were made can have missed.
    version: str
    shards: list[str]
    collections: list[CollectionSpread]

    @property
    def has_problem(self) -> bool:
        return any(fault.severity == "problem" and not fault.allowed for fault in self.findings)

    @property
    def is_complete(self) -> bool:
        """Whether every check was made, but for those that are allowed to be left out."""
        return all(skipped.allowed for skipped in self.not_checked)

    def without_values(self, mask: str) -> "ClusterDiagnosis":
        return replace(
            self,
            findings=[replace(fault, quoted=[mask] if fault.quoted else []) for fault in self.findings],
            collections=[
                replace(spread, runs=[replace(run, min=mask) for run in spread.runs])
                for spread in self.collections
            ],
        )


class RepairResult(Struct, frozen=True, kw_only=True):
    """In a dry run the steps are those still to take, or `choices` says what must be decided first."""

    kind: RepairKind
    dry_run: bool
    changed: bool
    steps: list[str]
    choices: list[FaultChoice]
    counts: dict[str, int]
    set_aside_in: list[str]  # The collections that hold the copies.
    notes: list[str]
    left: list[str]  # What is still wrong.
