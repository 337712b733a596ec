"""A design that was chosen, and what it would carry with one decision made otherwise. Pure."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from shardlab.advisor.judging.advice import SCALE, Assessment
from shardlab.advisor.judging.limits import REFUSED
from shardlab.advisor.judging.measure import Measure
from shardlab.advisor.judging.ranking import ABOUT_EQUAL, Score
from shardlab.advisor.model.database import Design, KeyChoice, Zones
from shardlab.advisor.plan.results import Action, OtherPlan, Problem, Speedup
from shardlab.common.wording import size
from shardlab.keys.shard_key import ShardKey


class Decisions:
    def __init__(self, measure: Measure, design: Design, pinned: Mapping[str, ShardKey], present: Design):
        self.measure, self.design, self.present, self.pinned = measure, design, present, pinned
        self.load, self.score = measure.load(design), measure.score(design)
        self.counts = sorted({*SCALE, measure.shards})
        self.zones = list(dict.fromkeys(each.zones for each in design.values() if each.zones))

    def choice(self, name: str) -> KeyChoice:
        return self.design.get(name, KeyChoice())

    def action(self, name: str) -> Action:
        key, now = self.choice(name).key, self.present.get(name, KeyChoice()).key
        if not (key and now):
            return "shard" if key else "leave"
        return "keep" if key == now else "refine" if key.extends(now) else "reshard"

    def members(self, zones: Zones) -> dict[str, ShardKey]:
        return {name: each.key for name, each in self.design.items() if each.zones == zones and each.key}

    def otherwise(self, changes: Design) -> Score:
        return self.measure.score({**self.design, **changes})

    def with_key(self, name: str, key: ShardKey) -> Score:
        """In any zones that the key fits, if that is better."""
        fitting = (each for each in self.zones if key.parts[0] == each.start(name))
        scores = (self.otherwise({name: KeyChoice(key, zones)}) for zones in (None, *fitting))
        return min(scores, key=lambda each: each.order)

    def scored(self, design: Design) -> OtherPlan:
        measure = self.measure
        curve = [Speedup(each, round(measure.load(design, each).speedup, 4)) for each in self.counts]
        limits = [f"{name}: {one.text}" for name, each in measure.assessed(design) for one in each.broken]
        if (fullest := measure.database.fullest(measure.load(design))) > measure.most_stored:
            limits.append(f"One shard holds {size(fullest)} of {size(measure.sizes.total)}.")
        return OtherPlan(speedup=curve, limits=limits, differences=self._differences(design))

    def _differences(self, other: Design) -> list[str]:
        changes: dict[str, Design] = {
            f"{name} {f'on {each.key}' if each.key else 'left unsharded'}": {name: each}
            for name, each in self.design.items()
            if not each.zones
        }
        for zones in self.zones:
            members = self.members(zones)
            named = ", ".join(f"{name} on {key}" for name, key in members.items())
            changes[f"{named}, kept together by zones"] = {name: self.design[name] for name in members}
        now = self.measure.load(other).speedup
        gains = ((self.measure.load({**other, **each}).speedup, text) for text, each in changes.items())
        return [
            f"With {text}, it would carry {gain:.1f} times the load of one server, against {now:.1f}."
            for gain, text in sorted(gains, reverse=True)
            if gain > now * ABOUT_EQUAL
        ]

    @cached_property
    def blocked(self) -> dict[str, Problem]:
        """For each collection that a unique index or a refusal holds back, what lifting that would gain."""
        free = (name for name in self.measure.advice if name not in self.pinned)
        return {name: found for name in free if (found := self._blocked(name))}

    def _blocked(self, name: str) -> Problem | None:
        measure, schema = self.measure, self.measure.schemas[name]
        scores = {each.key: (self.with_key(name, each.key), each) for each in self._forbidden(name)}
        if not scores:
            return None
        score, best = max(scores.values(), key=lambda each: each[0].speedup)
        if score.speedup <= self.score.speedup * ABOUT_EQUAL and score.overflow >= self.score.overflow:
            return None
        blocking = {each.index for each in schema.obstacles(best.key)}
        indexes = [each for each in schema.binding_indexes if each.name in blocking]
        causes = [f"the unique index {each.name} forbids it." for each in indexes]
        remedies = [
            f"To keep {', '.join(each.fields)} unique, store each value as an _id in a collection of its "
            f"own, in the same transaction, and make {each.name} a plain index. Any simpler change to it "
            "loses that guarantee: MongoDB would accept the same value twice."
            for each in indexes
        ]
        effect = f"{best.key} would be a better key, but {(causes or [best.broken[0].text])[0]}"
        remedy = " ".join(remedies) or "Change that operation so that MongoDB accepts it, and plan again."
        subject, gain = f"the key of {name}", round(score.speedup, 2)
        return measure.problem("limit", subject, measure.origins([name]), effect, remedy, gain)

    def _forbidden(self, name: str) -> Iterator[Assessment]:
        """The best keys that only a unique index or a refusal rules out."""
        advice, schema, key = self.measure.advice[name], self.measure.schemas[name], self.choice(name).key
        if key and advice.of(key).rating == "good" and not self.score.overflow:
            return
        if schema.binding_indexes and (free := self.measure.without_unique_indexes(name).ranked[0]).speedup:
            yield from [free] * bool(schema.obstacles(free.key))
        only = ({REFUSED}, {REFUSED, "changes-key"})
        refused = [each for each in advice.ranked if {one.kind for one in each.broken} in only]
        yield from {each.key.parts[0]: each for each in reversed(refused)}.values()
