"""Replaying transactions to count their shards, and saying why they cross shards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from statistics import fmean

from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.lab.copy import LabCopy, error_name
from shardlab.advisor.lab.replay import Replayer, cut_short
from shardlab.advisor.model.links import Statement
from shardlab.advisor.plan.results import TransactionResult
from shardlab.common.connections import Document
from shardlab.workload.joins import on_collections
from shardlab.workload.operation import Operation
from shardlab.workload.routing import route

_MOST_OPERATIONS = 100
ACCEPT = (
    "Accept the slower commit. Splitting the transaction would lose its atomicity: one part could fail alone."
)


@dataclass
class _Outcome:
    unjudged: str = ""
    refusal: str = ""
    shards: int = 0
    writers: int = 0


@dataclass(frozen=True)
class TransactionReplayer:
    replayer: Replayer
    decisions: Decisions

    def replay(self, kind: int, count: int) -> TransactionResult:
        """`kind` is its place in the workload."""
        measure = self.decisions.measure
        shape, examples = measure.workload.transactions[kind], measure.linking.examples[kind]
        outcomes = [
            self._one(each[:_MOST_OPERATIONS]) for each in islice(cycle(examples), min(count, shape.count))
        ]

        def scaled(shares: Sequence[float]) -> int:
            return max(round(shape.count * fmean(shares)), any(shares))

        ran = [each for each in outcomes if each.shards]
        crossing = measure.database.crossing(kind, self.decisions.design, measure.shards)
        crosses = ran and (crossing or any(each.shards > 1 for each in ran))
        causes = dict(
            self._causes([step.operation for each in examples[:count] for step in each]) if crosses else ()
        )
        refusal = next((each.refusal for each in outcomes if each.refusal), "")
        unjudged = next((each.unjudged for each in outcomes if each.unjudged), "")
        # Examples that could not be judged are left out where others could.
        judged = [each for each in outcomes if not each.unjudged] or outcomes
        reason = refusal or " ".join(causes) or ("It stays on one shard." if ran else f"A step {unjudged}.")
        return TransactionResult(
            operations=shape.steps,
            count=shape.count,
            replayed=sum(not each.unjudged for each in outcomes),
            cross_shard=scaled([each.shards > 1 for each in judged]),
            two_phase=scaled([each.writers > 1 for each in judged]),
            refused=scaled([bool(each.refusal) for each in judged]),
            not_judged=scaled([bool(each.unjudged) for each in judged]),
            cross_shard_at_scale=scaled([crossing]),
            reason=reason,
            remedy=" ".join(dict.fromkeys(causes.values())),
        )

    def _one(self, statements: Sequence[Statement]) -> _Outcome:
        replayer, example = self.replayer, [each.operation for each in statements]
        if why := next(filter(None, map(replayer.copy.why_not, example)), ""):
            return _Outcome(unjudged=why)
        steps = list(self._with_values(statements))
        participants: list[Document] = []

        def attempt(copy: LabCopy) -> None:
            # Inserts come last, so that no document made for another step stands in their way.
            for operation, values in sorted(steps, key=lambda each: each.operation.kind == "insert"):
                key = replayer.keys.get(operation.collection)
                replayer.prepare(copy, operation, {k: values[k] for k in values if key and k in key.fields})
            with copy.transaction() as session:
                for operation, _ in steps:
                    copy.run(cut_short(operation), session)
                if copy is replayer.copy:
                    participants[:] = copy.participants(session)

        error, anyway = replayer.failure(attempt)
        if error and not anyway:
            foreseen = (f"{each} (code {error.code})" for each in self._refusals(example))
            return _Outcome(refusal=f"MongoDB refuses a step: {next(foreseen, error_name(error))}.")
        if error:
            return _Outcome(unjudged=f"fails in the lab without sharding too: {error_name(error)}")
        if not participants:
            return _Outcome(
                unjudged="was too slow or repeated a unique value, or mongos did not list its shards"
            )
        writers = sum(not each.get("readOnly") for each in participants)
        return _Outcome(shards=len(participants), writers=writers)

    def _refusals(self, example: Sequence[Operation]) -> Iterator[str]:
        replayer = self.replayer
        for part in (part for each in example for part in on_collections(each, replayer.schemas)):
            name = part.collection
            if refusal := route(
                part, replayer.keys.get(name), replayer.schemas.get(name), replayer.version
            ).refusal:
                yield f"on {name}, {refusal.reason}"

    def _with_values(self, statements: Sequence[Statement]) -> Iterator[Statement]:
        inserted: set[str] = set()
        for operation, values in statements:
            is_bare = operation.kind == "insert" and operation.document is None
            if not (is_bare and operation.collection in inserted):  # Two might repeat a unique value.
                inserted |= {operation.collection} if is_bare else set()
                yield Statement(self.replayer.filled(operation, values), values)

    def _causes(self, operations: Sequence[Operation]) -> Iterator[tuple[str, str]]:
        """Each with its remedy."""
        replayer, choice = self.replayer, self.decisions.choice
        parts = [part for each in operations for part in on_collections(each, replayer.schemas)]
        causes = []
        for part in parts:
            name, key = part.collection, replayer.keys.get(part.collection)
            if key is None:
                causes.append((f"{name} stays on the primary shard of its database.", ACCEPT))
            elif not route(part, key, replayer.schemas[name], replayer.version).narrowed:
                text = f"Its {part.kind} on {name} lacks {key.fields[0]}, and so asks every shard."
                causes.append((text, f"Add {key.fields[0]} to that filter."))
        sharded = sorted({part.collection for part in parts} & replayer.keys.keys())
        if len({choice(name).zones or name for name in sharded}) > 1:
            causes.append((f"No zone holds {', '.join(sharded)} together.", ACCEPT))
        yield from causes or [("It uses documents with different values of one key.", ACCEPT)]
