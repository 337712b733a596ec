"""What a live trial adds to the model's findings, and whether the two agree. Pure."""

from collections.abc import Iterator
from statistics import fmean

from shardlab.advisor.comparison.probes import KeyRecord, Record
from shardlab.advisor.inputs.examples import examples_for, quoted, title_of
from shardlab.advisor.inputs.experiment import Experiment
from shardlab.advisor.judging.advice import Advice
from shardlab.advisor.judging.limits import REFUSED
from shardlab.advisor.model.chance import busiest_share
from shardlab.advisor.model.collection import CollectionModel
from shardlab.advisor.model.filters import Filters
from shardlab.advisor.results import Finding, ModelCheck, QueryCost
from shardlab.common.wording import counted, size

AGREES_WITHIN = 0.03
_WASTEFUL_RATIO = 10


def learn_from(record: Record, experiment: Experiment, advice: Advice) -> None:
    """Give the advice what the trials found and the model had not, so that it counts in the choice."""
    for trial in record.keys:
        if trial.obstacle:
            advice.learn(trial.key, [Finding("impossible", "problem", trial.obstacle)], is_possible=False)
            continue
        foreseen = advice.of(trial.key).limits
        # A jumbo chunk that the sample itself has is worth telling, even if the model foresaw it.
        said = {finding.kind for finding in foreseen if finding.severity == "problem"} - {"jumbo"}
        has_updates = any(demand.example.update for demand in advice.model.filters)
        if has_updates and any(finding.kind in ("changes-key", "may-change") for finding in foreseen):
            said.add(REFUSED)  # A change of the key needs a retryable write, which an explain cannot be.
        found = [
            finding for finding in _measured_findings(trial, record, experiment) if finding.kind not in said
        ]
        if (check := model_check(trial, advice.model, record)) and not check.agrees:
            found.append(_disagreement(check, len(record.shards)))
        advice.learn(trial.key, found)


def learn_from_the_balancer(record: Record, advice: Advice) -> None:
    """These are only notes, so they may come after the key has been chosen."""
    for trial in record.keys:
        texts = []
        if trial.flagged_chunks:
            texts.append(("jumbo-flag", "The balancer failed to move the jumbo chunk, and flagged it."))
        if trial.migrations:
            texts.append(
                ("migrations", f"The balancer made {counted(trial.migrations, 'migration')} to even it out.")
            )
        advice.learn(trial.key, [Finding(kind, "note", text) for kind, text in texts])


def _measured_findings(trial: KeyRecord, record: Record, experiment: Experiment) -> Iterator[Finding]:
    yield from _zones(trial, experiment)
    if trial.oversized_bytes:
        others = len(trial.oversized_bytes) - 1
        yield Finding(
            "jumbo",
            "problem",
            f"Jumbo chunk: one value holds {size(trial.oversized_bytes[0])} in the sample, against a chunk "
            f"size of {record.chunk_size_mb} MB, and cannot be split."
            + (f" The same goes for {counted(others, 'more value')}." if others else ""),
        )
    yield from _query_work(trial.queries)


def model_check(trial: KeyRecord, model: CollectionModel, record: Record) -> ModelCheck | None:
    """None where zones or the balancer placed the chunks, which the model does not foresee."""
    if not trial.follows_model:
        return None
    order, shards = model.order(trial.key), len(record.shards)
    layout = order.earlier_layout(shards)
    shapes = {demand.shape.name or title_of(demand.shape): demand.shape for demand in model.filters}
    modelled_reaches, measured_reaches = [], []  # For each query, the mean share of the shards that it asks.
    for query in trial.queries:
        runs = Filters(examples_for(shapes[query.name], model.sample), model.schema)
        reached = runs.spans(order).reached(layout)
        modelled_reaches.append(float(reached.sum(axis=1).mean()) / shards)
        measured_reaches.append(fmean(query.runs) / shards)
    weights = [query.weight for query in trial.queries]
    modelled_reach = measured_reach = None
    if trial.queries:
        modelled_reach = round(fmean(modelled_reaches, weights), 4)
        measured_reach = round(fmean(measured_reaches, weights), 4)
    future, first = model.future(trial.key), order.columns[0]
    # The model's peak is one moment's. Where the busy shard changes from moment to moment, the trial's total
    # cannot show that, so the model replays the same writes. But under a rising key one shard stays busy, so
    # the peak itself must agree with the trial.
    is_rising = first.direction and not trial.key.starts_hashed and not first.constant_period
    modelled_writes = round(
        future.under(layout).peak if is_rising else future.replayed(layout, record.fresh), 4
    )
    measured_writes = round(busiest_share(trial.fresh_writes), 4)
    agrees = abs(modelled_writes - measured_writes) <= AGREES_WITHIN
    if modelled_reach is not None and measured_reach is not None:
        agrees = agrees and abs(modelled_reach - measured_reach) <= AGREES_WITHIN
    return ModelCheck(
        modelled_writes=modelled_writes,
        measured_writes=measured_writes,
        modelled_reach=modelled_reach,
        measured_reach=measured_reach,
        agrees=bool(agrees),
    )


def _disagreement(check: ModelCheck, shards: int) -> Finding:
    text = (
        f"The model and the trial disagree. On {shards} shards, one took {check.measured_writes:.0%} of "
        f"fresh writes, against {check.modelled_writes:.0%} modelled"
    )
    if check.measured_reach is not None:
        text += f", and queries reached {check.measured_reach:.0%}, against {check.modelled_reach:.0%}"
    return Finding("model-disagrees", "note", f"{text}. Trust its modelled figures less.")


def _query_work(queries: list[QueryCost]) -> Iterator[Finding]:
    """A scan is a note, since it depends on the lab's shards and an index cures it."""
    for query in queries:
        # A query that returns next to nothing may still examine a few dozen documents without blame.
        scans = query.docs_examined > _WASTEFUL_RATIO * max(query.returned, 5)
        faults = []
        if scans:
            faults.append(f"examines {query.docs_examined:,} documents to return {query.returned:,}")
        if query.in_memory_sort:
            faults.append("sorts in memory")
        if faults:
            text = f"{quoted(query.title)} {' and '.join(faults)}, for want of an index."
            yield Finding("scan" if scans else "in-memory-sort", "note", text)
        if query.refusal:
            yield Finding(REFUSED, "problem", f"MongoDB refuses {quoted(query.title)} in the trial.")


def _zones(trial: KeyRecord, experiment: Experiment) -> Iterator[Finding]:
    misplaced = sum(zone.misplaced for zone in trial.zones)
    zoned = sum(zone.documents for zone in trial.zones)
    astray = f"{misplaced:,} of {zoned:,} documents are on a shard outside their zone."
    if not experiment.can_zone(trial.key):
        rule = "It must start with their fields, unhashed, and for `match` have a further field."
        yield Finding("misplaced", "problem", f"The key cannot express the zones, and {astray} {rule}")
    elif misplaced:
        yield Finding("misplaced", "problem", astray)
