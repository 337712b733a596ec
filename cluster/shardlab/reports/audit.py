"""The scatter-gather audit. Plain lines, never wrapped, so that one can be copied into an allow-list."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from shardlab.audit.allow_list import exact_pattern, with_outcome
from shardlab.audit.findings import AuditFinding, AuditReport
from shardlab.audit.transactions import WatchedTransactions
from shardlab.common.wording import counted, printable
from shardlab.keys.shard_key import ShardKey

_SHOWN = 3
_INDENT = " " * 10
_HEADINGS = {
    "refused": "Refused by MongoDB",
    "unsharded": "Undid the plan",
    "differs": "Answers differently once sharded",
    "scatter": "Went to every shard",
}
_COMMITS = {
    "twoPhaseCommit": "a two-phase commit",
    "singleWriteShard": "writes to one",
    "readOnly": "only reads",
}
_WITHOUT_PLUGIN = "File and line are known only for pytest, with shardlab installed beside it."
# A line's end, what XML cannot hold, and the start of a command that CI runners obey anywhere in a line.
_UNSAFE = re.compile(r"[\x00-\x1f\u2028\u2029\ud800-\udfff\ufffe\uffff]|#(?=#(?:vso|teamcity)?\[)")


def audit_text(report: AuditReport) -> str:
    """A pass is one line. What was allowed is in the JSON and the JUnit XML."""
    return "\n".join(map(shown, [_pass_line(report)] if report.verdict == "passed" else _lines(report)))


def allow_file_text(report: AuditReport) -> str:
    """A line for each finding, sorted so that the file changes little from one run to the next."""
    patterns = {
        with_outcome(exact_pattern(finding.operation, finding.collection, finding.shape), finding.outcome)
        for finding in report.findings
        if not finding.by_marker
    }
    heading = "# Findings that the audit accepts. Delete a line once its cause is fixed."
    return "\n".join([heading, *sorted(patterns, key=lambda line: (line.split()[1], line))])


def shown(text: str) -> str:
    """A user's text as one harmless line."""
    return _UNSAFE.sub(lambda match: f"\\x{ord(match[0]):02x}", printable(text))


def title_of(finding: AuditFinding) -> str:
    return shown(f"{_HEADINGS[_group_of(finding)]}: {finding.pattern}")


def details_of(finding: AuditFinding) -> list[str]:
    """Why, where, and the fix."""
    key = f"; the key is {ShardKey.parse(finding.key)}" if finding.key else ""
    lines = [f"{finding.reason.removesuffix('.')}{key}{_in_tests(finding.tests)}"]
    if finding.call_sites:
        lines.append(f"at {_some([*map(str, finding.call_sites)])}")
    labels = {"appName": finding.applications, "comment": finding.comments}
    if named := [f"{label} {_some(given)}" for label, given in labels.items() if given]:
        lines.append(f"with {'; '.join(named)}")
    if finding.fix:
        lines.append(f"Fix: {finding.fix}")
    return [*map(shown, lines)]


def summary_of(report: AuditReport) -> list[str]:
    """What could not be seen, and then the verdict."""
    lines = [
        f"{lost.collection} {lost.cause}, so it was not sharded for {counted(lost.operations, 'operation')}. "
        f"The rules judged them by the key {ShardKey.parse(lost.key)} all the same."
        for lost in report.not_sharded
    ]
    if report.lacks_plugin:
        lines.append(_WITHOUT_PLUGIN)
    if report.unreadable:
        lines.append(f"Requests that shardlab could not read, and did not judge: {report.unreadable:,}.")
    if not report.sharded and report.verdict == "unknown":
        lines.append("Nothing ran on a sharded collection, so there was nothing to judge.")
    if report.not_sharded and report.verdict == "unknown":
        lines.append("Connect to the MONGODB_URI that `run` sets, which shards dropped collections again.")
    return [*map(shown, lines), _verdict_line(report)]


def _verdict_line(report: AuditReport) -> str:
    counts: Counter[str] = Counter()
    for finding in report.findings:
        counts["allowed" if finding.allowed else _group_of(finding)] += finding.count
    parts = [
        f"{counts['scatter']:,} scatter-gather, {counts['allowed']:,} allowed, {report.targeted:,} targeted",
        f"{report.unsharded:,} on unsharded collections",
    ]
    rare = {"refused": "refused", "differs": "with a different answer", "unsharded": "against the plan"}
    parts += [f"{counts[group]:,} {words}" for group, words in rare.items() if counts[group]]
    return f"Audit {'inconclusive' if report.verdict == 'unknown' else report.verdict}: {', '.join(parts)}."


def _pass_line(report: AuditReport) -> str:
    sentences = [_verdict_line(report)]
    if crossed := report.transactions.cross_shard:
        sentences.append(
            f"{crossed:,} of {counted(report.transactions.count, 'transaction')} may cross shards."
        )
    if report.not_sharded:
        names = list(dict.fromkeys(lost.collection for lost in report.not_sharded))
        sentences.append(f"Not sharded for a part of the run: {_some(names)}.")
    if report.unused_patterns:
        sentences.append(f"Nothing matched the allowed pattern: {_some(report.unused_patterns)}")
    return " ".join(sentences)


def _group_of(finding: AuditFinding) -> str:
    return finding.outcome if finding.outcome in _HEADINGS else "differs"


def _lines(report: AuditReport) -> Iterator[str]:
    standing = [finding for finding in report.findings if not finding.allowed]
    for group, heading in _HEADINGS.items():
        if findings := [finding for finding in standing if _group_of(finding) == group]:
            yield f"{heading}:"
        for finding in findings:
            yield f"{finding.count:>7,} × {finding.line}"
            yield from (_INDENT + line for line in details_of(finding))
    yield from _transactions(report.transactions)
    for pattern in report.unused_patterns:
        yield f"Nothing matched the allowed pattern: {pattern}"
    yield from summary_of(report)


def _transactions(transactions: WatchedTransactions) -> Iterator[str]:
    if transactions.count:
        total = counted(transactions.count, "transaction")
        yield f"{transactions.cross_shard:,} of {total} may cross shards."
    for one in transactions.crossing:
        yield f"{one.count:>7,} with {', then '.join(one.steps)}"
        yield f"{_INDENT}{_COMMITS.get(one.commit, one.commit)}{_in_tests(one.tests)}"


def _in_tests(tests: list[str]) -> str:
    return f"; in {_some(tests)}" if tests else ""


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_SHOWN]) + (f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else "")
