"""Which shard key? Scenarios, and the comparison on the user's own data."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from shardlab.cli.command import Exit, command
from shardlab.cli.flags import FROM_ENVIRONMENT, INSTEAD_OF_URI, WRITTEN
from shardlab.cli.launch import Launch
from shardlab.cli.options import Lab, Output, Target
from shardlab.cli.tasks.load import ReadingFlags

if TYPE_CHECKING:
    from shardlab.advisor.results import Comparison

UNMET_EXPECTATION = 2
Size = Annotated[str | None, "Judge for this much data, as in 2TB; the result states the default"]
OrderBy = Annotated[str | None, "The field that gives the arrival order; found from the data if not given"]


@dataclass
class Judging:
    """What a key must hold for, and where it is tried."""

    for_shards: Annotated[int, "Judge for a cluster of this many shards, from 2 to 64"] = 16
    lab_uri: Annotated[
        str | None, "Run the trials on this sharded cluster, in scratch databases", FROM_ENVIRONMENT
    ] = None
    skip_measurement: Annotated[bool, "Only model the speed-up, and do not measure it on four shards"] = False


@dataclass
class Presentation(Output):
    report: Annotated[Path | None, "Also write the result as one HTML page", WRITTEN] = None
    show_values: Annotated[bool, "Leave values from the data in the HTML page"] = False
    details: Annotated[bool, "Also print the method, each query's cost and every finding"] = False

    def check_report(self, *inputs: Path | None) -> None:
        """Fail now, not after the experiment."""
        from shardlab.common.output_files import REPORT

        if self.report:
            REPORT.check(self.report, "--report", inputs)

    def present(self, result: "Comparison", queries: Sequence[str] = ()) -> None:
        """The report is written first, so that it does not depend on anyone reading the rest."""
        from msgspec.structs import replace

        from shardlab.reports.comparison import commands_text, comparison_view
        from shardlab.reports.masking import masked, recorded_command

        result = replace(result, command=recorded_command(sys.argv[1:]))
        if self.report:
            from shardlab.reports.html import write_comparison

            hidden = replace(masked(result), command=recorded_command(sys.argv[1:], queries))
            write_comparison(result if self.show_values else hidden, self.report, self.progress)
        self.show(result, lambda result: comparison_view(result, details=self.details))
        if result.commands and not self.json:
            print(commands_text(result))
        if self.report:
            self.progress.say(f"Wrote {self.report}")


@command
def scenarios(*, lab: Lab, output: Output) -> None:
    """List the built-in scenarios, each with its lesson."""
    from shardlab.advisor.inputs.scenarios import built_in_scenarios
    from shardlab.reports.comparison import scenarios_view

    output.show(built_in_scenarios(), scenarios_view)


@command
def scenario(
    name_or_file: Annotated[str, "A built-in scenario, such as iot, or a YAML file"],
    /,
    *,
    scale: Annotated[float, "Multiply the number of documents"] = 1,
    seed: Annotated[int | None, "Seed of the generated data; the scenario's own if not given"] = None,
    order_by: OrderBy = None,
    size: Size = None,
    judging: Judging,
    output: Presentation,
    lab: Lab,
    launch: Launch,
    reading: ReadingFlags,
) -> None:
    """Try a scenario's shard keys on a real cluster, and recommend one.

    Starts the cluster if none is running, and leaves the collections to explore.
    Exits 2 if one of the scenario's expectations is not met.
    """
    from shardlab.advisor.comparing import run_scenario
    from shardlab.advisor.inputs.scenarios import load_scenario
    from shardlab.advisor.lab.cluster import TrialCluster

    experiment, source = load_scenario(
        name_or_file, scale=scale, seed=seed, options=reading.options(), progress=output.progress
    )
    output.check_report(Path(name_or_file), Path(source.name))
    result = run_scenario(
        experiment,
        source,
        TrialCluster(lab.name, launch.settings(), judging.lab_uri),
        for_shards=judging.for_shards,
        size=size,
        order_by=order_by,
        skip_measurement=judging.skip_measurement,
        progress=output.progress,
    )
    output.present(result)
    if unmet := sum(not outcome.met for outcome in result.expectations):
        raise Exit(f"Expectations not met: {unmet} of {len(result.expectations)}.", code=UNMET_EXPECTATION)


@command
def compare(
    *,
    file: Annotated[Path | None, "A data file, in any format that load reads", INSTEAD_OF_URI] = None,
    collection: Annotated[str | None, "Or a collection, as DATABASE.COLLECTION; it is only read"] = None,
    key: Annotated[list[str], "A candidate key; repeatable. With none, keys are searched for"],
    query: Annotated[
        list[str], "A filter as JSON, with any $sort, $update, $delete, $pipeline, $weight...; repeatable"
    ],
    workload: Annotated[list[Path], "A server log or profile to take the operations from; repeatable"],
    index: Annotated[list[str], "A secondary index, as tenant:1,created:-1; repeatable"],
    order_by: OrderBy = None,
    sample: Annotated[int, "Replay at most this many documents"] = 50_000,
    seed: Annotated[int, "Seed for sampling"] = 1,
    keep_copy: Annotated[bool, "Leave the trials' copies of your data in the lab, to explore them"] = False,
    size: Size = None,
    judging: Judging,
    output: Presentation,
    target: Target,
    launch: Launch,
    reading: ReadingFlags,
) -> None:
    """Try shard keys on your own data, and recommend one.

    The trials run in the lab, which it starts if need be, or on --lab-uri. --uri only says where to read
    --collection from.
    """
    from shardlab.advisor import comparing

    output.check_report(file, *workload)
    result = comparing.compare(
        file=file,
        collection=collection,
        uri=target.uri,
        keys=key,
        queries=query,
        indexes=index,
        workload=workload,
        order_by=order_by,
        sample=sample,
        seed=seed,
        for_shards=judging.for_shards,
        size=size,
        keep_copy=keep_copy,
        skip_measurement=judging.skip_measurement,
        name=target.name,
        lab_uri=judging.lab_uri,
        settings=launch.settings(),
        read_options=reading.options(),
        read_flags=_as_flags(reading),
        progress=output.progress,
    )
    output.present(result, query)


def _as_flags(reading: ReadingFlags) -> tuple[str, ...]:
    words = []
    for name, given in vars(reading).items():
        flag = "--" + name.replace("_", "-")
        values = given if isinstance(given, list) else [given] if given else []
        words += [flag if value is True else f"{flag}={value}" for value in values]
    return tuple(words)
