"""`--allow`: findings, and checks that cannot be made, which the user knows of and accepts."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from shardlab.common.connections import Namespace
from shardlab.common.wording import did_you_mean
from shardlab.diagnosis.kinds import KINDS
from shardlab.diagnosis.results import ClusterDiagnosis
from shardlab.errors import ShardlabError


@dataclass(frozen=True)
class Allowances:
    entries: frozenset[tuple[str, str | None]]  # Each is a kind, with a collection or for all of them.

    @classmethod
    def parse(cls, texts: Iterable[str]) -> "Allowances":
        entries = set()
        for text in texts:
            kind, colon, collection = text.partition(":")
            if kind not in KINDS:
                raise ShardlabError(
                    f"--allow takes KIND or KIND:DB.COLL, and there is no kind {kind!r}."
                    f"{did_you_mean(kind, KINDS)} The kinds are {', '.join(KINDS)}."
                )
            entries.add((kind, str(Namespace.parse(collection)) if colon else None))
        return cls(frozenset(entries))

    def mark(self, result: ClusterDiagnosis) -> ClusterDiagnosis:
        findings = [
            replace(fault, allowed=self._allows(fault.kind, fault.collection)) for fault in result.findings
        ]
        not_checked = [
            replace(
                skipped, allowed=all(self._allows(skipped.kind, name) for name in skipped.collections or [""])
            )
            for skipped in result.not_checked
        ]
        return replace(
            result, findings=sorted(findings, key=lambda fault: fault.allowed), not_checked=not_checked
        )

    def _allows(self, kind: str, collection: str | None) -> bool:
        whole_database = f"{(collection or '').partition('.')[0]}.*"
        return any((kind, name) in self.entries for name in (None, collection, whole_database))
