"""Which of a key's values keep growing, and so at what size one becomes a jumbo chunk. Pure."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from shardlab.advisor.model.chance import RARE, at_least
from shardlab.advisor.model.layout import KeyOrder
from shardlab.advisor.model.survey import ENOUGH, Integers

# MongoDB refuses to move a range of more documents than this many chunks hold of average ones.
JUMBO_IN_CHUNKS = 2


class Growth(NamedTuple):
    """Shares of documents, as the server's rule counts those and not bytes."""

    rate: float  # The largest share of new documents that one value keeps receiving; 0 if none is seen to.
    held: float  # The largest share that one value has now, at the least.


def growth_of(order: KeyOrder) -> Growth:
    total, counts = len(order), order.counts
    if counts.max() < 2:
        return Growth(0, 0)
    held = _largest(counts, len(counts), total) / total
    if any(column.direction for column in order.columns):
        return Growth(0, held)  # Each value ends when the clock moves on.
    first = np.minimum.reduceat(order.places, order.starts)
    last = np.maximum.reduceat(order.places, order.starts)
    span = last - first
    lasting = (last >= 0.75 * total) & (span >= total / 2)
    # One that began late counts once it has far outlived all of its size that ended.
    newcomers = (last >= 0.97 * total) & ~lasting & (counts >= ENOUGH)
    peers = (last < 0.97 * total) & (counts >= max(5, counts[newcomers].max(initial=0) / 5))
    newcomers &= span > 2 * span[peers & ~lasting].max(initial=total // 40)
    near, far, values_end = _recurrence(order)
    if values_end:  # Some will outlive the sample by luck. Only one that is much busier is of another kind.
        stands_out = (counts - 3 * np.sqrt(counts)) / (span + 1) > min(3 * near, RARE)
        lasting, newcomers, far = lasting & stands_out, newcomers & stands_out, 0
    recent = np.bincount(order.value_of[total // 2 :], minlength=len(counts)) * 2
    # A value that has faded is taken at its recent pace.
    paces = np.where(2 * recent < counts, recent, counts)
    rate = _largest(paces[lasting], len(counts), total) / total
    return Growth(float(max(rate, (counts / (total - first))[newcomers].max(initial=0), far)), held)


def _recurrence(order: KeyOrder) -> tuple[float, float, bool]:
    """The chance that two documents share their value when they arrive near each other, and far apart.

    For a fixed population, such as devices, both are a typical value's rate, however few documents each has
    in the sample. Where values end, as sessions do, the second is clearly lower: see the third result.
    """
    length = max(1, len(order) // 5)
    fifths = [
        np.bincount(order.value_of[part * length :][:length], minlength=len(order.counts))
        for part in range(5)
    ]
    near = sum(int(one @ other) for one, other in pairwise(fifths))
    far = sum(int(fifths[one] @ fifths[other]) for one, other in ((0, 3), (0, 4), (1, 4)))
    values_end = (far + 2 * math.sqrt(far + 1)) / 3 < 0.75 * near / 4
    return near / 4 / length**2, far / 3 / length**2 if far >= ENOUGH else 0.0, values_end


def _largest(counts: Integers, values: int, total: int) -> float:
    """The largest count, less what being the luckiest of `values` may have added to it."""
    if not len(counts):
        return 0.0
    top = int(counts.max())
    low = total * at_least(top / total, total, values)
    stands_out = low >= ENOUGH and int((counts >= low).sum()) <= 3
    return float(top) if stands_out else low if low >= 1 else 0.0
