"""An audit as JUnit XML: a test case for each finding, and one for the verdict."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from shardlab.audit.findings import AuditReport
from shardlab.reports.audit import details_of, shown, summary_of, title_of


def junit_xml(report: AuditReport | None, problem: str | None = None) -> str:
    """With no report, `problem` says why."""
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="shardlab audit")
    for finding in report.findings if report else ():
        case = SubElement(suite, "testcase", classname=shown(finding.collection), name=title_of(finding))
        if finding.call_sites:
            case.attrib |= {
                "file": shown(finding.call_sites[0].file),
                "line": str(finding.call_sites[0].line),
            }
        details = details_of(finding)
        result = SubElement(case, "skipped" if finding.allowed else "failure", message=details[0])
        result.attrib |= {} if finding.allowed else {"type": finding.outcome}
        result.text = "\n".join([f"{finding.count:,} × {shown(finding.line)}", *details])
    verdict = SubElement(suite, "testcase", classname="shardlab", name="The audit could judge the run")
    if report is None or report.verdict == "unknown" or report.not_judged:
        SubElement(verdict, "error", message=" ".join(summary_of(report)) if report else shown(problem or ""))
    counts = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    suite.attrib |= {name: str(len(suite.findall(path))) for name, path in counts.items()}
    indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + tostring(root, encoding="unicode")
