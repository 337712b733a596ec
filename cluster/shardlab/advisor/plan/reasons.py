"""Each collection's decision, with its reasons and its cost. Pure."""

from collections.abc import Iterator
from functools import partial
from statistics import mode

from shardlab.advisor.inputs.examples import title_of
from shardlab.advisor.judging.advice import useful_shards
from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.judging.ranking import ABOUT_EQUAL, Score
from shardlab.advisor.model.database import KeyChoice
from shardlab.advisor.plan.results import CollectionPlan, Expense, Group
from shardlab.advisor.results import ScalePoint
from shardlab.common.wording import size
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.rekeying.disk_space import resharding_bytes_per_shard

_INDEX_BYTES = 24  # For each field of each document: a typical value, and a part of the record's id.


def collection_plans(decisions: Decisions) -> Iterator[CollectionPlan]:
    measure, work = decisions.measure, decisions.load.by_collection()
    for name, sampled in measure.sampled.items():
        choice, now = decisions.choice(name), decisions.present.get(name, KeyChoice()).key
        key, advice = choice.key, measure.advice.get(name)
        why, *reasons = _why_sharded(decisions, name, key) if key else _why_left(decisions, name)
        result = CollectionPlan(
            collection=name,
            action=decisions.action(name),
            key=key.document() if key else None,
            why=why,
            reasons=reasons,
            documents=sampled.documents,
            bytes=sampled.bytes,
            unenforced=[each.name for each in sampled.schema.unenforced(key)] if key else [],
            projected_bytes=measure.sizes.projected[name],
            present_key=now.document() if now else None,
            work_share=round(measure.work_share(name), 4),
            work_by_shard=work[name].round(4).tolist(),
            cost=_cost(decisions, name, key) if key and key != now else None,
        )
        if key and advice:
            result.scale, result.useful_shards = _scale(decisions, name, key)
            result.rating = advice.of(key).rating
            result.reasons += [each.text for each in advice.of(key).findings if each.severity != "note"]
            result.reasons.append(advice.limits.first_limit(key).text)
        if now and key != now:
            before = measure.load({**decisions.design, name: decisions.present[name]}).parts[name].visits
            rows = zip(measure.database.demands[name], before, decisions.load.parts[name].visits, strict=True)
            result.gets_worse = [title_of(each.shape) for each, old, new in rows if sum(new) >= 2 * sum(old)]
            result.reasons += [f"{each} then asks more shards." for each in result.gets_worse]
        yield result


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
        without = _carries(decisions, "Without them", decisions.otherwise(apart))
        reasons = [f"{kept} {without}", luck, f"{price} {again} after adding a shard."]
        yield Group(fields=fields, zones=decisions.measure.shards, reasons=reasons)
    starts = {(name, key.fields[0]) for name, (key, zones) in decisions.design.items() if key and not zones}
    for link in decisions.measure.linking.links:
        if len(fields := dict(each for each in link.members if each in starts)) > 1:
            text = f"MongoDB will not keep each {mode(fields.values())} on one shard. That takes zones"
            yield Group(fields=fields, zones=0, reasons=[f"{text}, which would gain nothing here."])


def _scale(decisions: Decisions, name: str, key: ShardKey) -> tuple[list[ScalePoint], int]:
    advice = decisions.measure.advice[name]
    zones = partial(decisions.measure.database.zone_layout, name, decisions.choice(name))
    useful = useful_shards(lambda shards: advice.speedup(key, shards, zones(shards)))
    return [advice.point(key, shards, zones(shards)) for shards in decisions.counts], useful


def _carries(decisions: Decisions, condition: str, other: Score) -> str:
    limit = ", and break a limit" * (other[1:] > decisions.score[1:])
    own = f"{other.speedup:.1f} times the load of one server, against {decisions.score.speedup:.1f}"
    return f"{condition}, the plan would carry {own}{limit}."


