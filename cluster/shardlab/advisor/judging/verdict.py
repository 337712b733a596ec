"""From the model's advice and the trials' record to a recommendation. Pure."""

from msgspec.structs import replace

from shardlab.advisor.inputs.expectations import outcome
from shardlab.advisor.inputs.experiment import Experiment
from shardlab.advisor.judging.advice import SCALE, Advice, Assessment, useful_shards
from shardlab.advisor.judging.commands import applying
from shardlab.advisor.judging.limits import CHUNK_BYTES, REFUSED
from shardlab.advisor.judging.measured import disagreement, measured_findings, model_check
from shardlab.advisor.judging.projection import key_projection, projection
from shardlab.advisor.judging.reasons import method, reasons, verdict
from shardlab.advisor.model.growth import growth_of
from shardlab.advisor.results import Candidate, Comparison, Finding
from shardlab.advisor.trials.records import KeyRecord, Record


def judge(experiment: Experiment, advice: Advice, record: Record) -> Comparison:
    tried = {trial.key: _tried(experiment, advice, record, trial) for trial in record.keys}
    order = advice.rank(assessment for assessment, _ in tried.values())
    best = min(
        (each for each in order if each.recommendable), key=lambda each: each.score.order, default=None
    )
    candidates = {
        key: replace(candidate, equal_to_best=bool(best and advice.is_near(assessment, best)))
        for key, (assessment, candidate) in tried.items()
    }
    ranked = [candidates[each.key] for each in order]
    winner = ranked[0] if best else None
    found = (_tried(experiment, advice, record, trial) for trial in record.alternatives)
    alternatives = [candidate for assessment, candidate in found if assessment.recommendable]
    return Comparison(
        title=experiment.title,
        lesson=experiment.lesson,
        recommended=winner.key if winner else None,
        verdict=verdict(ranked, winner),
        reasons=reasons(ranked, winner, alternatives, experiment, advice),
        candidates=list(candidates.values()),
        commands=applying(order[0].key, experiment) if winner else [],
        projection=projection(experiment.fleet, record) if experiment.fleet else None,
        expectations=[outcome(each, list(candidates.values()), winner) for each in experiment.expectations],
        notes=[*experiment.notes, *record.notes, *method(experiment, advice, record)],
        server_version=record.server_version,
        shards=record.shards,
        documents=record.documents,
        fresh_documents=record.fresh_documents,
        source_documents=record.source_documents,
        seed=experiment.seed,
        for_shards=advice.production.shards,
        size_bytes=advice.production.size,
        size_given=advice.production.given_size is not None,
        keys_searched=len(advice.ranked),
        modelled_documents=len(advice.model.sample),
        alternatives=alternatives,
    )


def _tried(
    experiment: Experiment, advice: Advice, record: Record, trial: KeyRecord
) -> tuple[Assessment, Candidate]:
    key, check, shards = trial.key, None, len(record.shards)
    if trial.obstacle:
        assessment = Assessment(key=key, limits=[Finding("impossible", "problem", trial.obstacle)])
    else:
        check, assessment = model_check(trial, advice.model, record), advice.of(key)
        said = {each.kind for each in assessment.findings if each.severity == "problem"}
        if any(each.example.update for each in advice.model.filters) and any(
            each.kind in ("changes-key", "may-change") for each in assessment.findings
        ):
            said.add(REFUSED)  # The trial's client has no retryable writes, which that needs.
        # What the balancer did to a jumbo chunk is worth telling, even if the model foresaw it.
        more = [
            each for each in measured_findings(trial, record, experiment) if each.kind not in said - {"jumbo"}
        ]
        assessment = assessment.adding(
            [*more, *([disagreement(check, shards)] if check and not check.agrees else [])]
        )
    held = {shard: [chunk for chunk in trial.chunks if chunk.shard == shard] for shard in record.shards}
    candidate = Candidate(
        key=key.document(),
        label=str(key),
        current=key == experiment.destination.current_key,
        collection=trial.collection,
        rating=assessment.rating,
        penalty=None
        if assessment.speedup is None
        else round(max(0, 1 - assessment.speedup / advice.production.shards), 3),
        findings=[finding.text for finding in assessment.findings],
        finding_details=assessment.findings,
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
        return assessment, candidate
    growth = growth_of(advice.model.order(key)).rate
    return assessment, replace(
        candidate,
        profile=advice.limits.profile(key),
        jumbo_at_bytes=round(CHUNK_BYTES / growth) if growth else None,
        projection=key_projection(experiment.fleet, record, trial) if experiment.fleet else None,
        scale=[advice.point(key, each) for each in sorted({*SCALE, shards, advice.production.shards})],
        useful_shards=useful_shards(lambda count: advice.speedup(key, count)),
        first_limit=advice.limits.first_limit(key),
        reach=advice.reach(key),
        model_check=check,
    )
