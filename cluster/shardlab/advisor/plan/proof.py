"""The whole replay: every shape and every transaction, and what they show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from statistics import fmean
from typing import NamedTuple

from shardlab.advisor.inputs.examples import subject_of
from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.lab.copy import LabCopy, error_name
from shardlab.advisor.lab.indexing import TriedIndex
from shardlab.advisor.lab.replay import ReplayedExample, Replayer, cut_short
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
_MOST_OPERATIONS = 100  # Of one transaction. The rest are not replayed.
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
        """`kind` is the transaction's place in the workload. At most `count` examples are replayed."""
        measure = self.decisions.measure
        shape, examples = measure.workload.transactions[kind], measure.linking.examples[kind]
        chosen = islice(cycle(examples), min(count, shape.count))
        outcomes = [self._replay_example(example[:_MOST_OPERATIONS]) for example in chosen]

        def scaled(shares: Sequence[float]) -> int:
            """As a count of the workload's transactions. What happened at all is never rounded to none."""
            return max(round(shape.count * fmean(shares)), 1 if any(shares) else 0)

        ran = [outcome for outcome in outcomes if outcome.shards]
        crossing = measure.database.crossing(kind, self.decisions.design, measure.shards)
        remedies: dict[str, str] = {}  # By the cause of crossing shards.
        if ran and (crossing or any(outcome.shards > 1 for outcome in ran)):
            remedies = dict(
                self._causes([step.operation for example in examples[:count] for step in example])
            )
        refusal = next((outcome.refusal for outcome in outcomes if outcome.refusal), "")
        unjudged = next((outcome.unjudged for outcome in outcomes if outcome.unjudged), "")
        # Examples that could not be judged are left out where others could.
        judged = [outcome for outcome in outcomes if not outcome.unjudged] or outcomes
        reason = refusal or " ".join(remedies) or ("It stays on one shard." if ran else f"A step {unjudged}.")
        return TransactionResult(
            operations=shape.steps,
            count=shape.count,
            replayed=sum(not outcome.unjudged for outcome in outcomes),
            cross_shard=scaled([outcome.shards > 1 for outcome in judged]),
            two_phase=scaled([outcome.writers > 1 for outcome in judged]),
            refused=scaled([bool(outcome.refusal) for outcome in judged]),
            not_judged=scaled([bool(outcome.unjudged) for outcome in judged]),
            cross_shard_at_scale=scaled([crossing]),
            reason=reason,
            remedy=" ".join(dict.fromkeys(remedies.values())),
        )

    def _replay_example(self, statements: Sequence[Statement]) -> _Outcome:
        replayer, example = self.replayer, [statement.operation for statement in statements]
        if why := next(filter(None, map(replayer.copy.why_not, example)), ""):
            return _Outcome(unjudged=why)
        steps = list(self._with_values(statements))
        participants: list[Document] = []

        def attempt(copy: LabCopy) -> None:
            # Inserts come last, so that no document made for another step stands in their way.
            for operation, values in sorted(steps, key=lambda step: step.operation.kind == "insert"):
                key = replayer.keys.get(operation.collection)
                of_key = {field: value for field, value in values.items() if key and field in key.fields}
                replayer.prepare(copy, operation, of_key)
            with copy.transaction() as session:
                for operation, _ in steps:
                    copy.run(cut_short(operation), session)
                if copy is replayer.copy:
                    participants[:] = copy.participants(session)

        error, fails_unsharded = replayer.failure(attempt)
        if error and not fails_unsharded:
            foreseen = (f"{reason} (code {error.code})" for reason in self._refusals(example))
            return _Outcome(refusal=f"MongoDB refuses a step: {next(foreseen, error_name(error))}.")
        if error:
            return _Outcome(unjudged=f"fails in the lab without sharding too: {error_name(error)}")
        if not participants:
            return _Outcome(
                unjudged="was too slow or repeated a unique value, or mongos did not list its shards"
            )
        writers = sum(not participant.get("readOnly") for participant in participants)
        return _Outcome(shards=len(participants), writers=writers)

    def _refusals(self, example: Sequence[Operation]) -> Iterator[str]:
        replayer = self.replayer
        for part in (part for operation in example for part in on_collections(operation, replayer.schemas)):
            name = part.collection
            routing = route(part, replayer.keys.get(name), replayer.schemas.get(name), replayer.version)
            if routing.refusal:
                yield f"on {name}, {routing.refusal.reason}"

    def _with_values(self, statements: Sequence[Statement]) -> Iterator[Statement]:
        """Of the inserts whose documents the log lacks, only the first into each collection is kept.

        Two made-up documents might repeat a unique value.
        """
        inserted: set[str] = set()
        for operation, values in statements:
            if operation.kind == "insert" and operation.document is None:
                if operation.collection in inserted:
                    continue
                inserted.add(operation.collection)
            yield Statement(self.replayer.filled(operation, values), values)

    def _causes(self, operations: Sequence[Operation]) -> Iterator[tuple[str, str]]:
        """Why a transaction of these operations crosses shards, as pairs of a cause and its remedy."""
        replayer, choice = self.replayer, self.decisions.choice
        parts = [part for operation in operations for part in on_collections(operation, replayer.schemas)]
        causes = []
        for part in parts:
            name, key = part.collection, replayer.keys.get(part.collection)
            if key is None:
                causes.append((f"{name} lies whole on one shard.", ACCEPT))
            elif not route(part, key, replayer.schemas[name], replayer.version).narrowed:
                text = f"Its {part.kind} on {name} lacks {key.fields[0]}, and so asks every shard."
                causes.append((text, f"Add {key.fields[0]} to that filter."))
        sharded = sorted({part.collection for part in parts} & replayer.keys.keys())
        if len({choice(name).zones or name for name in sharded}) > 1:
            causes.append((f"No zone holds {', '.join(sharded)} together.", ACCEPT))
        yield from causes or [("It uses documents with different values of one key.", ACCEPT)]


