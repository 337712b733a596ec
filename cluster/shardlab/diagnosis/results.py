"""What `diagnose` returns, and prints with --json."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from shardlab.diagnosis.kinds import FaultKind
from shardlab.keys.shard_key import KeyDocument
from shardlab.sharding.steps.step import SkippedCheck

Severity = Literal["problem", "warning", "note"]


class Fault(Struct, frozen=True, kw_only=True):
    """Each of `commands` is for a POSIX shell, and they are run in order."""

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


class NotChecked(SkippedCheck, frozen=True):
    collections: list[str]  # Empty when the whole check was left out.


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
        return any(fault.severity == "problem" for fault in self.findings)

    def without_values(self, mask: str) -> "ClusterDiagnosis":
        return replace(
            self,
            findings=[replace(fault, quoted=[mask] if fault.quoted else []) for fault in self.findings],
            collections=[
                replace(each, runs=[replace(run, min=mask) for run in each.runs]) for each in self.collections
            ],
        )
