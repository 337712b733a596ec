"""The design that the search chose, and what it would carry with one decision made otherwise. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from shardlab.advisor.judging.advice import Assessment
from shardlab.advisor.judging.limits import REFUSED
from shardlab.advisor.judging.measure import Measure
from shardlab.advisor.judging.ranking import ABOUT_EQUAL, SCALE, Score
from shardlab.advisor.judging.search import Draft, best_design, options_of
from shardlab.advisor.model.database import UNSHARDED, Design, KeyChoice, Zones
from shardlab.advisor.model.work import Work
from shardlab.advisor.results import Action
from shardlab.common.wording import size
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import SILENT, Progress

MEMORY = "the working set"  # What `broken_limits` names in place of a collection.


class Alternative(NamedTuple):
    """The whole design, with another key for one collection."""

    key: ShardKey
    score: Score
    speedup: float


class Decisions:
    def __init__(
        self,
        measure: Measure,
        allowed: Mapping[str, Sequence[ShardKey]],
        present: Design,
        progress: Progress = SILENT,
    ) -> None:
        """Searches. A collection that `allowed` names takes one of those keys."""
        self.measure, self.allowed, self.present = measure, allowed, present
        self.options = options_of(measure, allowed, present)
        self.counts = sorted({*SCALE, measure.shards})
        # A collection with no documents has no options, but may still have a pinned key.
        self.unjudged = {
            name: KeyChoice(keys[0]) for name, keys in allowed.items() if name not in measure.advice
        }
        self.adopt(best_design(measure, self.options, present, progress).design | self.unjudged)

    def adopt(self, design: Design) -> None:
        """Take this design, and score it by the model as that is now."""
        self.draft = Draft(self.measure, design)
        self.design = {name: choice for name, choice in self.draft.design.items() if choice != UNSHARDED}
        self.score, self.speedup = self.draft.score(), self.draft.speedup()
        self.zones = list(dict.fromkeys(choice.zones for choice in self.design.values() if choice.zones))

    @property
    def keys(self) -> dict[str, ShardKey]:
        return {name: choice.key for name, choice in self.design.items() if choice.key}

    def choice(self, name: str) -> KeyChoice:
        return self.draft.choice(name)

    @property
    def moved(self) -> list[str]:
        """The unsharded collections that must go to another shard."""
        shards = self.measure.shards
        return [
            name
            for name, sampled in self.measure.sampled.items()
            if not self.choice(name).key and self.choice(name).place % shards != sampled.place % shards
        ]

    @property
    def uses_shards(self) -> bool:
        return any(choice.key or choice.place % self.measure.shards for choice in self.design.values())

    def action(self, name: str) -> Action:
        key, now = self.choice(name).key, self.present.get(name, UNSHARDED).key
        if key is None:
            return "leave"
        if now is None:
            return "shard"
        if key == now:
            return "keep"
        return "refine" if key.extends(now) else "reshard"

    def members(self, zones: Zones) -> dict[str, ShardKey]:
        return {name: key for name, (key, its_zones, _) in self.design.items() if key and its_zones == zones}

    def work(self, name: str) -> Work:
        """Of the collection's own operations, on the planned number of shards."""
        return self.measure.database.work(name, self.choice(name), self.measure.shards)

    def curve(self, design: Design) -> dict[int, float]:
        """The speed-up by the number of shards."""
        database = self.measure.database
        return {shards: database.speedup(database.load(design, shards)) for shards in self.counts}

    def with_key(self, name: str, key: ShardKey) -> Alternative:
        """The design with this key instead. It is put in any zones that it fits, if that helps."""
        fitting = [zones for zones in self.zones if key.parts[0] == zones.start(name)]
        changes = [{name: KeyChoice(key, zones)} for zones in (None, *fitting)]
        best = min(changes, key=lambda change: self.draft.score(change).order)
        return Alternative(key, self.draft.score(best), self.draft.speedup(best))

    def runner_up(self, name: str) -> Alternative | None:
        """The best of the other keys that were searched. For a collection left unsharded, the best of all."""
        if name not in self.measure.advice:
            return None
        advice, chosen = self.measure.advice[name], self.choice(name).key
        keys = [choice.key for choice in self.options[name]] + [option.key for option in advice.ranked[:2]]
        others = [
            key for key in dict.fromkeys(keys) if key and key != chosen and advice.of(key).gain is not None
        ]
        return min(
            (self.with_key(name, key) for key in others), key=lambda other: other.score.order, default=None
        )

    def broken_limits(self, design: Design) -> Iterator[tuple[str, str]]:
        """Pairs of the collections concerned and a sentence about the limit."""
        measure = self.measure
        for name, (key, *_) in design.items():
            if key and name in measure.advice:
                yield from ((name, finding.text) for finding in measure.advice[name].of(key).broken)
        for zones in dict.fromkeys(choice.zones for choice in design.values() if choice.zones):
            if why := measure.outgrown(zones):
                yield ", ".join(name for name, _ in zones.link.members), why
        draft, memory = Draft(measure, design), measure.goal.memory
        if draft.fullest() > measure.most_stored:
            yield "the database", f"One shard holds {size(draft.fullest())} of {size(measure.sizes.total)}."
        if memory and draft.most_cached() > memory:
            yield (
                MEMORY,
                f"One shard needs at least {size(draft.most_cached())} of cache, and has {size(memory)}.",
            )

    @cached_property
    def blocked(self) -> dict[str, tuple[Assessment, Alternative]]:
        """For each collection that a unique index or a refusal holds back, the key that it could have had."""
        found = {}
        for name in self.measure.advice.keys() - self.allowed.keys():
            rivals = [(option, self.with_key(name, option.key)) for option in self._forbidden(name)]
            if not rivals:
                continue
            option, alternative = max(rivals, key=lambda rival: rival[1].speedup)
            is_faster = alternative.speedup > self.speedup * ABOUT_EQUAL
            if is_faster or alternative.score.overflow < self.score.overflow:
                found[name] = option, alternative
        return dict(sorted(found.items()))

    def _forbidden(self, name: str) -> Iterator[Assessment]:
        """The best keys that only a unique index or a refusal rules out."""
        advice, schema, key = self.measure.advice[name], self.measure.schemas[name], self.choice(name).key
        if key and advice.rating(key) == "good" and not self.score.overflow:
            return
        if schema.binding_indexes:
            free = self.measure.without_unique_indexes(name).ranked[0]
            if free.gain and advice.limits.schema_for(free.key).obstacles(free.key):
                yield free
        curable = ({REFUSED}, {REFUSED, "changes-key"})  # Rewriting the refused operations would lift these.
        refused = [
            option for option in advice.ranked if {finding.kind for finding in option.broken} in curable
        ]
        # Of the keys that start alike, the best is entered last, and so stays.
        yield from {option.key.parts[0]: option for option in reversed(refused)}.values()
