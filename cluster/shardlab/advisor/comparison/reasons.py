"""A verdict in words, and the commands that apply it. Pure."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from shardlab.advisor.comparison.placement import zone_range
from shardlab.advisor.comparison.probes import KeyRecord, Record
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
        f"The search found a better key, {candidate.label}, which is rated {candidate.rating}. "
        "Add it with --key."
        for candidate in better
    ]
    doubts = [f"But: {doubt}" for doubt in (*advice.doubts().values(), *advice.model.schema.unseen)]
    if winner is None:
        against = [f"Against {_named(candidate)}. {_worst(candidate)}" for candidate in ranked]
        return [*against, *found, *_unmatched(ranked[0]), *doubts]
    return [
        *_merits(winner, advice.production.shards, measured),
        *_provisos(winner, experiment),
        *doubts,
        *found,
        *(_why_not(candidate, winner, advice.production.shards) for candidate in ranked[1:]),
    ]


def _named(candidate: Candidate) -> str:
    return f"{candidate.label} (the present key)" if candidate.current else candidate.label


def _at(candidate: Candidate, shards: int) -> ScalePoint:
    return next(point for point in candidate.scale if point.shards == shards)


def _merits(winner: Candidate, shards: int, measured: Measurement | None) -> Iterator[str]:
    point, writes = _at(winner, shards), winner.fresh_writes
    yield from gain_sentences({scaled.shards: scaled.speedup for scaled in winner.scale}, shards, measured)
    yield (
        f"Its busiest shard takes {point.peak_writes:.0%} of fresh writes on {shards} shards (modelled), "
        f"and took {busiest_share(writes):.0%} on {len(writes)} (measured). "
        f"Even shares are {1 / shards:.0%} and {1 / len(writes):.0%}."
    )
    if winner.reach:
        targeted = sum(query.weight * (1 - query.scatter) for query in winner.reach)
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
    for finding in winner.finding_details:
        if finding.severity == "warning" or finding.kind in ("model-disagrees", "may-change"):
            yield f"But: {finding.text}"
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


def _worst(candidate: Candidate) -> str:
    return candidate.findings[0] if candidate.findings else "It gains too little."


def _why_not(loser: Candidate, winner: Candidate, shards: int) -> str:
    if loser.rating not in ("good", "fair"):
        return f"Not {_named(loser)}. {_worst(loser)}"
    scores = f"a speed-up of {_at(loser, shards).speedup:.1f} against {_at(winner, shards).speedup:.1f}"
    if loser.equal_to_best:
        tie = "the present key" if winner.current else "the safer and simpler structure"
        return f"{_named(loser)} is about as good, with {scores}. A tie goes to {tie}."
    text = f"{_named(loser)} would work, with {scores}."
    drawbacks = [finding for finding in loser.findings if finding not in winner.findings]
    return f"{text} {drawbacks[0]}" if drawbacks else text


def method(experiment: Experiment, decisions: Decisions, record: Record) -> list[str]:
    """Notes on how the keys were modelled and tried."""
    advice = decisions.measure.advice[experiment.collection]
    production, tried = advice.production, [trial for trial in record.keys if trial.obstacle is None]
    default = "" if production.is_size_given else " That size is a default: give yours with --size."
    notes = [
        f"{counted(len(advice.ranked), 'key')} modelled, for {production.shards} shards and a collection of "
        f"{size(production.size)}.{default}",
    ]
    if not experiment.keys:  # They were searched for, so the user is told which fields were left out.
        notes += [*advice.arrays, *unfit_for_hashing(advice.model.sample.overview())]
    notes += assumptions(decisions)
    if record.documents < len(advice.model.sample):
        notes.append(
            f"The model used all {len(advice.model.sample):,} documents, and the trial "
            f"{record.documents:,} of them."
        )
    if tried:
        notes += _trial_notes(experiment, record, tried, round(advice.model.stride))
    return notes


def _trial_notes(experiment: Experiment, record: Record, tried: list[KeyRecord], stride: int) -> list[str]:
    """One document in `stride` was sampled."""
    history = record.documents - record.fresh_documents
    loaded = "loaded before the collection was indexed and sharded" if experiment.populated else "history"
    notes = [
        f"The first {history:,} documents were {loaded}. The last {record.fresh_documents:,} were the fresh "
        f"writes, counted with migrations paused. The chunk size was {record.chunk_size_mb} MB."
    ]
    if stride > 2:
        notes.append(
            f"With one document in {stride:,} sampled, a burst of under {4 * stride:,} cannot be seen."
        )
    splits, moves = sum(trial.splits_by_hand for trial in tried), sum(trial.moves_by_hand for trial in tried)
    if splits or moves:
        notes.append(
            f"The history was spread by hand ({counted(splits, 'split')}, {counted(moves, 'move')}), "
            "as the balancer spreads a large collection."
        )
    if any(trial.oversized_bytes for trial in tried):
        text = "An oversized value was split by hand into a chunk of its own"
        if any(trial.flagged_chunks for trial in tried):
            text += ", and the balancer was made to try moving it"
        notes.append(f"{text}.")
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
    """The commands that shard the real collection on the key. Empty if the key is already in place."""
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
    if present is None:
        for zone in experiment.zones:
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
