"""What the replay's records mean: each shape's outcome, what breaks, and the remedy. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bson import Binary, ObjectId
from msgspec.structs import replace

from shardlab.advisor.inputs.collections import Sampled
from shardlab.advisor.inputs.examples import subject_of
from shardlab.advisor.inputs.rewrites import stays_within
from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.lab.replay import ReplayedExample, tally, worst
from shardlab.advisor.plan.gains import Gains
from shardlab.advisor.plan.results import JoinResult, OperationResult, Problem, ProblemKind, TransactionResult
from shardlab.advisor.plan.writing import places_of
from shardlab.common.connections import Document
from shardlab.keys.ranges import named_fields
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.answers.checking import differences_in
from shardlab.workload.operation import Operation, Shape, TransactionShape
from shardlab.workload.placement import WorstPlacement
from shardlab.workload.refusals import MERGE_REMEDY
from shardlab.workload.routing import Routing, route, routed_filter
from shardlab.workload.shapes import shape_for, shape_of, step_of
from shardlab.workload.stand_ins import replaced
from shardlab.workload.updates import has_equality

_RACING = "Without the key, two of these upserts at once can each insert a document, on different shards."
_OWN_DOCUMENTS = "Each shard checks only its own documents"
_NEW_IDS = "Make every _id from a source that cannot repeat, and do not count on a duplicate key error."
_NARROWER = "Ask for a narrower range or fewer values, or give more of the key."


def operation_result(
    shape: Shape, runs: Sequence[ReplayedExample], share: float, at_scale: float | None
) -> OperationResult:
    run = worst(runs)
    return OperationResult(
        collection=shape.collection,
        kind=shape.kind,
        shape=shape.shape,
        detail=shape.detail,
        count=round(shape.count),
        share=share,
        outcome=run.outcome,
        reason=_reason(run),
        replayed=sum(not example.unjudged for example in runs),
        found=sum(example.found for example in runs),
        shards_reached=tally(runs),
        shards_at_scale=at_scale,
        error_code=run.error_code,
        changes_key=any(example.changes_key for example in runs),
        joins=[
            JoinResult(
                collection=part.collection,
                via=part.via,
                shape=shape_of(part.filter, shape.mask),
                outcome=routing.outcome,
                reason=f"It {routing.reason}.",
            )
            for part, routing in run.parts
            if part.via and part.via != "mapReduce"
        ],
    )


def _reason(run: ReplayedExample) -> str:
    if run.unjudged:
        return f"It {run.unjudged}."
    if run.refusal:
        known = next((routing.reason for _, routing in run.parts if routing.outcome == "refused"), "")
        why = f"{known} (code {run.error_code})" if known else run.refusal
        return f"MongoDB refuses it: {why}."
    part, routing = next((part, routing) for part, routing in run.parts if routing.outcome == run.outcome)
    subject = f"Its ${part.via} on {part.collection}" if part.via else "It"
    return f"{subject} {routing.reason}."


@dataclass(frozen=True)
class Examiner:
    decisions: Decisions
    gains: Gains
    keys: Mapping[str, ShardKey]

    def of_operation(
        self, shape: Shape, result: OperationResult, runs: Sequence[ReplayedExample]
    ) -> Iterator[Problem]:
        run = worst(runs)
        if result.outcome == "not-judged":
            remedy = "Run it under the plan in your own tests, with `run --plan`."
            yield self._problem(shape, "not-judged", result.reason, remedy)
        elif run.refusal:
            cures = (
                cure(part, self.keys[part.collection], routing)
                for part, routing in run.parts
                if routing.outcome == "refused"
            )
            yield self._problem(shape, "refused", result.reason, next(cures, _general_cure()))
        else:
            for part, routing in run.parts:
                if part.collection in self.keys:
                    yield from self._of_part(shape, part, routing)
            yield from self._of_key_change(shape, result, run)
            yield from self._of_reach(shape, result, run)

    def _problem(
        self, shape: Shape, kind: ProblemKind, effect: str, remedy: str, *, modelled: bool = False
    ) -> Problem:
        problem = self.gains.problem(kind, subject_of(shape), [shape], effect, remedy)
        if kind == "not-judged":
            problem.evidence = "none"
        elif not modelled:
            problem.evidence = "measured"
        return problem

    def _of_part(self, shape: Shape, part: Operation, routing: Routing) -> Iterator[Problem]:
        """`part` is the operation itself or one of its joins, on a sharded collection."""
        measure, key = self.decisions.measure, self.keys[part.collection]
        if routing.outcome == "scatter" and part.via in (None, "mapReduce"):
            effect = f"It {routing.reason}, and so asks every shard."
            if route(part, key, measure.schemas[part.collection], (7, 0)).outcome == "refused":
                effect += " MongoDB 7.0 refuses it."
            yield self._problem(
                shape, "scatter", effect, narrowing(part, key, measure.sampled[part.collection])
            )
            if part.upsert:
                yield self._problem(shape, "uniqueness", _RACING, cure(part, key, routing), modelled=True)
        elif routing.outcome == "scatter":
            times = "" if part.via == "unionWith" else " for each document"
            effect = f"Its ${part.via} on {part.collection} {routing.reason}, and so asks every shard{times}."
            yield self._problem(
                shape, "fan-out", effect, narrowing(part, key, measure.sampled[part.collection])
            )
        # With one value of the key's first field, zones keep all that it can match on one shard.
        in_one_zone = self.decisions.choice(part.collection).zones and has_equality(
            part.filter, key.fields[0]
        )
        if routing.refusal and routing.changes_key == "no" and part.kind != "insert" and not in_one_zone:
            effect = (
                "The lab accepted it only because it met one shard. Once the documents that it may match "
                f"span two, MongoDB refuses it: {routing.refusal.reason}."
            )
            yield self._problem(shape, "refused", effect, cure(part, key, routing), modelled=True)

    def _of_key_change(
        self, shape: Shape, result: OperationResult, run: ReplayedExample
    ) -> Iterator[Problem]:
        _, routing = run.parts[0]
        if result.changes_key:
            effect = (
                "It changes the shard key. MongoDB then moves the document between shards in a transaction, "
                "and allows that only in a transaction or a retryable write."
            )
            remedy = "Keep retryWrites on, and send such updates one at a time."
            yield self._problem(shape, "key-change", effect, remedy)
        elif routing.changes_key != "no":
            effect = (
                "It writes the whole document, and so its key. The replay took the key's value to "
                "stay the same."
            )
            remedy = "If that can change, put the whole key in the filter, and keep retryWrites on."
            yield self._problem(shape, "key-change", effect, remedy, modelled=True)

    def _of_reach(self, shape: Shape, result: OperationResult, run: ReplayedExample) -> Iterator[Problem]:
        """An operation that was targeted in the lab may still ask many of the planned shards."""
        if result.outcome != "targeted":
            return
        operation, _ = run.parts[0]
        reach, shards = result.shards_at_scale or 0, self.decisions.measure.shards
        if reach > max(2, shards / 2):
            effect = f"It gives so wide a part of the key that it reaches {reach:.0f} of {shards} shards."
            yield self._problem(shape, "wide", effect, _NARROWER, modelled=True)
        elif operation.multi and reach >= 1.5:  # The mean is nearer to two shards than to one.
            effect = (
                "It often needs more than one shard, and mongos then sends a write of many documents to all."
            )
            yield self._problem(shape, "wide", effect, _NARROWER, modelled=True)

    def of_transaction(
        self, result: TransactionResult, sent_by: TransactionShape, share: float, lab_shards: int
    ) -> Iterator[Problem]:
        subject = "transaction: " + "; ".join(step.removesuffix(" {}") for step in result.operations)

        def problem(kind: ProblemKind, count: int, effect: str, remedy: str) -> Problem:
            return Problem(
                kind=kind,
                subject=subject,
                count=count,
                share=share * count / result.count,
                evidence="none" if kind == "not-judged" else "measured",
                effect=effect,
                remedy=remedy,
                applications=sent_by.applications,
                comments=sent_by.comments,
            )

        if result.refused:
            yield problem(
                "refused", result.refused, result.reason, "Change that step; the whole transaction fails."
            )
        elif result.not_judged:
            yield problem("not-judged", result.count, result.reason, "Run it with `run --plan`.")
        elif result.cross_shard or result.cross_shard_at_scale:
            commit = ""
            if result.two_phase:
                commit = f", {result.two_phase / result.count:.0%} with a two-phase commit"
            seen = (
                f"On the lab's {lab_shards}, with its split points, "
                f"{result.cross_shard / result.count:.0%} did{commit}."
                if result.cross_shard
                else f"On the lab's {lab_shards} none did, but only by luck."
            )
            at_scale = result.cross_shard_at_scale / result.count
            effect = (
                f"By the model, {at_scale:.0%} will cross shards on {self.decisions.measure.shards}. {seen} "
                f"{result.reason}"
            )
            crossing = problem("cross-shard", result.count, effect, result.remedy)
            crossing.evidence = "measured" if result.cross_shard else "modelled"
            yield crossing

    def of_answers(self) -> Iterator[Problem]:
        """Operations that would work, but answer otherwise. The audit finds them by the same code."""
        decisions, measure = self.decisions, self.decisions.measure
        groups = {
            name: str(place)
            for place, zones in enumerate(decisions.zones)
            for name in decisions.members(zones)
        }
        places = places_of(measure, decisions.design, measure.shards)
        placement = WorstPlacement(self.keys, measure.goal.version, groups, measure.schemas, places)
        shapes = {step_of(shape.examples[0]): shape for shape in measure.workload.shapes}
        for difference in differences_in(measure.workload, placement):
            operation = difference.operation
            shape = shapes.get(step_of(operation)) or shape_for(
                operation, mask=measure.workload.mask(operation.collection)
            )
            yield self.gains.problem(
                "different-answer", subject_of(shape), [shape], difference.reason, difference.fix
            )

    def of_uniqueness(self, repeated: Mapping[str, bool]) -> Iterator[Problem]:
        """`repeated` tells, for each collection tried, whether the lab stored one _id twice."""
        measure, random_ids = self.decisions.measure, []
        for name, key in self.keys.items():
            picks, shapes = measure.sampled[name].picks, self.gains.origins([name])
            writes = [shape for shape in shapes if shape.kind == "insert" or shape.examples[0].upsert]
            for index in measure.schemas[name].unenforced(key):
                if index.is_id and all(
                    isinstance(document.get("_id"), ObjectId | Binary) for document in picks
                ):
                    random_ids.append(name)
                    continue
                effect = f"{_OWN_DOCUMENTS}, so two shards can hold the same {', '.join(index.fields)}."
                found = self.gains.problem(
                    "uniqueness", f"{name} index {index.name}", writes, effect, _NEW_IDS
                )
                yield replace(
                    found, evidence="measured" if index.is_id and repeated.get(name) else "modelled"
                )
        if random_ids:
            effect = "_id is then unique only within each shard."
            remedy = "That does no harm while every _id is a new ObjectId or UUID, as in the sample."
            found = self.gains.problem("uniqueness", f"_id in {', '.join(random_ids)}", [], effect, remedy)
            yield replace(found, evidence="measured" if all(map(repeated.get, random_ids)) else "modelled")


def narrowing(part: Operation, key: ShardKey, sampled: Sampled) -> str:
    """For an operation or a join that asks every shard. Empty if no change to it would help."""
    schema = sampled.schema
    query, first = _without_stand_ins(routed_filter(part)), key.fields[0]
    collation = part.collation or schema.collation
    if "$text" in query:
        return ""
    if has_equality(query, first) and collation and collation["locale"] != "simple":
        return f'Give it the collation {{locale: "simple"}}, and store {first} in one spelling.'
    if first in named_fields(query) and first not in named_fields(
        _without_stand_ins(routed_filter(part, key))
    ):
        return f"Move the $match on {first} to the start of the pipeline."
    if first in named_fields(query):
        return (
            f"Give {first} one value or a short list{'' if key.starts_hashed else ', or a range'}, in "
            "every branch."
        )
    if not stays_within(part, first, sampled):
        return ""
    if part.via == "lookup":
        return (
            f"Join on {first} too: pass it in `let`, and compare it with $eq in the pipeline's first $match."
        )
    if part.via == "graphLookup":
        return f"Add {first} to restrictSearchWithMatch, if one search stays within one {first}."
    forced = ""
    if schema.binding_indexes and len(key.parts) == 1:
        forced = f" The unique index {schema.binding_indexes[0].name} is what forces this key."
    return (
        f"Add {first} to the filter. If the caller lacks it, store it where the caller can read it first, "
        f"such as in a parent document.{forced}"
    )


def _without_stand_ins(query: Document) -> Document:
    """With 0 for each stand-in of a value, since only its fields and operators matter here."""
    plain: Document = replaced(query, lambda _: 0)
    return plain


def cure(part: Operation, key: ShardKey, routing: Routing) -> str:
    """For an operation, a join or an output that MongoDB refuses."""
    whole = " and ".join(key.fields)
    if part.via == "out":
        return f"Use $merge, or leave {part.collection} unsharded."
    if part.via == "merge":
        return f"{MERGE_REMEDY[0].upper()}{MERGE_REMEDY[1:]}."
    if part.kind == "insert":
        return f"Give {whole} one plain value, or pin another key with --key."
    if "filemd5" in part.options:
        return "Work the checksum out in the application, when it uploads the file."
    if part.kind == "distinct":
        return "Use a pipeline with $group in its place."
    if part.via:
        return "Read the joined collection with a query of its own, or upgrade to 8.0."
    if part.multi and routing.changes_key != "no":
        return (
            f"Update one document at a time, with {whole} in the filter, as a retryable write or in a "
            "transaction."
        )
    if part.upsert and "_id" in key.fields and not has_equality(part.filter, "_id"):
        return f"Make each document's _id from the filter's values, and put {whole} in the filter."
    missing = " and ".join(field for field in key.fields if not has_equality(part.filter, field))
    if not missing:  # It is refused for another reason, such as a change of the key within a bulk write.
        return routing.refusal.fix if routing.refusal and routing.refusal.fix else _general_cure()
    if routing.refusal and not part.multi:
        return f"Add {missing} to the filter, or upgrade to 8.0."
    return f"Add {missing} to the filter."


def _general_cure() -> str:
    return "Change the operation, or pin another key with --key."
