"""The flags that `run` and the pytest plugin share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from shardlab.cli.flags import FROM_ENVIRONMENT, WRITTEN

if TYPE_CHECKING:
    from shardlab.harness.watching import Watch
    from shardlab.sharding.plan_file import PlanFile


@dataclass
class Testing:
    """Before and after the tests."""

    plan: Annotated[Path | None, "Shard and spread the collections of this plan.yaml first"] = None
    keep: Annotated[bool, "Leave the cluster up, and reuse it with clean databases", FROM_ENVIRONMENT] = False

    def plan_file(self) -> "PlanFile | None":
        if self.plan is None:
            return None
        from shardlab.sharding.plan_file import read_plan

        return read_plan(self.plan)


@dataclass
class Auditing:
    """The audit."""

    allow: Annotated[list[str], "Accept this scatter-gather, as in 'find app.users {email: ?}'; repeatable"]
    allow_file: Annotated[Path | None, "File of such patterns, one a line"] = None
    audit: Annotated[bool, "List the operations that went to every shard for want of the shard key"] = False
    fail_on_scatter: Annotated[bool, "Audit, and fail the run if the audit does not pass"] = False
    record: Annotated[
        Path | None, "Write the operations, with their values, to this workload file", WRITTEN
    ] = None

    @property
    def wanted(self) -> bool:
        return self.audit or self.fail_on_scatter

    def watch(self, run: str, maker: str | None = None, prefix: str = "--") -> "Watch":
        """Checks the files that the flags name."""
        from shardlab.common.output_files import WORKLOAD
        from shardlab.harness.watching import Watch

        allow: list[str] = []
        if self.wanted:
            from shardlab.audit.allow_list import read_allow_list

            allow = read_allow_list(self.allow, self.allow_file)
        if self.record:
            WORKLOAD.check(self.record, f"{prefix}record", apart_from=[self.allow_file])
        return Watch(audit=self.wanted, allow=allow, record=self.record, run=run, maker=maker)
