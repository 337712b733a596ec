"""The search for the best design: every collection's key or place, and the zones, all together. Pure.

As in Horticulture (Pavlo, Curino and Zdonik, SIGMOD 2012), a good first design is improved by changing a few
collections at a time. Here those are one collection, or all that a link ties together. Each try costs the
same however many collections there are, so the time grows in step with their number.
"""

import math
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from shardlab.advisor.judging.advice import Assessment
from shardlab.advisor.judging.measure import Measure
from shardlab.advisor.judging.placing import spread, units_of
from shardlab.advisor.judging.ranking import ABOUT_EQUAL, Score, first_near, lasting_gain, lifetime, tolerance
from shardlab.advisor.model.chance import RARE
from shardlab.advisor.model.database import UNSHARDED, Design, KeyChoice, Zones
from shardlab.advisor.model.survey import Shares
from shardlab.advisor.model.work import Load
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import SILENT, Progress

Options = Mapping[str, Sequence[KeyChoice]]  # By collection, the simplest first.
_MOST_STARTS = 6  # For one collection, only the best so many first fields and links are tried.
_BETTER = 1.0001  # A smaller gain may be only the rounding of the running sums.


class _Sums(NamedTuple):
    loads: dict[int, Load]  # By the number of shards.
    stored: Shares  # Bytes on each of the planned shards.
    cached: Shares  # Likewise, the bytes that each must keep in memory.
    refusals: int
    limits: int


class Draft:
    """A design with its running sums.

    Its methods take `changes`, which are other choices for some collections. `change` keeps them, and the
    other methods only tell what they would give.
    """

    def __init__(self, measure: Measure, design: Design) -> None:
        self._measure, self._database = measure, measure.database
        self.design: dict[str, KeyChoice] = {}
        self._members: dict[Zones, frozenset[str]] = defaultdict(frozenset)
        loads = {shards: self._database.load({}, shards) for shards in lifetime(measure.shards)}
        on_first = np.eye(measure.shards)[0]
        cached = measure.least_memory_in_all
        self._sums = _Sums(loads, measure.sizes.total * on_first, cached * on_first, refusals=0, limits=0)
        self.change(design)

    def choice(self, name: str) -> KeyChoice:
        return self.design.get(name, UNSHARDED)

    def copy(self) -> "Draft":
        twin = copy(self)
        twin.design, twin._members = dict(self.design), copy(self._members)
        return twin

    def change(self, changes: Design) -> None:
        changes = self._as_written(changes)
        self._sums = self._sums_with(changes)
        self._members.update(self._members_with(changes))
        self.design.update(changes)

    def score(self, changes: Design | None = None) -> Score:
        sums = self._sums_with(self._as_written(changes or {}))
        speedups = {shards: self._database.speedup(load) for shards, load in sums.loads.items()}
        # A shard with 2.5 times what it may hold overflows by 2. A count, unlike a yes or no, leads the
        # search towards less. The rounding drops the error of the running sums.
        fullness = round(sums.stored.max() / self._measure.most_stored, 9)
        overflow = math.ceil(max(0, fullness - 1))
        # Memory counts as a yes or no. Where no design has enough, the work still decides among them.
        limits = sums.limits + int(sums.cached.max() > (self._measure.goal.memory or math.inf))
        return Score(lasting_gain(speedups, self._measure.shards), sums.refusals, overflow, limits)

    def load(self, changes: Design | None = None) -> Load:
        """On the planned number of shards, as are `speedup` and `fullest`."""
        return self._sums_with(self._as_written(changes or {})).loads[self._measure.shards]

    def speedup(self, changes: Design | None = None) -> float:
        return self._database.speedup(self.load(changes))

    def fullest(self) -> float:
        """The most bytes on one shard."""
        return float(self._sums.stored.max())

    def most_cached(self) -> float:
        """The most bytes that one shard must keep in memory."""
        return float(self._sums.cached.max())

    def _as_written(self, changes: Design) -> Design:
        """The changes as a plan file can hold them: a collection left alone in its zones loses them."""
        written = {name: choice for name, choice in changes.items() if choice != self.choice(name)}
        for members in self._members_with(written).values():
            if len(members) == 1:
                (name,) = members
                written[name] = KeyChoice(written.get(name, self.choice(name)).key)
        return written

    def _members_with(self, changes: Design) -> dict[Zones, frozenset[str]]:
        """The new members of the zones that the changes touch."""
        members: dict[Zones, frozenset[str]] = {}
        for name, choice in changes.items():
            if old := self.choice(name).zones:
                members[old] = members.get(old, self._members[old]) - {name}
            if new := choice.zones:
                members[new] = members.get(new, self._members[new]) | {name}
        return members

    def _sums_with(self, changes: Design) -> _Sums:
        database, changed = self._database, ChainMap(dict(changes), self.design)
        loads, stored, cached = dict(self._sums.loads), self._sums.stored, self._sums.cached
        refusals, limits = self._sums.refusals, self._sums.limits
        for term in dict.fromkeys(term for name in changes for term in database.terms_of[name]):
            old, new = term.choices(self.design), term.choices(changed)
            for shards in loads:
                loads[shards] += database.term_load(term, new, shards) - database.term_load(term, old, shards)
        measure = self._measure
        for name in changes.keys() & measure.sampled.keys() & database.demands.keys():
            for sign, choice in ((-1, self.choice(name)), (1, changes[name])):
                shares = sign * database.storage(name, choice, measure.shards)
                stored = stored + shares * measure.sizes.projected[name]
                cached = cached + shares * measure.least_memory(name)
                if choice.key and name in measure.advice:
                    score = measure.advice[name].of(choice.key).score
                    refusals, limits = refusals + sign * score.refusals, limits + sign * score.limits
        return _Sums(loads, stored, cached, refusals, limits)


