"""What is made of a run's captured requests: the audit's report, and a workload file."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from shardlab.audit.call_sites import CallSites
from shardlab.audit.capture import Capture, Captured
from shardlab.audit.findings import AuditReport
from shardlab.audit.statements import statements_in, transaction_of
from shardlab.audit.tenants import shared_name
from shardlab.audit.traffic import UNREADABLE, Exchange
from shardlab.audit.verdict import Circumstances, judge
from shardlab.common.connections import Document
from shardlab.common.extended_json import spell
from shardlab.common.output_files import WORKLOAD
from shardlab.common.wording import counted
from shardlab.sharding.plan_file import PlanFile
from shardlab.workload.commands import OPERATION_COMMANDS, command_of
from shardlab.workload.logs.application import is_tool
from shardlab.workload.logs.entries import NEVER_RAN, STATEMENTS, Entry
from shardlab.workload.logs.formats.recording import recorded_lines
from shardlab.workload.logs.server_reports import is_servers_own


class Audit(Capture):
    def finish(self, allow: Sequence[str] = ()) -> AuditReport:
        try:
            return audit_of(self.end(), allow)
        finally:
            self.cancel()


def audit_of(
    captured: Captured,
    allow: Sequence[str] = (),
    sites: CallSites | None = None,
    plan: PlanFile | None = None,
) -> AuditReport:
    known = Circumstances(version=captured.version, known=captured.known, allow=allow, sites=sites, plan=plan)
    return judge(captured.exchanges(), captured.catalog(), known)


def write_recording(captured: Captured, path: Path) -> str:
    """Returns a sentence on how it went."""
    counts: Counter[str] = Counter()

    def entries() -> Iterator[Entry]:
        for exchange in captured.exchanges():
            try:
                found = [] if is_tool(exchange.sender.application) else list(_entries_of(exchange))
            except UNREADABLE:
                counts["lost"] += not exchange.error
                continue
            counts["recorded"] += sum(entry.name != "abortTransaction" for entry in found)
            yield from found

    WORKLOAD.write(path, recorded_lines(entries()))
    lost = f" Left out, as they could not be read: {counts['lost']:,}." if counts["lost"] else ""
    return f"Recorded {counted(counts['recorded'], 'operation')} in {path}.{lost}"


def _entries_of(exchange: Exchange) -> Iterator[Entry]:
    """One for each statement. An insert has one for all its documents, and holds the first."""
    sent, time = exchange.command, datetime.fromtimestamp(exchange.time, UTC)
    envelope: Document = {}
    if "autocommit" in sent:
        envelope = {
            name: sent[name] for name in ("autocommit", "startTransaction", "readConcern") if name in sent
        }
        envelope["lsid"] = {"id": {"$uuid": transaction_of(sent)}}
    if (name := next(iter(sent))) == "abortTransaction":
        yield Entry(time, "admin.$cmd", name, {name: 1}, envelope)
    # A primary passes some of its reads on to the secondaries, marked as mirrored, to warm their caches.
    if (
        name not in OPERATION_COMMANDS
        or sent.get("mirrored")
        or (exchange.error or {}).get("code") in NEVER_RAN
    ):
        return
    for operation, _, _ in statements_in(exchange):
        if is_servers_own(operation.collection):
            continue
        command, documents = json.loads(spell(command_of(operation))), 0
        if operation.kind in STATEMENTS:
            command = command[f"{operation.kind}s"][0] | ({"let": command["let"]} if "let" in command else {})
        elif operation.kind == "insert":
            command["ordered"] = sent.get("ordered", True)
            documents = len(sent["documents"]) if name == "insert" else 1
        yield Entry(
            time, shared_name(operation.collection), operation.kind, command, envelope, documents=documents
        )
        if name == "insert":
            return
