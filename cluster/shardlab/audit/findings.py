"""What an audit reports, and how repeats of one fault become one finding. Pure."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec

from shardlab.audit.allow_list import AllowList
from shardlab.audit.call_sites import Call, CallSite, CallSites
from shardlab.audit.tenants import shared_name, tenant_of
from shardlab.audit.transactions import WatchedTransactions
from shardlab.common.connections import Document
from shardlab.keys.shard_key import KeyDocument, ShardKey
from shardlab.workload.routing import Outcome

# Of each finding. A comment may well be new every time, as a request's id is.
_MAX_LABELS = 20
_MAX_CALLS = 1000


class AuditFinding(msgspec.Struct, kw_only=True):
    operation: str
    collection: str
    shape: str
    # unsharded: it took the key from a planned collection.
    outcome: Outcome = "scatter"
    key: KeyDocument
    reason: str
    allowed: bool
    by_marker: bool = False  # Allowed only by the allow_scatter marker of its tests.
    count: int = 0
    tests: list[str] = []
    applications: list[str] = []  # Each client's appName.
    comments: list[str] = []
    call_sites: list[CallSite] = []

    @property
    def pattern(self) -> str:
        return f"{self.operation} {self.collection} {self.shape}"


class NotSharded(msgspec.Struct, kw_only=True):
    """Operations on a planned collection that the server could not judge, so that the rules alone did."""

    collection: str
    key: KeyDocument
    cause: str
    operations: int = 0


class AuditReport(msgspec.Struct, kw_only=True):
    # unknown: nothing was caught, but some operations were not judged, or none was on a sharded collection.
    verdict: Literal["passed", "failed", "unknown"]
    findings: list[AuditFinding]
    targeted: int
    unsharded: int
    unreadable: int
    not_judged: int  # The unreadable, and findings with that outcome that are not allowed.
    transactions: WatchedTransactions
    unused_patterns: list[str]
    not_sharded: list[NotSharded] = []


class AuditFault(NamedTuple):
    """One occurrence of a finding."""

    verb: str
    namespace: str
    shape: str
    outcome: Outcome
    key: ShardKey | None
    reason: str
    query: Document | None = None  # The filter that has the shape.


@dataclass
class _Repeats:
    finding: AuditFinding
    # Each dictionary is a set in order.
    tests: dict[str, None] = field(default_factory=dict)
    applications: dict[str, None] = field(default_factory=dict)
    comments: dict[str, None] = field(default_factory=dict)
    calls: dict[Call, None] = field(default_factory=dict)


class Findings:
    def __init__(self, allow: AllowList, sites: CallSites) -> None:
        self._allow = allow
        self._sites = sites
        self._found: dict[tuple[object, ...], _Repeats] = {}

    def add(self, fault: AuditFault, application: str, comment: str, call: Call | None) -> None:
        tenant, collection = tenant_of(fault.namespace.partition(".")[0]), shared_name(fault.namespace)
        is_listed = self._allow.accepts(fault.verb, collection, fault.shape, fault.query)
        allowed = is_listed or bool(tenant and tenant.may_scatter)
        identity = (fault.verb, collection, fault.shape, fault.outcome, fault.key, allowed)
        if not (repeats := self._found.get(identity)):
            finding = AuditFinding(
                operation=fault.verb,
                collection=collection,
                shape=fault.shape,
                outcome=fault.outcome,
                key=fault.key.document() if fault.key else {},
                reason=fault.reason,
                allowed=allowed,
                by_marker=allowed and not is_listed,
            )
            repeats = self._found[identity] = _Repeats(finding)
        repeats.finding.count += 1
        if tenant:
            repeats.tests[tenant.test] = None
        for labels, label in ((repeats.applications, application), (repeats.comments, comment)):
            if label and len(labels) < _MAX_LABELS:
                labels[label] = None
        if call and len(repeats.calls) < _MAX_CALLS:
            repeats.calls[call] = None

    def listed(self) -> list[AuditFinding]:
        findings = (self._completed(repeats) for repeats in self._found.values())
        return sorted(findings, key=lambda one: (one.allowed, -one.count, one.pattern))

    def _completed(self, repeats: _Repeats) -> AuditFinding:
        has_failed = repeats.finding.outcome == "refused"
        seen = [each for call in repeats.calls for each in self._sites.of(call, has_failed=has_failed)]
        return msgspec.structs.replace(
            repeats.finding,
            tests=list(repeats.tests) or _distinct(each.test for each in seen if each.test),
            applications=list(repeats.applications),
            comments=list(repeats.comments),
            call_sites=list(dict.fromkeys(each.site for each in seen)),
        )


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
