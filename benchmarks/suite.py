"""The benchmark's parts, run one after another."""

from benchmarks import (
    auditing,
    commands,
    diagnosing,
    large_inputs,
    one_container,
    planning,
    releases,
    scenarios,
    startup,
    suites,
    transfer,
    workloads,
)
from benchmarks.advisor import costs, probes, verdicts, working_set
from benchmarks.applications import speedups
from benchmarks.figures import Figures
from shardlab.errors import ShardlabError
from shardlab.progress import Progress

_PARTS = (
    startup.native,
    startup.docker,
    one_container.container,
    releases.releases,
    releases.growth,
    transfer.transfer,
    transfer.memory,
    commands.commands,
    scenarios.scenarios,
    large_inputs.large,
    commands.drills,
    commands.plugin,
    suites.suites,
    suites.long_suite,
    suites.kept_plan,
    auditing.audit,
    workloads.keep,
    workloads.logs,
    workloads.crowded_logs,
    planning.plan,
    planning.many_collections,
    speedups.applications,
    diagnosing.diagnose,
    verdicts.verdicts,
    verdicts.stability,
    costs.search,
    costs.model,
    probes.probes,
    working_set.working_set,
)


def run_benchmarks(names: list[str], runs: int, progress: Progress) -> list[Figures]:
    parts = {part.__name__: part for part in _PARTS}
    if unknown := set(names) - set(parts):
        raise ShardlabError(f"There is no part {min(unknown)!r}. There are: {', '.join(parts)}.")
    if runs < 1:
        raise ShardlabError(f"--runs must be 1 or more, not {runs}.")
    return [parts[name](runs, progress) for name in names or parts]
