"""The steps that put a sharded collection's ranges on shards: zones for `together`, splits and moves."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from bson import MaxKey, MinKey

from shardlab.common.connections import Client, Document, Namespace
from shardlab.keys.bounds import likely_bounds, refusal, split_bounds
from shardlab.keys.order import sort_key
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import Progress
from shardlab.sharding import chunks, placing, zones
from shardlab.sharding.catalog import receiving_shards, shard_names
from shardlab.sharding.cut_points import even_cut
from shardlab.sharding.plan_file import as_bson, together_ranges
from shardlab.sharding.steps.group_starts import ZONE_PREFIX
from shardlab.sharding.steps.step import PlanStep
from shardlab.sharding.steps.target import TargetCollection

_TEST_RANGES = 4

Ranges = list[tuple[Document, Document]]


@dataclass(frozen=True)
class Manner:
    """How a whole plan is laid out. `apply_plan` explains each choice."""

    moves_data: bool
    for_tests: bool
    is_lab: bool
    may_pause_balancer: bool


@dataclass(frozen=True)
class Arrangement:
    """Steps name ranges, and choose their shards when they are taken. So a smaller lab can take them too."""

    client: Client
    target: TargetCollection
    schema: CollectionSchema
    key: ShardKey
    split_at: list[object]
    group_starts: list[object] | None  # None if it is in no group.
    manner: Manner

    def warnings(self) -> list[str]:
        if self.group_starts != [] or self.key.starts_hashed or len(receiving_shards(self.client)) == 1:
            return []
        return [
            f"The group of {self.target.namespace} has no values to split at, so it lies on one shard. "
            "Apply the plan again once it has data, or give the group `split_at`."
        ]

    def steps(self) -> list[PlanStep]:
        """The balancer is kept off a collection whose chunks are to move.

        It could obey a new zone before the move does, and its orphans would keep a range from moving back.
        """
        steps = list(self._steps())
        moves = any("moveChunk" in step.actions for step in steps)
        pauses = moves and self.manner.may_pause_balancer and not self.manner.for_tests
        return [replace(step, pauses_balancer=pauses) for step in steps]

    def _steps(self) -> Iterator[PlanStep]:
        namespace, sharded = self.target.namespace, self.target.sharded
        others = [tag["tag"] for tag in self.target.zone_ranges if not tag["tag"].startswith(ZONE_PREFIX)]
        if self.group_starts is not None and others:
            raise refusal(
                f"{namespace} has a range in the zone {others[0]!r}, so `together` cannot place it."
            )
        ranges = self._group_ranges()
        # Zones come first, or the balancer would move chunks back to those of an earlier plan.
        if not self.manner.for_tests and any(_zone_changes(self.client, namespace, ranges)):
            what = "pin its ranges to its group's zones" if ranges else "unpin its ranges"
            yield PlanStep(namespace, what, partial(_pin, namespace, ranges), changes_zones=True)
        if self.target.has_data and not self.manner.moves_data:
            return
        if ranges:
            if len(shard_names(self.client)) > 1 and not (
                sharded and placing.is_in_place(self.client, namespace, placing.in_turn(self.client, ranges))
            ):
                place = partial(_place, namespace, ranges, self.manner.is_lab)
                yield self._move("move its chunks to its group's shards", place)
        elif not (others or (self.manner.for_tests and self.target.zone_ranges)) and (
            bounds := self._bounds()
        ):
            # Tests want neighbouring values apart, and a cluster wants them together.
            spread = (
                chunks.spread
                if self.manner.for_tests
                else partial(placing.spread_in_runs, is_lab=self.manner.is_lab)
            )
            yield self._move(
                "spread it over the shards",
                lambda client, progress: spread(client, namespace, bounds, progress),
            )

    def _group_ranges(self) -> Ranges:
        if self.group_starts is None:
            return []
        time = self.schema.time_field
        if self.key.fields[0] == time:
            raise refusal(
                f"{self.target.namespace} is a time series, whose time no zone can pin for `together`."
            )
        ranges = together_ranges(self.key, len(receiving_shards(self.client)), self.group_starts)
        if self.manner.for_tests:
            starts = [ranges[0][0], *self._few([lower for lower, _ in ranges[1:]])]
            ranges = list(pairwise([*starts, ranges[-1][1]]))
        if time in self.key.fields:  # MongoDB takes no other time in a zone's bound, not even in the last.
            ranges[-1] = ranges[-1][0], ranges[-1][1] | {str(time): MinKey()}
        return ranges

    def _bounds(self) -> list[Document]:
        """Where to cut it, or nothing if it is spread already, or will be by the server."""
        client, namespace, key = self.client, self.target.namespace, self.key
        given = split_bounds(key, as_bson(self.split_at)) if self.split_at else None
        if given and self.manner.for_tests:
            given = None if key.starts_hashed else self._few(given)
        if self.target.sharded and not self.manner.for_tests:
            return placing.bounds_to_spread_at(client, namespace, given)
        if self.target.sharded:
            is_spread = len(chunks.holders(client, namespace)) > 1
        else:
            is_spread = key.starts_hashed and not (self.target.has_data or given)
        if is_spread or (shards := len(receiving_shards(client))) == 1:
            return []
        bounds = given or (even_cut(client, namespace, key, shards).bounds if self.target.has_data else [])
        return bounds or (likely_bounds(key, shards, self.schema) if self.manner.for_tests else [])

    def _few(self, bounds: list[Document]) -> list[Document]:
        """Evenly picked. A plan for many shards would cost each test run a move for every other range."""
        ranges = len(bounds) + 1
        parts = min(ranges, max(_TEST_RANGES, len(receiving_shards(self.client))))
        return [bounds[part * ranges // parts - 1] for part in range(1, parts)]

    def _move(self, what: str, take: Callable[[Client, Progress], object]) -> PlanStep:
        namespace, sharded, has_data = self.target.namespace, self.target.sharded, self.target.has_data
        if sharded and not sharded.may_migrate:
            raise refusal(f"Migrations are forbidden for {namespace}. Allow them with setAllowMigrations.")
        actions = ("splitChunk", "moveChunk")
        return PlanStep(namespace, what, take, actions, is_long=has_data, blocks_writes=has_data)


def _place(namespace: Namespace, ranges: Ranges, is_lab: bool, client: Client, progress: Progress) -> None:
    # The last zone of a time series stops just short of the end, and its chunk does not.
    wanted = placing.in_turn(client, ranges)
    wanted[-1] = wanted[-1]._replace(max=dict.fromkeys(wanted[-1].max, MaxKey()))
    placing.place(client, namespace, wanted, progress, is_lab=is_lab)


def _zone_changes(
    client: Client, namespace: Namespace, ranges: Ranges
) -> tuple[list[placing.PlacedRange], list[placing.PlacedRange]]:
    """What to unpin and what to pin. Zones follow the plan, also after an edit, or with other shards."""
    wanted = {sort_key(placed): placed for placed in placing.in_turn(client, ranges)}
    pinned = [
        placing.PlacedRange(span.min, span.max, zone.name.removeprefix(ZONE_PREFIX))
        for zone in zones.list_zones(client)
        for span in zone.ranges
        if span.collection == str(namespace) and zone.name.startswith(ZONE_PREFIX)
    ]
    present = {sort_key(placed): placed for placed in pinned}
    return (
        [placed for place, placed in present.items() if place not in wanted],
        [placed for place, placed in wanted.items() if place not in present],
    )


def _pin(namespace: Namespace, ranges: Ranges, client: Client, progress: Progress) -> None:
    stale, missing = _zone_changes(client, namespace, ranges)
    for placed in stale:
        zones.unpin_range(client, namespace, placed.min, placed.max)
    for shard in dict.fromkeys(placed.shard for placed in missing):
        zones.add_shard_to_zone(client, shard, ZONE_PREFIX + shard)
    for placed in missing:
        zones.pin_range(client, namespace, placed.min, placed.max, ZONE_PREFIX + placed.shard)
