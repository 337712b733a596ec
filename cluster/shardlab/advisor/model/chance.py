"""Telling what a sample shows from its luck, so that a small one is not blamed on a key. Pure."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from shardlab.advisor.model.survey import Shares

RARE = 0.01  # Of documents or operations: too few to shape a result.
_ODDS = 50  # Luck passes for a finding in under one sample of this many.


def without_chance(seen: Shares, expected: Shares, variance: float, skew: float = 0) -> Shares:
    """`seen`, with each shard moved to `expected` unless it differs by more than luck would make it.

    `variance` and `skew` are the second and third moments of one shard's figure. Luck is Bernstein's bound.
    It needs the skew because many shards get few examples each, and three of 16 examples may then well fall
    on one of 64 shards. A difference far beyond luck is kept almost whole, as in Breiman's garrote.
    """
    if variance <= 0:
        return seen
    difference, surprise = seen - expected, math.log(_ODDS * len(seen))
    skew_term = max(0, skew) / variance * surprise / 3
    luck = skew_term + math.sqrt(skew_term**2 + 2 * surprise * variance)
    stands_out = np.abs(difference) > luck
    if not stands_out.any():
        return expected
    kept = np.zeros(len(seen))
    kept[stands_out] = difference[stands_out] - luck**2 / difference[stands_out]
    # What a busy shard gained, the others lost. Each one's loss may be too small to stand out, so the gain
    # is taken from all of them in proportion.
    others = np.where(stands_out, 0, expected)
    given_up = kept.sum() * others / others.sum() if others.sum() > kept.sum() > 0 else 0
    found: Shares = expected + kept - given_up
    return found


def at_least(share: float, draws: float, rivals: int) -> float:
    """The least that a share can truly be, if it was the largest of `rivals` in so many draws.

    This is Chernoff's bound, solved by halving. Unlike `without_chance`, it holds for a handful of documents.
    """
    share = min(float(share), 1 - 1e-12)  # A share of 1 would take the logarithm of 0 below.
    surprise = math.log(_ODDS * rivals) / draws
    if not share:
        return 0.0
    low, high = 0.0, share
    for _ in range(20):  # Twenty halvings are exact to a millionth.
        middle = (low + high) / 2
        divergence = share * math.log(share / middle) + (1 - share) * math.log((1 - share) / (1 - middle))
        if divergence > surprise:
            low = middle
        else:
            high = middle
    return low


def shares_of(counts: Shares, draws: float, even: Shares) -> Shares:
    """Each shard's share of so many draws: `even`, unless the busiest has more than luck would give it."""
    shares, fair_share = counts / counts.sum(), even.max()
    if at_least(shares.max(), draws, len(counts)) <= fair_share:
        return even
    return without_chance(shares, even, fair_share * (1 - fair_share) / draws)


def busiest_share(work: Mapping[str, float] | Iterable[float]) -> float:
    """`work` is by shard."""
    amounts = list(work.values() if isinstance(work, Mapping) else work)
    return float(max(amounts) / total) if (total := sum(amounts)) else 0.0
