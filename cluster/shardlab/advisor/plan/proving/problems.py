"""What the replay's records mean: each shape's outcome, what breaks, and the remedy. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bson import Binary, ObjectId

from shardlab.advisor.inputs.examples import subject_of
from shardlab.advisor.model.database import Design
from shardlab.advisor.plan.proving.remedies import cure, narrowing
from shardlab.advisor.plan.proving.replay import Run, tally, worst
from shardlab.advisor.plan.results import JoinResult, OperationResult, Problem, ProblemKind, TransactionResult
from shardlab.advisor.plan.source import Sampled
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.operation import Operation, Shape
from shardlab.workload.routing import route
from shardlab.workload.shapes import shape_of
from shardlab.workload.updates import has_equality

_RACING = "Without the key, two of these upserts at once can each insert a document, on different shards."
_NARROWER = "Ask for a narrower range or fewer values, or give more of the key."


def operation_result(
    shape: Shape, runs: Sequence[Run], total: float, at_scale: float | None
) -> OperationResult:
    run = worst(runs)
    return OperationResult(
        collection=shape.collection,
        kind=shape.kind,
        shape=shape.shape,
        detail=shape.detail,
        count=round(shape.count),
        share=shape.count / total,
        outcome=run.outcome,
        reason=_reason(run),
        replayed=sum(not each.unjudged for each in runs),
        found=sum(each.found for each in runs),
        shards_reached=tally(runs),
        shards_at_scale=at_scale,
        error_code=run.error_code,
        changes_key=any(each.changes_key for each in runs),
        joins=[
            JoinResult(
                collection=part.collection,
                via=part.via,
                shape=shape_of(part.filter),
                outcome=routing.outcome,
                reason=f"It {routing.reason}.",
            )
            for part, routing in run.parts
            if part.via and part.via != "mapReduce"
        ],
    )


def _reason(run: Run) -> str:
    if run.unjudged:
        return f"It {run.unjudged}."
    if run.refusal:
        known = next((routing.reason for _, routing in run.parts if routing.outcome == "refused"), "")
        return f"MongoDB refuses it: {f'{known} (code {run.error_code})' if known else run.refusal}."
    part, routing = next(each for each in run.parts if each[1].outcome == run.outcome)
    return f"{f'Its ${part.via} on {part.collection}' if part.via else 'It'} {routing.reason}."


@dataclass(frozen=True)
class Examiner:
    sampled: Mapping[str, Sampled]
    keys: Mapping[str, ShardKey]
    design: Design
    for_shards: int
    total: float  # Operations in the workload.

    def of_operation(self, shape: Shape, result: OperationResult, runs: Sequence[Run]) -> Iterator[Problem]:
        run, subject = worst(runs), subject_of(shape)

        def problem(kind: ProblemKind, effect: str, remedy: str, *, modelled: bool = False) -> Problem:
            found = self._problem(kind, subject, result.count, effect, remedy)
            found.evidence = "none" if kind == "not-judged" else "modelled" if modelled else "measured"
            return found.sent_by([shape])

        if result.outcome == "not-judged":
            yield problem(
                "not-judged", result.reason, "Run it under the plan in your own tests, with `run --plan`."
            )
            return
        if run.refusal:
            cures = (
                cure(part, self.keys[part.collection], routing)
                for part, routing in run.parts
                if routing.outcome == "refused"
            )
            other = "Change the operation, or pin another key with --key."
            yield problem("refused", result.reason, next(cures, other))
            return
        for part, routing in run.parts:
            if routing.outcome == "scatter" and part.via in (None, "mapReduce"):
                older = route(part, self.keys[part.collection], self.sampled[part.collection].schema, (7, 0))
                refused = " MongoDB 7.0 refuses it." * (older.outcome == "refused")
                yield problem(
                    "scatter",
                    f"It {routing.reason}, and so asks every shard.{refused}",
                    narrowing(part, self.keys[part.collection], self.sampled[part.collection].schema),
                )
                if part.upsert:
                    yield problem(
                        "uniqueness", _RACING, cure(part, self.keys[part.collection], routing), modelled=True
                    )
            elif routing.outcome == "scatter":
                times = "" if part.via == "unionWith" else " for each document"
                effect = (
                    f"Its ${part.via} on {part.collection} {routing.reason}, and so asks every shard{times}."
                )
                yield problem(
                    "fan-out",
                    effect,
                    narrowing(part, self.keys[part.collection], self.sampled[part.collection].schema),
                )
            if (
                routing.refusal
                and routing.changes_key == "no"
                and part.kind != "insert"
                and not self._is_whole(part)
            ):
                effect = (
                    "The lab accepted it only because it met one shard. Once the documents that it may match "
                    f"span two, MongoDB refuses it: {routing.refusal.reason}."
                )
                yield problem(
                    "refused", effect, cure(part, self.keys[part.collection], routing), modelled=True
                )
        if result.changes_key:
            effect = (
                "It changes the shard key. MongoDB then moves the document between shards in a transaction, "
                "and allows that only in a transaction or a retryable write."
            )
            yield problem("key-change", effect, "Keep retryWrites on, and send such updates one at a time.")
        elif run.parts[0][1].changes_key != "no":
            effect = (
                "It writes the whole document, and so its key. The replay took the key's value to "
                "stay the same."
            )
            remedy = "If that can change, put the whole key in the filter, and keep retryWrites on."
            yield problem("key-change", effect, remedy, modelled=True)
        reach = result.shards_at_scale or 0
        if result.outcome == "targeted" and reach > max(2, self.for_shards / 2):
            effect = (
                f"It gives so wide a part of the key that it reaches {reach:.0f} of {self.for_shards} shards."
            )
            yield problem("wide", effect, _NARROWER, modelled=True)
        elif result.outcome == "targeted" and run.parts[0][0].multi and reach >= 1.5:
            effect = (
                "It often needs more than one shard, and mongos then sends a write of many documents to all."
            )
            yield problem("wide", effect, _NARROWER, modelled=True)

    def of_transaction(self, result: TransactionResult, lab_shards: int) -> Iterator[Problem]:
        subject = "transaction: " + "; ".join(step.removesuffix(" {}") for step in result.operations)
        steps = len(result.operations)

        def problem(kind: ProblemKind, count: int, effect: str, remedy: str) -> Problem:
            found = self._problem(kind, subject, count, effect, remedy)
            found.share = min(1, found.share * steps)
            return found

        if result.refused:
            yield problem(
                "refused", result.refused, result.reason, "Change that step; the whole transaction fails."
            )
        elif result.not_judged:
            unjudged = problem("not-judged", result.count, result.reason, "Run it with `run --plan`.")
            unjudged.evidence = "none"
            yield unjudged
        elif result.cross_shard or result.cross_shard_at_scale:
            commit = f", {result.two_phase / result.count:.0%} with a two-phase commit" * bool(
                result.two_phase
            )
            seen = (
                f"On the lab's {lab_shards}, with its split points, "
                f"{result.cross_shard / result.count:.0%} did{commit}."
                if result.cross_shard
                else f"On the lab's {lab_shards} none did, but only by luck."
            )
            share = result.cross_shard_at_scale / result.count
            effect = (
                f"By the model, {share:.0%} will cross shards on {self.for_shards}. {seen} {result.reason}"
            )
            crossing = problem("cross-shard", result.count, effect, result.remedy)
            crossing.evidence = "measured" if result.cross_shard else "modelled"
            yield crossing

    def of_uniqueness(self, shapes: Sequence[Shape], repeated: Mapping[str, bool]) -> Iterator[Problem]:
        """`repeated` tells, for each collection tried, whether the lab stored one _id twice."""
        random_ids = []
        for name, key in self.keys.items():
            own = [
                each
                for each in shapes
                if each.collection == name and (each.kind == "insert" or each.examples[0].upsert)
            ]
            writes = round(sum(each.count for each in own))
            for index in self.sampled[name].schema.unenforced(key):
                if index.is_id and all(
                    isinstance(each.get("_id"), ObjectId | Binary) for each in self.sampled[name].picks
                ):
                    random_ids.append(name)
                    continue
                effect = (
                    "Each shard checks only its own documents, so two shards can hold the same "
                    f"{', '.join(index.fields)}."
                )
                remedy = (
                    "Make every _id from a source that cannot repeat, and do not count on a "
                    "duplicate key error."
                )
                found = self._problem("uniqueness", f"{name} index {index.name}", writes, effect, remedy)
                found.evidence = "measured" if index.is_id and repeated.get(name) else "modelled"
                yield found.sent_by(own)
        if random_ids:
            effect = "_id is then unique only within each shard."
            remedy = "None, as long as every _id is a new ObjectId or UUID, like those in the sample."
            found = self._problem("uniqueness", f"_id in {', '.join(random_ids)}", 0, effect, remedy)
            found.evidence = "measured" if all(map(repeated.get, random_ids)) else "modelled"
            yield found

    def _problem(self, kind: ProblemKind, subject: str, count: int, effect: str, remedy: str) -> Problem:
        share = count / self.total if self.total else 0
        return Problem(
            kind=kind,
            subject=subject,
            count=count,
            share=share,
            evidence="measured",
            effect=effect,
            remedy=remedy,
        )

    def _is_whole(self, part: Operation) -> bool:
        """Whether zones keep all that the operation can match on one shard."""
        is_zoned = self.design[part.collection].zones is not None
        return is_zoned and has_equality(part.filter, self.keys[part.collection].fields[0])
