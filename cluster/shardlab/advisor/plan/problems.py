"""What the replay's records mean: each shape's outcome, what breaks, and the remedy. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bson import Binary, ObjectId
from msgspec.structs import replace

from shardlab.advisor.inputs.collections import Sampled
from shardlab.advisor.inputs.examples import subject_of
from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.lab.replay import ReplayedExample, tally, worst
from shardlab.advisor.model.chance import RARE
from shardlab.advisor.plan.gains import Gains
from shardlab.advisor.plan.results import JoinResult, OperationResult, Problem, ProblemKind, TransactionResult
from shardlab.keys.fields import field_value
from shardlab.keys.order import sort_key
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
        return f"MongoDB refuses it: {f'{known} (code {run.error_code})' if known else run.refusal}."
    part, routing = next(each for each in run.parts if each[1].outcome == run.outcome)
    return f"{f'Its ${part.via} on {part.collection}' if part.via else 'It'} {routing.reason}."


@dataclass(frozen=True)
class Examiner:
    decisions: Decisions
    gains: Gains
    keys: Mapping[str, ShardKey]

    def of_operation(
        self, shape: Shape, result: OperationResult, runs: Sequence[ReplayedExample]
    ) -> Iterator[Problem]:
        run, subject, measure = worst(runs), subject_of(shape), self.decisions.measure

        def problem(kind: ProblemKind, effect: str, remedy: str, *, modelled: bool = False) -> Problem:
            found = self.gains.problem(kind, subject, [shape], effect, remedy)
            found.evidence = "none" if kind == "not-judged" else "modelled" if modelled else "measured"
            return found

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
        for part, routing in (each for each in run.parts if each[0].collection in self.keys):
            key, schema = self.keys[part.collection], measure.schemas[part.collection]
            if routing.outcome == "scatter" and part.via in (None, "mapReduce"):
                refused = " MongoDB 7.0 refuses it." * (route(part, key, schema, (7, 0)).outcome == "refused")
                effect = f"It {routing.reason}, and so asks every shard.{refused}"
                yield problem("scatter", effect, narrowing(part, key, measure.sampled[part.collection]))
                if part.upsert:
                    yield problem("uniqueness", _RACING, cure(part, key, routing), modelled=True)
            elif routing.outcome == "scatter":
                times = "" if part.via == "unionWith" else " for each document"
                effect = f"Its ${part.via} on {part.collection} {routing.reason}, and so asks every shard"
                yield problem(
                    "fan-out", f"{effect}{times}.", narrowing(part, key, measure.sampled[part.collection])
                )
            # Zones keep all that it can match on one shard.
            is_whole = self.decisions.choice(part.collection).zones and has_equality(
                part.filter, key.fields[0]
            )
            if routing.refusal and routing.changes_key == "no" and part.kind != "insert" and not is_whole:
                effect = (
                    "The lab accepted it only because it met one shard. Once the documents that it may match "
                    f"span two, MongoDB refuses it: {routing.refusal.reason}."
                )
                yield problem("refused", effect, cure(part, key, routing), modelled=True)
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
        if result.outcome == "targeted" and reach > max(2, measure.shards / 2):
            effect = (
                f"It gives so wide a part of the key that it reaches {reach:.0f} of {measure.shards} shards."
            )
            yield problem("wide", effect, _NARROWER, modelled=True)
        elif result.outcome == "targeted" and run.parts[0][0].multi and reach >= 1.5:
            effect = (
                "It often needs more than one shard, and mongos then sends a write of many documents to all."
            )
            yield problem("wide", effect, _NARROWER, modelled=True)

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
            commit = f", {result.two_phase / result.count:.0%} with a two-phase commit" * bool(
                result.two_phase
            )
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
        placement = WorstPlacement(self.keys, measure.goal.version, groups, measure.schemas)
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
            writes = [each for each in shapes if each.kind == "insert" or each.examples[0].upsert]
            for index in measure.schemas[name].unenforced(key):
                if index.is_id and all(isinstance(each.get("_id"), ObjectId | Binary) for each in picks):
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
    query, first = replaced(routed_filter(part), lambda _: 0), key.fields[0]
    collation = part.collation or schema.collation
    if "$text" in query:
        return ""
    if has_equality(query, first) and collation and collation["locale"] != "simple":
        return f'Give it the collation {{locale: "simple"}}, and store {first} in one spelling.'
    if first in named_fields(query) and first not in named_fields(
        replaced(routed_filter(part, key), lambda _: 0)
    ):
        return f"Move the $match on {first} to the start of the pipeline."
    if first in named_fields(query):
        return (
            f"Give {first} one value or a short list{'' if key.starts_hashed else ', or a range'}, in "
            "every branch."
        )
    if not _stays_within(part, first, sampled):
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


def _stays_within(operation: Operation, field: str, sampled: Sampled) -> bool:
    """Whether the documents that one such operation finds all have one value of the field.

    Only then can the field be added to its filter. A list of one store's shipments has many values of _id.
    """
    query = routed_filter(operation)
    given = [name for name in named_fields(replaced(query, lambda _: 0)) if has_equality(query, name)]
    if not given or sampled.sample is None:
        return False
    found = defaultdict(set)
    for document in sampled.sample.overview():
        found[sort_key([field_value(document, name) for name in given])].add(
            sort_key(field_value(document, field))
        )
    return sum(len(values) > 1 for values in found.values()) <= RARE * len(found)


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
    missing = " and ".join(each for each in key.fields if not has_equality(part.filter, each))
    return f"Add {missing} to the filter{', or upgrade to 8.0' * bool(routing.refusal and not part.multi)}."