def _why_sharded(decisions: Decisions, name: str, key: ShardKey) -> tuple[str, ...]:
    """A few words, and then sentences."""
    measure, now = decisions.measure, decisions.present.get(name, KeyChoice())
    if (advice := measure.advice.get(name)) is None:
        return "pinned" if key != now.key else "empty", "With no documents, its key could not be rated."
    held = f"It takes {measure.work_share(name):.0%} of the work, and {size(measure.sizes.projected[name])}."
    if name in decisions.pinned or key == now.key:
        rivals = {each.key: decisions.with_key(name, each.key) for each in advice.ranked[:1] if each.speedup}
        rival, score = next(iter(rivals.items()), (key, decisions.score))
        if decisions.score.is_near(score):
            return (
                "good" if name not in decisions.pinned else "pinned",
                "The model finds no better key.",
                held,
            )
        better = f"The model prefers {rival}. {_carries(decisions, 'With that', score)}"
        if name in decisions.pinned:
            return "pinned, not the best", held, better
        return "good enough", f"{better} That is not worth a copy of the collection.", held
    before = decisions.otherwise({name: now})
    if now.key:
        faults = (each.text for each in advice.of(now.key).findings if each.severity != "note")
        return "better key", _carries(decisions, f"With its present key, {now.key}", before), *faults, held
    is_large = (
        before.overflow > decisions.score.overflow and before.speedup * ABOUT_EQUAL > decisions.score.speedup
    )
    return "large" if is_large else "busy", f"{held} {_carries(decisions, 'If it were left', before)}"


def _why_left(decisions: Decisions, name: str) -> tuple[str, ...]:
    measure, advice = decisions.measure, decisions.measure.advice.get(name)
    share, held = measure.work_share(name), measure.sizes.projected[name]
    stays = f"It stays on one shard, with {share:.1%} of the work and {size(held)}."
    if obstacles := measure.schemas[name].obstacles(None, name=name):
        return obstacles[0].kind, obstacles[0].reason, stays
    if any(each.example.via == "out" for each in measure.database.demands[name]):
        return "written by $out", "$out cannot write to a sharded collection, and $merge can.", stays
    if blocked := decisions.blocked.get(name):
        return "unique index" if measure.schemas[name].binding_indexes else "refused", blocked.effect, stays
    if not measure.sampled[name].documents:
        return "empty", "It has no documents to judge a key by. If production has some, use --key.", stays
    if advice is None or max(share * measure.shards, held / measure.most_stored) < 1 / 4:
        return "small", f"{stays} Sharding it would gain too little."
    if (best := advice.ranked[0]).speedup is None:
        why = "unique index" if measure.schemas[name].binding_indexes else "no possible key"
        return why, f"No key is possible. {best.findings[0].text}", stays
    tried = _carries(decisions, f"With its best key, {best.key}", decisions.with_key(name, best.key))
    return "gains nothing", tried, *(each.text for each in best.findings if each.severity != "note"), stays


def _cost(decisions: Decisions, name: str, key: ShardKey) -> Expense:
    """For the size that the user gave, unless the source is the sharded cluster itself."""
    measure, sampled, action = decisions.measure, decisions.measure.sampled[name], decisions.action(name)
    held = measure.sizes.projected[name] if measure.is_size_given and not decisions.present else sampled.bytes
    entries = _INDEX_BYTES * sampled.documents * held // max(1, sampled.bytes)
    index = sampled.schema.index_to_build(key)
    built = entries * len(key.parts) * bool(index)
    indexes = built + entries * sum(len(each.parts) for each in sampled.schema.all_indexes)
    moved, free = {
        "shard": (held - held // measure.shards, (held + indexes) // measure.shards),
        "reshard": (held, resharding_bytes_per_shard(held, indexes, measure.shards)),
    }.get(action, (0, built // measure.shards))
    named = [f"{name}: {index}"] * bool(index)
    return Expense(indexes=named, index_bytes=built, moved_bytes=moved, free_bytes_per_shard=free)
