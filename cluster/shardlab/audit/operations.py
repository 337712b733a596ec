"""The faults of one query or write, by the rules and by what the server answered. Pure."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from shardlab.audit.catalog import WatchedCatalog
from shardlab.audit.failures import local_reason, sharding_reason
from shardlab.audit.findings import AuditFault, Outcome
from shardlab.audit.repeats import likeness
from shardlab.audit.statements import Answered
from shardlab.audit.tenants import shared_name
from shardlab.workload.answers.checking import AnswerCheck, Concerns
from shardlab.workload.answers.difference import Difference
from shardlab.workload.joins import on_collections
from shardlab.workload.operation import Operation
from shardlab.workload.placement import WorstPlacement
from shardlab.workload.refusals import MERGE_REMEDY, NO_INDEX_TO_MERGE_ON, is_sharding_error, names_one_id
from shardlab.workload.routing import Routing
from shardlab.workload.shapes import shape_of
from shardlab.workload.updates import has_equality

_MAX_REMEMBERED = 2000
# A document of a $merge lacks a field to match on, or has an array there.
_MERGE_ERRORS = (51132, 51185)


class Part(NamedTuple):
    """What an operation does to one real collection, with all that the rules say of it."""

    operation: Operation
    routing: Routing
    concerns: Concerns | None  # None on a collection that is not sharded.
    is_whole: bool  # It is the operation itself, and no join or read through a view.


class OperationJudge:
    def __init__(self, catalog: WatchedCatalog, placement: WorstPlacement, answers: AnswerCheck) -> None:
        self._catalog = catalog
        self._placement = placement
        self._answers = answers
        self._remembered: dict[Hashable, list[Part]] = {}

    def forget(self) -> None:
        """After a change of the catalog."""
        self._remembered.clear()

    def parts_of(self, operation: Operation) -> list[Part]:
        """They may be those of an earlier operation that had other values."""
        like = likeness(operation, self._catalog.keys.get(operation.collection))
        if (parts := self._remembered.get(like)) is None:
            if len(self._remembered) > _MAX_REMEMBERED:
                self.forget()
            parts = self._remembered[like] = [
                Part(
                    part,
                    self._placement.route(part),
                    self._answers.concerns(part) if part.collection in self._catalog.keys else None,
                    part is operation,
                )
                for part in on_collections(operation, self._catalog.schemas)
            ]
        return parts

    def refusal_in(self, statement: Answered, parts: list[Part]) -> tuple[Part | None, str] | None:
        """If the server refused it because of sharding: the part to blame, and why."""
        if (error := statement.error) is None:
            return None
        code, told = error.get("code"), local_reason(statement.operation.collection) or sharding_reason(error)
        # The server gives one error for all the parts. It is that of one on a sharded collection, if any.
        culprit = min(
            (part for part in parts if part.concerns),
            key=lambda part: (not part.routing.refusal, part.operation.via != "merge"),
            default=None,
        )
        if culprit is None:
            return (None, told) if told else None
        foreseen = culprit.routing.refusal
        if culprit.operation.via == "merge" and not foreseen:
            if code == NO_INDEX_TO_MERGE_ON:
                return culprit, f"$merge needs a unique index on just the fields of `on`; {MERGE_REMEDY}"
            if code in _MERGE_ERRORS and "on" not in culprit.operation.options:
                return culprit, "$merge needs one value of the shard key in every document"
        if not told and not is_sharding_error(code, foreseen):
            return None
        return culprit, foreseen.reason if foreseen else told or f"{culprit.routing.cause} (error {code})"

    def faults_of(self, statement: Answered, part: Part, refusal: str | None) -> Iterator[AuditFault]:
        """For a part on a sharded collection. `refusal` is the server's, if this part is to blame."""
        routing, foreseen = part.routing, part.routing.refusal
        if refusal or (routing.outcome == "refused" and not self._is_disproved(statement, part)):
            fix = foreseen.fix if foreseen else ""
            yield self._fault(statement, part, "refused", refusal or routing.reason, fix)
            return
        if routing.outcome == "scatter" and routing.narrowed:
            fix = "Send one write for each value of the whole key, or send it in a transaction."
            yield self._fault(statement, part, "scatter", routing.reason, fix)
        elif not routing.narrowed:
            yield self._fault(statement, part, "scatter", routing.cause)
        if part.concerns:
            operation = statement.operation if part.is_whole else part.operation
            for difference in self._answers.check(operation, part.concerns, statement.effect):
                yield self._fault(statement, part, difference.kind, difference.reason, difference.fix)

    def fault_of(self, difference: Difference) -> AuditFault:
        operation = difference.operation
        verb, shape = operation.via or operation.kind, shape_of(operation.filter)
        key = self._catalog.keys.get(operation.collection)
        return AuditFault(
            verb, operation.collection, shape, difference.kind, key, difference.reason, fix=difference.fix
        )

    def _is_disproved(self, statement: Answered, part: Part) -> bool:
        """A server may allow more than the rules know. It shows that only where it had cause to refuse."""
        if part.operation.collection in self._catalog.lost or statement.effect.matched is False:
            return False
        return not (part.routing.refusal and part.routing.refusal.if_apart)

    def _fault(
        self, statement: Answered, part: Part, outcome: Outcome, reason: str, fix: str = ""
    ) -> AuditFault:
        inner = part.operation
        named, key = (
            statement.operation if inner.via in (None, "mapReduce") else inner,
            self._catalog.keys[inner.collection],
        )
        if named.collection != inner.collection and outcome in ("scatter", "refused"):
            reason = f"reads {shared_name(inner.collection)} and {reason}"
        is_write = inner.kind in ("update", "delete", "findAndModify")
        lacks_key = not all(has_equality(inner.filter, field) for field in key.fields)
        return AuditFault(
            named.via or named.kind,
            named.collection,
            shape_of(named.filter),
            outcome,
            key,
            reason,
            fix=fix,
            query=named.filter,
            is_save=is_write
            and lacks_key
            and names_one_id(inner)
            and outcome in ("scatter", "refused", "missed"),
            may_scatter=inner.kind != "insert"
            and (not part.routing.narrowed or self._placement.is_broadcast(inner)),
        )
