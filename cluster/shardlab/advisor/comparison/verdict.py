"""From the decision on one collection and its trials' record to what `compare` reports. Pure."""

from collections.abc import Sequence

from msgspec.structs import replace

from shardlab.advisor.comparison.findings import model_check
from shardlab.advisor.comparison.probes import KeyRecord, Record
from shardlab.advisor.comparison.reasons import applying, method, reasons, verdict
from shardlab.advisor.inputs.expectations import outcome
from shardlab.advisor.inputs.experiment import Experiment, Fleet
from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.judging.ranking import tolerance, useful_shards
from shardlab.advisor.model.database import KeyChoice
from shardlab.advisor.model.growth import growth_of
from shardlab.advisor.results import Candidate, Comparison, KeyProjection, Measurement, Projection
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.balancer import DEFAULT_CHUNK_SIZE_MB, MB


def judge(
    experiment: Experiment,
    decisions: Decisions,
    record: Record,
    better: Sequence[ShardKey] = (),
    measured: Measurement | None = None,
) -> Comparison:
    """`better` are those of the tried keys that the search found, and that the user had not asked about."""
    name = experiment.collection
    advice, chosen = decisions.measure.advice[name], decisions.choice(name).key
    tried = {trial.key: _candidate(experiment, decisions, record, trial) for trial in record.keys}
    candidates = {key: candidate for key, candidate in tried.items() if key not in better}
    order = [option.key for option in advice.rank(map(advice.of, candidates))]
    order.sort(key=lambda key: key != chosen)  # The chosen key goes first, and the others keep their order.
    ranked = [candidates[key] for key in order]
    winner = ranked[0] if ranked[0].is_recommendable else None
    alternatives = [tried[key] for key in better if tried[key].is_recommendable]
    return Comparison(
        title=experiment.title,
        lesson=experiment.lesson,
        recommended=winner.key if winner else None,
        verdict=verdict(ranked, winner),
        reasons=reasons(ranked, winner, alternatives, experiment, advice, measured),
        measured=measured if winner else None,
        candidates=list(candidates.values()),
        commands=applying(order[0], experiment) if winner else [],
        projection=_projection(experiment.fleet, record) if experiment.fleet else None,
        expectations=[
            outcome(expected, list(candidates.values()), winner) for expected in experiment.expectations
        ],
        notes=[*experiment.notes, *record.notes, *method(experiment, decisions, record)],
        server_version=record.server_version,
        shards=record.shards,
        documents=record.documents,
        fresh_documents=record.fresh_documents,
        source_documents=record.source_documents,
        seed=experiment.seed,
        for_shards=advice.production.shards,
        size_bytes=advice.production.size,
        size_given=advice.production.is_size_given,
        keys_searched=len(advice.ranked),
        modelled_documents=len(advice.model.sample),
        alternatives=alternatives,
    )


def _candidate(experiment: Experiment, decisions: Decisions, record: Record, trial: KeyRecord) -> Candidate:
    name, key = experiment.collection, trial.key
    advice, database = decisions.measure.advice[name], decisions.measure.database
    findings = advice.findings(key)
    held = {shard: [chunk for chunk in trial.chunks if chunk.shard == shard] for shard in record.shards}
    candidate = Candidate(
        key=key.document(),
        label=str(key),
        current=key == experiment.destination.current_key,
        collection=trial.collection,
        rating=advice.rating(key),
        penalty=None,
        findings=[finding.text for finding in findings],
        finding_details=findings,
        documents=sum(chunk.documents for chunk in trial.chunks),
        profile=None,
        fresh_writes=dict.fromkeys(record.shards, 0) | trial.fresh_writes,
        writes_over_time=trial.writes_over_time,
        stored_documents={shard: sum(chunk.documents for chunk in held[shard]) for shard in held},
        stored_bytes={shard: sum(chunk.bytes for chunk in held[shard]) for shard in held},
        chunks=trial.chunks,
        jumbo_chunks=sum(chunk.jumbo for chunk in trial.chunks),
        jumbo_at_bytes=None,
        splits_by_hand=trial.splits_by_hand,
        moves_by_hand=trial.moves_by_hand,
        migrations=trial.migrations,
        queries=trial.queries,
        zones=trial.zones,
        projection=None,
    )
    if trial.obstacle:
        return candidate
    choice, growth = KeyChoice(key), growth_of(advice.model.order(key)).rate
    counts = sorted({*decisions.counts, len(record.shards)})
    curve = {shards: database.speedup(database.load({name: choice}, shards)) for shards in counts}
    is_near = decisions.with_key(name, key).score.is_near(decisions.score, tolerance(key, advice.present))
    return replace(
        candidate,
        penalty=round(max(0, 1 - curve[advice.production.shards] / advice.production.shards), 3),
        profile=advice.limits.profile(key),
        jumbo_at_bytes=round(DEFAULT_CHUNK_SIZE_MB * MB / growth) if growth else None,
        projection=_key_projection(experiment.fleet, record, trial) if experiment.fleet else None,
        scale=[replace(advice.point(choice, shards), speedup=round(curve[shards], 2)) for shards in counts],
        useful_shards=useful_shards(curve),
        first_limit=advice.limits.first_limit(key),
        reach=advice.reach(key),
        model_check=model_check(trial, advice.model, record),
        equal_to_best=is_near and candidate.is_recommendable,
    )


def _projection(fleet: Fleet, record: Record) -> Projection:
    return Projection(
        label=(
            f"A projection, not a measurement: {fleet.count:,} values of {fleet.field}, each writing "
            f"{record.bytes / record.documents:,.0f} bytes every {fleet.every:g} s, on {len(record.shards)} "
            f"shards with {DEFAULT_CHUNK_SIZE_MB} MB chunks."
        ),
        field=fleet.field,
        sources=fleet.count,
        every_seconds=fleet.every,
        writes_per_second=fleet.count / fleet.every,
    )


def _key_projection(fleet: Fleet, record: Record, trial: KeyRecord) -> KeyProjection:
    rate = fleet.count / fleet.every
    bytes_a_day = record.bytes / record.documents * 24 * 3600 / fleet.every
    days_to_outgrow_chunk = None
    if trial.key.fields == (fleet.field,):  # No further field can split one source's documents.
        days_to_outgrow_chunk = round(DEFAULT_CHUNK_SIZE_MB * MB / bytes_a_day, 2)
    return KeyProjection(
        writes_per_second={
            shard: round(rate * count / record.fresh_documents, 1)
            for shard, count in trial.fresh_writes.items()
        },
        days_to_outgrow_chunk=days_to_outgrow_chunk,
    )