def prove(
    replayer: Replayer, decisions: Decisions, indexes: Sequence[TriedIndex], progress: Progress
) -> Proof:
    measure = decisions.measure
    runs, transactions = _replay_all(replayer, decisions, progress)
    takes_an_id_twice = {
        name: replayer.takes_an_id_twice(name)
        for name, key in replayer.keys.items()
        if name not in replayer.copy.unbuilt
        and any(index.is_id for index in measure.schemas[name].unenforced(key))
    }
    gains = Gains(decisions)
    examiner, results = Examiner(decisions, gains, replayer.keys), []
    problems = [*examiner.of_answers(), *examiner.of_uniqueness(takes_an_id_twice), *gains.problems()]
    problems += map(_missing_index, indexes)
    for place, shape in enumerate(measure.workload.shapes):
        demands = gains.demands_of([shape])
        results.append(operation_result(shape, runs[place], gains.share(demands), _reach(demands, decisions)))
        for problem in examiner.of_operation(shape, results[-1], runs[place]):
            if problem.remedy and problem.kind in ("scatter", "fan-out", "wide"):
                problem.speedup_if_cured = gains.if_spread(demands)
            problems.append(problem)
    for kind, result in enumerate(transactions):
        share = sum(gains.share([item]) * part for item, part in measure.transaction_items[kind].items())
        sent_by = measure.workload.transactions[kind]
        for problem in examiner.of_transaction(result, sent_by, share, len(replayer.copy.lab.shards)):
            if problem.kind == "cross-shard" and problem.remedy != ACCEPT:
                problem.speedup_if_cured = gains.if_spread([kind])
            problems.append(problem)
    problems.sort(key=lambda problem: -problem.share)
    return Proof(results, _summed(transactions), problems)


def _missing_index(tried: TriedIndex) -> Problem:
    without, with_it = tried.examined
    return Problem(
        kind="index",
        subject=subject_of(tried.shapes[0]),
        count=round(sum(shape.count for shape in tried.shapes)),
        share=tried.saved,
        evidence="measured",
        effect=f"In the lab, a few runs examined {without:,} documents. With an index, {with_it:,}.",
        remedy=f"Add the index {tried.built} to {tried.collection}.",
    )


def _replay_all(
    replayer: Replayer, decisions: Decisions, progress: Progress
) -> tuple[dict[int, list[ReplayedExample]], list[TransactionResult]]:
    """The runs of each shape, by its place in the workload, and the result of each kind of transaction."""
    shapes, kinds = decisions.measure.workload.shapes, decisions.measure.workload.transactions
    transaction_replayer = TransactionReplayer(replayer, decisions)
    runs, transactions = {}, []
    with progress.bar("Replaying the workload", len(shapes) + len(kinds)) as advance:
        for kind in range(len(kinds)):
            transactions.append(transaction_replayer.replay(kind, _examples_each(len(kinds), *_TRANSACTIONS)))
            advance(1)
        for place in sorted(range(len(shapes)), key=lambda place: _harm(shapes[place])):
            runs[place] = replayer.replay(shapes[place], _examples_each(len(shapes), *_OPERATIONS))
            advance(1)
    return runs, transactions


def _examples_each(shapes: int, total: int, least: int, most: int) -> int:
    return max(least, min(most, total // shapes))


def _harm(shape: Shape) -> tuple[bool, bool]:
    """Reads go before updates, and what may empty a collection goes last."""
    may_empty = shape.kind == "delete" or any("$out" in stage for stage in shape.examples[0].pipeline)
    return may_empty, shape.kind in ("update", "findAndModify")


def _reach(demands: Sequence[Demand], decisions: Decisions) -> float | None:
    """By the model, the mean number of shards that a shape's own operation asks, without its joins."""
    for demand in demands:
        name, is_own = demand.shape.collection, demand.example.via in (None, "mapReduce")
        if is_own and name in decisions.keys and demand.shape.kind != "insert":
            row = decisions.measure.database.demands[name].index(demand)
            return round(float(decisions.work(name).visits[row].sum() / demand.shape.count), 3)
    return None


def _summed(shapes: list[TransactionResult]) -> Transactions:
    counts = (name for name in Transactions.__struct_fields__ if name != "shapes")
    return Transactions(
        **{name: sum(getattr(shape, name) for shape in shapes) for name in counts}, shapes=shapes
    )
