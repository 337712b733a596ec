"""One pytest run's cluster, from the first test that needs it to the end of the run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardlab.cluster import Cluster
from shardlab.common.connections import APPLICATION_NAME
from shardlab.harness.external import ExternalCluster
from shardlab.harness.lease import save_logs, start_or_join
from shardlab.harness.watching import Watch, Watched
from shardlab.lifecycle.state import cluster_folder, locked

if TYPE_CHECKING:
    from shardlab.audit.call_sites import CallSites
    from shardlab.sharding.plan_file import PlanFile


@dataclass
class SessionOutcome:
    watched: Watched = field(default_factory=Watched)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Session:
    """Each of the run's processes has an equal one. Any may `open` it; the first process `close`s it."""

    run: str
    owner_pid: int
    settings: Mapping[str, Any]
    attach: str | None
    uri: str | None
    kept: str | None  # The name of the cluster that the first process has claimed.
    reuses_databases: bool
    plan: "PlanFile | None"
    watch: Watch
    logs: Path

    @property
    def is_borrowed(self) -> bool:
        return bool(self.attach or self.uri)

    @property
    def _name(self) -> str:
        return self.attach or self.kept or f"pytest-{self.run}"

    def open(self) -> Cluster:
        if self.uri:  # Its own databases are not the tests', so the plan is only for those of sharded_db.
            return ExternalCluster(self.uri)
        if self.attach:
            cluster = Cluster.attach(self.attach)
        elif self.kept:
            from shardlab.harness.kept import RunPreparation, start_or_clean

            preparation = RunPreparation(repr(self.plan), self._apply_plan) if self.plan else None
            cluster = start_or_clean(self.kept, self.settings, self.run, preparation=preparation)
        else:
            cluster = start_or_join(self._name, self.settings, self.owner_pid)
        if self.plan and not self.kept:
            with locked(self._name):
                self._apply_plan(cluster)
        self.watch.begin(cluster)
        return cluster

    def _apply_plan(self, cluster: Cluster) -> None:
        from shardlab.harness.planned import apply_for_tests

        if self.plan:
            with cluster.client(appname=APPLICATION_NAME) as client:
                apply_for_tests(client, self.plan)

    def close(self, *, tests_failed: bool, sites: "CallSites | None" = None) -> SessionOutcome:
        if self.uri:
            return SessionOutcome()
        with locked(self._name):  # An interrupted worker may still be starting it.
            if not cluster_folder(self._name).exists():
                return SessionOutcome()
        with Cluster(self._name, throw_away=not (self.attach or self.kept)) as cluster:
            outcome = SessionOutcome(self.watch.finish(cluster, sites, self.plan))
            if tests_failed:
                outcome.notes.append(save_logs(cluster, self.logs))
            if self.kept:
                from shardlab.harness.kept import hand_back, kept_note

                if hand_back(cluster, self.run):
                    outcome.notes.append(kept_note(self.kept))
        return outcome
