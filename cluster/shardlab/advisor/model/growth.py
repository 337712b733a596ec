"""Which of a key's values keep growing, and so at what size one becomes a jumbo chunk. Pure."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardlab.advisor.model.chance import RARE, at_least
from shardlab.advisor.model.layout import KeyOrder
from shardlab.advisor.model.survey import ENOUGH, Integers

# MongoDB refuses to move a range that has more documents than would fill this many chunks, at average size.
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
        return Growth(0, held)  # With a clock in the key, each value stops growing when the clock moves on.
    # For each value, the places of its first and last documents in arrival order.
    first = np.minimum.reduceat(order.places, order.starts)
    last = np.maximum.reduceat(order.places, order.starts)
    span = last - first
    # A lasting value was active for half of the sample or more, and still is in the last quarter.
    lasting = (last >= 0.75 * total) & (span >= total / 2)
    newcomers = _newcomers(order, last, span, lasting)
    near, far, values_end = _recurrence(order)
    if values_end:
        # Where values end, as sessions do, some still outlive the sample by luck. So a value counts only if
        # it is far busier than a typical one, even with three standard deviations taken off its count.
        least_pace = (counts - 3 * np.sqrt(counts)) / (span + 1)
        stands_out = least_pace > min(3 * near, RARE)
        lasting, newcomers = lasting & stands_out, newcomers & stands_out
    # A value has faded if the sample's later half shows under half of its overall pace. Then that counts.
    at_recent_pace = np.bincount(order.value_of[total // 2 :], minlength=len(counts)) * 2
    paces = np.where(2 * at_recent_pace < counts, at_recent_pace, counts)
    lasting_rate = _largest(paces[lasting], len(counts), total) / total
    newcomer_rate = (counts / (total - first))[newcomers].max(initial=0)
    typical_rate = 0 if values_end else far
    return Growth(float(max(lasting_rate, newcomer_rate, typical_rate)), held)


def _newcomers(
    order: KeyOrder, last: Integers, span: Integers, lasting: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Which values began too late to count as lasting, and yet seem to last.

    A tenant that signed up last month may grow for years, but a session ends. A new value is taken to last
    once it has been active twice as long as any finished value of a like size.
    """
    total, counts = len(order), order.counts
    is_active = last >= 0.97 * total  # It is among the newest 3% of the documents.
    candidates = is_active & ~lasting & (counts >= ENOUGH)
    like_size = max(5, counts[candidates].max(initial=0) / 5)
    finished = ~is_active & ~lasting & (counts >= like_size)
    # Even if no value has finished, a new one must have been active for a twentieth of the sample.
    longest_finished = span[finished].max(initial=total // 40)
    newcomers: NDArray[np.bool_] = candidates & (span > 2 * longest_finished)
    return newcomers


def _recurrence(order: KeyOrder) -> tuple[float, float, bool]:
    """The chance that two documents share their value when they arrive near each other, and far apart.

    For a fixed population, such as devices, both are a typical value's rate, however few documents each has
    in the sample. Where values end, as sessions do, the second is clearly lower. The third result says so.
    """
    length = max(1, len(order) // 5)
    fifths = [
        np.bincount(order.value_of[part * length :][:length], minlength=len(order.counts))
        for part in range(5)
    ]
    near_fifths, far_fifths = [(0, 1), (1, 2), (2, 3), (3, 4)], [(0, 3), (0, 4), (1, 4)]
    # These count the pairs of documents, one from either fifth, that share their value.
    near = sum(int(fifths[earlier] @ fifths[later]) for earlier, later in near_fifths)
    far = sum(int(fifths[earlier] @ fifths[later]) for earlier, later in far_fifths)
    far_at_most = far + 2 * math.sqrt(far + 1)  # With two standard deviations added.
    values_end = far_at_most / len(far_fifths) < 0.75 * near / len(near_fifths)
    near_chance = near / len(near_fifths) / length**2
    far_chance = far / len(far_fifths) / length**2 if far >= ENOUGH else 0.0
    return near_chance, far_chance, values_end


def _largest(counts: Integers, values: int, total: int) -> float:
    """The largest count, less what being the luckiest of `values` may have added to it."""
    if not len(counts):
        return 0.0
    top = int(counts.max())
    low = total * at_least(top / total, total, values)
    # If no more than three values come near the top, it did not win by luck among many.
    if low >= ENOUGH and int((counts >= low).sum()) <= 3:
        return float(top)
    return low if low >= 1 else 0.0
