"""What is made of the operations that a run's servers logged: the audit's report, and a workload file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from shardlab.audit.call_sites import CallSites
from shardlab.audit.capture import Capture, Captured
from shardlab.audit.findings import AuditReport
from shardlab.audit.history import history_of, is_applications
from shardlab.audit.tenants import shared_name
from shardlab.audit.verdict import judge
from shardlab.common.output_files import WORKLOAD
from shardlab.common.wording import counted
from shardlab.workload.logs.application import is_tool
from shardlab.workload.logs.entries import Entry
from shardlab.workload.logs.formats.recording import recorded_lines


class Audit(Capture):
    def finish(self, allow: Sequence[str] = ()) -> AuditReport:
        return audit_of(self.end(), allow)


def audit_of(captured: Captured, allow: Sequence[str] = (), sites: CallSites | None = None) -> AuditReport:
    def entries() -> Iterator[Entry]:
        yield from captured.entries()
        history.unreadable += captured.unreadable

    history = history_of(entries())
    return judge(history, captured.catalog, allow, captured.version, sites)


def write_recording(captured: Captured, path: Path) -> str:
    """Returns a sentence on how it went."""
    counts: Counter[str] = Counter()

    def whole() -> Iterator[Entry]:
        for entry in captured.entries():
            is_operation = is_applications(entry)
            if not (is_operation or entry.name == "abortTransaction") or is_tool(entry.application):
                continue
            if entry.command and not entry.is_truncated:
                counts["recorded"] += is_operation
                yield replace(entry, collection=shared_name(entry.collection))
            else:
                counts["lost"] += 1

    WORKLOAD.write(path, recorded_lines(whole()))
    lost = counts["lost"] + captured.unreadable
    return f"Recorded {counted(counts['recorded'], 'operation')} in {path}." + (
        f" Left out, as the logs lack their filters: {lost:,}." if lost else ""
    )
