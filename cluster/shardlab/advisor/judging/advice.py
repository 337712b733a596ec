"""One collection's keys, ranked by the measure. Nothing here depends on the lab's shards, or on a seed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from shardlab.advisor.inputs.arrival import SHORTEST_HISTORY
from shardlab.advisor.inputs.examples import title_of
from shardlab.advisor.inputs.goal import MOST_SHARDS, Goal
from shardlab.advisor.judging.causes import Cause, causes_of, findings_of, is_poor
from shardlab.advisor.judging.limits import REFUSED, Limits, Production
from shardlab.advisor.judging.ranking import WORTH_A_COPY, Score, first_near, tolerance
from shardlab.advisor.model import candidates
from shardlab.advisor.model.chance import at_least
from shardlab.advisor.model.collection import CollectionModel, Work
from shardlab.advisor.model.demands import Demand
from shardlab.advisor.model.layout import Layout
from shardlab.advisor.model.survey import Sorter
from shardlab.advisor.results import Finding, Rating, Reach, ScalePoint
from shardlab.keys.indexes import Index
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.refusals import Version
from shardlab.workload.updates import has_equality

SCALE = (2, 4, 8, 16, 32, MOST_SHARDS)
_COUNTS = sorted({*SCALE, *(count * 3 // 2 for count in SCALE[:-1])})


def useful_shards(speedup: Callable[[int], float]) -> int:
    """The fewest after which more would not be worth their cost."""
    curve = {1: 1.0} | {shards: speedup(shards) for shards in _COUNTS}
    return next(shards for shards, own in curve.items() if own * WORTH_A_COPY > max(curve.values()))


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """No text holds a value from the data."""

    key: ShardKey
    limits: list[Finding]
    causes: Sequence[Cause] = ()
    speedup: float | None = None  # None for an impossible key.
    has_room: bool = False  # Whether it still gains well on four times the shards.
    fan_out: float = 0  # The mean number of shards that an operation reaches.
    is_slow: bool = False  # Beside the best key.

    @property
    def findings(self) -> list[Finding]:
        """Worst first."""
        found = [*self.limits, *findings_of(list(self.causes), poor=self.is_slow)]
        return sorted(found, key=lambda finding: ("problem", "warning", "note").index(finding.severity))

    @property
    def rating(self) -> Rating:
        severities = {finding.severity for finding in self.findings}
        if self.speedup is None:
            return "impossible"
        return "poor" if "problem" in severities else "fair" if "warning" in severities else "good"

    @property
    def recommendable(self) -> bool:
        return self.rating in ("good", "fair")

    @property
    def broken(self) -> list[Finding]:
        return [each for each in self.limits if each.severity == "problem"]

    @property
    def score(self) -> Score:
        problems = {each.kind for each in self.broken}
        refusals = (REFUSED in problems) + 2 * (self.speedup is None)
        return Score(self.speedup or 0, refusals, limits=len(problems))

    def adding(self, findings: Iterable[Finding]) -> "Assessment":
        return replace(self, limits=[*self.limits, *findings])


class Advice:
    def __init__(
        self,
        model: CollectionModel,
        goal: Goal,
        sorter: Sorter,
        version: Version = (8, 0),
        linked: Sequence[str] = (),
    ) -> None:
        """`linked` are the fields by which transactions or joins tie the collection to others."""
        sample, schema, overview = model.sample, model.schema, model.sample.overview()
        self.model, self.present = model, sample.current_key
        self.production = Production(goal.for_shards, goal.size, sample.bytes * model.stride, version)
        self.limits = Limits(model, self.production)
        self.named = candidates.named_fields(model, linked)
        keys, fields = [*goal.keys, *filter(None, [self.present])], list[str]()
        if goal.search:
            fields = candidates.fields_to_search(overview, self.named, schema)
            keys += [
                *islice(candidates.searched_keys(fields, schema), goal.most_searched),
                candidates.BASELINE,
            ]
            starts = [*((field,) for field in linked), *([self.present.fields] if self.present else [])]
            longer = [(*start, "_id") for start in starts if "_id" not in start]
            wanted = (key for order in (*starts, *longer) for key in candidates.variants(order))
            keys += [key for key in wanted if not schema.obstacles(key)]
        model.survey([*fields, *(field for key in keys for field in key.fields)], sorter)
        self.arrays = list(candidates.with_arrays(model, overview, self.named))
        found = [self._assess(key) for key in dict.fromkeys(keys)]
        best = min(found, key=lambda each: each.score.order)
        self._attainable = min(goal.for_shards, best.speedup or 0) if not best.score.limits else 0
        self._assessed = {each.key: self._beside_the_best(each) for each in found}
        self.ranked = self.rank(self._assessed.values())

    @property
    def winner(self) -> Assessment | None:
        return self.ranked[0] if self.ranked[0].recommendable else None

    def of(self, key: ShardKey) -> Assessment:
        """Any key on fields that were surveyed."""
        return self._assessed.get(key) or self._beside_the_best(self._assess(key))

    def rank(self, assessments: Iterable[Assessment]) -> list[Assessment]:
        """Best first. Of those that are about as good as the best, the simplest."""
        ranked = sorted(
            assessments, key=lambda each: (not each.recommendable, each.score.order, str(each.key))
        )
        if not ranked:
            return []
        alike = (each for each in ranked if each.recommendable == ranked[0].recommendable)
        first = first_near(
            sorted(alike, key=self.simplicity),
            lambda each: each.score,
            lambda each: tolerance(each.key, self.present),
            ranked[0].score,
        )
        return sorted(ranked, key=lambda each: each is not first)

    def is_near(self, each: Assessment, best: Assessment) -> bool:
        return each.recommendable and each.score.is_near(best.score, tolerance(each.key, self.present))

    def simplicity(self, each: Assessment) -> tuple[object, ...]:
        """Lower is simpler, or safer."""
        key = each.key
        return (
            -tolerance(key, self.present),
            key != self.present,
            sum(finding.severity == "warning" for finding in each.limits),
            any(cause.kind == "hot-shard" for cause in each.causes),
            round(np.log2(max(1, each.fan_out))),
            len(set(key.fields) - set(self.named)),  # Nothing shows how these are used.
            not each.has_room,
            self._unserved(key),
            len(key.parts),
            len(key.parts) == 1 and not key.starts_hashed,  # A hash spreads new values too, in any order.
            self.model.schema.index_to_build(key) is not None,
            # A hash after the first field can spread a value that grows large, and one before it cannot.
            (key.starts_hashed, key.hashed_field is None),
            str(key),
        )

    def shortlist(self) -> list[ShardKey]:
        """The best two, the key that first comes to mind, and the baseline."""
        possible = [each.key for each in self.ranked if each.speedup is not None]
        if not possible:
            return [candidates.BASELINE]
        runner_up = self.rank(self.of(key) for key in possible[1:] if not key.extends(possible[0]))[:1]
        named = [field for field in self.named if field != "_id" and field in self.model.columns]
        clocks = [field for field in named if self.model.columns[field].direction]
        obvious = [*(((field, 1),) for field in clocks), *(((field, "hashed"),) for field in named)]
        first_idea = [key for parts in obvious for key in possible if key.parts == parts][:1]
        keys = [possible[0], *(each.key for each in runner_up), *first_idea, candidates.BASELINE]
        return [key for key in dict.fromkeys(keys) if key in possible]

    def speedup(self, key: ShardKey, shards: int, zones: Layout | None = None) -> float:
        return self._speedup(self.model.work(key, shards, zones))

    def point(self, key: ShardKey, shards: int, zones: Layout | None = None) -> ScalePoint:
        model = self.model
        work, asked = model.work(key, shards, zones), [model.demands.index(each) for each in model.filters]
        replayed = model.future(key).replayed(zones or model.order(key).earlier_layout(shards))
        return ScalePoint(
            shards=shards,
            busiest_writes=round(replayed, 4),
            peak_writes=round(work.inserts.peak if work.inserts else replayed, 4),
            busiest_reads=round(min(1, work.busiest(asked) / sum(each.work for each in model.filters)), 4)
            if asked
            else 0,
            busiest_storage=round(float(work.storage.max()), 4),
            shards_per_read=round(
                float(work.visits[asked].sum() / sum(each.shape.count for each in model.filters)), 2
            )
            if asked
            else 0,
            speedup=round(self._speedup(work), 2),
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
                    scatter=round(float(((counts > max(2, layout.shards / 2)) | ~spans.narrows).mean()), 4),
                    mean_shards=round(float(counts.mean()), 3),
                    shares={int(number): round(float(runs[number]), 4) for number in np.flatnonzero(runs)},
                )
            )
        return found

    def doubts(self, more: str = "Give more documents.") -> dict[str, str]:
        """What the sample is too small or too short to tell."""
        sample, shards, doubts = self.model.sample, self.production.shards, {}
        fresh = max(1, len(sample) - self.model.history)
        draws = fresh * self.model.history / len(sample)
        least = next(
            (share for share in range(101) if at_least(share / 100, draws, shards) > 1 / shards), 100
        )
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

    def _speedup(self, work: Work) -> float:
        return self.model.one_server / work.busiest() if self.model.one_server else 1.0

    def _assess(self, key: ShardKey) -> Assessment:
        if obstacle := self.limits.obstacle(key):
            return Assessment(key=key, limits=[Finding("impossible", "problem", obstacle)])
        shards = self.production.shards
        work = self.model.work(key, shards)
        return Assessment(
            key=key,
            limits=self.limits.of(key),
            causes=causes_of(self.model, key, work),
            speedup=self._speedup(work),
            has_room=self.speedup(key, min(MOST_SHARDS, 4 * shards)) >= 2 * self._speedup(work),
            fan_out=float(
                work.visits.sum() / max(1e-300, sum(each.shape.count for each in self.model.demands))
            ),
        )

    def _beside_the_best(self, each: Assessment) -> Assessment:
        return replace(each, is_slow=is_poor(each.speedup or 0, self._attainable))

    def _unserved(self, key: ShardKey) -> float:
        """The share of operations for which another index is needed. A time series is read by bucket."""
        indexes = [Index(key.parts), Index((("_id", 1),)), *self.model.schema.all_indexes]
        unserved = (
            each for each in self.model.filters if not any(self._serves(one, each) for one in indexes)
        )
        return 0 if self.model.schema.time_field else round(sum(map(self.model.weight, unserved)), 1)

    def _serves(self, index: Index, demand: Demand) -> bool:
        """Equalities until few documents are left, or else until one ranged field gives the rest."""
        model, wanted = self.model, {*self.model.filters[demand].fields, *demand.example.sort}
        for field, kind in index.parts:
            if not has_equality(demand.example.filter, field):
                return not wanted or (wanted == {field} and kind != "hashed")
            if field in model.columns and 2 * len(model.columns[field].values) > len(model.sample):
                return True
            wanted.discard(field)
        return not wanted