def options_of(measure: Measure, allowed: Mapping[str, Sequence[ShardKey]], present: Design) -> Options:
    """A collection that `allowed` names must take one of those keys."""
    return {name: list(dict.fromkeys(_options(measure, name, allowed, present))) for name in measure.advice}


def best_design(measure: Measure, options: Options, present: Design, progress: Progress = SILENT) -> Draft:
    busiest_first = sorted(options, key=measure.work_share, reverse=True)
    groups: dict[Zones, dict[str, KeyChoice]] = defaultdict(dict)
    for name in busiest_first:
        for choice in options[name]:
            if choice.zones:
                groups[choice.zones][name] = choice
    groups = {zones: members for zones, members in groups.items() if len(members) > 1}
    simplest = {name: choices[0] for name, choices in options.items()}
    best_alone = {name: _best_alone(measure, name, choices) for name, choices in options.items()}
    with progress.bar("Searching for the best plan", 2 + len(groups)) as advance:
        drafts = [Draft(measure, {**present, **start}) for start in (simplest, best_alone)]
        only_moved = drafts[0].copy()
        if has_places := _place(only_moved, measure) or bool(measure.places_today):
            drafts.append(only_moved.copy())
        for draft in drafts:
            _improve(draft, options, busiest_first)
            if _place(draft, measure):
                _improve(draft, options, busiest_first)
        advance(2)
        best = min(drafts, key=lambda draft: draft.score().order)
        for members in groups.values():
            best = _with_group(best, members, options)
            advance(1)
        _place(best, measure)
        _improve(best, options, busiest_first)
    # Moving is the cheaper cure. It need not last, since a collection can still be sharded later.
    has_no_more_limits = only_moved.score().broken <= best.score().broken
    if has_places and has_no_more_limits and only_moved.speedup() * ABOUT_EQUAL >= best.speedup():
        best = only_moved
    top = best.score()
    _simplify(best, options, busiest_first, groups, present, top)
    _move_less(best, measure, top)
    return best


def _place(draft: Draft, measure: Measure) -> bool:
    """Spread the unsharded collections, if that helps. A single move often does not, where several do."""
    places = spread(measure, draft.design)
    if helps := not draft.score().is_near(draft.score(places), _BETTER):
        draft.change(places)
    return helps


def _move_less(best: Draft, measure: Measure, top: Score) -> None:
    """Leave a collection where it is today, if the design is then still about as good as the `top`."""
    simplified = best.score()
    units = units_of(measure, best.design)
    for unit in reversed(units):
        at_home = {name: KeyChoice(place=measure.sampled[name].place) for name in unit.names}
        if (score := best.score(at_home)).is_near(top) or score.is_near(simplified, 1 + RARE):
            best.change(at_home)
    # A plan file says only which collections share a shard. It cannot send them all to another one.
    if len({best.choice(name).place for unit in units for name in unit.names}) == 1:
        best.change({name: KeyChoice(place=units[0].home) for unit in units for name in unit.names})


def _improve(draft: Draft, options: Options, names: Sequence[str]) -> None:
    """Give each of these collections its best choice in turn, until no change helps."""
    improved = True
    while improved:
        improved = False
        for name in names:
            scores = {choice: draft.score({name: choice}) for choice in options[name]}
            best = min(scores, key=lambda choice: scores[choice].order)
            if not draft.score().is_near(scores[best], _BETTER):
                draft.change({name: best})
                improved = True


