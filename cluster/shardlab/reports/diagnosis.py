"""A cluster's diagnosis on the terminal."""

from collections import Counter
from textwrap import wrap

from shardlab.common.wording import counted
from shardlab.diagnosis.results import ClusterDiagnosis, Fault
from shardlab.reports.terminal import console, plain, printable

_STYLES = {"problem": "bold red", "warning": "bold yellow", "note": "bold"}
_NAMED = 3


def headline(result: ClusterDiagnosis) -> str:
    if not result.passed and not result.findings:
        return "No check could be made in full."
    severities = Counter(fault.severity for fault in result.findings)
    found = ", ".join(counted(count, severity) for severity, count in severities.items()) or "No fault found"
    where = f" in {counted(len(result.collections), 'collection')} on {counted(len(result.shards), 'shard')}"
    left_out = len({each.kind for each in result.not_checked})
    but = f", but {counted(left_out, 'check')} could not be made in full" if left_out else ""
    return f"{found}{where if result.shards else ''}{but}."


def subject_of(fault: Fault) -> str:
    return " on ".join(filter(None, (fault.collection, fault.shard))) or "the cluster"


def unchecked_lines(result: ClusterDiagnosis) -> list[str]:
    """One for each reason."""
    kinds: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for each in result.not_checked:
        kinds.setdefault((each.why, tuple(each.collections)), []).append(each.kind)
    lines = []
    for (why, names), same in kinds.items():
        more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
        where = f" in {', '.join(names[:_NAMED])}{more}" if names else ""
        lines.append(f"{', '.join(same)}{where}: {why}")
    return lines


def print_findings(result: ClusterDiagnosis) -> None:
    """Sentences are wrapped here, since commands must stay whole to be pasted."""
    screen = console()

    def say(text: str, style: str = "", indent: str = "") -> None:
        lines = wrap(
            printable(text),
            screen.width,
            initial_indent=indent,
            subsequent_indent=indent + "  " * (not indent),
            break_on_hyphens=False,
        )
        screen.print(plain("\n".join(lines), style), soft_wrap=True)

    for fault in result.findings:
        say(f"{fault.severity.capitalize()}: {fault.kind}, {subject_of(fault)}", _STYLES[fault.severity])
        say(fault.evidence, indent="  ")
        if fault.quoted:
            say("; ".join(fault.quoted), "dim", indent="  ")
        say(f"Cause: {fault.cause}", indent="  ")
        say(f"Remedy: {fault.remedy}", indent="  ")
        screen.print(plain("".join(f"{command}\n" for command in fault.commands), "cyan"), soft_wrap=True)
    for line in unchecked_lines(result):
        say(f"Not checked: {line}", "yellow")
    screen.print(plain(" ".join([headline(result), *result.limits])), soft_wrap=True)
