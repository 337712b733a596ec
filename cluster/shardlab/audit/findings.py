"""What an audit reports, and how repeats of one fault become one finding. Pure."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec

from shardlab.audit.allow_list import AllowList, with_outcome
from shardlab.audit.call_sites import Call, CallSite, CallSites
from shardlab.audit.mappers import mapper_fix
from shardlab.audit.tenants import Tenancy, shared_name, tenant_of
from shardlab.audit.traffic import Sender
from shardlab.audit.transactions import WatchedTransactions
from shardlab.common.connections import Document
from shardlab.keys.shard_key import KeyDocument, ShardKey
from shardlab.workload.answers.difference import DifferenceKind

# unsharded: it undid the plan, as by taking the key from a planned collection.
Outcome = Literal["scatter", "refused", "unsharded"] | DifferenceKind

# Of each finding. A comment may well be new every time, as a request's id is.
_MAX_LABELS = 20
_MAX_CALLS = 1000


class AuditFinding(msgspec.Struct, kw_only=True):
    operation: str
    collection: str
    shape: str
    outcome: Outcome = "scatter"
    key: KeyDocument
    reason: str
    fix: str = ""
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

    @property
    def line(self) -> str:
        """As it is printed, and as an allow-list takes it."""
        return with_outcome(self.pattern, self.outcome)


class NotSharded(msgspec.Struct, kw_only=True):
    """Operations on a planned collection that the server could not judge, so that the rules alone did."""

    collection: str
    key: KeyDocument
    cause: str
    operations: int = 0


class AuditReport(msgspec.Struct, kw_only=True):
    # unknown: nothing was caught, but a request could not be read, or too few were on a sharded collection.
    verdict: Literal["passed", "failed", "unknown"]
    findings: list[AuditFinding]
    sharded: int = 0  # Operations of any kind on a collection that really was sharded.
    targeted: int
    unsharded: int
    unreadable: int
    not_judged: int  # The same as the unreadable.
    transactions: WatchedTransactions
    unused_patterns: list[str]
    not_sharded: list[NotSharded] = []
    # PyMongo sent a finding, and shardlab's pytest plugin was not there to note the file and the line.
    lacks_plugin: bool = False


class AuditFault(NamedTuple):
    """One occurrence of a finding."""

    verb: str
    namespace: str
    shape: str
    outcome: Outcome
    key: ShardKey | None
    reason: str
    fix: str = ""
    query: Document | None = None  # The filter that has the shape.
    is_save: bool = False  # A write by _id that lacks the key, as an object mapper sends.
    may_scatter: bool = False  # Its shape goes to every shard, whatever else is wrong with it.


@dataclass
class _Repeats:
    finding: AuditFinding
    first: AuditFault
    # Each dictionary is a set in order.
    tests: dict[str, None] = field(default_factory=dict)
    applications: dict[str, None] = field(default_factory=dict)
    comments: dict[str, None] = field(default_factory=dict)
    drivers: dict[str, None] = field(default_factory=dict)
    calls: dict[Call, None] = field(default_factory=dict)


class Findings:
    def __init__(self, allow: AllowList, sites: CallSites | None, tenancy: Tenancy) -> None:
        self._tenancy = tenancy
        self._allow = allow
        self._sites = sites
        self._found: dict[tuple[object, ...], _Repeats] = {}

    def add(self, fault: AuditFault, sender: Sender, comment: str, call: Call | None) -> None:
        tenant, collection = tenant_of(fault.namespace.partition(".")[0]), shared_name(fault.namespace)
        is_listed = self._allow.accepts(
            fault.verb,
            collection,
            fault.shape,
            fault.outcome,
            query=fault.query,
            may_scatter=fault.may_scatter,
        )
        allowed = is_listed or bool(tenant and tenant.may_scatter)
        identity = (fault.verb, collection, fault.shape, fault.outcome, fault.key, fault.fix, allowed)
        if not (repeats := self._found.get(identity)):
            finding = AuditFinding(
                operation=fault.verb,
                collection=collection,
                shape=fault.shape,
                outcome=fault.outcome,
                key=fault.key.document() if fault.key else {},
                reason=fault.reason,
                fix=fault.fix,
                allowed=allowed,
                by_marker=allowed and not is_listed,
            )
            repeats = self._found[identity] = _Repeats(finding, fault)
        repeats.finding.count += 1
        if test := self._tenancy.of(fault.namespace.partition(".")[0]):
            repeats.tests[test] = None
        for labels, label in (
            (repeats.applications, sender.application),
            (repeats.drivers, sender.driver),
            (repeats.comments, comment),
        ):
            if label and len(labels) < _MAX_LABELS:
                labels[label] = None
        if call and len(repeats.calls) < _MAX_CALLS:
            repeats.calls[call] = None

    def listed(self) -> list[AuditFinding]:
        findings = (self._completed(repeats) for repeats in self._found.values())
        return sorted(findings, key=lambda finding: (finding.allowed, -finding.count, finding.line))

    def lacks_plugin(self) -> bool:
        standing = (repeats for repeats in self._found.values() if not repeats.finding.allowed)
        is_python = any(driver.startswith("PyMongo") for repeats in standing for driver in repeats.drivers)
        return is_python and self._sites is not None and not self._sites

    def _completed(self, repeats: _Repeats) -> AuditFinding:
        has_failed = repeats.finding.outcome == "refused"
        sites, fix = self._sites or CallSites(), repeats.finding.fix
        seen = [sighting for call in repeats.calls for sighting in sites.of(call, has_failed=has_failed)]
        if repeats.first.is_save and repeats.first.key:
            clues = [*repeats.drivers, *(sighting.package for sighting in seen)]
            fix = mapper_fix(clues, repeats.first.key) or fix
        return msgspec.structs.replace(
            repeats.finding,
            fix=fix,
            tests=list(repeats.tests) or _distinct(sighting.test for sighting in seen if sighting.test),
            applications=list(repeats.applications),
            comments=list(repeats.comments),
            call_sites=list(dict.fromkeys(sighting.site for sighting in seen)),
        )


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
