"""The flags that `run` and the pytest plugin share."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from shardlab.cli.flags import FROM_ENVIRONMENT, WRITTEN
from shardlab.errors import ShardlabError

if TYPE_CHECKING:
    from shardlab.harness.watching import Watch, Watched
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

    allow: Annotated[list[str], "Accept this finding, as in 'find app.users {email: ?}'; repeatable"]
    allow_file: Annotated[Path | None, "File of such patterns, one a line"] = None
    audit: Annotated[bool, "List what can fail, go to every shard or answer differently once sharded"] = False
    fail_on_scatter: Annotated[bool, "Audit, and fail the run if the audit does not pass"] = False
    record: Annotated[
        Path | None, "Write the operations, with their values, to this workload file", WRITTEN
    ] = None
    junit: Annotated[Path | None, "Audit, and write the findings to this file as JUnit XML", WRITTEN] = None
    write_allow_file: Annotated[
        Path | None, "Audit, and write an allow file that accepts every finding", WRITTEN
    ] = None

    @property
    def wanted(self) -> bool:
        return bool(self.audit or self.fail_on_scatter or self.junit or self.write_allow_file)

    def watch(self, run: str, maker: str | None = None, prefix: str = "--") -> "Watch":
        """Checks the files that the flags name."""
        from shardlab.common.output_files import ALLOW_LIST, JUNIT, WORKLOAD
        from shardlab.harness.watching import Watch

        allow: list[str] = []
        if self.wanted:
            from shardlab.audit.allow_list import read_allow_list

            allow = read_allow_list(self.allow, self.allow_file)
        if self.record:
            WORKLOAD.check(self.record, f"{prefix}record", apart_from=[self.allow_file])
        if self.junit:
            JUNIT.check(self.junit, f"{prefix}junit", apart_from=[self.allow_file, self.record])
        if self.write_allow_file:
            flag = f"{prefix}write-allow-file"
            ALLOW_LIST.check(self.write_allow_file, flag, apart_from=[self.junit, self.record])
        return Watch(audit=self.wanted, allow=allow, record=self.record, run=run, maker=maker)

    def publish(self, watched: "Watched", say: Callable[[str], None], prefix: str = "--") -> list[str]:
        """Write the audit's files. Returns the lines to print on standard output for GitHub Actions."""
        if not self.wanted:
            return []
        from shardlab.common.output_files import ALLOW_LIST, JUNIT
        from shardlab.reports import github
        from shardlab.reports.audit import allow_file_text
        from shardlab.reports.junit import junit_xml

        report, problem = watched.audit, watched.problem
        if self.junit:
            JUNIT.write(self.junit, junit_xml(report, problem))
        # An audit that saw nothing must not empty the file.
        if self.write_allow_file and report and (report.findings or report.sharded):
            ALLOW_LIST.write(self.write_allow_file, allow_file_text(report))
            say(f"Wrote {self.write_allow_file}. Give it as the allow file, and only new findings will fail.")
        elif self.fail_on_scatter and report and report.verdict == "failed":
            say(f"To accept these findings for now, save them with {prefix}write-allow-file FILE.")
        if os.environ.get("GITHUB_ACTIONS") != "true":
            return []
        if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
            try:
                with Path(summary).open("a", encoding="utf-8") as file:
                    file.write(github.job_summary(report, problem))
            except OSError as error:
                raise ShardlabError(
                    f"Cannot write the job summary to {summary}: {error.strerror}."
                ) from error
        workspace = Path(os.environ.get("GITHUB_WORKSPACE", ""))
        return github.annotations(report, problem, "error" if self.fail_on_scatter else "warning", workspace)
