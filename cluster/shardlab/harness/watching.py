"""The audit and the recording of one run, which read the same capture."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from shardlab.cluster import Cluster
from shardlab.errors import ShardlabError

if TYPE_CHECKING:
    from shardlab.audit.call_sites import CallSites
    from shardlab.audit.capture import Capture
    from shardlab.audit.findings import AuditReport
    from shardlab.sharding.plan_file import PlanFile


@dataclass
class Watched:
    audit: "AuditReport | None" = None
    recorded: str | None = None  # A sentence.
    problem: str | None = None

    @property
    def passes(self) -> bool:
        return self.audit is not None and self.audit.verdict == "passed"

    @property
    def had_nothing_to_judge(self) -> bool:
        audit = self.audit
        return (
            audit is not None and audit.verdict == "unknown" and not (audit.unreadable or audit.not_sharded)
        )


@dataclass(frozen=True, kw_only=True)
class Watch:
    """Does nothing, and loads nothing, if neither is wanted."""

    audit: bool = False
    allow: Sequence[str] = ()
    record: Path | None = None
    run: str
    maker: str | None = None

    @property
    def wanted(self) -> bool:
        return self.audit or self.record is not None

    def begin(self, cluster: Cluster) -> None:
        if self.wanted:
            self._capture(cluster).begin()

    def cancel(self, cluster: Cluster) -> None:
        if self.wanted:
            self._capture(cluster).cancel()

    def finish(
        self, cluster: Cluster, sites: "CallSites | None" = None, plan: "PlanFile | None" = None
    ) -> Watched:
        """A failure here must not hide the tests' own, so it is returned."""
        watched = Watched()
        if not self.wanted:
            return watched
        from shardlab.audit.recording import audit_of, write_recording

        try:
            captured = self._capture(cluster).end()
            watched.audit = audit_of(captured, self.allow, sites, plan) if self.audit else None
            watched.recorded = write_recording(captured, self.record) if self.record else None
        except ShardlabError as error:
            watched.problem = str(error) if self.audit else str(error).replace("The audit", "The recording")
        finally:
            self.cancel(cluster)
        return watched

    def _capture(self, cluster: Cluster) -> "Capture":
        from shardlab.audit.capture import Capture

        return Capture(cluster, self.run, self.maker)
