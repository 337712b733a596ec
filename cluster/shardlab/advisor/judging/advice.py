"""The keys that one collection could have: what each gains on its own, and which limits it breaks. Pure.

The search then chooses among the best of these, with all the other collections in view.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from shardlab.advisor.inputs.arrival import SHORTEST_HISTORY
from shardlab.advisor.inputs.examples import title_of
from shardlab.advisor.judging.causes import explained
from shardlab.advisor.judging.limits import MAY_CHANGE, REFUSED, Limits, Production
from shardlab.advisor.judging.ranking import Score, first_near, is_poor, lasting_gain, lifetime, tolerance
from shardlab.advisor.model import candidates, costs
from shardlab.advisor.model.chance import at_least
from shardlab.advisor.model.database import UNSHARDED, Database, KeyChoice
from shardlab.advisor.model.demands import Demand
from shardlab.advisor.model.survey import Sorter
from shardlab.advisor.results import Finding, Rating, Reach, ScalePoint
from shardlab.keys.indexes import Index
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.updates import has_equality


@dataclass(frozen=True)
class Assessment:
    """No text holds a value from the data."""

    key: ShardKey
    limits: list[Finding]
    gain: float | None = None  # Its `lasting_gain` for this collection alone. None if the key is impossible.

    @cached_property
    def broken(self) -> list[Finding]:
        return [finding for finding in self.limits if finding.severity == "problem"]

    @cached_property
    def is_safe(self) -> bool:
        """Possible, and on no field that updates could change unseen."""
        return self.gain is not None and not any(finding.kind == MAY_CHANGE for finding in self.broken)

    @cached_property
    def score(self) -> Score:
        kinds = {finding.kind for finding in self.broken}
        # An impossible key must rank behind one under which only some operations are refused.
        refusals = 2 if self.gain is None else int(REFUSED in kinds)
        return Score(self.gain or 0, refusals, limits=len(kinds))


class Advice:
    def __init__(
        self,
        name: str,
        database: Database,
        production: Production,
        sorter: Sorter,
        *,
        keys: Sequence[ShardKey] = (),
        most_searched: int,
        linked: Sequence[str] = (),
        schema: CollectionSchema | None = None,
    ) -> None:
        """`keys` are judged whether or not the search comes upon them.

        `linked` are the fields by which transactions or joins tie the collection to others. `schema`
        replaces the collection's own, to see what a change of its indexes would allow.
        """
        self._name, self._database, self.production = name, database, production
        self.model = model = database.models[name]
        self.present, overview = model.sample.current_key, model.sample.overview()
        schema = schema or model.schema
        self.limits = Limits(model, production, schema, overview)
        self.named = candidates.wanted_fields(model, schema, linked)
        fields = candidates.fields_to_search(overview, self.named, schema) if most_searched else []
        searched = candidates.keys_to_judge(
            fields,
            schema,
            most_searched,
            linked,
            self.present,
            lambda key: not self.limits.schema_for(key).obstacles(key),
        )
        wanted = list(dict.fromkeys([*keys, *([self.present] if self.present else []), *searched]))
        model.survey([*fields, *(field for key in wanted for field in key.fields)], sorter)
        self.arrays = list(candidates.with_arrays(model, overview, self.named))
        self._assessed = {key: self._assess(key) for key in wanted}
        self.ranked = self.rank(self._assessed.values())

    def of(self, key: ShardKey) -> Assessment:
        """Any key on fields that were surveyed."""
        if key not in self._assessed:
            self._assessed[key] = self._assess(key)
        return self._assessed[key]

    def learn(self, key: ShardKey, findings: Iterable[Finding], *, is_possible: bool = True) -> None:
        """Add what a trial on real shards found."""
        before = self.of(key)
        if is_possible:
            self._assessed[key] = replace(before, limits=[*before.limits, *findings])
        else:
            self._assessed[key] = Assessment(key, [*findings])
        self.ranked = self.rank(self.of(other.key) for other in self.ranked)

    def rank(self, assessments: Iterable[Assessment]) -> list[Assessment]:
        """Best first. Of those that are about as good as the best, the simplest is the first."""
        ranked = sorted(assessments, key=lambda option: (option.score.order, str(option.key)))
        if not ranked:
            return []
        first = first_near(
            sorted(ranked, key=self.simplicity),
            lambda option: option.score,
            lambda option: tolerance(option.key, self.present),
            ranked[0].score,
        )
        return sorted(ranked, key=lambda option: option is not first)

    def simplicity(self, option: Assessment) -> tuple[object, ...]:
        """What decides between keys that are about equal. Lower is simpler, or safer."""
        key = option.key
        upheaval = -tolerance(key, self.present), key != self.present  # Keep, then refine, then reshard.
        warnings = sum(finding.severity == "warning" for finding in option.limits)
        unnamed = len(set(key.fields) - set(self.named))  # Nothing shows how the application uses these.
        reorders = bool(self.model.schema.reorderings(key))
        return upheaval, reorders, warnings, unnamed, self._unserved(key), _plainness(key, self.model.schema)

    def rating(self, key: ShardKey) -> Rating:
        if self.of(key).gain is None:
            return "impossible"
        if self.of(key).broken or self._gains_little(key):
            return "poor"
        return "fair" if any(finding.severity == "warning" for finding in self.findings(key)) else "good"

    def findings(self, key: ShardKey) -> list[Finding]:
        """Its limits, and why it gains no more than it does. Worst first."""
        found = list(self.of(key).limits)
        if self.of(key).gain is not None:
            work = self._database.work(self._name, KeyChoice(key), self.production.shards)
            causes = explained(self.model, key, work, is_poor=self._gains_little(key))
            if any(limit.kind == "hot-shard" for limit in found):  # The limit has said that already.
                found += [cause for cause in causes if cause.kind not in ("hot-shard", "uneven-writes")]
            else:
                found += causes
        return sorted(found, key=lambda finding: ("problem", "warning", "note").index(finding.severity))

    def shortlist(self) -> list[ShardKey]:
        """The keys to try on real shards: the best two, the one that first comes to mind, and hashed _id."""
        possible = [option.key for option in self.ranked if option.gain is not None]
        if not possible:
            return [candidates.BASELINE]
        runner_up = self.rank(self.of(key) for key in possible[1:] if not key.extends(possible[0]))[:1]
        named = [field for field in self.named if field != "_id" and field in self.model.columns]
        clocks = [field for field in named if self.model.columns[field].direction]
        obvious = [*(((field, 1),) for field in clocks), *(((field, "hashed"),) for field in named)]
        first_idea = [key for parts in obvious for key in possible if key.parts == parts][:1]
        keys = [possible[0], *(option.key for option in runner_up), *first_idea, candidates.BASELINE]
        return [key for key in dict.fromkeys(keys) if key in possible]

    def point(self, choice: KeyChoice, shards: int) -> ScalePoint:
        """The collection's own figures, as if it were alone on the cluster."""
        assert choice.key
        model, work = self.model, self._database.work(self._name, choice, shards)
        layout = self._database.zone_layout(self._name, choice, shards)
        writes = model.future(choice.key).replayed(layout or model.order(choice.key).earlier_layout(shards))
        reads = shards_per_read = 0.0
        if asked := [model.demands.index(demand) for demand in model.filters]:
            alone = self._database.work(self._name, UNSHARDED, 1).load(asked).total
            reads = min(1, work.load(asked).busiest() / alone)
            shards_per_read = work.visits[asked].sum() / sum(demand.shape.count for demand in model.filters)
        return ScalePoint(
            shards=shards,
            busiest_writes=round(writes, 4),
            peak_writes=round(work.inserts.peak if work.inserts else writes, 4),
            busiest_reads=round(reads, 4),
            busiest_storage=round(float(work.storage.max()), 4),
            shards_per_read=round(float(shards_per_read), 2),
            speedup=round(self._alone() / work.load().busiest(), 2) if self._alone() else 1,
        )

    def reach(self, key: ShardKey) -> list[Reach]:
        order, found = self.model.order(key), []
        layout = order.layout(self.production.shards)
        for demand, filters in self.model.filters.items():
            spans = filters.spans(order)
            counts = spans.reached(layout).sum(axis=1)
            runs = np.bincount(counts) / len(counts)
            found.append(
                Reach(
                    name=title_of(demand.shape),
                    weight=self.model.weight(demand),
                    scatter=round(float((~spans.narrows).mean()), 4),
                    mean_shards=round(float(counts.mean()), 3),
                    shares={int(number): round(float(runs[number]), 4) for number in np.flatnonzero(runs)},
                )
            )
        return found

    def doubts(self, more: str = "Give more documents.") -> dict[str, str]:
        """What the sample is too small or too short to tell."""
        sample, shards, doubts = self.model.sample, self.production.shards, {}
        fresh = max(1, len(sample) - self.model.history)
        # Both the fresh writes and the history that placed the chunks are samples, and their errors add up.
        draws = fresh * self.model.history / len(sample)
        visible = (percent for percent in range(101) if at_least(percent / 100, draws, shards) > 1 / shards)
        least = next(visible, 100)  # The smallest percentage on one shard that cannot be mere chance.
        if is_poor(100 / least, shards):
            doubts["small"] = (
                f"The sample is small: with {fresh:,} fresh writes, a hot shard among {shards} shows only "
                f"if it takes {least}% of them. {more}"
            )
        times = [time for place in (0, len(sample) - 1) if (time := sample.arrived(place))]
        if len(times) == 2 and sample.clock != "_id" and abs(times[1] - times[0]) < SHORTEST_HISTORY:
            doubts["short"] = (
                "The sample is short: it spans less than a day, and cannot show what changes from day to day."
            )
        return doubts

    def _assess(self, key: ShardKey) -> Assessment:
        if obstacle := self.limits.obstacle(key):
            return Assessment(key, [Finding("impossible", "problem", obstacle)])
        # Not through the database, which would keep the work of every key that was ever looked at.
        shards, alone = self.production.shards, sum(demand.work for demand in self.model.demands)
        works = {count: self.model.work(key, count) for count in lifetime(shards)}
        speedups = {count: alone / work.load().busiest() if alone else 1 for count, work in works.items()}
        return Assessment(key, self.limits.of(key, works[shards]), lasting_gain(speedups, shards))

    def _alone(self) -> float:
        return self._database.work(self._name, UNSHARDED, 1).load().total

    def _gains_little(self, key: ShardKey) -> bool:
        """Whether it falls far behind the best key, or multiplies the work so that no layout could help."""
        if not (alone := self._alone()):
            return False
        shards, best = self.production.shards, self.ranked[0]
        load = self._database.work(self._name, KeyChoice(key), shards).load().unordered()
        if_spread_evenly = shards * costs.SHARDED * alone / load.total
        # This test is mild, as if there were three shards. The queries may leave no key that does better.
        if is_poor(if_spread_evenly, min(shards, 3)):
            return True
        if best.broken:
            return False
        attainable = alone / self._database.work(self._name, KeyChoice(best.key), shards).load().busiest()
        return is_poor(alone / load.busiest(), min(shards, attainable))

    def _unserved(self, key: ShardKey) -> float:
        """The share of operations for which another index is needed. A time series is read by bucket."""
        if self.model.schema.time_field:
            return 0
        index = Index(key.parts)
        unserved = (demand for demand in self._without_index if not self._serves(index, demand))
        return round(sum(map(self.model.weight, unserved)), 1)  # So coarse that a rare query breaks no tie.

    @cached_property
    def _without_index(self) -> list[Demand]:
        indexes = [Index((("_id", 1),)), *self.model.schema.all_indexes]
        return [
            demand
            for demand in self.model.filters
            if not any(self._serves(index, demand) for index in indexes)
        ]

    def _serves(self, index: Index, demand: Demand) -> bool:
        """Whether the index spares the demand a scan.

        The filter's equalities on its first fields must leave few documents, or else its next field must be
        the only other one that the demand filters or sorts by.
        """
        model, wanted = self.model, {*self.model.filters[demand].fields, *demand.example.sort}
        for field, kind in index.parts:
            if not has_equality(demand.example.filter, field):
                return not wanted or (wanted == {field} and kind != "hashed")
            if field in model.columns and len(model.columns[field].values) > len(model.sample) / 2:
                return True  # Most documents have a value of their own.
            wanted.discard(field)
        return not wanted


def _plainness(key: ShardKey, schema: CollectionSchema) -> tuple[object, ...]:
    """Few fields first, and then the form that is safest for values that have not come yet.

    One field is best hashed, which spreads new values in whatever order they come. Of several, a later one
    is best hashed, which can spread a first value that grows large. But an index that is there comes first.
    """
    if len(key.parts) == 1:
        return 1, not key.starts_hashed, str(key)
    return (
        len(key.parts),
        schema.index_to_build(key) is not None,
        key.starts_hashed,
        not key.hashed_field,
        str(key),
    )
