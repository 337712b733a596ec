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

# How many documents in a row make one moment. A shorter run to one shard, such as an order's lines, is over
# before that shard can fall behind.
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
        writes = len(self.shards)
        changes = float(np.count_nonzero(np.diff(self.shards)) / writes)
        if_unrelated = (
            1 - float(self.shares @ self.shares) / self.shares.sum() ** 2 if self.shares.any() else 0
        )
        if at_least(1 - changes, writes, 1) <= 1 - if_unrelated <= 1 - at_least(changes, writes, 1):
            changes = if_unrelated  # The difference may be luck, which must not choose a key.
        return float(1 + max(0, documents - 1) * changes)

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
        # The place in the key of the first field that rises or falls, if any does.
        self.clock = next((place for place, column in enumerate(order.columns) if column.direction), None)

    def under(self, layout: Layout) -> Inserts:
        shards = layout.shard_of(self._points).astype(np.int16)
        counts = np.bincount(shards, minlength=layout.shards).astype(float)
        if self.clock == 0 and not self.order.key.starts_hashed:
            # A key that starts with a clock sends new documents to its end. No luck needs to be taken out.
            return Inserts(counts / counts.sum(), 0, shards)
        if self.takes_turns:
            # The fresh writes may be only a part of one round, so their counts and bursts would mislead.
            shares, burst_share = layout.even, 1 / layout.shards
        else:
            shares = shares_of(counts, self._draws, layout.even)
            burst_share = _in_bursts(shards, layout.shards, self._stride)
        undivided_share, draws = self._at_one_place
        peak = max(at_least(undivided_share, draws, layout.shards), burst_share)
        # So much must roam that the busiest shard's part of the rest, with all that roams, makes `peak`.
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
        # The sum numbers both the old values and the gaps between them. New values in a row share one gap.
        places = np.bincount(known.searchsorted(self._points) + known.searchsorted(self._points, "right"))
        return places.max() / len(self._points), len(self._points) * order.history / len(order)

    @cached_property
    def newcomer(self) -> NDArray[np.bool_] | None:
        """Marks the fresh writes of a value of the key's first field that has only just become large.

        A new big tenant under {tenant, user} is an example. The history gives it no chunks yet, but the
        balancer will split it by user. This is None if there is no such value, or if it cannot be split.
        """
        order = self.order
        if len(order.parts) < 2 or self.clock == 0:
            return None
        fresh = order.parts[0][self._fresh]
        commonest = np.bincount(fresh).argmax()
        is_commonest: NDArray[np.bool_] = fresh == commonest
        if is_commonest.all() or is_commonest.sum() < MOMENT:
            return None
        share_before = (order.parts[0][: order.history] == commonest).mean()
        if at_least(is_commonest.mean(), len(fresh), len(fresh)) < 2 * share_before:
            return None
        # If the other values come in runs too, one after another, then this one is only the latest burst.
        others = fresh[~is_commonest]
        if np.count_nonzero(np.diff(others)) < len(others) / 2:
            return None
        # The key's later fields cannot spread its writes if they rise, or if they mostly repeat.
        key_values = order.value_of[self._fresh][is_commonest]
        if trend(key_values.data) or len(np.unique(key_values)) < len(key_values) / 2:
            return None
        return is_commonest

    @cached_property
    def takes_turns(self) -> bool:
        """Whether sources report in the key's order, round after round, as polled devices do.

        That passes over the shards like a burst, but production's devices do not wait for each other.
        """
        order = self.order
        for length, (column, (_, kind)) in enumerate(zip(order.columns, order.key.parts, strict=True), 1):
            if kind == "hashed" or column.direction or is_period(column.values[-1]):
                return False
            sources = combined(order.parts[:length])
            steps = np.diff(sources)
            changes = np.count_nonzero(steps)
            if abs(np.sign(steps).sum()) < changes / 2:  # The steps do not mostly go one way.
                return False
            if changes > len(order) / MOMENT:  # Each turn is shorter than a moment.
                # In rounds the sources come back, so there are clearly fewer sources than turns.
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
        busiest = counts[:-2].argmax(axis=1)
        # One moment is skipped, since a short run may lie across the border between two.
        later = counts[2:][np.arange(moments - 2), busiest] / moment
        if at_least(later.mean(), later.size * moment, shards) > 1 / shards:
            margin = 3 * later.std(ddof=1) / math.sqrt(len(later))  # Three standard errors.
            found = max(found, float(later.mean() - margin))
    return found
