"""The whole replay: every shape and every transaction, and what they show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from statistics import fmean
from typing import NamedTuple

from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.lab.copy import LabCopy, error_name
from shardlab.advisor.lab.replay import Replayer, cut_short
from shardlab.advisor.model.demands import Demand
from shardlab.advisor.model.links import Statement
from shardlab.advisor.plan.gains import Gains
from shardlab.advisor.plan.problems import Examiner, operation_result
from shardlab.advisor.plan.results import OperationResult, Problem, TransactionResult, Transactions
from shardlab.common.connections import Document
from shardlab.progress import Progress
from shardlab.workload.joins import on_collections
from shardlab.workload.operation import Operation, Shape
from shardlab.workload.routing import route

# How many examples are replayed: in all, and the least and the most of one shape.
_OPERATIONS, _TRANSACTIONS = (500, 2, 10), (200, 3, 100)
_MOST_OPERATIONS = 100
ACCEPT = (
    "Accept the slower commit. Splitting the transaction would lose its atomicity: one part could fail alone."
)


class Proof(NamedTuple):
    operations: list[OperationResult]
    transactions: Transactions
    problems: list[Problem]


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


def prove(replayer: Replayer, decisions: Decisions, progress: Progress) -> Proof:
    measure = decisions.measure
    shapes, groups = measure.workload.shapes, measure.workload.transactions
    together, gains = TransactionReplayer(replayer, decisions), Gains(decisions)
    runs, transactions = {}, []
    with progress.bar("Replaying the workload", len(shapes) + len(groups)) as advance:
        for kind in range(len(groups)):
            transactions.append(together.replay(kind, _each_of(len(groups), *_TRANSACTIONS)))
            advance(1)
        for place in sorted(range(len(shapes)), key=lambda place: _harm(shapes[place])):
            runs[place] = replayer.replay(shapes[place], _each_of(len(shapes), *_OPERATIONS))
            advance(1)
    repeated = {
        name: replayer.takes_an_id_twice(name)
        for name, key in replayer.keys.items()
        if name not in replayer.copy.unbuilt
        and any(index.is_id for index in measure.schemas[name].unenforced(key))
    }
    examiner, results = Examiner(decisions, gains, replayer.keys), []
    problems = [*examiner.of_answers(), *examiner.of_uniqueness(repeated), *gains.problems()]
    for place, shape in enumerate(shapes):
        demands = gains.demands_of([shape])
        results.append(operation_result(shape, runs[place], gains.share(demands), _reach(demands, decisions)))
        for found in examiner.of_operation(shape, results[-1], runs[place]):
            if found.remedy and found.kind in ("scatter", "fan-out", "wide"):
                found.speedup_if_cured = gains.if_spread(demands)
            problems.append(found)
    for kind, result in enumerate(transactions):
        share = sum(gains.share([item]) * part for item, part in measure.transaction_items[kind].items())
        for found in examiner.of_transaction(result, groups[kind], share, len(replayer.copy.lab.shards)):
            if found.kind == "cross-shard" and found.remedy != ACCEPT:
                found.speedup_if_cured = gains.if_spread([kind])
            problems.append(found)
    problems.sort(key=lambda problem: -problem.share)
    return Proof(results, _summed(transactions), problems)


def _each_of(shapes: int, total: int, least: int, most: int) -> int:
    return max(least, min(most, total // shapes))


def _harm(shape: Shape) -> tuple[bool, bool]:
    """Reads go before writes, and what may empty a collection goes last."""
    return shape.kind == "delete" or any(
        "$out" in stage for stage in shape.examples[0].pipeline
    ), shape.kind in ("update", "findAndModify")


def _reach(demands: Sequence[Demand], decisions: Decisions) -> float | None:
    """By the model, the mean number of shards that a shape's own operation asks, without its joins."""
    for demand in demands:
        name, is_own = demand.shape.collection, demand.example.via in (None, "mapReduce")
        if is_own and name in decisions.design and demand.shape.kind != "insert":
            row = decisions.measure.database.demands[name].index(demand)
            return round(float(decisions.work(name).visits[row].sum() / demand.shape.count), 3)
    return None


def _summed(shapes: list[TransactionResult]) -> Transactions:
    counts = (name for name in Transactions.__struct_fields__ if name != "shapes")
    return Transactions(
        **{name: sum(getattr(each, name) for each in shapes) for name in counts}, shapes=shapes
    )
