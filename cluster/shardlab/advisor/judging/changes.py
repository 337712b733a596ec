"""Changes to the application's code, and the best design with a few of them. Pure.

First every possible change is made at once, to see which keys would then be best. For those keys, and for the
keys that suit the code as it stands, only the few changes that matter most are then kept.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from shardlab.advisor.inputs.rewrites import Rewrite, rewritten, stays_within
from shardlab.advisor.judging.decisions import Decisions
from shardlab.advisor.judging.measure import Measure
from shardlab.advisor.judging.ranking import ABOUT_EQUAL, NOISE, Score, lasting_gain, lifetime
from shardlab.advisor.judging.search import Draft, best_design, options_of
from shardlab.advisor.model import costs
from shardlab.advisor.model.database import UNSHARDED, Design, Item
from shardlab.advisor.model.demands import Demand
from shardlab.advisor.model.transaction_items import in_transactions
from shardlab.advisor.model.work import Load
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import Progress
from shardlab.workload.updates import has_equality

_MOST_CHANGES = 3  # Besides those without which MongoDB would refuse an operation.
_MOST_FIELDS = 4  # Of one collection, the most used ones, which a filter could be given.


class CodeChange(NamedTuple):
    rewrite: Rewrite
    without: (
        float | None
    )  # The speed-up if only this change were left out. None if MongoDB would refuse that.


class ChangedPlan(NamedTuple):
    changes: list[CodeChange]
    design: Design
    curve: dict[int, float]  # The speed-up by the number of shards.
    score: Score
    lifts_limits: bool  # Whether it breaks fewer than the plan for the code as it stands.


def best_with_changes(decisions: Decisions) -> ChangedPlan | None:
    """None if no few changes would gain a tenth each, or lift a limit."""
    measure = decisions.measure
    ideal = measure.database.gain_without_shards * measure.shards / costs.SHARDED
    if not any(decisions.score.broken) and decisions.speedup * NOISE > ideal:
        return None
    keys = {name: _keys_worth_a_change(decisions, name) for name in measure.advice}
    if not (rewrites := list(_possible(measure, keys))):
        return None
    workload = rewritten(measure.workload, rewrites, measure.sampled)
    changed = measure.with_workload(workload, replace(measure.goal, keys=keys, search=False)).judge_keys()
    options = options_of(changed, decisions.allowed, decisions.present)
    freer = best_design(changed, options, decisions.present).design | decisions.unjudged
    savings = _Savings(decisions, changed, rewrites)
    best = min(map(savings.plan_for, (decisions.design, freer)), key=lambda plan: plan.score.order)
    is_worth_it = best.changes and not decisions.score.is_near(best.score, NOISE ** len(best.changes))
    return best if is_worth_it else None


def after_changes(decisions: Decisions, changed: ChangedPlan, progress: Progress) -> Decisions:
    """The decisions for the changed code, which can then be measured and replayed like any others."""
    measure, keys = decisions.measure, dict(decisions.measure.goal.keys)
    for name, choice in changed.design.items():
        if choice.key:
            keys[name] = [choice.key, *keys.get(name, ())]
    workload = rewritten(measure.workload, [change.rewrite for change in changed.changes], measure.sampled)
    after = measure.with_workload(workload, replace(measure.goal, keys=keys)).judge_keys(progress)
    new = Decisions(after, decisions.allowed, decisions.present, progress)
    new.adopt(changed.design)
    return new


def _keys_worth_a_change(decisions: Decisions, name: str) -> list[ShardKey]:
    """For each way to start a key, the best one today, and the best of those that only refusals rule out."""
    advice, best = decisions.measure.advice[name], dict[object, ShardKey]()
    starts = {*advice.named[:_MOST_FIELDS], *decisions.measure.linking.fields(name)}
    for option in advice.ranked:
        if option.is_safe and option.key.fields[0] in starts:
            best.setdefault((option.key.parts[0], option.score.refusals), option.key)
    chosen = decisions.choice(name).key
    return list(
        dict.fromkeys([*([chosen] if chosen else []), *decisions.allowed.get(name, ()), *best.values()])
    )


def _possible(measure: Measure, keys: dict[str, list[ShardKey]]) -> Iterator[Rewrite]:
    """At most one for each shape."""
    for shape, (demand, *joins) in measure.database.by_shape():
        name = shape.collection
        if demand.origin is None or demand.shape.collection != name or name not in measure.sampled:
            continue
        if measure.is_small_table(name) and not joins and not in_transactions(shape, measure.workload):
            yield Rewrite(shape, "cache")
        elif name not in keys:
            continue
        elif shape.kind == "insert":
            if demand.cost.needed > 1 and any(example.ordered for example in shape.examples):
                yield Rewrite(shape, "unordered")
        elif fields := _refused_fields(measure, demand, keys[name]):
            yield Rewrite(shape, "singly", fields)
        elif fields := _fields_to_add(measure, demand, keys[name]):
            yield Rewrite(shape, "filter", fields)


def _refused_fields(measure: Measure, demand: Demand, keys: Sequence[ShardKey]) -> tuple[str, ...]:
    """For an update of many documents, the fields of the keys under which MongoDB refuses it."""
    if not demand.example.multi or demand.example.upsert:
        return ()
    limits = measure.advice[demand.shape.collection].limits
    return tuple(
        dict.fromkeys(field for key in keys if demand in limits.refused(key) for field in key.fields)
    )


def _fields_to_add(measure: Measure, demand: Demand, keys: Sequence[ShardKey]) -> tuple[str, ...]:
    """Those that name an owner of its documents, such as the tenant, which a caller is likely to know."""
    name = demand.shape.collection
    model, sampled = measure.advice[name].model, measure.sampled[name]
    given_elsewhere = (
        field
        for field in dict.fromkeys(key.fields[0] for key in keys)
        if field in measure.linking.fields(name)
        or any(has_equality(other.example.filter, field) for other in model.filters)
    )
    return tuple(
        field
        for field in given_elsewhere
        if field not in model.filters[demand].fields
        and len(model.columns[field].values) < len(model.sample)
        and stays_within(demand.example, field, sampled, finds_one=demand.cost.needed <= 1)
    )


class _Savings:
    """The work for the code as it stands, and what each rewrite takes off that."""

    def __init__(self, decisions: Decisions, changed: Measure, rewrites: Sequence[Rewrite]) -> None:
        self._decisions, self._measure, self._changed = decisions, decisions.measure, changed
        self._rewrites = rewrites
        cached = {id(rewrite.shape) for rewrite in rewrites if rewrite.kind == "cache"}
        kept = (shape for shape in self._measure.workload.shapes if id(shape) not in cached)
        self._new_shape = dict(zip(map(id, kept), changed.workload.shapes, strict=True))
        self._items_before, self._items_after = _items_by_shape(self._measure), _items_by_shape(changed)

    def plan_for(self, design: Design) -> ChangedPlan:
        shards = self._measure.shards
        useful = [own for rewrite in self._rewrites if (own := self._for_design(rewrite, design))]
        needed = [rewrite for rewrite in useful if self._is_refused(rewrite, design)]
        optional = [rewrite for rewrite in useful if rewrite not in needed]
        # By all shards' work, since the busiest shard's may not fall until several are made together.
        optional.sort(key=lambda rewrite: -self._saved(rewrite, design, shards).total)
        chosen = [*needed, *optional[:_MOST_CHANGES]]
        top = self._speedup(chosen, design, shards)
        for rewrite in reversed(optional[:_MOST_CHANGES]):
            others = [other for other in chosen if other is not rewrite]
            if self._speedup(others, design, shards) * ABOUT_EQUAL > top:
                chosen = others

        def without(rewrite: Rewrite) -> float | None:
            others = [other for other in chosen if other is not rewrite]
            return None if rewrite in needed else self._speedup(others, design, shards)

        curve = {
            count: self._speedup(chosen, design, count)
            for count in {*self._decisions.counts, *lifetime(shards)}
        }
        gain = lasting_gain({count: curve[count] for count in lifetime(shards)}, shards)
        score = Draft(self._changed, design).score()._replace(gain=gain)
        return ChangedPlan(
            [CodeChange(rewrite, without(rewrite)) for rewrite in chosen],
            design,
            {count: curve[count] for count in self._decisions.counts},
            score,
            lifts_limits=score.broken < self._decisions.score.broken,
        )

    def _for_design(self, rewrite: Rewrite, design: Design) -> Rewrite | None:
        """With only the fields that this design's key needs, or None if it is of no use there."""
        if rewrite.kind == "cache":
            return rewrite
        if (key := design.get(rewrite.shape.collection, UNSHARDED).key) is None:
            return None
        if rewrite.kind == "singly":
            return rewrite._replace(fields=key.fields) if self._is_refused(rewrite, design) else None
        if rewrite.kind == "filter":
            return rewrite._replace(fields=key.fields[:1]) if key.fields[0] in rewrite.fields else None
        return rewrite

    def _is_refused(self, rewrite: Rewrite, design: Design) -> bool:
        name = rewrite.shape.collection
        key = design.get(name, UNSHARDED).key
        refused = self._measure.advice[name].limits.refused(key) if key else {}
        return any(demand.origin is rewrite.shape for demand in refused)

    def _saved(self, rewrite: Rewrite, design: Design, shards: int) -> Load:
        before = self._measure.database.load_of(self._items_before[id(rewrite.shape)], design, shards)
        new_items = self._items_after[id(self._new_shape.get(id(rewrite.shape)))]
        return before - self._changed.database.load_of(new_items, design, shards)

    def _speedup(self, rewrites: Sequence[Rewrite], design: Design, shards: int) -> float:
        before, after = self._measure.database, self._changed.database
        load = before.load(design, shards)
        for rewrite in rewrites:
            load -= self._saved(rewrite, design, shards)
        # A transaction stays on one shard only once all its steps do.
        left_out = [
            rewrite.shape for rewrite in self._rewrites if self._is_left_out(rewrite, rewrites, design)
        ]
        for kind, items in enumerate(self._measure.transaction_items):
            sent = [item.origin for item in items if isinstance(item, Demand)]
            if not any(shape is other for shape in left_out for other in sent):
                load += after.load_of([kind], design, shards) - before.load_of([kind], design, shards)
        return before.speedup(load)

    def _is_left_out(self, rewrite: Rewrite, chosen: Sequence[Rewrite], design: Design) -> bool:
        return bool(self._for_design(rewrite, design)) and all(
            rewrite.shape is not own.shape for own in chosen
        )


def _items_by_shape(measure: Measure) -> dict[int, list[Item]]:
    """By the id of the shape."""
    items: dict[int, list[Item]] = defaultdict(list)
    for shape, demands in measure.database.by_shape():
        items[id(shape)] += demands
    return items
