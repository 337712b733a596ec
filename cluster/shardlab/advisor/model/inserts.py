"""Where new documents go under a key. The sample's newest, the fresh writes, stand for them. Pure."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardlab.advisor.model.chance import at_least, busiest_share, shares_of
from shardlab.advisor.model.layout import KeyOrder, Layout, Points, combined, packed
from shardlab.advisor.model.survey import HIGHEST, LOWEST, Shares
from shardlab.keys.profile import trend
from shardlab.keys.times import is_period

# Shorter runs of documents, such as an order's lines, pass before a shard can fall behind.
MOMENT = 32


class Inserts(NamedTuple):
    shares: Shares  # By shard. With `roaming` they make 1.
    roaming: float  # The share that goes to one shard at a time, and so at some time to the busiest.
    shards: NDArray[np.int16]  # Of each fresh write.

    @property
    def peak(self) -> float:
        return float(self.shares.max() + self.roaming)

    def runs_per_command(self, documents: float) -> float:
        """An ordered batch is cut wherever the shard changes. A thin sample shows too many changes."""
        return float(1 + max(0, documents - 1) * np.count_nonzero(np.diff(self.shards)) / len(self.shards))

    def shards_per_command(self, documents: float) -> float:
        """The mean number of shards that a batch of so many documents reaches."""
        size = min(max(1, round(documents)), len(self.shards))
        batches = np.sort(self.shards[: len(self.shards) // size * size].reshape(-1, size), axis=1)
        return float(np.count_nonzero(np.diff(batches, axis=1)) / len(batches) + 1)


class Future:
    def __init__(self, order: KeyOrder, stride: float) -> None:
        """One document in `stride` was sampled."""
        self.order, self._stride = order, stride
        self._fresh = np.arange(min(order.history, len(order) - 1), len(order))
        self.clock = next((place for place, each in enumerate(order.columns) if each.direction), None)

    def under(self, layout: Layout) -> Inserts:
        shards, even = layout.shard_of(self._points).astype(np.int16), 1 / layout.shards
        counts = np.bincount(shards, minlength=layout.shards).astype(float)
        if self.clock == 0 and not self.order.key.starts_hashed:  # That leaves nothing to chance.
            return Inserts(counts / counts.sum(), 0, shards)
        # Where sources take turns, the fresh writes may be only a part of one round.
        shares = layout.even if self.takes_turns else shares_of(counts, self._draws, layout.even)
        peak = max(
            at_least(*self._at_one_place, layout.shards),
            even if self.takes_turns else _in_bursts(shards, layout.shards, self._stride),
        )
        roaming = (peak - shares.max()) / (1 - shares.max()) if peak > shares.max() else 0.0
        return Inserts(shares * (1 - roaming), float(roaming), shards)

    def replayed(self, layout: Layout, places: Sequence[int] = ()) -> float:
        """The busiest shard's share of the fresh writes as they are, which is what a live trial counts."""
        values = self.order.value_of[list(places) or self._fresh]
        return busiest_share(np.bincount(layout.shard_of(self.order.points[values])))

    @cached_property
    def _points(self) -> Points:
        """The fresh writes, with each clock in the key moved on to a value that history does not hold.

        A day that began in the history is spread over chunks already. The next day will not be.
        """
        order, places = self.order, self._fresh
        if self.newcomer is not None:
            places = places[~self.newcomer]
        ranks = order.ranks[order.value_of[places]]
        if (clock := self.clock) is not None:
            dated = ~order.columns[clock].missing[places]
            ranks[dated, clock + 1 :] = LOWEST
            if order.key.parts[clock][1] != "hashed":
                ranks[dated, clock] = HIGHEST if order.columns[clock].direction > 0 else LOWEST
            elif order.columns[clock].counts_periods and dated.any():
                # A hash spreads the days, but all of one day's documents still have one hash.
                ranks[dated, clock] = ranks[dated, clock][-1]
        return packed(ranks)

    @cached_property
    def _draws(self) -> float:
        """How many separate draws the fresh writes amount to. All of one new value's are a single draw."""
        order = self.order
        fresh = np.bincount(order.value_of[self._fresh], minlength=len(order.counts))
        surprise = fresh / len(self._fresh) - (order.counts - fresh) / order.history
        # The cuts are as uncertain as the writes, since both come from the sample.
        return 1 / max(float(surprise @ surprise), len(order) / len(self._points) / order.history)

    @cached_property
    def _at_one_place(self) -> tuple[float, float]:
        """The largest share of new documents that no layout can divide, and of how many draws that is."""
        order = self.order
        is_old = order.history_bytes > 0
        known = order.points[is_old]
        # New values in a row fall into one gap between old ones.
        places = np.bincount(known.searchsorted(self._points) + known.searchsorted(self._points, "right"))
        return places.max() / len(self._points), len(self._points) * order.history / len(order)

    @cached_property
    def newcomer(self) -> NDArray[np.bool_] | None:
        """The fresh writes of the one first value that has just become large, if later fields spread them.

        History gives it no chunks yet. The balancer will, once it has grown.
        """
        order = self.order
        if len(order.parts) < 2 or self.clock == 0:
            return None
        fresh = order.parts[0][self._fresh]
        own: NDArray[np.bool_] = fresh == (value := np.bincount(fresh).argmax())
        before = (order.parts[0][: order.history] == value).mean()
        places = order.value_of[self._fresh][own]
        if own.all() or own.sum() < MOMENT or at_least(own.mean(), len(own), len(own)) < 2 * before:
            return None
        # Where one value after another has had its turn, the latest is one more burst.
        is_burst = np.count_nonzero(np.diff(fresh[~own])) < (~own).sum() / 2
        rises = trend(places.data)
        return None if is_burst or rises or len(np.unique(places)) < len(places) / 2 else own

    @cached_property
    def takes_turns(self) -> bool:
        """Whether sources report in the key's order, round after round, as polled devices do.

        That passes over the shards like a burst, but production's devices do not wait for each other.
        """
        order = self.order
        for length, (column, (_, kind)) in enumerate(zip(order.columns, order.key.parts, strict=True), 1):
            if kind == "hashed" or column.direction or is_period(column.values[-1]):
                return False
            steps = np.diff(sources := combined(order.parts[:length]))
            changes = np.count_nonzero(steps)
            if abs(np.sign(steps).sum()) < changes / 2:
                return False
            if changes > len(order) / MOMENT:
                return bool(len(np.unique(sources)) < changes * 3 / 4)
        return False


def _in_bursts(writes: NDArray[np.int16], shards: int, stride: float) -> float:
    """What the shard that is busiest at one moment takes a moment later.

    Choosing the shard on some writes and measuring it on others leaves chance no part in the mean.
    """
    found = 1 / shards
    for moment in {max(2, round(MOMENT / stride)), MOMENT}:
        if (moments := len(writes) // moment) < 8:  # Too few for a standard error.
            continue
        cells = np.arange(moments * moment) // moment * shards + writes[: moments * moment]
        counts = np.bincount(cells, minlength=moments * shards).reshape(moments, shards)
        later = counts[2:][np.arange(moments - 2), counts[:-2].argmax(axis=1)] / moment
        if at_least(later.mean(), later.size * moment, shards) > 1 / shards:
            found = max(found, float(later.mean() - 3 * later.std(ddof=1) / math.sqrt(len(later))))
    return found
