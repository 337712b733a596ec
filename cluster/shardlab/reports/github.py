"""An audit for GitHub Actions: annotations on the lines of code, and a summary of the job."""

from html import escape
from pathlib import Path

from shardlab.audit.findings import AuditFinding, AuditReport
from shardlab.reports.audit import details_of, shown, summary_of, title_of

# GitHub shows fewer annotations than this, and drops a summary of over 1 MiB.
_MAX_ANNOTATIONS = 50
_MAX_SUMMARY_BYTES = 500_000


def annotations(report: AuditReport | None, problem: str | None, level: str, workspace: Path) -> list[str]:
    """Workflow commands, one a line. `level` is error or warning."""
    lines = []
    for finding in report.findings if report else ():
        if not finding.allowed:
            places = [
                {"file": _in(workspace, site.file), "line": str(site.line)} for site in finding.call_sites
            ]
            message = "\n".join([shown(finding.line), *details_of(finding)])
            lines += [
                _command(level, place | {"title": title_of(finding)}, message) for place in places or [{}]
            ]
    if report is None or report.verdict == "unknown":
        message = " ".join(summary_of(report)) if report else shown(problem or "")
        lines.insert(0, _command(level, {"title": "shardlab audit"}, message))
    return lines[:_MAX_ANNOTATIONS]


def job_summary(report: AuditReport | None, problem: str | None) -> str:
    """One block of HTML with no blank line, so that nothing in it is read as Markdown."""
    lines = ["<h2>shardlab audit</h2>"]
    lines += [f"<p>{escape(line)}</p>" for line in (summary_of(report) if report else [shown(problem or "")])]
    if report and report.findings:
        rows, size = [], 0
        for row in map(_row, report.findings):
            if (size := size + len(row.encode())) > _MAX_SUMMARY_BYTES:
                break
            rows.append(row)
        lines += ["<table><tr><th>Times</th><th>Finding</th><th>Why, and where</th></tr>", *rows, "</table>"]
        if more := len(report.findings) - len(rows):
            lines.append(f"<p>And {more:,} more, in the job's log.</p>")
    return "\n" + "\n".join(lines) + "\n\n"


def _row(finding: AuditFinding) -> str:
    title = escape(title_of(finding)) + (" (allowed)" if finding.allowed else "")
    details = "<br>".join(f"<code>{escape(line)}</code>" for line in details_of(finding))
    return f"<tr><td>{finding.count:,}</td><td><code>{title}</code></td><td>{details}</td></tr>"


def _in(workspace: Path, file: str) -> str:
    path = Path(file).resolve()
    return shown(
        str(path.relative_to(workspace.resolve())) if path.is_relative_to(workspace.resolve()) else file
    )


def _command(level: str, properties: dict[str, str], message: str) -> str:
    spelled = (
        f"{name}={_data(value).replace(':', '%3A').replace(',', '%2C')}" for name, value in properties.items()
    )
    return f"::{level} {','.join(spelled)}::{_data(message)}"


def _data(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
