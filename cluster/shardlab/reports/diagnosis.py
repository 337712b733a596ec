"""A cluster's diagnosis, and a repair, on the terminal."""

from collections import Counter
from collections.abc import Sequence
from textwrap import wrap

from shardlab.common.wording import counted, printable
from shardlab.diagnosis.results import ClusterDiagnosis, Fault, FaultChoice, RepairResult
from shardlab.reports.terminal import console, plain

_STYLES = {"problem": "bold red", "warning": "bold yellow", "note": "bold"}
_NAMED = 3


def headline(result: ClusterDiagnosis) -> str:
    if not result.passed and not result.findings:
        return "No check could be made in full."
    severities = Counter("allowed finding" if fault.allowed else fault.severity for fault in result.findings)
    found = ", ".join(counted(count, severity) for severity, count in severities.items()) or "No fault found"
    where = f" in {counted(len(result.collections), 'collection')} on {counted(len(result.shards), 'shard')}"
    left_out = len({skipped.kind for skipped in result.not_checked})
    but = f", but {counted(left_out, 'check')} could not be made in full" if left_out else ""
    return f"{found}{where if result.shards else ''}{but}."


def subject_of(fault: Fault) -> str:
    return " on ".join(filter(None, (fault.collection, fault.shard))) or "the cluster"


def unchecked_lines(result: ClusterDiagnosis) -> list[str]:
    """One for each reason."""
    kinds: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for skipped in result.not_checked:
        kind = f"{skipped.kind} (allowed)" if skipped.allowed else skipped.kind
        kinds.setdefault((skipped.why, tuple(skipped.collections)), []).append(kind)
    lines = []
    for (why, names), same in kinds.items():
        more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
        where = f" in {', '.join(names[:_NAMED])}{more}" if names else ""
        lines.append(f"{', '.join(same)}{where}: {why}")
    return lines


def print_findings(result: ClusterDiagnosis) -> None:
    for fault in result.findings:
        label = f"Allowed {fault.severity}" if fault.allowed else fault.severity.capitalize()
        _say(f"{label}: {fault.kind}, {subject_of(fault)}", "" if fault.allowed else _STYLES[fault.severity])
        _say(fault.evidence, indent="  ")
        if fault.quoted:
            _say("; ".join(fault.quoted), "dim", indent="  ")
        _say(f"Cause: {fault.cause}", indent="  ")
        _say(f"Remedy: {fault.remedy}", indent="  ")
        _print_commands(fault.commands, indent="")
        _print_choices(fault.choices)
        console().print()
    for line in unchecked_lines(result):
        _say(f"Not checked: {line}", "yellow")
    console().print(plain(" ".join([headline(result), *result.limits])), soft_wrap=True)


def print_repair(result: RepairResult) -> None:
    if result.steps:
        _say("To do:" if result.dry_run else "Done:", "bold")
    elif not result.choices:
        _say(f"Nothing to repair: no {result.kind} fault was found there.")
    for step in result.steps:
        _say(step, indent="  ")
    _print_choices(result.choices)
    if result.counts:
        counts = ", ".join(f"{name.replace('_', ' ')} {number:,}" for name, number in result.counts.items())
        _say(f"Counts: {counts}.")
    for database, _, collection in (name.partition(".") for name in result.set_aside_in):
        _say(
            f"The copies are in the database {database}, as the collection {collection}. "
            "Drop that when you no longer need them."
        )
    for note in result.notes:
        _say(note)
    for line in result.left:
        _say(f"Not finished: {line}", "yellow")
    if result.dry_run:
        _say("This was a dry run, so nothing was changed.")


def _print_choices(choices: Sequence[FaultChoice]) -> None:
    if choices:
        _say(
            "Run one of these, not all:" if len(choices) > 1 else "Run this only if you accept it:",
            "bold",
            "  ",
        )
    for choice in choices:
        _say(f"Choice {choice.name}. {choice.effect}", indent="  ")
        _print_commands(choice.commands, indent="    ")


def _print_commands(commands: Sequence[str], indent: str) -> None:
    for command in commands:
        console().print(plain(indent + command, "cyan"), soft_wrap=True)


def _say(text: str, style: str = "", indent: str = "") -> None:
    """Sentences are wrapped here and not by the console, since commands must stay whole to be pasted."""
    screen = console()
    lines = wrap(
        printable(text),
        screen.width,
        initial_indent=indent,
        subsequent_indent=indent or "  ",
        break_on_hyphens=False,
    )
    screen.print(plain("\n".join(lines), style), soft_wrap=True)
