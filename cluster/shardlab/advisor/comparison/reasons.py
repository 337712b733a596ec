"""A verdict in words, and the commands that apply it. Pure."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from shardlab.advisor.comparison.placement import zone_range
from shardlab.advisor.comparison.probes import Record
from shardlab.advisor.inputs.experiment import Experiment
from shardlab.advisor.judging.advice import Advice
from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.judging.wording import assumptions, gain_sentences
from shardlab.advisor.model.candidates import unfit_for_hashing
from shardlab.advisor.model.chance import busiest_share
from shardlab.advisor.results import Candidate, CommandText, Measurement, ScalePoint
from shardlab.common.hints import DEFAULT_CLUSTER
from shardlab.common.wording import counted, size
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.steps import changes
from shardlab.sharding.steps.calls import BY_URI, TaskCall
from shardlab.sharding.steps.step import PlanStep, for_mongosh


def verdict(ranked: list[Candidate], winner: Candidate | None) -> str:
    if winner:
        advice = f"Keep the present key, {winner.label}" if winner.current else f"Use {winner.label}"
        return advice + ("." if winner.rating == "good" else ", but heed its warnings.")
    if ranked[0].rating == "impossible":
        return "No candidate is good: none can be used with this data."
    least_bad = f" The least bad is {ranked[0].label}." if len(ranked) > 1 else ""
    return f"No candidate is good.{least_bad}"


def reasons(
    ranked: list[Candidate],
    winner: Candidate | None,
    better: list[Candidate],
    experiment: Experiment,
    advice: Advice,
    measured: Measurement | None,
) -> list[str]:
    found = [
        f"The search found a better key, {each.label}, which is rated {each.rating}. Add it with --key."
        for each in better
    ]
    doubts = [f"But: {doubt}" for doubt in (*advice.doubts().values(), *advice.model.schema.unseen)]
    if winner is None:
        against = [f"Against {_named(each)}. {each.findings[0]}" for each in ranked]
        return [*against, *found, *_unmatched(ranked[0]), *doubts]
    return [
        *_merits(winner, advice.production.shards, measured),
        *_provisos(winner, experiment),
        *doubts,
        *found,
        *(_why_not(each, winner, advice.production.shards) for each in ranked[1:]),
    ]


def _named(candidate: Candidate) -> str:
    return candidate.label + " (the present key)" * candidate.current


def _at(candidate: Candidate, shards: int) -> ScalePoint:
    return next(each for each in candidate.scale if each.shards == shards)


def _merits(winner: Candidate, shards: int, measured: Measurement | None) -> Iterator[str]:
    point, writes = _at(winner, shards), winner.fresh_writes
    yield from gain_sentences({one.shards: one.speedup for one in winner.scale}, shards, measured)
    yield (
        f"Its busiest shard takes {point.peak_writes:.0%} of fresh writes on {shards} shards (modelled), "
        f"and took {busiest_share(writes):.0%} on {len(writes)} (measured)."
    )
    if winner.reach:
        targeted = sum(each.weight * (1 - each.scatter) for each in winner.reach)
        yield (
            f"{targeted:.0%} of the workload is targeted, and the mean operation reaches "
            f"{point.shards_per_read:.1f} of {shards} shards (modelled)."
        )
    if winner.zones:
        yield f"All {sum(zone.documents for zone in winner.zones):,} zoned documents are in their zone."
    if winner.first_limit:
        yield winner.first_limit.text


def _provisos(winner: Candidate, experiment: Experiment) -> Iterator[str]:
    """What counts against the recommendation, and what it takes for granted."""
    for each in winner.finding_details:
        if each.severity == "warning" or each.kind in ("model-disagrees", "may-change"):
            yield f"But: {each.text}"
    if not winner.reach:
        yield (
            "But: No queries were given, so this rests on writes and storage alone. "
            f"A query that does not give {next(iter(winner.key))} will ask every shard."
        )
        return
    yield from _unmatched(winner)
    if indexes := experiment.indexes_to_build(ShardKey.parse(winner.key)):
        yield f"It was measured with secondary indexes, so build those too: {'; '.join(map(str, indexes))}."


def _unmatched(candidate: Candidate) -> Iterator[str]:
    if empty := [query for query in candidate.queries if not query.returned]:
        share = sum(query.weight for query in empty)
        yield f"But: {share:.0%} of the workload matched no document, so its cost here may mislead."


def _why_not(loser: Candidate, winner: Candidate, shards: int) -> str:
    if loser.rating not in ("good", "fair"):
        return f"Not {_named(loser)}. {loser.findings[0]}"
    scores = f"a speed-up of {_at(loser, shards).speedup:.1f} against {_at(winner, shards).speedup:.1f}"
    if loser.equal_to_best:
        tie = "the present key" if winner.current else "the safer and simpler structure"
        return f"{_named(loser)} is about as good, with {scores}. A tie goes to {tie}."
    own = [text for text in loser.findings if text not in winner.findings]
    return f"{_named(loser)} would work, with {scores}." + (f" {own[0]}" if own else "")


def method(experiment: Experiment, decisions: Decisions, record: Record) -> list[str]:
    advice = decisions.measure.advice[experiment.collection]
    production, tried = advice.production, [trial for trial in record.keys if trial.obstacle is None]
    default = "" if production.is_size_given else " That size is a default: give yours with --size."
    notes = [
        f"{counted(len(advice.ranked), 'key')} modelled, for {production.shards} shards and a collection of "
        f"{size(production.size)}.{default}",
        *([] if experiment.keys else [*advice.arrays, *unfit_for_hashing(advice.model.sample.overview())]),
    ]
    notes += assumptions(decisions)
    if record.documents < len(advice.model.sample):
        notes.append(
            f"The model used all {len(advice.model.sample):,} documents, and the trial "
            f"{record.documents:,} of them."
        )
    if not tried:
        return notes
    history = record.documents - record.fresh_documents
    loaded = "loaded before the collection was indexed and sharded" if experiment.populated else "history"
    notes.append(
        f"The first {history:,} documents were {loaded}. The last {record.fresh_documents:,} were the fresh "
        f"writes, counted with migrations paused. The chunk size was {record.chunk_size_mb} MB."
    )
    if (stride := round(advice.model.stride)) > 2:
        notes.append(
            f"With one document in {stride:,} sampled, a burst of under {4 * stride:,} cannot be seen."
        )
    splits, moves = sum(each.splits_by_hand for each in tried), sum(each.moves_by_hand for each in tried)
    if splits or moves:
        notes.append(
            f"The history was spread by hand ({counted(splits, 'split')}, {counted(moves, 'move')}), "
            "as the balancer spreads a large collection."
        )
    if any(trial.oversized_bytes for trial in tried):
        tested = ", and the balancer was made to try moving it" * any(each.flagged_chunks for each in tried)
        notes.append(f"An oversized value was split by hand into a chunk of its own{tested}.")
    if experiment.placement == "balancer" and any(0 in trial.history_bytes.values() for trial in tried):
        notes.append(
            "The balancer left a shard empty: it acts only once shards differ by three chunk sizes. "
            "Use more documents, a smaller `chunk_size_mb`, or `placement: by-hand`."
        )
    if experiment.zones:
        notes.append(
            "Zones belong to the whole cluster, so they were removed afterwards. The data did not move."
        )
    empty = [{query.title for query in trial.queries if not query.returned} for trial in tried]
    for title in sorted(set.intersection(*empty)):
        notes.append(f"The query {title} matched no document. Check its fields and their types.")
    return notes


def applying(key: ShardKey, experiment: Experiment) -> list[CommandText]:
    """Nothing if the key is already in place."""
    if experiment.destination.current_key == key:
        return []
    steps = [*_preparing(key, experiment), _keying(key, experiment)]
    note = "  # with URI set to the source's connection string" if experiment.destination.elsewhere else ""
    shell = [CommandText("shell", f"{task}{note}") for step in steps for task in step.tasks]
    return [*shell, CommandText("mongosh", "\n".join(for_mongosh(steps)))]


def _preparing(key: ShardKey, experiment: Experiment) -> list[PlanStep]:
    destination = experiment.destination
    namespace, schema, present = destination.namespace, destination.schema, destination.current_key
    steps = [changes.create(namespace, schema.options)] if destination.to_create else []
    steps += [changes.build_index(namespace, index) for index in experiment.indexes_to_build(key)]
    builds_its_own_index = present is not None and not key.extends(present)  # A reshard does.
    if not builds_its_own_index and (index := schema.index_to_build(key, unique=experiment.is_unique(key))):
        steps.append(changes.build_index(namespace, index))
    for zone in experiment.zones if present is None else ():
        steps += [changes.add_to_zone(shard, zone.name) for shard in zone.shards]
        steps.append(changes.pin(namespace, *zone_range(zone, key), zone.name))
    return steps


def _keying(key: ShardKey, experiment: Experiment) -> PlanStep:
    """The last step. Its task also builds the key's index."""
    destination = experiment.destination
    namespace, schema, present = destination.namespace, destination.schema, destination.current_key
    if present is None:
        task, step = "shard", changes.shard(namespace, key, schema)
    elif key.extends(present):
        task, step = "refine", changes.refine(namespace, key)
    else:
        task, step = "reshard", changes.reshard(namespace, key, schema)
    if experiment.zones or destination.to_create:  # No single task does that too.
        return step
    flags: dict[str, object] = {"collection": namespace, "key": key.spelled()}
    cluster = BY_URI if destination.elsewhere else destination.cluster or DEFAULT_CLUSTER
    if destination.file:
        call = TaskCall("load", flags, (_path(destination.file), *destination.file_flags), cluster)
    else:
        unique = {"unique": True} if task == "shard" and experiment.is_unique(key) else {}
        call = TaskCall(task, flags | unique, cluster=cluster)
    return replace(step, tasks=(call,))


def _path(file: Path) -> str:
    return f"./{file}" if str(file).startswith("-") else str(file)
