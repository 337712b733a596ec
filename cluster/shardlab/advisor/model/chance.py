"""Telling what a sample shows from its luck, so that a small one is not blamed on a key. Pure."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from shardlab.advisor.model.survey import Shares

RARE = 0.01  # Of documents or operations: too few to shape a result.
_ODDS = 50  # Luck passes for a finding in under one sample of this many.


def without_chance(seen: Shares, expected: Shares, variance: float) -> Shares:
    """`seen`, with each shard moved to `expected` unless it differs by more than luck would make it.

    A plain difference is kept almost whole. This is Breiman's garrote, at the Gaussian bound for so many
    shards. `variance` is that of one shard's figure.
    """
    difference = seen - expected
    luck = 2 * math.log(_ODDS * len(seen)) * variance
    kept = difference * (
        1 - np.divide(luck, difference**2, out=np.ones(len(seen)), where=difference**2 > luck)
    )
    # What the other shards gave up to a busy one may be too little to show on any of them.
    rest = expected * (kept == 0)
    found: Shares = expected + kept - (kept.sum() * rest / rest.sum() if rest.sum() > kept.sum() > 0 else 0)
    return found


def at_least(share: float, draws: float, rivals: int) -> float:
    """The least that a share can truly be, if it was the largest of `rivals` in so many draws.

    This is Chernoff's bound, solved by halving. Unlike the above, it holds for a handful of documents.
    """
    share = min(float(share), 1 - 1e-12)
    surprise, low, high = math.log(_ODDS * rivals) / draws, 0.0, share
    for _ in range(20 if share else 0):
        middle = (low + high) / 2
        divergence = share * math.log(share / middle) + (1 - share) * math.log((1 - share) / (1 - middle))
        low, high = (middle, high) if divergence > surprise else (low, middle)
    return low


def shares_of(counts: Shares, draws: float, even: Shares) -> Shares:
    """Each shard's share of so many draws: `even`, unless the busiest has more than luck would give it."""
    shares, each = counts / counts.sum(), even.max()
    if at_least(shares.max(), draws, len(counts)) <= each:
        return even
    return without_chance(shares, even, each * (1 - each) / draws)


def busiest_share(work: Mapping[str, float] | Iterable[float]) -> float:
    """`work` is by shard."""
    amounts = list(work.values() if isinstance(work, Mapping) else work)
    return float(max(amounts) / total) if (total := sum(amounts)) else 0.0
