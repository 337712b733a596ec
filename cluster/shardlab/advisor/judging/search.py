"""The search for the best design: every collection's key, or none, and the zones, all together. Pure.

As in Horticulture (Pavlo, Curino and Zdonik, SIGMOD 2012), a good first design is improved by changing a few
collections at a time. Here those are one collection, or all that a link ties together.
"""

from collections.abc import Iterator, Mapping
from functools import cache

from shardlab.advisor.judging.advice import Assessment
from shardlab.advisor.judging.measure import Measure
from shardlab.advisor.judging.ranking import Score, first_near, tolerance
from shardlab.advisor.model.database import Design, KeyChoice, Zones
from shardlab.keys.shard_key import ShardKey

_MOST_STARTS = 6  # Of one collection's keys, and of the links. Both come best first.


def best_design(measure: Measure, pinned: Mapping[str, ShardKey], present: Design) -> dict[str, KeyChoice]:
    options = {name: list(dict.fromkeys(_options(measure, name, pinned, present))) for name in measure.advice}
    by_work = sorted(options, key=measure.work_share)
    scored = cache(lambda choices: measure.score(_as_written(dict(zip(options, choices, strict=True)))))

    def score(design: Design) -> Score:
        return scored(tuple(design[name] for name in options))

    def improved(design: dict[str, KeyChoice]) -> dict[str, KeyChoice]:
        while True:
            before = score(design)
            for name in reversed(by_work):
                design = min(
                    (design, *(design | {name: each} for each in options[name])),
                    key=lambda each: score(each).order,
                )
            if score(design) == before:
                return design

    simplest = {name: own[0] for name, own in options.items()}
    alone = {name: _best_alone(measure, name, own) for name, own in options.items()}
    best = min(improved(simplest), improved(alone), key=lambda each: score(each).order)
    whole_groups = []
    for zones in dict.fromkeys(each.zones for own in options.values() for each in own if each.zones):
        members = {name: each for name, own in options.items() for each in own if each.zones == zones}
        whole_groups.append(best | members)
        best = min(best, improved(best | members), key=lambda each: score(each).order)
    # Of the designs that are about as good, take the one that does least.
    top = score(best)
    near = (each for each in (best, *whole_groups) if score(each).is_near(top))
    best = min(near, key=lambda each: measure.load(_as_written(each)).by_shard.sum())
    for zones in dict.fromkeys(each.zones for each in best.values() if each.zones):
        kept = [name for name, each in present.items() if each.zones == zones]
        loose = best | {name: KeyChoice(each.key) for name, each in best.items() if each.zones == zones}
        best = loose if not kept and score(loose).is_near(top) else best
    for name in sorted(by_work, key=lambda name: name in present):
        now = present.get(name, KeyChoice()).key
        found = first_near(
            (
                best | {name: each}
                for each in options[name]
                if each in (options[name][0], KeyChoice(each.key, best[name].zones))
            ),
            score,
            lambda design: tolerance(design[name].key, now),  # noqa: B023
            top,
        )
        best = found or best
    return {**present, **{name: KeyChoice(key) for name, key in pinned.items()}, **_as_written(best)}


def _as_written(design: Design) -> Design:
    """A plan has no zones for one collection alone, so the search must not count on them."""
    zoned = [each.zones for each in design.values()]
    return {
        name: each if zoned.count(each.zones) > 1 else KeyChoice(each.key) for name, each in design.items()
    }


def _options(
    measure: Measure, name: str, pinned: Mapping[str, ShardKey], present: Design
) -> Iterator[KeyChoice]:
    """The simplest first."""
    advice = measure.advice[name]
    if name in pinned:
        keys = [advice.of(pinned[name])]
    else:
        yield present.get(name, KeyChoice())
        by_start: dict[object, list[Assessment]] = {}
        for each in (each for each in advice.ranked if each.speedup is not None):
            by_start.setdefault(each.key.parts[0], []).append(each)
        best = [advice.rank(alike)[0] for alike in by_start.values()]
        linked = [each for each in best if each.key.fields[0] in measure.linking.fields(name)]
        keys = sorted([*best[:_MOST_STARTS], *linked], key=advice.simplicity)
    yield from (KeyChoice(each.key) for each in keys)
    if advice.model.schema.time_field:  # MongoDB pins its buckets, under names of its own.
        return
    groups = (
        Zones(link, hashed) for link in measure.linking.links[:_MOST_STARTS] for hashed in (True, False)
    )
    for zones in dict.fromkeys([*(each.zones for each in present.values() if each.zones), *groups]):
        fitting = [each.key for each in keys if each.key.parts[0] == zones.start(name)]
        if fitting and measure.database.zone_starts(zones, measure.shards):
            yield KeyChoice(fitting[0], zones)


def _best_alone(measure: Measure, name: str, options: list[KeyChoice]) -> KeyChoice:
    advice = measure.advice[name]
    return min(options, key=lambda each: (advice.of(each.key).score if each.key else Score(1)).order)
