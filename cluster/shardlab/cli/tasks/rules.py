"""The textbook rules of sharding, checked live."""

from typing import Annotated

from shardlab.cli.command import Exit, command
from shardlab.cli.options import Output, Target


@command
def rules(
    *,
    only: Annotated[list[str], "Try just the rule with this id; repeatable"],
    target: Target,
    output: Output,
) -> None:
    """Try each textbook rule of sharding on the running cluster, and tell whether it still holds.

    Works in scratch databases and a scratch zone, which it removes. Exits 1 only if a trial cannot finish.
    """
    from shardlab.reports.rules import rules_view
    from shardlab.rules.checking import check_rules
    from shardlab.rules.textbook import choose_rules

    chosen = choose_rules(only)
    with target.client() as client:
        report = check_rules(client, chosen, connect=target.shard_connector(), progress=output.progress)
    output.show(report, rules_view)
    if any(result.verdict == "failed" for result in report.rules):
        raise Exit(code=1)
