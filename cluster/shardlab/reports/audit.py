"""The scatter-gather audit. Plain lines, never wrapped, so that one can be copied into an allow-list."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from shardlab.audit.allow_list import exact_pattern
from shardlab.audit.findings import AuditFinding, AuditReport
from shardlab.audit.transactions import WatchedTransactions
from shardlab.common.wording import counted, printable
from shardlab.keys.shard_key import ShardKey

_SHOWN = 3
_INDENT = " " * 10
_HEADINGS = {
    "refused": "Refused by MongoDB",
    "unsharded": "Undid the plan",
    "scatter": "Went to every shard",
    "not-judged": "Not judged",
}
_COMMITS = {
    "twoPhaseCommit": "a two-phase commit",
    "singleWriteShard": "writes to one",
    "readOnly": "only reads",
}
# A line's end, what XML cannot hold, and the start of a command that CI runners obey anywhere in a line.
_UNSAFE = re.compile(r"[\x00-\x1f\u2028\u2029\ud800-\udfff\ufffe\uffff]|#(?=#(?:vso|teamcity)?\[)")


def audit_text(report: AuditReport) -> str:
    return "\n".join(map(shown, _lines(report)))


def allow_file_text(report: AuditReport) -> str:
    """A line for each finding, sorted so that the file changes little from one run to the next."""
    patterns = {
        exact_pattern(one.operation, one.collection, one.shape)
        for one in report.findings
        if not one.by_marker
    }
    heading = "# Findings that the audit accepts. Delete a line once its cause is fixed."
    return "\n".join([heading, *sorted(patterns, key=lambda line: (line.split()[1], line))])


def shown(text: str) -> str:
    """A user's text as one harmless line."""
    return _UNSAFE.sub(lambda match: f"\\x{ord(match[0]):02x}", printable(text))


def title_of(finding: AuditFinding) -> str:
    return shown(f"{_HEADINGS[finding.outcome]}: {finding.pattern}")


def details_of(finding: AuditFinding) -> list[str]:
    """Why, and then where."""
    key = f"; the key is {ShardKey.parse(finding.key)}" if finding.key else ""
    lines = [f"{finding.reason}{key}{_in_tests(finding.tests)}"]
    lines += [f"at {_some([*map(str, finding.call_sites)])}"] * bool(finding.call_sites)
    labels = {"appName": finding.applications, "comment": finding.comments}
    if named := [f"{label} {_some(given)}" for label, given in labels.items() if given]:
        lines.append(f"with {'; '.join(named)}")
    return [*map(shown, lines)]


def summary_of(report: AuditReport) -> list[str]:
    """What could not be seen, and then the verdict."""
    counts: Counter[str] = Counter()
    for finding in report.findings:
        counts["allowed" if finding.allowed else finding.outcome] += finding.count
    lines = [
        f"{each.collection} {each.cause}, so it was not sharded for {counted(each.operations, 'operation')}. "
        f"The rules judged them by the key {ShardKey.parse(each.key)} all the same."
        for each in report.not_sharded
    ]
    if report.unreadable:
        lines.append(f"Not judged, being too large or too odd for the servers' logs: {report.unreadable:,}.")
    if not report.targeted and not any(finding.key for finding in report.findings):
        lines.append("No query, update or delete ran on a sharded collection, so there was nothing to judge.")
    lines.append(
        f"Audit {'inconclusive' if report.verdict == 'unknown' else report.verdict}: "
        f"{counts['scatter']:,} scatter-gather, {counts['allowed']:,} allowed, {report.targeted:,} targeted, "
        f"{report.unsharded:,} on unsharded collections"
        + (f", {counts['refused']:,} refused" if counts["refused"] else "")
        + (f", {counts['unsharded']:,} against the plan" if counts["unsharded"] else "")
        + (f", {report.not_judged:,} not judged." if report.not_judged else ".")
    )
    return [*map(shown, lines)]


def _lines(report: AuditReport) -> Iterator[str]:
    for allowed in (False, True):
        for outcome, heading in _HEADINGS.items():
            findings = [one for one in report.findings if (one.allowed, one.outcome) == (allowed, outcome)]
            if findings:
                yield f"{heading}, and allowed{' to' * (outcome == 'scatter')}:" if allowed else f"{heading}:"
            for finding in findings:
                yield f"{finding.count:>7,} × {finding.pattern}"
                yield from (_INDENT + line for line in details_of(finding))
    yield from _transactions(report.transactions)
    for pattern in report.unused_patterns:
        yield f"Nothing matched the allowed pattern: {pattern}"
    yield from summary_of(report)


def _transactions(transactions: WatchedTransactions) -> Iterator[str]:
    if transactions.count:
        total = counted(transactions.count, "transaction")
        caution = "with more data and more shards, others may too"
        yield f"{transactions.cross_shard:,} of {total} crossed shards here; {caution}."
    for one in transactions.crossing:
        yield f"{one.count:>7,} with {', then '.join(one.steps)}"
        yield f"{_INDENT}{_COMMITS.get(one.commit, one.commit)}{_in_tests(one.tests)}"


def _in_tests(tests: list[str]) -> str:
    return f"; in {_some(tests)}" if tests else ""


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_SHOWN]) + (f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else "")
