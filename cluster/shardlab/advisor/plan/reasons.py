"""Each collection's decision, with its reasons and its cost. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import mode

import numpy as np

from shardlab.advisor.inputs.collections import Sampled
from shardlab.advisor.inputs.examples import title_of
from shardlab.advisor.inputs.trust import tells_the_gain
from shardlab.advisor.judging.decisions import Alternative, Decisions
from shardlab.advisor.judging.ranking import ABOUT_EQUAL, NOISE, useful_shards
from shardlab.advisor.model.database import UNSHARDED, Design, KeyChoice
from shardlab.advisor.model.demands import Demand
from shardlab.advisor.model.memory import index_bytes
from shardlab.advisor.model.survey import Shares
from shardlab.advisor.plan.gains import why_blocked
from shardlab.advisor.plan.results import CollectionPlan, Expense, Group, PlannedIndex
from shardlab.advisor.plan.writing import places_of
from shardlab.common.wording import size
from shardlab.keys.indexes import Index
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.rekeying.disk_space import resharding_bytes_per_shard

COMMITS = "commits"  # It is used among collections' names, and cannot clash with one, as they all hold a dot.


def collection_plans(decisions: Decisions) -> Iterator[CollectionPlan]:
    measure, work = decisions.measure, work_by_shard(decisions)
    places, moved = places_of(measure, decisions.design, measure.shards), decisions.moved
    for name, sampled in measure.sampled.items():
        choice, now = decisions.choice(name), decisions.present.get(name, UNSHARDED).key
        key, advice, runner_up = choice.key, measure.advice.get(name), decisions.runner_up(name)
        why, *reasons = _why_sharded(decisions, name, key) if key else _why_left(decisions, name)
        result = CollectionPlan(
            collection=name,
            action=decisions.action(name),
            key=key.document() if key else None,
            indexes=list(_planned_indexes(sampled, key)),
            place=places.get(name),
            moves=name in moved,
            why=why,
            reasons=reasons,
            runner_up=runner_up.key.document() if runner_up else None,
            why_not_runner_up=_why_not(decisions, name, runner_up) if runner_up else "",
            documents=sampled.documents,
            bytes=sampled.bytes,
            unenforced=[index.name for index in sampled.schema.unenforced(key)] if key else [],
            projected_bytes=measure.sizes.projected[name],
            present_key=now.document() if now else None,
            work_share=round(measure.work_share(name), 4),
            work_by_shard=work[name].round(4).tolist(),
            cost=_cost(decisions, name, moves=name in moved),
        )
        if name in moved:
            stays = _carries(decisions, "If it stayed", {name: KeyChoice(place=sampled.place)})
            result.reasons.insert(0, f"It moves to shard {result.place}, to even out the shards. {stays}")
        if key and advice:
            result.scale = [advice.point(choice, shards) for shards in decisions.counts]
            result.useful_shards = useful_shards({point.shards: point.speedup for point in result.scale})
            result.rating = advice.rating(key)
            result.reasons += [*_faults(decisions, name, key), advice.limits.first_limit(key).text]
        if now and key != now:
            result.gets_worse = _asking_more_shards(decisions, name)
            result.reasons += [f"{title} then asks more shards." for title in result.gets_worse]
        yield result


def _planned_indexes(sampled: Sampled, key: ShardKey | None) -> Iterator[PlannedIndex]:
    for index in sampled.added_indexes:
        yield PlannedIndex(key=dict(index.parts), bytes=index_bytes(sampled, index))
    for old, index in sampled.schema.reorderings(key).items() if key else ():
        yield PlannedIndex(
            key=dict(index.parts), unique=True, replaces=old, bytes=index_bytes(sampled, index)
        )


def _asking_more_shards(decisions: Decisions, name: str) -> list[str]:
    """The titles of the operations that ask at least twice as many shards as under the present key."""
    database = decisions.measure.database
    before = database.work(name, decisions.present[name], decisions.measure.shards).visits
    rows = zip(database.demands[name], before, decisions.work(name).visits, strict=True)
    return [title_of(demand.shape) for demand, old, new in rows if sum(new) >= 2 * sum(old)]


def work_by_shard(decisions: Decisions) -> dict[str, Shares]:
    """Each shard's work for each collection and for the commits, as shares of one server's work.

    They are scaled so that the busiest shard's add up to 1 divided by the speed-up.
    """
    database, shards = decisions.measure.database, decisions.measure.shards
    whole = decisions.draft.load().by_shard()
    parts: dict[str, Shares] = defaultdict(lambda: np.zeros(shards))
    for term in database.terms:
        load = database.term_load(term, term.choices(decisions.design), shards)
        part = parts[term.collections[0] if all(isinstance(item, Demand) for item in term.items) else COMMITS]
        part += load.seen + load.ordering / shards
        part[whole.argmax()] += load.roaming
    totals = np.maximum(sum(parts.values()), 1e-300)  # An idle shard must not cause a division by zero.
    scale = whole / totals / (whole.max() * decisions.speedup or 1)
    for part in parts.values():
        part *= scale
    return parts


def groups_of(decisions: Decisions) -> Iterator[Group]:
    """Those that zones keep together, and those whose keys only start alike."""
    for zones in decisions.zones:
        members = decisions.members(zones)
        fields = {name: key.fields[0] for name, key in members.items()}
        field, apart = mode(fields.values()), {name: KeyChoice(key) for name, key in members.items()}
        kept = f"Zones keep each {field} on one shard, with the same range in every collection."
        luck = "Without zones, MongoDB places each collection's chunks on their own."
        again = "Run `apply` again" if zones.hashed else f"Plan again as new values of {field} come, and"
        price = f"The balancer cannot even zones out, and no {field} can outgrow its shard."
        without = _carries(decisions, "Without them", apart)
        reasons = [f"{kept} {without}", luck, f"{price} {again} after adding a shard."]
        yield Group(fields=fields, zones=decisions.measure.shards, reasons=reasons)
    starts = {
        (name, key.fields[0]) for name, (key, zones, _) in decisions.design.items() if key and not zones
    }
    for link in decisions.measure.linking.links:
        if len(fields := dict(member for member in link.members if member in starts)) > 1:
            text = f"MongoDB will not keep each {mode(fields.values())} on one shard. That takes zones"
            yield Group(fields=fields, zones=0, reasons=[f"{text}, which would gain nothing here."])


def _carries(decisions: Decisions, condition: str, other: Design | Alternative) -> str:
    """A sentence that compares the plan with another one. `condition` starts it, as in "If it were left"."""
    if isinstance(other, Alternative):
        score, speedup = other.score, other.speedup
    else:
        score, speedup = decisions.draft.score(other), decisions.draft.speedup(other)
    limit = ", and break a limit" if score.broken > decisions.score.broken else ""
    if not tells_the_gain(decisions.measure.workload):
        return f"{condition}, the plan would {'break a limit' if limit else 'break no further limit'}."
    return (
        f"{condition}, the plan would carry {speedup:.1f} times the load of one server, against "
        f"{decisions.speedup:.1f}{limit}."
    )


def _faults(decisions: Decisions, name: str, key: ShardKey) -> list[str]:
    return [
        finding.text for finding in decisions.measure.advice[name].findings(key) if finding.severity != "note"
    ]


def _why_not(decisions: Decisions, name: str, other: Alternative) -> str:
    """A few words, to stand beside the runner-up."""
    if broken := decisions.measure.advice[name].of(other.key).broken:
        return f"breaks a limit: {broken[0].kind}"
    if other.score.overflow > decisions.score.overflow:
        return "overfills a shard"
    is_about_equal = 1 / ABOUT_EQUAL < decisions.speedup / other.speedup < ABOUT_EQUAL
    if not is_about_equal and not _is_tie(decisions, other):
        if not tells_the_gain(decisions.measure.workload):
            return "spreads less evenly"
        is_ahead = other.speedup > decisions.speedup and other.score.gain < decisions.score.gain
        return f"{other.speedup:.1f} times in all{', but does not last' if is_ahead else ''}"
    return "about equal" if other.score.is_near(decisions.score) else "falls behind on more shards"


def _is_tie(decisions: Decisions, other: Alternative) -> bool:
    """Whether the rival is ahead, but by less than a measurement can tell. The measured key then stays."""
    return decisions.score.gain <= other.score.gain < decisions.score.gain * NOISE


def _why_sharded(decisions: Decisions, name: str, key: ShardKey) -> tuple[str, ...]:
    """The first text is a few words for the table, and the others are sentences."""
    measure, now = decisions.measure, decisions.present.get(name, UNSHARDED)
    is_pinned = name in decisions.allowed
    if (advice := measure.advice.get(name)) is None:
        return "pinned" if key != now.key else "empty", "With no documents, its key could not be rated."
    held = f"It takes {measure.work_share(name):.0%} of the work, and {size(measure.sizes.projected[name])}."
    if is_pinned or key == now.key:
        rival = decisions.with_key(name, advice.ranked[0].key if advice.ranked[0].gain else key)
        if decisions.score.is_near(rival.score):
            return "pinned" if is_pinned else "good", "The model finds no better key.", held
        better = f"The model prefers {rival.key}. {_carries(decisions, 'With that', rival)}"
        if is_pinned:
            return "pinned, not the best", held, better
        return "good enough", f"{better} That is not worth a copy of the collection.", held
    if now.key:
        as_now = _carries(decisions, f"With its present key, {now.key}", {name: now})
        return "better key", as_now, *_faults(decisions, name, now.key), held
    left = decisions.draft.score({name: now})
    is_large = left.overflow > decisions.score.overflow and left.gain * ABOUT_EQUAL > decisions.score.gain
    return "large" if is_large else "busy", f"{held} {_carries(decisions, 'If it were left', {name: now})}"


def _why_left(decisions: Decisions, name: str) -> tuple[str, ...]:
    """The first text is a few words for the table, and the others are sentences."""
    measure = decisions.measure
    advice, schema = measure.advice.get(name), measure.schemas[name]
    share, held = measure.work_share(name), measure.sizes.projected[name]
    stays = f"It stays on one shard, with {share:.1%} of the work and {size(held)}."
    if obstacles := schema.obstacles(None, name=name):
        return obstacles[0].kind, obstacles[0].reason, stays
    if any(demand.example.via == "out" for demand in measure.database.demands[name]):
        return "written by $out", "$out cannot write to a sharded collection, and $merge can.", stays
    if (
        advice
        and measure.hides_updates
        and not any(option.is_safe for option in advice.ranked)
        and advice.ranked[0].gain
    ):
        unseen = f"This input cannot show whether {advice.ranked[0].key} ever changes."
        return "may change", f"{unseen} If it never does, pin it with --key.", stays
    if name in decisions.blocked:
        return "unique index" if schema.binding_indexes else "refused", why_blocked(decisions, name), stays
    if not measure.sampled[name].documents:
        return "empty", "It has no documents to judge a key by. If production has some, use --key.", stays
    if advice is None and share and measure.is_small_table(name):
        table = (
            f"It holds {size(measure.sampled[name].bytes)}, is never written, and takes {share:.1%} of "
            "the work."
        )
        return "small", f"{table} A cache serves it better than shards."
    part_of_a_shard = max(share * measure.shards, held / measure.most_stored)  # By work, or by bytes.
    if advice is None or part_of_a_shard < 1 / 4:
        return "small", f"{stays} Sharding it would gain too little."
    if (best := advice.ranked[0]).gain is None:
        why = "unique index" if schema.binding_indexes else "no possible key"
        return why, f"No key is possible. {best.limits[0].text}", stays
    tried = _carries(decisions, f"With its best key, {best.key}", decisions.with_key(name, best.key))
    return "gains nothing", tried, *_faults(decisions, name, best.key), stays


def _cost(decisions: Decisions, name: str, *, moves: bool) -> Expense | None:
    """For the size that the user gave, unless the source is the sharded cluster itself."""
    measure, sampled, shards = decisions.measure, decisions.measure.sampled[name], decisions.measure.shards
    key, action, new = decisions.choice(name).key, decisions.action(name), list(sampled.added_indexes)
    if key and action != "keep":
        new += dict.fromkeys(sampled.schema.reorderings(key).values())
        new += filter(None, [sampled.schema.reordered_for(key).index_to_build(key)])
    elif not (new or moves):
        return None
    held = (
        measure.sizes.projected[name] if any(measure.goal.sizes) and not decisions.present else sampled.bytes
    )

    def size_of(indexes: Iterable[Index]) -> int:
        return sum(index_bytes(sampled, index) for index in indexes) * held // max(1, sampled.bytes)

    built, indexes = size_of(new), size_of({*new, *sampled.schema.all_indexes})
    if action == "shard":  # One shard's part stays where it is.
        moved, free = held - held // shards, (held + indexes) // shards
    elif action == "reshard":
        moved, free = held, resharding_bytes_per_shard(held, indexes, shards)
    elif moves:
        moved, free = held, resharding_bytes_per_shard(held, indexes, 1)
    else:
        moved, free = 0, built // (shards if key else 1)
    named = [f"{name}: {index}" for index in new]
    return Expense(indexes=named, index_bytes=built, moved_bytes=moved, free_bytes_per_shard=free)