def _with_group(best: Draft, members: Design, options: Options) -> Draft:
    """Zones help only when several collections take them at once, which no single change can show."""
    draft = best.copy()
    draft.change(members)
    _improve(draft, options, list(members))
    return min(best, draft, key=lambda option: option.score().order)


def _simplify(
    best: Draft,
    options: Options,
    busiest_first: Sequence[str],
    groups: Mapping[Zones, Design],
    present: Design,
    top: Score,
) -> None:
    """Of the designs that are about as good as the `top`, turn it into the one that shards least."""
    for members in groups.values():  # Zones for a whole group may save work that is on no busiest shard.
        if best.score(members).is_near(top) and best.load(members).total * _BETTER < best.load().total:
            best.change(members)
    zones_today = {choice.zones for choice in present.values()}
    for zones, members in groups.items():
        if zones in zones_today:
            continue
        unzoned = {
            name: KeyChoice(best.choice(name).key) for name in members if best.choice(name).zones == zones
        }
        if best.score(unzoned).is_near(top):
            best.change(unzoned)
    # Collections that are sharded already go last. They may lose more for the sake of keeping their key, and
    # would use up the margin within which the others can be made simpler.
    idlest_first = busiest_first[::-1]
    keys_today = {name: present.get(name, UNSHARDED).key for name in options}
    for name in sorted(idlest_first, key=lambda name: keys_today[name] is not None):
        if best.choice(name).key:
            _take_simplest(best, name, options[name], keys_today[name], top)


def _take_simplest(
    best: Draft, name: str, options: Sequence[KeyChoice], present: ShardKey | None, top: Score
) -> None:
    same_zones = (
        choice for choice in options if choice == options[0] or choice.zones == best.choice(name).zones
    )
    simplest = first_near(
        same_zones,
        lambda choice: best.score({name: choice}),
        lambda choice: tolerance(choice.key, present),
        top,
    )
    if simplest is not None:
        best.change({name: simplest})


def _options(
    measure: Measure, name: str, allowed: Mapping[str, Sequence[ShardKey]], present: Design
) -> Iterator[KeyChoice]:
    advice = measure.advice[name]
    if name in allowed:
        keys = [advice.of(key) for key in allowed[name] if advice.of(key).gain is not None]
    else:
        keys = _best_of_each_start(measure, name)
    # `compare` asks which key is best, and not whether to shard.
    must_get_a_key = name == measure.goal.only and name not in present
    if not keys or not (name in allowed or must_get_a_key):
        yield present.get(name, UNSHARDED)
    keys.sort(key=advice.simplicity)
    yield from (KeyChoice(option.key) for option in keys)
    if not advice.model.schema.time_field:  # A time series' zones name the fields of its buckets.
        yield from _zoned_options(measure, name, keys, present.get(name, UNSHARDED).zones)


def _best_of_each_start(measure: Measure, name: str) -> list[Assessment]:
    """Keys that start alike differ little for other collections, so only the best of them is searched."""
    advice = measure.advice[name]
    by_start: dict[object, list[Assessment]] = defaultdict(list)
    for option in advice.ranked:
        if option.is_safe or (option.gain is not None and measure.goal.only):
            by_start[option.key.parts[0]].append(option)
    best = [advice.rank(alike)[0] for alike in by_start.values()]
    linked = [option for option in best if option.key.fields[0] in measure.linking.fields(name)]
    return [*best[:_MOST_STARTS], *linked]


def _zoned_options(
    measure: Measure, name: str, keys: Sequence[Assessment], zones_now: Zones | None
) -> Iterator[KeyChoice]:
    """For today's zones and for those of each link, the first of `keys` that fits them."""
    links = [link for link in measure.linking.links if link.field(name)][:_MOST_STARTS]
    new = (Zones(link, hashed) for link in links for hashed in (True, False))
    for zones in [*([zones_now] if zones_now else []), *new]:
        fitting = [option.key for option in keys if option.key.parts[0] == zones.start(name)]
        lasts = zones == zones_now or not measure.outgrown(zones)
        if fitting and lasts and measure.database.zone_starts(zones, measure.shards):
            yield KeyChoice(fitting[0], zones)


def _best_alone(measure: Measure, name: str, options: Sequence[KeyChoice]) -> KeyChoice:
    advice = measure.advice[name]
    return min(options, key=lambda choice: (advice.of(choice.key).score if choice.key else Score(1)).order)
